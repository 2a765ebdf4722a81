"""The operator's and the reviewers' bearer tokens. Each is made when first needed, and kept beside the keys."""

import os
import secrets
from pathlib import Path
from typing import Literal

from bernstein.errors import UsageError
from bernstein.identity.keyring import key_dir, make_once, read_secret

Holder = Literal["operator", "reviewer"]
VARIABLES: dict[Holder, str] = {"operator": "BERNSTEIN_AUTH_TOKEN", "reviewer": "BERNSTEIN_REVIEWER_TOKEN"}
MIN_CHARS = 20
"""The server does not slow a guesser down, since that would let anyone lock the operator out."""


def token_file(log_id: str, holder: Holder) -> Path:
    return key_dir(log_id) / f"{holder}.token"


def bearer(log_id: str, holder: Holder) -> str:
    source, token = VARIABLES[holder], os.environ.get(VARIABLES[holder], "").strip()
    if not token:
        make_once(path := token_file(log_id, holder), lambda: f"{secrets.token_urlsafe(32)}\n".encode())
        source, token = str(path), read_secret(path).decode("utf-8-sig", errors="replace").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise UsageError(f"{source}: a token must be printable ASCII, to fit in a header. Change it, or remove it.")
    if len(token) < MIN_CHARS:
        remedy = f"Use {MIN_CHARS} random characters or more, or remove it to have one made."
        raise UsageError(f"{source}: a token this short can be guessed. {remedy}")
    return token
