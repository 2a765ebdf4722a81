"""Our locks are plain `flock` locks, so they exclude those of every release. The other side is a real process."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from bernstein.errors import BernsteinError, UsageError
from bernstein.system import locks

HOLD = """
import fcntl, os, sys
descriptor = os.open(sys.argv[1], os.O_RDONLY)
try:
    fcntl.flock(descriptor, getattr(fcntl, sys.argv[2]) | fcntl.LOCK_NB)
except BlockingIOError:
    sys.exit(print("refused"))
print("held", flush=True)
sys.stdin.read()
"""
MODES = [("LOCK_SH", True, True), ("LOCK_SH", False, False), ("LOCK_EX", True, False), ("LOCK_EX", False, False)]


@contextmanager
def other_process(path, mode):
    """Yield a process that has asked for the lock as release 0.1.0 does, and whether it got the lock."""
    command = [sys.executable, "-I", "-S", "-c", HOLD, path, mode]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}) as process:
        yield process, {b"held\n": True, b"refused\n": False}[process.stdout.readline()]


@pytest.fixture
def lock_file(tmp_path):
    with (tmp_path / "lock").open("wb") as file:
        yield file


@pytest.mark.parametrize(("other_mode", "shared", "granted"), MODES)
def test_only_a_shared_lock_joins_another_process_s_shared_lock(lock_file, other_mode, shared, granted):
    with other_process(lock_file.name, other_mode):
        assert locks.try_lock(lock_file, shared=shared) is granted


@pytest.mark.parametrize(("other_mode", "shared", "granted"), MODES)
def test_a_folder_s_lock_excludes_another_process_and_creates_nothing(tmp_path, other_mode, shared, granted):
    with locks.lock_directory(tmp_path, write=not shared), other_process(tmp_path, other_mode) as (_, held):
        assert held is granted
    with other_process(tmp_path, "LOCK_EX") as (_, held):
        assert held
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("wait", [lambda file: locks.try_lock(file, wait_s=60), locks.wait_for_lock])
def test_a_waiter_gets_the_lock_when_its_holder_is_killed(lock_file, wait):
    with other_process(lock_file.name, "LOCK_EX") as (holder, _):
        waiter = threading.Thread(target=wait, args=[lock_file])
        waiter.start()
        waiter.join(0.05)
        assert waiter.is_alive()
        holder.kill()
        waiter.join()
    with other_process(lock_file.name, "LOCK_SH") as (_, held):
        assert not held


def test_waiting_for_a_folder_ends_with_an_error_that_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LOCK_WAIT_S", 0.05)
    with (
        other_process(tmp_path, "LOCK_SH"),
        pytest.raises(BernsteinError, match=f"held the lock on {tmp_path} for 0.05 s"),
        locks.lock_directory(tmp_path, write=True),
    ):
        pass


def test_without_flock_a_reader_goes_ahead_and_a_writer_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "fcntl", None)
    with locks.lock_directory(tmp_path, write=False):
        pass
    with pytest.raises(UsageError, match="WSL2"), locks.lock_directory(tmp_path, write=True):
        pass
