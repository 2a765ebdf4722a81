"""Drives `decide` and `apply` with no engine: the test plays the effects, in any order and with any outcome."""

from hashlib import sha1
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bernstein.evidence.apply import apply
from bernstein.evidence.early_checks import reusable_result
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.environment import Confinement, RecordedEnvironment
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.spec import Check, Choice, RunSpec, Task
from bernstein.evidence.state import initial_state
from bernstein.evidence.tasks import apply_resume
from bernstein.evidence.transitions import IllegalEventError
from bernstein.scheduler.decide import decide, obsolete_early_checks

DIGEST = "0" * 64
CONDITIONS = RecordedEnvironment(
    profiles=(), sandbox=Confinement(backend="x", files=True, network=True, processes=True)
)
FATES = ("good", "crash", "conflict", "red", "empty")


def oid(*parts):
    return sha1(repr(parts).encode()).hexdigest()


def allow(action):
    return ev.Decided(action=action, facts={}, policy=DIGEST, allowed=True, rules=("test",))


class Simulation:
    def __init__(self, spec, fates):
        self.state, self.fates, self.events = initial_state("run", spec), fates, []
        self.trees = {oid("base"): oid("empty")}
        start = {
            "spec": DIGEST,
            "graph_sha256": DIGEST,
            "base": oid("base"),
            "branch": "b",
            "target": "t",
            "version": "1",
        }
        self.add(allow(act.StartRun(**start, conditions=CONDITIONS)))
        self.add(ev.RunStarted(permit=0))

    def add(self, event):
        self.state = apply(self.state, Record(len(self.events), "", "run", "test", event))
        self.events.append(event)
        at_work = (task for task in self.state.tasks.values() if not task.completes(len(task.attempts)))
        assert sum(task.phase == "running" for task in at_work) <= self.state.spec.max_agents

    def outcome(self, permit, action):
        fate = self.fates[action.task][action.attempt - 1] if getattr(action, "task", None) else "good"
        match action:
            case act.Route():
                return ev.Prepared(permit=permit, prompt=DIGEST, card=DIGEST, token_id="j")
            case act.Spawn():
                return ev.AgentExited(permit=permit, cause="agent_exit" if fate == "crash" else None)
            case act.Collect():
                return ev.Collected(permit=permit, commit=oid(action), files=int(fate != "empty"), patch_sha256=DIGEST)
            case act.Merge() | act.MergeSpeculatively() if fate == "conflict":
                return ev.Conflicted(permit=permit, paths=("f",))
            case act.Merge():
                return ev.Merged(permit=permit, commit=oid(action), tree=self._merge(action), files=1)
            case act.MergeSpeculatively():
                return ev.MergedSpeculatively(permit=permit, commit=oid(action), tree=self._merge(action))
            case act.RunCheck() if repeated := self.repeated(permit, action):
                return repeated
            case act.RunCheck():
                return ev.Checked(permit=permit, name=action.name, status="failed" if fate == "red" else "passed")
            case act.Land():
                self.trees[oid(action)] = action.tree
                return ev.Landed(permit=permit, commit=oid(action))
            case act.Promote():
                return ev.Promoted(permit=permit)
        return ev.Sealed(permit=permit, status=action.status, tip=self.state.tip, records=self.state.records)

    def _merge(self, action):
        return self.trees.setdefault(oid(action), oid(self.trees[action.onto], action.change))

    def repeated(self, permit, action):
        earlier = reusable_result(self.state, action)
        return earlier and earlier.model_copy(update={"permit": permit, "same_as": earlier.permit})

    def run(self, random):
        while not self.state.sealed:
            action = next(decide(self.state), None)
            assert action or self.state.open_permits, "the run is stuck"
            if action and (not self.state.open_permits or random.random() < 0.7):
                self.add(allow(action))
            else:
                self.add(self.outcome(*random.choice(list(self.state.open_permits.items()))))
        return self.state


def make_spec(tasks, **limits):
    gates = (Check(name="tests", kind="tests", target="t"),)
    return RunSpec(
        name="n", tasks=tasks, gates=gates, agents={"a": Manifest(command=("a",))}, choice=Choice(cli="a"), **limits
    )


