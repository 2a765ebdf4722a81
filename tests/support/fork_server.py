"""A process that has imported Bernstein, and forks once for each command: `fork_server.py SOCKET_DESCRIPTOR`.

`forks.py` starts it and sends the requests. It ends when that socket closes.
"""

import atexit
import gc
import importlib
import io
import json
import os
import pkgutil
import runpy
import socket
import sys
import tempfile
import threading
import time

from pydantic import BaseModel

import bernstein

# Whatever these import is loaded too. Anything else is imported by the fork that needs it.
PACKAGES = ("cli", "engine", "gateway", "policy", "reports", "server", "service", "verify")
LIBRARIES = ("genai_prices", "httpx2", "kingfisher_sdk", "rfc3161_client")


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


def subclasses(base):
    for subclass in base.__subclasses__():
        yield subclass
        yield from subclasses(subclass)


def serve(link):
    """Answer each request with the id of a new process. Return only in such a process, with its request."""
    while True:
        message, descriptors, _, _ = socket.recv_fds(link, 2**20, 3)
        if not message:
            os._exit(0)
        reader, writer = os.pipe()
        # The process in between exits at once, so that the test process adopts the command as its own child.
        if not (between := os.fork()):
            if command := os.fork():
                os.write(writer, str(command).encode())
                os._exit(0)
            link.close()
            os.close(reader)
            os.close(writer)
            return json.loads(message), descriptors
        for descriptor in (writer, *descriptors):
            os.close(descriptor)
        os.waitpid(between, 0)
        link.send(os.read(reader, 32))
        os.close(reader)


def take_over(request, descriptors):
    """Give this process the standard streams, folder and environment that a new interpreter would have."""
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = sys.__stdin__ = stream(0, "rb", "<stdin>", "surrogateescape")
    sys.stdout = sys.__stdout__ = stream(1, "wb", "<stdout>", "surrogateescape")
    sys.stderr = sys.__stderr__ = stream(2, "wb", "<stderr>", "backslashreplace")
    os.chdir(request["cwd"])
    os.umask(request["umask"])
    os.environ.clear()
    os.environ.update(request["env"])
    tempfile.tempdir = None
    time.tzset()


def stream(number, mode, name, errors):
    binary = open(number, mode, closefd=False)  # noqa: SIM115
    binary.raw.name = name
    return io.TextIOWrapper(binary, "utf-8", errors, "\n", line_buffering=number == 2 or binary.isatty())


def run(words):
    """Run what would follow `python -P`, which is `-m MODULE` or a script, and return the exit code."""
    try:
        if words[0] == "-m":
            sys.argv = words[1:]
            runpy.run_module(words[1], run_name="__main__", alter_sys=True)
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
    gc.disable()
    load()
    gc.freeze()
    gc.enable()
    assert len(os.listdir("/proc/self/task")) == 1, "an import started a thread, which no fork would have"
    link.send(b"ready")
    request, descriptors = serve(link)
    take_over(request, descriptors)
    leave(run(request["words"]))


if __name__ == "__main__":
    main()
