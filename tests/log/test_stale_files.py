"""A file beside the log that is behind it, or that a stolen key vouches for, changes nothing that the log says."""

import asyncio
import json

import pytest

from bernstein.admin import key_rotation
from bernstein.crypto.canonical import hmac_sha256
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import EvidenceError
from bernstein.evidence.records.events import Note
from bernstein.log.follower import LogFollower
from bernstein.log.store import Store
from tests.support.project import step


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("BERNSTEIN_KEY_DIR", str(tmp_path / "keys"))
    return Store(tmp_path)


def test_a_follower_misses_no_record_when_the_checkpoint_is_behind_its_copy(store):
    log, own, seen = store.writer(), store.audit / "checkpoint", []
    behind = own.read_bytes()
    log.append(None, "test", [Note(text="acknowledged")])
    own.write_bytes(behind)
    follower = LogFollower(store, store.own_trust_root(), lambda *_: True)
    follower.read_new(seen.append)
    assert [record.seq for record in seen] == [0, 1]
    assert not follower.has_new_records()
    store.writer()
    follower.read_new(seen.append)
    assert [record.event.TYPE for record in seen[2:]] == ["log.recovered"]
    own.write_bytes(behind)
    with pytest.raises(EvidenceError, match="not what its checkpoint signed"):
        follower.read_new(seen.append)


def test_a_follower_does_not_take_a_new_log_for_a_checkpoint_that_is_behind(store):
    store.writer().append(None, "test", [Note(text="old")])
    follower = LogFollower(store, store.own_trust_root(), lambda *_: True)
    follower.read_new(lambda _: None)
    store.writer(new_log=True)
    with pytest.raises(EvidenceError, match="not what its checkpoint signed"):
        follower.read_new(lambda _: None)


def test_a_revoked_key_cannot_make_a_writer_forget_its_revocation(store):
    log, cache = store.writer(), store.runtime / "log-tail"
    stolen = log.keys
    asyncio.run(key_rotation.revoke(OperatorGate(log), stolen.verifier.key_id_hex, 0, "stolen", []))
    *end, key_lines = json.loads(cache.read_bytes()[64:])
    body = json.dumps([*end, key_lines[:-1]]).encode()
    cache.write_bytes(hmac_sha256(stolen.chain, body).encode() + body)
    assert store.writer().key_history.generations[0].revoked_from == 0


@pytest.mark.slow
def test_a_run_that_only_a_revoked_key_vouches_for_is_not_resumed(project):
    latch = project.latch("agent")
    project.plan(step("a", f"[ -e {latch.path} ] && {latch.wait}", "echo a > a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    running.process.kill()
    running.finish()
    latch.abandon()
    latch.path.unlink()
    project("keys", "revoke", project.json("keys", "list")[0]["id"], "--from", "0", code=0)
    assert "has been revoked for that time" in project("resume", "--headless", code=2).err
    assert not project.decisions("resume_run")
    project.run()
    assert project.files() == {"a"}
