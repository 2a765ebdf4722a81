"""Adds the vendor's or the customer's signature. A folder that differs from its manifest is never signed."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from bernstein.crypto.signer import Signer
from bernstein.errors import UsageError
from bernstein.features.wheelhouse.folder import new_folder
from bernstein.features.wheelhouse.keys import NamedPublicKey
from bernstein.features.wheelhouse.manifest import CUSTOMER_SIGNATURE, VENDOR_SIGNATURE
from bernstein.features.wheelhouse.verify import IntactFolder, check_files, verify
from bernstein.log.files import replace


def sign(folder: Path, key: Signer) -> IntactFolder:
    """Check the files against the manifest, and add the vendor's signature."""
    contents = check_files(folder)
    _add_signature(folder, contents, VENDOR_SIGNATURE, key)
    return contents


def countersign(folder: Path, key: Signer, vendors: Sequence[NamedPublicKey], copy_to: Path | None) -> IntactFolder:
    """Verify the vendor's signature and add the customer's, either in place or in a copy at `copy_to`."""
    contents = verify(folder, vendors).intact_folder
    if copy_to is None:
        _add_signature(folder, contents, CUSTOMER_SIGNATURE, key)
        return contents
    if copy_to.resolve().is_relative_to(folder.resolve()):
        raise UsageError(f"--out {copy_to}: that is inside the wheelhouse. Name a new folder, or drop --out.")
    with new_folder(copy_to) as draft:
        for path in folder.iterdir():
            shutil.copyfile(path, draft / path.name, follow_symlinks=False)
        # Verify the copy as well, since it is what gets signed.
        return countersign(draft, key, vendors, None)


def _add_signature(folder: Path, contents: IntactFolder, name: str, key: Signer) -> None:
    """Write the signature file `name`. Signing again with the same key changes nothing."""
    # Ed25519 is deterministic, so equal signatures mean the same key.
    signature = key.sign(contents.raw)
    if contents.signatures.get(name) == signature:
        return
    if name in contents.signatures:
        raise UsageError(f"{name} is already there, and was made by another key. To replace it, move it away first.")
    if signature in contents.signatures.values():
        raise UsageError("this key made the other signature. The vendor and the customer each need their own.")
    try:
        replace(folder / name, signature)
    except OSError as error:
        raise UsageError(f"{folder}: cannot be written ({error.strerror}). Sign a copy of it.") from error
