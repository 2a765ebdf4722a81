"""Refuses, before anything is spent, a run in which the setting `hide` would not hold or would leave no way to work."""

import os
import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from bernstein.agents.context.eligible import agent_script_paths
from bernstein.errors import UsageError
from bernstein.evidence.records.environment import Confinement
from bernstein.evidence.records.paths import covers, literal_prefix
from bernstein.evidence.records.spec import RunSpec, Task
from bernstein.git.command import PARTIAL_CLONE_REMEDY
from bernstein.git.repository import GITLINK_MODE, Repository
from bernstein.git.workspace.hidden_content import EMPTY_BLOBS
from bernstein.git.workspace.hidden_paths import HiddenPaths
from bernstein.git.workspace.untracked_files import UntrackedFiles, is_always_shown
from bernstein.text.display import escape_path, one_line

_GIT_RULE_FILES = (".gitattributes", ".gitignore")


def refuse_open_sandbox(spec: RunSpec, confinement: Confinement) -> None:
    """Refuse `hide` with a sandbox in which an agent could read the user's own checkout."""
    if spec.hide and not confinement.files:
        raise UsageError(
            f"the settings have `hide`, but --sandbox {confinement.backend} cannot hide anything: its agents can read "
            "your checkout. Use another sandbox, or remove `hide`."
        )


def refuse_unfit_tasks(root: Path, hidden: HiddenPaths, tasks: Iterable[Task]) -> None:
    """Refuse a task whose prompt would quote a hidden file, or that owns only hidden files."""
    for task in tasks:
        _refuse_quoted(root, hidden, "context file", (file.path for file in task.context_files))
        if task.files and task.changes != "forbidden" and all(map(hidden.covers, task.files)):
            raise UsageError(
                f"task {task.id} owns only paths that `hide` covers, such as {one_line(task.files[0])}, and its agent "
                "could not change them. Give it other files, or narrow `hide`."
            )


def refuse_unfit_prompts(root: Path, spec: RunSpec) -> None:
    """Refuse a run whose prompts could quote a hidden file, or that has a task which no agent could do."""
    hidden = HiddenPaths(spec.hide)
    if "ci_log" in spec.origins:
        raise UsageError(
            "the settings have `hide`, and this run would quote CI's logs, which can print hidden files. "
            "Describe the failure in a goal of your own instead."
        )
    _refuse_quoted(root, hidden, "context file", (file.path for file in spec.context_files))
    _refuse_quoted(root, hidden, "role file", (file.path for file in spec.files_read if file.kind == "role"))
    refuse_unfit_tasks(root, hidden, spec.tasks)


def check_hiding(
    repo: Repository, base: str, spec: RunSpec, extras: UntrackedFiles, mounts: Sequence[str]
) -> list[str]:
    """Check that nothing else in the run shows agents a hidden file, and return warnings about the patterns.

    Raises:
        UsageError: Something would.
    """
    hidden = HiddenPaths(spec.hide)
    refuse_unfit_prompts(repo.root, spec)
    entries = repo.entries(base)
    tracked = hidden.among(entries)
    _refuse_needed_files(repo.root, spec, hidden, tracked)
    _refuse_other_copies(hidden, tracked, extras)
    _refuse_mounted_objects(repo, mounts)
    if repo.is_partial and "\n?" in "\n" + repo.object_git.text("rev-list", "--objects", "--missing=print", base):
        raise UsageError(f"`hide` needs all of the history, which this partial clone lacks. {PARTIAL_CLONE_REMEDY}")

    warnings = []
    known = [*tracked, *extras.shared_dirs, *extras.copy_files]
    submodules = tuple(f"{path}/" for path, entry in entries.items() if entry.mode == GITLINK_MODE)
    for glob in spec.hide:
        if not (glob.startswith(submodules) or HiddenPaths((glob,)).among(known)):
            warnings.append(f'the pattern "{one_line(glob)}" of `hide` matches no file of your last commit')
    originals = {entries[path].oid: path for path in tracked if entries[path].oid not in EMPTY_BLOBS}
    copies = [(path, originals[entry.oid]) for path, entry in hidden.visible(entries).items() if entry.oid in originals]
    warnings += [f"agents can read {path}, which is a copy of the hidden {original}" for path, original in copies[:5]]
    return warnings


