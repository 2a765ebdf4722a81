"""The log's second copy, in process: what comes back, what never does, and whose it is."""

import itertools
import os
import shutil
import subprocess
import threading
from datetime import UTC, datetime

import pytest

from bernstein.errors import BernsteinError, EvidenceError, UsageError
from bernstein.evidence.records.events import Note
from bernstein.identity.shared_key import SharedKey, new_secret
from bernstein.log import days, reader, writer
from bernstein.log.checkout import Checkout
from bernstein.log.store import Store
from bernstein.system import disk, locks
from tests.support.project import step

FIRST, LAST = "2030-01-01.jsonl", "2030-01-03.jsonl"


def git(folder, *args):
    who = ["-c", "user.name=Operator", "-c", "user.email=operator@example.invalid"]
    subprocess.run(["git", *who, *args], cwd=folder, env={"PATH": os.defpath}, check=True, capture_output=True)


def note(log, text="note"):
    return log.append(None, "operator", [Note(text=text)])


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def notes(store):
    found, _ = reader.read(store.audit, store.own_trust_root(), lambda _, kind, run: kind == b"operator.note")
    return [record.event.text for record in found]


def copy_of(store):
    return Checkout.find(store.root).copy_of(store.log_id())


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Three days, one of them archived, a blob, and a log of the original Bernstein."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("BERNSTEIN_KEY_DIR", raising=False)
    git(tmp_path, "init", "repo")
    made = Store(tmp_path / "repo")
    made.audit.mkdir(parents=True)
    (made.audit / "2020-01-01.jsonl").write_text('{"timestamp": "theirs"}\n')
    for day in (1, 2, 3):
        now = datetime(2030, 1, day, tzinfo=UTC)
        monkeypatch.setattr(writer, "datetime", type("Clock", (), {"now": staticmethod(lambda zone, now=now: now)}))
        note(log := made.writer(), str(day))
    log.blobs.put(b"text")
    days.archive_day(made.audit, FIRST)
    note(log, "4")
    return made


PARTS = ["", "audit", "log-id", *(f"audit/{name}" for name in ("blobs", "archive", "original", "checkpoint", LAST))]


@pytest.mark.slow
@pytest.mark.parametrize("part", [*PARTS, "audit/2030-01-02.jsonl"])
def test_whatever_is_removed_comes_back_for_a_reader_and_under_a_writer(store, part, capsys):
    log, before, log_id = store.writer(), contents(store.audit), store.log_id()
    remove(store.sdd / part)
    assert (notes(store), contents(store.audit), store.log_id()) == (["1", "2", "3", "4"], before, log_id)
    assert capsys.readouterr().err.count("\n") == 1
    remove(store.sdd / part)
    note(log, "5")
    assert (notes(store)[-2:], contents(store.audit)) == (["4", "5"], contents(copy_of(store)))


def test_archiving_reaches_the_copy(store):
    assert (f"archive/{FIRST}.gz" in contents(copy_of(store)), FIRST in contents(copy_of(store))) == (True, False)


@pytest.mark.parametrize("place", [20, -20])
def test_restoring_leaves_altered_bytes_as_they_are(store, place):
    data = bytearray((store.audit / LAST).read_bytes())
    data[place] ^= 1
    (store.audit / LAST).write_bytes(data)
    remove(store.audit / "blobs")
    store.restore(complete=True)
    with pytest.raises(EvidenceError, match=LAST):
        notes(store)
    assert (store.audit / LAST).read_bytes() == data


def test_an_altered_copy_comes_back_as_a_log_that_fails(store):
    day = copy_of(store) / LAST
    day.write_bytes(day.read_bytes().replace(b'"text":"3"', b'"text":"x"'))
    remove(store.sdd)
    with pytest.raises(EvidenceError, match="altered"):
        notes(store)


def test_a_reader_reports_a_day_that_was_cut_and_a_writer_completes_it(store, capsys):
    os.truncate(store.audit / LAST, 100)
    with pytest.raises(EvidenceError, match="cut"):
        notes(store)
    assert "audit seal" in capsys.readouterr().err
    store.writer()
    assert notes(store) == ["1", "2", "3", "4"]


