"""Chooses the variables of the user's shell that belong to a toolchain. No other variable enters a sandbox."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from bernstein.sandbox.layouts.nix import store_path_of

HOME_VARIABLES = ("JAVA_HOME", "GOROOT", "MAVEN_HOME", "M2_HOME", "GRADLE_HOME")
"""Each of these names an installation that need not be on PATH."""

_VERSION_VARIABLES = ("PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN")
_BUILD_VARIABLE = re.compile(
    r"(CC|CXX|CPP|FC|F77|F90|GCC|GXX|AR|AS|LD|NM|RANLIB|STRIP|OBJCOPY|OBJDUMP|READELF)(_FOR_BUILD)?"
    r"|(C|CXX|CPP|F|LD|CGO_C|CGO_LD)FLAGS|CGO_ENABLED|CMAKE_(ARGS|PREFIX_PATH|INCLUDE_PATH|LIBRARY_PATH)|MESON_ARGS"
    r"|(LD_)?LIBRARY_PATH|CPATH|PKG_CONFIG(_PATH)?|(build|host)_alias|CONDA_DEFAULT_ENV|CONDA_TOOLCHAIN_(BUILD|HOST)"
    r"|NIX_(CC|BINTOOLS|CFLAGS_COMPILE|CFLAGS_LINK|LDFLAGS|HARDENING_ENABLE|STORE)"
    r"|NIX_(CC|BINTOOLS|PKG_CONFIG)_WRAPPER_TARGET_\w+"
)
"""What the activation of a conda environment or a Nix shell sets for compilers."""
_STORE_VARIABLE = re.compile(
    r"PYTHONPATH|NODE_PATH|PERL5LIB|GEM_PATH|CLASSPATH|RUST_SRC_PATH|LOCALE_ARCHIVE(_\w+)?|TZDIR|(NIX_)?SSL_CERT_FILE"
    r"|(NIX_)?LD_LIBRARY_PATH|NIX_LD|ACLOCAL_PATH|PLAYWRIGHT_BROWSERS_PATH"
)
"""Lists of paths, of which the entries in a store are kept."""
_SHELL_VARIABLE = re.compile(r"_|PATH|HOME|SHELL|(OLD)?PWD|TMPDIR|VIRTUAL_ENV|PYTHONPATH|LD_PRELOAD|BERNSTEIN_\w+")
_PATH_IN_TEXT = re.compile(r"/[^\s:;,=]+")


def activation_env() -> dict[str, str]:
    """Return the variables that name toolchains, and those that an active conda environment or Nix shell has set."""
    env = {name: os.environ[name] for name in (*HOME_VARIABLES, *_VERSION_VARIABLES) if name in os.environ}
    conda = os.environ.get("CONDA_PREFIX", "")
    in_conda = os.path.isabs(conda) and os.path.isdir(Path(conda, "conda-meta"))
    in_nix_shell = "IN_NIX_SHELL" in os.environ or "NIX_CC" in os.environ
    for name, value in os.environ.items():
        is_for_builds = (in_conda or in_nix_shell) and _BUILD_VARIABLE.fullmatch(name)
        if is_for_builds or (in_conda and _lies_in(value, conda) and not _SHELL_VARIABLE.fullmatch(name)):
            env[name] = value
        elif _STORE_VARIABLE.fullmatch(name) and (entries := list(_entries_in_store(value))):
            env[name] = os.pathsep.join(entries)
    return env


def _lies_in(value: str, prefix: str) -> bool:
    """Return whether a value is only a list of existing paths in the prefix, and so is no secret."""
    entries = [entry for entry in value.split(os.pathsep) if entry]
    return bool(entries) and all(Path(entry).is_relative_to(prefix) and os.path.exists(entry) for entry in entries)


def _entries_in_store(value: str) -> Iterator[str]:
    for entry in filter(os.path.isabs, value.split(os.pathsep)):
        if store_path_of(real := Path(entry).resolve()):
            yield str(real)


def paths_named(env: Mapping[str, str]) -> list[Path]:
    """Return the absolute paths in these variables' values, also in options such as `-L/path`."""
    return [Path(os.path.normpath(path)) for value in env.values() for path in _PATH_IN_TEXT.findall(value)]
