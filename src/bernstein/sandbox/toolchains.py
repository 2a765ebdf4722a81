"""Finds the folders that the programs on PATH need, so that a sandbox can show those and nothing else."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

from bernstein.sandbox.layouts import activation, installations, nix, version_managers
from bernstein.sandbox.layouts.program_files import files_needed_by
from bernstein.sandbox.protocol import Command
from bernstein.system.programs import reached_through

SYSTEM_FOLDERS = tuple(Path(name) for name in ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"))

_SYSTEM_PREFIXES = tuple(f"{folder}/" for folder in SYSTEM_FOLDERS)
_ALTERNATIVES = Path("/etc/alternatives")
"""Every sandbox has these links, and nothing can be mounted on a link."""
_LARGE_SYSTEM_FOLDERS = (Path("/usr/bin"), Path("/usr/sbin"), *SYSTEM_FOLDERS)
_LINKED_SYSTEM_PROGRAMS = ("sh", "env", "java", "javac", "mvn", "gradle", "go", "node", "python3")
"""The programs of /usr/bin and /bin that often lead elsewhere, as with `update-alternatives` or on NixOS."""


def path_folders() -> list[Path]:
    """Return the absolute folders on Bernstein's own PATH, without duplicates."""
    names = os.environ.get("PATH", os.defpath).split(os.pathsep)
    return list(dict.fromkeys(Path(os.path.normpath(name)) for name in names if os.path.isabs(name)))


def project_bin_folders(root: Path, shared_dirs: Mapping[str, Path]) -> list[Path]:
    """Return the folders of programs in the project's top-level dependency folders, as paths under `root`."""
    bin_names = {name: ".bin" if name == "node_modules" else "bin" for name in shared_dirs if "/" not in name}
    return [root / name / part for name, part in bin_names.items() if os.path.isdir(shared_dirs[name] / part)]


def search_path(root: Path, shared_dirs: Mapping[str, Path]) -> str:
    """Return PATH for a command, with the project's own environments first, as if they had been activated."""
    return os.pathsep.join(
        str(folder) for folder in dict.fromkeys([*project_bin_folders(root, shared_dirs), *path_folders()])
    )


def no_reinstall_env(shared_dirs: Mapping[str, Path]) -> dict[str, str]:
    """Return the variables that stop tools from reinstalling dependencies in an agent's or a check's sandbox.

    In a fresh work tree, `uv run` would install the project again, which needs the network.
    """
    return {"UV_NO_SYNC": "1"} if any(Path(name).name == ".venv" for name in shared_dirs) else {}


def is_system(path: Path) -> bool:
    """Return whether the path is in one of the system's folders, which every sandbox sees."""
    return f"{path}/".startswith(_SYSTEM_PREFIXES)


