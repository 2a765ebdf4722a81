"""Reads and writes lock files: requirements files in which every line pins one version with its hashes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from bernstein.errors import UsageError
from bernstein.features.wheelhouse.target import Target
from bernstein.system.text import read_text

MAX_LOCK_BYTES = 16 * 2**20
_HASH = re.compile(r"--hash[= ]sha256:([0-9a-f]{64})\b")


@dataclass(frozen=True)
class Pin:
    """The one version of a package that a lock allows, and the SHA-256 digests of its files."""

    version: Version
    hashes: frozenset[str]


def pin_line(name: str, version: Version, hashes: Iterable[str]) -> str:
    """Return the line of a requirements file that pins this version and these hashes."""
    return f"{name}=={version} " + " ".join(f"--hash=sha256:{digest}" for digest in sorted(hashes))


def read_lock(path: Path, target: Target) -> dict[str, Pin]:
    """Return the pins that apply to the target, by package name.

    pip is never given the lock file itself, so a line in it cannot redirect pip to another index.
    """
    pins: dict[str, Pin] = {}
    continued_lines: list[str] = []
    for number, line in enumerate([*read_text(path, str(path), MAX_LOCK_BYTES, []).split("\n"), ""], 1):
        line = line.partition("#")[0].strip()
        continued_lines.append(line.removesuffix("\\"))
        if line.endswith("\\"):
            continue
        location = f"{path}:{number - len(continued_lines) + 1}"
        text = " ".join(continued_lines).strip()
        continued_lines = []
        if not text:
            continue
        requirement, pin = _parse(text, location)
        if not target.meets(requirement.marker):
            continue
        if pins.setdefault(canonicalize_name(requirement.name), pin) != pin:
            raise UsageError(f"{location}: {requirement.name} is pinned twice for this target. Keep one.")
    return pins


def _parse(text: str, location: str) -> tuple[Requirement, Pin]:
    hashes = frozenset(_HASH.findall(text))
    try:
        requirement = Requirement(_HASH.sub("", text).strip())
        [specifier] = requirement.specifier
        if specifier.operator != "==" or not hashes:
            raise ValueError("not pinned")
        return requirement, Pin(Version(specifier.version), hashes)
    except ValueError as error:
        raise UsageError(
            f"{location}: expected NAME==VERSION with --hash=sha256:…, and no URL or option. `make lock` writes that."
        ) from error
