"""`import bernstein` gives the commands' own answers, and behaves as a library."""

import ast
import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import bernstein
from tests.support.project import Project, step

ROOT = Path(__file__).parents[3]
TOUCH = step("a", "echo more >> a")


@pytest.fixture
def in_process(project, monkeypatch):
    """Give this process the project's environment, and a current folder outside the project."""
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.base / "home")
    return project


@pytest.fixture
def exported(in_process):
    """A project with one sealed run, and `trust.json` and `run.bundle` beside it."""
    in_process.run(TOUCH)
    export_trust(in_process)
    in_process("audit", "export", "latest", "-o", in_process.base / "run.bundle", code=0)
    return in_process


def export_trust(project):
    (path := project.base / "trust.json").write_text(project("keys", "export", code=0).out)
    return path


def run_python(project, code):
    command = [sys.executable, "-P", "-c", code]
    done = subprocess.run(command, cwd=project.root, env=project.env, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def assert_both_agree(project, trust, expected_code):
    """Each function's outcome is its command's: the same exit code, and the same words."""
    bundle = project.base / "run.bundle"
    for verify, path, command in (
        (bernstein.verify_bundle, bundle, ("verify", bundle)),
        (bernstein.verify_log, project.root, ("audit", "verify")),
    ):
        done = project(*command, "--public-key", trust, "--json", code=expected_code)
        try:
            code, lines = 0, verify(path, trust=trust).explanation
        except bernstein.BernsteinError as error:
            code, lines = error.exit_code, [str(error)]
        assert code == expected_code
        printed = "\n".join(json.loads(done.out)["explanation"]) if done.out else done.err.removeprefix("error: ")
        assert "\n".join(lines) == printed.rstrip("\n")


def test_type_checkers_see_the_names_that_are_exported():
    stub = ast.parse(Path(bernstein.__file__).with_suffix(".pyi").read_text())
    imported = {
        alias.name: node.module for node in stub.body if isinstance(node, ast.ImportFrom) for alias in node.names
    }
    assert imported == {name: getattr(bernstein, name).__module__ for name in bernstein.__all__[1:]}
    assert ast.literal_eval(stub.body[-1].value) == sorted(bernstein.__all__)
    assert set(bernstein.__all__) <= set(dir(bernstein)) and not hasattr(bernstein, "no_such_name")


@pytest.mark.slow
def test_verified_evidence_names_its_run_wherever_the_log_lies(exported):
    run_id, trust = exported.json("status")["run_id"], exported.base / "trust.json"
    assert_both_agree(exported, trust, 0)
    bundle = bernstein.verify_bundle("../run.bundle", trust="../trust.json")
    assert (bundle.run_id, bundle.run_status) == (run_id, "done")
    assert bernstein.verify_bundle("../run.bundle").run_id == run_id
    copy = shutil.copytree(exported.audit, exported.base / "copy")
    before = sorted(copy.rglob("*"))
    for path in (exported.root, str(exported.audit), copy):
        assert bernstein.verify_log(path, trust=[trust]).run_ids == (run_id,)
    assert sorted(copy.rglob("*")) == before


@pytest.mark.slow
def test_altered_evidence_fails_as_it_does_for_the_commands(exported):
    for file in (exported.base / "run.bundle", *exported.audit.glob("*.jsonl")):
        file.write_bytes(file.read_bytes().replace(b'"actor":"scheduler"', b'"actor":"operator"', 1))
    assert_both_agree(exported, exported.base / "trust.json", 1)


@pytest.mark.slow
def test_a_wrong_trust_file_is_refused_as_it_is_by_the_commands(exported):
    other = Project(exported.base / "other")
    other.run(TOUCH)
    assert_both_agree(exported, export_trust(other), 1)
    (nonsense := exported.base / "nonsense.json").write_text("{}")
    assert_both_agree(exported, nonsense, 2)


@pytest.mark.slow
def test_evidence_under_a_revoked_key_raises_and_is_never_returned(exported):
    exported("keys", "rotate", code=0)
    exported("audit", "export", "latest", "-o", exported.base / "run.bundle", code=0)
    exported("keys", "revoke", exported.json("keys", "list")[0]["id"], "--from", 0, code=0)
    assert_both_agree(exported, export_trust(exported), 3)


@pytest.mark.slow
def test_no_other_log_or_key_is_taken_for_the_one_that_was_named(exported):
    trust = exported.base / "trust.json"
    with pytest.raises(bernstein.EvidenceError, match="no such folder"):
        bernstein.verify_log(exported.root / "mistyped", trust=trust)
    with pytest.raises(bernstein.UsageError, match="names no file"):
        bernstein.verify_log(exported.root, trust=[])
    copy = shutil.copytree(exported.audit, exported.root / "copy")
    (copy / "checkpoint").unlink()
    with pytest.raises(bernstein.EvidenceError, match="checkpoint"):
        bernstein.verify_log(copy, trust=trust)
    (empty := exported.root / "empty").mkdir()
    shutil.copytree(exported.audit, exported.root / "above/audit")
    for folder in (empty, exported.root / "above"):
        with pytest.raises(bernstein.EvidenceError, match="holds no log"):
            bernstein.verify_log(folder, trust=trust)
    with pytest.raises(bernstein.UsageError, match="not a path"):
        bernstein.verify_log(None, trust=trust)
    assert bernstein.verify_log(exported.root, trust=trust, since=None).run_ids


@pytest.mark.slow
def test_verifying_loads_no_engine_or_scheduler_and_nothing_that_windows_lacks(exported):
    code = """
import sys
sys.modules.update(dict.fromkeys(["fcntl", "pwd", "resource", "termios"]))
import bernstein
assert [name for name in sys.modules if name.startswith("bernstein")] == ["bernstein"]
bernstein.verify_bundle("../run.bundle", trust="../trust.json")
bernstein.verify_log(".", trust="../trust.json")
print([name for name in sys.modules if name.startswith(("bernstein.engine", "bernstein.scheduler", "bernstein.cli"))])
"""
    assert run_python(exported, code) == "[]\n"


@pytest.mark.slow
def test_a_plan_runs_twice_from_elsewhere_and_from_a_thread_and_leaves_the_caller_as_it_was(in_process, capfd):
    in_process.plan(TOUCH)
    in_process.commit({"plan.yaml": in_process.read("plan.yaml")})
    in_process.write({"README": "edited\n"})

    def caller():
        return Path.cwd(), dict(os.environ), [signal.getsignal(number) for number in signal.valid_signals()]

    before = caller()
    first = bernstein.run_plan("../repo/plan.yaml", budget_usd=1.5)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(bernstein.run_plan, in_process.root / "plan.yaml").result()
    assert caller() == before and capfd.readouterr() == ("", "")
    assert (first.status, first.exit_code, first.promoted) == ("done", 0, True)
    assert [(task.id, task.status) for task in second.tasks] == [("a", "done")] and first.run_id != second.run_id
    assert any("uncommitted edits" in warning for warning in first.warnings)
    assert in_process.read("a") == "more\nmore\n"
    assert in_process.decisions("start_run")[0]["action"]["conditions"]["budget"] == 1_500_000


@pytest.mark.slow
def test_a_failed_task_is_in_the_summary_and_a_plan_may_lie_outside_its_repository(in_process):
    in_process.plan(step("a", "exit 7"))
    plan = (in_process.root / "plan.yaml").rename(in_process.base / "plan.yaml")
    summary = bernstein.run_plan(plan, repository=in_process.root)
    assert (summary.status, summary.exit_code, summary.tasks[0].status) == ("failed", 1, "failed")
    assert "7" in summary.tasks[0].reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cli": "nobody"}, 'agent "nobody" is not known'),
        ({"max_agents": 0}, "--max-agents"),
        ({"profiles": "airgap", "allow_network": "any"}, "the policy denies this run"),
        ({"flags": ["--dry-run"]}, "nothing is run"),
        ({"flags": ["--max-agents", 0], "profiles": None, "policies": None}, "--max-agents"),
        ({"model": "a\0"}, "NUL"),
        ({"flags": ["--model", None]}, "holds None"),
        ({"mounts": [3]}, "not a path"),
        ({"budget_usd": float("nan")}, "--budget"),
    ],
)
def test_a_run_that_cannot_start_raises_the_commands_error(in_process, arguments, message):
    in_process.plan(TOUCH)
    with pytest.raises(bernstein.UsageError, match=message):
        bernstein.run_plan(in_process.root / "plan.yaml", **arguments)