def test_a_removed_blob_comes_back_from_neither_the_copy_nor_a_backup_until_it_is_stored_again(store, tmp_path):
    digest = store.blobs.put(b"personal")
    shutil.copytree(store.sdd, tmp_path / "backup")
    store.blobs.remove(digest)
    remove(store.sdd)
    store.restore()
    assert b"personal" not in {*contents(store.root).values(), *contents(tmp_path / "state").values()}
    shutil.copytree(tmp_path / "backup", store.sdd, dirs_exist_ok=True)
    store.writer()
    assert b"personal" not in {*contents(store.root).values(), *contents(tmp_path / "state").values()}
    store.writer().blobs.put(b"personal")
    remove(store.sdd)
    assert store.writer().blobs.get(digest) == store.blobs.get(digest) == b"personal"


def test_a_blob_that_was_erased_behind_the_copys_back_is_not_restored(project):
    project("audit", "note", "first", code=0)
    project.run(step("a", "echo personal-data", "touch a"))
    state = project.base / "state/bernstein/checkouts"
    shutil.copytree(state, project.base / "older")
    project("audit", "erase", "--task", "a", "--reason", "asked", code=0)
    assert not any(b"personal-data" in data for data in contents(state).values())
    remove(state)
    shutil.copytree(project.base / "older", state)
    project("audit", "verify", code=0)
    project("audit", "note", "second", code=0)
    assert not any(b"personal-data" in data for data in (contents(state) | contents(project.audit)).values())


def test_a_log_with_no_copy_gets_one_when_it_is_next_read_or_written(store, tmp_path):
    for folder in (tmp_path / "state/bernstein/checkouts", store.root / ".git/bernstein"):
        remove(folder)
    assert Checkout.find(store.root) is None
    assert len(notes(store)) == 4
    assert contents(copy_of(store)) == contents(store.audit)
    log = store.writer()
    remove(copy_of(store))
    note(log)
    assert contents(copy_of(store)) == contents(store.audit)


def test_a_moved_checkout_finds_its_copy_and_a_copied_one_neither_shares_nor_takes_it(store, tmp_path):
    moved = Store(store.root.rename(tmp_path / "moved"))
    remove(moved.sdd)
    note(moved.writer(), "5")
    copied = Store(shutil.copytree(moved.root, tmp_path / "copied"))
    remove(moved.sdd)
    with pytest.raises(UsageError, match="is a copy of the one in"):
        copied.writer()
    remove(copied.sdd)
    note(copied.writer(), "theirs")
    remove(copied.sdd)
    assert (notes(moved), notes(copied)) == (["1", "2", "3", "4", "5"], ["theirs"])


def test_a_copy_of_a_linked_work_tree_leaves_the_originals_marker_alone(store, tmp_path):
    git(store.root, "commit", "--allow-empty", "-m", "First")
    git(store.root, "worktree", "add", "../linked")
    note((linked := Store(tmp_path / "linked")).writer(), "linked")
    remove(linked.sdd)
    note((copied := Store(shutil.copytree(linked.root, tmp_path / "copied"))).writer(), "copied")
    remove(copied.sdd)
    assert (notes(linked), notes(copied), len(notes(store))) == (["linked"], ["copied"], 4)


def test_records_that_only_the_copy_has_are_kept_when_the_log_goes_on_differently(store, tmp_path):
    saved = [store.sdd, tmp_path / "state/bernstein" / store.log_id()]
    for number, folder in enumerate(saved):
        shutil.copytree(folder, tmp_path / f"backup{number}")
    note(store.writer(), "only in the copy")
    for number, folder in enumerate(saved):
        shutil.copytree(tmp_path / f"backup{number}", folder, dirs_exist_ok=True)
    with locks.lock_directory(store.audit, write=True):
        unaware = writer.LogWriter(store.audit, store.runtime / "log-tail", store.log_id())
    note(unaware, "other")
    store.writer()
    remove(store.sdd)
    assert notes(store)[-1] == "other"
    assert b"only in the copy" in next(copy_of(store).glob(f"diverged-*/{LAST}")).read_bytes()


