"""Before and after the queue: who may start and from where, whose work joins it, and who gets another attempt."""

import pytest

from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.commands import PostedTask, Withdraw
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.spec import SHELL_AGENT, Task, WorkflowNode
from bernstein.evidence.state import Failure, counts_as_failure
from bernstein.scheduler.decide import decide, retries_left
from tests.scheduler.test_landing_tables import BASE, OTHER, OWN, do, start
from tests.scheduler.test_properties import DIGEST, Simulation, advance_to, allow, make_spec
from tests.scheduler.test_queue_tables import arriving, but, change, checked, lost, refuses, serial, upcoming

COMMAND = WorkflowNode(command=True)


def task(name="a", **fields):
    return Task(id=name, title="T", description=DIGEST, **fields)


def begun(*tasks, **spec):
    run = Simulation(make_spec(tasks, **spec), {one.id: ["good"] * 3 for one in tasks})
    do(run, upcoming(run))
    return run


def routes(run, **state):
    return "".join(one.task for one in decide(run.state._replace(**state)) if one.kind == "route")


def test_an_agent_holds_its_slot_from_its_route_to_its_exit():
    run = begun(task("a"), task("b"), task("c"), max_agents=2)
    assert routes(run) == "ab"
    for expected in ("b", "bc", "bc"):
        permit = start(run, action := upcoming(run))
        assert routes(run) == ("bc" if action.kind == "collect" else "b")
        run.add(run.outcome(permit, action))
        assert routes(run) == expected


def test_priority_counts_only_when_work_lands_as_it_arrives():
    tasks = (task("a"), task("b", priority=1))
    assert (routes(begun(*tasks)), routes(begun(*tasks, land="ready"))) == ("ab", "ba")


def test_a_halted_run_starts_only_reviews_and_with_no_budget_not_those():
    run = begun(task("a"), task("r", job="review"))
    spent = {"latest_environment": but(run.state.environment, budget=1), "spent": 1}
    assert [routes(run, **state) for state in ({}, {"draining": True}, spent)] == ["ra", "r", ""]
    assert routes(run, strikes={"tests": 3}) == ""
    run, spawn = advance_to(act.Spawn)
    assert list(decide(run.state._replace(draining=True))) == [act.Pause(reason="drained")]
    assert list(decide(run.state._replace(**spent))) == [spawn]
    assert next(decide(serial().state._replace(draining=True))).kind == "merge"


def test_a_stopping_run_pauses_once_nothing_is_under_way():
    permit = start(run := serial(), merge := upcoming(run))
    run.add(ev.Stopping(reason="signal"))
    assert not list(decide(run.state))
    run.add(run.outcome(permit, merge))
    assert list(decide(run.state)) == [act.Pause(reason="signal")]


@pytest.mark.parametrize("kind", ["cancel_task", "fail_task"])
def test_withdrawn_work_is_collected_and_dropped_and_never_lands(kind):
    withdraw = Withdraw(kind=kind, by="p", task="a")
    land = upcoming(run := checked(serial("ab")))
    change(run, "a", withdrawn=withdraw)
    refuses(run, land, "task a was withdrawn")
    start(run, upcoming(run))
    assert (run.state.tasks["a"].phase, counts_as_failure(run.state.tasks["a"])) == ("withdrawn", kind == "fail_task")
    run, collect = advance_to(act.Collect)
    change(run, "t", withdrawn=withdraw)
    assert upcoming(run) == collect
    do(run, collect)
    assert upcoming(run) == act.Drop(task="t")


def test_a_task_starts_only_after_what_it_needs_has_landed_and_is_blocked_if_that_fails():
    run = begun(task("a"), task("b", depends_on=("a",)))
    route, block = but(upcoming(run), task="b"), act.Block(task="b", by="a")
    refuses(run, route)
    refuses(run, block, "has not failed")
    refuses(run, but(block, by="b"), "does not depend")
    change(run, "a", phase="failed")
    refuses(run, route)
    assert upcoming(run) == block
    change(run, "a", phase="done")
    assert upcoming(run) == route
    start(run, route)


def test_a_route_a_spawn_and_a_collect_must_each_follow_from_the_one_before():
    run, agents = begun(task()), dict.fromkeys(("a", SHELL_AGENT), Manifest(command=("a",)))
    run.state = run.state._replace(spec=but(run.state.spec, agents=agents))
    for lies in (
        ({"base": OTHER}, {"agent": "x"}, {"agent": SHELL_AGENT}),
        ({"base": OTHER}, {"agent": "x"}, {"prompt": "1" * 64}, {"card": "1" * 64}),
        ({"base": OTHER},),
    ):
        action = upcoming(run)
        for lie in lies:
            refuses(run, but(action, **lie))
        if action.kind == "collect":
            refuses(run, act.ReadAnswer(task="a", attempt=1))
        do(run, action)
    assert (run.state.tasks["a"].phase, run.state.tasks["a"].last_attempt.by_login) == ("queued", False)


