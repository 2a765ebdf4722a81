import json
import time

import jose.jwt
import jwt
import pytest
from joserfc import jws
from joserfc.jwk import OKPKey

from bernstein.crypto.canonical import jcs
from bernstein.errors import EvidenceError
from bernstein.evidence.records.actions import Spawn
from bernstein.identity.cards import Grant, issue_card, verify_card
from bernstein.identity.keyring import Keyring, make_missing_keys
from bernstein.identity.tokens import covers_model, issue_token, why_token_invalid
from tests.support.project import step

SAME = {"task": "t", "attempt": 1, "agent": "mine", "model": None, "base": "a" * 40, "token_id": "j"}
SPAWN = Spawn(**SAME, prompt="b" * 64, card="c" * 64, timeout_s=1)


@pytest.fixture
def keyrings(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.delenv("BERNSTEIN_KEY_DIR", raising=False)
    for log_id in ("ours", "theirs"):
        make_missing_keys(log_id)
    return Keyring.load("ours"), Keyring.load("theirs")


def grant(**changes):
    now = int(time.time())
    fields = {"log": "l", "run": "r", "role": "qa", "provider": "openai", "prompt_sha256": "b" * 64, "sandbox": "s"}
    return Grant(**{**SAME, **fields, "issued_at": now, "expires_at": now + 600, **changes})


def test_a_card_holds_only_for_its_own_attempt_signer_and_time(keyrings):
    ours, theirs = keyrings
    given = grant()
    card = issue_card(given, "Title", "1", ours)
    assert verify_card(card, ours.trust(), "r", SPAWN, time.time()) == given
    for data, spawn, at, why in [
        (card.replace(b'"role":"qa"', b'"role":"vp"'), SPAWN, None, "signature"),
        (issue_card(given, "Title", "1", theirs), SPAWN, None, "no trusted key"),
        (card, SPAWN.model_copy(update={"task": "other"}), None, "another attempt"),
        (card, SPAWN.model_copy(update={"prompt": "d" * 64}), None, "another attempt"),
        (card, SPAWN, given.expires_at, "expired"),
        (b"[]", SPAWN, None, "malformed"),
        (jcs({**json.loads(card), "signatures": []}), SPAWN, None, "malformed"),
    ]:
        with pytest.raises(EvidenceError, match=why):
            verify_card(data, ours.trust(), "r", spawn, at)


def test_a_token_holds_only_for_its_own_grant(keyrings):
    ours, theirs = keyrings
    given = grant()
    claims = jwt.decode(issue_token(given, ours), options={"verify_signature": False})
    for token, fault in [
        (issue_token(given, ours), None),
        ("", "missing"),
        ("nonsense \xff", "invalid"),
        (issue_token(given, theirs), "invalid"),
        (jwt.encode(claims, None, "none"), "invalid"),
        (jwt.encode({**claims, "aud": "elsewhere"}, ours.token, "ES256"), "invalid"),
        (jwt.encode({name: claims[name] for name in claims if name != "exp"}, ours.token, "ES256"), "invalid"),
        (issue_token(grant(expires_at=1), ours), "expired"),
        (issue_token(grant(task="other"), ours), "foreign"),
        (issue_token(grant(attempt=2), ours), "foreign"),
        (issue_token(grant(model="another"), ours), "foreign"),
        (issue_token(grant(token_id="of an attempt that has ended"), ours), "revoked"),
    ]:
        assert why_token_invalid(token, given, ours, {given.token_id}) == fault


@pytest.mark.parametrize(
    ("given", "covered", "others"),
    [
        (None, ["anything"], []),
        (
            "gpt-5",
            ["gpt-5", "gpt-5-2025-08-07", "small-1"],
            ["gpt-5-pro", "gpt-5.5", "gpt-5-2025-08-07-pro", "x/gpt-5"],
        ),
        ("sonnet[1m]", ["claude-sonnet-4-6"], ["claude-opus-4-6", "sonnet-of-another", "claude-sonnetx"]),
        ("openai/Qwen3", ["qwen3", "qwen3:latest", "openai/qwen3"], ["openai", "qwen3:235b"]),
    ],
)
def test_a_token_covers_its_own_model_however_an_agent_spells_it(given, covered, others):
    assert [name for name in covered + others if covers_model(grant(model=given), name, ["small-*"])] == covered


@pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
def test_other_libraries_verify_a_real_runs_card_and_token(project, model):
    project.use(model)
    project.configure(provider="openai", task_timeout_s=60)
    project.run(step("a", 'echo "$OPENAI_API_KEY" | tr . " " > token'))
    keys = {key["alg"]: key for key in project.json("keys", "export")["jwks"]["keys"]}
    [spawn] = project.decisions("spawn")
    assert spawn["facts"]["card_verified"]

    card = json.loads((project.audit / "blobs" / spawn["action"]["card"]).read_bytes())
    [signature] = card.pop("signatures")
    detached = f"{signature['protected']}..{signature['signature']}"
    verified = jws.deserialize_compact(detached, OKPKey.import_key(keys["EdDSA"]), ["EdDSA"], payload=jcs(card))
    assert verified.protected == {"alg": "EdDSA", "kid": keys["EdDSA"]["kid"], "typ": "JOSE"}
    required = "name description version capabilities supportedInterfaces defaultInputModes defaultOutputModes skills"
    assert set(card) == set(required.split())
    assert not any(empty in jcs(card) for empty in (b'""', b"[]", b"{}", b"null", b"false"))

    claims = jose.jwt.decode(
        ".".join(project.read("token").split()), keys["ES256"], ["ES256"], audience="bernstein-gateway"
    )
    assert (claims["task_ids"], claims["scopes"], claims["aud"]) == (["a"], ["model:openai"], "bernstein-gateway")
    assert (claims["jti"], claims["exp"] - claims["iat"]) == (spawn["action"]["token_id"], 360)
