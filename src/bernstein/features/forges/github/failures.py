"""What failed in CI on one commit, and why."""

from collections.abc import Collection
from dataclasses import dataclass

from pydantic import BaseModel

from bernstein.evidence.records.network import host_and_port, is_this_machine
from bernstein.evidence.records.text import fenced, one_line
from bernstein.features.forges.ci_logs import useful_part
from bernstein.features.forges.github.api import GATE_CHECK
from bernstein.features.forges.github.pulls import Forge, parsed
from bernstein.net.client import Client, Service, ServiceError
from bernstein.net.redaction import Redactor

MAX_EXPLAINED = 5


class _Output(BaseModel):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class _App(BaseModel):
    slug: str = ""


class _CheckRun(BaseModel):
    id: int
    name: str
    status: str
    conclusion: str | None = None
    app: _App | None = None
    output: _Output


class _Status(BaseModel):
    context: str
    state: str
    description: str | None = None


@dataclass(frozen=True)
class Failure:
    name: str
    said: str
    job: int | None = None
    """Of GitHub Actions, whose jobs have their check runs' ids."""


async def failures(forge: Forge, client: Client, commit: str, ignored: Collection[str]) -> list[Failure]:
    """None while a check run is still going, so that one fixer sees all that is wrong."""
    path, asked = f"{forge.repo.path}/commits/{commit}", {"per_page": 100}
    listed = [
        parsed(_CheckRun, one) async for one in client.pages(f"{path}/check-runs", params=asked, key="check_runs")
    ]
    # No further commit can mend the lineage of an earlier one.
    runs = [run for run in listed if run.name not in ignored and run.name.partition(" (")[0] != GATE_CHECK]
    if any(run.status in ("queued", "in_progress") for run in runs):
        return []
    statuses = [parsed(_Status, one) async for one in client.pages(f"{path}/status", params=asked, key="statuses")]
    return [
        Failure(
            run.name,
            "\n".join(filter(None, dict(run.output).values())),
            run.id if run.app and run.app.slug == "github-actions" else None,
        )
        for run in runs
        if run.conclusion in ("failure", "timed_out")
    ] + [
        Failure(status.context, status.description or "")
        for status in statuses
        if status.state in ("failure", "error") and status.context not in ignored
    ]


async def _log(forge: Forge, client: Client, job: int) -> bytes:
    """Empty if it has expired, or the token may not read it."""
    reply = await client.request(
        "GET", f"{forge.repo.path}/actions/jobs/{job}/logs", accept=[302, 403, 404, 410], tail=True
    )
    if reply.status != 302:
        return reply.body * (reply.status == 200)
    # The URL is signed, and on another host. It gets a permit of its own, and no token.
    storage = Service("github-logs", reply.headers.get("location", ""), "the URL of GitHub's job log")
    local = all(is_this_machine(host_and_port(one.url)[0]) for one in (storage, forge.service))
    if not (storage.secure or local):
        raise ServiceError("GitHub sent a job's log to a URL that is not https, so it was not read.")
    async with forge.contacts.open(storage, "read job log", f"{forge.repo} job {job}") as other:
        reply = await other.request("GET", accept=[404], tail=True)
    return reply.body * (reply.status == 200)


async def explained(forge: Forge, found: list[Failure]) -> str:
    """For a fixer's prompt, with no credential in it."""
    parts = []
    async with forge.contacts.open(forge.service, "read job logs", str(forge.repo)) as client:
        for failure in found[:MAX_EXPLAINED]:
            log = await _log(forge, client, failure.job) if failure.job else b""
            told = useful_part(log or failure.said.encode(errors="replace")) or "CI gave no log."
            parts.append(fenced(f"Check: {one_line(failure.name)}\n{told}"))
    if more := found[MAX_EXPLAINED:]:
        parts.append(fenced(one_line(f"Also failed: {', '.join(failure.name for failure in more)}", 1000)))
    return Redactor().for_the_record("\n\n".join(parts).encode()).decode(errors="replace")
