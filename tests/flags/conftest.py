"""The makers' own programs, as `make test-flags` installs them. What passes is written to `agents/tested/`."""

import json
import os
from pathlib import Path

import pytest

import bernstein.agents
from bernstein.agents.catalog import manifest_fingerprint
from tests.support.outside import Handler, Server

INSTALLS = Path(__file__).parents[2] / ".agents/flags"
RESULTS = Path(bernstein.agents.__file__).with_name("tested")


class _Refuser(Handler):
    def do_CONNECT(self):
        self.close_connection = True
        self.answer(403)


@pytest.fixture
def ready(project):
    """Bernstein's proxy is one on loopback that refuses everything, so no vendor's name is even looked up."""
    assert INSTALLS.is_dir(), "run `make test-flags`, which installs them"
    # The conda environment has a Python too, which must not come before an agent's own.
    folders = ("node_modules/.bin", "hermes-agent/bin", "aider-chat/bin", "openai-agents/bin", "conda/bin")
    project.env["PATH"] = os.pathsep.join([project.env["PATH"], *(str(INSTALLS / name) for name in folders)])
    project.write({"bernstein.yaml": "max_retries: 0\ntask_timeout_s: 200\n"})
    with Server(_Refuser) as proxy:
        project.env |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://{proxy.address}")
        project.installs = INSTALLS
        yield project


@pytest.fixture
def record():
    """Each agent has one test, which calls this first, and its result last. A test that fails so leaves no file."""

    def begin(name):
        (path := RESULTS / f"{name}.json").unlink(missing_ok=True)

        def finish(version, *cases):
            result = {"tested": "flags", "version": version, "cases": dict.fromkeys(cases, "passed")}
            path.write_text(json.dumps(result | {"manifest_sha256": manifest_fingerprint(name)}, indent=2) + "\n")

        return finish

    return begin