@st.composite
def runs(draw):
    tasks = []
    for number in range(draw(st.integers(1, 6))):
        edges = {f"t{other}": draw(st.sampled_from(["", "", "needs", "after"])) for other in range(number)}
        needs, after = (tuple(name for name in edges if edges[name] == kind) for kind in ("needs", "after"))
        tasks.append(Task(id=f"t{number}", title="T", description=DIGEST, depends_on=needs, after=after))
    fates = {task.id: draw(st.lists(st.sampled_from(("good", *FATES)), min_size=3, max_size=3)) for task in tasks}
    return make_spec(tuple(tasks), max_agents=draw(st.integers(1, 4)), max_retries=draw(st.integers(0, 2))), fates


@given(runs(), st.integers())
def test_the_same_patches_give_the_same_commits_whichever_agent_finishes_first(run, seed):
    spec, fates = run
    one, other = Simulation(spec, fates).run(Random(seed)), Simulation(spec, fates).run(Random(seed + 1))
    assert one.commits == other.commits
    assert list(one.commits[1:]) == [task.commit for task in one.tasks.values() if task.commit]
    for name, task in one.tasks.items():
        allowed = fates[name][: spec.max_retries + 1]
        if any(one.tasks[needed].phase != "done" for needed in task.spec.depends_on):
            assert (task.phase, len(task.attempts)) == ("blocked", 0)
        elif "good" in allowed:
            assert (task.phase, len(task.attempts)) == ("done", allowed.index("good") + 1)
            for needed in task.spec.depends_on:
                assert one.commits.index(one.tasks[needed].commit) <= one.commits.index(task.last_attempt.route.base)
        else:
            assert (task.phase, len(task.attempts)) == ("failed", len(allowed))
    assert (one.status == "done") == all(task.phase == "done" for task in one.tasks.values())


@given(runs(), st.integers(), st.integers(2, 6))
def test_checking_early_lands_the_commits_of_a_serial_queue_and_checks_no_tree_twice(run, seed, checks):
    spec, fates = run
    parallel = Simulation(spec.model_copy(update={"max_checks": checks}), fates)
    assert parallel.run(Random(seed)).commits == Simulation(spec, fates).run(Random(seed)).commits
    ran = [one for one in parallel.events if isinstance(one, ev.Checked) and one.same_as is None]
    trees = [parallel.events[one.permit].action.tree for one in ran]
    assert len(trees) == len(set(trees))


def early_then_in_turn(status):
    """The one task was checked early, with that status, and now has the permit for its check in turn."""
    spec = make_spec((Task(id="t", title="T", description=DIGEST),), max_checks=2)
    simulation = Simulation(spec, {"t": ["good"]})
    while not any(getattr(action, "purpose", "") == "task" for action in simulation.state.open_permits.values()):
        if action := next(decide(simulation.state), None):
            simulation.add(allow(action))
            continue
        permit, action = list(simulation.state.open_permits.items())[-1]
        if getattr(action, "purpose", "") == "early":
            simulation.add(early := ev.Checked(permit=permit, name=action.name, status=status))
        else:
            simulation.add(simulation.outcome(permit, action))
    return simulation, early.model_copy(update={"permit": max(simulation.state.open_permits), "same_as": early.permit})


def test_only_a_telling_result_of_that_very_check_can_be_repeated():
    simulation, repeated = early_then_in_turn("failed")
    for lie in ({"status": "passed"}, {"same_as": 2}, {"lock_sha256": DIGEST}):
        with pytest.raises(IllegalEventError, match="repeats no result"):
            simulation.add(repeated.model_copy(update=lie))
    simulation.add(repeated)
    simulation, repeated = early_then_in_turn("timeout")
    with pytest.raises(IllegalEventError, match="repeats no result"):
        simulation.add(repeated)


def advance_to(kind, fate="good"):
    simulation = Simulation(make_spec((Task(id="t", title="T", description=DIGEST),), max_retries=0), {"t": [fate]})
    while True:
        action = next(decide(simulation.state), None)
        if simulation.state.open_permits:
            simulation.add(simulation.outcome(*next(iter(simulation.state.open_permits.items()))))
        elif isinstance(action, kind) and getattr(action, "purpose", "") != "base":
            return simulation, action
        else:
            simulation.add(allow(action))