@pytest.mark.parametrize(
    ("fields", "budget_owner", "exited", "collected", "cause"),
    [
        ({}, None, {}, {"files": 0}, "no_changes"),
        ({"signals": (OWN,)}, None, {}, {"files": 0}, None),
        ({"signals": (OWN,)}, "a", {}, {"files": 0}, "no_changes"),
        ({}, None, {"refusal": "provider_auth"}, {"files": 0}, "provider_auth"),
        ({}, None, {"refusal": "provider_auth"}, {}, None),
        ({}, None, {"cause": "timeout"}, {}, "timeout"),
        ({}, None, {}, {"commit": None}, "error"),
        ({}, None, {}, {"credentials": ("f",)}, "credential"),
    ],
)
def test_only_usable_work_joins_the_queue(fields, budget_owner, exited, collected, cause):
    run = begun(task(**fields))
    for outcome in ({}, exited):
        do(run, upcoming(run), **outcome)
    change(run, "a", budget_owner=budget_owner)
    do(run, upcoming(run), **collected)
    assert getattr(action := upcoming(run), "cause", None) == cause and (action.kind == "merge") == (cause is None)


@pytest.mark.parametrize(("land", "own"), [("plan", BASE), ("ready", OTHER)])
def test_a_retry_starts_from_the_tip_only_if_the_attempt_had_reached_the_head_of_the_queue(land, own):
    def ahead(run):
        run.state = run.state._replace(commits=(BASE, OTHER))
        run.trees[OTHER] = OTHER
        return run

    assert upcoming(ahead(begun(task(), land=land))).base == own
    conflicted, failed = (ahead(serial(spec={"land": land}, fates={"a": [fate]})) for fate in ("conflict", "red"))
    for run, base in ((conflicted, OTHER), (failed, OTHER), (advance_to(act.Fail, "crash")[0], own)):
        run.state = ahead(run).state._replace(spec=but(run.state.spec, land=land, max_retries=1))
        while (action := upcoming(run)).kind != "retry":
            do(run, action)
        start(run, action)
        assert upcoming(run).base == base
    before = conflicted.state.tasks["a"]
    conflicted.add(ev.Voided(permit=start(conflicted, upcoming(conflicted))))
    assert conflicted.state.tasks["a"] == before and before.last_attempt.failure == Failure("conflict", names=("f",))


@pytest.mark.parametrize(("paths", "started"), [("ff", ""), ("fg", "b")])
def test_tasks_that_conflicted_in_one_file_take_turns(paths, started):
    run = arriving("abc")
    for name, path in zip("ab", paths, strict=True):
        lost(run, name, path)
    change(run, "b", phase="pending")
    assert (routes(run), routes(run, spec=but(run.state.spec, land="plan"))) == (started, "b")


@pytest.mark.parametrize(
    ("causes", "land", "fields", "posted", "left"),
    [
        (["check"], "plan", {}, None, 2),
        (["until", "interrupted", *["rate_limited"] * 20], "plan", {}, None, 3),
        (["rate_limited"] * 21, "plan", {}, None, 2),
        (["conflict"], "plan", {}, None, 2),
        (["conflict"] * 11, "ready", {}, None, 2),
        (["conflict"], "plan", {"node": COMMAND}, None, 1),
        (["bad_answer"], "plan", {"job": "review"}, None, 1),
        (["check"], "plan", {}, 5, 5),
    ],
)
def test_only_the_agents_own_failures_use_up_retries(causes, land, fields, posted, left):
    state = serial(spec={"land": land}).state
    past = tuple(state.tasks["a"].last_attempt._replace(failure=Failure(cause)) for cause in causes)
    post = posted and PostedTask(task=task(), details=DIGEST, fingerprint=DIGEST, max_retries=posted)
    assert retries_left(state, state.tasks["a"]._replace(spec=task(**fields), attempts=past, post=post)) == left


@pytest.mark.parametrize("kind", ["route", "retry"])
def test_a_task_fails_for_good_when_its_route_or_its_retry_is_denied(kind):
    run = begun(task())
    run.fates["a"] = ["crash"]
    while (action := upcoming(run)).kind != kind:
        do(run, action)
    run.add(but(allow(action), allowed=False))
    start(run, upcoming(run))
    assert (run.state.tasks["a"].phase, run.state.streak) == ("failed", 1)
