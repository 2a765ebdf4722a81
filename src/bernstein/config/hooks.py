"""Collects a project's hooks, from the settings and from `.bernstein/hooks/`, and reads their files."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from bernstein.config.project_folder import in_enclosing_folders
from bernstein.config.prompt_files import read_context
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.reading.document import Node
from bernstein.config.sections.hooks import HOOK_EVENTS, RequestedHook
from bernstein.crypto.canonical import jcs, sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.hooks import VETO_EVENTS, Hook
from bernstein.text.display import one_line

FOLDER = ".bernstein/hooks"
MAX_HOOKS = 64
MAX_FILES = 200
MAX_BYTES = 4 * 2**20


@dataclass(frozen=True)
class HookSet:
    """All hooks of a project, with the files that they need."""

    requested: tuple[RequestedHook, ...]
    files: dict[str, str]
    """The text of each script, and of every other file in the hooks folder, by path."""

    @property
    def supported(self) -> tuple[Hook, ...]:
        """The hooks that Bernstein can fire."""
        return tuple(requested.hook for requested in self.requested if not requested.why_unsupported)

    @property
    def text(self) -> bytes:
        """The files as canonical JSON, which a run stores as a blob. It is empty if no hook fires."""
        return jcs(self.files) if self.supported else b""

    @property
    def digest(self) -> str | None:
        return sha256(self.text) if self.supported else None

    def warn_of_unsupported(self, diagnostics: Diagnostics) -> None:
        """Warn of each hook that cannot fire.

        Raises:
            UsageError: Such a hook could have vetoed work. A run must not start without a veto that was asked for.
        """
        for requested in self.requested:
            if not requested.why_unsupported:
                continue
            if requested.hook.event in (*VETO_EVENTS, "preToolUse"):
                raise requested.node.error(f"{requested.warning}. Remove it to run without that restriction.")
            diagnostics.notes.append(requested.warning)


def read_hooks(
    root: Path, named: tuple[RequestedHook, ...], diagnostics: Diagnostics, project_folder: str = ""
) -> HookSet:
    """Return the hooks that the settings name, and then the files in the hooks folders of the project and above it."""
    folders = reversed(in_enclosing_folders(project_folder, [FOLDER]))
    folder_files = [path for folder in folders for path in _list_hooks_folder(root, folder)]
    named_scripts = {(requested.hook.event, requested.hook.script) for requested in named}
    drop_ins = (_drop_in_hook(path, named_scripts, diagnostics) for path in folder_files)
    hooks = (*named, *filter(None, drop_ins))
    _refuse_repeats(hooks)
    scripts = {requested.hook.script: requested.node for requested in hooks if not requested.why_unsupported}
    if not scripts:
        return HookSet(hooks, {})
    files: dict[str, str] = {}
    for path, node in ({path: Node(path, 1, None) for path in folder_files} | scripts).items():
        files[path] = read_context(root, path, node, diagnostics, "the hook's file").decode()
        if sum(map(len, files.values())) > MAX_BYTES:
            raise node.error(f"the hooks' files are over the limit of {MAX_BYTES // 2**20} MiB. Move some out.")
    return HookSet(hooks, files)


def _refuse_repeats(hooks: tuple[RequestedHook, ...]) -> None:
    """Check that no script is named twice for one event, and that there are not too many hooks."""
    seen = set()
    for requested in hooks:
        event, script = requested.hook.event, requested.hook.script
        if (event, script) in seen:
            raise requested.node.error(f"{one_line(script)} is named twice for {event}. Keep only one.")
        seen.add((event, script))
        if len(seen) > MAX_HOOKS:
            raise requested.node.error(f"more hooks than the limit of {MAX_HOOKS}. Join some into one script.")


def _list_hooks_folder(root: Path, hooks_folder: str) -> list[str]:
    """Return the paths of the files in the hooks folder, without hidden files and Python's caches."""

    def walk() -> Iterator[str]:
        for folder, subfolders, names in os.walk(root / hooks_folder):
            subfolders[:] = [name for name in subfolders if name != "__pycache__" and not name.startswith(".")]
            yield from (Path(folder, name).relative_to(root).as_posix() for name in names if not name.startswith("."))

    paths = sorted(islice(walk(), MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        raise UsageError(f"{hooks_folder} holds more files than the limit of {MAX_FILES}. Move some out.")
    for path in paths:
        if not path.isprintable():
            raise UsageError(
                f"{one_line(path)}: this name holds a control character, or is not UTF-8. Rename the file."
            )
    return paths


def _without_separators(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def _drop_in_hook(path: str, named_scripts: set[tuple[str, str]], diagnostics: Diagnostics) -> RequestedHook | None:
    """Return the hook for a file such as `pre_merge.sh`, unless the settings already name it for that event.

    A file whose name nearly matches an event gets a warning, or an error if that event's hooks can veto work.
    """
    stem, _, suffix = path.partition(f"{FOLDER}/")[2].rpartition(".")
    stem = stem or suffix
    if stem in HOOK_EVENTS and suffix in ("sh", "py"):
        return (
            None if (stem, path) in named_scripts else RequestedHook(Hook(event=stem, script=path), Node(path, 1, None))
        )
    if any(path == script for _, script in named_scripts):
        return None
    vetoing = [event for event in VETO_EVENTS if _without_separators(event) == _without_separators(stem)]
    if vetoing and suffix in (stem, "sh", "bash", "py", "js", "rb"):
        raise UsageError(
            f"{path} would not fire under that name, so work would go on without its veto. "
            f"Rename it to {vetoing[0]}.sh or {vetoing[0]}.py, or move it out."
        )
    if close := get_close_matches(stem.lower(), HOOK_EVENTS, n=1, cutoff=0.8):
        diagnostics.notes.append(
            f"{path} is not named after an event, so it does not fire. Did you mean {close[0]}.sh or {close[0]}.py?"
        )
    return None
