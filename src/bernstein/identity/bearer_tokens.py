"""The bearer tokens with which the operator and reviewers call the server.

Each token is created when it is first needed, and is stored beside the log's keys.
"""

import os
import secrets
from pathlib import Path
from typing import Literal

from bernstein.errors import UsageError
from bernstein.identity.keyring import key_dir, make_once, read_secret

Holder = Literal["operator", "reviewer"]
VARIABLES: dict[Holder, str] = {"operator": "BERNSTEIN_AUTH_TOKEN", "reviewer": "BERNSTEIN_REVIEWER_TOKEN"}
"""The environment variable that overrides each holder's token file."""
MIN_CHARS = 20
"""A token must be too long to guess. The server does not throttle guesses, or anyone could lock the operator out."""


def token_file(log_id: str, holder: Holder) -> Path:
    return key_dir(log_id) / f"{holder}.token"


def bearer_token(log_id: str, holder: Holder) -> str:
    """Return the holder's token from the environment, or else from its file, which is created if it is missing.

    Raises:
        UsageError: The token is too short, or cannot be sent in an HTTP header.
    """
    source = VARIABLES[holder]
    token = os.environ.get(source, "").strip()
    if not token:
        path = token_file(log_id, holder)
        make_once(path, lambda: f"{secrets.token_urlsafe(32)}\n".encode())
        source = str(path)
        token = read_secret(path).decode("utf-8-sig", errors="replace").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise UsageError(f"{source}: a token must be printable ASCII, to fit in a header. Change it, or remove it.")
    if len(token) < MIN_CHARS:
        remedy = f"Use {MIN_CHARS} random characters or more, or remove it to have one made."
        raise UsageError(f"{source}: a token this short can be guessed. {remedy}")
    return token
