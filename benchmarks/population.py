"""Times the population report on a team's branch, and the CI gate on one pull request.

Usage: python benchmarks/population.py [RUNS] [FOLDER]. There are ten commits for each run. Every run is a real one with
a scripted agent, so making 1,000 takes about a quarter of an hour. A FOLDER keeps them for the next time.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stopwatch import Command, compare

import bernstein.cli.runs.run
import bernstein.engine.runs  # noqa: F401 - loaded once, for every forked command
from bernstein.cli.main import main as bernstein_main

PEOPLE = [f"person{number}" for number in range(20)]
FILES = [f"src/part{number % 20}/module{number}.txt" for number in range(600)]
CHECK = "test ! -e broken"
EVIDENCE = "refs/bernstein/evidence/*:refs/bernstein/evidence/*"
AGENT = "eval \"$(sed -n 's/^\\$ //p')\"\n"


def environment(home: Path) -> dict[str, str]:
    return {"PATH": "/usr/bin:/bin", "HOME": str(home), "LANG": "C.UTF-8", "BERNSTEIN_SSH_KEY": str(home / "key")}


def git(repo: Path, *args: str | Path, stdin: str = "") -> str:
    command = ["git", "-c", "user.name=Forge", "-c", "user.email=forge@example.invalid", *map(str, args)]
    options = {"cwd": repo, "env": environment(repo.parent), "input": stdin, "text": True}
    return subprocess.run(command, **options, capture_output=True, check=True).stdout.strip()


def command(folder: Path, *args: str | Path, code: int = 0) -> str:
    """Runs `bernstein` in a fork, with the folder's parent as HOME."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        sys.stdout.flush()
        if not (child := os.fork()):
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(environment(folder.parent))
            os.dup2(out.fileno(), 1)
            os.dup2(err.fileno(), 2)
            sys.argv = ["bernstein", *map(str, args)]
            try:
                bernstein_main()
            except SystemExit as ended:
                sys.stdout.flush()
                os._exit(ended.code or 0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        out.seek(0)
        err.seek(0)
        assert status == code, (args, out.read(), err.read())
        return out.read()


def set_up(base: Path) -> Path:
    forge = base / "forge/repo"
    settings = {"agents": {"mine": {"command": ["bash", "agent.sh"]}}, "quality_gates": {"test_command": CHECK}}
    files = {name: "".join(f"{name} line {line}\n" for line in range(200)) for name in FILES}
    files |= {"agent.sh": AGENT, "bernstein.yaml": json.dumps(settings | {"cli": "mine"}), ".gitignore": "plan.yaml"}
    for name, text in files.items():
        (forge / name).parent.mkdir(parents=True, exist_ok=True)
        (forge / name).write_text(text)
    git(forge, "init", "-qb", "main")
    git(forge, "add", "-A")
    git(forge, "commit", "-qm", "First")
    entries = []
    for number, name in enumerate(PEOPLE):
        git(base, "clone", "-q", forge, base / name / "repo")
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", base / name / "key"], check=True)
        entry = command(base / name / "repo", "org", "enrol", name, "--key", base / name / "key")
        entries.append(f"{entry}    team: team{number % 4}\n")
    policy, first = base / "organisation.yaml", base / PEOPLE[0] / "repo"
    command(first, "org", "init", policy, "--name=Acme", f"--admin=root={first.parent / 'key'}")
    rules = f"  checks: {{tests: '{CHECK}'}}\n  agents: mine\n  protected_paths: db/\n  signatures: true"
    policy.write_text(policy.read_text().replace("  signatures: true", rules) + "".join(entries))
    command(first, "org", "sign", policy)
    for name in PEOPLE:
        command(base / name / "repo", "org", "install", policy)
    return forge


def open_pull(base: Path, number: int, dice: random.Random) -> list[str]:
    """Pushes one run's work as the branch `pull`, and returns the files that it changed."""
    person, approver = dice.sample(PEOPLE, 2)
    repo, touched, steps = base / person / "repo", [], []
    for task in range(dice.choice([1, 1, 1, 2, 3])):
        touched += (paths := dice.sample(FILES, dice.randint(1, 4)))
        script = [f"$ sed -i '{dice.randint(1, 90)}a run {number} task {task}' {path}" for path in paths]
        steps.append({"id": f"t{task}", "title": f"Change {number}.{task}", "description": "\n".join(script)})
    (repo / "plan.yaml").write_text(json.dumps({"name": f"Run {number}", "stages": [{"name": "all", "steps": steps}]}))
    git(repo, "fetch", "-q", "origin", "main")
    git(repo, "switch", "-qC", "pull", "FETCH_HEAD")
    if len(steps) == 1 and dice.random() < 0.3:
        command(repo, "run", "plan.yaml", "--headless", "--approval=review", code=3)
        command(repo, "approve", "t0", "--key", base / approver / "key")
        command(repo, "resume", "--headless")
    else:
        command(repo, "run", "plan.yaml", "--headless")
    git(repo, "push", "-qf", "origin", "pull", EVIDENCE)
    return touched


def people_commit(forge: Path, count: int, paths: list[str], dice: random.Random) -> None:
    stream = ""
    for position, path in enumerate(dice.sample(paths, count)):
        text = (forge / path).read_text() + f"by a person {dice.random()}\n"
        who = f"P <{dice.choice(PEOPLE)}> {int(time.time())} +0000"
        stream += f"commit refs/heads/next\ncommitter {who}\ndata 7\nBy hand\n" + ("" if position else "from main^0\n")
        stream += f"M 100644 inline {path}\ndata {len(text)}\n{text}\n"
    git(forge, "fast-import", "--quiet", "--force", stdin=stream)
    git(forge, "merge", "-q", "--ff-only", "next")


def make(base: Path, runs: int) -> None:
    dice, forge = random.Random(1), set_up(base)  # noqa: S311
    for number in range(runs):
        touched = open_pull(base, number, dice)
        style = dice.choice(["ff", "merge", "rebase", "squash", "squash", "title", "title", "fixed", "closed"])
        if style != "ff":
            # In a quarter of the cases, someone has changed one of the same files meanwhile.
            people_commit(forge, 1, touched if dice.random() < 0.25 else FILES, dice)
        if style in ("ff", "merge"):
            git(forge, "merge", "-q", "--no-edit", "pull")
        elif style == "rebase":
            git(forge, "cherry-pick", "main..pull")
        elif style != "closed":
            git(forge, "merge", "-q", "--squash", "pull")
            if style == "fixed":
                (forge / dice.choice(FILES)).write_text("rewritten\n" * 200 + f"{number}\n")
            git(forge, "commit", "-qa", *(["-m", f"Pull {number}"] if style == "title" else ["--no-edit"]))
        people_commit(forge, 8, FILES, dice)
    people_commit(forge, runs // 5, FILES, dice)
    open_pull(base, runs, dice)
    git(base, "clone", "-q", "--no-local", forge, base / "auditor/repo")
    git(base / "auditor/repo", "fetch", "-q", "origin", EVIDENCE)


def main(runs: int, base: Path) -> None:
    clone = base / "auditor/repo"
    if not clone.exists():
        make(base, runs)
    org = ("--org", base / "organisation.yaml")
    report = ("bernstein", "compliance", "report", "--since=90d", "--branch=main", *org)
    commits = git(clone, "rev-list", "--count", "--first-parent", "main")
    commands = {
        "git log --numstat": Command(["git", "log", "--first-parent", "--numstat"], clone),
        "the report, as a page": Command([*report, "-o", base / "report.html"], clone, "VERIFIED"),
        "the report, exported": Command(
            ["sh", "-c", 'rm -rf ../out; exec "$@"', "", *report, "--export=../out"], clone
        ),
    }
    compare(f"{commits} commits and {runs} runs", commands, 3)
    gate = ("bernstein", "lineage", "gate", *org)
    commands = {
        "a run's pull request": Command([*gate, "main..origin/pull"], clone, "verified"),
        "three commits by people": Command([*gate, "main~3..main"], clone, "not from a run"),
    }
    compare("The CI gate", commands, 7)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[2] if sys.argv[2:] else scratch).absolute()
        folder.mkdir(exist_ok=True)
        main(int(sys.argv[1]) if sys.argv[1:] else 100, folder)
