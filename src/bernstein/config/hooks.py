"""Reads the hooks that the settings name and those that lie in `.bernstein/hooks/`, and all their files."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from bernstein.config.context import read_context
from bernstein.config.document import Node
from bernstein.config.fields import Fields, Remarks, is_off, option, path, text
from bernstein.crypto.canonical import jcs, sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.hooks import FIRING, SILENT, VETOING, Hook
from bernstein.evidence.records.text import one_line

FOLDER = ".bernstein/hooks"
MAX_HOOKS = 64
MAX_FILES = 200
MAX_BYTES = 4 * 2**20
MAX_TIMEOUT_S = 3600
_EVENTS = (*FIRING, *SILENT)
_NO_PLUGINS = "a plugin would run inside Bernstein, beside its keys. Make it a script"


@dataclass(frozen=True)
class Wanted:
    """A hook as it was written. `plugin` is set if it names one in place of a script."""

    hook: Hook
    node: Node
    plugin: bool = False

    @property
    def obstacle(self) -> str | None:
        """Why it cannot fire."""
        return SILENT.get(self.hook.event) or (_NO_PLUGINS if self.plugin else None)

    @property
    def complaint(self) -> str:
        return f"the {self.hook.event} hook {one_line(self.hook.script)} cannot fire: {self.obstacle}"


@dataclass(frozen=True)
class Hooks:
    wanted: tuple[Wanted, ...]
    files: dict[str, str]
    """The text of each script, and of all else in the folder, by path."""

    @property
    def firing(self) -> tuple[Hook, ...]:
        return tuple(one.hook for one in self.wanted if not one.obstacle)

    @property
    def text(self) -> bytes:
        return jcs(self.files) if self.firing else b""

    @property
    def digest(self) -> str | None:
        return sha256(self.text) if self.firing else None

    def admit(self, remarks: Remarks) -> None:
        """For a run, which must not start without a veto that was asked for."""
        for one in (one for one in self.wanted if one.obstacle):
            if one.hook.event in (*VETOING, "preToolUse"):
                raise one.node.error(f"{one.complaint}. Remove it to run without that restriction.")
            remarks.notes.append(one.complaint)


def read_named_hooks(settings: Fields) -> tuple[Wanted, ...]:
    node = settings.take("hooks")
    if node is None or is_off(node):
        return ()
    if not isinstance(node.value, dict):
        raise node.error("hooks must be a mapping from events to lists of scripts, such as `pre_merge: [check.sh]`.")
    found = []
    for key, entries in node.value.items():
        event = option(Node(entries.file, entries.line, key), "the event", _EVENTS)
        listed = entries.value if isinstance(entries.value, list) else [entries]
        found += [_entry(event, entry, settings.remarks) for entry in listed if entry.value]
    return tuple(found)


def _entry(event: str, node: Node, remarks: Remarks) -> Wanted:
    if not isinstance(node.value, dict):
        return Wanted(Hook(event=event, script=path(node, text(node, "a hook"))), node)
    fields = Fields(node, "a hook", remarks)
    script, plugin = fields.text("script"), fields.text("plugin")
    if bool(script) == bool(plugin):
        raise fields.missing("script", "`script: path/to/hook.sh`, and no `plugin`")
    timeout_s, host = fields.integer("timeout", 1, MAX_TIMEOUT_S) or 30, bool(fields.flag("host"))
    fields.refuse_rest()
    name = path(node, script) if script else one_line(plugin or "")
    return Wanted(Hook(event=event, script=name, timeout_s=timeout_s, host=host), node, bool(plugin))


def _in_folder(root: Path) -> list[str]:
    def walk() -> Iterator[str]:
        for folder, inner, names in os.walk(root / FOLDER):
            inner[:] = [name for name in inner if name != "__pycache__" and not name.startswith(".")]
            yield from (Path(folder, name).relative_to(root).as_posix() for name in names if not name.startswith("."))

    if len(found := sorted(islice(walk(), MAX_FILES + 1))) > MAX_FILES:
        raise UsageError(f"{FOLDER} holds more files than the limit of {MAX_FILES}. Move some out.")
    if odd := next((name for name in found if not name.isprintable()), None):
        raise UsageError(f"{one_line(odd)}: this name holds a control character, or is not UTF-8. Rename the file.")
    return found


def _letters(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def _drop_in(name: str, taken: set[tuple[str, str]], remarks: Remarks) -> Wanted | None:
    stem, _, suffix = name.removeprefix(f"{FOLDER}/").rpartition(".")
    stem = stem or suffix
    if stem in _EVENTS and suffix in ("sh", "py"):
        return None if (stem, name) in taken else Wanted(Hook(event=stem, script=name), Node(name, 1, None))
    vetoing = [event for event in VETOING if _letters(event) == _letters(stem)]
    if vetoing and suffix in (stem, "sh", "bash", "py", "js", "rb") and not any(name == script for _, script in taken):
        raise UsageError(
            f"{name} would not fire under that name, so work would go on without its veto. "
            f"Rename it to {vetoing[0]}.sh or {vetoing[0]}.py, or move it out."
        )
    close = get_close_matches(stem.lower(), _EVENTS, n=1, cutoff=0.8)
    if close and not any(name == script for _, script in taken):
        remarks.notes.append(f"{name} is no hook, and does not fire. Did you mean {close[0]}.sh or {close[0]}.py?")
    return None


def read_hooks(root: Path, named: tuple[Wanted, ...], remarks: Remarks) -> Hooks:
    present, taken = _in_folder(root), {(one.hook.event, one.hook.script) for one in named}
    dropped = [one for name in present if (one := _drop_in(name, taken, remarks))]
    wanted, seen = (*named, *dropped), set()
    for one in wanted:
        if (key := (one.hook.event, one.hook.script)) in seen:
            raise one.node.error(f"{one_line(one.hook.script)} is named twice for {one.hook.event}. Keep only one.")
        seen.add(key)
        if len(seen) > MAX_HOOKS:
            raise one.node.error(f"more hooks than the limit of {MAX_HOOKS}. Join some into one script.")
    needed, files = {one.hook.script: one.node for one in wanted if not one.obstacle}, dict[str, str]()
    for name, node in ({name: Node(name, 1, None) for name in present} | needed).items() if needed else ():
        files[name] = read_context(root, name, node, remarks, "the hook's file").decode()
        if sum(map(len, files.values())) > MAX_BYTES:
            raise node.error(f"the hooks' files are over the limit of {MAX_BYTES // 2**20} MiB. Move some out.")
    return Hooks(wanted, files)