def _refuse_quoted(root: Path, hidden: HiddenPaths, kind: str, names: Iterable[str]) -> None:
    for name in names:
        if hidden.among((name, _real_path(root, name))):
            raise UsageError(
                f'the {kind} "{one_line(name)}" would go into prompts, but `hide` covers it. '
                "Leave it out, or narrow `hide`."
            )


def _real_path(root: Path, name: str) -> str:
    """Return the escaped path, from the root, of the file that a name leads to."""
    return escape_path(os.fsencode(os.path.relpath(os.path.realpath(root / name), root)))


def _refuse_needed_files(root: Path, spec: RunSpec, hidden: HiddenPaths, tracked: Collection[str]) -> None:
    """Refuse to hide an agent's own script, or git's rules for files that stay visible."""
    for path in sorted(agent_script_paths(spec.real_agents.values(), root, spec.project_folder).intersection(tracked)):
        raise UsageError(f"`hide` covers {path}, which an agent's command needs. Narrow `hide`.")
    for path in tracked:
        folder, name = posixpath.split(path)
        if name in _GIT_RULE_FILES and not hidden.covers(posixpath.join(folder, "any-file")):
            raise UsageError(
                f"`hide` covers {path}, and without it git would store the agents' files wrongly. Narrow `hide`."
            )


def _refuse_other_copies(hidden: HiddenPaths, tracked: Collection[str], extras: UntrackedFiles) -> None:
    """Refuse untracked files and folders that would show hidden content. A folder is shown whole or not at all."""
    for name in (*extras.copy_files, *extras.shared_dirs):
        if not hidden.covers(name) and hidden.covers(target := _real_path(extras.root, name)):
            raise UsageError(f'"{one_line(name)}" is a link to {target}, which `hide` covers. Add the link to `hide`.')
    for path in tracked:
        for copy in extras.copies_of(path):
            if os.path.lexists(extras.root / copy):
                raise UsageError(
                    f"{one_line(copy)} is a copy of the hidden {path}. Depend on that package by `link:`, or by "
                    "`workspace:` without injection, and install again."
                )
    for name, source in extras.sources.items():
        if hidden.covers(name):
            continue
        inside = next((glob for glob in hidden.globs if covers(name, "/".join(literal_prefix(glob)))), None)
        # A pattern such as `*.pem` is not meant for installed packages, which would also be slow to search.
        if inside is None and not is_always_shown(extras.root, name) and name not in extras.outside_dirs:
            inside = next(filter(hidden.covers, _files_below(name, source)), None)
        if inside:
            raise UsageError(
                f'`hide` covers {one_line(inside)}, but agents get the untracked folder "{one_line(name)}" whole. '
                "Hide all of that folder, or move the file out of it."
            )


def _files_below(name: str, source: Path) -> Iterator[str]:
    for parent, _, files in os.walk(source):
        yield from (escape_path(os.fsencode(name / Path(parent, file).relative_to(source))) for file in files)


def _refuse_mounted_objects(repo: Repository, mounts: Sequence[str]) -> None:
    """Refuse a mount that shows the repository's objects, which can lie outside the checkout."""
    if not mounts:
        return
    listing = repo.git.with_config({"core.quotePath": "false"}).text("count-objects", "-v").split("\n")
    borrowed = [Path(line.removeprefix("alternate: ")) for line in listing if line.startswith("alternate: ")]
    rows = repo.git.text("worktree", "list", "--porcelain", "-z").split("\0")
    checkouts = [Path(row.removeprefix("worktree ")) for row in rows if row.startswith("worktree ")]
    for mount in mounts:
        shown = Path(mount).resolve()
        for folder in (path.resolve() for path in (repo.common_dir, *borrowed, *checkouts)):
            if folder.is_relative_to(shown) or shown.is_relative_to(folder):
                raise UsageError(
                    f"--mount {mount}: it shows {folder}, which has this repository's files, so `hide` would not "
                    "hold. Name less."
                )
