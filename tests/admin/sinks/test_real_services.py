"""The real MinIO, with object lock, and the real Azurite, as `make test-sinks` installs them."""

import hashlib
import hmac
import shutil
import socket
import subprocess
import time
from base64 import b64decode, b64encode
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, urlencode

import httpx2
import pytest

from bernstein.admin.sinks import versions
from bernstein.admin.sinks.address import SinkAddress
from bernstein.admin.sinks.backups import in_parallel
from bernstein.admin.sinks.copies import SinkConnection
from bernstein.admin.sinks.credentials import AccessKey
from tests.support.forge import first, rewrite
from tests.support.machines import contents, new_machine
from tests.support.project import step

pytestmark = pytest.mark.sinks

INSTALLED = Path(__file__).parents[3] / ".sinks"
KEY = AccessKey("dummy-id", "dummy-secret-key-0123456789", "")
AZURE_KEY = b64encode(b"dummy-account-key-0123456789").decode()
LOCK = b"""<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled>
<Rule><DefaultRetention><Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule></ObjectLockConfiguration>"""


class Service:
    def __init__(self, home):
        self.home = home
        home.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.endpoint = f"http://127.0.0.1:{self.port}"

    @contextmanager
    def started(self, *command, **env):
        with (self.home / "output").open("wb") as output:
            process = subprocess.Popen(
                command, cwd=self.home, env={"HOME": str(self.home), **env}, stdout=output, stderr=output
            )
        try:
            deadline = time.monotonic() + 120
            while not self._is_ready():
                assert process.poll() is None and time.monotonic() < deadline, (self.home / "output").read_text()
                time.sleep(0.1)
            yield
        finally:
            process.kill()
            process.wait()

    def _is_ready(self):
        try:
            return httpx2.get(f"{self.endpoint}/minio/health/cluster", trust_env=False).status_code < 500
        except httpx2.HTTPError:
            return False


class MinIO(Service):
    def __init__(self, home):
        super().__init__(home)
        self.env = {"AWS_ACCESS_KEY_ID": KEY.id, "AWS_SECRET_ACCESS_KEY": KEY.secret}
        self.url = f"s3://evidence/team=a?endpoint={self.endpoint}"

    def up(self):
        quiet = {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}
        command = (INSTALLED / "minio/bin/minio", "server", "data", "--address", f"127.0.0.1:{self.port}")
        return self.started(*command, MINIO_ROOT_USER=KEY.id, MINIO_ROOT_PASSWORD=KEY.secret, **quiet)

    def ask(self, method, path, body=b""):
        url, digest = f"{self.endpoint}/evidence{path}", b64encode(hashlib.md5(body).digest()).decode()
        headers = versions.sigv4_headers(method, url, "us-east-1", KEY, body) | {"content-md5": digest}
        headers |= {} if path else {"x-amz-bucket-object-lock-enabled": "true"}
        return httpx2.request(method, url, headers=headers, content=body, trust_env=False)

    def make(self):
        self.ask("PUT", "").raise_for_status()
        self.ask("PUT", "?object-lock=", LOCK).raise_for_status()


class Azurite(Service):
    def __init__(self, home):
        super().__init__(home)
        self.env = {"AZURE_STORAGE_ACCOUNT_KEY": AZURE_KEY}
        self.url = f"azure://evidence/team=a?account=acme&endpoint={self.endpoint}/acme"

    def up(self):
        command = (shutil.which("node"), INSTALLED / "node_modules/.bin/azurite-blob", "--blobPort", str(self.port))
        flags = ("--blobHost", "127.0.0.1", "--disableTelemetry", "--skipApiVersionCheck", "--silent")
        return self.started(*command, *flags, AZURITE_ACCOUNTS=f"acme:{AZURE_KEY}")

    def make(self):
        grant = {"sp": "rwlc", "ss": "b", "srt": "sco", "st": "", "se": "2099-01-01T00:00:00Z", "sip": "", "spr": ""}
        grant |= {"sv": "2020-12-06", "ses": ""}
        signature = hmac.digest(b64decode(AZURE_KEY), "\n".join(["acme", *grant.values(), ""]).encode(), "sha256")
        self.sas = urlencode({name: value for name, value in grant.items() if value} | {"sig": b64encode(signature)})
        httpx2.put(f"{self.endpoint}/acme/evidence?restype=container&{self.sas}", trust_env=False).raise_for_status()


def tell_a_lie(project):
    rewrite(project, lambda records: first(records, "operator.note")["details"].update(text="a lie"))
    project("audit", "verify", code=0)


def begun_again(project, verify):
    """The other logs that the sink is seen to hold, once the operator has thrown this one away."""
    (project.base / "hidden.git").rename(project.root / ".git")
    # The machine would otherwise bring the log back, or refuse to go on without it.
    for folder in (project.root / ".sdd", project.root / ".git/bernstein", project.base / "state"):
        shutil.rmtree(folder)
    project("audit", "sink", "add", verify[-1], code=0)
    project("audit", "sink", "push", code=0)
    return project.json(*verify)["sinks"][0]["other_logs"]


