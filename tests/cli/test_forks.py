"""The forks that stand in for new interpreters in other tests behave as those would."""

import os
import signal
import subprocess

import pytest

from tests.support.forks import Fork

PROBE = """
import atexit, os, sys, tempfile, threading, time
print(sys.argv, os.getcwd(), sorted(os.environ.items()), tempfile.gettempdir(), time.tzname, os.umask(0))
print(sorted(os.listdir("/proc/self/fd")), os.getppid(), sys.path, sys.stdin.read())
print([(one.name, one.encoding, one.errors, one.line_buffering) for one in (sys.stdin, sys.stdout, sys.stderr)])
atexit.register(print, "at exit")
threading.Thread(target=lambda: (threading.main_thread().join(), print("a late thread"))).start()
sys.exit("a message")
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def test_a_fork_starts_and_exits_as_a_new_interpreter_does(project):
    project.env |= {"TMPDIR": str(project.base), "TZ": "EST5"}
    project.patch(PROBE)
    seen = {}
    for project.real_start in (True, False):
        with project.popen("a word", **PIPES) as process:
            seen[type(process)] = (*process.communicate("typed"), process.returncode)
    assert seen[Fork] == seen[subprocess.Popen]
    assert seen[Fork][0].endswith("a late thread\nat exit\n") and seen[Fork][1:] == ("a message\n", 1)


def test_a_fork_that_is_killed_reports_the_signal(project):
    project.patch("input()")
    with project.popen(**PIPES) as process:
        os.kill(process.pid, signal.SIGTERM)
        assert (type(process), process.wait()) == (Fork, -signal.SIGTERM)


@pytest.mark.parametrize("env", [{"LANG": "C"}, {"LC_ALL": "C"}, {"PYTHONPATH": "."}])
def test_a_variable_that_python_reads_at_its_start_gets_a_new_interpreter(project, env):
    project.env |= env
    with project.popen("--version", **PIPES) as process:
        assert type(process) is subprocess.Popen and "bernstein" in process.communicate()[0]
