"""The real ssh-agent, SoftHSM and Vault, each started for one test with keys of its own."""

import json
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.signing import ssh_agent, tool

PIN, VAULT_TOKEN = "dummy-pin-4711", "dummy-vault-token-0123456789"
VAULT = Path(__file__).parents[2] / ".vault/bin/vault"
_SIGN_REQUEST, _FAILURE = 13, b"\0\0\0\1\5"


def import_key(project, address):
    """Begin the log under the device's key, as CI does. Return the trust file."""
    key_file, trust = project.base / "device.key", project.base / "device-trust.json"
    trust.write_text(project("keys", "generate", key_file, "--signer", address, code=0).out)
    with key_file.open() as stdin, project.popen("keys", "import", stdin=stdin, stdout=subprocess.DEVNULL) as process:
        assert process.wait() == 0
    return trust


class _Relay(socketserver.StreamRequestHandler):
    def handle(self):
        with socket.socket(socket.AF_UNIX) as agent, agent.makefile("rb") as replies:
            agent.connect(self.server.agent_socket)
            while request := _message(self.rfile):
                if request[4] == _SIGN_REQUEST and not self.server.on_signature():
                    self.wfile.write(_FAILURE)
                else:
                    agent.sendall(request)
                    self.wfile.write(_message(replies))


def _message(source):
    header = source.read(4)
    return header + source.read(int.from_bytes(header))


class CountingAgent(socketserver.ThreadingUnixStreamServer):
    """Stands before a real agent. It counts signatures, and refuses those past `limit`, as a person might."""

    daemon_threads = True

    def __init__(self, path, agent_socket):
        super().__init__(path, _Relay)
        self.agent_socket, self.signatures, self.limit = agent_socket, 0, None
        self.before_signing = lambda: None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def on_signature(self):
        self.signatures += 1
        self.before_signing()
        return self.limit is None or self.signatures <= self.limit

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def add_ssh_key(project, name, kind="ed25519"):
    """Return the address of a new key in the agent."""
    tool(project, "ssh-keygen", "-q", "-t", kind, "-N", "", "-f", key := project.base / name)
    tool(project, "ssh-add", key)
    key.unlink()
    return f"ssh-agent:{key}.pub"


@contextmanager
def counting_agent(project):
    tool(project, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key := project.base / "in-agent")
    with (
        ssh_agent(project, key),
        tempfile.TemporaryDirectory() as folder,
        CountingAgent(f"{folder}/agent", project.env["SSH_AUTH_SOCK"]) as agent,
    ):
        key.unlink()
        project.env["SSH_AUTH_SOCK"] = agent.server_address
        yield agent


class SoftHsm:
    """A token named `team` with the Ed25519 key `evidence`, and two keys of other types."""

    def __init__(self, project, monkeypatch):
        import pkcs11
        from pkcs11 import Attribute, KeyType, Mechanism

        modules = [*Path("/usr").glob("lib*/softhsm/libsofthsm2.so"), *Path("/usr").glob("lib*/pkcs11/libsofthsm2.so")]
        if not modules:
            pytest.skip("SoftHSM is not installed. Run: sh scripts/set-up.sh softhsm")
        self.module, self.tokens = str(modules[0]), project.base / "tokens"
        self.tokens.mkdir()
        (settings := project.base / "softhsm2.conf").write_text(f"directories.tokendir = {self.tokens}\n")
        project.env |= {"SOFTHSM2_CONF": str(settings), "BERNSTEIN_PKCS11_PIN": PIN}
        monkeypatch.setenv("SOFTHSM2_CONF", str(settings))
        create = ("--init-token", "--free", "--label", "team", "--pin", PIN, "--so-pin", "dummy-officer")
        tool(project, shutil.which("softhsm2-util"), *create)
        library = pkcs11.lib(self.module)
        with library.get_token(token_label="team").open(rw=True, user_pin=PIN) as session:
            edwards = (KeyType.EC_EDWARDS, Mechanism.EC_EDWARDS_KEY_PAIR_GEN)
            for label, curve, (kind, mechanism) in (
                ("evidence", "06032b6570", edwards),
                ("asks-again", "06032b6570", edwards),
                ("ed448", "06032b6571", edwards),
                ("p256", "06082a8648ce3d030107", (KeyType.EC, Mechanism.EC_KEY_PAIR_GEN)),
            ):
                domain = session.create_domain_parameters(kind, {Attribute.EC_PARAMS: bytes.fromhex(curve)}, local=True)
                private = {Attribute.ALWAYS_AUTHENTICATE: label == "asks-again"}
                domain.generate_keypair(label=label, store=True, mechanism=mechanism, private_template=private)
        library.finalize()

    def address(self, key="evidence", token="team"):
        return f"pkcs11:token={token};object={key}?module-path={self.module}"


class Vault(ExitStack):
    """A development server with TLS, and the Ed25519 transit key `evidence`."""

    def __init__(self, project):
        super().__init__()
        (folder := project.base / "vault").mkdir()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.url = f"https://127.0.0.1:{free.getsockname()[1]}"
        flags = ["-dev-tls", f"-dev-tls-cert-dir={folder}", "-dev-no-store-token"]
        env = {
            "HOME": str(folder),
            "VAULT_DEV_ROOT_TOKEN_ID": VAULT_TOKEN,
            "VAULT_DEV_LISTEN_ADDRESS": self.url.removeprefix("https://"),
        }
        self.server = self.enter_context(
            subprocess.Popen([VAULT, "server", *flags], env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        )
        self.callback(self.server.kill)
        assert any(b"Root Token:" in line for line in self.server.stdout), "Vault did not start"
        project.env |= {"VAULT_TOKEN": VAULT_TOKEN, "VAULT_CACERT": str(folder / "vault-ca.pem")}
        self._env = {**project.env, "VAULT_ADDR": self.url, "VAULT_FORMAT": "json"}
        self("secrets", "enable", "-path=team/transit", "transit")
        self("write", "team/transit/keys/evidence", "type=ed25519")

    def __call__(self, *args, stdin=""):
        done = subprocess.run([VAULT, *args], env=self._env, input=stdin, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if done.stdout.startswith("{") else None

    def address(self, key="evidence"):
        return f"vault:{self.url}/team/transit/{key}"
