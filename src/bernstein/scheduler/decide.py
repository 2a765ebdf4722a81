"""What a run should do next. The same state always gives the same actions, in the same order."""

from collections.abc import Iterator, Sequence

from bernstein.evidence.hooks import next_due, owed
from bernstein.evidence.records import actions as act
from bernstein.evidence.records.actions import Action, Cause
from bernstein.evidence.records.spec import Check, Subject
from bernstein.evidence.state import Candidate, RunState, TaskState, attempt_ref, review_id, verdict
from bernstein.evidence.transitions import LOST
from bernstein.scheduler import speculation
from bernstein.scheduler.routing import reviewing, route

FREE: frozenset[Cause] = frozenset({"interrupted", "run_budget", "provider_auth", "rate_limited", "sandbox"})
"""Not the agent's doing, so they use up no retry."""
MAX_RATE_LIMITED = 20
"""After this many such attempts at one task, each uses a retry after all."""
MAX_CONFLICTS = 10
"""Likewise for conflicts, when work lands as it arrives: they then depend on timing, and not on the agent."""
FINAL: frozenset[Cause] = frozenset({"task_budget", "rejected"})
"""A fresh agent would meet the same refusal."""
STRIKES_TO_DOUBT = 3
"""A gate that fails this often in a row is tried on the tip, since the work may not be at fault."""


def decide(state: RunState) -> Iterator[Action]:
    """Yield each action that may be asked for now. Nothing is yielded while the run can only wait."""
    if state.status != "running":
        return
    if state.stopping:
        if not state.open:
            yield act.Pause(reason=state.stopping.reason)
        return
    idle = not state.open
    for action in _work(state):
        idle = False
        yield action
    if idle and not state.all_settled and (state.halt or not state.conditions.attended):
        yield act.Pause(reason=state.halt or "approval")


def _work(state: RunState) -> Iterator[Action]:
    if due := next_due(state):
        yield due
    base_check = _next_base_check(state)
    base_known = base_check is None
    checking = any(isinstance(one, act.RunCheck) and one.purpose != "early" for one in state.open.values())
    if base_check and not checking:
        yield base_check
    going = [task for task in state.tasks.values() if not task.settled]
    if not going:
        if base_known and not (state.open or due) and state.intake != "open":
            yield _finish(state)
        return
    doubted = _doubted(state)
    if doubted and not checking:
        yield act.RunCheck(purpose="tip", name=doubted, commit=state.tip)
    lander = next(_queue(state, going), None) if base_known else None
    slots = state.spec.max_agents - sum(
        task.phase in ("ready", "running") or (task.phase == "pending" and task.busy) for task in going
    )
    halt, by_priority = state.halt, state.spec.land == "ready"
    # A review holds up the queue, so it goes first, and also while the run drains.
    for task in sorted(going, key=lambda task: (task.spec.job == "work", task.spec.priority * by_priority)):
        may_start = halt is None or (task.spec.job == "review" and halt != "budget")
        if task.withdrawn and not task.busy and task.phase != "exited":
            yield act.Drop(task=task.spec.id)
            continue
        if task.busy or task.waits_for_a_person or (task.phase == "ready" and halt == "drained" and not may_start):
            continue
        if task.phase == "pending":
            room = slots > 0 or task.completes(len(task.attempts) + 1)
            action = _start(state, task, room and may_start and not doubted)
            slots -= isinstance(action, act.Route)
        elif task.phase in ("queued", "checking"):
            action = _land(state, task) if task is lander else None
        else:
            action = _advance(state, task)
        if action:
            yield action
    yield from speculation.next_steps(state, _queue(state, going), lander)


def _next_base_check(state: RunState) -> act.RunCheck | None:
    """A check that fails on the base is tried once more, since chance must not switch it off for the whole run."""
    for check in state.spec.gates:
        if check.name not in state.baseline:
            return act.RunCheck(purpose="base", name=check.name, commit=state.commits[0])
        if check.name in state.red and state.may_try_base_again(check.name):
            return act.RunCheck(purpose="base_again", name=check.name, commit=state.commits[0])
    return None


def _doubted(state: RunState) -> str | None:
    return next((name for name, strikes in state.strikes.items() if strikes >= STRIKES_TO_DOUBT), None)


