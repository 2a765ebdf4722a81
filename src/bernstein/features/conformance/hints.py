"""Hints: what the conformance run cannot find out about an agent by itself. docs/conformance.md lists the fields."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import Field

from bernstein.config.reading import document
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, YamlModel, read_model
from bernstein.config.reading.nodes import as_text, checked_path
from bernstein.config.reading.schema import FromNode
from bernstein.config.reading.types import built_from, text_entries
from bernstein.evidence.records.base import FrozenModel
from bernstein.evidence.records.manifest import Manifest

_HOOK_NAME = re.compile(r"\{ran\}-([\w-]+)")
MAX_HOOKS = 16
MAX_INSTRUCTIONS = 100


class Control(FrozenModel):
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
                "settings_format": None,
                "home_files": manifest.home_files | self.home_files,
            }
        )


class Hints(FrozenModel):
    """How to make one agent edit a file, and which of its hooks, instructions and restrictions to plant."""

    reply: str = ""
    last_reply: str = ""
    hooks: dict[str, str] = {}  # noqa: RUF012
    control: Control | None = None
    not_applicable: str = ""
    instructions: dict[str, str] = {}  # noqa: RUF012
    restriction: dict[str, str] = {}  # noqa: RUF012
    plain: Control | None = None
    """How to start the plain agent, if `control` does not say."""

    @property
    def marks(self) -> set[str]:
        """The names of the planted hooks. Each hook creates a file `{ran}-NAME` if it runs."""
        return {name for planted in self.hooks.values() for name in _HOOK_NAME.findall(planted)}


def shipped_hints(agent: str) -> Hints:
    """Return the hints that ship for a built-in agent, or empty ones."""
    files = [file for file in Path(__file__).with_name("hints").glob("*.yaml") if file.stem == agent]
    return read_hints(files[0]) if files else Hints()


def _read_variables(node: Node, key: str, context: ReadContext) -> dict[str, str]:
    return {name: as_text(value, name) for name, value in text_entries(node, key).items()}


def _read_files(node: Node, key: str, context: ReadContext) -> dict[str, str]:
    """Read a mapping from paths to the text of the files to make there."""
    files = {}
    for written, value in text_entries(node, key).items():
        path = checked_path(value, written)
        if path == "." or {".git", ".sdd"} & set(path.lower().split("/")):
            raise value.error(f"{key} names a folder, or git's or Bernstein's own state. Name another file.")
        files[path] = as_text(value, f"each of {key}")
    return files


class _ControlSection(YamlModel):
    """The `control` section, as it is written."""

    remove: tuple[str, ...] = ()
    add: tuple[str, ...] = ()
    env: Annotated[dict[str, str], FromNode(_read_variables)] = Field({})
    home_files: Annotated[dict[str, str], FromNode(_read_files)] = Field({})

    def build(self) -> Control | None:
        control = Control(**self.model_dump())
        return None if control == Control() else control


class _HintsFile(YamlModel):
    """A hints file, as it is written."""

    subject = "the hints"

    control: Annotated[Control | None, built_from(_ControlSection)] = None
    reply: str = ""
    last_reply: str = ""
    hooks: Annotated[dict[str, str], FromNode(_read_files)] = Field({})
    not_applicable: str = ""
    instructions: Annotated[dict[str, str], FromNode(_read_files)] = Field({})
    restriction: Annotated[dict[str, str], FromNode(_read_files)] = Field({})
    plain: Annotated[Control | None, built_from(_ControlSection)] = None


def read_hints(file: Path) -> Hints:
    """Read and check a hints file. Any unknown key is an error."""
    context = ReadContext()
    node = document.load(file, str(file), context.diagnostics.notes)
    hints = Hints(**read_model(_HintsFile, node, context).model_dump())
    if unknown := context.diagnostics.ignored:
        raise node.error(f"{', '.join(unknown)}: the hints have no such key. Remove it.")
    if hints.reply and "{line}" not in hints.reply:
        raise node.error("the reply must have the agent write {line} into {file}. Put those in it.")
    if (hints.hooks or hints.control) and not 0 < len(hints.marks) <= MAX_HOOKS:
        raise node.error(f"hooks must plant from 1 to {MAX_HOOKS} hooks, each of which makes a file {{ran}}-NAME.")
    if len(hints.instructions) > MAX_INSTRUCTIONS or not all("{mark}" in text for text in hints.instructions.values()):
        raise node.error(f"instructions may plant up to {MAX_INSTRUCTIONS} files, each of which holds {{mark}}.")
    return hints
