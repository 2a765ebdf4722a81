"""Makes and imports the signing key that CI machines share, and describes a log's keys."""

import os
from pathlib import Path
from typing import Any

from bernstein.errors import UsageError
from bernstein.git.repository import Repository
from bernstein.identity.key_history import KeyGeneration, KeyHistory
from bernstein.identity.keyring import make_once
from bernstein.identity.shared_key import SharedKey, new_secret
from bernstein.log.store import Store
from bernstein.system.text import decode

__all__ = ["KeyHistory", "describe_keys", "generate_shared_key", "import_shared_key"]


def generate_shared_key(file: Path) -> dict[str, Any]:
    """Write a new signing key to a new file, and return the trust file that verifies every log made with that key."""
    if os.path.lexists(file) or not file.parent.is_dir():
        raise UsageError(f"{file}: a key is never replaced. Name a new file in a folder that exists.")
    secret = new_secret()
    make_once(file, f"{secret}\n".encode)
    return SharedKey.read(secret).export()


def import_shared_key(folder: Path, key_file: bytes) -> str:
    """Begin the repository's log under a key that `generate_shared_key` wrote, and return the log's name."""
    key = SharedKey.read(decode(key_file, "standard input", []))
    return Store(Repository.open(folder).root).adopt(key).keys.origin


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