@pytest.mark.parametrize(("kind", "fate"), [(act.RunCheck, "good"), (act.Fail, "red")])
def test_a_landing_without_its_passing_check_is_illegal(kind, fate):
    simulation, _ = advance_to(kind, fate)
    tree = simulation.state.tasks["t"].last_attempt.candidate.built.tree
    with pytest.raises(IllegalEventError):
        simulation.add(allow(act.Land(task="t", attempt=1, ref="b", old_tip=oid("base"), tree=tree)))


def test_nothing_but_what_was_checked_and_permitted_can_be_recorded():
    simulation, land = advance_to(act.Land)
    for event in (
        allow(land.model_copy(update={"tree": oid("another")})),
        ev.Landed(permit=len(simulation.events) - 2, commit=oid("x")),
        allow(act.Promote(ref="t", expected=oid("base"), commit=oid("x"))),
        allow(act.Seal(status="done")),
        allow(land).model_copy(update={"errors": ("overflow",)}),
        allow(land).model_copy(update={"policy": "1" * 64}),
    ):
        with pytest.raises(IllegalEventError):
            simulation.add(event)


def test_a_seal_is_final():
    simulation, seal = advance_to(act.Seal)
    simulation.add(allow(seal))
    simulation.add(simulation.outcome(len(simulation.events) - 1, seal))
    with pytest.raises(IllegalEventError, match="already ended"):
        simulation.add(ev.Stopping(reason="signal"))


class Queue(Simulation):
    """A tree is the set of changes in it. Every agent ends, and every check that can run early, before the base's."""

    def __init__(self, fates, conditions=CONDITIONS, held=()):
        tasks = tuple(Task(id=name, title="T", description=DIGEST, changes="optional") for name in fates)
        super().__init__(make_spec(tasks, max_checks=6), {name: [fate] for name, fate in fates.items()})
        self.state, self.held = self.state._replace(latest_environment=conditions), set(held)
        self.trees, self.ran = {oid("base"): frozenset()}, []

    def _merge(self, action):
        changes = self.trees[action.onto] | ({action.task} if self.fates[action.task] != ["empty"] else set())
        self.trees[oid(action)] = self.trees[tree := oid(sorted(changes))] = changes
        return tree

    def outcome(self, permit, action):
        event = super().outcome(permit, action)
        if isinstance(event, ev.Landed):
            self.trees[event.commit] = self.trees[action.tree]
        if isinstance(event, ev.Checked) and action.tree and event.same_as is None:
            self.ran.append("".join(sorted(self.trees[action.tree])))
        empty = isinstance(event, ev.Merged) and self.fates[action.task] == ["empty"]
        return event.model_copy(update={"files": 0}) if empty else event

    def go(self, last=lambda action: getattr(action, "purpose", "") == "base"):
        """Until it is sealed or would pause."""
        while not self.state.sealed and not isinstance(action := next(decide(self.state), None), act.Pause):
            assert not obsolete_early_checks(self.state)
            if isinstance(action, act.Land) and action.task in self.held:
                self.held.remove(action.task)
                self.add(allow(action).model_copy(update={"allowed": False, "approvable": True}))
            elif action:
                self.add(allow(action))
            else:
                self.add(self.outcome(*min(self.state.open_permits.items(), key=lambda pair: last(pair[1]))))


def test_a_task_that_changes_nothing_ends_no_check_behind_it():
    queue = Queue({"a": "empty", "b": "good", "c": "good"})
    queue.go(last=lambda action: {"base": 1, "early": 2}.get(getattr(action, "purpose", ""), 0))
    assert (queue.state.status, queue.ran) == ("done", ["b", "bc"])


def test_a_tree_that_passed_early_is_not_checked_again_when_an_approval_changes_the_order():
    queue = Queue({"a": "good", "b": "good"}, held="a")
    queue.go()
    task = queue.state.tasks["a"]
    queue.add(
        allow(
            act.ReviewChange(
                kind="approve", task="a", attempt=1, by="p", patch_sha256=task.last_attempt.collected.patch_sha256
            )
        )
    )
    queue.go()
    assert (queue.state.status, queue.ran) == ("done", ["a", "ab", "b"])


