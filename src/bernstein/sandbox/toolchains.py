"""Finds the folders that the programs on PATH really need, so that a sandbox can show those and nothing else."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bernstein.system.programs import reached_through

SYSTEM = tuple(Path(name) for name in ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"))

_PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "conda-meta")
_MANAGER_PARTS = ("shims", "bin", "libexec", "plugins", "versions", "installs", "version", "pyenv.d", "rbenv.d")


def path_folders() -> list[Path]:
    names = os.environ.get("PATH", os.defpath).split(os.pathsep)
    return list(dict.fromkeys(Path(os.path.normpath(name)) for name in names if os.path.isabs(name)))


def own_programs(root: Path, shared_dirs: Mapping[str, Path]) -> list[Path]:
    inner = {name: ".bin" if name == "node_modules" else "bin" for name in shared_dirs if "/" not in name}
    return [root / name / part for name, part in inner.items() if os.path.isdir(shared_dirs[name] / part)]


def search_path(root: Path, shared_dirs: Mapping[str, Path]) -> str:
    """PATH for a command: the project's own environments first, as if they had been activated."""
    return os.pathsep.join(str(folder) for folder in dict.fromkeys([*own_programs(root, shared_dirs), *path_folders()]))


def toolchain_env() -> dict[str, str]:
    """Version managers look for their installs under HOME, which a sandbox replaces."""
    env = {name: os.environ[name] for name in ("PYENV_VERSION", "RUSTUP_TOOLCHAIN", "JAVA_HOME") if name in os.environ}
    rustup = os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup"
    if os.path.isdir(rustup) and any(os.path.isfile(folder / "rustup") for folder in path_folders()):
        env["RUSTUP_HOME"] = str(rustup)
    return env


def settled_env(shared_dirs: Mapping[str, Path]) -> dict[str, str]:
    """For agents and checks. In a fresh work tree `uv run` would install the project again, which needs the network."""
    return {"UV_NO_SYNC": "1"} if any(Path(name).name == ".venv" for name in shared_dirs) else {}


def is_system(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in SYSTEM)


def needed(root: Path, shared_dirs: Sequence[str]) -> set[Path]:
    """Paths outside the system's folders and outside the repository. Some may not exist."""
    found = {Path(sys.base_prefix) / part for part in _PREFIX_PARTS}
    if rustup := toolchain_env().get("RUSTUP_HOME"):
        # rustup makes `update-hashes` if it is absent, and fails where it cannot.
        found |= {Path(rustup) / part for part in ("toolchains", "settings.toml", "update-hashes")}
    environments = [root / name / "bin" for name in shared_dirs]
    # A folder inside the repository counts only as a dependency folder: any other could have come with a clone.
    pending = environments + [folder for folder in path_folders() if not reached_through(folder, root)]
    for folder in pending:
        found |= {folder, *_install(folder), *_install(folder.resolve())} if os.path.isdir(folder) else set()
        for program in _link_targets(folder, root, shared_dirs):
            found |= {program, *_install(program.parent)}
            # A program in a virtual environment leads on to that environment's interpreter.
            if os.path.isfile(program.parent.parent / "pyvenv.cfg") and program.parent not in pending:
                pending.append(program.parent)
    found |= {(root / name).resolve() for name in shared_dirs}
    return {path for path in found if not is_system(path) and not path.is_relative_to(root)}


def _link_targets(folder: Path, root: Path, shared_dirs: Sequence[str]) -> Iterator[Path]:
    """Every step of each link in a folder of programs, as far as it leads out of the system's folders."""
    if folder in (Path("/usr/bin"), Path("/usr/sbin"), *SYSTEM) or not os.access(folder, os.R_OK | os.X_OK):
        return
    for entry in os.scandir(folder) if os.path.isdir(folder) else ():
        path = Path(entry.path)
        if entry.is_symlink() and os.path.isfile(path) and os.access(path, os.X_OK):
            while path.is_symlink():
                path = Path(os.path.normpath(path.parent.resolve() / os.readlink(path)))
                if reached_through(path.parent, root) and not any(
                    path.is_relative_to(root / name) for name in shared_dirs
                ):
                    break
                if not is_system(path):
                    yield path


def _install(folder: Path) -> list[Path]:
    """What belongs with a folder of programs. Never its whole parent, where configuration and tokens are kept."""
    if "node_modules" in folder.parts:
        return [Path(*folder.parts[: folder.parts.index("node_modules") + 1])]
    parent = folder.parent
    if folder.name == "shims":
        return [parent / part for part in _MANAGER_PARTS]
    if folder.name != "bin" or parent == Path.home():
        return []
    if parent.name == ".local":
        # `pip install --user`. The rest of ~/.local is the user's data.
        return list(parent.glob("lib/python3*"))
    if os.path.isfile(parent / "VERSION") and os.path.isdir(parent / "pkg/tool"):
        return [parent]  # Go's own tree
    installed = any(os.path.exists(parent / mark) for mark in ("lib", "libexec"))
    return [parent / part for part in _PREFIX_PARTS] if installed and not os.path.exists(parent / ".git") else []
