"""Everything that signs works with a signer that exposes no private key, and gives the same bytes."""

import inspect

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt import api_jws

from bernstein.crypto import dsse, jws
from bernstein.crypto.note import Checkpoint, sign_note
from tests.support.project import step

KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))


class OpaqueSigner:
    """Stands in for a hardware key: it has the protocol's two methods and nothing else."""

    __slots__ = ("public_key", "sign")

    def __init__(self, key):
        self.public_key = lambda: key.public_key()
        self.sign = lambda data: key.sign(data)


@pytest.mark.parametrize(
    "sign",
    [
        lambda signer: Checkpoint("log", 1, bytes(32)).sign(signer),
        lambda signer: sign_note("text\n", "log", signer),
        lambda signer: dsse.envelope("type", b"payload", signer, "id"),
        lambda signer: jws.sign_detached(b"payload", signer, {"kid": "id"}),
    ],
)
def test_each_format_is_the_same_from_an_opaque_signer(sign):
    assert sign(OpaqueSigner(KEY)) == sign(KEY)


@pytest.mark.parametrize("typ", ["JOSE", "agent-card+jws", "é"])
def test_a_detached_jws_is_byte_for_byte_that_of_pyjwt(typ):
    header = {"typ": typ, "kid": "id"}
    protected, _, signature = api_jws.encode(b"payload", KEY, "EdDSA", headers=header).split(".")
    assert jws.sign_detached(b"payload", OpaqueSigner(KEY), header) == f"{protected}..{signature}"


LOAD_OPAQUE_KEYS = """
from dataclasses import replace
from bernstein.identity.keyring import Keyring

def load(*args, load_files=Keyring.load):
    keys = load_files(*args)
    return replace(keys, checkpoint=OpaqueSigner(keys.checkpoint), card=OpaqueSigner(keys.card))

Keyring.load = staticmethod(load)
"""


@pytest.mark.slow
def test_a_run_a_rotation_and_a_bundle_need_no_private_key(project):
    project.patch(inspect.getsource(OpaqueSigner) + LOAD_OPAQUE_KEYS)
    project.run(step("a", "echo a > a.txt"))
    project("keys", "rotate", code=0)
    project("audit", "export", "-o", bundle := project.base / "bundle", code=0)
    assert project.by_both_verifiers() == project.by_both_verifiers(bundle) == (0, 0)
