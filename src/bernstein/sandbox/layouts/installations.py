"""Says which paths belong to the same installation as a folder of programs, and which of its files can hold secrets."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
_VERSION_MANAGER_PARTS = ("shims", "bin", "libexec", "plugins", "versions", "installs", "version", "pyenv.d", "rbenv.d")
_PARTS_BY_MARKER = {
    "conda-meta": (
        "conda-meta", "sbin", "opt", "ssl/cacert.pem", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf", "etc/ssl/certs",
        "etc/ssl/cert.pem", "etc/fonts", "fonts", "compiler_compat", "*-conda*-linux-gnu", "targets", "nvvm",
    ),
    "Cellar": (
        "Cellar", "opt", "sbin", "etc/ca-certificates", "etc/fonts", "etc/openssl*/cert.pem", "etc/openssl*/*.cnf",
    ),
    "lib/jvm.cfg": ("release", "conf", "jmods"),
    "jre/lib/rt.jar": ("release", "jre"),
    "bin/m2.conf": ("boot", "conf/logging", "conf/toolchains.xml", "conf/maven*.properties"),
    "asdf.sh": ("lib", "defaults", "version.txt"),
}  # fmt: skip
"""The further parts of conda, Homebrew, a JDK, JDK 8, Maven and asdf before 0.16, each by a file that marks it."""

_EMPTY_SETTINGS = b"<settings/>\n"
_PRIVATE_FILES = {
    "conf/settings.xml": _EMPTY_SETTINGS,
    "conf/management/jmxremote.password": b"",
    "gradle.properties": b"",
    "pip.conf": b"",
    ".condarc": b"",
}
_PRIVATE_FOLDERS = ("conda-meta", "init.d", "pkgs", "etc/conda")
"""conda records each package's URL, with its channel's token. Gradle's init scripts name repositories' passwords."""
_NPMRC_FILES = ("etc/npmrc", "lib/node_modules/npm/npmrc")
_NPMRC_CREDENTIAL = re.compile(rb"^.*(?:_auth|_password|key *=|://[^/\n]*@).*\n?", re.MULTILINE | re.IGNORECASE)
_PREFIXES_IN = {
    "installs": ("*/*", "*/*/apache-maven-*", "*/*/gradle-*", "*/*/envs/*"),
    "versions": ("*", "*/envs/*"),
    "Cellar": ("*/*/libexec",),
    "tools": ("image/*/*",),
}
"""Where the installations are, in a folder that holds many."""


def parts_of(folder: Path) -> list[Path]:
    """Return the paths that belong to the same installation as a folder of programs. Some may not exist.

    The folder's whole parent is avoided, because configuration and tokens are kept there.
    """
    if "node_modules" in folder.parts:
        return [Path(*folder.parts[: folder.parts.index("node_modules") + 1])]
    prefix = folder.parent
    if folder.name == "shims":
        return [prefix / part for part in _VERSION_MANAGER_PARTS]
    if folder.name != "bin" or prefix == Path.home():
        return []
    if prefix.name == ".local":
        # `pip install --user`. The rest of ~/.local is the user's data.
        return list(prefix.glob("lib/python3*"))
    if os.path.isfile(prefix / "VERSION") and os.path.isdir(prefix / "pkg/tool"):
        return [prefix]  # Go's own tree
    patterns = (part for marker, parts in _PARTS_BY_MARKER.items() if os.path.exists(prefix / marker) for part in parts)
    paths = [path for pattern in patterns for path in prefix.glob(pattern)]
    is_prefix = any(os.path.exists(prefix / name) for name in ("lib", "libexec"))
    if is_prefix and not os.path.exists(prefix / ".git"):
        paths += (prefix / part for part in PREFIX_PARTS)
    return paths


def installations_in(folder: Path) -> list[Path]:
    """Return the installations in a version manager's folder of them. Any other folder has none."""
    return [path for pattern in _PREFIXES_IN.get(folder.name, ()) for path in folder.glob(pattern)]


def private_files(prefixes: Iterable[Path]) -> Iterator[tuple[Path, bytes | None]]:
    """Yield the real path of each file of these installations that can hold a credential, and what to show instead.

    None stands for an empty folder.
    """
    for prefix in prefixes:
        for name, replacement in _PRIVATE_FILES.items():
            if os.path.isfile(prefix / name):
                yield (prefix / name).resolve(), replacement
        # A version manager's plugin is a clone, and its remote's URL can hold a token.
        clones = prefix.glob("plugins/*/.git") if os.path.isdir(prefix / "shims") else ()
        for folder in filter(os.path.isdir, [*(prefix / name for name in _PRIVATE_FOLDERS), *clones]):
            yield folder.resolve(), None
        for file in (prefix / name for name in _NPMRC_FILES):
            if (
                os.path.isfile(file)
                and os.access(file, os.R_OK)
                and _NPMRC_CREDENTIAL.search(text := file.read_bytes())
            ):
                yield file.resolve(), _NPMRC_CREDENTIAL.sub(b"", text)
