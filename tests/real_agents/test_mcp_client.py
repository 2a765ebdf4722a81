"""The real Claude Code as a client of `bernstein mcp`. This file runs itself where there is only loopback."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.api import OPERATOR, Api
from tests.support.model import Answer, ScriptedModel
from tests.support.project import Project, gate, step

pytestmark = pytest.mark.agents

ROOT = Path(__file__).parents[2]
CLAUDE = ROOT / ".agents/node_modules/.bin/claude"
TOOL = "mcp__bernstein__bernstein_run"


def ask_claude(project, server, goal):
    """Returns the model's calls."""
    with ScriptedModel() as model:
        model.script = lambda call: Answer() if b'"tool_result"' in call.raw else Answer(tool=(TOOL, {"goal": goal}))
        quiet = dict.fromkeys(("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER"), "1")
        config = json.dumps({"mcpServers": {"bernstein": server}})
        command = [CLAUDE, "--print", "--strict-mcp-config", f"--mcp-config={config}", f"--allowedTools={TOOL}"]
        env = project.env | model.env | quiet | {"MCP_TIMEOUT": "120000", "ENABLE_TOOL_SEARCH": "false"}
        subprocess.run(command, input=b"Have Bernstein write the file.", cwd=project.root, env=env, check=True)
        model.shutdown()
    return model.calls


def scenario(project, transport, node):
    project.provide("node", node)
    project.configure(quality_gates=gate("grep -q hello README"))
    latch = project.latch("latch")
    if transport == "http":
        url = Api(project, "mcp", "--transport=http", *latch.flags).url
        server = {"type": "http", "url": url, "headers": {"Authorization": f"Bearer {OPERATOR}"}}
    else:
        program, *words = map(str, [*project.command, "mcp", *latch.flags])
        server = {"command": program, "args": words}

    calls = ask_claude(project, server, "Do this:\n" + step("", latch.wait, "echo asked > a")["description"])

    [posted] = project.decisions("post_tasks")
    assert posted["action"]["by"].startswith("mcp:")
    assert any(posted["action"]["posts"][0]["task"]["id"].encode() in call.raw for call in calls)
    offered = {tool["name"] for call in calls for tool in call.body.get("tools", ())}
    assert len([name for name in offered if name.startswith("mcp__bernstein__")]) == 12, offered
    # Claude Code has left, and the agent is still at work.
    latch.release()
    while project.json("status", code=None)["status"] == "running":
        time.sleep(0.1)
    assert project.read("a") == "asked\n"
    project.verify()


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_claude_code_calls_bernstein_run_and_the_work_lands_after_it_has_left(tmp_path, transport):
    assert CLAUDE.exists(), "run `make test-agents`, which installs it"
    apart = ["--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]
    inner = [sys.executable, __file__, tmp_path, transport, os.path.realpath(shutil.which("node"))]
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [shutil.which("bwrap"), *apart, *inner], env=env, capture_output=True, text=True, timeout=400, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


if __name__ == "__main__":
    with contextlib.closing(Project(Path(sys.argv[1]))) as scratch:
        try:
            scenario(scratch, *sys.argv[2:])
        finally:
            scratch("stop", "--force")
