"""Hints: what the conformance run cannot find out about an agent by itself. docs/conformance.md lists the fields."""

import re
from pathlib import Path

from bernstein.config import document
from bernstein.config.document import Node
from bernstein.config.fields import Fields, Remarks, path, text
from bernstein.evidence.records.base import Frozen
from bernstein.evidence.records.manifest import Manifest

_HOOK_NAME = re.compile(r"\{ran\}-([\w-]+)")
MAX_HOOKS = 16


class Control(Frozen):
    """How to undo the manifest's protections, so that a control trial can show that the planted hooks do run."""

    remove: tuple[str, ...] = ()
    add: tuple[str, ...] = ()
    env: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    home_files: dict[str, str] = {}  # noqa: RUF012

    def applied(self, manifest: Manifest, root: Path) -> Manifest:
        """Return a copy of the manifest with the protections undone. `root` replaces `{root}` in added arguments."""
        added = (word.replace("{root}", str(root)) for word in self.add)
        return manifest.model_copy(
            update={
                "command": (*(word for word in manifest.command if word not in self.remove), *added),
                "env": {name: value for name, value in (manifest.env | self.env).items() if name not in self.remove},
                "set_aside": () if "set_aside" in self.remove else manifest.set_aside,
                "home_files": manifest.home_files | self.home_files,
            }
        )


class Hints(Frozen):
    """How to make one agent edit a file, and which of its hooks to plant in the repository."""

    reply: str = ""
    last_reply: str = ""
    hooks: dict[str, str] = {}  # noqa: RUF012
    control: Control | None = None
    not_applicable: str = ""

    @property
    def marks(self) -> set[str]:
        """The names of the planted hooks. Each hook creates a file `{ran}-NAME` if it runs."""
        return {name for planted in self.hooks.values() for name in _HOOK_NAME.findall(planted)}


def shipped_hints(agent: str) -> Hints:
    """Return the hints that ship for a built-in agent, or empty ones."""
    files = [file for file in Path(__file__).with_name("hints").glob("*.yaml") if file.stem == agent]
    return read_hints(files[0]) if files else Hints()


def read_hints(file: Path) -> Hints:
    """Read and validate a hints file."""
    remarks = Remarks()
    fields = Fields(document.load(file, str(file), remarks.notes), "the hints", remarks)
    control_fields = fields.section("control")
    control = Control(
        remove=tuple(control_fields.texts("remove")),
        add=tuple(control_fields.texts("add")),
        env={name: text(value, name) for name, value in _entries(control_fields, "env").items()},
        home_files=_files(control_fields, "home_files"),
    )
    hints = Hints(
        reply=fields.text("reply") or "",
        last_reply=fields.text("last_reply") or "",
        hooks=_files(fields, "hooks"),
        control=None if control == Control() else control,
        not_applicable=fields.text("not_applicable") or "",
    )
    control_fields.finish()
    fields.finish()
    if remarks.ignored:
        raise fields.node.error(f"{', '.join(remarks.ignored)}: the hints have no such key. Remove it.")
    if hints.reply and "{line}" not in hints.reply:
        raise fields.node.error("the reply must have the agent write {line} into {file}. Put those in it.")
    if (hints.hooks or hints.control) and not 0 < len(hints.marks) <= MAX_HOOKS:
        raise fields.node.error(
            f"hooks must plant from 1 to {MAX_HOOKS} hooks, each of which makes a file {{ran}}-NAME."
        )
    return hints


def _entries(fields: Fields, name: str) -> dict[str, Node]:
    node = fields.take(name)
    if node and not isinstance(node.value, dict):
        raise node.error(f"{name} must be a mapping from names to text.")
    return node.value if node and isinstance(node.value, dict) else {}


def _files(fields: Fields, name: str) -> dict[str, str]:
    """Return a mapping of relative paths to contents. Paths into .git or .sdd are refused."""
    files = {}
    for raw_path, node in _entries(fields, name).items():
        file_path = path(node, raw_path)
        if file_path == "." or {".git", ".sdd"} & set(file_path.lower().split("/")):
            raise node.error(f"{name} names a folder, or git's or Bernstein's own state. Name another file.")
        files[file_path] = text(node, f"each of {name}")
    return files
