"""The real Vault, and a stand-in for the replies that the real one never gives."""

import json
from base64 import b64decode, b64encode

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from bernstein.identity.signers.device_key import DeviceKey
from bernstein.identity.signers.protocol import DeviceError
from tests.support import verifiers
from tests.support.devices import VAULT_TOKEN, Vault, import_key
from tests.support.outside import Handler, Server
from tests.support.project import step


@pytest.fixture
def vault(project):
    with Vault(project) as server:
        yield server


@pytest.mark.vault
def test_runs_need_only_leave_to_sign_and_outlast_a_rotation_and_a_sealing_in_vault(project, vault):
    trust = import_key(project, vault.address())
    vault("policy", "write", "sign", "-", stdin='path "team/transit/sign/evidence" { capabilities = ["update"] }')
    token = vault("token", "create", "-policy=sign")["auth"]["client_token"]
    project.env["VAULT_TOKEN"] = token
    project.run(step("a", "env > a"))
    assert "VAULT" not in project.read("a")
    vault("write", "-f", "team/transit/keys/evidence/rotate")

    del project.env["VAULT_TOKEN"]
    (project.base / "home/.vault-token").write_text(token)
    latch = project.latch("go")
    project.plan(step("b", latch.wait, "echo b > b"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    vault("operator", "seal")
    latch.release()
    assert (running.finish().code, project.files()) == (0, {"a", "b"})

    assert "Vault is sealed" in project.run(step("c", "echo c > c"), code=2).err
    assert len(project.decisions("start_run")) == 2
    assert verifiers.both(trust, project.audit) == (0, 0)
    files = [path for folder in (project.root, project.base / "state") for path in folder.rglob("*") if path.is_file()]
    assert not [path for path in files if token.encode() in path.read_bytes()]


@pytest.mark.vault
def test_a_vault_that_cannot_sign_is_refused_by_name(project, vault):
    def refusal(key="evidence"):
        return " ".join(project("keys", "rotate", "--signer", vault.address(key), code=2).err.split())

    vault("write", "team/transit/keys/p256", "type=ecdsa-p256")
    vault("write", "team/transit/keys/derived", "type=ed25519", "derived=true")
    assert "type is ecdsa-p256" in refusal("p256")
    assert "type is derived" in refusal("derived")
    assert "answered 404" in refusal("missing")
    assert "no version 2" in refusal("evidence?version=2")
    project.env["VAULT_TOKEN"] = "dummy-expired"
    assert "permission denied" in refusal()
    del project.env["VAULT_CACERT"]
    assert "CERTIFICATE_VERIFY_FAILED" in refusal()
    vault.server.kill()
    vault.server.wait()
    assert "cannot be reached" in refusal()


class Transit(Handler):
    def do_GET(self):
        public = b64encode(self.server.key.public_key().public_bytes_raw()).decode()
        self.reply({"type": "ed25519", "derived": False, "latest_version": 3, "keys": {"3": {"public_key": public}}})

    def do_POST(self):
        signature = self.server.signing_key.sign(b64decode(json.loads(self.body())["input"]))
        self.reply({"signature": f"vault:v3:{b64encode(signature).decode()}"})

    def reply(self, data):
        self.server.seen.append((self.path, self.headers["x-vault-token"], self.headers["x-vault-namespace"]))
        self.answer(*self.server.fault or (200, json.dumps({"data": data}).encode()))


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    for name in ("BERNSTEIN_VAULT_TOKEN_FILE", "VAULT_CACERT", "VAULT_CAPATH", "VAULT_CLIENT_CERT"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"HOME": str(tmp_path), "VAULT_TOKEN": VAULT_TOKEN, "VAULT_NAMESPACE": "team"}.items():
        monkeypatch.setenv(name, value)
    with Server(Transit) as server:
        server.key = server.signing_key = Ed25519PrivateKey.generate()
        server.fault, server.signer = None, f"vault:http://{server.address}/transit/key"
        yield server


def test_the_address_is_pinned_to_a_version_and_another_keys_signature_is_refused(stand_in):
    key = DeviceKey.find(stand_in.signer)
    assert (key.address, key.public_key()) == (f"{stand_in.signer}?version=3", stand_in.key.public_key())
    assert stand_in.seen[-1] == ("/v1/transit/sign/key", VAULT_TOKEN, "team")
    stand_in.signing_key = Ed25519PrivateKey.generate()
    with pytest.raises(DeviceError, match="signed with another key"):
        key.sign(b"text")


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ((200, b"<html>"), "answered 200"),
        ((200, b'{"data": []}'), "not that of Vault's transit engine"),
        ((307, b""), "answered 307"),
        ((403, json.dumps({"errors": [f"bad {VAULT_TOKEN}"]}).encode()), r"bad \[token\]"),
    ],
)
def test_an_odd_reply_is_refused_and_never_shows_the_token(stand_in, fault, said):
    stand_in.fault = fault
    with pytest.raises(DeviceError, match=said):
        DeviceKey.find(stand_in.signer)


def test_an_address_with_a_secret_is_refused_without_being_shown(stand_in):
    for address in (f"{stand_in.signer}?token={VAULT_TOKEN}", stand_in.signer.replace("//", f"//me:{VAULT_TOKEN}@")):
        with pytest.raises(DeviceError, match=r"^the signer vault: this is not the address"):
            DeviceKey.find(address)
    assert not stand_in.seen


@pytest.mark.slow
def test_an_air_gapped_run_contacts_vault_only_if_the_command_line_names_it(project, stand_in):
    project.env["VAULT_TOKEN"] = VAULT_TOKEN
    import_key(project, stand_in.signer)
    stand_in.seen.clear()
    refused = project.run(step("a", "echo a > a"), flags=("--profile", "airgap"), code=2)
    assert f"--allow-network {stand_in.address}" in " ".join(refused.err.split())
    assert not stand_in.seen
    project.run(flags=("--profile", "airgap", "--allow-network", stand_in.address))