def test_a_backup_of_a_log_that_was_set_aside_does_not_go_on(store, tmp_path):
    shutil.copytree(store.sdd, tmp_path / "backup")
    note(store.writer(new_log=True), "new")
    remove(store.sdd)
    shutil.copytree(tmp_path / "backup", store.sdd)
    with pytest.raises(UsageError, match="older backup"):
        store.writer()
    remove(store.sdd)
    assert notes(store) == ["new"]


def test_a_torn_line_in_the_copy_is_set_aside_once(store):
    with (copy_of(store) / LAST).open("ab") as day:
        day.write(b'{"hmac":"12')
    remove(store.sdd)
    note(store.writer(), "5")
    assert (notes(store)[-1], contents(copy_of(store))) == ("5", contents(store.audit))


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("work", ["append", "restore", "first copy", "new log"])
def test_a_crash_at_any_sync_loses_nothing(store, tmp_path, monkeypatch, work):
    if work == "restore":
        remove(store.sdd)
    elif work == "first copy":
        remove(tmp_path / "state/bernstein/checkouts")
    old, folders = store.log_id(), (store.root, tmp_path / "state")
    for folder in folders:
        shutil.copytree(folder, f"{folder}-saved")
    for moment in itertools.count():
        for folder in folders:
            remove(folder)
            shutil.copytree(f"{folder}-saved", folder)
        calls = itertools.count()

        def sync(descriptor, moment=moment, calls=calls, **_):
            if next(calls) >= moment:
                raise Killed

        with monkeypatch.context() as patched:
            patched.setattr(disk, "sync", sync)
            try:
                note(store.writer(new_log=work == "new log"), "5")
                break
            except Killed:
                pass
        store.writer(new_log=work == "new log" and store.log_id() == old)
        remove(store.sdd)
        assert notes(Store(store.root, old) if work == "new log" else store)[:4] == ["1", "2", "3", "4"]
    assert moment > 3


@pytest.mark.slow
def test_appends_and_blobs_outlast_git_clean_at_any_moment(store):
    log, digests = store.writer(), []

    def cleaning():
        for _ in range(15):
            subprocess.run(["git", "clean", "-xffdq"], cwd=store.root, capture_output=True, check=False)

    (thread := threading.Thread(target=cleaning)).start()
    try:
        while thread.is_alive():
            digests.append(log.blobs.put(b"%d" % len(digests)))
            note(log, str(len(digests)))
    finally:
        thread.join()
    assert notes(store)[4:] == [str(number + 1) for number in range(len(digests))]
    assert [store.blobs.get(digest) for digest in digests] == [b"%d" % number for number in range(len(digests))]


def test_a_copy_that_cannot_be_written_stops_the_append_and_is_named(store):
    log = store.writer()
    remove(copy_of(store))
    copy_of(store).touch()
    with pytest.raises(BernsteinError, match="second copy in"):
        note(log)


def test_a_ci_runner_that_is_used_again_begins_a_log_for_each_job(store, tmp_path, monkeypatch):
    key, ids = SharedKey.read(new_secret()), set()
    monkeypatch.setenv("BERNSTEIN_KEY_DIR", str(tmp_path / "job-keys"))
    for _ in range(2):
        remove(store.sdd)
        ids.add(store.adopt(key).keys.log_id)
        remove(tmp_path / "job-keys")
    assert len(ids) == 2


def test_with_no_state_folder_to_write_the_copy_is_kept_with_the_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", os.devnull)
    monkeypatch.setenv("BERNSTEIN_KEY_DIR", str(tmp_path / "keys"))
    git(tmp_path, "init", "repo")
    note((store := Store(tmp_path / "repo")).writer())
    remove(store.sdd)
    assert (notes(store), copy_of(store).is_relative_to(tmp_path / "keys")) == (["note"], True)
