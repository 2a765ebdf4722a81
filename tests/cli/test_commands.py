import contextlib
import json
import os
import pty
import subprocess

import pytest

from tests.support.project import Project, gate, step

HOSTILE = "[bold]x[/] \x1b]0;owned\x07 \u202e"


def test_the_main_job(project, model):
    project.use(model)
    project.configure(provider="openai", quality_gates=gate("true"))
    project.plan(step("a", "touch a"))
    settings = project.read("bernstein.yaml")
    project("init", code=0)
    assert project.read("bernstein.yaml") == settings
    assert ".sdd" not in project.git("status", "--porcelain")
    done = project("run", "plan.yaml", *model.airgap, code=0)
    assert "a: landed as" in done.err
    assert "1 commit landed on main" in done.out
    for command in done.out.splitlines()[-1].removeprefix("Verify: ").split(" && "):
        assert project(*command.split()[1:], code=0).out.startswith("VERIFIED")


def test_headless_output_is_json_lines_ending_in_the_summary(project):
    lines = [json.loads(line) for line in project.run(step("a", "touch a")).out.splitlines()]
    assert [line["event"] for line in lines[:-1]] == ["run.started", "attempt.started", "task.landed"]
    summary = lines[-1]
    assert (summary["status"], summary["branch"], summary["cost_usd"]) == (
        "done",
        f"bernstein/{summary['run_id']}",
        None,
    )
    assert {"id": "a", "title": "Task a", "status": "done", "attempts": 1}.items() <= summary["tasks"][0].items()
    assert project.json("status", summary["run_id"]) == summary


def test_latest_is_the_last_run_that_started(project):
    first = project.run(step("a", "touch a")).summary["run_id"]
    second = project.run(step("b", "touch b")).summary["run_id"]
    project.run(flags=("--profile", "airgap", "--allow-network", "any"), code=2)
    assert project.json("status")["run_id"] == second
    assert [row["path"] for row in project.json("lineage", "show", first)] == ["a"]
    project.verify()


def test_a_dry_run_needs_no_agent_git_or_sandbox_and_writes_nothing(tmp_path):
    project = Project(tmp_path, git_init=None)
    project.env["PATH"] = "/nonexistent"
    project.plan(step("a", "", cli="claude"), step("b", "", depends_on="a"))
    before = set(tmp_path.rglob("*"))
    assert "depends on: a" in project("run", "plan.yaml", "--dry-run", code=0).out
    assert set(project.json("run", "--dry-run", "plan.yaml")) == {"graph_sha256", "estimated_cost_usd", "tasks"}
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "flags", "remedy"),
    [
        (lambda p: p.write({"plan.yaml": "stages: [{name: s, steps: [{title: T, scope: x}]}]"}), (), "plan.yaml:1"),
        (lambda p: (p.root / "plan.yaml").unlink(), (), "Check the path"),
        (lambda p: (p.root / ".git").rename(p.base / "moved"), (), "git init"),
        (lambda p: p.git("switch", "-q", "--orphan", "empty"), (), "git commit"),
        (lambda p: p.program("git", "#!/bin/sh\necho git version 2.34.1\n"), (), "2.38 or later"),
        (lambda p: p.git("branch", "bernstein"), (), "git branch -m"),
        (
            lambda p: (p.git("rm", "-q", "--cached", "agent.sh"), p.git("commit", "-qm", "x")),
            (),
            "agent.sh is not committed",
        ),
        (lambda p: p.configure(cli="auto", agents={}), (), "no agent is ready"),
        (lambda p: None, ("--cli", "claude"), "npm install"),
        (lambda p: p.configure(provider="openai"), (), "Set OPENAI_API_KEY"),
        (
            lambda p: (p.configure(provider="openai"), p.env.update(OPENAI_BASE_URL="localhost:1")),
            (),
            "not a plain URL",
        ),
        (lambda p: None, ("--profile", "airgapp"), 'Did you mean "airgap"?'),
        (lambda p: None, ("--allow-network", "x y"), "host:port"),
        (lambda p: None, ("--skip-gate", "tests"), 'there is no check "tests"'),
        (lambda p: None, ("--mount", ".."), "Name less"),
    ],
)
def test_a_wrong_set_up_exits_2_with_its_remedy_and_starts_nothing(project, spoil, flags, remedy):
    project.plan(step("a", "touch a"))
    spoil(project)
    done = project.run(flags=flags, code=2)
    assert (remedy in done.err, done.out, (project.root / ".sdd").exists()) == (True, "", False), done.err


