"""Builds the allow-list of what a bubblewrap sandbox can see, as arguments for bubblewrap."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from bernstein.sandbox import toolchains
from bernstein.sandbox.protocol import SandboxError, SandboxHost

# Only what programs need in order to start is shown of /etc, which also holds password hashes and registries' tokens.
_ETC_PATTERNS = (
    "alternatives", "ca-certificates", "chromium.d", "fonts", "java*", "ld.so.*", "localtime", "maven/logging",
    "maven/m2.conf", "mime.types", "os-release", "perl", "pki/ca-trust", "pki/tls/certs", "protocols", "python3*",
    "services", "ssl/certs", "ssl/openssl.cnf", "terminfo", "timezone",
)  # fmt: skip
_MAX_READABLE_PATHS = 1000


def readable_paths(host: SandboxHost, toolchain_paths: Iterable[Path]) -> list[Path]:
    """Return the outermost paths that are mounted read-only at their own location: toolchains and `--mount`.

    Raises:
        SandboxError: A `--mount` path would expose the home folder, a secret or the repository, or there are too many.
    """
    secrets = [secret.resolve() for secret in host.secrets]
    protected = [Path.home().resolve(), host.root, *secrets]

    def exposes(path: Path) -> bool:
        real = path.resolve()
        inside_secret = any(real.is_relative_to(secret) for secret in secrets)
        return inside_secret or any(folder.is_relative_to(real) for folder in protected)

    for path in host.mounts:
        if exposes(path) or path.is_relative_to(host.root):
            raise SandboxError(f"--mount {path}: it holds the home folder, the keys or the repository. Name less.")
    # An environment that is kept outside the checkout is shown in the work tree, and not at its own path.
    outside_dirs = host.outside_dirs.values()
    wanted = {*(path for path in toolchain_paths if not any(map(path.is_relative_to, outside_dirs))), *host.mounts}
    # These folders hold too much to show whole, unless the operator names one.
    too_broad = (Path("/tmp"), Path("/var"), Path("/run"), Path("/etc"), Path("/home"), Path("/opt"))  # noqa: S108
    paths = {path for path in wanted if os.path.exists(path) and not exposes(path)} - (
        set(too_broad) - set(host.mounts)
    )
    outermost = sorted(path for path in paths if not any(parent in paths for parent in path.parents))
    if len(outermost) > _MAX_READABLE_PATHS:
        [(folder, _)] = Counter(path.parent for path in outermost).most_common(1)
        raise SandboxError(
            f"the programs on PATH need {len(outermost)} separate paths, and a sandbox can show {_MAX_READABLE_PATHS}. "
            f"Shorten PATH, or show all of the folder that holds most of them: --mount {folder}"
        )
    return outermost


def system_arguments(host: SandboxHost) -> list[str]:
    """Return the arguments that show the system's folders and parts of /etc, and hide any secret inside them."""
    args = []
    for folder in toolchains.SYSTEM_FOLDERS:
        if folder.is_symlink():
            args += ["--symlink", os.readlink(folder), str(folder)]
        elif folder.is_dir():
            args += read_only_arguments([folder])
    for secret in (Path.home(), *host.secrets):
        if (
            secret.is_dir()
            and toolchains.is_system(secret.resolve())
            and secret.resolve() not in toolchains.SYSTEM_FOLDERS
        ):
            args += ["--tmpfs", str(secret.resolve())]
    etc = [path for pattern in _ETC_PATTERNS for path in sorted(Path("/etc").glob(pattern)) if path.exists()]
    args += read_only_arguments(etc)
    for secret in (path.resolve() for path in host.secrets if path.is_file()):
        if any(secret.is_relative_to(shown) for shown in (*toolchains.SYSTEM_FOLDERS, *etc)):
            args += ["--ro-bind", os.devnull, str(secret)]
    return args


def read_only_arguments(paths: Iterable[Path]) -> list[str]:
    """Return the arguments that mount each path read-only at its own location."""
    return [word for path in paths for word in ("--ro-bind", str(path), str(path))]


def replacement_arguments(replacements: Mapping[Path, bytes | None], scratch: Path) -> list[str]:
    """Return the arguments that cover each path with a file of this content, or with an empty folder for None."""
    args = []
    for number, (path, content) in enumerate(replacements.items()):
        replacement = scratch / f"replacement.{number}"
        if content is None:
            replacement.mkdir()
        else:
            replacement.write_bytes(content)
        args += ["--ro-bind", str(replacement), str(path)]
    return args
