"""Each format against its definition, and each refusal with its reason. None of it needs the public vectors."""

import hashlib
import hmac
import json
from base64 import b64decode, b64encode

import pytest
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt.utils import base64url_decode, base64url_encode

from bernstein.crypto import dsse, jws, merkle
from bernstein.crypto.canonical import hmac_sha256, jcs, sha256
from bernstein.crypto.note import MAX_NOTE_BYTES, Checkpoint, Verifier, decode_base64, open_note, sign_note
from tests.support.refusals import refused

KEY, OTHER = (Ed25519PrivateKey.from_private_bytes(bytes([number]) * 32) for number in range(2))
PUBLIC = KEY.public_key().public_bytes_raw()
OURS = Verifier("log", PUBLIC)
ROOT = b64encode(bytes(32)).decode()


def digest(data):
    return hashlib.sha256(data).digest()


def test_canonical_json_and_its_digests():
    assert jcs({"b": 1.0, "a": ["é"]}) == '{"a":["é"],"b":1}'.encode()
    assert jcs([2**53 - 1, None, True, {"b": "é", "a": []}]) == '[9007199254740991,null,true,{"a":[],"b":"é"}]'.encode()
    assert jcs([{"\ufb33": 1, "\U0001f600": 2}]) == '[{"\U0001f600":2,"\ufb33":1}]'.encode()
    for value in (2**53, -(2**53), {1: 2}):
        with pytest.raises(rfc8785.CanonicalizationError):
            jcs(value)
    assert sha256(b"a") == digest(b"a").hex()
    assert hmac_sha256(b"k", b"a") == hmac.new(b"k", b"a", hashlib.sha256).hexdigest()


def test_an_envelope_signs_its_type_and_payload_with_their_lengths():
    signature = b64encode(KEY.sign("DSSEv1 2 é 3 abc".encode())).decode()
    expected = {"payload": "YWJj", "payloadType": "é", "signatures": [{"keyid": "k", "sig": signature}]}
    assert dsse.envelope("é", b"abc", KEY, "k") == expected


def test_a_detached_signature_holds_for_one_payload_key_and_algorithm():
    token = jws.sign_detached(b"abc", KEY, {"kid": "k", "typ": "card"})
    header, signature = token.split("..")
    assert json.loads(base64url_decode(header)) == {"alg": "EdDSA", "kid": "k", "typ": "card"}
    KEY.public_key().verify(base64url_decode(signature), f"{header}.YWJj".encode())
    jws.verify_detached(token, b"abc", KEY.public_key())
    unsigned = base64url_encode(b'{"alg":"none"}').decode() + ".."
    for bad, payload, key in ((token, b"abd", KEY), (token, b"abc", OTHER), (unsigned, b"abc", KEY)):
        with refused("the signature does not verify"):
            jws.verify_detached(bad, payload, key.public_key())


def test_a_thumbprint_covers_only_the_public_members():
    expected = base64url_encode(digest(b'{"crv":"c","kty":"k","x":"x"}')).decode()
    assert jws.thumbprint({"x": "x", "d": "secret", "kty": "k", "crv": "c"}) == expected


def tree_of(leaves, index=-1):
    """The root, and the proof of one leaf, by the recursion of RFC 6962."""
    if len(leaves) == 1:
        return leaves[0], []
    half = max(2**power for power in range(8) if 2**power < len(leaves))
    (left, in_left), (right, in_right) = tree_of(leaves[:half], index), tree_of(leaves[half:], index - half)
    return digest(b"\x01" + left + right), [*in_left, right] if index < half else [*in_right, left]


def test_every_leaf_is_proved_at_its_own_place_and_at_no_other():
    assert (merkle.root([]), merkle.leaf_hash(b"a")) == (digest(b""), digest(b"\x00a"))
    for size in range(1, 10):
        leaves = [digest(bytes([number])) for number in range(size)]
        for index, leaf in enumerate(leaves):
            root, proof = tree_of(leaves, index)
            assert merkle.root(leaves) == root
            merkle.check_inclusion(leaf, index, size, proof, root)
            for other in set(range(size)) - {index}:
                with refused("the inclusion proof"):
                    merkle.check_inclusion(leaf, other, size, proof, root)


