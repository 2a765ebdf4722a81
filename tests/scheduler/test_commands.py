"""Commands at random moments of a served run, which is also drained, stopped and killed."""

from random import Random

import pytest

from bernstein.engine.control.task_view import status_of
from bernstein.evidence import commands
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.commands import Amend, Claim, Complete, PostedTask, PostTasks, Progress, Withdraw
from bernstein.evidence.records.spec import Task
from bernstein.scheduler.decide import decide
from tests.scheduler.test_machine import REVIEW, Engine
from tests.scheduler.test_properties import CONDITIONS, DIGEST, Simulation, allow, make_spec

FATES = ["good"] * 8 + ["bad", "limited", "void"]


class Served(Engine):
    def __init__(self, random):
        super().__init__()
        limits = {"land": random.choice(["plan", "ready"]), "max_agents": random.randint(1, 3), "breaker": 3}
        self.run = Simulation(make_spec((), api="served", max_retries=random.randint(0, 2), **limits), {})
        self.random, self.passed, self.approved, self.withdrawn = random, set(), set(), set()

    def give(self, command):
        if not (commands.why_not_acceptable(self.state, command) or commands.worker_violations(self.state, command)):
            self.run.add(allow(command))
            self.withdrawn |= {command.task} if isinstance(command, Withdraw) else set()

    def post(self):
        draw, work = self.random.random, self.state.work_tasks
        needs, after = (tuple(task.spec.id for task in work if draw() < 0.15) for _ in range(2))
        own = {"signals": (REVIEW,) * (draw() < 0.4), "needs_approval": draw() < 0.3}
        task = Task(id=f"t{len(work)}", title="T", description=DIGEST, depends_on=needs, after=after, **own)
        parent = next((one.spec for one in work if one.phase == "running" and draw() < 0.5), None)
        if parent:
            task = parent.model_copy(update={"id": task.id, "depends_on": (parent.id,), "vouched": False})
        post = PostedTask(task=task, details=DIGEST, fingerprint=DIGEST, parent=parent and parent.id)
        self.give(PostTasks(by="me", worker=parent and parent.id, posts=(post,)))

    def command(self):
        for task in self.random.sample(
            going := [one for one in self.state.work_tasks if not one.is_finished], bool(going)
        ):
            about = {"by": "me", "task": task.spec.id}
            kind = self.random.choice(["cancel_task", "fail_task", "block_task"])
            complete = Complete(attempt=commands.next_to_complete(task), text=DIGEST, **about)
            others = [Claim(**about), Amend(priority=1, **about), Progress(text=DIGEST, **about)]
            self.give(self.random.choice([Withdraw(kind=kind, **about), complete, complete, *others]))

    def judge_one(self):
        if not any(task.phase == "awaiting" and task.withdrawn for task in self.state.work_tasks):
            self.judge(self.random.choice(["approve", "approve", "reject"]))

    def stop(self):
        if self.state.status == "running":
            self.run.add(self.random.choice([ev.Draining(), ev.Stopping(reason="signal")]))

    def resume(self):
        while self._finish(0, "void"):
            pass
        conditions = CONDITIONS.model_copy(update={"attended": self.random.random() < 0.7})
        self.run.add(allow(act.ResumeRun(branch="b", tip=self.state.tip, conditions=conditions, version="1")))
        self.run.add(ev.RunResumed(permit=len(self.run.events) - 1))

    def step(self):
        self.work([(self.random.random() < 0.6, self.random.randrange(10), self.random.choice(FATES))])

    def check(self):
        state, waiting = self.state, any(task.waits_for_a_person for task in self.state.work_tasks)
        assert (
            state.status != "running"
            or state.open_permits
            or state.all_finished
            or waiting
            or next(decide(state), None)
        )
        for task in map(state.tasks.get, self.withdrawn):
            assert not task.commit and status_of(task) in ("cancelled", "failed", "blocked")
        for task in state.tasks.values():
            assert (
                not task.spec.subject
                or task.is_finished
                or task.withdrawn
                or task.spec.subject.task not in self.withdrawn
            )

    def end(self):
        """With an answer to all that waits for a person."""
        for _ in range(3000):
            if self.state.sealed:
                return
            if self.state.status == "paused":
                self.resume()
            while self._decide():
                self.check()
            if self._finish(0, "good") or self.state.sealed:
                continue
            self.judge("approve")
            for task in (task for task in self.state.work_tasks if task.claimed):
                self.give(Complete(by="me", task=task.spec.id, attempt=commands.next_to_complete(task), text=DIGEST))
            if self.state.all_finished and self.state.status == "running":
                self.run.add(allow(act.AddTasks(last=True)))
        raise AssertionError("the run did not end")


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 400), marks=pytest.mark.slow)])
def test_no_command_sticks_a_run_or_lands_what_was_withdrawn(seeds):
    for seed in seeds:
        served = Served(random := Random(seed))
        moves = {served.step: 60, served.post: 4, served.command: 6, served.judge_one: 4, served.stop: 0.5}
        moves[served.resume] = 2
        for move in random.choices(list(moves), list(moves.values()), k=200):
            move()
            served.check()
        served.end()
        served.check()
