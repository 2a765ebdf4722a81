import pytest

from tests.support.authority import Authority
from tests.support.forge import first, rewrite
from tests.support.project import step
from tests.support.verifiers import both


def holders(project, text):
    return [path for path in (project.root / ".sdd").rglob("*") if path.is_file() and text in path.read_bytes()]


def test_erased_text_is_gone_and_everything_still_verifies(finished, tmp_path):
    finished.configure(max_retries=1)
    finished.run(step("private", "echo card-number-4111", '[ "$RETRY" ] && touch private'))
    [row] = finished.json("lineage", "show")
    assert finished.json("audit", "erase", row["prompt_sha256"][:12], "--reason", "on request")["erased"] == [
        row["prompt_sha256"]
    ]
    assert finished.decisions("erase")[0]["action"]["reason"] == "on request"
    assert finished.output("private", "prompt") == "[erased]"
    assert holders(finished, b"number-4111")
    finished("audit", "erase", "--task", "private", code=0)
    assert not holders(finished, b"number-4111")
    finished.verify()
    finished("replay", code=0)
    finished("audit", "export", "--with-text", "-o", tmp_path / "bundle", code=0)
    assert both(finished.trust, finished.audit) == both(finished.trust, tmp_path / "bundle") == (0, 0)


def test_text_that_vanishes_without_a_record_fails(finished):
    for copy in (finished.audit, *finished.base.glob("state/bernstein/checkouts/*/logs/*")):
        (copy / "blobs" / finished.decisions("spawn")[0]["action"]["prompt"]).unlink()
    assert "no erasure of it is logged" in finished("audit", "verify", code=1).err
    finished("lineage", "verify", "latest", code=1)
    assert both(finished.trust, finished.audit) == (1, 1)


def test_what_replay_needs_cannot_be_erased(finished):
    start, spawn = finished.decisions("start_run")[0], finished.decisions("spawn")[0]
    for digest in (start["policy"], start["action"]["spec"], spawn["action"]["card"]):
        assert "cannot be erased" in finished("audit", "erase", digest, code=2).err
    assert "no blob begins" in finished("audit", "erase", "../checkpoint", code=2).err
    finished("audit", "verify", code=0)


@pytest.fixture
def authority(tmp_path):
    with Authority(tmp_path / "authority") as server:
        yield server


def test_a_timestamp_verifies_with_us_and_with_openssl_and_only_under_its_own_root(finished, authority, tmp_path):
    stamp = finished.json("audit", "timestamp", "--tsa", authority.url, "--tsa-ca", authority.root)
    [record] = finished.records("log.timestamped")
    assert (stamp["records"], stamp["trusted"]) == (record["seq"], True)
    note, token = (finished.audit / "blobs" / record["details"][name] for name in ("checkpoint", "token"))
    assert b"OK" in authority.openssl(f"ts -verify -data {note} -in {token} -CAfile root.pem")
    public = ("audit", "verify", "--public-key", finished.trust)
    assert finished.json(*public, "--tsa-ca", authority.root)["timestamps"] == [stamp]
    assert "--tsa-ca" in finished(*public, code=0).out
    with Authority(tmp_path / "other") as other:
        assert "timestamp does not verify" in finished(*public, "--tsa-ca", other.root, code=1).err
    rewrite(finished, lambda records: first(records, "run.started").update(timestamp=records[0]["timestamp"]))
    assert "covers a different history" in finished(*public, code=1).err


def test_a_reply_that_is_not_for_this_request_is_not_recorded(finished, authority):
    finished("audit", "timestamp", "--tsa", authority.url, code=0)
    earlier = (finished.audit / "blobs" / finished.records("log.timestamped")[0]["details"]["token"]).read_bytes()
    for authority.canned in (earlier, b"<html>Sign in</html>"):
        assert "timestamp does not verify" in finished("audit", "timestamp", "--tsa", authority.url, code=1).err
    assert "not a URL" in finished("audit", "timestamp", "--tsa", "nonsense", code=2).err
    assert len(finished.json("audit", "verify")["timestamps"]) == 1