def test_under_airgap_an_endpoint_that_was_not_named_stops_the_run_and_the_denial_is_logged(project, model):
    project.use(model)
    project.configure(provider="openai")
    done = project.run(step("a", "touch a"), flags=("--profile", "airgap", "--allow-network", "127.0.0.1:1"), code=2)
    assert f"--allow-network {model.address}" in done.err
    assert [(d["allowed"], d["rules"]) for d in project.decisions("start_run")] == [(False, ["airgap-endpoints-named"])]
    assert (project.decisions("spawn"), project.git("branch", "--format=%(refname:short)")) == ([], "main")
    project("audit", "verify", code=0)
    project.run(flags=("--profile", "airgap", "--allow-network", "127.0.0.0/8"))


def test_init_turns_on_the_checks_that_it_finds_except_a_red_lint(project):
    project.program("ruff", "#!/bin/sh\nexit 1\n")
    project.program("mypy", "#!/bin/sh\nexit 0\n")
    red_test = "import unittest\nclass T(unittest.TestCase):\n def test_it(self): self.fail()\n"
    project.commit({"pyproject.toml": "[tool.ruff]\n[tool.mypy]\n", "test_a.py": red_test})
    assert project.json("init")["gates"] == {"type_check": "mypy .", "tests": "python3 -m unittest -q"}
    assert "# Left out: it fails on the last commit.\n  # lint: true" in project.read("bernstein.yaml")
    project.plan(step("a", ""))
    done = project("run", "plan.yaml", "--dry-run", code=0)
    assert (done.err, "type_check: `mypy .`" in done.out) == ("", True)
    assert project.json("audit", "verify")["records"] == 7


def test_keys_can_live_in_a_folder_of_the_operators_choice(project):
    project.env["BERNSTEIN_KEY_DIR"] = str(project.base / "keys")
    project.run(step("a", "touch a"))
    assert (project.base / "keys/chain.key").exists()
    assert not list((project.base / "state").rglob("*.key"))
    assert '"d"' not in project("keys", "export", code=0).out
    project.verify()


@pytest.mark.slow
def test_a_terminal_gets_a_live_panel_and_hostile_text_stays_text(project):
    latch = project.latch("a")
    project.plan({**step("a", latch.wait, r"printf '\033]0;owned\007'; exit 1"), "title": HOSTILE})
    terminal, inside = pty.openpty()
    command = [*project.command, "run", "plan.yaml", *latch.flags]
    env = project.env | {"TERM": "xterm", "COLUMNS": "120", "LINES": "30"}
    with subprocess.Popen(command, cwd=project.root, env=env, stdin=inside, stdout=inside, stderr=inside):
        os.close(inside)
        screen = b""
        while b"1 running" not in screen:
            screen += os.read(terminal, 4096)
        latch.release()
        with contextlib.suppress(OSError):
            while data := os.read(terminal, 4096):
                screen += data
    os.close(terminal)
    for text in (screen.decode(), project("logs", "--prompts").out, project("status").out):
        assert r"[bold]x[/] \x1b]0;owned\x07 \u202e" in text
        assert not any(raw in text for raw in ("\x1b]", "\x07", "\u202e"))


def test_a_reader_that_goes_away_does_not_end_the_run(project):
    latch = project.latch("a")
    project.plan(step("a", latch.wait, "touch a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    running.process.stdout.close()
    latch.release()
    assert (running.process.wait(), project.files()) == (0, {"a"})


@pytest.mark.slow
@pytest.mark.parametrize("confined", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_demo(project, confined):
    if not confined:
        (project.bin / "bwrap").unlink()
    done = project("demo", code=0)
    assert ("profile airgap" in done.err, "UNCONFINED" in done.out) == (confined, not confined)
    shown = ("are scripted", "2 attempts", "Denied: a connection", "FAILED: ", "The demo passed")
    assert all(text in done.text for text in shown)
    assert done.out.count("VERIFIED") == 2
    assert not (project.base / "state").exists()
