"""Adds the vendor's signature and the customer's. Neither is given to a folder that differs from its manifest."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from bernstein.errors import UsageError
from bernstein.features.wheelhouse.folder import new_folder
from bernstein.features.wheelhouse.keys import Signer
from bernstein.features.wheelhouse.manifest import CUSTOMER_SIGNATURE, VENDOR_SIGNATURE
from bernstein.features.wheelhouse.verify import Whole, check_files, verify
from bernstein.log.files import replace


def sign(folder: Path, key: Ed25519PrivateKey) -> Whole:
    whole = check_files(folder)
    _add(folder, whole, VENDOR_SIGNATURE, key)
    return whole


def countersign(folder: Path, key: Ed25519PrivateKey, vendors: Sequence[Signer], copy_to: Path | None) -> Whole:
    whole = verify(folder, vendors).whole
    if copy_to is None:
        _add(folder, whole, CUSTOMER_SIGNATURE, key)
        return whole
    if copy_to.resolve().is_relative_to(folder.resolve()):
        raise UsageError(f"--out {copy_to}: that is inside the wheelhouse. Name a new folder, or drop --out.")
    with new_folder(copy_to) as draft:
        for path in folder.iterdir():
            shutil.copyfile(path, draft / path.name, follow_symlinks=False)
        return countersign(draft, key, vendors, None)


def _add(folder: Path, whole: Whole, name: str, key: Ed25519PrivateKey) -> None:
    # Ed25519 is deterministic, so equal signatures mean the same key.
    signature = key.sign(whole.raw)
    if whole.signatures.get(name) == signature:
        return
    if name in whole.signatures:
        raise UsageError(f"{name} is already there, by another key. Move it away if yours is to replace it.")
    if signature in whole.signatures.values():
        raise UsageError("this key made the other signature. The vendor and the customer each need their own.")
    try:
        replace(folder / name, signature)
    except OSError as error:
        raise UsageError(f"{folder}: cannot be written ({error.strerror}). Sign a copy of it.") from error
