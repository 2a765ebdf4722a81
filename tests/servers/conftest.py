"""Starts the servers that `make test-servers` installs, each with a scratch home folder and an environment of ours."""

import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

INSTALLS = Path(__file__).parents[2] / ".servers"
START_LIMIT_S = 180


@pytest.fixture(scope="session")
def installs():
    assert (INSTALLS / "done").exists(), "run `make test-servers`, which installs them"
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run `make test-servers`, which leaves only loopback"
    return INSTALLS


def _answers(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def _serving(command, folder, ready_path, **env):
    """Run a server that takes `--host` and `--port`, and yield its address once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    env |= {"HOME": str(folder), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
    log, deadline = folder / "server.log", time.monotonic() + START_LIMIT_S
    with log.open("w") as out, subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=out) as process:
        try:
            while not _answers(f"http://127.0.0.1:{port}{ready_path}"):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="session")
def serving():
    return _serving
