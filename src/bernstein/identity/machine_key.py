"""The machine key: one signing key for every log that this user begins on this machine.

A person enrols with it once, and reviewers then trust all of that person's repositories. It is a shared key, like the
one for CI, and lies in the state folder, which no sandbox can read.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from bernstein.errors import UsageError
from bernstein.identity.keyring import (
    Keyring,
    checkpoint_key_files,
    generations,
    local_log_ids,
    make_once,
    read_secret,
    state_home,
)
from bernstein.identity.shared_key import SharedKey, new_secret, trust_document
from bernstein.identity.signers.credentials import credential_files
from bernstein.identity.signers.working_keys import DeviceKeyFile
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
        UsageError: The key cannot be made or read, or there is already another one than `signer`.
    """
    path = machine_key_file()
    key = read_machine_key()
    if key and signer is None:
        return key.export()
    secret = new_secret(signer)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        make_once(path, f"{secret}\n".encode)
        disk.sync_directory(path.parent)
    except OSError as error:
        remedy = "Set XDG_STATE_HOME to a private folder that you can write."
        raise UsageError(f"cannot make the machine key in {path.parent} ({error.strerror}). {remedy}") from error
    key = read_machine_key()
    assert key
    if signer is not None and key.device != SharedKey.read(secret).device:
        raise UsageError(
            f"{path} is already this machine's key, and a key is never replaced. Move that file away, and enrol "
            "again. Logs that have begun keep their keys until `bernstein keys rotate --signer`."
        )
    return key.export()


def existing_log_trust() -> list[dict[str, Any]]:
    """Return a trust file for each generation of each log on this machine that the machine key does not cover.

    Only the logs know which generations were revoked. `api.evidence.keys.earlier_log_trust` leaves those out.
    """
    machine_key = read_machine_key()
    documents = []
    for log_id in local_log_ids():
        for generation in generations(log_id):
            keys = Keyring.load(log_id, generation)
            if machine_key and machine_key.is_in(keys):
                break  # trust passes from the machine key to all later generations
            documents.append(trust_document(keys.origin, keys.checkpoint, keys.card))
    return documents


def device_secret_paths() -> list[Path]:
    """Return what would let a sandbox use a device: files of PINs and tokens, and an SSH agent that signs a log."""
    paths = credential_files()
    agent_socket = os.environ.get("SSH_AUTH_SOCK")
    if agent_socket and any(map(_names_ssh_agent, [machine_key_file(), *checkpoint_key_files()])):
        paths.append(Path(agent_socket).absolute())
    return paths


def _names_ssh_agent(key_file: Path) -> bool:
    with suppress(OSError):
        stored = DeviceKeyFile.parse(key_file.read_bytes())
        return stored is not None and stored.device.address.startswith("ssh-agent:")
    return False
