"""Reads and writes requirements files in which every line is one version with its hashes."""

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
    version: Version
    hashes: frozenset[str]


def pinned(name: str, version: Version, hashes: Iterable[str]) -> str:
    return f"{name}=={version} " + " ".join(f"--hash=sha256:{digest}" for digest in sorted(hashes))


def read_lock(path: Path, target: Target) -> dict[str, Pin]:
    """The pins that apply to the target. pip never sees the file itself, so no line of it can name an index."""
    pins: dict[str, Pin] = {}
    pending: list[str] = []
    for number, line in enumerate([*read_text(path, str(path), MAX_LOCK_BYTES, []).split("\n"), ""], 1):
        line = line.partition("#")[0].strip()
        pending.append(line.removesuffix("\\"))
        if line.endswith("\\"):
            continue
        where, text, pending = f"{path}:{number - len(pending) + 1}", " ".join(pending).strip(), []
        if not text:
            continue
        requirement, pin = _parse(text, where)
        if target.meets(requirement.marker) and pins.setdefault(canonicalize_name(requirement.name), pin) != pin:
            raise UsageError(f"{where}: {requirement.name} is pinned twice for this target. Keep one.")
    return pins


def _parse(text: str, where: str) -> tuple[Requirement, Pin]:
    hashes = frozenset(_HASH.findall(text))
    try:
        requirement = Requirement(_HASH.sub("", text).strip())
        [specifier] = requirement.specifier
        if specifier.operator != "==" or not hashes:
            raise ValueError("not pinned")
        return requirement, Pin(Version(specifier.version), hashes)
    except ValueError as error:
        raise UsageError(
            f"{where}: expected NAME==VERSION with --hash=sha256:…, and no URL or option. `make lock` writes that."
        ) from error
