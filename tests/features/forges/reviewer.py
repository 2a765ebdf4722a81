import re
import shlex
import subprocess

from tests.support.calling import CHAT, CLIENT
from tests.support.project import python

CALL = python(f"{CLIENT}\ncall({CHAT})")


def follow_the_body(project, hub, name="reviewer"):
    """Runs the body's own command in a fresh clone, with the trust file and no key or log."""
    clone, [command] = project.base / name, re.findall(r"(?s)```sh\n(.*?)```", hub.pulls[-1]["body"])
    project.git("clone", "-q", "--no-local", "--single-branch", str(hub.bare), str(clone))
    (clone / "trust.json").write_text(project("keys", "export", code=0).out)
    project.program("bernstein", f'#!/bin/sh\nexec {shlex.join(project.command)} "$@"\n')
    env = {"PATH": project.env["PATH"], "HOME": str(project.base / "nobody")}
    return subprocess.run(["sh", "-c", command], cwd=clone, env=env, capture_output=True, text=True, check=False)


def push_as_a_person(project, hub, branch, name="theirs.txt"):
    """From another clone, so that the project's repository lacks the commit."""
    clone = project.base / f"person-{name}"
    project.git("clone", "-q", "--branch", branch, str(hub.bare), str(clone))
    (clone / name).write_text("by a person\n")
    for words in (("add", name), ("commit", "-qm", "By a person"), ("push", "-q")):
        project.git("-C", str(clone), *words)
    return hub.tip(branch)