@pytest.mark.parametrize("kind", [MinIO, Azurite])
def test_a_run_is_mirrored_once_and_a_rewritten_history_is_caught(project, tmp_path, kind):
    service = kind(tmp_path / "service")
    project.env |= service.env
    verify = ("audit", "verify", "--against", service.url)
    with service.up():
        assert "answered 404" in project("audit", "sink", "add", service.url, "--with-text", code=1).err
        service.make()
        assert "empty sink" in project(*verify, code=1).err
        project("audit", "note", "the truth", code=0)
        assert "behind" not in project.run(step("a", "touch a")).err
        true_log = project.key_dir.name
        [before] = project.json(*verify)["sinks"]
        assert before["bundles"] == 1 and before["artifacts"]
        project("audit", "sink", "push", "--again", code=0)
        [after] = project.json(*verify)["sinks"]
        assert (after["bundles"], after["artifacts"]) == (1, before["artifacts"])
        if kind is Azurite:
            del project.env["AZURE_STORAGE_ACCOUNT_KEY"]
            project.env["AZURE_STORAGE_CONNECTION_STRING"] = f"AccountName=acme;SharedAccessSignature={service.sas}"
            project("audit", "sink", "push", "--again", code=0)
        tell_a_lie(project)
        assert "rewritten" in project(*verify, code=1).err
        assert begun_again(project, verify) == [true_log]
        project.env |= dict.fromkeys(service.env, b64encode(b"wrong-key").decode())
        assert "answered 403" in project(*verify, code=1).err
    assert "no usable reply" in project(*verify, code=1).err


def test_an_outage_loses_nothing_and_object_lock_defeats_an_operator_who_deletes(project, tmp_path, monkeypatch):
    minio = MinIO(tmp_path / "service")
    project.env |= minio.env
    monkeypatch.setattr("os.environ", minio.env)
    verify = ("audit", "verify", "--against", minio.url)
    project("audit", "note", "the truth", code=0)
    with minio.up():
        minio.make()
        project("audit", "sink", "add", minio.url, code=0)
    assert "is behind" in project.run(step("a", "touch a")).err
    with minio.up():
        project(*verify, code=3)
        project("audit", "sink", "push", code=0)
        monkeypatch.setattr(versions, "PAGE_SIZE", 2)
        held = list(versions.list_versions(SinkAddress.parse(minio.url), "team=a/"))
        assert len(held) == 3
        assert {one.version for one in held} == {one["details"]["version"] for one in project.records("sink.stored")}
        for entry in held:
            assert "WORM" in minio.ask("DELETE", f"/{quote(entry.name)}?versionId={entry.version}").text
            minio.ask("DELETE", f"/{quote(entry.name)}").raise_for_status()
        assert "<Key>" not in minio.ask("GET", "?list-type=2").text
        assert project.json(*verify)["sinks"][0]["hidden"] == 3
        tell_a_lie(project)
        project("audit", "sink", "push", "--again", code=0)
        assert "rewritten" in project(*verify, code=1).err
        for entry in versions.list_versions(SinkAddress.parse(minio.url), "team=a/"):
            minio.ask("DELETE", f"/{quote(entry.name)}").raise_for_status()
        true_log = project.key_dir.name
        assert begun_again(project, verify) == [true_log]


@pytest.mark.parametrize("kind", ["locked", "versioned", "azure"])
def test_a_backup_is_restored_through_many_pages_and_erasure_reaches_it(project, tmp_path, monkeypatch, kind):
    service = (Azurite if kind == "azure" else MinIO)(tmp_path / "service")
    project.env |= service.env
    monkeypatch.setattr("os.environ", service.env)
    project.run(step("a", "echo account-4417; touch a"))
    with service.up():
        if kind == "versioned":
            service.ask("PUT", "").raise_for_status()  # with object lock, and so versions, but no retention
        else:
            service.make()
        objects, log = SinkConnection(SinkAddress.parse(service.url), "").objects, project.key_dir.name
        if kind != "locked":
            names = [name for n in range(1010) for name in (f"{n:032}/aside/x", f"{log}/aside/{n}")]
            in_parallel(lambda name: objects.create(name, b"x"), names)
        project("audit", "backup", service.url, "--with-text", code=0)
        erasure = project.json("audit", "erase", "--task", "a")
        texts = [objects.get(entry, 2**20) for entry in objects.entries(log) if "/artifacts/" in entry.name]
        assert any(b"account-4417" in text for text in texts) == (kind == "locked") == (not erasure["sinks"])
        machine = new_machine(project)
        restored = machine.json("audit", "restore", service.url, "--public-key", machine.trust)
    assert len(restored["other_logs"]) == (0 if kind == "locked" else 1010)
    assert contents(machine.audit) == contents(project.audit)
