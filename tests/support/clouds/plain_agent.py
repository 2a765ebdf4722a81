"""Runs a real agent without Bernstein against a stand-in, so that a test can compare the two."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from bernstein.features.conformance.replies import Answer

INSTALL = Path(__file__).parents[3] / ".agents/node_modules/.bin"

_ARGUMENTS = {
    "claude": ["--dangerously-skip-permissions", "--output-format=stream-json", "--verbose", "--print"],
    "codex": [
        "exec",
        "--skip-git-repo-check",
        "--dangerously-bypass-approvals-and-sandbox",
        "--disable=plugins",
        "--config=analytics.enabled=false",
    ],
    "gemini": ["--approval-mode=yolo", "--skip-trust", "--prompt"],
}
# Runs in the agent's network: listens on the stand-in's port there, hands the socket out, and becomes the agent.
_LISTEN_THEN_EXEC = """
import os, socket, sys
with socket.socket(fileno=int(sys.argv[1])) as channel, socket.create_server(("127.0.0.1", int(sys.argv[2]))) as port:
    socket.send_fds(channel, [b"."], [port.fileno()])
os.execv(sys.argv[3], sys.argv[3:])
"""


def write_one_file(root):
    """Return a script that has each agent write `by AGENT` to `AGENT.txt` in `root`, and then finish."""
    results = (b'"tool_result"', b'"custom_tool_call_output"', b'"function_call_output"', b'"functionResponse"')

    def script(call):
        if any(mark in call.raw for mark in results) or is_probe(call):
            return Answer()
        if "contents" in call.body:
            return Answer(tool=("write_file", {"file_path": "gemini.txt", "content": "by gemini\n"}))
        if "messages" in call.body:
            return Answer(tool=("Write", {"file_path": str(root / "claude.txt"), "content": "by claude\n"}))
        # Codex offers `apply_patch` only to models that it knows, and it does not know a deployment's name.
        return Answer(tool=("exec_command", {"cmd": "echo by codex > codex.txt"}))

    return script


def is_probe(call):
    """Return whether this is a call with which Claude Code finds out, as it starts, which models it can use."""
    return call.body.get("max_tokens") == 1


def _accept(listener, cloud):
    with suppress(OSError):
        while True:
            cloud.process_request(*listener.accept())


def run_plain(agent, cloud, env, root, model, prompt="Write a file."):
    """Run `claude`, `codex` or `gemini` in `root` with the variables `env`, and return the finished process.

    The agent has a new home folder, and a network of its own in which the stand-in is the only server.
    """
    assert INSTALL.is_dir(), "run `make test-agents`, which installs the agents"
    home = cloud.folder / "home"
    root.mkdir(exist_ok=True)
    cloud.write("home/.gemini/settings.json", '{"privacy": {"usageStatisticsEnabled": false}}')
    env = {
        "HOME": str(home),
        "PATH": f"{Path(shutil.which('node')).resolve().parent}{os.pathsep}{os.defpath}",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "IS_SANDBOX": "1",  # otherwise Claude Code does not skip permissions for root
        "GEMINI_CLI_NO_RELAUNCH": "true",
        **env,
    }
    apart = ["--unshare-net", "--unshare-pid", "--die-with-parent", "--dev-bind", "/", "/", "--proc", "/proc"]
    ours, theirs = socket.socketpair()
    listen = [sys.executable, "-ISc", _LISTEN_THEN_EXEC, str(theirs.fileno()), str(cloud.port)]
    command = [shutil.which("bwrap"), *apart, *listen, INSTALL / agent, *_ARGUMENTS[agent], prompt, f"--model={model}"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with ours, subprocess.Popen(command, env=env, cwd=root, pass_fds=[theirs.fileno()], text=True, **streams) as child:
        theirs.close()
        descriptors = socket.recv_fds(ours, 1, 1)[1]
        assert descriptors, child.stdout.read()
        with socket.socket(fileno=descriptors[0]) as listener:
            threading.Thread(target=_accept, args=(listener, cloud), daemon=True).start()
            try:
                output = child.communicate(timeout=120)[0]
            finally:
                child.kill()
                listener.shutdown(socket.SHUT_RDWR)
    return subprocess.CompletedProcess(command, child.returncode, output)
