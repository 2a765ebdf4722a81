"""Every suite that is found is run, and nothing is spent until the checks are known to start."""

import json
import shutil

import pytest

from tests.support.project import gate, step

SAMPLE = {
    "pkg.py": "X = 1\n",
    "testing/test_pkg.py": "import unittest, pkg\nclass T(unittest.TestCase):\n def test_x(self): assert pkg.X == 1\n",
}
WITH_MAKE = {"c/Makefile": "test:\n\tgrep -q good value\n", "c/value": "good\n"}
WITH_GO = {"svc/go.mod": "module svc\n", "svc/a.go": "package a\n", "svc/a_test.go": "package a\n"}
AGENT = "agents: {mine: {command: [bash, agent.sh]}}\n"


def recorded_spec(project):
    digest = project.decisions("start_run")[-1]["action"]["spec"]
    return json.loads(next((project.audit / "blobs").rglob(f"*{digest[2:]}")).read_text())


def use_what_init_wrote(project):
    written = project.read("bernstein.yaml").replace("cli: auto", "cli: mine").replace("retries: 2", "retries: 0")
    project.write({"bernstein.yaml": written + AGENT})


@pytest.mark.slow
def test_settings_that_name_no_check_get_every_suite(project):
    project.commit(SAMPLE | WITH_MAKE)
    steps = [step("python", "echo X = 2 > pkg.py"), step("make", "echo bad > c/value"), step("fine", "touch a")]
    assert project.run(*steps, code=1).statuses == {"python": "failed", "make": "failed", "fine": "done"}
    project.verify()
    assert '"tests-make-c"?' in project.run(flags=("--dry-run", "--skip-gate", "tests-make"), code=2).err
    shown = project("run", "plan.yaml", "--dry-run", "--skip-gate", "tests-make-c", code=0).out
    assert ("tests-python" in shown, "make test" in shown) == (True, False)


@pytest.mark.slow
def test_after_init_a_suite_that_cannot_start_is_recorded_and_blocks_nothing(project):
    project.commit(SAMPLE | WITH_GO)
    said = project.json("init")
    assert (list(said["gates"]), "program go" in said["left_out"]["tests-go-svc"]) == (["tests-python"], True)
    use_what_init_wrote(project)
    done = project.run(step("a", "touch a"))
    assert "goes without the check tests-go-svc" in done.err and "a" in project.files()
    spec = recorded_spec(project)
    assert spec["unstartable_checks"] == {"tests-go-svc": "the program go was not found"}
    assert [check["name"] for check in spec["gates"]] == ["tests-python"]
    project.verify()


def test_when_the_only_suite_cannot_start_nothing_is_spent_and_init_and_doctor_say_why(project):
    project.commit({"pyproject.toml": "[tool.poetry]\n", "tests/test_a.py": "def test_a(): pass\n"})
    project.program("python3", f'#!/bin/sh\nexec {(project.bin / "python3").resolve()} -S "$@"\n')
    assert "no module pytest" in project("init", code=0).out
    use_what_init_wrote(project)
    assert "poetry install" in project("doctor", code=2).out
    refused = project.run(step("a", "touch a"), code=2).err
    assert "no module pytest" in refused and "--skip-gate tests" in refused
    assert project.decisions("start_run") == []


@pytest.mark.slow
def test_a_named_check_must_start_unless_a_task_is_to_add_it(project):
    project.commit(SAMPLE)
    project.configure(quality_gates={"detect": True, "lint_command": "./check.sh"})
    assert "./check.sh was not found" in project.run(step("a", "touch a"), code=2).err
    project.run(step("a", "echo true > check.sh; chmod +x check.sh", files=["check.sh"]))
    assert "check.sh" in project.files()


def test_a_signal_whose_runner_is_missing_stops_the_run_too(project):
    signals = [{"type": "test_passes", "value": "cargo test new_feature"}]
    assert "program cargo" in project.run(step("a", "touch a", completion_signals=signals), code=2).err


def test_a_detected_lint_counts_only_if_it_is_green_on_the_base(project):
    project.program("ruff", "#!/bin/sh\nexit 1\n")
    project.program("mypy", "#!/bin/sh\n[ ! -e bad ]\n")
    project.commit({"pyproject.toml": "[tool.ruff]\n[tool.mypy]\n"})
    done = project.run(step("bad", "touch bad"), step("fine", "touch fine"), code=1)
    assert project.files() == {"pyproject.toml", "fine"}
    assert "goes without the check lint, since it fails on the last commit" in done.err


def test_agents_do_not_wait_for_the_end_of_a_suite(project):
    """The suite cannot end on the base until an agent has been started."""
    latch = project.latch("suite")
    project.commit({"Makefile": f"test:\n\t@echo running 1 test; [ -e a ] || {latch.wait}\n"})
    assert project.run(step("a", f"echo go > {latch.path}; touch a"), flags=latch.flags).statuses == {"a": "done"}
    assert [record["run_id"] for record in project.records("permit.voided")] == [None]


@pytest.mark.slow
@pytest.mark.parametrize(("installs", "code"), [("tool", 0), ("other", 2)])
def test_a_check_that_needs_the_set_up_step_is_tried_after_it_and_before_any_agent(project, installs, code):
    install = f"mkdir -p node_modules/.bin; cd node_modules/.bin; echo true > {installs}; chmod +x {installs}"
    project.configure(quality_gates=gate("tool"), worktree_setup={"setup_command": install})
    project.run(step("a", "touch a"), code=code)
    if code:
        assert "program tool" in project("resume", "--headless", code=2).err
    assert len(project.decisions("spawn")) == (0 if code else 1)
    project("audit", "verify", code=0)


@pytest.mark.slow
def test_a_run_is_not_resumed_once_its_check_has_gone(project):
    project.program("tool", "#!/bin/sh\n")
    project.configure(quality_gates=gate("tool"), approval="review")
    project.run(step("a", "touch a"), code=3)
    (project.bin / "tool").unlink()
    assert "program tool" in project("resume", "--headless", code=2).err


def test_nothing_is_tried_for_a_run_that_the_policy_denies(project):
    project.configure(quality_gates=gate(f"mkdir {project.base}/ran"))
    project.run(step("a", "touch a"), flags=("--profile", "airgap", "--sandbox", "worktree"), code=2)
    assert not (project.base / "ran").exists()
    assert [decision["allowed"] for decision in project.decisions("start_run")] == [False]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="it needs Node.js")
def test_with_real_npm_broken_javascript_does_not_land_and_a_package_without_its_dependencies_is_recorded(project):
    for tool in ("node", "npm"):
        project.provide(tool, shutil.which(tool))
    manifest = json.dumps({"scripts": {"test": "node --test"}, "dependencies": {"left-out": "1"}})
    test = "require('node:test')('it', () => require('assert').equal(require('%s'), 1))"
    web = {"web/package.json": manifest, "web/x.js": "module.exports = 1", "web/x.test.js": test % "./x"}
    others = {"cli/package.json": manifest, "cli/x.test.js": test % "left-out", "bare/package.json": manifest}
    project.commit(SAMPLE | web | others)
    project("init", code=0)
    use_what_init_wrote(project)
    done = project.run(step("js", "echo 'module.exports = 2' > web/x.js"), step("fine", "touch a # test"), code=1)
    assert done.statuses == {"js": "failed", "fine": "done"}
    assert recorded_spec(project)["unstartable_checks"] == {"tests-js-cli": "its dependency left-out is not installed"}
