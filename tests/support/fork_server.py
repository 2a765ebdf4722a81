"""A process that has imported Bernstein, and forks once for each command: its argument is a socket's descriptor.

`forks.py` starts it and sends the requests. It ends when that socket closes.
"""

import atexit
import base64
import fcntl
import gc
import importlib
import io
import itertools
import json
import os
import pkgutil
import runpy
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

from pydantic import BaseModel

import bernstein
from bernstein.agents.catalog import built_in
from bernstein.policy.rules import Rules
from bernstein.text.credentials import find_credentials
from tests.support import forks

# Whatever these import is loaded too. Anything else is imported by the fork that needs it.
PACKAGES = ("admin", "api", "cli", "engine", "gateway", "policy", "reports", "server", "verify")
LIBRARIES = (
    "genai_prices.data",
    "httpcore2",
    "jwt",
    "httpx2",
    "kingfisher_sdk",
    "rfc3161_client",
    "cryptography.hazmat.backends.openssl",
)
STARTS_ENGINES = {"autofix", "github", "gui", "integrations", "mcp", "schedule", "serve"}
MANY_COMMANDS = 30  # A run of a few tests does not wait for the secret scanner.


def load():
    """Do the work that every command would repeat, and that depends on neither its folder nor its environment."""
    for package in PACKAGES:
        for module in pkgutil.walk_packages([f"{bernstein.__path__[0]}/{package}"], f"bernstein.{package}."):
            importlib.import_module(module.name)
    for library in LIBRARIES:
        importlib.import_module(library)
    for model in subclasses(BaseModel):
        if model.__module__.startswith("bernstein."):
            model.model_rebuild(raise_errors=False)
    list(built_in().values())
    for profiles in ([], ["airgap"], ["regulated"]):
        Rules.shipped(profiles)
    find_credentials(b"Its patterns are compiled at the first call.")


def subclasses(base):
    for subclass in base.__subclasses__():
        yield subclass
        yield from subclasses(subclass)


def load_secret_scanner():
    """Have the scanner compile its rules, which takes seconds, by showing it something like a token."""
    find_credentials(b"ghp_" + base64.b32encode(bytes(range(7, 250, 7)))[:36])


def serve(link):
    """Answer each request with the id of a new process. Return only in such a process, with its request."""
    Path("/proc/self/comm").write_text(forks.SERVER_NAME)
    requests = itertools.count()
    while True:
        if next(requests) == MANY_COMMANDS:
            load_secret_scanner()
        gc.freeze()
        assert len(os.listdir("/proc/self/task")) == 1, "the fork server has a thread, which no fork would have"
        message, descriptors, _, _ = socket.recv_fds(link, 2**20, 16)
        if not message:
            os._exit(0)
        ours, theirs = socket.socketpair()
        # The process in between exits at once, so that whoever asked adopts the command as its own child.
        if not (between := os.fork()):
            if command := os.fork():
                theirs.send(str(command).encode())
                os._exit(0)
            link.close()
            ours.close()
            with theirs:
                theirs.recv(1)  # The server closes its end once this process has its new parent.
            return json.loads(message), descriptors
        theirs.close()
        for descriptor in descriptors:
            os.close(descriptor)
        os.waitpid(between, 0)
        with ours:
            link.send(ours.recv(32))


def with_own_server(request, descriptors):
    """Give a command a server for the engines that it starts, since it can adopt only its own descendants.

    This returns in the command, and later in each of those engines with the engine's request.
    """
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if os.fork():
        theirs.close()
        forks.fork_own_launches(socket.socket(fileno=move_away(ours.detach())))
        return request, descriptors
    ours.close()
    for descriptor in descriptors:
        os.close(descriptor)
    return serve(theirs)


def move_away(descriptor):
    """Move a descriptor to a number above those that a request can ask for."""
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 200)
    os.close(descriptor)
    return moved


def take_over(request, descriptors):
    """Give this process the descriptors, folder and environment that a new interpreter would have."""
    Path("/proc/self/comm").write_text("python")
    if request["new_session"]:
        os.setsid()
    for number, descriptor in zip(request["numbers"], [move_away(one) for one in descriptors], strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = sys.__stdin__ = stream(0, "rb", "<stdin>", "surrogateescape")
    sys.stdout = sys.__stdout__ = stream(1, "wb", "<stdout>", "surrogateescape")
    sys.stderr = sys.__stderr__ = stream(2, "wb", "<stderr>", "backslashreplace")
    os.chdir(request["cwd"])
    os.umask(request["umask"])
    os.environ.clear()
    os.environ.update(request["env"])
    if "PYTHONPATH" in os.environ:
        sys.path.insert(0, os.environ["PYTHONPATH"])
    tempfile.tempdir = None
    time.tzset()


def stream(number, mode, name, errors):
    binary = open(number, mode, closefd=False)  # noqa: SIM115
    binary.raw.name = name
    return io.TextIOWrapper(binary, "utf-8", errors, "\n", line_buffering=number == 2 or binary.isatty())


def run(words):
    """Run what would follow `python -P`, which is `-m MODULE`, `-c CODE` or a script, and return the exit code."""
    try:
        if words[0] == "-m":
            sys.argv = words[1:]
            runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        elif words[0] == "-c":
            sys.argv = ["-c", *words[2:]]
            exec(words[1], {"__name__": "__main__"})
        else:
            sys.argv = words
            runpy.run_path(words[0], run_name="__main__")
    except SystemExit as asked:
        if asked.code is None or isinstance(asked.code, int):
            return asked.code or 0
        print(asked.code, file=sys.stderr)
        return 1
    except BaseException:  # noqa: BLE001
        sys.excepthook(*sys.exc_info())
        return 1
    return 0


def leave(code):
    """Exit as the interpreter does, but without freeing each module, which takes longer than most commands."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for output in (sys.stdout, sys.stderr):
        try:
            if not output.closed:
                output.flush()
        except OSError:
            code = 120
    os._exit(code)


def main():
    link = socket.socket(fileno=int(sys.argv[1]))
    del sys.path[0]
    gc.disable()
    load()
    link.send(b"ready")
    request, descriptors = serve(link)
    if STARTS_ENGINES.intersection(request["words"]):
        request, descriptors = with_own_server(request, descriptors)
    take_over(request, descriptors)
    gc.enable()
    leave(run(request["words"]))


if __name__ == "__main__":
    main()