class Toolchains:
    """The toolchains of the user's shell, as the commands of one repository get them."""

    def __init__(self, root: Path, shared_dirs: Sequence[str]) -> None:
        self._root = root
        self._shared_dirs = shared_dirs
        # A folder inside the repository counts only as a dependency folder: any other may be the repository's own.
        self._path_folders = [folder for folder in path_folders() if not reached_through(folder, root)]
        self._managers = version_managers.manager_settings(root, self._path_folders)
        self._env = activation.activation_env() | self._managers.env
        # Thousands of links can lead to a few folders.
        self._real_folder = cache(Path.resolve)
        self._is_behind_repository = cache(partial(reached_through, root=root))

    def env(self, tree: Path, path_inside: Path) -> dict[str, str]:
        """Return the toolchains' variables for a command that sees its work tree at `path_inside`."""
        return self._env | version_managers.tree_env(self._root, tree, path_inside, self._env)

    def with_home_files(self, command: Command) -> Command:
        """Return the command with the version managers' files among those of its home folder."""
        return replace(command, home_files={**self._managers.home_files, **command.home_files})

    @cached_property
    def paths(self) -> set[Path]:
        """The paths that toolchains need outside the system's folders and the repository. Some may not exist."""
        named = [*self._installed, *activation.paths_named(self._env)]
        store_paths = nix.closure(filter(None, map(nix.store_path_of, named)))
        shared = {(self._root / name).resolve() for name in self._shared_dirs}
        paths = {path for path in self._installed if not nix.store_path_of(path)} | store_paths | shared
        paths = {path for path in paths if not is_system(path) and path.parent != _ALTERNATIVES}
        return {path for path in paths if not path.is_relative_to(self._root)}

    def replacements(
        self, shown: Iterable[Path], credentials: Iterable[Path], keep: Collection[Path]
    ) -> dict[Path, bytes | None]:
        """Return what must cover each file that can hold a credential, among these paths and the system's folders.

        `credentials` are further such files. None stands for an empty folder. A path that the operator names in `keep`
        is not covered.
        """
        outside_store = [path for path in self._installed if not nix.store_path_of(path)]
        prefixes = {path.parent for path in outside_store if path.name in ("bin", "shims", "plugins")}
        prefixes.update(*map(installations.installations_in, outside_store))
        private = dict(installations.private_files({prefix.resolve() for prefix in prefixes}))
        private |= {path.resolve(): None if path.is_dir() else b"" for path in credentials}
        for path in keep:
            private.pop(path.resolve(), None)
        covered: dict[Path, bytes | None] = {}
        # A folder that is reached by a link is mounted under the link's name too.
        for path in (*shown, Path("/usr")) if private else ():
            real = path.resolve()
            inside = (file for file in private if f"{file}/".startswith(f"{real}/"))
            covered |= {path / file.relative_to(real): private[file] for file in inside}
        return {path: content for path, content in covered.items() if covered.keys().isdisjoint(path.parents)}

    @cached_property
    def _installed(self) -> set[Path]:
        """The folders of programs, and all that their programs lead to, including what is in the system's folders."""
        paths = {Path(sys.base_prefix) / part for part in installations.PREFIX_PARTS} | {*self._managers.paths}
        homes = (Path(self._env[name]) for name in activation.HOME_VARIABLES if os.path.isabs(self._env.get(name, "")))
        others = [*(home / "bin" for home in homes), *self._managers.program_folders, *self._linked_installs()]
        environments = [self._root / name / "bin" for name in self._shared_dirs]
        others = [folder for folder in others if not reached_through(folder, self._root)]
        pending = list(dict.fromkeys([*environments, *self._path_folders, *others]))
        program_folders = {Path(sys.base_prefix, "bin")}
        # The list grows while it is walked.
        for folder in pending:
            if not os.path.isdir(folder):
                continue
            paths |= {folder, folder.resolve()} if nix.store_path_of(folder.resolve()) else {folder}
            program_folders |= {folder, folder.resolve()}
            files = set(self._files_behind(folder))
            paths |= files
            for parent in {file.parent for file in files} - program_folders:
                program_folders.add(parent)
                # A program in a virtual environment leads on to that environment's interpreter.
                if os.path.isfile(parent.parent / "pyvenv.cfg") and parent not in pending:
                    pending.append(parent)
        paths = paths.union(*(installations.parts_of(folder) for folder in program_folders))
        # A link such as `bin/go -> ../go/bin/go` is followed from the name that PATH has, which may pass a link itself.
        for prefix in {folder.parent for folder in self._path_folders}:
            if (real := self._real_folder(prefix)) != prefix and not nix.store_path_of(real):
                paths |= {prefix / path.relative_to(real) for path in paths if path.is_relative_to(real)}
        return paths

    def _linked_installs(self) -> Iterator[Path]:
        """Yield the folder of programs of each version that a manager only links to, as after `mise link`."""
        for folder in self._managers.paths:
            for install in filter(os.path.islink, installations.installations_in(folder)):
                if not (target := install.resolve()).is_relative_to(folder.resolve()):
                    yield target if target.name == "bin" else target / "bin"

    def _files_behind(self, folder: Path) -> Iterator[Path]:
        """Yield each step of each link in a folder of programs, and the interpreters and libraries that they name.

        Nothing is followed through the repository, except links through a dependency folder.
        """
        if folder in _LARGE_SYSTEM_FOLDERS:
            programs = (folder / name for name in _LINKED_SYSTEM_PROGRAMS)
            yield from (program.resolve() for program in programs if os.path.isfile(program))
            return
        names = os.listdir(folder) if os.access(folder, os.R_OK | os.X_OK) else []
        files = [
            file for file in (folder / name for name in names) if os.path.isfile(file) and os.access(file, os.X_OK)
        ]
        seen = set(files)
        for file in files:
            steps = list(self._link_steps(file))
            yield from steps
            target = steps[-1] if steps else file
            # The files of a store path are covered by its closure.
            if not (folder.is_relative_to(self._root) or os.path.islink(target) or nix.store_path_of(target)):
                needed = [path for path in files_needed_by(target) if path not in seen and not is_system(path)]
                seen.update(needed)
                needed = [path for path in needed if not reached_through(path, self._root)]
                files += needed
                yield from needed

    def _link_steps(self, path: Path) -> Iterator[Path]:
        """Yield each path through which a symbolic link leads. Any other file has none."""
        while path.is_symlink():
            path = Path(os.path.normpath(self._real_folder(path.parent) / os.readlink(path)))
            is_shared = any(path.is_relative_to(self._root / name) for name in self._shared_dirs)
            if not is_shared and self._is_behind_repository(path.parent):
                return
            yield path
