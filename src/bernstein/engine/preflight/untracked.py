"""The user's untracked files that a run shows to agents: who may name them, and how their secrets are kept back."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from bernstein.config.job import Job, SettingsFile
from bernstein.config.operator_config import plan_pin
from bernstein.config.prompt_files import MAX_CONTEXT_BYTES
from bernstein.crypto.canonical import sha256
from bernstein.engine.operator.config import read_operator_config
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import ContextFile, RunSpec, Task
from bernstein.gateway.redaction import Redactor
from bernstein.git.repository import Repository
from bernstein.git.workspace.build_output import files_below, why_build_output
from bernstein.git.workspace.untracked_files import UntrackedFiles, committed_among, is_always_shown, is_tracked
from bernstein.text.display import escape_path, one_line
from bernstein.text.file_secrets import encoded_forms, masked, secrets_in

_Owner = TypeVar("_Owner", RunSpec, Task)
_PRIVATE_FILE = re.compile(r"(^|/)\.env|\.(env|pem|key|netrc|npmrc|pypirc)$|secret|credential|password", re.IGNORECASE)
"""The files of a shown folder that are read for secrets."""


def shown_untracked(extras: UntrackedFiles, tracked: Collection[str], spec: RunSpec) -> list[str]:
    """Return the untracked files and folders that the settings or the plan show to agents."""
    named = [*extras.copy_files, *(name for name in extras.shared_dirs if name in spec.shared_dirs)]
    # A committed link can lead to an untracked file.
    shown = [escape_path(file.path.encode()) for file in spec.context_files]
    shown += [file.path for file in spec.files_read if file.kind == "context_file"]
    return named + [path for path in dict.fromkeys(shown) if path not in tracked]


def _resolved_path(root: Path, file: Path) -> str:
    """Return the path that a file has from the repository's top folder, once links are followed."""
    return os.path.relpath(os.path.realpath(file), root)


def untracked_among(root: Path, tracked: Collection[str], names: Iterable[str]) -> list[str]:
    """Return those of the names that lead to an existing file or folder which git does not track."""
    present = (name for name in names if os.path.exists(root / name))
    return [name for name in present if not is_tracked(_resolved_path(root, root / name), tracked)]


def _refuse_build_output(root: Path, tracked: Collection[str], source: SettingsFile) -> None:
    """Refuse to share or copy build output, and to share a file as if it were a folder."""
    settings = source.settings
    for key, names in (("symlink_dirs", settings.shared_dirs), ("copy_files", settings.copy_files)):
        for name in (name for name in names if not is_tracked(name, tracked)):
            naming = f'{source.path.name}: worktree_setup.{key} names "{one_line(name)}"'
            if key == "symlink_dirs" and os.path.isfile(root / name):
                raise UsageError(f"{naming}, which is a file. Name it under copy_files.")
            if reason := why_build_output(root, name):
                raise UsageError(
                    f"{naming}, which counts as build output: {one_line(reason)}. Checks would pass against that stale "
                    "build. Leave it out, and build it in the check's command. "
                    "Keep others' code in a folder named vendor."
                )


def _may_show(root: Path, tracked: Collection[str], file: Path, *, trusted: bool) -> bool:
    """Return whether this plan or settings file may name untracked files for agents to see.

    A committed file needs trust, because it may have come with a clone or from an agent. An untracked file is the
    user's own.
    """
    paths = (os.path.relpath(file.parent.resolve() / file.name, root), _resolved_path(root, file))
    return trusted or not any(is_tracked(path, tracked) for path in paths)


def _require_trust(root: Path, tracked: Collection[str], file: Path, names: Sequence[str], *, trusted: bool) -> None:
    """Raise UsageError if the plan or settings `file` names these untracked files and may not."""
    if names and not _may_show(root, tracked, file, trusted=trusted):
        argument = "" if file == root / "bernstein.yaml" else f" {one_line(os.path.relpath(file))}"
        raise UsageError(
            f"{one_line(file.name)} is committed and is not trusted as it is now, and it would show agents these "
            f"untracked files of yours: {one_line(', '.join(names))}. Read it, then: bernstein trust{argument}"
        )


def untracked_in_settings(root: Path, tracked: Collection[str], source: SettingsFile) -> list[str]:
    """Return the untracked paths that the settings show to agents.

    Raises:
        UsageError: A path is build output, or the settings are committed and not trusted.
    """
    _refuse_build_output(root, tracked, source)
    settings = source.settings
    folders = [name for name in settings.shared_dirs if not is_always_shown(root, name)]
    supplied = [name for name in (*settings.copy_files, *folders) if not is_tracked(name, tracked)]
    names = untracked_among(root, tracked, [*supplied, *settings.context_files])
    _require_trust(root, tracked, source.named, names, trusted=read_operator_config(root).trusts(source))
    return names


