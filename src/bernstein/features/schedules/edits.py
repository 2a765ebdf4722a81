"""Finds the files that steer a schedule's runs, and that an agent has edited since a person accepted them."""

import contextlib
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from bernstein.config import document
from bernstein.config.job import SETTINGS_FILES, Job
from bernstein.crypto.canonical import sha256
from bernstein.engine.operator.config import spelled, standing_of
from bernstein.engine.preflight.untracked import plan_pin
from bernstein.errors import UsageError
from bernstein.evidence.records.events import FileChanged
from bernstein.evidence.records.operator_actions import AddSchedule
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import one_line
from bernstein.git.commits import versions_of
from bernstein.git.repository import Repository
from bernstein.log.store import Store
from bernstein.system.text import read_text

_VETTED = "_BERNSTEIN_VETTED_FILES"


def steering_files(root: Path, work: Path | str, seed: Path | None) -> list[Path]:
    """Return the plan and the settings. Settings that are absent count too, since an agent could add or delete them."""
    settings = [seed.absolute()] if seed else [root / name for name in SETTINGS_FILES]
    return [file.parent.resolve() / file.name for file in ([work] if isinstance(work, Path) else []) + settings]


def _digest(file: Path) -> str | None:
    """Return the digest of its text, as `bernstein trust` pins it."""
    with contextlib.suppress(UsageError):
        return sha256(read_text(file, file.name, document.MAX_BYTES, []).encode())
    return None


def digests_now(files: Iterable[Path]) -> tuple[str, ...]:
    """Return a mark for each file as it is, which also says whether it is absent."""
    return tuple(_mark(file, _digest(file)) for file in files)


def vetted_texts(files: Iterable[Path]) -> dict[str, str]:
    """Return the variable that holds a run to the files as they are now, since another run may land at any moment."""
    present = [file for file in files if file.exists()]
    digests = [_digest(file) or "" for file in present]
    if not any(file.name in SETTINGS_FILES for file in present):
        digests.append(sha256(b""))
    return {_VETTED: " ".join(digests)}


def refuse_unvetted(job: Job, work: object) -> None:
    """Raise if a schedule started this process, and its plan or settings have changed since the schedule looked."""
    read = [job.source.sha256, *([job.spec.plan.sha256] if job.spec.plan and isinstance(work, Path) else [])]
    if (vetted := os.environ.get(_VETTED)) is not None and not set(read) <= set(vetted.split()):
        raise UsageError("the plan or the settings changed just as the schedule fired. Its next firing reads them.")


def _mark(file: Path, digest: str | None) -> str:
    return sha256(os.fsencode(f"{file.name} {digest}"))


def _written_by_agents(store: Store, path: str) -> set[str]:
    """Return the digest of each version of the file that an agent made. A squash may have left no trailer on it."""
    found: set[str] = set()

    def visit(record: Record) -> None:
        if isinstance(event := record.event, FileChanged) and event.path == path and event.sha256:
            found.add(event.sha256)

    log = store.index()
    log.scan(lambda _seq, kind, _run: kind == FileChanged.TYPE.encode(), visit, log.runs)
    return found


def _has_agents_edit(store: Store, file: Path, named: Path, accepted: Collection[str], since: int) -> bool:
    """Whether an agent made any version of the file after the last accepted one, or failing that after `since`."""
    path = file.relative_to(store.root)
    by_agents, versions = _written_by_agents(store, spelled(path)), versions_of(Repository.open(store.root), path)
    last = next((one for one in versions if _mark(named, one.sha256) in accepted), None)
    if last:
        versions = versions_of(Repository.open(store.root), path, after=last.commit.id)
    later = [one for one in versions if last or one.time >= since]
    if any(one.commit.claims() or one.sha256 in by_agents for one in later):
        return True
    # It may have been taken from a run's branch with no commit.
    now = sha256(file.read_bytes()) if os.path.isfile(file) else None
    return now in by_agents and all(one.sha256 != now for one in versions)


def unread_edits(store: Store, schedule: AddSchedule, files: Iterable[Path]) -> list[Path]:
    """Return those of the files that hold an agent's edit. Adding the schedule accepts one, and so does trusting it."""
    pins, found = standing_of(store.root).trusted, []
    for file in files:
        trusted = filter(None, (pins.get(spelled(file.resolve())), pins.get(plan_pin(file))))
        accepted = {*schedule.accepted, *(_mark(file, digest) for digest in trusted)}
        places = (place for place in dict.fromkeys([file, file.resolve()]) if place.is_relative_to(store.root))
        if _mark(file, _digest(file)) not in accepted and any(
            _has_agents_edit(store, place, file, accepted, schedule.since) for place in places
        ):
            found.append(file)
    return found


def describe_wait(file: Path) -> str:
    name = one_line(os.path.relpath(file))
    if not file.exists():
        return f"an agent deleted {name}. Restore it, or remove the schedule and add it again."
    return f"an agent edited {name}. Read it, then: bernstein trust {name}"
