"""The drivers for programs that no package index has. Those are stand-ins, written from their documentation."""

import pytest

from tests.support.project import step

# As Claude Code would, it does what the prompt file says.
WORKER = r"""
import re, subprocess
def work(text, folder):
    prompt = open(re.search(r"Read (\S+)", text)[1]).read()
    return subprocess.run(["bash", "-c", "\n".join(re.findall(r"(?m)^\$ (.*)", prompt))], cwd=folder).returncode
"""

RALPHEX = r"""
import os, pathlib, sys
plan, config = pathlib.Path(sys.argv[-1]), pathlib.Path.home() / ".config/ralphex/config"
assert plan.read_text().count("- [ ]") == 1 and "### Task 1:" in plan.read_text()
assert "--model=sonnet" in config.read_text() and os.environ["ANTHROPIC_BASE_URL"].startswith("http://127.0.0.1")
subprocess.run("git checkout -qb task && git add -A && git commit -qm plan", shell=True, check=True)
os.makedirs(".ralphex/progress")
pathlib.Path(".ralphex/progress/progress-task.txt").write_text("log")
with open(".gitignore", "a") as file:
    file.write("\n# ralphex progress logs\n.ralphex/progress/\n")
sys.exit(work(plan.read_text(), "."))
"""

AO = r"""
import json, os, pathlib, signal, sys
home, args = pathlib.Path.home(), sys.argv[1:]
state, flag = home / ".ao/state", lambda name: args[args.index(name) + 1]
if args == ["daemon"]:
    (home / ".ao").mkdir()
    (home / ".ao/running.json").write_text("{}")
    signal.pause()
elif args[0] == "spawn":
    tree = home / ".ao/data/worktrees/task-1"
    subprocess.run(["git", "-C", home / "task", "worktree", "add", "-qb", flag("--branch"), tree], check=True)
    (tree / ".claude").mkdir()
    (tree / ".claude/settings.local.json").write_text("{}")
    state.write_text(json.dumps([flag("--prompt"), str(tree), 0]))
    print("spawned session task-1 (idle)")
elif args[:2] == ["session", "get"]:
    prompt, tree, looks = json.loads(state.read_text())
    state.write_text(json.dumps([prompt, tree, looks + 1]))
    now = ("idle", "active")[looks] if looks < 2 else "exited" if work(prompt, tree) else "idle"
    print(json.dumps({"session": {"activity": {"state": now}}}))
"""

ACLI = r"""
import pathlib, sys
login = pathlib.Path.home() / "login"
if sys.argv[2] == "auth":
    login.write_text(sys.argv[-2] + " " + sys.stdin.read())
else:
    email, placeholder = login.read_text().split()
    assert email == "a@example.invalid" and placeholder != "dummy-rovo-token"
    sys.exit(work(sys.argv[-1], "."))
"""


@pytest.mark.parametrize(
    ("agent", "program", "code"),
    [("ralphex", "ralphex", RALPHEX), ("composio", "ao", AO), ("rovo", "acli", ACLI)],
    ids=["ralphex", "composio", "rovo"],
)
def test_the_work_lands_with_no_file_of_the_programs_own_and_a_failure_is_one(project, model, agent, program, code):
    project.program(program, f"#!/usr/bin/env python3\n{WORKER}{code}")
    for name in ("claude", "tmux"):
        project.program(name, "#!/bin/sh\n")
    project.use(model)
    project.env |= {"ROVODEV_API_TOKEN": "dummy-rovo-token", "ROVODEV_EMAIL": "a@example.invalid"}
    project.commit({".gitignore": "*.o", "old": "old\n"})
    work = (
        "rm old; printf '\\0\\1' > new; git add new; git -c user.name=a -c user.email=a@b commit -qm new; echo > more"
    )

    done = project.run(step("a", work), step("b", "echo > b; exit 1"), flags=("--cli", agent), code=1)

    assert (done.statuses, done.tasks["b"]["cause"]) == ({"a": "done", "b": "failed"}, "agent_exit")
    assert project.files() == {".gitignore", "new", "more"}
    assert (project.read(".gitignore"), project.read("new")) == ("*.o", "\0\1")
