"""The pull request that `--auto-pr` or `--merge pr` opens after a run, under that run's policy and network rules."""

import asyncio
from pathlib import Path

from bernstein.config.options import RunOptions
from bernstein.engine.operator.connections import Connections
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import BernsteinError
from bernstein.evidence.records.spec import RunSpec
from bernstein.features.forges.publishing import (
    PublishedPull,
    PublishOptions,
    check_access,
    publish_run,
)
from bernstein.features.forges.registry import forge_for_pull, open_forge
from bernstein.features.forges.remote import ForgeRemote
from bernstein.features.forges.verified_run import load_verified_run
from bernstein.git.repository import find_root
from bernstein.log.store import Store
from bernstein.policy.rules import Rules
from bernstein.reports.summary import Summary


async def check_forge(folder: Path, spec: RunSpec, options: RunOptions) -> None:
    """Check, before a run starts, that its pull request could be opened."""
    await check_access(_open_remote(folder, spec, options.rules, options.allow_network))


def open_pull_request(folder: Path, summary: Summary) -> PublishedPull:
    """Push a run that has ended, and open or update its pull request.

    Raises:
        BernsteinError: That failed. The run's work is kept.
    """
    state = summary.state
    try:
        remote = _open_remote(folder, state.spec, summary.rules, state.environment.allow_network)
        return asyncio.run(publish_run(remote, load_verified_run(folder, state.run_id), PublishOptions()))
    except BernsteinError as error:
        raise BernsteinError(f"{error}\nThe run's work is kept. To try again: bernstein pr {state.run_id}") from error


def _open_remote(folder: Path, spec: RunSpec, rules: Rules, allow_network: tuple[str, ...]) -> ForgeRemote:
    store = Store(find_root(folder))
    connections = Connections(lambda: OperatorGate(checked_writer(store), rules=rules), allow_network)
    return forge_for_pull(folder, connections, spec.fixes.pull) if spec.fixes else open_forge(folder, connections)
