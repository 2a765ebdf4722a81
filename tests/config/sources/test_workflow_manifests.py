import re
from pathlib import Path

import pytest

from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.sources.workflow import WorkflowRun, read_workflow
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import Task
from tests.support.project import Project

HEAD = "name: flow\ndescription: Does things.\n"
FULL = f"""{HEAD}version: 1.10
nodes:
  - id: 2nd
    depends_on: [first]
    agent: qa
    prompt: |
      Café: {{goal}}
    fresh_context: true
    interactive: false
    timeout_seconds: 60
    loop:
      until: "make test"
  - id: first
    command: true
"""


def read(tmp_path, text):
    (tmp_path / "flow.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_workflow(tmp_path / "flow.yaml", "flow.yaml")


def one_node(fields):
    return f"{HEAD}nodes:\n  - {{id: a, {fields}}}\n"


@pytest.mark.parametrize("saved", [FULL, FULL.replace("\n", "\r\n").encode("utf-8-sig"), FULL.encode("utf-16")])
def test_every_key_of_the_format_is_read_however_the_file_was_saved(tmp_path, saved):
    workflow = read(tmp_path, saved)
    first, second = workflow.steps
    assert (workflow.version, first.command, first.options.timeout_s) == ("1.10", "true", 1800)
    assert (second.prompt, second.until, second.depends_on) == ("Café: {goal}\n", "make test", ("first",))
    assert second.options.as_json_data() == {
        "command": False,
        "timeout_s": 60,
        "fresh_context": True,
        "max_iterations": 10,
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "has no name"),
        ("name: My Flow", "1: .*cannot be the name"),
        ("name: flow\nnodes: []", "has no description"),
        (f"name: flow\ndescription: {'x' * 513}", "limit of 512"),
        (f"{HEAD}version: one", "3: version"),
        (f"{HEAD}nodes: []", "has no nodes"),
        (f"{HEAD}stages: [a]", "this is a plan"),
        (one_node("command: x") + "extra: false", '5: "extra" is not a key'),
        (one_node("comand: x"), 'Did you mean "command"'),
        (one_node("command: x, agent: qa, prompt: y"), "exactly one"),
        (one_node("command: ' '"), "exactly one"),
        (one_node("agent: qa"), "no prompt"),
        (one_node("command: x, prompt: y"), "takes no prompt"),
        (one_node("command: x, interactive: true"), "4: .*is interactive.*--approval review"),
        (one_node("command: x, timeout_seconds: 0"), "1 to 86400"),
        (one_node("command: x, loop: {until: y, max_iterations: 1001}"), "1 to 1000"),
        (one_node("command: x, loop: {max_iterations: 2}"), "has no until"),
        (one_node("command: x, loop: {until: y, max: 2}"), '"max" is not a key'),
        (one_node("command: x, depends_on: [a]"), "cycle: a -> a"),
        (one_node("command: x, depends_on: [b]"), "does not exist"),
        (one_node("command: x") + "  - {id: a, command: y}", "5: .*already used on line 4"),
        (one_node("command: x") + "  - {id: ../b, command: y}", "cannot be the id"),
        pytest.param(one_node(f"command: {'x' * 100_001}"), "Put it in a script", id="long"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_line(tmp_path, text, said):
    with pytest.raises(UsageError, match=rf"^flow\.yaml:.*{said}"):
        read(tmp_path, text)


def test_a_goal_cannot_blow_the_prompts_up(tmp_path):
    workflow = read(tmp_path, one_node(f"agent: qa, prompt: '{'{goal}' * 2000}'"))
    with pytest.raises(UsageError, match="with the goal filled in"):
        WorkflowRun(workflow, "x" * 10_000).plan(Diagnostics(), preview=False)


def test_a_plans_task_is_recorded_without_a_word_of_workflows():
    assert "node" not in Task(id="a", title="", description="0" * 64).as_json_data()


def test_the_manifest_in_the_manual_is_valid(tmp_path):
    [text] = re.findall(r"(?s)```yaml\n(.*?)```", (Path(__file__).parents[3] / "docs/workflows.md").read_text())
    assert len(read(tmp_path, text).steps) == 4


@pytest.mark.slow
def test_a_name_is_looked_up_in_the_project_then_at_home_then_in_the_stock(tmp_path):
    project = Project(tmp_path, git_init=None)
    assert project.json("workflow", "show", "hot-fix")["source"] == "bundled"
    project.write({"../home/.bernstein/workflows/hot-fix.yml": FULL, "hot-fix": "a stray file"})
    assert project("workflow", "show", "hot-fix", code=0).out == FULL
    project.write({".bernstein/workflows/hot-fix.yaml": one_node("command: x"), ".bernstein/workflows/bad.yaml": "["})
    rows = {row["name"]: row for row in project.json("workflow", "list")}
    assert (rows["hot-fix"]["source"], rows["hot-fix"]["nodes"], len(rows["hot-fix"]["hides"])) == ("project", 1, 2)
    assert "not valid YAML" in rows["bad"]["error"]
    assert [row["source"] for row in project.json("workflow", "list", "--bundled-only")] == ["bundled"] * 6
    assert "INVALID" not in project("workflow", "list", "--dir", tmp_path / "shared", code=0).out
    assert 'Did you mean "hot-fix"' in project("workflow", "validate", "hotfix", code=2).err


def test_init_writes_a_workflow_that_runs_and_replaces_nothing_unasked(project):
    project.configure()
    project("workflow", "init", "mine", code=0)
    assert len(project("workflow", "run", "mine", "-g", "Look", "--headless", code=0).tasks) == 3
    project.write({".bernstein/workflows/mine.yaml": "edited"})
    assert "--force" in project("workflow", "init", "mine", code=2).err
    assert project.read(".bernstein/workflows/mine.yaml") == "edited"
    project("workflow", "init", "mine", "--force", code=0)
    assert "is valid" in project("workflow", "validate", "mine", code=0).out
    project("workflow", "init", "../out", code=2)
    project("workflow", "init", "hot-fix", "--target", "flows", code=0)
    assert project.read("flows/hot-fix.yaml") == project("workflow", "show", "hot-fix", code=0).out
