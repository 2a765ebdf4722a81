"""Checks a wheelhouse. It writes nothing, opens no wheel as an archive, and follows no link inside the folder."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from bernstein.errors import EvidenceError, UndecidedError
from bernstein.evidence.records.text import escape_path
from bernstein.features.wheelhouse.keys import Signer
from bernstein.features.wheelhouse.manifest import (
    CUSTOMER_SIGNATURE,
    MANIFEST,
    MAX_FILES,
    MAX_MANIFEST_BYTES,
    RESERVED,
    SUMS,
    VENDOR_SIGNATURE,
    Entry,
    Manifest,
    decode,
    sums,
)
from bernstein.log.files import open_plain, read_if_present

_SIGNATURE_BYTES = 64
_PROBLEMS_SHOWN = 20


@dataclass(frozen=True)
class Whole:
    """A folder that matches its manifest. That says nothing about who wrote the manifest."""

    manifest: Manifest
    raw: bytes
    signatures: dict[str, bytes]


@dataclass(frozen=True)
class Verified:
    whole: Whole
    vendor: Signer | None
    customer: Signer | None
    """At least one of the two is set. None means that no key was given for that signature."""


def check_files(folder: Path) -> Whole:
    try:
        raw = read_if_present(folder / MANIFEST, MAX_MANIFEST_BYTES)
        if raw is None:
            raise EvidenceError(
                f"{folder}: no {MANIFEST} is there, so it is no wheelhouse. Name the folder that `wheelhouse build` "
                "wrote. For a log, name it .sdd/audit and run `audit verify` beside .sdd."
            )
        if len(raw) > MAX_MANIFEST_BYTES:
            raise EvidenceError(f"{MANIFEST}: larger than the limit of {MAX_MANIFEST_BYTES // 2**20} MiB.")
        manifest = decode(raw)
        if problems := _differences(folder, manifest):
            more = [f"and {len(problems) - _PROBLEMS_SHOWN} more"] * (len(problems) > _PROBLEMS_SHOWN)
            headline = f"{folder} differs from its manifest. Install nothing from it, and get a new copy."
            raise EvidenceError("\n  ".join([headline, *problems[:_PROBLEMS_SHOWN], *more]))
        return Whole(manifest, raw, _signatures(folder))
    except OSError as error:
        raise EvidenceError(f"{error.filename or folder}: cannot be read ({error.strerror}).") from error


def _differences(folder: Path, manifest: Manifest) -> list[str]:
    listing = Entry(name=SUMS, sha256=manifest.sha256sums, size=len(sums(manifest.entries)))
    expected = {entry.name: entry for entry in (*manifest.entries, listing)}
    with os.scandir(folder) as scan:
        plain = {item.name: item.is_file(follow_symlinks=False) for item in islice(scan, 2 * MAX_FILES)}
    if len(plain) == 2 * MAX_FILES:
        return [f"it holds more than the limit of {MAX_FILES} files"]
    problems = []
    for name in sorted(plain.keys() | expected.keys()):
        if name not in plain:
            problems.append(f"missing: {name}")
        elif name not in expected and name not in RESERVED:
            problems.append(f"extra: {escape_path(os.fsencode(name))}")
        elif not plain[name]:
            problems.append(f"not a plain file: {name}")
        elif name in expected and not _matches(folder / name, expected[name]):
            problems.append(f"changed: {name}")
    return problems


def _matches(path: Path, entry: Entry) -> bool:
    with open_plain(path) as file:
        same_size = os.fstat(file.fileno()).st_size == entry.size
        return same_size and hashlib.file_digest(file, "sha256").hexdigest() == entry.sha256


def _signatures(folder: Path) -> dict[str, bytes]:
    found = {}
    for name in (VENDOR_SIGNATURE, CUSTOMER_SIGNATURE):
        if (signature := read_if_present(folder / name, _SIGNATURE_BYTES)) is not None:
            if len(signature) != _SIGNATURE_BYTES:
                raise EvidenceError(f"{name}: not a raw Ed25519 signature of 64 bytes. Get a new copy.")
            found[name] = signature
    if len(set(found.values())) < len(found):
        raise EvidenceError(f"{CUSTOMER_SIGNATURE}: a copy of the vendor's signature. Remove it, and countersign.")
    return found


def _signer(whole: Whole, name: str, trusted: Sequence[Signer]) -> Signer | None:
    for signer in trusted:
        if signer.signed(whole.raw, whole.signatures[name]):
            return signer
    if trusted:
        raise EvidenceError(
            f"{name}: not made by a key that you trust ({', '.join(signer.name for signer in trusted)}). The signer is "
            f"unknown, or {MANIFEST} was changed. Install nothing from it, and confirm the key with its owner."
        )
    return None


def verify(
    folder: Path,
    vendors: Sequence[Signer],
    customers: Sequence[Signer] = (),
    *,
    need_vendor: bool = False,
    need_customer: bool = False,
) -> Verified:
    # 1. The files are exactly those of the manifest.
    whole = check_files(folder)
    # 2. The signatures are there. Naming the customer's keys demands theirs, or deleting it would pass.
    if VENDOR_SIGNATURE not in whole.signatures:
        raise EvidenceError(f"{VENDOR_SIGNATURE} is missing, so nobody vouches for it. See `wheelhouse sign`.")
    if (need_customer or customers) and CUSTOMER_SIGNATURE not in whole.signatures:
        raise EvidenceError(f"{CUSTOMER_SIGNATURE} is missing. See `wheelhouse countersign`.")
    # 3. Each signature that keys were given for is by one of them.
    vendor, customer = _signer(whole, VENDOR_SIGNATURE, vendors), _signer(whole, CUSTOMER_SIGNATURE, customers)
    # 4. Someone was trusted. This comes last, since bad evidence outranks no answer.
    if need_customer and not customer:
        raise UndecidedError("no trusted key was given for the customer's signature. Add --customer-trust-dir FOLDER.")
    if need_vendor and not vendor:
        raise UndecidedError("no trusted key was given for the vendor's signature. Add --public-key PEM.")
    if not (vendor or customer):
        raise UndecidedError(
            "the files match the manifest, but no trusted key was given, so anyone could have made both. "
            "Add --public-key with the vendor's PEM key."
        )
    return Verified(whole, vendor, customer)
