"""Signs with an Ed25519 key in the SSH agent that `SSH_AUTH_SOCK` names.

An address is `ssh-agent:` and then the key's fingerprint, the path of its `.pub` file, or nothing for the only key.
`ssh-keygen -Y sign` is of no use here, because it signs a wrapper and a note needs the signature of its own text. The
two messages are those of draft-ietf-sshm-ssh-agent.
"""

import os
import socket
from base64 import b64decode, b64encode
from hashlib import sha256
from io import BytesIO
from pathlib import Path

from bernstein.identity.signers.protocol import DeviceError
from bernstein.text.display import one_line

_TIMEOUT_S = 120
"""Long enough for a person to touch a key or confirm its use."""
_MAX_REPLY_BYTES = 256 * 1024
_LIST_KEYS, _KEYS, _SIGN, _SIGNATURE = b"\x0b", b"\x0c", b"\x0d", b"\x0e"
_ED25519 = b"ssh-ed25519"


def _string(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def _read_string(source: BytesIO) -> bytes:
    return source.read(int.from_bytes(source.read(4)))


def _ask(request: bytes) -> BytesIO:
    """Send one message to the agent, and return its reply."""
    path = os.environ.get("SSH_AUTH_SOCK")
    if not path:
        raise DeviceError("SSH_AUTH_SOCK is not set. Start ssh-agent, and give it the key with ssh-add.")
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
            connection.settimeout(_TIMEOUT_S)
            connection.connect(path)
            connection.sendall(_string(request))
            return BytesIO(replies.read(min(int.from_bytes(replies.read(4)), _MAX_REPLY_BYTES)))
    except TimeoutError as error:
        raise DeviceError(f"the agent did not answer in {_TIMEOUT_S} s. Confirm or touch the key in time.") from error
    except OSError as error:
        raise DeviceError(f"no agent answers at {path} ({error.strerror or error}). Check SSH_AUTH_SOCK.") from error


def _fingerprint(key: bytes) -> str:
    return "SHA256:" + b64encode(sha256(key).digest()).decode().rstrip("=")


def _loaded_keys() -> dict[str, bytes]:
    """Return the agent's public keys in SSH's encoding, by their fingerprints."""
    reply = _ask(_LIST_KEYS)
    if reply.read(1) != _KEYS:
        raise DeviceError("the agent did not list its keys. Check that `ssh-add -l` works.")
    reply.read(4)
    keys = {}
    while key := _read_string(reply):
        keys[_fingerprint(key)] = key
        _read_string(reply)  # the key's comment
    return keys


def _wanted_fingerprint(name: str) -> str:
    if name.startswith("SHA256:"):
        return name
    try:
        with Path(os.path.expanduser(name)).open("rb") as file:
            return _fingerprint(b64decode(file.readline(16 * 1024).split()[1], validate=True))
    except (OSError, ValueError, IndexError) as error:
        raise DeviceError("give a fingerprint from `ssh-add -l`, or the path of a .pub file.") from error


def _find(address: str) -> bytes:
    name = address.removeprefix("ssh-agent:")
    wanted = _wanted_fingerprint(name) if name else None
    keys = _loaded_keys()
    if not keys:
        raise DeviceError("the agent is locked or has no key. Unlock it with `ssh-add -X`, or run `ssh-add KEY`.")
    if wanted is None and len(keys) > 1:
        raise DeviceError(f"the agent has several keys. Put one after the colon: {', '.join(keys)}")
    key = keys.get(wanted or next(iter(keys)))
    if key is None:
        raise DeviceError("the agent does not have this key. Run `ssh-add KEY`.")
    if (kind := _read_string(BytesIO(key))) != _ED25519 or len(key) != len(_string(_ED25519) + _string(bytes(32))):
        raise DeviceError(
            f"the key's type is {one_line(kind.decode(errors='replace'), 80)}, and only a plain ssh-ed25519 key can "
            "sign evidence. Make one with `ssh-keygen -t ed25519`."
        )
    return key


def find_key(address: str) -> tuple[str, bytes]:
    key = _find(address)
    return f"ssh-agent:{_fingerprint(key)}", key[-32:]


def sign(address: str, data: bytes) -> bytes:
    reply = _ask(_SIGN + _string(_find(address)) + _string(data) + bytes(4))
    if reply.read(1) != _SIGNATURE:
        raise DeviceError("the agent refused to sign. If the key needs a confirmation or a touch, give it.")
    return _read_string(reply)[-64:]
