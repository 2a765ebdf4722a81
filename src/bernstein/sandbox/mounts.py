"""The allow-list of what a bubblewrap sandbox can see, as bubblewrap's arguments."""

import os
from collections.abc import Iterable
from pathlib import Path

from bernstein.sandbox import toolchains
from bernstein.sandbox.protocol import Host, SandboxError

# Of /etc, only what programs need in order to start. It also holds password hashes and registries' tokens.
_ETC = (
    "alternatives", "ca-certificates", "fonts", "java*", "ld.so.*", "localtime", "maven/logging", "maven/m2.conf",
    "mime.types", "os-release", "perl", "pki/ca-trust", "pki/tls/certs", "protocols", "python3*", "services",
    "ssl/certs", "ssl/openssl.cnf", "terminfo", "timezone",
)  # fmt: skip
_CACHES = (".cache", ".tmp", ".vite", ".vite-temp", ".vitest")
_MAX_ENTRY_MOUNTS = 1500


def readable(host: Host) -> list[Path]:
    """Every path that is shown read-only at its own place, outermost ones only."""
    guarded = [Path.home().resolve(), host.root, *(secret.resolve() for secret in host.secrets)]

    def exposes(path: Path) -> bool:
        real = path.resolve()
        inside_secret = any(real.is_relative_to(secret) for secret in guarded[2:])
        return inside_secret or any(folder.is_relative_to(real) for folder in guarded)

    for path in host.mounts:
        if exposes(path) or path.is_relative_to(host.root):
            raise SandboxError(f"--mount {path}: it holds the home folder, the keys or the repository. Name less.")
    wanted = {*toolchains.needed(host.root, host.shared_dirs), *host.mounts}
    shared = (Path("/tmp"), Path("/var"), Path("/run"), Path("/etc"), Path("/home"), Path("/opt"))  # noqa: S108
    paths = {path for path in wanted if os.path.exists(path) and not exposes(path)} - (set(shared) - set(host.mounts))
    return sorted(path for path in paths if not any(parent in paths for parent in path.parents))


def system(host: Host) -> list[str]:
    args = []
    for folder in toolchains.SYSTEM:
        if folder.is_symlink():
            args += ["--symlink", os.readlink(folder), str(folder)]
        elif folder.is_dir():
            args += read_only([folder])
    for secret in (Path.home(), *host.secrets):
        if secret.is_dir() and toolchains.is_system(secret.resolve()) and secret.resolve() not in toolchains.SYSTEM:
            args += ["--tmpfs", str(secret.resolve())]
    etc = [path for pattern in _ETC for path in sorted(Path("/etc").glob(pattern)) if path.exists()]
    args += read_only(etc)
    for secret in (path.resolve() for path in host.secrets if path.is_file()):
        if any(secret.is_relative_to(shown) for shown in (*toolchains.SYSTEM, *etc)):
            args += ["--ro-bind", os.devnull, str(secret)]
    return args


def read_only(paths: Iterable[Path]) -> list[str]:
    return [word for path in paths for word in ("--ro-bind", str(path), str(path))]


def dependency_folder(source: Path, place: Path, *, overlay: bool) -> list[str]:
    """Show the folder so that tools can write their caches in it, while the original cannot change."""
    if overlay:
        return ["--overlay-src", str(source.resolve()), "--tmp-overlay", str(place)]
    entries = [entry for entry in os.scandir(source) if entry.name not in _CACHES]
    if len(entries) > _MAX_ENTRY_MOUNTS:
        return ["--ro-bind", str(source), str(place)]
    args = ["--tmpfs", str(place)]
    for entry in entries:
        args += ["--symlink", os.readlink(entry)] if entry.is_symlink() else ["--ro-bind", entry.path]
        args.append(str(place / entry.name))
    return args
