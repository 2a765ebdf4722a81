"""Makes and imports the signing key that CI machines share, and describes a log's keys."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from bernstein.errors import BernsteinError, UsageError
from bernstein.git.repository import Repository
from bernstein.identity.key_history import KeyGeneration, KeyHistory
from bernstein.identity.keyring import Keyring, generations, make_once
from bernstein.identity.machine_key import existing_log_trust, read_machine_key
from bernstein.identity.organisation.members import LogKey
from bernstein.identity.shared_key import SharedKey, new_secret
from bernstein.log.checkout import read_owner
from bernstein.log.store import Store, local_trust_root, owner_file
from bernstein.system.text import decode

__all__ = [
    "KeyHistory",
    "describe_keys",
    "earlier_log_trust",
    "generate_shared_key",
    "import_shared_key",
    "is_machine_key",
]


def generate_shared_key(file: Path, signer: str | None = None) -> dict[str, Any]:
    """Write a new signing key to a new file, and return the trust file that verifies every log made with that key.

    With `signer`, the address of a key in a device, the file only names that key.
    """
    if os.path.lexists(file) or not file.parent.is_dir():
        raise UsageError(f"{file}: a key is never replaced. Name a new file in a folder that exists.")
    secret = new_secret(signer)
    make_once(file, f"{secret}\n".encode)
    return SharedKey.read(secret).export()


def import_shared_key(folder: Path, key_file: bytes) -> str:
    """Begin the repository's log under a key that `generate_shared_key` wrote, and return the log's name."""
    key = SharedKey.read(decode(key_file, "standard input", []))
    return Store(Repository.open(folder).root).adopt(key).keys.origin


def earlier_log_trust() -> list[dict[str, Any]]:
    """Return a trust file for each key of this machine's logs that the machine key does not cover, unless revoked."""
    documents = existing_log_trust()
    names = {document["checkpoint_key"].partition("+")[0] for document in documents}
    unrevoked = {key for name in names for key in _unrevoked_keys(name.removeprefix("bernstein/"))}
    return [document for document in documents if document["checkpoint_key"] in unrevoked]


def _unrevoked_keys(log_id: str) -> list[str]:
    """Return a log's checkpoint keys that it has not revoked. If the log is gone, only the newest is known to be so."""
    newest = generations(log_id)[-1]
    if newest and (owner := read_owner(owner_file(log_id))):
        with suppress(BernsteinError, OSError):
            store = Store(owner) if Store(owner).log_id() == log_id else Store(owner, log_id)
            key_history = store.index(local_trust_root(log_id)).verified_head.key_history
            return [str(generation.key) for generation in key_history.generations if generation.revoked_from is None]
    return [str(Keyring.load(log_id, newest).verifier)]


def is_machine_key(generation: KeyGeneration) -> bool:
    """Return whether these keys of a log are the ones with which this machine begins every log."""
    key = read_machine_key()
    return key is not None and LogKey.of(key.export()).checkpoint.public == generation.key.public


def describe_keys(key_history: KeyHistory) -> list[dict[str, Any]]:
    """Return a row for each generation of a log's keys, oldest first."""
    return [
        {
            "id": generation.key.key_id_hex,
            "status": _status(generation, key_history),
            "first_seq": generation.first_seq,
            "revoked_from_seq": generation.revoked_from,
            "checkpoint_key": str(generation.key),
            "kids": [key["kid"] for key in generation.document["jwks"]["keys"]],
        }
        for generation in key_history.generations
    ]


def _status(generation: KeyGeneration, key_history: KeyHistory) -> str:
    if generation is key_history.current:
        return "current"
    return "retired" if generation.revoked_from is None else "revoked"
