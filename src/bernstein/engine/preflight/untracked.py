"""The user's untracked files that a run shows to agents: who may name them, and how their secrets are kept back."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from bernstein.config.context import MAX_CONTEXT_BYTES
from bernstein.config.job import Job, SettingsFile
from bernstein.crypto.canonical import sha256
from bernstein.engine.operator.config import spelled, standing_of
from bernstein.errors import UsageError
from bernstein.evidence.records.file_secrets import masked, secrets_in, spellings
from bernstein.evidence.records.spec import ContextFile, RunSpec, Task
from bernstein.evidence.records.text import escape_path, one_line
from bernstein.git.build_output import files_below, why_build_output
from bernstein.git.repository import Repository
from bernstein.git.untracked_files import Extras, committed_among, is_always_shown, is_tracked
from bernstein.net.redaction import Redactor

_Owner = TypeVar("_Owner", RunSpec, Task)
_PRIVATE_FILE = re.compile(r"(^|/)\.env|\.(env|pem|key|netrc|npmrc|pypirc)$|secret|credential|password", re.IGNORECASE)
"""The files of a shown folder that are read for secrets."""


def shown_untracked(extras: Extras, tracked: Collection[str], spec: RunSpec) -> list[str]:
    named = [*extras.copy_files, *(name for name in extras.shared_dirs if name in spec.shared_dirs)]
    # A committed link can lead to a file that is not.
    shown = [escape_path(file.path.encode()) for file in spec.context_files]
    shown += [file.path for file in spec.files_read if file.kind == "context_file"]
    return named + [path for path in dict.fromkeys(shown) if path not in tracked]


def plan_pin(file: Path) -> str:
    """Return where, among the pins, a plan's digest is kept. It grants nothing to that file as settings."""
    return f"{spelled(file.resolve())}#plan"


def _in_repository(root: Path, file: Path) -> str:
    return os.path.relpath(os.path.realpath(file), root)


def untracked_among(root: Path, tracked: Collection[str], names: Iterable[str]) -> list[str]:
    """Return the names that lead to something that is there, and that git does not track."""
    present = (name for name in names if os.path.exists(root / name))
    return [name for name in present if not is_tracked(_in_repository(root, root / name), tracked)]


def _refuse_stale(root: Path, tracked: Collection[str], source: SettingsFile) -> None:
    settings = source.settings
    for key, names in (("symlink_dirs", settings.shared_dirs), ("copy_files", settings.copy_files)):
        for name in (name for name in names if not is_tracked(name, tracked)):
            said = f'{source.path.name}: worktree_setup.{key} names "{one_line(name)}"'
            if key == "symlink_dirs" and os.path.isfile(root / name):
                raise UsageError(f"{said}, which is a file. Name it under copy_files.")
            if why := why_build_output(root, name):
                raise UsageError(
                    f"{said}, which counts as build output: {one_line(why)}. Checks would pass against that stale "
                    "build. Leave it out, and build it in the check's command. "
                    "Keep others' code in a folder named vendor."
                )


def _is_trusted(root: Path, source: SettingsFile) -> bool:
    return standing_of(root).trusted.get(spelled(source.path)) == source.sha256


def _may_show(root: Path, tracked: Collection[str], file: Path, *, trusted: bool) -> bool:
    """A committed file may have come with a clone, or from an agent. One that git does not track is the user's own."""
    places = (os.path.relpath(file.parent.resolve() / file.name, root), _in_repository(root, file))
    return trusted or not any(is_tracked(place, tracked) for place in places)


def _require_trust(root: Path, tracked: Collection[str], file: Path, names: Sequence[str], *, trusted: bool) -> None:
    if names and not _may_show(root, tracked, file, trusted=trusted):
        argument = "" if file == root / "bernstein.yaml" else f" {one_line(os.path.relpath(file))}"
        raise UsageError(
            f"{one_line(file.name)} is committed and is not trusted as it is now, and it would show agents these "
            f"untracked files of yours: {one_line(', '.join(names))}. Read it, then: bernstein trust{argument}"
        )


def vet_settings(root: Path, tracked: Collection[str], source: SettingsFile) -> list[str]:
    """Return the untracked paths that the settings show to agents.

    Raises:
        UsageError: One is build output, or the settings are committed and not trusted.
    """
    _refuse_stale(root, tracked, source)
    settings = source.settings
    folders = [name for name in settings.shared_dirs if not is_always_shown(root, name)]
    supplied = [name for name in (*settings.copy_files, *folders) if not is_tracked(name, tracked)]
    names = untracked_among(root, tracked, [*supplied, *settings.shared.context_files])
    _require_trust(root, tracked, source.named, names, trusted=_is_trusted(root, source))
    return names


