"""Public conformance vectors. They are not in this repository, and these tests skip without them."""

import json
import struct
from base64 import b64decode

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt.utils import base64url_decode

from bernstein.crypto import jws, merkle
from bernstein.crypto.canonical import hmac_sha256, jcs
from bernstein.crypto.note import Checkpoint, Verifier, open_note
from bernstein.errors import EvidenceError


def test_canonical_json(vectors):
    inputs = sorted((vectors / "jcs-rfc8785/input").iterdir())
    assert len(inputs) == 6
    for path in inputs:
        assert jcs(json.loads(path.read_bytes())) == (vectors / "jcs-rfc8785/output" / path.name).read_bytes()
    for row in (vectors / "jcs-rfc8785/numbers.csv").read_text().split():
        bits, expected = row.split(",")
        assert jcs(struct.unpack(">d", bytes.fromhex(bits.zfill(16)))[0]).decode() == expected


def test_hmac(vectors):
    cases = json.loads((vectors / "hmac-rfc4231/hmac-sha256.json").read_bytes())
    assert len(cases) == 7
    for case in cases:
        mac = hmac_sha256(bytes.fromhex(case["key_hex"]), bytes.fromhex(case["data_hex"]))
        assert mac[: 2 * case["mac_bytes"]] == case["hmac_sha256_hex"]


def test_detached_jws(vectors):
    vector = json.loads((vectors / "jws-rfc8037/appendix-a.json").read_bytes())
    key = Ed25519PrivateKey.from_private_bytes(base64url_decode(vector["private_jwk"]["d"]))
    payload, token = vector["payload"].encode(), vector["derived_jws_detached"]
    assert jws.sign_detached(payload, key, {}) == token
    assert jws.thumbprint(vector["private_jwk"]) == vector["thumbprint"]
    jws.verify_detached(token, payload, key.public_key())
    with pytest.raises(EvidenceError):
        jws.verify_detached(token, payload + b".", key.public_key())


def test_merkle_roots(vectors):
    vector = json.loads((vectors / "merkle-rfc6962/roots.json").read_bytes())
    leaves = [merkle.leaf_hash(bytes.fromhex(leaf)) for leaf in vector["leaves_hex"]]
    assert [merkle.root(leaves[:size]).hex() for size in range(9)] == vector["root_hex_by_tree_size"]


def test_merkle_inclusion_proofs(vectors):
    paths = sorted((vectors / "merkle-rfc6962/inclusion").rglob("*.json"))
    assert len(paths) == 98
    for path in paths:
        case = json.loads(path.read_bytes())
        leaf, root, *proof = (
            b64decode(text or "") for text in (case["leafHash"], case["root"], *(case["proof"] or ()))
        )
        try:
            merkle.check_inclusion(leaf, case["leafIdx"], case["treeSize"], proof, root)
            refused = False
        except EvidenceError:
            refused = True
        assert refused == case["wantErr"], path


def test_signed_notes(vectors):
    folder = vectors / "c2sp-signed-note"
    written = (folder / "example.vkey").read_text().strip()
    key = Verifier.parse(written)
    assert str(key) == written
    assert open_note((folder / "example.note").read_bytes(), [key]) == ("This is an example message.\n", key)
    foreign = (folder / "checkpoint-parse-only.note").read_bytes()
    assert Checkpoint.parse(foreign.decode().partition("\n\n")[0] + "\n").size == 20852163
    with pytest.raises(EvidenceError, match="no trusted key"):
        open_note(foreign, [key])