def in_vain(state: RunState) -> list[int]:
    """The permits of early checks on trees that no longer stand to land."""
    early = {seq: one for seq, one in state.open.items() if isinstance(one, act.RunCheck) and one.purpose == "early"}
    if not early:
        return []
    line = speculation.line(state, _queue(state, [task for task in state.tasks.values() if not task.settled]))
    wanted = {(task.spec.id, forecast.tree) for task, _, forecast in line if forecast}
    return [seq for seq, one in early.items() if (one.task, one.tree) not in wanted]


def _queue(state: RunState, going: Sequence[TaskState]) -> Iterator[TaskState]:
    """In the order in which they would land."""
    if state.regression or _doubted(state):
        return
    work = [task for task in going if task.spec.job == "work"]
    begun = next((task for task in work if task.phase == "checking" or (task.phase == "queued" and task.busy)), None)
    yield from [begun] if begun else ()
    if state.spec.land == "ready":
        # A task that has lost twice holds those files still, or on a busy one it could lose for ever.
        owed = {
            task.spec.id: _contested(task)
            for task in work
            if _is_under_way(task) and causes(task).count("conflict") > 1
        }
        held = set[str]().union(*owed.values())
        free = (
            task for task in work if task.phase == "queued" and (task.spec.id in owed or not _may_touch(task, held))
        )
        yield from sorted((task for task in free if task is not begun), key=lambda task: task.arrived)
        return
    # A task that waits for a person steps aside, and so does each that waits for it.
    aside: set[str] = set()
    for task in work:
        if task.waits_for_a_person or not aside.isdisjoint(task.spec.depends_on + task.spec.after):
            aside.add(task.spec.id)
        elif task is not begun:
            yield task


def _is_under_way(task: TaskState) -> bool:
    return task.phase in ("ready", "running", "exited", "queued", "checking") or (task.phase == "pending" and task.busy)


def _may_touch(task: TaskState, paths: set[str]) -> bool:
    collected = task.last.collected
    assert collected
    return bool(paths) and (collected.files > len(collected.paths) or not paths.isdisjoint(collected.paths))


def _contested(task: TaskState) -> set[str]:
    return {
        path
        for past in task.attempts
        if past.failure and past.failure.cause == "conflict"
        for path in past.failure.names
    }


def causes(task: TaskState) -> list[Cause]:
    return [attempt.failure.cause for attempt in task.attempts if attempt.failure]


def retries_left(state: RunState, task: TaskState) -> int:
    """An answer is repaired at most once."""
    past = [cause for cause in causes(task) if cause != "until"]
    used = sum(cause not in FREE for cause in past) + max(past.count("rate_limited") - MAX_RATE_LIMITED, 0)
    used -= min(past.count("conflict"), MAX_CONFLICTS) * (state.spec.land == "ready" or task.spec.is_command)
    # The same command on the same files would fail in the same way.
    own = 0 if task.spec.is_command else task.post.max_retries if task.post else None
    return ((state.spec.max_retries if own is None else own) if task.spec.job == "work" else 1) + 1 - used


def _start(state: RunState, task: TaskState, room: bool) -> Action | None:
    spec = task.spec
    if not all(state.tasks[name].settled for name in spec.depends_on + spec.after):
        return None
    if failed := next((name for name in spec.depends_on if state.tasks[name].phase in LOST), None):
        return act.Block(task=spec.id, by=failed)
    if not room:
        return None
    # Of those that conflicted in one file, only one could land, so they take turns.
    rivals = (other for other in state.tasks.values() if _is_under_way(other))
    if (
        state.spec.land == "ready"
        and (paths := _contested(task))
        and any(paths & _contested(other) for other in rivals)
    ):
        return None
    # What lands is credited to one agent and model, so no other may go on with a loop's work.
    past = task.attempts[: task.kept[0].route.attempt - 1] if task.kept else task.attempts
    agent, model, chosen_by, reason = route(state.spec, spec, [one.failure.cause for one in past if one.failure])
    if (provider := state.spec.agents[agent].provider) and provider in state.limited:
        waiting = state.draining or any(
            isinstance(other, act.Wait) and other.provider == provider for other in state.open.values()
        )
        return None if waiting else act.Wait(provider=provider, until=state.limited[provider])
    base = state.tip if state.spec.land == "ready" else task.retry_base or state.start_commit(task)
    base = task.carried[0] if task.carried else base
    base, number = state.review_base(task) or base, len(task.attempts) + 1
    return act.Route(
        task=spec.id, attempt=number, agent=agent, model=model, chosen_by=chosen_by, reason=reason, base=base
    )


