import json
import re

import jwt
import pytest
from a2a.types import AgentCard
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from google.protobuf.json_format import ParseDict
from joserfc import jws
from joserfc.errors import BadSignatureError
from joserfc.jwk import KeySet

from bernstein.crypto.canonical import jcs
from bernstein.errors import EvidenceError
from bernstein.evidence.records.actions import Spawn
from bernstein.identity.cards import verify_card
from bernstein.identity.trust import TrustedKeys
from tests.support.api import Api

A2A, ORIGINAL = "/.well-known/agent-card.json", "/.well-known/agent.json"
CARD_KEY, JWKS = "/.well-known/agent.json/keys", "/.well-known/jwks.json"


def exported(project):
    return json.loads(project("keys", "export", code=0).out)


def by_the_sdk(card, jwks):
    keys = jwt.PyJWKSet.from_dict(jwks)
    create_signature_verifier(lambda kid, jku: keys[kid], ["EdDSA"])(ParseDict(card, AgentCard()))


def by_joserfc(card, jwks):
    """The protected header of either shape."""
    [signature], signed = card["signatures"], {name: card[name] for name in card if name != "signatures"}
    detached = signature.get("jws") or f"{signature['protected']}..{signature['signature']}"
    return jws.deserialize_compact(detached, KeySet.import_key_set(jwks), ["EdDSA"], payload=jcs(signed)).protected


def test_both_cards_verify_with_the_exported_keys_and_hold_nothing_of_the_request(project):
    api = Api(project, "serve", "--allow-host=known.test")
    card, original, trust = api.get(A2A, token=None), api.get(ORIGINAL, token=None), exported(project)
    [key] = api.get(CARD_KEY, token=None)["keys"]
    assert api.get(JWKS, token=None) == trust["jwks"] and key in trust["jwks"]["keys"]
    assert set(key) == {"kty", "crv", "alg", "use", "kid", "x"}

    by_the_sdk(card, trust["jwks"])
    assert by_joserfc(card, trust["jwks"]) == {"alg": "EdDSA", "kid": key["kid"], "typ": "JOSE"}
    header = by_joserfc(original, trust["jwks"])
    assert header == {"alg": "EdDSA", "kid": key["kid"], "typ": "agent-card+jws"}
    assert header.items() < original["signatures"][0].items()
    with pytest.raises(InvalidSignaturesError):
        by_the_sdk(card | {"securityRequirements": []}, trust["jwks"])
    with pytest.raises(BadSignatureError):
        by_joserfc(original | {"url": "http://known.test"}, trust["jwks"])

    same = {"task": "tasks", "attempt": 1, "agent": "bernstein", "model": None, "base": "a" * 40, "token_id": "j"}
    spawn = Spawn(**same, prompt="b" * 64, card="c" * 64, timeout_s=1)
    for one in (card, original):
        with pytest.raises(EvidenceError, match="malformed"):
            verify_card(jcs(one), TrustedKeys.of([trust]), "r", spawn, None)

    [interface] = card["supportedInterfaces"]
    assert (interface["url"], original["url"]) == (api.url, api.url)
    assert interface["protocolBinding"] not in ("JSONRPC", "GRPC", "HTTP+JSON")
    for host in ("known.test:1", "127.0.0.9", "localhost/chosen-words"):
        assert [api.get(path, token=None, headers={"host": host}) for path in (A2A, ORIGINAL)] == [card, original]
    guide = api("GET", "/llms.txt", token=None, status=200).body.decode()
    routes = {f"{one['method']} {one['path']}" for one in original["endpoints"]}
    assert {re.match(r"\w+ \S+", skill["description"])[0] for skill in card["skills"]} < routes
    assert all(f"`{route}`" in guide for route in routes) and "Bearer" in guide
    api.stop()


def test_the_card_follows_rotation_and_is_not_signed_on_a_broken_log(project):
    project.env["BERNSTEIN_AUTH_DISABLED"] = "1"
    api = Api(project)
    first, [old] = api.get(A2A, token=None), api.get(CARD_KEY)["keys"]
    assert "securitySchemes" not in first and not api.get(ORIGINAL)["securitySchemes"][0]["required"]
    old_id = exported(project)["checkpoint_key"].split("+")[1]

    project("keys", "rotate", code=0)
    [new] = api.get(CARD_KEY)["keys"]
    assert by_joserfc(api.get(A2A), exported(project)["jwks"])["kid"] == new["kid"] != old["kid"]
    by_the_sdk(first, api.get(JWKS))
    project("keys", "revoke", old_id, code=0)
    assert old not in api.get(JWKS)["keys"]

    (project.audit / "checkpoint").write_text("nonsense")
    for path in (A2A, ORIGINAL, CARD_KEY, JWKS):
        assert "nonsense" not in api("GET", path, token=None, status=503).json["detail"]
    api.stop()