def test_a_bad_proof_is_refused_with_its_reason():
    leaf = bytes(32)
    for index, size, proof, reason in (
        (-1, 1, [], "malformed"),
        (1, 1, [], "malformed"),
        (0, 2**64, [], "malformed"),
        (0, 2, [bytes(31)], "malformed"),
        (0, 2**64 - 1, [], "wrong length"),
        (0, 1, [leaf], "wrong length"),
        (0, 2, [leaf], "another root"),
    ):
        with refused(reason):
            merkle.check_inclusion(leaf, index, size, proof, leaf)


def test_a_frontier_goes_on_from_its_peaks_and_from_no_other_number_of_them():
    leaves = [digest(bytes([number])) for number in range(4)]
    tree = merkle.Frontier(3, [tree_of(leaves[:2])[0], leaves[2]])
    assert list(tree.siblings()) == tree_of(leaves, 3)[1]
    tree.add(leaves[3])
    assert (tree.size, tree.root()) == (4, tree_of(leaves)[0])
    tree.add(tree.root(), 4)
    assert (tree.size, tree.peaks) == (8, [tree_of(leaves * 2)[0]])
    for size in (-1, 0, 3):
        with refused("one peak", ValueError):
            merkle.Frontier(size, leaves[:1])


@pytest.mark.parametrize(("text", "reason"), [("YQ=", "invalid"), ("Y Q==", "invalid"), ("YR==", "not canonical")])
def test_base64_has_one_spelling(text, reason):
    with refused(reason):
        decode_base64(text)


def test_a_verifier_key_names_its_own_id_and_algorithm():
    short = digest(b"log\n\x01" + PUBLIC)[:4].hex()

    def written(name="log", key=b"\x01" + PUBLIC):
        return f"{name}+{short}+{b64encode(key).decode()}"

    assert (str(OURS), Verifier.parse(written())) == (written(), OURS)
    for bad in ("", written("other"), written(key=b"\x02" + PUBLIC), str(Verifier("log", PUBLIC[:31]))):
        with refused("not an Ed25519 verifier key"):
            Verifier.parse(bad)


def test_a_note_opens_only_whole_and_under_a_trusted_key():
    note = sign_note("a\n\nb\n", "log", OTHER, KEY)
    line = note.splitlines(keepends=True)[-1]
    assert b64decode(line.split()[-1]) == OURS.key_id + KEY.sign(b"a\n\nb\n")
    assert open_note(note, [OURS]) == ("a\n\nb\n", OURS)
    longest = "x" * (MAX_NOTE_BYTES - len(line) - 2) + "\n"
    assert open_note(sign_note(longest, "log", KEY), [OURS])[0] == longest
    for bad, reason in (
        (sign_note("x" + longest, "log", KEY), "larger than the limit"),
        (b"\xff" + note, "not UTF-8"),
        (line, "not a signed note"),
        (note[:-1], "not a signed note"),
        (sign_note("a\tb\n", "log", KEY), "not a signed note"),
        (note + line, "repeated"),
        (note + b"x\n", "malformed"),
        (b"x" + note, "does not match"),
        (note.removesuffix(line), "no trusted key"),
        (note.replace(b" log ", b" other "), "no trusted key"),
    ):
        with refused(reason):
            open_note(bad, [OURS])


def test_a_checkpoint_is_an_origin_a_size_and_a_whole_root():
    checkpoint = Checkpoint("log", 7, bytes(32))
    note = checkpoint.sign(KEY)
    assert note == sign_note(f"log\n7\n{ROOT}\n", "log", KEY)
    assert Checkpoint.from_unverified_note(note) == Checkpoint.from_verified_note(note, [OURS]) == checkpoint
    assert Checkpoint.from_unverified_note(note + b"\xff") == checkpoint
    for text in (f"log\n07\n{ROOT}\n", f"log\n7\n{ROOT[:-1]}A\n", f"log\n7\n{ROOT}\n\nmore\n"):
        with refused("not a checkpoint"):
            Checkpoint.from_unverified_note(sign_note(text, "log", KEY))
    with refused("another log"):
        Checkpoint.from_verified_note(sign_note(f"other\n7\n{ROOT}\n", "log", KEY), [OURS])
