import shutil
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from bernstein.errors import EvidenceError, UsageError
from bernstein.evidence.records.events import LogRecovered
from bernstein.identity.keyring import kept_checkpoint, key_dir
from bernstein.log import reader, writer
from bernstein.log.chain import LogWalk
from bernstein.log.store import Store

EVENT = LogRecovered(file="f", adopted=0, torn=None)
APPEND = """
from pathlib import Path
from bernstein.log.store import Store
from bernstein.evidence.records.events import LogRecovered
writer = Store(Path.cwd()).writer()
for _ in range(40):
    writer.append(None, "test", [LogRecovered(file="f", adopted=0, torn=None)])
"""


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("BERNSTEIN_KEY_DIR", str(tmp_path / "keys"))
    return Store(tmp_path)


def records(store):
    found, proof = reader.read(store.audit, store.own_trust_root(), lambda *_: True)
    assert proof.unproved is None
    return found


def day(store):
    return max(store.audit.glob("*.jsonl"))


@pytest.mark.slow
def test_four_processes_keep_one_chain_that_verifies_while_they_write(store):
    environment = {"BERNSTEIN_KEY_DIR": str(store.root / "keys")}
    processes = [subprocess.Popen([sys.executable, "-c", APPEND], cwd=store.root, env=environment) for _ in range(4)]
    store.writer()
    while any(process.poll() is None for process in processes):
        records(store)
    assert [process.returncode for process in processes] == [0] * 4
    assert [record.seq for record in records(store)] == list(range(161))


@pytest.mark.slow
def test_a_writer_killed_at_any_byte_of_an_append_loses_nothing_acknowledged(store):
    first = store.writer()
    saved = {
        path: path.read_bytes() for path in (day(store), store.audit / "checkpoint", kept_checkpoint(first.keys.log_id))
    }
    first.append(None, "test", [EVENT, EVENT])
    whole, start = day(store).read_bytes(), len(saved[day(store)])
    for cut in range(start + 1, len(whole) + 1):
        for path, data in (saved | {day(store): whole[:cut]}).items():
            path.write_bytes(data)
        store.writer()
        recovery = records(store)[-1].event
        assert recovery.adopted == whole[start:cut].count(b"\n")
        assert store.blobs.text(recovery.torn).encode() == whole[:cut].rpartition(b"\n")[2]


def test_midnight_and_a_clock_that_steps_back_keep_the_chain(store, monkeypatch):
    times = iter(datetime(2030, 1, number, tzinfo=UTC) for number in (1, 2, 1))
    monkeypatch.setattr(writer, "datetime", type("Clock", (), {"now": staticmethod(lambda zone: next(times))}))
    log = store.writer()
    for _ in range(2):
        log.append(None, "test", [EVENT])
    assert [record.where for record in records(store)] == [
        "2030-01-01.jsonl:1",
        "2030-01-02.jsonl:1",
        "2030-01-02.jsonl:2",
    ]


@pytest.mark.parametrize("damage", ["rollback", "cut", "emptied", "altered"])
def test_nothing_is_signed_on_top_of_a_damaged_log(store, damage):
    log = store.writer()
    shutil.copytree(store.sdd, store.root / "earlier")
    log.append(None, "test", [EVENT])
    match damage:
        case "rollback":
            shutil.copytree(store.root / "earlier", store.sdd, dirs_exist_ok=True)
        case "cut":
            day(store).write_bytes(day(store).read_bytes()[:-1])
        case "emptied":
            shutil.rmtree(store.audit)
        case "altered":
            day(store).write_bytes(day(store).read_bytes().replace(b'"test"', b'"best"'))
    kept = kept_checkpoint(log.keys.log_id).read_bytes()
    with pytest.raises(EvidenceError, match="Nothing is added"):
        store.writer()
    assert kept_checkpoint(log.keys.log_id).read_bytes() == kept


def test_keys_are_private_and_never_made_again_for_a_log_that_has_records(store):
    keys = key_dir(store.writer().keys.log_id)
    assert {path.stat().st_mode & 0o777 for path in keys.glob("*.key")} == {0o600}
    (keys / "chain.key").chmod(0o640)
    with pytest.raises(UsageError, match="chmod 600"):
        store.writer()
    shutil.rmtree(keys)
    with pytest.raises(UsageError, match="Restore"):
        store.writer()
    assert not keys.exists()


def test_a_linked_state_folder_is_refused(store):
    (store.root / "elsewhere").mkdir()
    store.sdd.symlink_to("elsewhere")
    with pytest.raises(UsageError, match="symbolic link"):
        store.writer()
    assert not list((store.root / "elsewhere").iterdir())


def test_a_link_from_a_clone_is_not_read_into_the_state_folder(store):
    (store.root / "private").write_text("private")
    store.sdd.mkdir()
    (store.sdd / ".gitignore").symlink_to("../private")
    with pytest.raises(UsageError, match="symbolic link"):
        store.writer()


def test_a_copy_cannot_go_on_beside_its_original_but_a_moved_log_can(tmp_path, monkeypatch):
    monkeypatch.setenv("BERNSTEIN_KEY_DIR", str(tmp_path / "keys"))
    Store(tmp_path / "first").writer()
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    with pytest.raises(UsageError, match="is a copy"):
        Store(tmp_path / "second").writer()
    shutil.rmtree(tmp_path / "first")
    assert Store(tmp_path / "second").writer().append(None, "test", [EVENT]).records[0].seq == 1


def test_an_append_reads_nothing_of_the_log_but_its_last_line(store, monkeypatch):
    store.writer().append(None, "test", [EVENT] * 50)
    monkeypatch.setattr(LogWalk, "follow", None)
    assert store.writer().append(None, "test", [EVENT]).records[0].seq == 51
