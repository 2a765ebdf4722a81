"""Starts a run, or takes one up again, and hands it to the loop."""

import asyncio
import fcntl
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from bernstein import __version__
from bernstein.audit.reader import Basis
from bernstein.audit.store import Store
from bernstein.audit.writer import Writer
from bernstein.engine import preflight, recovery
from bernstein.engine.journal import Journal, Watcher
from bernstein.engine.loop import Loop
from bernstein.engine.preflight import Ground
from bernstein.engine.site import Brake, Site
from bernstein.errors import BernsteinError, UsageError
from bernstein.gateway.providers import Account
from bernstein.gateway.session import Gateway
from bernstein.gateway.upstream import Upstreams
from bernstein.inputs.job import Job
from bernstein.lineage import history
from bernstein.model.actions import Conditions, ResumeRun, StartRun
from bernstein.model.events import RunResumed, RunStarted
from bernstein.model.network import NetworkRule
from bernstein.model.spec import Provider
from bernstein.model.text import one_line
from bernstein.policy.gate import Denial
from bernstein.policy.rules import Rules
from bernstein.repo import folders, refs
from bernstein.repo.repository import Repository
from bernstein.repo.workshop import Workshop
from bernstein.scheduler.facts import facts
from bernstein.scheduler.state import RunState, begin


@dataclass(frozen=True)
class Terms:
    """What only the operator can say, on the command line."""

    profiles: tuple[str, ...] = ()
    allow_network: tuple[str, ...] = ()
    sandbox: str = "bubblewrap"
    mounts: tuple[str, ...] = ()
    skipped_gates: tuple[str, ...] = ()
    skip_reason: str = ""


@dataclass(frozen=True)
class Audience:
    watch: Watcher
    warn: Callable[[str], None]


def _run_folder(store: Store, run_id: str) -> Path:
    return store.runtime / "runs" / run_id


