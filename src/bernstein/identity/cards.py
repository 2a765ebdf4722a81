"""Agent cards: signed statements of which agent makes one attempt, and within what limits.

A card has the shape of an A2A 1.0 AgentCard. It is signed with a detached Ed25519 JWS over the canonical JSON of
everything but `signatures`. It holds no empty value, because A2A libraries strip empty values before they verify.
"""

import json

from bernstein.crypto.canonical import jcs
from bernstein.crypto.jws import base64url_decode, sign_detached, verify_detached
from bernstein.errors import EvidenceError
from bernstein.evidence.records.actions import Spawn
from bernstein.evidence.records.base import FrozenModel
from bernstein.evidence.records.manifest import Provider
from bernstein.identity.keyring import Keyring
from bernstein.identity.trust import TrustedKeys

EXTENSION = "urn:bernstein:attempt:1"


class Grant(FrozenModel):
    """What one attempt is granted. A card holds these fields as the parameters of its Bernstein extension."""

    log: str
    run: str
    task: str
    attempt: int
    agent: str
    role: str
    model: str | None = None
    provider: Provider | None = None
    base: str
    prompt_sha256: str
    token_id: str
    sandbox: str
    image: str | None = None
    node: str | None = None
    issued_at: int
    expires_at: int


def issue_card(grant: Grant, title: str, version: str, keys: Keyring) -> bytes:
    """Return the signed card for a grant, as canonical JSON. `title` is the task's, and `version` is Bernstein's."""
    address = f"urn:bernstein:run:{grant.run}:{grant.task}:{grant.attempt}"
    card = {
        "name": grant.agent,
        "description": f"Attempt {grant.attempt} at task {grant.task} of run {grant.run}",
        "version": version,
        "supportedInterfaces": [{"url": address, "protocolBinding": "urn:bernstein:stdio", "protocolVersion": "1.0"}],
        "capabilities": {"extensions": [{"uri": EXTENSION, "params": grant.model_dump(exclude_none=True)}]},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": grant.task, "name": grant.role, "description": title, "tags": [grant.role]}],
    }
    token = sign_detached(jcs(card), keys.card, {"kid": keys.card_jwk["kid"], "typ": "JOSE"})
    protected, _, signature = token.partition("..")
    return jcs({**card, "signatures": [{"protected": protected, "signature": signature}]})


def verify_card(data: bytes, trust: TrustedKeys, run_id: str, spawn: Spawn, at: float | None) -> Grant:
    """Check that a trusted key signed the card for exactly this spawn, and return the card's grant.

    The card must not have expired by the time `at`, in seconds since 1970. With None, expiry is not checked.

    Raises:
        EvidenceError: The card is malformed, untrusted, expired, or for another attempt.
    """
    try:
        card = json.loads(data)
        [signature] = card.pop("signatures")
        key = trust.card_keys.get(json.loads(base64url_decode(signature["protected"]))["kid"])
        if key is None:
            raise EvidenceError("no trusted key signed the card")
        verify_detached(f"{signature['protected']}..{signature['signature']}", jcs(card), key)
        [params] = [entry["params"] for entry in card["capabilities"]["extensions"] if entry["uri"] == EXTENSION]
        grant = Grant.model_validate(params)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise EvidenceError("the card is malformed") from error
    granted = (grant.run, grant.task, grant.attempt, grant.agent, grant.model, grant.base, grant.prompt_sha256)
    requested = (run_id, spawn.task, spawn.attempt, spawn.agent, spawn.model, spawn.base, spawn.prompt)
    if granted != requested or grant.token_id != spawn.token_id:
        raise EvidenceError("the card was issued for another attempt")
    if at is not None and at >= grant.expires_at:
        raise EvidenceError("the card had expired")
    return grant
