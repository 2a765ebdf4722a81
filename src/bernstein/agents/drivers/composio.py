"""Hands a task to Agent Orchestrator. `ao spawn` returns at once, so this script waits and then fetches the work.

The orchestrator's daemon, worker and work tree all live in this sandbox, on a clone of the attempt's own tree.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

BRANCH = "bernstein-task"
POLL_S = 0.5
START_TIMEOUT_S = 120


def run(*argv: str, stdin: bytes = b"") -> bytes:
    """Run a command and return its output, or exit if it fails."""
    result = subprocess.run(argv, input=stdin, stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit(f"`{' '.join(argv[:3])}` failed with exit code {result.returncode}.")
    return result.stdout


def wait_for(session: str) -> None:
    """Wait until the session is idle after having worked, since a new session is idle too.

    Once the work has begun, only the task's timeout bounds the wait.
    """
    has_worked = False
    began = time.monotonic()
    while True:
        state = json.loads(run("ao", "session", "get", session, "--json"))["session"]["activity"]["state"]
        has_worked |= state == "active"
        if has_worked and state in ("idle", "waiting_input"):
            return
        if state in ("blocked", "exited") or (not has_worked and time.monotonic() - began > START_TIMEOUT_S):
            sys.exit(f"Agent Orchestrator's worker did not finish the task, and is {state}.")
        time.sleep(POLL_S)


def main() -> None:
    """Run the task in a clone, and apply the worker's changes to the current folder."""
    parser = argparse.ArgumentParser()
    parser.add_argument("prompt")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    clone = str(Path.home() / "task")
    base = run("git", "rev-parse", "HEAD").decode().strip()
    run("git", "clone", "--quiet", "--shared", os.getcwd(), clone)
    daemon = subprocess.Popen(["ao", "daemon"], stdin=subprocess.DEVNULL)
    try:
        handshake = Path.home() / ".ao/running.json"
        while not handshake.exists():
            if daemon.poll() is not None:
                sys.exit("Agent Orchestrator's daemon did not start.")
            time.sleep(POLL_S)
        run("ao", "project", "add", "--path", clone, "--worker-agent", "claude-code")
        config = {
            "agentConfig": {"permissions": "bypass-permissions"}
            | ({"model": arguments.model} if arguments.model else {})
        }
        run("ao", "project", "set-config", "task", "--config-json", json.dumps(config))
        prompt = f"Read {arguments.prompt} and do all that it asks. Do not push, and open no pull request."
        flags = ["--project", "task", "--agent", "claude-code", "--name", "task", "--branch", BRANCH]
        output = run("ao", "spawn", *flags, "--prompt", prompt).decode(errors="replace")
        if not (session := re.search(r"spawned session (\S+)", output)):
            sys.exit(f"`ao spawn` named no session: {output}")
        wait_for(session[1])
        trees = os.fsdecode(run("git", "-C", clone, "worktree", "list", "--porcelain"))
        if not (tree := re.search(rf"worktree (.+)\nHEAD \w+\nbranch refs/heads/{BRANCH}\n", trees)):
            sys.exit("The work tree of Agent Orchestrator's worker was not found.")
        # Agent Orchestrator keeps its hooks for the worker in the file that is left out.
        run("git", "-C", tree[1], "add", "--all", "--", ".", ":!.claude/settings.local.json")
        if patch := run("git", "-C", tree[1], "diff", "--cached", "--binary", "--no-renames", base):
            run("git", "apply", "--whitespace=nowarn", stdin=patch)
    finally:
        daemon.terminate()


if __name__ == "__main__":
    main()
