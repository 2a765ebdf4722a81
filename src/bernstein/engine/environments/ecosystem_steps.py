"""Turns the `install` commands of ecosystems' files into parts of a set-up script."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bernstein.config.detect.tree import CommitFiles, is_within, join, nearest
from bernstein.config.ecosystems.catalog import ecosystems
from bernstein.config.ecosystems.model import Ecosystem


class Install(NamedTuple):
    """One ecosystem's install command for one project."""

    ecosystem: Ecosystem
    folder: str
    script: str

    @property
    def folders(self) -> list[str]:
        """The folders of the tree that it installs into, besides those that every Python or Node project has."""
        return [join(self.folder, name) for name in self.ecosystem.folders]


@dataclass(frozen=True)
class EcosystemSteps:
    """What a run contributes to its recipes, for the ecosystems whose files say how to install."""

    checks: Sequence[str] = ()
    """The commands of the run's checks."""
    on_base: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The projects that must be installed even if no manifest has changed, by their ecosystem."""
    has_caches: bool = True
    """Whether a sandbox's downloads can be shown to a later one."""

    def installs(self, tree: CommitFiles, changed: Collection[str]) -> Iterator[Install]:
        """Yield the installs that the base needs, and those of each project with a `changed` manifest.

        Changes to Python's and Node's manifests are left to their own steps, which can also remove packages.
        """
        for name, ecosystem in ecosystems().items():
            if not ecosystem.install or (ecosystem.installs_only_to_caches and not self.has_caches):
                continue
            folders = list(self.on_base.get(name, ()))
            paths = [path for path in changed if re.search(f"(^|/)({ecosystem.manifest_pattern})$", path)]
            if paths and not ecosystem.language:
                roots = ecosystem.roots(tree)
                folders += [folder for folder in (nearest(path, roots) for path in paths) if folder is not None]
                # A file such as go.work lies above the projects that it is about.
                above = [path.rpartition("/")[0] for path in paths if nearest(path, roots) is None]
                folders += [root for root in roots if any(is_within(root, folder) for folder in above)]
            own_checks = [check for check in self.checks if re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", check)]
            if own_checks or "run_checks" not in ecosystem.install:
                script = self._functions(ecosystem.install, own_checks) + ecosystem.install.strip()
                yield from (Install(ecosystem, folder, script) for folder in dict.fromkeys(folders))

    def _functions(self, install: str, own_checks: Sequence[str]) -> str:
        """Return the definitions of those of the shell functions `run_checks` and `uses` that the command calls."""
        definitions = ""
        if "run_checks" in install:
            calls = " && ".join(f'(cd "$top" && eval {shlex.quote(check)})' for check in own_checks)
            definitions += f"run_checks() {{ {calls}; }}\n"
        if "uses " in install:
            definitions += f'uses() {{ case {shlex.quote(" ".join(self.checks))} in *"$1"*) ;; *) false ;; esac; }}\n'
        return definitions


def installer_for(language: str, tree: CommitFiles, folder: str) -> str | None:
    """Return the name of the ecosystem that manages this language's packages in a project's folder, if any does."""
    found = {
        name: ecosystem
        for name, ecosystem in ecosystems().items()
        if ecosystem.language == language and ecosystem.install and folder in ecosystem.projects(tree)
    }
    replaced = {name for ecosystem in found.values() for name in ecosystem.replaces}
    return next((name for name in found if name not in replaced), None)


def install_command(name: str) -> str:
    """Return the install command of a shipped ecosystem, or of the user's file that replaces it."""
    return (ecosystems()[name].install or ":").strip()
