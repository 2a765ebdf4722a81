"""Stored runs verify whatever the scheduler has become. A copy of the package is given another one, to show it."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import bernstein
from tests.support import frozen
from tests.support.project import gate, step

pytestmark = pytest.mark.slow

OTHER_ORDER = """
_in_the_usual_order = _running_steps


def _running_steps(state):
    return reversed(list(_in_the_usual_order(state)))
"""
BUILT_IN_CHECK = """
_without_the_new_check = with_agents_chosen


def with_agents_chosen(spec, *rest):
    from bernstein.evidence.records.spec import Check

    check = Check(name="no-debugger", kind="command", target="! grep -qs breakpoint *.py")
    return _without_the_new_check(spec.model_copy(update={"gates": (check, *spec.gates)}), *rest)
"""
MANY_COMMANDS = """
import contextlib, io, json, sys
from bernstein.cli.main import bernstein
for words in json.loads(sys.argv[1]):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            code = bernstein([*words, "--json"], standalone_mode=False)
        except SystemExit as ending:
            code = ending.code
    print(json.dumps([code or 0, json.loads(out.getvalue())]))
"""


@pytest.fixture(scope="module")
def later_release(tmp_path_factory):
    checkout = tmp_path_factory.mktemp("later")
    package = shutil.copytree(Path(bernstein.__file__).parent, checkout / "src/bernstein")
    shutil.copytree(Path(__file__).parents[2] / "policies", checkout / "policies")
    for name, change in (("scheduler/decide.py", OTHER_ORDER), ("engine/preflight/agent_choice.py", BUILT_IN_CHECK)):
        (package / name).write_text((package / name).read_text() + change)
    return str(package.parent)


def upgrade(project, later_release):
    project.env["PYTHONPATH"], project.real_start = later_release, True


def results(project, commands):
    """The exit code and the JSON of each command. They share one process, since there are many."""
    real, project.command = project.command, [sys.executable, "-P", "-c", MANY_COMMANDS]
    lines = project(json.dumps(commands), code=0).out.splitlines()
    project.command = real
    return [json.loads(line) for line in lines]


def test_the_copy_does_decide_otherwise_and_each_scheduler_leaves_out_the_others_order(project, later_release):
    project.configure(quality_gates=gate("true"))
    earlier = project.run(step("a", "touch a"), step("b", "touch b")).summary["run_id"]
    assert project.json("replay")["order_left_out"] == 0
    upgrade(project, later_release)
    later = project.run(step("c", "touch c"), step("d", "echo breakpoint > d.py"), code=1)
    assert later.statuses == {"c": "done", "d": "failed"}
    assert [one["action"]["task"] for one in project.decisions("route")] == ["a", "b", "d", "c"]
    assert project.json("replay")["order_left_out"] == 0
    assert "Left out: the order" in project("replay", earlier, code=0).out
    project.verify()
    del project.env["PYTHONPATH"]
    assert "Left out: the order" in project("replay", code=0).out
    project.verify()


@pytest.mark.parametrize("name", frozen.names())
def test_every_stored_run_is_judged_as_before(tmp_path, later_release, name):
    project = frozen.FrozenProject(tmp_path, name)
    commands = [["audit", "verify"], ["compliance", "report", "--framework", "soc2", "--since", "2001-01-01"]]
    commands += [["verify", str(bundle)] for bundle in project.bundles().values()]
    for run in project.json("audit", "verify", code=None)["runs"]:
        commands += [[*words, run["run_id"]] for words in (["replay"], ["lineage", "verify"], ["status"])]
    before = results(project, commands)
    upgrade(project, later_release)
    after = results(project, commands)
    for _, report in before + after:
        report.pop("made", None)
    assert after == before
    assert "failed" not in {report["status"] for _, report in after if "verified" in report}