def _advance(state: RunState, task: TaskState) -> Action:
    attempt, name = task.last, task.spec.id
    number, base = attempt.route.attempt, attempt.route.base
    if task.phase == "ready":
        assert attempt.prepared
        return owed(state, task) or act.Spawn(
            task=name,
            attempt=number,
            agent=attempt.route.agent,
            model=attempt.route.model,
            base=base,
            prompt=attempt.prepared.prompt,
            card=attempt.prepared.card,
            token_id=attempt.prepared.token_id,
            timeout_s=state.spec.timeout_of(task.spec),
        )
    if task.phase == "exited" and task.spec.job != "work":
        return act.Read(task=name, attempt=number)
    if task.phase == "exited":
        return act.Collect(task=name, attempt=number, base=base, ref=attempt_ref(state.run_id, name, number))
    assert attempt.failure
    cause = attempt.failure.cause
    never_ran = attempt.exited is None
    if task.retry_denied or never_ran or cause in FINAL or task.out_of_iterations or retries_left(state, task) < 1:
        return act.Fail(task=name, attempt=number, cause=cause)
    # An attempt that reached the head of the queue holds the tip still, so starting there depends on no timing.
    at_head = attempt.candidate is not None or cause == "conflict"
    return act.Retry(task=name, attempt=number, cause=cause, base=state.tip if at_head else base)


def _land(state: RunState, task: TaskState) -> Action | None:
    attempt, name, number = task.last, task.spec.id, task.last.route.attempt
    candidate = attempt.candidate
    if candidate is None:
        assert attempt.collected
        assert attempt.collected.commit
        return act.Merge(task=name, attempt=number, onto=state.tip, change=attempt.collected.commit)
    built = candidate.built
    if check := _next_check(candidate, state.checks_for(task)):
        review = state.review_of(task, check.name)
        if check.kind == "review" and review is None:
            about = {"id": review_id(task, check.name), "subject": Subject(task=name, attempt=number, check=check.name)}
            return act.AddTasks(tasks=(reviewing(task.spec).model_copy(update=about),))
        if (review and not review.settled) or speculation.is_running(state, name, built.tree, check.name):
            return None
        return act.RunCheck(
            purpose="task", task=name, attempt=number, name=check.name, commit=built.commit, tree=built.tree
        )
    if (earlier := built.earlier_tests) and (due := state.earlier_tests_due(task)):
        return act.RunCheck(
            purpose="earlier_tests",
            task=name,
            attempt=number,
            name=due[0].name,
            commit=earlier.commit,
            tree=earlier.tree,
        )
    if not built.files:
        return act.Accept(task=name, attempt=number)
    if hook := owed(state, task):
        return hook
    return act.Land(task=name, attempt=number, ref=state.start.branch, old_tip=candidate.onto, tree=built.tree)


def _next_check(candidate: Candidate, checks: Sequence[Check]) -> Check | None:
    return checks[len(candidate.results)] if len(candidate.results) < len(checks) else None


def _finish(state: RunState) -> Action:
    promotion, base = state.promotion, state.commits[0]
    if state.spec.promote and state.tip != base and not state.red:
        if promotion.phase == "pending":
            return act.Promote(ref=state.start.target, expected=base, commit=state.tip)
        if promotion.phase == "moved":
            assert promotion.head
            return act.CatchUp(onto=promotion.head, change=state.tip)
        if promotion.phase == "checking":
            assert promotion.candidate
            built = promotion.candidate.built
            if check := _next_check(promotion.candidate, state.spec.gates):
                return act.RunCheck(purpose="promotion", name=check.name, commit=built.commit, tree=built.tree)
            return act.Promote(ref=state.start.target, expected=promotion.candidate.onto, commit=built.commit)
    return act.FileTickets() if state.intake == "closed" else act.Seal(status=verdict(state))
