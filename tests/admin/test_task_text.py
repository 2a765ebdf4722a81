"""A goal that holds an account number: where it is kept, and that `audit erase --task` finds it everywhere."""

import base64
import json
import subprocess

import pytest

from tests.engine.effects.test_planner_output import advise, goal, plan  # noqa: F401 - a fixture
from tests.support.api import Api
from tests.support.frozen import FrozenProject
from tests.support.project import gate, step

NUMBER = "DE89370400440532013000"
GOAL = f"Refund the customer\nTheir account is {NUMBER}, as they wrote.\n" + "Be careful with rounding. " * 20
TELLS = f"echo I saw {NUMBER}"


def holders(project, text=NUMBER):
    """Every file of the repository, home and state folder, and every git object, with bundles' blobs decoded."""
    paths = [path for top in ("repo", "home", "state") for path in (project.base / top).rglob("*") if path.is_file()]
    found = {str(path.relative_to(project.base)): path.read_bytes() for path in paths}
    command = ["git", "cat-file", "--batch-all-objects", "--batch"]
    found["git objects"] = subprocess.run(
        command, cwd=project.root, env=project.env, capture_output=True, check=True
    ).stdout
    return [name for name, data in found.items() if text.encode() in decoded(data)]


def decoded(data):
    lines = [line for line in data.split(b"\n") if line.startswith(b'{"blob":"')]
    return data + b"".join(base64.b64decode(json.loads(line)["blob"]) for line in lines)


def require_only_erasable(project):
    project("audit", "export", "-o", bundle := project.base / "bundle", code=0)
    assert NUMBER.encode() not in decoded(bundle.read_bytes())
    assert holders(project)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["b", pytest.param("@planning", marks=pytest.mark.slow)])
def test_a_planned_goal_is_erased_from_every_task_the_plan_and_the_run_that_reused_it(project, advise, task):  # noqa: F811
    advise(plan(step("a", TELLS, "touch a"), step("b", "touch b")), quality_gates=gate("echo checked"))
    project.run(step("other", "touch other"))
    unrelated = project.output("other", "prompt")
    first = project.json("status")["run_id"]
    goal(project, "--plan-only", text=GOAL)
    planning = project.json("status")["run_id"]
    goal(project, text=GOAL)
    require_only_erasable(project)
    assert holders(project, "Refund the customer")
    api = Api(project, "gui", "serve")
    assert api.get("/runs/latest")["name"].startswith("Refund the customer")
    api.stop()

    done = project("audit", "erase", "--task", task, "--run", planning if task == "@planning" else "latest", code=0)
    assert holders(project) == holders(project, "Refund the customer") == []
    assert "Erased it from .sdd/plans/" in done.out
    assert "commits' subjects" in done.out and "exported or pushed" in done.out and "earlier release" not in done.out
    assert unrelated in [entry["text"] for entry in project.json("logs", first, "--prompts")]
    project.verify()
    project("status", code=0)
    assert project.by_both_verifiers() == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("text", [f"{GOAL}\n$ {TELLS}; touch a", f"- Refund the customer\n$ touch a\n- Tell\n{GOAL}"])
def test_a_goal_that_rules_planned_leaves_only_the_commits_subjects(project, text):
    project.configure(internal_llm_provider="none")
    project("--headless", f"--goal={text}", code=0)
    require_only_erasable(project)
    project("audit", "erase", "--task", "step-1", code=0)
    assert holders(project) == []
    assert "Refund the customer" in project.git("log", "--format=%s")
    project.verify()


def test_a_workflows_goal_is_erased_from_all_its_nodes(project):
    project.configure()
    nodes = [{"id": name, "agent": "backend", "prompt": f"{{goal}}\n$ {TELLS}; touch {name}"} for name in "ab"]
    project.write({"w.yaml": json.dumps({"name": "w", "description": "Two", "version": "1.0.0", "nodes": nodes})})
    project("workflow", "run", "w.yaml", "-g", f"{'x' * 54} {NUMBER}", "--headless", code=0)
    (project.root / "w.yaml").unlink()
    require_only_erasable(project)
    project("audit", "erase", "--task", "a", code=0)
    assert holders(project) == []


@pytest.mark.slow
def test_a_finished_ticket_loses_its_text_and_can_still_be_depended_on(project):
    project.configure()
    project.write({".sdd/backlog/open/refund.md": f"# Refund\n\n{GOAL}\n$ {TELLS}; touch a\n"})
    project("--headless", code=0)
    require_only_erasable(project)
    assert project.json("audit", "erase", "--task", "refund")["files"] == [".sdd/backlog/done/refund.md"]
    assert holders(project) == []
    project.write({".sdd/backlog/open/next.md": "---\ndepends_on: [refund]\n---\n# Next\n$ touch b\n"})
    assert project("--headless", code=0).statuses == {"next": "done"}


@pytest.mark.slow
def test_a_posted_task_is_erased_with_its_details_and_what_was_said_of_it(project):
    api = Api(project, "serve", "--approval", "review")
    name = api.post(f"# {GOAL}".replace("\n", " "), TELLS, "touch a", metadata={"account": NUMBER})
    api.until_record("candidate.built")
    api("POST", f"/tasks/{name}/cancel", {"reason": f"{NUMBER} is closed"}, status=200)
    api.ended(name)
    failing = api.post(f"{TELLS} >&2; exit 1")
    api.ended(failing)
    api.stop()
    require_only_erasable(project)
    project("audit", "erase", "--task", failing, code=0)
    project("audit", "erase", "--task", name, "--run", project.records("run.started")[0]["run_id"], code=0)
    assert holders(project) == []
    project("audit", "verify", code=0)


@pytest.mark.slow
def test_what_must_stay_is_named(project):
    text = f"{GOAL}\n$ touch a"
    project.run(step("a") | {"description": text})
    project("init", "--new-log", code=0)
    project.run(
        step("b") | {"description": text.replace("touch a", "touch b")}, step("c") | {"description": text}, code=1
    )
    project.write({".sdd/backlog/open/again.md": f"# Again\n\n{text}\n"})
    kept = "\n".join(project.json("audit", "erase", "--task", "c")["not_reached"])
    assert "plan file plan.yaml" in kept and "open/again.md" in kept and "The text in the earlier log" in kept


def test_the_name_that_the_first_release_made_of_a_goal_stays_and_is_named(tmp_path):
    project = FrozenProject(tmp_path, "agents")
    days = {day: day.read_bytes() for day in project.audit.glob("*.jsonl")}
    done = project.json("audit", "erase", "--task", "@planning", "--run", project.runs["goal"])
    assert any("first 80 characters" in place for place in done["not_reached"])
    assert all(day.read_bytes().startswith(data) for day, data in days.items())
    project("audit", "verify", code=0)
