"""What each part of a recipe is made from and returns: a project's files around an edit, and a step of a script."""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from bernstein.config.detect.tree import CommitFiles
from bernstein.engine.environments.dependency_files import (
    ReadFile,
    entries_of,
)

Mode = Literal["check", "agent", "offline"]
"""Says when an installer runs.

For a `check`, it runs only if something is new. For an `agent` it always runs, and updates the lock file. `offline`
only removes packages, including each package that is now wanted in another version.
"""


@dataclass(frozen=True)
class ManifestEdit:
    """The text of one manifest or lock file when the dependency folders were made, and its text now."""

    old: str
    new: str


@dataclass(frozen=True)
class ProjectFiles:
    """The files of one project before and after an edit of its manifests, by their paths from the project's folder."""

    files: Collection[str]
    edits: Mapping[str, ManifestEdit]
    read_unedited: ReadFile

    def old(self, path: str) -> str:
        return self.edits[path].old if path in self.edits else self.read_unedited(path)

    def new(self, path: str) -> str:
        return self.edits[path].new if path in self.edits else self.read_unedited(path)

    def for_detection(self) -> CommitFiles:
        """Return the files as they are now, in the form in which ecosystems are recognised."""
        return CommitFiles(self.files, lambda paths: {path: self.new(path) for path in paths})

    def below(self, folder: str) -> "ProjectFiles":
        """Return the project in a subfolder."""
        prefix = f"{folder}/" if folder else ""
        return ProjectFiles(
            {path.removeprefix(prefix) for path in self.files if path.startswith(prefix)},
            {path.removeprefix(prefix): edit for path, edit in self.edits.items() if path.startswith(prefix)},
            lambda path: self.read_unedited(prefix + path),
        )

    def adds(self, path: str) -> bool:
        """Return whether the file asks for an entry that it did not ask for before."""
        return bool(entries_of(path, self.new(path)) - entries_of(path, self.old(path)))

    def drops(self, path: str) -> bool:
        """Return whether the file has stopped asking for an entry."""
        return bool(entries_of(path, self.old(path)) - entries_of(path, self.new(path)))


@dataclass(frozen=True)
class Step:
    """A part of a recipe's script. `installs` is false if the part only removes or copies files."""

    script: str
    installs: bool


def in_folder(folder: str, script: str) -> str:
    """Return a script that runs this one in a folder of the tree."""
    return f"(cd {shlex.quote('./' + folder)}\n{script}\n)"
