"""Finds the folders that the programs on PATH need, so that a sandbox can show those and nothing else."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bernstein.system.programs import reached_through

SYSTEM_FOLDERS = tuple(Path(name) for name in ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"))

_PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "conda-meta")
_VERSION_MANAGER_PARTS = ("shims", "bin", "libexec", "plugins", "versions", "installs", "version", "pyenv.d", "rbenv.d")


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


def toolchain_env() -> dict[str, str]:
    """Return the variables with which version managers find their installs, since a sandbox replaces HOME."""
    env = {name: os.environ[name] for name in ("PYENV_VERSION", "RUSTUP_TOOLCHAIN", "JAVA_HOME") if name in os.environ}
    rustup = os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup"
    if os.path.isdir(rustup) and any(os.path.isfile(folder / "rustup") for folder in path_folders()):
        env["RUSTUP_HOME"] = str(rustup)
    return env


def no_reinstall_env(shared_dirs: Mapping[str, Path]) -> dict[str, str]:
    """Return the variables that stop tools from reinstalling dependencies in an agent's or a check's sandbox.

    In a fresh work tree, `uv run` would install the project again, which needs the network.
    """
    return {"UV_NO_SYNC": "1"} if any(Path(name).name == ".venv" for name in shared_dirs) else {}


def is_system(path: Path) -> bool:
    """Return whether the path is in one of the system's folders, which every sandbox sees."""
    return any(path.is_relative_to(folder) for folder in SYSTEM_FOLDERS)


def needed_paths(root: Path, shared_dirs: Sequence[str]) -> set[Path]:
    """Return the paths that toolchains need outside the system's folders and the repository. Some may not exist."""
    paths = {Path(sys.base_prefix) / part for part in _PREFIX_PARTS}
    if rustup := toolchain_env().get("RUSTUP_HOME"):
        # rustup makes `update-hashes` if it is absent, and fails where it cannot.
        paths |= {Path(rustup) / part for part in ("toolchains", "settings.toml", "update-hashes")}
    environments = [root / name / "bin" for name in shared_dirs]
    # A folder inside the repository counts only as a dependency folder: any other may be the repository's own.
    pending = environments + [folder for folder in path_folders() if not reached_through(folder, root)]
    for folder in pending:
        if os.path.isdir(folder):
            paths |= {folder, *_installation_parts(folder), *_installation_parts(folder.resolve())}
        for program in _link_targets(folder, root, shared_dirs):
            paths |= {program, *_installation_parts(program.parent)}
            # A program in a virtual environment leads on to that environment's interpreter.
            if os.path.isfile(program.parent.parent / "pyvenv.cfg") and program.parent not in pending:
                pending.append(program.parent)
    paths |= {(root / name).resolve() for name in shared_dirs}
    return {path for path in paths if not is_system(path) and not path.is_relative_to(root)}


def _link_targets(folder: Path, root: Path, shared_dirs: Sequence[str]) -> Iterator[Path]:
    """Yield each step of each symbolic link in a folder of programs, leaving out steps in the system's folders.

    A link is not followed through the repository, except through a dependency folder.
    """
    if folder in (Path("/usr/bin"), Path("/usr/sbin"), *SYSTEM_FOLDERS) or not os.access(folder, os.R_OK | os.X_OK):
        return
    for entry in os.scandir(folder) if os.path.isdir(folder) else ():
        path = Path(entry.path)
        if entry.is_symlink() and os.path.isfile(path) and os.access(path, os.X_OK):
            while path.is_symlink():
                path = Path(os.path.normpath(path.parent.resolve() / os.readlink(path)))
                is_shared = any(path.is_relative_to(root / name) for name in shared_dirs)
                if not is_shared and reached_through(path.parent, root):
                    break
                if not is_system(path):
                    yield path


def _installation_parts(folder: Path) -> list[Path]:
    """Return the paths that belong to the same installation as a folder of programs.

    The folder's whole parent is avoided, because configuration and tokens are kept there.
    """
    if "node_modules" in folder.parts:
        return [Path(*folder.parts[: folder.parts.index("node_modules") + 1])]
    parent = folder.parent
    if folder.name == "shims":
        return [parent / part for part in _VERSION_MANAGER_PARTS]
    if folder.name != "bin" or parent == Path.home():
        return []
    if parent.name == ".local":
        # `pip install --user`. The rest of ~/.local is the user's data.
        return list(parent.glob("lib/python3*"))
    if os.path.isfile(parent / "VERSION") and os.path.isdir(parent / "pkg/tool"):
        return [parent]  # Go's own tree
    is_prefix = any(os.path.exists(parent / name) for name in ("lib", "libexec"))
    return [parent / part for part in _PREFIX_PARTS] if is_prefix and not os.path.exists(parent / ".git") else []
