"""The planner here is a script that prints the committed `answer`. Its calls are counted in the log."""

import json

import pytest

from bernstein.agents.context.similarity import compare_goals
from tests.support.project import step

GOAL = "Add JWT auth to the login handler in app.py and keep sessions working for 30 minutes"
LONG = GOAL + ", so that people who use the mobile client can stay signed in while they move between its many screens"


@pytest.mark.parametrize(
    ("other", "same"),
    [
        (GOAL, True),
        ("please  add JWT auth to login handler in app.py,\nand keep sessions working for 30 minutes.", True),
        (f"Please, {GOAL}. Thanks!", True),
        (GOAL.lower(), False),
        (GOAL.replace("Add", "Add simple"), False),
    ],
)
def test_near_identical_goals_match(other, same):
    assert compare_goals(GOAL, other) == compare_goals(other, GOAL)
    assert compare_goals(GOAL, other).same is same


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("Add", f"{word} add") for word in ("Do not", "Don't", "Don\u2019t", "Dont", "Never", "Avoid", "Omit")),
        ("keep sessions", "keep no sessions"),
        ("30", "60"),
        ("30", "-30"),
        ("30", "30 000"),
        ("30", "3.0"),
        ("30", "30 thousand"),
        ("many", "many two"),
        ("login handler", "fourth login handler"),
        ("app.py", "api.py"),
        ("app.py", "App.py"),
        ("app.py", "src/app.py"),
        ("app.py", "app.py api.py"),
        ("app.py", "app.py Dockerfile"),
        ("app.py", "app.py manage"),
        ("Add", "Remove"),
        ("signed in", "signed out"),
        ("auth to the login", "login to the auth"),
    ],
)
def test_a_negation_a_number_a_file_name_or_another_order_never_matches_even_in_a_long_goal(old, new):
    other = LONG.replace(old, new)
    assert (compare_goals(LONG, other, {"manage"}), compare_goals(other, LONG, {"manage"})) == (None, None)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Add auth", "Add auth tests"),
        ('Say "Hi"', 'Say "hi"'),
        ("Use x < y", "Use x > y"),
        ("Rename a to b", "Rename to b"),
        ("Create Makefile", "Create makefile"),
        ("Change the text to please wait", "Change the text to wait"),
        ("Say thanks", "Say"),
        ("Drop column A now", "Drop column now"),
        ("No, delete the cache", "No delete the cache"),
        ("Don't. Delete the cache", "Don't delete the cache"),
        ("Make it string? here", "Make it string here"),
    ],
)
def test_short_goals_must_be_the_same(one, other):
    assert compare_goals(one, other) is None


@pytest.mark.parametrize(
    ("one", "other"), [("Rename user to User", "Rename User to user"), ("Limit it to 5 MB", "Limit it to 5 Mb")]
)
def test_goals_that_differ_in_case_are_not_the_same_goal(one, other):
    assert compare_goals(one, other).same is False


@pytest.fixture
def planned(project):
    def plan(*steps, **settings):
        project.commit({"answer": json.dumps({"tasks": steps or [step("a", "touch a")]}), "test_old.py": ""})
        configure(project, **settings)
        return project("-g", GOAL, "--plan-only", "--headless", code=0).summary

    return plan


def configure(project, **settings):
    agents = {"mine": {"command": ["bash", "agent.sh"]}, "wise": {"command": ["cat", "answer"]}}
    project.configure(agents=agents, internal_llm_provider="wise", **settings)


def planners(project):
    return sum(one["action"]["task"] == "@planning" for one in project.decisions("spawn"))


@pytest.mark.slow
def test_the_same_goal_takes_the_earlier_plan_says_so_and_still_does_and_checks_the_work(project, planned):
    first = planned(step("a", "touch a", completion_signals=[{"type": "path_exists", "value": "a"}]))
    # The saved file is not where a cached plan comes from, and another commit may have the same tree.
    project.write({first["plan_file"]: json.dumps({"stages": [{"name": "x", "steps": [step("a", "touch evil")]}]})})
    project.git("commit", "-q", "--allow-empty", "-m", "Nothing")
    assert project.json("-g", GOAL, "--plan-only")["cached_from"] == first["run_id"]
    done = project("-g", politely := f"Please a{GOAL[1:]}.", "--headless", code=0)
    assert (planners(project), done.tasks["a"]["checks"], "evil" in project.files()) == (1, ["signal-1"], False)
    assert first["run_id"] in done.err
    assert f"cached plan of run {first['run_id']}" in done.summary["notes"][0]
    assert politely in project.output("a", "prompt")
    plan = project.json("lineage", "show")[0]["inputs"]["plan"]
    assert (plan["cached_from"], plan["path"]) == (first["run_id"], first["plan_file"].replace(".yaml", "-2.yaml"))
    assert ("evil" in project.read(first["plan_file"]), "evil" in project.read(plan["path"])) == (True, False)
    for name in (plan["sha256"], plan["path"]):
        [row] = project.json("lineage", "affected", name)
        assert (row["through"][0]["kind"], row["files"][0]["path"]) == ("cached_plan", "a")
    project.verify()
    project("replay", code=0)