def test_under_regulated_nothing_is_checked_on_top_of_work_that_will_wait_for_its_signature():
    queue = Queue(dict.fromkeys("abc", "good"), CONDITIONS.model_copy(update={"profiles": ("regulated",)}), held="abc")
    queue.go()
    assert queue.ran == ["a", "b", "c"]


def test_no_result_outlives_a_pause():
    queue = Queue({"a": "good", "b": "good"}, held="a")
    queue.go()
    assert queue.state.proven
    assert not apply_resume(queue.state).proven


class Storm(Queue):
    """A gate's verdict depends on the whole tree. People approve and reject, and the engine dies, at any moment."""

    def __init__(self, random):
        super().__init__(dict.fromkeys("abcd", "good"), held=random.sample("abcd", random.randrange(4)))
        spec = self.state.spec.model_copy(update={"land": random.choice(["ready", self.state.spec.land]), "breaker": 0})
        self.state, self.random, self.salt, self.green = self.state._replace(spec=spec), random, random.random(), set()
        self.fates = {name: ["good"] * 99 for name in self.fates}

    def outcome(self, permit, action):
        if isinstance(action, act.Land):
            assert action.tree in self.green
        if not isinstance(action, act.RunCheck) or not action.tree or reusable_result(self.state, action):
            return super().outcome(permit, action)
        passes = Random(f"{self.salt}{action.tree}").random() < 0.7
        self.green |= {action.tree} if passes else set()
        return ev.Checked(permit=permit, name=action.name, status="passed" if passes else "failed")

    def die_and_resume(self):
        for permit, action in list(self.state.open_permits.items()):
            killed = isinstance(action, act.Spawn)
            self.add(ev.AgentExited(permit=permit, cause="interrupted") if killed else ev.Voided(permit=permit))
        self.add(allow(act.ResumeRun(branch="b", tip=self.state.tip, conditions=CONDITIONS, version="1")))
        self.add(ev.RunResumed(permit=len(self.events) - 1))
        self.green.clear()

    def step(self):
        action, chance = next(decide(self.state), None), self.random.random()
        waiting = [task for task in self.state.tasks.values() if task.phase == "awaiting"]
        if chance < 0.02:
            self.die_and_resume()
        elif waiting and (chance < 0.1 or isinstance(action, act.Pause)):
            about = {"task": waiting[0].spec.id, "attempt": len(waiting[0].attempts), "patch_sha256": DIGEST}
            self.add(allow(act.ReviewChange(kind=self.random.choice(["approve", "reject"]), by="p", **about)))
        elif isinstance(action, act.Land) and action.task in self.held:
            self.held.remove(action.task)
            self.add(allow(action).model_copy(update={"allowed": False, "approvable": True}))
        elif action and (chance < 0.7 or not self.state.open_permits):
            self.add(allow(action))
        else:
            self.add(self.outcome(*self.random.choice(list(self.state.open_permits.items()))))


@pytest.mark.slow
def test_no_tree_lands_unless_that_very_tree_passed_since_the_last_resume():
    repeated = 0
    for seed in range(60):
        storm = Storm(Random(seed))
        while not storm.state.sealed:
            storm.step()
        repeated += sum(getattr(event, "same_as", None) is not None for event in storm.events)
    assert repeated


def test_a_run_that_was_ever_unconfined_stays_so_when_it_is_resumed_confined():
    run = Simulation(make_spec(()), {})
    leaky = CONDITIONS.model_copy(update={"sandbox": CONDITIONS.sandbox.model_copy(update={"network": False})})
    for conditions, confined in ((CONDITIONS, True), (leaky, False), (CONDITIONS, False), (CONDITIONS, False)):
        run.add(allow(act.ResumeRun(branch="b", tip=run.state.tip, conditions=conditions, version="1")))
        run.add(ev.RunResumed(permit=len(run.events) - 1))
        assert run.state.always_confined is confined
