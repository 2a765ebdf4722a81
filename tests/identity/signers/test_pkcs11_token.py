"""The real SoftHSM."""

import pytest

from tests.support import verifiers
from tests.support.devices import PIN, SoftHsm, import_key
from tests.support.project import step


@pytest.fixture
def token(project, monkeypatch):
    return SoftHsm(project, monkeypatch)


@pytest.mark.slow
def test_a_run_verifies_under_the_tokens_key_and_the_pin_reaches_no_file_or_sandbox(project, token):
    trust = import_key(project, token.address())
    project.run(step("a", "env > a"))
    assert "PKCS11" not in project.read("a")
    files = [path for folder in (project.root, project.base / "state") for path in folder.rglob("*") if path.is_file()]
    assert not [path for path in files if PIN.encode() in path.read_bytes()]

    (pin_file := project.base / "shared/pin").write_text(project.env.pop("BERNSTEIN_PKCS11_PIN") + "\r\n")
    project.env["BERNSTEIN_PKCS11_PIN_FILE"] = str(pin_file)
    assert "--mount" in project.run(flags=("--mount", pin_file.parent), code=2).err
    project("keys", "rotate", "--signer", token.address("asks-again"), code=0)

    next(token.tokens.iterdir()).rename(project.base / "unplugged")
    assert "no such token is present" in project.run(code=2).err
    assert len(project.decisions("start_run")) == 1
    assert verifiers.both(trust, project.audit) == (0, 0)


def test_a_token_that_cannot_sign_is_refused_by_name(project, token):
    def refusal(address):
        error = project("keys", "generate", "key", "--signer", address, code=2).err
        assert PIN not in error
        return " ".join(error.split())

    assert "type is EC," in refusal(token.address("p256"))
    assert "another curve" in refusal(token.address("ed448"))
    assert "has no public keys of that name" in refusal(token.address("missing"))
    assert "cannot give the PIN" in refusal(f"{token.address()}&pin-value={PIN}")
    assert '"slot-id" is not supported' in refusal(token.address("evidence;slot-id=1"))
    assert "module-path" in refusal("pkcs11:object=evidence")
    assert "library does not start" in refusal(token.address() + ".missing")
    project.env["BERNSTEIN_PKCS11_PIN"] = "wrong-pin"
    assert "the PIN is wrong" in refusal(token.address())
    del project.env["BERNSTEIN_PKCS11_PIN"]
    assert "needs a PIN" in refusal(token.address())
    project.patch("import sys; sys.modules['pkcs11'] = None")
    assert "pip install '.[pkcs11]'" in refusal(token.address())
