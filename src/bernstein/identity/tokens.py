"""Session tokens: the only credential inside a sandbox. Each is an ES256 JWT for one attempt.

A token is valid until its attempt ends, and the attempt's timeout bounds that. The timeout does not count time in which
the machine slept. The token of an attempt that is still running therefore stays valid past its `exp` claim.
"""

import re
import time
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any

from bernstein.evidence.records.model_aliases import ALIASES
from bernstein.identity.cards import Grant
from bernstein.identity.keyring import Keyring

AUDIENCE = "bernstein-gateway"


def _grant_claims(grant: Grant) -> dict[str, object]:
    """Return the claims that tie a token to its grant."""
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
    """Return the signed session token for a grant."""
    import jwt

    claims = {**_grant_claims(grant), "aud": AUDIENCE, "iat": grant.issued_at, "exp": grant.expires_at}
    return jwt.encode(claims, keys.token, "ES256", headers={"kid": keys.token_jwk["kid"]})


def _verified_claims(token: str, keys: Keyring) -> dict[str, Any] | None:
    """Return a token's claims, or None if its signature or audience is wrong. Its times are not checked."""
    import jwt

    try:
        return jwt.decode(
            token,
            keys.token.public_key(),
            algorithms=["ES256"],
            audience=AUDIENCE,
            # A clock that steps back or leaps ahead must not lock out a running agent.
            options={"require": ["exp", "aud"], "strict_aud": True, "verify_iat": False, "verify_exp": False},
        )
    except (jwt.PyJWTError, ValueError):
        return None


def session_of(token: str, keys: Keyring) -> tuple[str, str] | None:
    """Return the run id and the token id of a token that these keys signed, or None for any other token.

    The token may have ended. Only the run's records tell whether its attempt is still running.
    """
    claims = _verified_claims(token, keys)
    if claims is None:
        return None
    return str(claims.get("run_id")), str(claims.get("jti"))


def why_token_invalid(token: str, grant: Grant, keys: Keyring, live: Collection[str]) -> str | None:
    """Return why the token is not valid for this grant, or None if it is valid.

    `live` holds the token ids of the attempts that are running. The result is a fact for the policy: "missing",
    "invalid", "expired", "revoked" (its attempt has ended) or "foreign" (it belongs to another grant).
    """
    if not token:
        return "missing"
    claims = _verified_claims(token, keys)
    if claims is None:
        return "invalid"
    running = claims.get("jti") in live
    extended = running and claims["exp"] == grant.expires_at
    if claims["exp"] <= time.time() and not extended:
        return "expired"
    if not running:
        return "revoked"
    return None if all(claims.get(name) == value for name, value in _grant_claims(grant).items()) else "foreign"


def covers_model(grant: Grant, requested: str, side_models: Sequence[str]) -> bool:
    """Return whether the grant lets the agent call the model that it asked for.

    A grant covers the task's model however agents spell it, and the `side_models` patterns for side jobs. A grant
    that names no model leaves the choice to the agent.
    """
    if grant.model is None or any(fnmatchcase(requested, pattern) for pattern in side_models):
        return True
    requested = requested.lower()
    # Agents strip their own prefixes and suffixes, as in `openai/gpt-5.5` and `sonnet[1m]`, before they call.
    granted = re.sub(r"\[\w+\]$", "", grant.model.lower())
    unprefixed = granted.partition("/")[2] or granted
    date_or_latest = r"(-[0-9]{4}-?[0-9]{2}-?[0-9]{2}|[-:]latest)?"
    if re.fullmatch(rf"({re.escape(granted)}|{re.escape(unprefixed)}){date_or_latest}", requested):
        return True
    family = ALIASES.get(granted, "").partition("-")[0]
    return granted in ALIASES and requested.startswith(f"{family}-") and f"-{granted}-" in f"{requested}-"
