"""Session tokens: the only credential inside a sandbox. Each is an ES256 JWT for one attempt."""

import jwt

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
    }


def issue_token(grant: Grant, keys: Keyring) -> str:
    claims = {**_scope(grant), "aud": AUDIENCE, "iat": grant.issued_at, "exp": grant.expires_at}
    return jwt.encode(claims, keys.token, "ES256", headers={"kid": keys.token_jwk["kid"]})


def token_fault(token: str, grant: Grant, keys: Keyring) -> str | None:
    """Why this is not the live token of that grant, or None if it is."""
    if not token:
        return "missing"
    try:
        claims = jwt.decode(
            token,
            keys.token.public_key(),
            algorithms=["ES256"],
            audience=AUDIENCE,
            # A clock that steps back must not lock out a running agent. Expiry is what bounds a token.
            options={"require": ["exp", "aud"], "strict_aud": True, "verify_iat": False},
        )
    except jwt.ExpiredSignatureError:
        return "expired"
    except jwt.PyJWTError:
        return "invalid"
    return None if all(claims.get(name) == value for name, value in _scope(grant).items()) else "foreign"