def check_untracked_files(root: Path, job: Job, plan: Path | None) -> Job:
    """Check the untracked files that a job names, and return the job with the secrets in its context files masked.

    `plan` is the plan's file, if there is one.

    Raises:
        UsageError: The job names an untracked file that it may not show.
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
                f'"{one_line(_resolved_path(root, root / name))}". Name that file itself.'
            )
    by_settings = untracked_in_settings(root, tracked, job.source)
    if not _may_show(root, tracked, job.source.named, trusted=read_operator_config(root).trusts(job.source)):
        # None of the files to copy exists now. One that is made later must not be copied when the run is resumed.
        job = job.with_spec(copy_files=())
        spec = job.spec
    if plan and spec.plan:
        trusted = read_operator_config(root).trusted.get(plan_pin(plan)) == spec.plan.sha256
        _require_trust(root, tracked, plan, [name for name in private if name not in by_settings], trusted=trusted)
    if not private:
        return job
    secrets = {secret for data in _read_contents(root, [*private, *by_settings]) for secret in secrets_in(data)}
    masked_texts = _mask_context_files(spec.context_files, job.texts, private, encoded_forms(secrets))
    texts = tuple(masked_texts.get(sha256(text), text) for text in job.texts)
    return replace(job, spec=_with_texts(spec, masked_texts), texts=texts)


def _mask_context_files(
    files: Iterable[ContextFile], texts: Iterable[bytes], private: Collection[str], secrets: Sequence[bytes]
) -> dict[str, bytes]:
    """Return the masked text of each `private` context file, by the digest of its own text."""
    digests = {file.sha256 for file in files if file.path in private}
    return {digest: masked(text, secrets) for text in texts if (digest := sha256(text)) in digests}


def _with_texts(owner: _Owner, texts: Mapping[str, bytes]) -> _Owner:
    """Return the run or the task with its context files naming the masked `texts`."""
    files = tuple(
        ContextFile(path=file.path, sha256=sha256(texts[file.sha256])) if file.sha256 in texts else file
        for file in owner.context_files
    )
    return owner.model_copy(update={"context_files": files})


def _read_contents(root: Path, names: Iterable[str]) -> Iterator[bytes]:
    """Yield the start of each named file. Of a folder, only files whose names suggest secrets are read."""
    for path in (root / name for name in names):
        likely_private = (file for file in files_below(path) if _PRIVATE_FILE.search(str(file.relative_to(root))))
        for file in filter(os.path.isfile, likely_private if path.is_dir() else [path]):
            if os.access(file, os.R_OK):
                with file.open("rb") as opened:
                    yield opened.read(MAX_CONTEXT_BYTES)


class UntrackedSecrets:
    """Teaches a redactor the secrets of untracked files. A value that the base commit holds is no secret."""

    def __init__(self, repo: Repository, base: str, redactor: Redactor) -> None:
        self._repo = repo
        self._base = base
        self._redactor = redactor
        self._seen_digests: set[str] = set()

    def learn(self, data: bytes) -> None:
        """Learn the secrets in the text of a private file."""
        if (digest := sha256(data)) not in self._seen_digests:
            candidates = secrets_in(data)
            self._redactor.add_file_secrets(candidates - committed_among(self._repo, self._base, candidates))
            self._seen_digests.add(digest)

    def _learn_files(self, names: Iterable[str]) -> None:
        for data in _read_contents(self._repo.root, names):
            self.learn(data)

    def learn_shown(self, spec: RunSpec, extras: UntrackedFiles, tracked: Collection[str]) -> None:
        """Learn the secrets of every untracked file that the run shows to agents at its start."""
        root = self._repo.root
        context = {file.path for task in spec.tasks for file in task.context_files}
        context |= {file.path for file in spec.context_files}
        folders = [name for name in extras.shared_dirs if name in spec.shared_dirs and not is_always_shown(root, name)]
        self._learn_files([*extras.copy_files, *folders, *untracked_among(root, tracked, context)])

    def masked_in(self, tasks: tuple[Task, ...], texts: list[bytes]) -> tuple[tuple[Task, ...], list[bytes]]:
        """Return tasks that join a run, and their texts, with the secrets in their context files masked."""
        files = [file for task in tasks for file in task.context_files]
        if not files:
            return tasks, texts
        private = untracked_among(self._repo.root, self._repo.indexed(), {file.path for file in files})
        self._learn_files(private)
        masked_texts = _mask_context_files(files, texts, private, self._redactor.file_secrets)
        masked_tasks = tuple(_with_texts(task, masked_texts) for task in tasks)
        return masked_tasks, [masked_texts.get(sha256(text), text) for text in texts]

    def copied_file(self, data: bytes) -> bytes:
        """Return a file as a work tree gets it. Its own secrets stay, since checks need them, and are learned anew."""
        self.learn(data[:MAX_CONTEXT_BYTES])
        return self._redactor.with_keys_withheld(data)
