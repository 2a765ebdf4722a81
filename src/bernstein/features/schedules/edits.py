"""Finds a schedule's plan and settings files that an agent has edited since a person last accepted them.

A schedule runs unattended, so an agent that could edit those files could widen what its next run may do.
"""

import contextlib
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from bernstein.config.operator_config import path_key, plan_pin
from bernstein.config.project_folder import SETTINGS_FILES
from bernstein.config.reading import document
from bernstein.crypto.canonical import sha256
from bernstein.engine.operator.config import read_operator_config
from bernstein.errors import UsageError
from bernstein.evidence.records.events import FileChanged
from bernstein.evidence.records.operator_actions import AddSchedule
from bernstein.evidence.records.record import Record
from bernstein.git.commits import versions_of
from bernstein.git.repository import Repository
from bernstein.log.store import Store
from bernstein.system.text import read_text
from bernstein.text.display import one_line


def input_files(project: Path, work: Path | str, seed: Path | None) -> list[Path]:
    """Return the plan and the settings. Absent settings files count too, because an agent could add or delete one."""
    plans = [work] if isinstance(work, Path) else []
    settings = [seed.absolute()] if seed else [project / name for name in SETTINGS_FILES]
    return [file.parent.resolve() / file.name for file in (*plans, *settings)]


def current_fingerprints(files: Iterable[Path]) -> tuple[str, ...]:
    """Return a fingerprint of each file's name and text. An absent file has one too."""
    return tuple(_fingerprint(file, _text_digest(file)) for file in files)


def current_digests(files: Iterable[Path]) -> list[str]:
    """Return the digests that a run finds if it reads these files as they are now."""
    present = [file for file in files if file.exists()]
    digests = [digest for file in present if (digest := _text_digest(file))]
    if not any(file.name in SETTINGS_FILES for file in present):
        digests.append(sha256(b""))  # a run reads absent settings as empty ones
    return digests


def unaccepted_edits(store: Store, schedule: AddSchedule, files: Iterable[Path]) -> list[Path]:
    """Return the files that hold an agent's edit. Adding the schedule or trusting the file accepts an edit."""
    pins = read_operator_config(store.root).trusted
    edited = []
    for file in files:
        pinned_digests = filter(None, (pins.get(path_key(file.resolve())), pins.get(plan_pin(file))))
        accepted = {*schedule.accepted, *(_fingerprint(file, digest) for digest in pinned_digests)}
        if _fingerprint(file, _text_digest(file)) in accepted:
            continue
        link_and_target = [path for path in dict.fromkeys([file, file.resolve()]) if path.is_relative_to(store.root)]
        if any(_has_agents_edit(store, path, file, accepted, schedule.since) for path in link_and_target):
            edited.append(file)
    return edited


def describe_edit(file: Path) -> str:
    """Return a sentence that tells a person what an agent did to the file, and how to let the schedule go on."""
    name = one_line(os.path.relpath(file))
    if not file.exists():
        return f"an agent deleted {name}. Restore it, or remove the schedule and add it again."
    return f"an agent edited {name}. Read it, then: bernstein trust {name}"


def _text_digest(file: Path) -> str | None:
    """Return the digest of the file's text, as `bernstein trust` pins it, or None if the file cannot be read."""
    with contextlib.suppress(UsageError):
        return sha256(read_text(file, file.name, document.MAX_BYTES, []).encode())
    return None


def _fingerprint(file: Path, digest: str | None) -> str:
    return sha256(os.fsencode(f"{file.name} {digest}"))


def _versions_by_agents(store: Store, path: str) -> set[str]:
    """Return the digest of each version of the file that the log says an agent made. A squash can drop the trailers."""
    digests: set[str] = set()

    def visit(record: Record) -> None:
        event = record.event
        if isinstance(event, FileChanged) and event.path == path and event.sha256:
            digests.add(event.sha256)

    log = store.index()
    log.scan(lambda _seq, kind, _run: kind == FileChanged.TYPE.encode(), visit, log.runs)
    return digests


def _has_agents_edit(store: Store, file: Path, named: Path, accepted: Collection[str], since: int) -> bool:
    """Return whether an agent made a version of the file after the last accepted one or, with none, after `since`.

    `named` is the path that the schedule uses, which may be a link to `file`.
    """
    repo = Repository.open(store.root)
    path = file.relative_to(store.root)
    by_agents = _versions_by_agents(store, path_key(path))
    versions = versions_of(repo, path)
    last_accepted = next((version for version in versions if _fingerprint(named, version.sha256) in accepted), None)
    if last_accepted:
        versions = versions_of(repo, path, after=last_accepted.commit.id)
    later = [version for version in versions if last_accepted or version.time >= since]
    if any(version.commit.claims() or version.sha256 in by_agents for version in later):
        return True
    # The file may have been taken from a run's branch without a commit.
    on_disk = sha256(file.read_bytes()) if os.path.isfile(file) else None
    return on_disk in by_agents and all(version.sha256 != on_disk for version in versions)
