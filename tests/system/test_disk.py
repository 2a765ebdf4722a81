"""On macOS only F_FULLFSYNC reaches the disk. These tests give `fcntl` that constant."""

import errno
import fcntl
import os

import pytest

from bernstein.evidence.records.events import Note
from bernstein.log import days
from bernstein.log.store import Store
from bernstein.system import disk

F_FULLFSYNC = 51


@pytest.fixture
def macos(monkeypatch):
    """The inodes that got a full sync, and those that got only a plain one."""
    full, plain = [], []

    def control(descriptor, command):
        assert command == F_FULLFSYNC
        full.append(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, lambda descriptor: plain.append(os.fstat(descriptor).st_ino))
    return full, plain


def test_keys_records_checkpoints_blobs_and_archives_all_get_a_full_sync(macos, tmp_path, monkeypatch):
    monkeypatch.setenv("BERNSTEIN_KEY_DIR", str(tmp_path / "keys"))
    store, (full, plain) = Store(tmp_path), macos
    writer = store.writer()
    writer.blobs.put(b"text")
    writer.append(None, "operator", [Note(text="one")])
    [day] = store.audit.glob("*.jsonl")
    written = {day.stat().st_ino}
    days.archive_day(store.audit, day.name)
    written |= {path.stat().st_ino for path in (*store.audit.rglob("*"), *(tmp_path / "keys").iterdir())}
    assert (written - set(full), plain) == (set(), [])


@pytest.mark.parametrize(("code", "falls_back"), [(errno.ENOTSUP, True), (errno.EIO, False)])
def test_only_a_file_system_that_lacks_the_full_sync_gets_a_plain_one(macos, tmp_path, monkeypatch, code, falls_back):
    def refuse(descriptor, command):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "fcntl", refuse)
    if falls_back:
        disk.sync_directory(tmp_path)
        assert macos[1] == [tmp_path.stat().st_ino]
    else:
        with pytest.raises(OSError, match="Input/output"):
            disk.sync_directory(tmp_path)
