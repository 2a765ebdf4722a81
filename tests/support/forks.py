"""Start a command as a fork of `fork_server.py`, which saves Python's start and Bernstein's imports."""

import atexit
import ctypes
import json
import os
import re
import socket
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path

BERNSTEIN = (sys.executable, "-P", "-m", "bernstein")
OPTIONS = {"bufsize", "cwd", "env", "pass_fds", "start_new_session", "stderr", "stdin", "stdout", "text"}
SERVER_NAME = "fork-server"
SERVER_ENV = {"LANG": "C.UTF-8", "HOME": "/nonexistent", "PATH": "/nonexistent"}
# The loader, the interpreter or a library reads these once, before a fork could be given them.
READ_AT_START = re.compile(r"LANG|LC_|LD_|MALLOC_|OPENSSL_|OTEL_|PROMETHEUS_|PYDANTIC_|PYTHON|RUAMEL_|TEXTUAL")
# This folder only adds a sandbox back end, which is looked up when it is needed, so a fork can add it to its path.
BOXES = str(Path(__file__).with_name("boxes"))
PR_SET_CHILD_SUBREAPER = 36

_one_request = threading.Lock()


def can_fork(env):
    """Whether a fork with this environment behaves as a new interpreter with it would."""
    read_at_start = {name: value for name, value in env.items() if READ_AT_START.match(name)}
    if read_at_start.get("PYTHONPATH") == BOXES:
        del read_at_start["PYTHONPATH"]
    return sys.platform == "linux" and read_at_start in ({"LANG": "C.UTF-8"}, {"PYTHONUTF8": "1"})


class Fork(subprocess.Popen):
    """A `Popen` for `python -P ...`. The fork is a child of this process, so it is awaited and signalled as usual."""

    def __init__(self, args, link=None, **options):
        assert options.keys() <= OPTIONS, options
        self._link, self._options = link, options
        super().__init__(args, **options)

    def _execute_child(self, args, _program, _before, _close, passed, cwd, env, _info, _flags, _shell, *more):
        pipes = more[:6]
        streams = [number if end == -1 else end for number, end in enumerate((pipes[0], pipes[3], pipes[5]))]
        request = {
            "words": [os.fsdecode(word) for word in args[2:]],
            "cwd": os.path.realpath(cwd or ".", strict=True),
            "env": {name: os.fsdecode(value) for name, value in (os.environ if env is None else env).items()},
            "umask": int(re.search(r"Umask:\s*(\d+)", Path("/proc/self/status").read_text())[1], 8),
            "numbers": [0, 1, 2, *passed],
            "new_session": self._options.get("start_new_session", False),
        }
        self.pid, self._child_created = _fork(self._link, request, [*streams, *passed]), True
        self._close_pipe_fds(*pipes)


def fork_own_launches(link):
    """From now on, when this command starts Bernstein again, the server at that socket forks instead."""

    class Launcher(subprocess.Popen):
        def __new__(cls, args, *more, **options):
            ours = tuple(args[:3]) == BERNSTEIN[:3] and args[3].partition(".")[0] == "bernstein"
            if ours and not more and options.keys() <= OPTIONS and can_fork(options.get("env") or os.environ):
                return Fork(args, link, **options)
            return super().__new__(cls)

    subprocess.Popen = Launcher


def children_of(pid):
    """The ids of the processes that a command has started, without its fork server."""
    found = {int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()}
    return [child for child in found if Path(f"/proc/{child}/comm").read_text().strip() != SERVER_NAME]


def _fork(link, request, descriptors):
    with _one_request:
        link = link or _server(os.getpid())
        _adopt_orphans(True)
        try:
            socket.send_fds(link, [json.dumps(request).encode()], descriptors)
            return int(link.recv(32))
        finally:
            _adopt_orphans(False)


def _adopt_orphans(wanted):
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, int(wanted), 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl(PR_SET_CHILD_SUBREAPER) failed")


@cache
def _server(_owner):
    """The socket to this process's own server, which starts at the first call."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-m", "tests.support.fork_server", str(theirs.fileno())]
        root, nothing = Path(__file__).parents[2], subprocess.DEVNULL
        server = subprocess.Popen(
            command, cwd=root, env=SERVER_ENV, stdin=nothing, stdout=nothing, pass_fds=[theirs.fileno()]
        )
    atexit.register(server.wait)
    atexit.register(ours.close)
    assert ours.recv(32) == b"ready", "The fork server did not start. Its error is in the captured stderr."
    return ours
