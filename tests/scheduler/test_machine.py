"""A state machine in the engine's place. It gives the scheduler any outcome in any order, and stops and kills it."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from bernstein.evidence.facts import action_facts
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.spec import Check, Task, Ticket
from bernstein.scheduler.decide import FREE_RETRY_CAUSES, decide
from tests.scheduler.test_properties import CONDITIONS, DIGEST, Simulation, allow, make_spec, oid

REVIEW = Check(name="signal-1", kind="review", target="?")
FATES = st.sampled_from(["good"] * 8 + ["bad", "limited", "void"])


class Engine(RuleBasedStateMachine):
    @initialize(
        land=st.sampled_from(["plan", "ready"]),
        agents=st.integers(1, 3),
        retries=st.integers(0, 2),
        checks=st.integers(1, 4),
    )
    def start(self, land, agents, retries, checks):
        spec = make_spec(
            (), land=land, max_agents=agents, max_retries=retries, max_checks=checks, backlog=True, breaker=2
        )
        self.run, self.passed, self.approved = Simulation(spec, {}), set(), set()

    @property
    def state(self):
        return self.run.state

    @precondition(
        lambda self: self.state.status == "running" and self.state.intake == "open" and len(self.state.work_tasks) < 6
    )
    @rule(data=st.data(), reviewed=st.booleans(), held=st.booleans(), priority=st.integers(1, 3))
    def add_ticket(self, data, reviewed, held, priority):
        needs = tuple(task.spec.id for task in self.state.work_tasks if data.draw(st.integers(0, 3)) == 0)
        fields = {"signals": (REVIEW,) * reviewed, "needs_approval": held, "priority": priority, "depends_on": needs}
        task = Task(
            id=f"t{len(self.state.work_tasks)}",
            title="T",
            description=DIGEST,
            ticket=Ticket(file="f", sha256=DIGEST),
            **fields,
        )
        self.run.add(allow(act.AddTasks(tasks=(task,))))

    @rule(moves=st.lists(st.tuples(st.booleans(), st.integers(0, 9), FATES), min_size=5, max_size=25))
    def work(self, moves):
        for eager, which, fate in moves:
            if not (eager and self._decide()) and not self._finish(which, fate):
                self._decide()

    def _decide(self):
        if (action := next(decide(self.state), None)) is None:
            return False
        assert not (
            isinstance(action, act.Route)
            and self.state.halt_reason
            and self.state.tasks[action.task].spec.job == "work"
        )
        decision = allow(action)
        if isinstance(action, act.Land):
            told, attempt = action_facts(self.state, action), (action.task, action.attempt)
            assert {
                (action.tree, check.name) for check in self.state.checks_for(self.state.tasks[action.task])
            } <= self.passed
            assert told["approved"] == (attempt in self.approved)
            if told["approval_asked"] and not told["approved"]:
                decision = decision.model_copy(update={"allowed": False, "approvable": True})
        self.run.add(decision)
        return True

    def _finish(self, which, fate):
        if not self.state.open_permits:
            return False
        self.run.add(self._outcome(*list(self.state.open_permits.items())[which % len(self.state.open_permits)], fate))
        return True

    def _outcome(self, permit, action, fate):
        good = fate == "good"
        match action:
            case act.Spawn():
                cause = {"bad": "agent_exit", "limited": "rate_limited", "void": "interrupted"}.get(fate)
                return ev.AgentExited(permit=permit, cause=cause)
            case _ if fate == "void":
                return ev.Voided(permit=permit)
            case act.Collect():
                return ev.Collected(permit=permit, commit=oid(action), files=1, patch_sha256=DIGEST)
            case act.ReadAnswer():
                failed = self.state.tasks[action.task].last_attempt.exited.cause or fate == "limited"
                return ev.Answered(permit=permit, result="unusable" if failed else "approves" if good else "refuses")
            case act.Merge() | act.MergeSpeculatively() if not good:
                return ev.Conflicted(permit=permit, paths=("f",))
            case act.RunCheck() if repeated := self.run.repeated(permit, action):
                return repeated
            case act.RunCheck():
                if action.name == REVIEW.name:
                    good = (
                        self.state.review_of(self.state.tasks[action.task], action.name).last_attempt.answered.result
                        == "approves"
                    )
                good = good or action.purpose == "base"
                self.passed |= {(action.tree, action.name)} if good else set()
                return ev.Checked(permit=permit, name=action.name, status="passed" if good else "failed")
            case act.FileTickets():
                return ev.Done(permit=permit)
        self.run.fates = {getattr(action, "task", None): ["good"] * 1000}
        return self.run.outcome(permit, action)

    @rule(kind=st.sampled_from(["approve", "approve", "reject"]))
    def judge(self, kind):
        for task in [task for task in self.state.work_tasks if task.phase == "awaiting"][:1]:
            self.approved |= {(task.spec.id, len(task.attempts))} if kind == "approve" else set()
            self.run.add(
                allow(
                    act.ReviewChange(
                        kind=kind, task=task.spec.id, attempt=len(task.attempts), patch_sha256=DIGEST, by="me"
                    )
                )
            )

    @precondition(lambda self: self.state.status == "running")
    @rule()
    def drain(self):
        self.run.add(ev.Draining())

    @precondition(lambda self: not self.state.sealed)
    @rule()
    def kill_and_resume(self):
        while self._finish(0, "void"):
            pass
        self.run.add(allow(act.ResumeRun(branch="b", tip=self.state.tip, conditions=CONDITIONS, version="1")))
        self.run.add(ev.RunResumed(permit=len(self.run.events) - 1))

    @invariant()
    def holds(self):
        state = self.state
        assert sum(task.phase == "checking" for task in state.work_tasks) <= 1
        assert sorted(state.commits[1:]) == sorted({task.commit for task in state.work_tasks if task.commit})
        for task in state.work_tasks:
            free = FREE_RETRY_CAUSES | ({"conflict"} if state.spec.land == "ready" else set())
            counted = [one for one in task.attempts if one.failure and one.failure.cause not in free]
            assert len(counted) <= state.spec.max_retries + 1
            assert not task.commit or all(state.tasks[need].commit for need in task.spec.depends_on)
        assert state.status != "running" or state.open_permits or state.all_finished or next(decide(state), None), (
            "it is stuck"
        )

    def teardown(self):
        """Whatever has happened, the run can be brought to its seal."""
        for _ in range(2000 * hasattr(self, "run")):
            if self.state.sealed:
                assert all(task.is_finished for task in self.state.tasks.values())
                return
            if self.state.status == "paused":
                self.judge("approve")
                self.kill_and_resume()
            elif not (self._decide() or self._finish(0, "good")):
                self.run.add(allow(act.AddTasks(last=True)))
        assert not hasattr(self, "run"), "the run did not end"


TestEngine = Engine.TestCase
TestEngine.settings = settings(max_examples=60, stateful_step_count=30)
