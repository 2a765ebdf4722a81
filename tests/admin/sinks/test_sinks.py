"""Sinks through the real command: a real folder, and a stand-in for what only a misbehaving server can show."""

import json
import shutil
import sys

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from bernstein.admin.sinks.address import SinkAddress
from bernstein.errors import UsageError
from tests.support.buckets import KEYS, SECRET, TOKEN, Bucket
from tests.support.forge import first, rewrite
from tests.support.outside import Certificates, CompanyProxy, Echo, Server
from tests.support.project import step
from tests.support.verifiers import both


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sink").mkdir()
    return tmp_path / "sink"


@pytest.fixture
def bucket():
    with Bucket() as server:
        yield server


def against(project, sink, code, *flags):
    return project("audit", "verify", "--against", sink, *flags, code=code).text


def due(project):
    [sink] = project.json("audit", "sink", "list")
    return sink["records_due"], len(sink["runs_due"])


def test_a_run_mirrors_its_checkpoints_and_its_bundle_by_itself(project, folder):
    project("audit", "sink", "add", folder, code=0)
    run = project.run(step("a", "echo private-words; touch a"))
    assert "sink" not in run.err and due(project) == (0, 0)
    [bundle] = folder.glob("*/bundles/*")
    assert bundle.name.startswith(run.summary["run_id"])
    assert project.by_both_verifiers(bundle) == project.by_both_verifiers() == (0, 0)
    assert not list(folder.glob("*/artifacts"))
    [found] = project.json("audit", "verify", "--against", folder)["sinks"]
    assert found["records"] > project.records("run.sealed")[0]["seq"]
    assert len(project.decisions("upload")) == len(project.records("sink.stored")) == found["checkpoints"] + 1