def vet_untracked(root: Path, job: Job, plan: Path | None) -> Job:
    """Return the job with no secret in its context files. `plan` is the plan's file.

    Raises:
        UsageError: It names an untracked file that it may not show.
    """
    spec = job.spec
    if not (spec.context_files or spec.copy_files or spec.shared_dirs):
        return job
    try:
        tracked = Repository.open(root).indexed()
    except UsageError:
        # A dry run needs no repository, and a real one is about to be refused.
        return job
    private = untracked_among(root, tracked, [file.path for file in spec.context_files])
    for name in private:
        # No pin covers where a link leads, so a later commit could point it at any file.
        if any(escape_path(os.fsencode(part)) in tracked for part in (Path(name), *Path(name).parents)):
            raise UsageError(
                f'the context file "{one_line(name)}" leads through a committed link to the untracked '
                f'"{one_line(_in_repository(root, root / name))}". Name that file itself.'
            )
    by_settings = vet_settings(root, tracked, job.source)
    if not _may_show(root, tracked, job.source.named, trusted=_is_trusted(root, job.source)):
        # None of them is there now, and one that is made later must not be copied when the run is resumed.
        job = replace(job, spec=(spec := spec.model_copy(update={"copy_files": ()})))
    if plan and spec.plan:
        trusted = standing_of(root).trusted.get(plan_pin(plan)) == spec.plan.sha256
        _require_trust(root, tracked, plan, [name for name in private if name not in by_settings], trusted=trusted)
    if not private:
        return job
    secrets = {secret for data in _contents(root, [*private, *by_settings]) for secret in secrets_in(data)}
    clean = _masked_texts(spec.context_files, job.texts, private, spellings(secrets))
    texts = tuple(clean.get(sha256(text), text) for text in job.texts)
    return replace(job, spec=_with_texts(spec, clean), texts=texts)


def _masked_texts(
    files: Iterable[ContextFile], texts: Iterable[bytes], private: Collection[str], secrets: Sequence[bytes]
) -> dict[str, bytes]:
    """Return the masked text of each `private` context file, by the digest of its own text."""
    digests = {file.sha256 for file in files if file.path in private}
    return {digest: masked(text, secrets) for text in texts if (digest := sha256(text)) in digests}


def _with_texts(owner: _Owner, texts: Mapping[str, bytes]) -> _Owner:
    files = tuple(
        ContextFile(path=file.path, sha256=sha256(texts[file.sha256])) if file.sha256 in texts else file
        for file in owner.context_files
    )
    return owner.model_copy(update={"context_files": files})


def _contents(root: Path, names: Iterable[str]) -> Iterator[bytes]:
    for path in (root / name for name in names):
        inner = (file for file in files_below(path) if _PRIVATE_FILE.search(str(file.relative_to(root))))
        for file in filter(os.path.isfile, inner if path.is_dir() else [path]):
            if os.access(file, os.R_OK):
                with file.open("rb") as opened:
                    yield opened.read(MAX_CONTEXT_BYTES)


class UntrackedSecrets:
    """Teaches a redactor the secrets of untracked files. A value that the base commit holds is no secret."""

    def __init__(self, repo: Repository, base: str, redactor: Redactor) -> None:
        self._repo, self._base, self._redactor = repo, base, redactor
        self._read: set[str] = set()

    def _learn(self, data: bytes) -> None:
        if (digest := sha256(data)) not in self._read:
            found = secrets_in(data)
            self._redactor.add_file_secrets(found - committed_among(self._repo, self._base, found))
            self._read.add(digest)

    def _learn_files(self, names: Iterable[str]) -> None:
        for data in _contents(self._repo.root, names):
            self._learn(data)

    def learn_shown(self, spec: RunSpec, extras: Extras, tracked: Collection[str]) -> None:
        root = self._repo.root
        context = {file.path for task in spec.tasks for file in task.context_files}
        context |= {file.path for file in spec.context_files}
        folders = [name for name in extras.shared_dirs if name in spec.shared_dirs and not is_always_shown(root, name)]
        self._learn_files([*extras.copy_files, *folders, *untracked_among(root, tracked, context)])

    def masked_in(self, tasks: tuple[Task, ...], texts: list[bytes]) -> tuple[tuple[Task, ...], list[bytes]]:
        """Return new tasks and their texts, with no secret in their context files."""
        files = [file for task in tasks for file in task.context_files]
        if not files:
            return tasks, texts
        private = untracked_among(self._repo.root, self._repo.indexed(), {file.path for file in files})
        self._learn_files(private)
        clean = _masked_texts(files, texts, private, self._redactor.file_secrets)
        return tuple(_with_texts(task, clean) for task in tasks), [clean.get(sha256(text), text) for text in texts]

    def copied_file(self, data: bytes) -> bytes:
        """Return a file as a work tree gets it. Its own secrets stay, since checks need them, and may be new."""
        self._learn(data[:MAX_CONTEXT_BYTES])
        return self._redactor.with_keys_withheld(data)
