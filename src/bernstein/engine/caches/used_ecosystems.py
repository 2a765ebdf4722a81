"""Finds the ecosystems that a commit uses, and the folders that their tools have on this machine."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import NamedTuple, Self

from bernstein.config.detect.tree import CommitFiles, is_within, join, nearest
from bernstein.config.ecosystems.catalog import ecosystems
from bernstein.config.ecosystems.model import Cache, Ecosystem
from bernstein.engine.caches.host_folders import environment_of, find_folder
from bernstein.text.display import unescape_path

MAX_PROJECT_CACHES = 20
"""How many projects of one repository get a build cache in their own folder."""


class UsedCache(NamedTuple):
    """One cache of one ecosystem. A cache that lies in a project's folder has one of these for each project."""

    name: str
    settings: Cache
    place: str
    """`Cache.at`, with the project's folder before it if it lies there."""
    users_folder: Path | None
    own_artifacts: tuple[str, ...] = ()
    """Globs of what it holds of the project itself."""


@dataclass(frozen=True)
class UsedEcosystems:
    """The ecosystems of one commit."""

    projects: Mapping[str, Sequence[str]]
    """The folders that use each ecosystem, by the ecosystem's name."""

    @classmethod
    def of(cls, tree: CommitFiles, project_folder: str, commands: Sequence[str]) -> Self:
        """Find the ecosystems of the project in this folder. The folders above it count, as a workspace's root does.

        So does an ecosystem whose program one of the `commands` starts, since a task may be to add its first file.
        """
        words = {word for command in commands for word in command.split()}
        found = {}
        for name, ecosystem in ecosystems().items():
            folders = [
                os.fsdecode(unescape_path(folder))
                for folder in ecosystem.projects(tree)
                if is_within(folder, project_folder) or is_within(project_folder, folder)
            ]
            if folders or words & ecosystem.programs:
                found[name] = folders or [project_folder]
        return cls(found)

    def __iter__(self) -> Iterator[tuple[str, Ecosystem, Sequence[str]]]:
        return ((name, ecosystems()[name], folders) for name, folders in self.projects.items())

    def shell_env(self) -> dict[str, str]:
        """Return the variables of the user's shell that change what these tools build."""
        return {
            name: os.environ[name] for _, ecosystem, _ in self for name in ecosystem.variables if name in os.environ
        }

    def env(self) -> dict[str, str]:
        """Return the variables that these tools need in every sandbox."""
        return {name: value for _, ecosystem, _ in self for name, value in ecosystem.env.items()}

    def with_check_env(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return `env` with what these tools need in a check. A value that names its own variable adds to it."""
        result = dict(env)
        for name, value in (item for _, ecosystem, _ in self for item in ecosystem.check_env.items()):
            if name not in result or f"${name}" in value:
                result[name] = Template(value).safe_substitute({name: result.get(name, "")}).strip()
        return result

    def before_check(self, script: str) -> str:
        """Return the shell lines that must precede a check which runs this text, for the tools that the text names."""
        return "".join(
            f"{ecosystem.before_check}\n"
            for _, ecosystem, _ in self
            if ecosystem.before_check and any(program in script for program in ecosystem.programs)
        )

    async def dependency_folders(self, root: Path, answers: Path) -> dict[str, Path]:
        """Return the folders that the user's tools installed into, each by its place in a work tree."""
        found: dict[str, Path] = {}
        for _, ecosystem, folders in self:
            places = (join(folder, name) for folder in folders for name in ecosystem.folders)
            found |= {place: root / place for place in places if not os.path.islink(root / place)}  # noqa: ASYNC240
            without_own = [folder for folder in folders if not os.path.lexists(root / folder / ".venv")]  # noqa: ASYNC240
            if ecosystem.environments and without_own:
                shared = await find_folder(ecosystem.environments, root, answers)
                for folder in without_own:
                    if shared and (environment := environment_of(root / folder, shared)):
                        found[join(folder, ".venv")] = environment
        return found

    async def caches(self, root: Path, answers: Path, *, with_downloads: bool) -> list[UsedCache]:
        """Return the caches. Those that only installers use are left out unless `with_downloads` is set."""
        wanted = [
            (f"{name}-{key}", cache, folders)
            for name, ecosystem, folders in self
            for key, cache in ecosystem.caches.items()
            if with_downloads or cache.kind != "downloads"
        ]
        users_folders = await asyncio.gather(*(find_folder(cache, root, answers) for _, cache, _ in wanted))
        found = []
        for (name, cache, folders), users_folder in zip(wanted, users_folders, strict=True):
            outermost = [folder for folder in folders if nearest(folder, folders) is None][:MAX_PROJECT_CACHES]
            places = [cache.at] if cache.at.startswith("~/") else [join(folder, cache.at) for folder in outermost]
            found += [UsedCache(name, cache, place, users_folder) for place in places]
        return found