@pytest.mark.slow
def test_a_tiny_budget_is_not_rounded_to_no_limit(in_process):
    in_process.plan(TOUCH)
    bernstein.run_plan(in_process.root / "plan.yaml", budget_usd=1e-7)
    [start] = (
        action
        for record in in_process.records("gate.decision")
        if "conditions" in (action := record["details"]["action"])
    )
    assert start["conditions"]["budget"] == 1


def test_inside_an_event_loop_the_way_to_a_thread_is_named(in_process):
    async def call():
        bernstein.run_plan("plan.yaml")

    with pytest.raises(bernstein.UsageError, match=r"asyncio\.to_thread"):
        asyncio.run(call())


@pytest.mark.slow
def test_an_interrupted_call_leaves_its_run_paused(project):
    latch = project.latch("held")
    project.plan(step("a", latch.wait))
    code = f"import bernstein; bernstein.run_plan('plan.yaml', mounts={str(latch.path.parent)!r})"
    command = [sys.executable, "-P", "-c", code]
    with subprocess.Popen(command, cwd=project.root, env=project.env, stderr=subprocess.PIPE) as caller:
        latch.reached()
        caller.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in caller.stderr.read()
    latch.abandon()
    assert json.loads(project("status", "--json").out)["status"] == "paused"


@pytest.mark.slow
def test_the_examples_in_the_docs_work(project):
    project.plan(TOUCH)
    project.program("bernstein", f'#!/bin/sh\nexec {sys.executable} -P -m bernstein "$@"\n')
    printed = ""
    for language, code in re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/python-api.md").read_text()):
        if language == "sh":
            subprocess.run(["sh", "-ec", code], cwd=project.root, env=project.env, check=True)
        else:
            printed += run_python(project, code)
    assert re.fullmatch(r"\S+ done\na done \ndone\nverified \S+ done\n\d+ records in 2 runs\n", printed), printed