@pytest.mark.slow
def test_checkpoints_reach_the_sink_while_the_run_is_still_going(project, bucket):
    project.patch("import bernstein.admin.background_uploads as it; it.PAUSE_S = 0.01")
    project.env |= KEYS
    project("audit", "sink", "add", bucket.url(), code=0)
    latch = project.latch("go")
    project.plan(step("a", "touch a"), step("b", latch.wait, "touch b", depends_on="a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    landed = project.records("task.landed")[0]["seq"]
    while project.json("audit", "verify", "--against", bucket.url())["sinks"][0]["records"] <= landed:
        assert len(bucket.seen) < 2000
    latch.release()
    assert running.finish().code == 0
    project("replay", code=0)
    assert project.by_both_verifiers() == (0, 0)


def test_text_is_sent_only_when_asked_for_and_never_once_erased(finished, folder):
    finished("audit", "erase", "--task", "bad", code=0)
    finished("audit", "sink", "add", folder, code=0)
    [pushed] = finished.json("audit", "sink", "add", folder, "--with-text")
    sent = {path.name for path in folder.glob("*/artifacts/*")}
    prompts = {one["action"]["task"]: one["action"]["prompt"] for one in finished.decisions("spawn")}
    assert pushed["artifacts"] == len(sent) and prompts["odd"] in sent and prompts["bad"] not in sent
    size = len(finished.records())
    assert "up to date" in finished("audit", "sink", "push", code=0).out and len(finished.records()) == size


@pytest.mark.slow
@pytest.mark.parametrize("forgery", ["rewritten", "cut"])
def test_a_sink_catches_an_operator_who_signed_another_history(finished, folder, forgery):
    finished("audit", "note", "the truth", code=0)
    finished("audit", "sink", "add", folder, code=0)
    public, size = ("--public-key", finished.trust), finished.records("operator.note")[0]["seq"]
    against(finished, folder, 0, *public)
    if forgery == "cut":
        rewrite(finished, lambda records: records.__delitem__(slice(size, None)))
    else:
        rewrite(finished, lambda records: first(records, "operator.note")["details"].update(text="a lie"))
    assert both(finished.trust, finished.audit) == (0, 0)
    assert forgery in against(finished, folder, 1, *public)
    finished("audit", "sink", "push", "--again", code=0)
    against(finished, folder, 1, *public)


@pytest.mark.slow
@pytest.mark.parametrize("service", ["folder", "s3", "gcs"])
def test_a_history_that_was_replaced_by_a_new_log_is_named_and_fails_the_old_trust_file(
    finished, folder, bucket, service
):
    sink, true_log = folder if service == "folder" else bucket.url(service), finished.key_dir.name
    finished.env |= KEYS | {"GOOGLE_BEARER_TOKEN": TOKEN}
    finished("audit", "sink", "add", sink, code=0)
    assert "other log" not in against(finished, sink, 0)
    for place in (".sdd", ".git/bernstein"):
        shutil.rmtree(finished.root / place)
    # The machine would otherwise bring the log back, or refuse to go on without it.
    shutil.rmtree(finished.base / "state")
    finished("audit", "sink", "add", sink, code=0)
    finished("audit", "sink", "push", code=0)
    assert f"1 other log, which this one may have replaced: {true_log}" in against(finished, sink, 0)
    against(finished, sink, 1, "--public-key", finished.trust)


def test_a_sink_that_is_empty_absent_or_another_logs_never_passes(finished, folder):
    assert "an empty sink proves nothing" in against(finished, folder, 1)
    assert "Check that the folder is mounted" in against(finished, folder / "absent", 1)
    finished("audit", "sink", "add", folder, code=0)
    (folder / finished.key_dir.name).rename(folder / ("0" * 32))
    assert "an empty sink proves nothing" in against(finished, folder, 1)


@pytest.mark.slow
def test_copies_that_were_removed_or_altered_fail_and_nothing_is_overwritten(finished, folder, tmp_path):
    finished("audit", "sink", "add", folder, code=0)
    [bundle] = folder.glob("*/bundles/*")
    (bundle.parent / ".DS_Store").write_text("x")
    bundle.unlink()
    assert "no longer holds bundles/" in against(finished, shutil.copytree(folder, tmp_path / "mounted"), 1)
    finished("audit", "sink", "push", "--again", code=0)
    against(finished, folder, 0)
    bundle.unlink()
    bundle.write_text("other")
    assert "was altered" in against(finished, folder, 1)
    assert "nothing is ever overwritten" in finished("audit", "sink", "push", "--again", code=1).err
    assert bundle.read_text() == "other"


@pytest.mark.slow
def test_an_outage_fails_no_run_and_loses_no_upload(project, folder):
    project("audit", "sink", "add", folder, code=0)
    away = folder.rename(folder.with_name("away"))
    assert f"the sink {folder} is behind" in project.run(step("a", "touch a")).err
    assert not folder.exists()
    away.rename(folder)
    shutil.rmtree(project.root / ".sdd/runtime")
    assert "holds no checkpoint from after 1 sealed run" in against(project, folder, 3)
    project.run(step("b", "touch b"))
    assert "2 bundles" in against(project, folder, 0)


@pytest.mark.slow
def test_a_sink_that_never_answers_holds_up_neither_the_run_nor_another_sink(project, bucket, folder):
    project.env |= KEYS
    for sink in (bucket.url(), folder):
        project("audit", "sink", "add", sink, code=0)
    bucket.answering.clear()
    bucket.asked.clear()
    latch = project.latch("go")
    project.plan(step("a", latch.wait, "touch a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    assert bucket.asked.wait(120)
    latch.release()
    done = running.finish()
    assert (done.code, project.files()) == (0, {"a"}) and done.err.count("is behind") == 1
    assert len(project.records("permit.voided")) == 1
    against(project, folder, 0)
    bucket.answering.set()
    project("audit", "sink", "push", code=0)
    assert "1 bundle" in against(project, bucket.url(), 0)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["after:upload", "before:sink.stored", "torn:sink.stored", "after:run.sealed"])
def test_a_crash_loses_no_upload(project, folder, moment):
    project("audit", "sink", "add", folder, code=0)
    project.plan(step("a", "touch a"))
    assert project.crash(moment, "run", "plan.yaml").code == -9
    project("resume", code=0)
    project("audit", "sink", "push", code=0)
    assert "1 bundle " in against(project, folder, 0) and due(project) == (0, 0)
    assert project.by_both_verifiers() == (0, 0)


@pytest.mark.slow
def test_copies_from_before_a_rotation_still_vouch_and_one_damaged_run_holds_back_no_other(finished, folder, tmp_path):
    finished("audit", "sink", "add", folder, code=0)
    finished("keys", "rotate", code=0)
    finished.run(step("more", "touch more"))
    against(finished, folder, 0, "--public-key", finished.trust)
    for card in list(finished.base.rglob(f"blobs/{finished.decisions('spawn')[-1]['action']['card']}")):
        card.unlink()  # From the second copy too, which would bring it back.
    (tmp_path / "second").mkdir()
    [pushed] = finished.json("audit", "sink", "add", tmp_path / "second", code=1)
    assert pushed["bundles"] == 1 and "is missing" in pushed["error"]


@pytest.mark.slow
def test_an_air_gap_reaches_only_a_sink_that_is_named(project, bucket, folder):
    project.env |= KEYS
    for sink in (bucket.url(), folder):
        project("audit", "sink", "add", sink, code=0)
    bucket.seen.clear()
    airgap, named = ("--profile", "airgap"), ("--allow-network", bucket.address)
    assert f"add: --allow-network {bucket.address}" in project.run(step("a", "touch a"), flags=airgap).err
    assert "airgap-sink-named" in project("audit", "sink", "push", *airgap, code=2).err
    assert "airgap-sink-named" in against(project, bucket.url(), 2, *airgap)
    against(project, folder, 0, *airgap)
    assert bucket.seen == []
    denied = next(one for one in project.decisions("upload") if not one["allowed"])
    assert denied["facts"] == {"host": "127.0.0.1", "port": bucket.port, "named": False, "with_text": False}
    project.run(step("b", "touch b"), flags=airgap + named)
    assert "2 bundles" in against(project, bucket.url(), 0, *airgap, *named)


@pytest.mark.slow
def test_an_operators_rule_binds_uploads_by_a_run_and_by_hand(project, folder):
    rule = '@id("no-text") forbid (principal, action == Action::"upload", resource) when { context.with_text };'
    project.write({"own.cedar": rule})
    project.configure(org_policies=["own.cedar"])
    project("audit", "sink", "add", folder, "--with-text", code=0)
    assert "rule no-text" in project.run(step("a", "touch a")).err
    assert "rule no-text" in project("audit", "sink", "push", code=2).err
    assert [path.name for path in folder.glob("*/*")] == ["checkpoints"]


@pytest.mark.slow
def test_credentials_reach_no_record_no_sandbox_and_no_message(project, bucket):
    project.env |= KEYS
    bucket.status = 403
    project.commit({"leaked": f"{SECRET} {TOKEN}"})
    said = project("audit", "sink", "add", bucket.url(), code=1).text + against(project, bucket.url(), 1)
    assert said.count("it answered 403") == 2 and TOKEN in str(bucket.seen[0][2])
    said += project.run(step("a", "env > seen; cat leaked")).text
    for url in (f"s3://id:{SECRET}@bucket?", f"s3://bucket?sig={SECRET}&"):
        said += project("audit", "sink", "add", f"{url}endpoint=http://{bucket.address}", code=2).text
    kept = [*project.audit.rglob("*"), *(project.base / "state").rglob("*"), project.root / "seen"]
    said += "".join(path.read_text(errors="replace") for path in kept if path.is_file())
    assert SECRET not in said and TOKEN not in said


def test_no_variable_and_no_redirect_sends_an_upload_to_another_host(finished, bucket):
    with Bucket() as other:
        elsewhere = f"http://localhost:{other.port}"
        names = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_PROXY_URL", "HTTP_PROXY", "ALL_PROXY")
        finished.env |= KEYS | dict.fromkeys(names, elsewhere)
        finished("audit", "sink", "add", bucket.url(), code=0)
        assert len(bucket.objects) == 2
        bucket.status, bucket.moved_to = 307, elsewhere
        finished("audit", "sink", "push", "--again", code=1)
        assert "answered 307" in against(finished, bucket.url(), 1)
        assert other.seen == []


@pytest.mark.slow
def test_a_sink_is_reached_through_the_operators_proxy_and_certificate_authority(finished, tmp_path):
    certificates = Certificates(tmp_path)
    with Bucket(certificates.server("store.test")) as bucket, Server(CompanyProxy) as proxy:
        proxy.ports, url = {"store.test": bucket.port}, "s3://bucket?endpoint=https://store.test"
        finished.env |= KEYS | {"HTTPS_PROXY": f"http://user:p%40ss@{proxy.address}"}
        assert "certificate is not trusted" in finished("audit", "sink", "add", url, code=1).err
        finished.env["REQUESTS_CA_BUNDLE"] = str(certificates.root)
        finished("audit", "sink", "push", code=0)
        against(finished, url, 0)
        assert finished.decisions("upload")[-1]["action"]["proxy"] == {"host": "127.0.0.1", "port": proxy.port}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["r2", "gcs token", "gcs account"])
def test_r2_and_gcs_write_once_and_verify_against_a_stand_in(finished, bucket, tmp_path, way):
    key, url = rsa.generate_private_key(65537, 2048), bucket.url(way.split()[0])
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    account = {"private_key": pem, "private_key_id": "1", "client_email": "dummy@example.invalid"}
    (tmp_path / "account.json").write_text(json.dumps(account))
    finished.env |= {
        "r2": {"R2_ACCESS_KEY_ID": "dummy-id", "R2_SECRET_ACCESS_KEY": SECRET},
        "gcs token": {"GOOGLE_BEARER_TOKEN": TOKEN},
        "gcs account": {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "account.json")},
    }[way]
    finished("audit", "sink", "add", url, code=0)
    assert "1 bundle" in against(finished, url, 0)
    if way == "gcs account":
        token = bucket.seen[0][2]["authorization"].removeprefix("Bearer ")
        assert jwt.decode(token, key.public_key(), ["RS256"])["iss"] == account["client_email"]
    bucket.objects[min(bucket.objects)] = b"other"
    assert "nothing is ever overwritten" in finished("audit", "sink", "push", "--again", code=1).err


def test_a_server_that_is_no_sink_never_passes(finished):
    finished.env |= KEYS
    with Server(Echo) as server:
        assert "not a listing of versions" in against(
            finished, url := f"s3://bucket?endpoint=http://{server.address}", 1
        )
    assert "no usable reply" in against(finished, url, 1)


@pytest.mark.slow
def test_a_missing_extra_is_named_and_a_folder_needs_none(finished, bucket, folder):
    without = "import sys; sys.modules['obstore'] = None; from bernstein.cli.main import main; main()"
    finished.command, finished.env = [sys.executable, "-P", "-c", without], finished.env | KEYS
    assert "pip install '.[s3]'" in finished("audit", "sink", "add", bucket.url(), code=2).err
    assert "pip install '.[gcs]'" in against(finished, bucket.url("gs"), 2)
    finished("audit", "sink", "add", folder, code=0)


@pytest.mark.slow
def test_only_the_operator_names_a_sink_and_removing_it_is_logged(finished, folder):
    assert "inside the repository" in finished("audit", "sink", "add", ".sdd", code=2).err
    finished("audit", "sink", "add", folder, code=0)
    finished("audit", "sink", "remove", "../sink/", code=0)
    assert finished.decisions("remove_sink")[0]["action"]["sink"]["url"] == str(folder)
    sent = len(finished.decisions("upload"))
    finished.configure(sinks=[str(folder)], storage={"sink": str(folder)})
    finished.run(step("more", "touch more"), code=None)
    assert len(finished.decisions("upload")) == sent


@pytest.mark.parametrize("service", ["s3", "r2", "gcs", "azure"])
def test_without_credentials_no_client_is_made(service, monkeypatch):
    from bernstein.admin.sinks import bucket

    monkeypatch.setattr("os.environ", {})
    for name in ("S3Store", "GCSStore", "AzureStore"):
        monkeypatch.setattr(bucket, name, lambda *_, **__: pytest.fail("obstore would look for credentials itself"))
    with pytest.raises(UsageError, match="in the environment"):
        bucket.BucketStore(SinkAddress(service, "", "bucket", "http://127.0.0.1:9", account="a"))


@pytest.mark.parametrize(
    ("typed", "url", "host"),
    [
        (" S3://logs//a/b/ ", "s3://logs/a/b?region=eu-west-1", "logs.s3.eu-west-1.amazonaws.com"),
        ("s3://a.b?region=us-west-2", "s3://a.b?region=us-west-2", "s3.us-west-2.amazonaws.com"),
        ("r2://logs?account=abc", "r2://logs?account=abc", "abc.r2.cloudflarestorage.com"),
        ("gs://logs/a", "gcs://logs/a", "storage.googleapis.com"),
        ("az://logs?account=acme", "azure://logs?account=acme", "acme.blob.core.windows.net"),
        ("file:///mnt/a%20b/", "/mnt/a b", ""),
    ],
)
def test_a_sinks_url_says_in_full_where_it_is(typed, url, host, monkeypatch):
    monkeypatch.setattr("os.environ", {"AWS_REGION": "eu-west-1"})
    address = SinkAddress.parse(typed, typed=True)
    monkeypatch.setattr("os.environ", {"AWS_REGION": "ap-east-1", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"})
    assert (address.url, address.upload_action().host, SinkAddress.parse(url)) == (url, host, address)


@pytest.mark.parametrize(
    "typed",
    [
        "", "s3://", "s3:/logs", "ftp://logs", "s3://logs/../a", "s3://logs/a b", "r2://logs", "azure://logs", "/a\nb",
        "s3://logs?region=a.example/", "s3://logs?endpoint=store", "s3://logs?endpoint=http://a:b@store",
        "s3://logs?endpoint=http://store:99999", "s3://logs?endpoint=http://store/?sig=1",
    ],
)  # fmt: skip
def test_a_malformed_sink_is_refused(typed):
    with pytest.raises(UsageError):
        SinkAddress.parse(typed)