def is_live(store: Store, run_id: str) -> bool:
    """Whether an engine holds the run's lock."""
    try:
        with (_run_folder(store, run_id) / "lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False


@contextmanager
def _owned(store: Store, run_id: str) -> Iterator[Path]:
    folder = _run_folder(store, run_id)
    if folder.parent.is_symlink() or folder.is_symlink():
        raise UsageError(f"{folder} lies behind a symbolic link. Remove {store.runtime}; it holds no evidence.")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(
                f"run {run_id} is still going in another process. Wait for it, or stop that first."
            ) from None
        yield folder


def _site(
    writer: Writer,
    rules: Rules,
    state: RunState,
    ground: Ground,
    accounts: Mapping[Provider, Account],
    folder: Path,
    audience: Audience,
) -> Site:
    journal = Journal(writer, rules, state, audience.watch)
    gateway = Gateway(Upstreams(accounts), writer.keys, state.spec.prices, journal.ask, journal.record)
    workshop = Workshop(ground.repo, folder, ground.extras)
    return Site(journal, rules, writer.keys, writer.blobs, workshop, ground.sandbox, gateway, Brake())


async def start(repo: Repository, job: Job, terms: Terms, audience: Audience) -> RunState:
    profiles = tuple(dict.fromkeys(("standard", *terms.profiles)))
    rules, allowed = Rules.shipped(profiles), preflight.network_rules(terms.allow_network)
    base, target = repo.head(), repo.current_ref()
    if job.other_repository:
        raise job.other_repository.error("a run works on one repository. Make a plan for each, and run it there.")
    if repo.resolve("refs/heads/bernstein"):
        raise UsageError(
            "a branch named bernstein is in the way of the run branches. Rename it: git branch -m bernstein NEW"
        )
    mounts = tuple(os.path.abspath(mount) for mount in terms.mounts)  # noqa: ASYNC240
    ground = await preflight.survey(repo, base, job.spec, terms.sandbox, mounts)
    spec = preflight.with_agents_chosen(job.spec, ground)
    accounts = preflight.ready_agents(spec, ground)
    conditions = Conditions(
        profiles=profiles,
        sandbox=ground.sandbox.confinement,
        allow_network=allowed,
        endpoints=tuple(account.endpoint for account in accounts.values()),
        mounts=mounts,
        budget=spec.budget,
    )
    for warning in _warnings(repo, conditions) + preflight.budget_warnings(spec, spec.budget):
        audience.warn(warning)

    store = Store(repo.root)
    writer = store.writer()
    for text in (rules.document, *job.texts):
        writer.blobs.put(text)
    run_id = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    action = StartRun(
        spec=writer.blobs.put(spec.canonical()),
        graph_sha256=spec.graph_sha256(),
        base=base,
        branch=f"refs/heads/bernstein/{run_id}",
        target=target,
        conditions=conditions,
        skipped_gates=terms.skipped_gates,
        skip_reason=one_line(terms.skip_reason),
        version=__version__,
    )
    with _owned(store, run_id) as folder:
        return await _drive(_site(writer, rules, begin(run_id, spec), ground, accounts, folder, audience), action)


def _warnings(repo: Repository, conditions: Conditions) -> list[str]:
    found = ["your uncommitted edits stay as they are; agents start from the last commit"] if repo.has_edits() else []
    if not conditions.sandbox.complete:
        found.append("agents and checks run unconfined: they can reach your files, your keys and the network")
    for rule in conditions.allow_network:
        if rule != "none" and not any(NetworkRule.parse(rule).names(e.host, e.port) for e in conditions.endpoints):
            found.append(
                f"--allow-network {rule} names no model endpoint of this run, and agents can reach nothing else"
            )
    return found


async def resume(
    repo: Repository, run: str, budget: int | None, allow_network: tuple[str, ...], audience: Audience
) -> RunState:
    """The plan, the settings and the policies are the recorded ones. A sealed run is returned as it is."""
    store = Store(repo.root)
    if not store.has_log():
        raise UsageError("there is no run to resume. Start one with `bernstein run plan.yaml`.")
    writer = store.writer()
    state = history.load(store, Basis.of(writer.keys), run)[0].state
    if state.sealed:
        return state
    with _owned(store, state.run_id) as folder:
        # Again, since the engine that held the lock may have gone on meanwhile.
        writer = store.writer()
        past, proof = history.load(store, Basis.of(writer.keys), state.run_id)
        state, before = past.state, past.state.conditions
        if state.sealed:
            return state
        assert state.policy
        writer.run_links[state.run_id] = proof.run_links[state.run_id]
        ground = await preflight.survey(repo, state.start.base, state.spec, before.sandbox.backend, before.mounts)
        accounts = preflight.ready_agents(state.spec, ground)
        site = _site(writer, Rules.recorded(store.blobs.get(state.policy)), state, ground, accounts, folder, audience)
        await recovery.settle_all(site)
        branch, tip = state.start.branch, site.state.tip
        if repo.resolve(branch) not in (None, tip):
            raise UsageError(
                f"{branch} was moved. Keep any work on it under another name, then: git update-ref {branch} {tip}"
            )
        changed = {
            "sandbox": ground.sandbox.confinement,
            "endpoints": tuple(account.endpoint for account in accounts.values()),
            "allow_network": preflight.network_rules(allow_network) or before.allow_network,
            "budget": before.budget if budget is None else budget or None,
        }
        conditions = before.model_copy(update=changed)
        return await _drive(site, ResumeRun(branch=branch, tip=tip, conditions=conditions, version=__version__))


async def _drive(site: Site, action: StartRun | ResumeRun) -> RunState:
    loop = Loop(site)
    try:
        permit = await site.journal.ask("operator", action)
        if isinstance(permit, Denial):
            raise UsageError(f"the policy denies this run: {permit.reason}.{_remedy(site.state, action, permit)}")
        await asyncio.to_thread(refs.open_branch, permit, site.workshop.repo)
        await site.journal.record((RunStarted if isinstance(action, StartRun) else RunResumed)(permit=permit.seq))
        await loop.run()
    except (BernsteinError, OSError) as error:
        if isinstance(error, UsageError) or site.state.origin is None:
            raise
        remedy = f"Every agent was stopped. Mend that, then: bernstein resume {site.state.run_id}"
        raise BernsteinError(f"{error}\n{remedy}") from error
    finally:
        await site.gateway.upstreams.close()
        if site.state.sealed or site.state.status == "refused":
            await asyncio.to_thread(folders.discard, site.workshop.folder)
    return site.state


def _remedy(state: RunState, action: StartRun | ResumeRun, denial: Denial) -> str:
    if "airgap-endpoints-named" not in denial.rules:
        return ""
    unnamed = facts(state, action)["unnamed_endpoints"]
    assert isinstance(unnamed, list)
    return " To allow that, add:" + "".join(f" --allow-network {endpoint}" for endpoint in unnamed)
