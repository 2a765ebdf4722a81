"""Puts a wheelhouse together."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bernstein.errors import UsageError
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.features.wheelhouse.collect import collect
from bernstein.features.wheelhouse.folder import describe, new_folder
from bernstein.features.wheelhouse.lock import pinned, read_lock
from bernstein.features.wheelhouse.manifest import (
    MANIFEST,
    MAX_FILES,
    NAME,
    REQUIREMENTS,
    RESERVED,
    SBOM,
    SUMS,
    Manifest,
    sums,
)
from bernstein.features.wheelhouse.sbom import sbom
from bernstein.features.wheelhouse.sign import sign
from bernstein.features.wheelhouse.source import own_lock, own_wheel
from bernstein.features.wheelhouse.target import Target
from bernstein.features.wheelhouse.verify import Whole, check_files
from bernstein.features.wheelhouse.wheel import PROJECT, Wheel


@dataclass(frozen=True)
class Order:
    source: Path
    target: Target
    lock: Path | None
    include: Sequence[Path]
    version: str | None
    skip_project: bool
    extras: Sequence[str] = ()


def build(order: Order, output: Path, key: Ed25519PrivateKey | None) -> Whole:
    _check_included(order.include)
    target, lock = order.target, order.lock or own_lock(order.source, with_extras=bool(order.extras))
    pins = read_lock(lock, target) if lock else None
    with new_folder(output) as draft, tempfile.TemporaryDirectory() as scratch:
        own = own_wheel(order.source, target, lock, Path(scratch))
        if order.version not in (None, str(own.version), own.version.public):
            raise UsageError(
                f"--version {order.version}: the source is version {own.version}, and no other is ever taken from an "
                "index. Give --source that version's folder or wheel."
            )
        collected = collect([_with_extras(own, order.extras)], own, target, pins, Path(scratch))
        wheels = [wheel for wheel in collected.wheels.values() if not (order.skip_project and wheel is own)]
        if not 0 < len(wheels) <= MAX_FILES - len(order.include) - 2:
            raise UsageError(f"a wheelhouse holds at least one wheel and at most {MAX_FILES} files. Change the flags.")
        for path in (*(wheel.path for wheel in wheels), *order.include):
            shutil.copyfile(path, draft / path.name)
        (draft / SBOM).write_bytes(sbom(collected, target))
        (draft / REQUIREMENTS).write_text("".join(pinned(w.name, w.version, [w.entry.sha256]) + "\n" for w in wheels))
        entries = tuple(wheel.entry for wheel in wheels)
        files = tuple(describe(draft / name) for name in (REQUIREMENTS, SBOM, *(path.name for path in order.include)))
        (draft / SUMS).write_bytes(listing := sums(entries + files))
        manifest = Manifest(
            format=1,
            version=str(own.version),
            python=target.python,
            platform=target.platform,
            locked=lock is not None,
            sha256sums=hashlib.sha256(listing).hexdigest(),
            wheels=entries,
            files=files,
        )
        (draft / MANIFEST).write_bytes(manifest.encode())
        return sign(draft, key) if key else check_files(draft)


def _with_extras(own: Wheel, given: Sequence[str]) -> Requirement:
    names = {canonicalize_name(name.strip()) for entry in given for name in entry.split(",")}
    for name in sorted(names - own.extras):
        raise UsageError(f'--extra: there is no extra "{one_line(name)}". {suggestion(name, own.extras)}')
    return Requirement(f"{PROJECT}[{','.join(names)}]")


def _check_included(paths: Sequence[Path]) -> None:
    taken = {*RESERVED, REQUIREMENTS, SBOM}
    for path in paths:
        if not path.is_file():
            raise UsageError(f"--include {path}: not a file. Pack a folder with tar first.")
        if not re.fullmatch(NAME, path.name) or path.name in taken:
            raise UsageError(f"--include {path}: that name is taken or unusual. Rename it with letters, digits and ._-")
        if path.suffix in (".whl", ".html", ".htm"):
            raise UsageError(f"--include {path}: pip would take packages from it, past the SBOM. Pack it with tar.")
        describe(path)
        taken.add(path.name)
