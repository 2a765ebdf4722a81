"""Session tokens: the only credential inside a sandbox. Each is an ES256 JWT for one attempt.

A token ends with its attempt, and the attempt's timeout ends that. The timeout leaves out the time for which the
machine slept, so the token of an attempt that still runs is good after the time in its `exp` claim.
"""

import re
import time
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any

import jwt

from bernstein.evidence.records.aliases import ALIASES
from bernstein.identity.cards import Grant
from bernstein.identity.keyring import Keyring

AUDIENCE = "bernstein-gateway"


def _scope(grant: Grant) -> dict[str, object]:
    return {
        "iss": grant.log,
        "sub": f"{grant.run}/{grant.task}/{grant.attempt}",
        "jti": grant.token_id,
        "run_id": grant.run,
        "task_ids": [grant.task],
        "role": grant.role,
        "scopes": [f"model:{grant.provider}"] if grant.provider else [],
        "model": grant.model,
    }


def issue_token(grant: Grant, keys: Keyring) -> str:
    claims = {**_scope(grant), "aud": AUDIENCE, "iat": grant.issued_at, "exp": grant.expires_at}
    return jwt.encode(claims, keys.token, "ES256", headers={"kid": keys.token_jwk["kid"]})


def _claims(token: str, keys: Keyring) -> dict[str, Any]:
    return jwt.decode(
        token,
        keys.token.public_key(),
        algorithms=["ES256"],
        audience=AUDIENCE,
        # A clock that steps back or leaps ahead must not lock out a running agent.
        options={"require": ["exp", "aud"], "strict_aud": True, "verify_iat": False, "verify_exp": False},
    )


def session_of(token: str, keys: Keyring) -> tuple[str, str] | None:
    """The run and the id of a token that these keys signed. Only that run's records tell whether it still lives."""
    try:
        claims = _claims(token, keys)
    except (jwt.PyJWTError, ValueError):
        return None
    return str(claims.get("run_id")), str(claims.get("jti"))


def token_fault(token: str, grant: Grant, keys: Keyring, live: Collection[str]) -> str | None:
    """Why this is not the token of that grant, or None if it is. `live` are the ids of the running attempts' tokens."""
    if not token:
        return "missing"
    try:
        claims = _claims(token, keys)
    except jwt.PyJWTError:
        return "invalid"
    running = claims.get("jti") in live
    extended = running and claims["exp"] == grant.expires_at
    if claims["exp"] <= time.time() and not extended:
        return "expired"
    if not running:
        return "revoked"
    return None if all(claims.get(name) == value for name, value in _scope(grant).items()) else "foreign"


def covers_model(grant: Grant, asked: str, side_models: Sequence[str]) -> bool:
    """The task's model as agents spell it, or one for side jobs. If no model was named, the choice is the agent's."""
    if grant.model is None or any(fnmatchcase(asked, pattern) for pattern in side_models):
        return True
    # An agent drops its own markers, as in `openai/gpt-5.5` and `sonnet[1m]`.
    given, asked = re.sub(r"\[\w+\]$", "", grant.model.lower()), asked.lower()
    bare = given.partition("/")[2] or given
    if re.fullmatch(rf"({re.escape(given)}|{re.escape(bare)})(-[0-9]{{4}}-?[0-9]{{2}}-?[0-9]{{2}}|[-:]latest)?", asked):
        return True
    maker = ALIASES.get(given, "").partition("-")[0]
    return given in ALIASES and asked.startswith(f"{maker}-") and f"-{given}-" in f"{asked}-"
