"""A reviewer's commands need nothing that only POSIX has, and no scheduler. Windows is simulated, by what it lacks."""

import pytest

from tests.support.patched import patched

pytestmark = pytest.mark.real_start  # what a command imports is the point

WINDOWS = """
import asyncio, os, shutil, subprocess, sys, tempfile, types
import bernstein.cli.main
for name in ("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"):
    sys.modules[name] = None
for name in (
    "O_NOFOLLOW", "O_NONBLOCK", "O_DIRECTORY", "O_CLOEXEC", "O_PATH", "fchmod", "fdatasync", "fork", "geteuid",
    "getgid", "getuid", "killpg", "mkfifo", "pread", "register_at_fork", "setsid", "statvfs", "sysconf", "uname",
):
    delattr(os, name)
shutil._use_fd_functions = False
bernstein.cli.main.sys = types.SimpleNamespace(**{**vars(sys), "platform": "win32"})
"""
NO_SCHEDULER = "sys.modules['bernstein.scheduler'] = sys.modules['bernstein.engine'] = None"
REPORT = ("compliance", "report", "--framework", "soc2", "-o", "../report.html")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "more"),
    [
        (("verify", "../run.jsonl"), NO_SCHEDULER),
        (("audit", "verify"), NO_SCHEDULER),
        (("lineage", "verify"), NO_SCHEDULER),
        (("lineage", "gate", "HEAD~2..HEAD", "--require"), NO_SCHEDULER),
        ((*REPORT, "--since", "1d"), NO_SCHEDULER),
        (("cards", "verify"), NO_SCHEDULER),
        (("replay",), ""),
    ],
    ids=lambda value: " ".join(value[:2]) if isinstance(value, tuple) else "",
)
def test_a_reviewers_command_verifies(finished, command, more):
    finished("audit", "export", "-o", "../run.jsonl", code=0)
    with patched(finished, WINDOWS + more):
        assert finished(*command, "--public-key", finished.trust, code=0).out.startswith("VERIFIED")


def test_a_command_that_writes_is_refused_with_the_way_to_run_it(finished):
    with patched(finished, WINDOWS):
        assert "WSL2" in finished("audit", "note", "text", code=2).err
