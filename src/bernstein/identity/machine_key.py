"""The machine key: one signing key for every log that this user begins on this machine.

A person enrols with it once, and reviewers then trust all of that person's repositories. It is a shared key, like the
one for CI, and lies in the state folder, which no sandbox can read.
"""

from pathlib import Path
from typing import Any

from bernstein.errors import UsageError
from bernstein.identity.keyring import Keyring, generations, local_log_ids, make_once, read_secret, state_home
from bernstein.identity.shared_key import SharedKey, new_secret, trust_document
from bernstein.system import disk


def machine_key_file() -> Path:
    """Return the path of the machine key. `BERNSTEIN_KEY_DIR` does not move it, because that folder is one log's."""
    return state_home() / "machine.key"


def read_machine_key() -> SharedKey | None:
    """Return the machine key, or None if this user has not enrolled.

    Raises:
        UsageError: The file is damaged, or other users have access to it.
    """
    path = machine_key_file()
    if not path.is_symlink() and not path.exists():
        return None
    secret = read_secret(path).decode(errors="replace")
    try:
        return SharedKey.read(secret)
    except UsageError as error:
        remedy = "Restore it from your backup, or move it away and enrol again."
        raise UsageError(f"{path}: not the machine key that Bernstein wrote. {remedy}") from error


def ensure_machine_key(signer: str | None = None) -> dict[str, Any]:
    """Create the machine key unless there is one, and return the trust file for every log that begins under it.

    `signer` is the address of a key in a device.

    Raises:
        UsageError: The key cannot be made or read.
    """
    if signer is not None:
        raise UsageError("this release cannot keep the machine key in a device.")
    path = machine_key_file()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        make_once(path, lambda: f"{new_secret()}\n".encode())
        disk.sync_directory(path.parent)
    except OSError as error:
        remedy = "Set XDG_STATE_HOME to a private folder that you can write."
        raise UsageError(f"cannot make the machine key in {path.parent} ({error.strerror}). {remedy}") from error
    key = read_machine_key()
    assert key
    return key.export()


def existing_log_trust() -> list[dict[str, Any]]:
    """Return a trust file for each generation of each log on this machine that the machine key does not cover."""
    machine_key = read_machine_key()
    documents = []
    for log_id in local_log_ids():
        for generation in generations(log_id):
            keys = Keyring.load(log_id, generation)
            if machine_key and machine_key.is_in(keys):
                break  # trust passes from the machine key to all later generations
            documents.append(trust_document(keys.origin, keys.checkpoint, keys.card))
    return documents
