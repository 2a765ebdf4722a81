"""Finds the project's own Python packages that were installed with compiled extensions."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import PathDistribution
from pathlib import Path

from bernstein.sandbox.own_packages import environment_on_path, installed_from

_PLATFORM_WHEEL = re.compile(r"^Tag: (?!.*-any$)", re.MULTILINE)
_BUILDS_OUTSIDE_SOURCE = re.compile(r"^Generator: (scikit-build-core|meson|py-build-cmake)", re.MULTILINE)


@dataclass(frozen=True)
class CompiledProject:
    """A package of the repository that must be compiled before it can be imported."""

    name: str
    folder: str
    """The project's folder, from the repository's top folder."""
    environment: str
    """The virtual environment that has the package, as a dependency folder's name or else an absolute path."""
    builds_in_source: bool
    """Whether an editable install leaves the extensions beside the source. If not, they go into the environment."""


def compiled_projects(root: Path, tree: Path, shared_dirs: Mapping[str, Path]) -> Iterator[CompiledProject]:
    """Yield the compiled packages that the dependency folders, or else the Python on PATH, have from the checkout.

    A project whose folder is gone from the work `tree` is left out.
    """
    environments = {name: path for name, path in shared_dirs.items() if os.path.isfile(path / "pyvenv.cfg")}
    if not environments:
        environments = {str(path): path for path in environment_on_path()}
    for name, environment in environments.items():
        # Under `--sandbox worktree`, a set-up step installs from a tree of its own.
        roots = [root] if os.path.isabs(name) else [root, *environment.parents[name.count("/") :][:1]]
        for origin_file in sorted(environment.glob("lib/python*/site-packages/*.dist-info/direct_url.json")):
            package = PathDistribution(origin_file.parent)
            wheel = (package.read_text("WHEEL") or "") if os.path.isfile(origin_file.with_name("WHEEL")) else ""
            for top in roots if _PLATFORM_WHEEL.search(wheel) else ():
                if (origin := installed_from(package, top)) and os.path.isdir(tree / origin[0].relative_to(top)):
                    in_source = not _BUILDS_OUTSIDE_SOURCE.search(wheel)
                    distribution = origin_file.parent.name.partition("-")[0]
                    yield CompiledProject(distribution, str(origin[0].relative_to(top)), name, in_source)
                    break