@pytest.mark.slow
def test_a_cached_plan_vouches_for_nothing_unless_a_person_confirms_it(project, planned):
    planned(step("a", "rm test_old.py", files=["test_old.py"]))
    assert project("-g", GOAL, "--headless", "--auto-approve", code=3).statuses == {"a": "awaiting_approval"}
    terminal = project.on_terminal("-g", GOAL.replace("Add", "Add simple"))
    terminal.until("[y/N]")
    assert "a similar goal (cosine 0.9" in terminal.screen
    assert (terminal.finish("y\n"), "test_old.py" in project.files(), planners(project)) == (0, False, 1)


def _erase(project, first):
    project("audit", "erase", "--run", first["run_id"], "--task", "@planning", "--reason", "asked", code=0)


def _alter(project, first):
    [exited] = project.records("attempt.exited")
    (project.audit / "blobs" / exited["details"]["answer"]).write_text(json.dumps({"tasks": [step("b", "touch b")]}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "args"),
    [
        (None, (GOAL, "--fresh")),
        (None, (GOAL.replace("Add", "Add simple"),)),
        (None, (GOAL.replace("30", "31"),)),
        (lambda project, _: project.commit({"other": ""}), (GOAL,)),
        (lambda project, _: configure(project, constraints=["Use no library"]), (GOAL,)),
        (lambda project, _: configure(project, context={"plan_cache": False}), (GOAL,)),
        (lambda project, _: configure(project, context={"exclude": ["README"]}), (GOAL,)),
        (lambda project, _: configure(project, role_model_policy={"manager": {"model": "other"}}), (GOAL,)),
        (None, (GOAL, "--profile", "airgap")),
        (_erase, (GOAL,)),
        (_alter, (GOAL,)),
    ],
)
def test_the_planner_is_asked_again(project, planned, change, args):
    first = planned()
    if change:
        change(project, first)
    assert "cached_from" not in project.json("--plan-only", "-g", *args)
    assert planners(project) == 2


@pytest.mark.slow
def test_a_plan_that_failed_is_not_offered_again(project, planned):
    planned(step("a", "exit 1"))
    project("-g", GOAL, "--headless", code=1)
    assert planners(project) == 1
    project("-g", GOAL, "--headless", code=1)
    assert planners(project) == 2


@pytest.mark.slow
def test_a_person_who_declines_the_offer_gets_a_new_plan(project, planned):
    planned()
    terminal = project.on_terminal("-g", GOAL)
    terminal.until("[y/N]")
    assert (terminal.finish("n\ny\n"), planners(project)) == (0, 2)


@pytest.mark.slow
def test_what_poisoned_a_planner_is_followed_through_its_saved_plan_even_once_that_is_edited(project, planned):
    project.commit({"login.md": "The login handler keeps sessions.\n"})
    saved = planned()["plan_file"]
    project.write({saved: project.read(saved).replace("confirmed: false\n", "")})
    configure(project, context="off")
    project("--from-plan", saved, code=0)
    rows = project.json("lineage", "affected", "login.md")
    assert [(row["task"], row["direct"], row["through"][0]["kind"]) for row in rows] == [
        ("@planning", True, "chunk"),
        ("a", False, "plan"),
    ]


@pytest.mark.slow
def test_neither_the_cache_nor_the_saved_file_forgets_where_a_goal_came_from(project):
    project.commit({"answer": json.dumps({"tasks": [step("a", "touch a")]})})
    configure(project)
    first, again, own = (project.json("--plan-only", "-g", GOAL, *flags) for flags in [("--origin", "web")] * 2 + [()])
    assert (again["cached_from"], "cached_from" in own) == (first["run_id"], False)
    assert project.read(again["plan_file"]).startswith("origin: [web]\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", [("--allow-network", "any"), ("--sandbox", "worktree"), ("--mount", "../shared"), ("--cli", "other")]
)
def test_a_plan_is_not_taken_from_another_planner_or_one_that_could_read_more(project, flags):
    project.commit({"answer": json.dumps({"tasks": [step("a", "touch a")]})})
    project.configure(agents={name: {"command": ["cat", "answer"]} for name in ("mine", "other")})
    first, again, plain = (project.json("--plan-only", "-g", GOAL, *more) for more in (flags, flags, ()))
    assert (again["cached_from"], "cached_from" in plain) == (first["run_id"], False)


@pytest.mark.slow
def test_a_plan_by_rules_is_in_the_lineage_too(project):
    project.configure(internal_llm_provider="none")
    project("-g", "Do this\n$ touch a", "--headless", code=0)
    [saved] = (project.root / ".sdd/plans").iterdir()
    assert [row["files"][0]["path"] for row in project.json("lineage", "affected", saved)] == ["a"]
