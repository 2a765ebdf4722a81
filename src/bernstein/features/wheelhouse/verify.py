"""Verifies a wheelhouse. It writes nothing, opens no wheel as an archive, and follows no link inside the folder."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from bernstein.errors import EvidenceError, UndecidedError
from bernstein.features.wheelhouse.keys import NamedPublicKey
from bernstein.features.wheelhouse.manifest import (
    CUSTOMER_SIGNATURE,
    MANIFEST,
    MAX_FILES,
    MAX_MANIFEST_BYTES,
    RESERVED,
    SUMS,
    VENDOR_SIGNATURE,
    Manifest,
    ManifestEntry,
    decode,
    sha256sums,
)
from bernstein.log.files import open_regular_file, read_if_present
from bernstein.text.display import escape_path

_SIGNATURE_BYTES = 64
_PROBLEMS_SHOWN = 20


@dataclass(frozen=True)
class IntactFolder:
    """A folder whose files match its manifest. That says nothing about who wrote the manifest."""

    manifest: Manifest
    raw: bytes
    """The manifest's exact bytes, which are what is signed."""
    signatures: dict[str, bytes]
    """The signatures that are present, by file name. They have not been verified."""


@dataclass(frozen=True)
class VerifiedWheelhouse:
    """A wheelhouse that at least one trusted key has signed."""

    intact_folder: IntactFolder
    vendor: NamedPublicKey | None
    customer: NamedPublicKey | None
    """Either key is None if no trusted key was given for that signature."""


def check_files(folder: Path) -> IntactFolder:
    """Check that the folder holds exactly the files that its manifest lists. Signatures are only read.

    Raises:
        EvidenceError: The manifest is missing or malformed, or a file is missing, extra or changed.
    """
    try:
        raw = read_if_present(folder / MANIFEST, MAX_MANIFEST_BYTES)
        if raw is None:
            raise EvidenceError(
                f"{folder}: no {MANIFEST} is there, so it is not a wheelhouse. Name the folder that `wheelhouse build` "
                "wrote. To verify a log instead, put it at .sdd/audit and run `audit verify` beside .sdd."
            )
        if len(raw) > MAX_MANIFEST_BYTES:
            raise EvidenceError(f"{MANIFEST}: larger than the limit of {MAX_MANIFEST_BYTES // 2**20} MiB.")
        manifest = decode(raw)
        if problems := _differences(folder, manifest):
            headline = f"{folder} differs from its manifest. Install nothing from it, and get a new copy."
            lines = [headline, *problems[:_PROBLEMS_SHOWN]]
            if len(problems) > _PROBLEMS_SHOWN:
                lines.append(f"and {len(problems) - _PROBLEMS_SHOWN} more")
            raise EvidenceError("\n  ".join(lines))
        return IntactFolder(manifest, raw, _read_signatures(folder))
    except OSError as error:
        raise EvidenceError(f"{error.filename or folder}: cannot be read ({error.strerror}).") from error


def _differences(folder: Path, manifest: Manifest) -> list[str]:
    """Return a line for each file that is missing, extra, changed or not a plain file."""
    sums_entry = ManifestEntry(name=SUMS, sha256=manifest.sha256sums, size=len(sha256sums(manifest.entries)))
    expected = {entry.name: entry for entry in (*manifest.entries, sums_entry)}
    with os.scandir(folder) as scan:
        is_plain_file = {item.name: item.is_file(follow_symlinks=False) for item in islice(scan, 2 * MAX_FILES)}
    if len(is_plain_file) == 2 * MAX_FILES:
        return [f"it holds more than the limit of {MAX_FILES} files"]
    problems = []
    for name in sorted(is_plain_file.keys() | expected.keys()):
        if name not in is_plain_file:
            problems.append(f"missing: {name}")
        elif name not in expected and name not in RESERVED:
            problems.append(f"extra: {escape_path(os.fsencode(name))}")
        elif not is_plain_file[name]:
            problems.append(f"not a plain file: {name}")
        elif name in expected and not _matches(folder / name, expected[name]):
            problems.append(f"changed: {name}")
    return problems


def _matches(path: Path, entry: ManifestEntry) -> bool:
    with open_regular_file(path) as file:
        same_size = os.fstat(file.fileno()).st_size == entry.size
        return same_size and hashlib.file_digest(file, "sha256").hexdigest() == entry.sha256


def _read_signatures(folder: Path) -> dict[str, bytes]:
    """Return the signature files that are present, checking their size and that they differ."""
    signatures = {}
    for name in (VENDOR_SIGNATURE, CUSTOMER_SIGNATURE):
        if (signature := read_if_present(folder / name, _SIGNATURE_BYTES)) is not None:
            if len(signature) != _SIGNATURE_BYTES:
                raise EvidenceError(f"{name}: not a raw Ed25519 signature of 64 bytes. Get a new copy.")
            signatures[name] = signature
    if len(set(signatures.values())) < len(signatures):
        raise EvidenceError(f"{CUSTOMER_SIGNATURE}: a copy of the vendor's signature. Remove it, and countersign.")
    return signatures


def _find_signing_key(contents: IntactFolder, name: str, trusted: Sequence[NamedPublicKey]) -> NamedPublicKey | None:
    """Return the trusted key that made the signature `name`, or None if no keys were given.

    Raises:
        EvidenceError: Keys were given, and none of them made the signature.
    """
    for key in trusted:
        if key.verifies(contents.raw, contents.signatures[name]):
            return key
    if trusted:
        raise EvidenceError(
            f"{name}: not made by a key that you trust ({', '.join(key.name for key in trusted)}). The signer is "
            f"unknown, or {MANIFEST} was changed. Install nothing from it, and confirm the key with its owner."
        )
    return None


def verify(
    folder: Path,
    vendors: Sequence[NamedPublicKey],
    customers: Sequence[NamedPublicKey] = (),
    *,
    need_vendor: bool = False,
    need_customer: bool = False,
) -> VerifiedWheelhouse:
    """Verify the folder's files and signatures against the trusted keys.

    Raises:
        EvidenceError: A file or a signature is missing or wrong.
        UndecidedError: Nothing is wrong, but no trusted key was given for a signature that is needed.
    """
    # 1. The files are exactly those of the manifest.
    contents = check_files(folder)
    # 2. The signatures are present. If customers' keys are given, their signature is required, since otherwise
    # deleting it would pass.
    if VENDOR_SIGNATURE not in contents.signatures:
        raise EvidenceError(f"{VENDOR_SIGNATURE} is missing, so nobody vouches for it. See `wheelhouse sign`.")
    if (need_customer or customers) and CUSTOMER_SIGNATURE not in contents.signatures:
        raise EvidenceError(f"{CUSTOMER_SIGNATURE} is missing. See `wheelhouse countersign`.")
    # 3. Each signature for which keys were given was made by one of those keys.
    vendor = _find_signing_key(contents, VENDOR_SIGNATURE, vendors)
    customer = _find_signing_key(contents, CUSTOMER_SIGNATURE, customers)
    # 4. Enough trusted keys were given. This comes last, so that bad evidence fails instead of being undecided.
    if need_customer and not customer:
        raise UndecidedError("no trusted key was given for the customer's signature. Add --customer-trust-dir FOLDER.")
    if need_vendor and not vendor:
        raise UndecidedError("no trusted key was given for the vendor's signature. Add --public-key PEM.")
    if not (vendor or customer):
        raise UndecidedError(
            "the files match the manifest, but no trusted key was given, so anyone could have made both. "
            "Add --public-key with the vendor's PEM key."
        )
    return VerifiedWheelhouse(contents, vendor, customer)
