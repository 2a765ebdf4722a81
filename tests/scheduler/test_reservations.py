"""Calls under way count against the cap of every task that shares it."""

import pytest

from bernstein.evidence.records import actions as act
from bernstein.evidence.records.commands import PostedTask, PostTasks
from bernstein.evidence.records.environment import Endpoint
from bernstein.evidence.records.spec import Task
from bernstein.scheduler.decide import decide
from bernstein.scheduler.reservations import must_wait
from tests.scheduler.test_properties import DIGEST, Simulation, allow, make_spec

CAP = 1000


def post(run, name, parent=None):
    task = Task(id=name, title="T", description=DIGEST, vouched=False, depends_on=(parent,) if parent else ())
    posted = PostedTask(task=task, details=DIGEST, fingerprint=DIGEST, parent=parent)
    run.add(allow(PostTasks(by="me", worker=parent, posts=(posted,))))
    run.fates[name] = ["good"]


def start_agents(run):
    """Carry out all that the scheduler decides, and leave each agent running."""
    while action := next(decide(run.state), None):
        run.add(allow(action))
        if not isinstance(action, act.Spawn):
            run.add(run.outcome(len(run.events) - 1, action))


def call(task):
    endpoint = Endpoint(provider="openai", host="models.example", port=443)
    return act.CallModel(
        task=task, attempt=1, endpoint=endpoint, route="/", model="m", request_sha256=DIGEST, reserved_micro_usd=CAP
    )


@pytest.mark.parametrize(("second", "waits"), [("two", True), ("other", False)])
def test_tasks_that_share_a_cap_wait_for_each_others_reservations(second, waits):
    run = Simulation(make_spec((), api="served", task_budget=CAP, max_agents=4), {})
    post(run, "parent")
    start_agents(run)
    [parents_agent] = run.state.open_permits.items()
    for name, parent in (("one", "parent"), ("two", "parent"), ("other", None)):
        post(run, name, parent)
    run.add(run.outcome(*parents_agent))
    start_agents(run)
    assert run.state.tasks[second].phase == "running"
    assert not must_wait(run.state, call(second))

    run.add(allow(call("one")))

    assert must_wait(run.state, call(second)) == waits
