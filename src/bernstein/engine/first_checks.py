"""Tries the checks that `init` found, so that it turns on no lint or type check that is already red."""

import asyncio
import secrets
from collections.abc import Sequence

from bernstein.audit.store import Store
from bernstein.audit.writer import Writer
from bernstein.engine import preflight
from bernstein.engine.desk import Desk
from bernstein.engine.janitor import Janitor
from bernstein.engine.standing import Standing
from bernstein.errors import UsageError
from bernstein.gateway.redaction import Redactor
from bernstein.model.actions import RunCheck
from bernstein.model.events import Checked
from bernstein.model.spec import Check, RunSpec
from bernstein.model.text import one_line
from bernstein.repo import folders
from bernstein.repo.repository import Repository
from bernstein.repo.workshop import Workshop

_REASONS = {
    "failed": "it fails on the last commit",
    "missing": "its program was not found",
    "timeout": "it took too long",
}


async def reasons_to_leave_out(
    repo: Repository, writer: Writer, checks: Sequence[Check], standing: Standing
) -> dict[str, str]:
    """They are the repository's code, so they pass the gate and run confined, though outside any run."""
    spec = RunSpec(name="init", tasks=())
    try:
        head = repo.head()
        backend = standing.sandbox if standing.sandbox and standing.sandbox != "worktree" else "bubblewrap"
        ground = await preflight.survey(repo, head, spec, backend, (), standing.image)
    except UsageError as error:
        return {check.name: f"it could not be tried: {one_line(str(error), 100)}" for check in checks}

    desk, redactor, reasons = Desk(writer), Redactor(), {}
    workshop = Workshop(
        repo,
        Store(repo.root).make_outside("trials") / f"init-{secrets.token_hex(4)}",
        ground.extras,
        redactor.copied_file,
    )
    janitor = Janitor(workshop, ground.sandbox, writer.blobs, redactor, spec.check_timeout_s)
    try:
        for check in checks:
            action = RunCheck(purpose="base", name=check.name, commit=head)
            permit = await desk.permit(action, {"check": check.name, "confined": ground.sandbox.confinement.complete})
            result = await janitor.run(permit, check, {}, asyncio.Event())
            assert isinstance(result, Checked)
            await desk.record(result)
            if result.status != "passed":
                reasons[check.name] = _REASONS.get(result.status, "it could not be run")
    finally:
        folders.discard(workshop.folder)
    return reasons
