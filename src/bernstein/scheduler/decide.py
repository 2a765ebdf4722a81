"""Decides what a run should do next. The same state always gives the same actions, in the same order."""

from collections.abc import Iterator, Sequence

from bernstein.evidence.hooks import next_due, next_veto_hook
from bernstein.evidence.records import actions as act
from bernstein.evidence.records.actions import Action, Cause
from bernstein.evidence.records.spec import Check, ReviewSubject
from bernstein.evidence.state import Attempt, Candidate, RunState, TaskState, attempt_ref, final_status, review_id
from bernstein.evidence.transitions import UNSUCCESSFUL
from bernstein.scheduler import speculation
from bernstein.scheduler.routing import Routing, review_task_for, route

FREE_RETRY_CAUSES: frozenset[Cause] = frozenset(
    {"interrupted", "run_budget", "provider_auth", "rate_limited", "outage", "sandbox"}
)
"""The causes of failure that are not the agent's fault, and so use up no retry."""
MAX_RATE_LIMITED = 20
"""After this many attempts at one task have ended in a rate limit or an outage, each further one uses up a retry."""
MAX_CONFLICTS = 10
"""How many conflicts use up no retry when work lands as it arrives, where conflicts depend on timing."""
FINAL_CAUSES: frozenset[Cause] = frozenset({"task_budget", "rejected"})
"""The causes of failure that are never retried, because a new agent would be refused in the same way."""
STRIKES_TO_DOUBT = 3
"""A check that fails this many times in a row is run on the tip, because the changes may not be at fault."""


def decide(state: RunState) -> Iterator[Action]:
    """Yield each action that may be requested now, most urgent first. Yield nothing while the run can only wait."""
    if state.status != "running":
        return
    if state.stopping:
        if not state.open_permits:
            yield act.Pause(reason=state.stopping.reason)
        return
    idle = not state.open_permits
    for action in _running_steps(state):
        idle = False
        yield action
    if idle and not state.all_finished and (state.halt_reason or not state.environment.attended):
        yield act.Pause(reason=state.halt_reason or "approval")


def _running_steps(state: RunState) -> Iterator[Action]:
    """Yield the actions of a run that is not stopping: hooks, checks of the base and the tip, and its tasks' steps."""
    if queued_hook := next_due(state):
        yield queued_hook
    base_check = _next_base_check(state)
    checking = any(
        isinstance(action, act.RunCheck) and action.purpose != "early" for action in state.open_permits.values()
    )
    if base_check and not checking:
        yield base_check
    unfinished = [task for task in state.tasks.values() if not task.is_finished]
    if not unfinished:
        if not (base_check or state.open_permits or queued_hook) and state.intake != "open":
            yield _final_step(state)
        return
    suspect_check = _suspect_check(state)
    if suspect_check and not checking:
        yield act.RunCheck(purpose="tip", name=suspect_check, commit=state.tip)
    # Nothing may land until every check has a result on the base.
    queue_head = None if base_check else next(_merge_queue(state, unfinished), None)
    yield from _task_steps(state, unfinished, queue_head, hold_starts=bool(suspect_check))
    yield from speculation.next_steps(state, _merge_queue(state, unfinished), queue_head)


def _task_steps(
    state: RunState, unfinished: Sequence[TaskState], queue_head: TaskState | None, *, hold_starts: bool
) -> Iterator[Action]:
    """Yield the next step of each task that can take one. Only `queue_head` may be merged, checked or landed."""
    free_slots = state.spec.max_agents - sum(
        task.phase in ("ready", "running") or (task.phase == "pending" and task.busy) for task in unfinished
    )
    halt_reason = state.halt_reason
    by_priority = state.spec.land == "ready"
    # A review holds up the merge queue, so it goes first, and it may start even while the run drains.
    for task in sorted(
        unfinished, key=lambda task: (task.spec.job == "work", task.spec.priority if by_priority else 0)
    ):
        may_start = halt_reason is None or (task.spec.job == "review" and halt_reason != "budget")
        if task.withdrawn and not task.busy and task.phase != "exited":
            yield act.Drop(task=task.spec.id)
            continue
        if (
            task.busy
            or task.waits_for_a_person
            or (task.phase == "ready" and halt_reason == "drained" and not may_start)
        ):
            continue
        if task.phase == "pending":
            # A task that is already marked complete starts no agent, and so needs no slot.
            has_slot = free_slots > 0 or task.completes(len(task.attempts) + 1)
            action = _pending_step(state, task, may_route=has_slot and may_start and not hold_starts)
            if isinstance(action, act.Route):
                free_slots -= 1
        elif task.phase in ("queued", "checking"):
            action = _landing_step(state, task) if task is queue_head else None
        else:
            action = _attempt_step(state, task)
        if action:
            yield action


def _next_base_check(state: RunState) -> act.RunCheck | None:
    """Return the next check to run on the base.

    A check that fails there is tried once more, so that one flaky failure does not switch it off for the whole run.
    """
    for check in state.spec.gates:
        if check.name not in state.baseline:
            return act.RunCheck(purpose="base", name=check.name, commit=state.commits[0])
        if check.name in state.red_checks and state.may_try_base_again(check.name):
            return act.RunCheck(purpose="base_again", name=check.name, commit=state.commits[0])
    return None


def _suspect_check(state: RunState) -> str | None:
    """Return a check that has failed so often that the tip itself may be broken."""
    return next((name for name, failures in state.strikes.items() if failures >= STRIKES_TO_DOUBT), None)


def obsolete_early_checks(state: RunState) -> list[int]:
    """Return the permits of running early checks whose trees are no longer expected to land."""
    early = {
        seq: action
        for seq, action in state.open_permits.items()
        if isinstance(action, act.RunCheck) and action.purpose == "early"
    }
    if not early:
        return []
    unfinished = [task for task in state.tasks.values() if not task.is_finished]
    chain = speculation.expected_landings(state, _merge_queue(state, unfinished))
    expected = {(task.spec.id, speculative.tree) for task, _, speculative in chain if speculative}
    return [seq for seq, check in early.items() if (check.task, check.tree) not in expected]


def _merge_queue(state: RunState, unfinished: Sequence[TaskState]) -> Iterator[TaskState]:
    """Yield tasks in the order in which they would land. The queue is empty while the tip may be broken."""
    if state.regression or _suspect_check(state):
        return
    work = [task for task in unfinished if task.spec.job == "work"]
    landing = next((task for task in work if task.phase == "checking" or (task.phase == "queued" and task.busy)), None)
    if landing:
        yield landing
    in_order = _in_arrival_order(work) if state.spec.land == "ready" else _in_plan_order(work)
    yield from (task for task in in_order if task is not landing)


def _in_arrival_order(work: Sequence[TaskState]) -> list[TaskState]:
    """Return the queued tasks, earliest first.

    A task that has conflicted twice reserves the contested files: other changes to them wait. Otherwise it could
    lose the race for a busy file for ever.
    """
    reservations = {
        task.spec.id: _conflicted_paths(task)
        for task in work
        if _is_under_way(task) and failure_causes(task).count("conflict") > 1
    }
    reserved = set[str]().union(*reservations.values())
    queued = (task for task in work if task.phase == "queued")
    eligible = (task for task in queued if task.spec.id in reservations or not _may_touch(task, reserved))
    return sorted(eligible, key=lambda task: task.arrived)


def _in_plan_order(work: Sequence[TaskState]) -> Iterator[TaskState]:
    """Yield the tasks in the plan's order, skipping each that waits for a person and each that waits for those."""
    skipped: set[str] = set()
    for task in work:
        if task.waits_for_a_person or not skipped.isdisjoint(task.spec.depends_on + task.spec.after):
            skipped.add(task.spec.id)
        else:
            yield task


def _is_under_way(task: TaskState) -> bool:
    return task.phase in ("ready", "running", "exited", "queued", "checking") or (task.phase == "pending" and task.busy)


def _may_touch(task: TaskState, paths: set[str]) -> bool:
    """Return whether the task's change may touch one of the paths. A record lists only the first paths of a change."""
    collected = task.last_attempt.collected
    assert collected
    return bool(paths) and (collected.files > len(collected.paths) or not paths.isdisjoint(collected.paths))


def _conflicted_paths(task: TaskState) -> set[str]:
    """Return the paths in which any of the task's attempts conflicted."""
    return {
        path
        for attempt in task.attempts
        if attempt.failure and attempt.failure.cause == "conflict"
        for path in attempt.failure.names
    }


def failure_causes(task: TaskState) -> list[Cause]:
    """Return the cause of each of the task's failed attempts, in order."""
    return [attempt.failure.cause for attempt in task.attempts if attempt.failure]


def retries_left(state: RunState, task: TaskState) -> int:
    """Return how many more attempts the task may have. The iterations of a loop do not count."""
    failures = [cause for cause in failure_causes(task) if cause != "until"]
    used = sum(cause not in FREE_RETRY_CAUSES for cause in failures)
    used += max(failures.count("rate_limited") + failures.count("outage") - MAX_RATE_LIMITED, 0)
    if state.spec.land == "ready" or task.spec.is_command:
        used -= min(failures.count("conflict"), MAX_CONFLICTS)
    return _max_retries(state, task) + 1 - used


def _max_retries(state: RunState, task: TaskState) -> int:
    if task.spec.job != "work":
        # A planner or a reviewer gets one chance to repair its answer.
        return 1
    if task.spec.is_command:
        # The same command on the same files would fail in the same way.
        return 0
    if task.post and task.post.max_retries is not None:
        return task.post.max_retries
    return state.spec.max_retries


def _pending_step(state: RunState, task: TaskState, *, may_route: bool) -> Action | None:
    """Return the step for a pending task: block it, wait for its provider, or route its next attempt."""
    spec = task.spec
    if not all(state.tasks[name].is_finished for name in spec.depends_on + spec.after):
        return None
    if failed := next((name for name in spec.depends_on if state.tasks[name].phase in UNSUCCESSFUL), None):
        return act.Block(task=spec.id, by=failed)
    if not may_route or _has_running_rival(state, task):
        return None
    # A landed change is credited to one agent and one model, so a loop keeps the routing of its first iteration.
    earlier = task.attempts[: task.kept_iterations[0].route.attempt - 1] if task.kept_iterations else task.attempts
    # A session keeps its agent and its model too, because it is one conversation.
    failures = [] if state.spec.session else [attempt.failure.cause for attempt in earlier if attempt.failure]
    routing = route(state.spec, spec, failures)
    provider = state.spec.agents[routing.agent].provider
    if provider and provider in state.limited:
        waiting = any(
            isinstance(other, act.Wait) and other.provider == provider for other in state.open_permits.values()
        )
        return None if waiting or state.draining else act.Wait(provider=provider, until=state.limited[provider])
    # An agent with no model may be a script, which would repeat its own steps on top of the files.
    has_model = provider or routing.agent in state.environment.logins
    continued = _interrupted_work(task, routing) if has_model else None
    if state.spec.session:
        continued = _latest_snapshot(task)
    return act.Route(
        task=spec.id,
        attempt=len(task.attempts) + 1,
        agent=routing.agent,
        model=routing.model,
        chosen_by=routing.chosen_by,
        reason=routing.reason,
        base=continued.route.base if continued else _next_base(state, task),
        continues=continued.route.attempt if continued else None,
    )


def _interrupted_work(task: TaskState, routing: Routing) -> Attempt | None:
    """Return the attempt whose files the next one should start with, if the latest ones were interrupted.

    A landed change is credited to one agent and one model, so another does not take the work over. Neither does a
    command, which would repeat its own steps on top of them.
    """
    if task.spec.job != "work" or task.spec.is_command or task.spec.changes == "forbidden":
        return None
    for attempt in reversed(task.attempts):
        if attempt.exited is None and attempt.failure is None:
            continue  # the run stopped before this attempt's agent started
        was_interrupted = attempt.failure is not None and attempt.failure.cause in FREE_RETRY_CAUSES
        if not was_interrupted or (attempt.route.agent, attempt.route.model) != (routing.agent, routing.model):
            return None
        collected = attempt.collected
        if collected and collected.commit:
            is_usable = collected.files and not (collected.credentials or collected.conflict_markers)
            return attempt if is_usable else None
    return None


def _latest_snapshot(task: TaskState) -> Attempt | None:
    """Return the latest attempt whose files were collected. A session goes on with them, however that attempt ended."""
    return next(
        (attempt for attempt in reversed(task.attempts) if attempt.collected and attempt.collected.commit), None
    )


def _has_running_rival(state: RunState, task: TaskState) -> bool:
    """Return whether a task that conflicted in the same file is under way. Only one could land, so they take turns."""
    if state.spec.land != "ready" or not (paths := _conflicted_paths(task)):
        return False
    return any(paths & _conflicted_paths(other) for other in state.tasks.values() if _is_under_way(other))


def _next_base(state: RunState, task: TaskState) -> str:
    """Return the commit on which the task's next attempt starts."""
    if review_base := state.review_base(task):
        return review_base
    if task.carried_change:
        return task.carried_change[0]
    if state.spec.land == "ready":
        return state.tip
    return task.retry_base or state.start_commit(task)


def _attempt_step(state: RunState, task: TaskState) -> Action:
    """Return the step for a task that is ready, has exited or was rejected: spawn, collect, read, retry or fail."""
    name = task.spec.id
    attempt = task.last_attempt
    number = attempt.route.attempt
    base = attempt.route.base
    if task.phase == "ready":
        assert attempt.prepared
        return next_veto_hook(state, task) or act.Spawn(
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
        return act.ReadAnswer(task=name, attempt=number)
    if task.phase == "exited":
        return act.Collect(task=name, attempt=number, base=base, ref=attempt_ref(state.run_id, name, number))
    assert attempt.failure
    cause = attempt.failure.cause
    never_ran = attempt.exited is None
    if state.spec.session:
        is_final = _has_nothing_to_keep(task) and (never_ran or cause not in FREE_RETRY_CAUSES)
    else:
        is_final = never_ran or cause in FINAL_CAUSES or task.out_of_iterations or retries_left(state, task) < 1
    if task.retry_denied or is_final:
        return act.Fail(task=name, attempt=number, cause=cause)
    # The tip cannot move while an attempt is at the head of the queue, so retrying from the tip depends on no timing.
    at_head = attempt.candidate is not None or cause == "conflict"
    return act.Retry(task=name, attempt=number, cause=cause, base=state.tip if at_head else base)


def _has_nothing_to_keep(task: TaskState) -> bool:
    """Return whether a session has neither work nor a conversation. Otherwise only the person ends it."""
    return not any(
        attempt.by_model or (attempt.collected and (attempt.collected.files or not attempt.collected.commit))
        for attempt in task.attempts
    )


def _landing_step(state: RunState, task: TaskState) -> Action | None:
    """Return the step for the task at the head of the merge queue: merge, each check, any hook, and then land."""
    name = task.spec.id
    attempt = task.last_attempt
    number = attempt.route.attempt
    candidate = attempt.candidate
    if candidate is None:
        assert attempt.collected
        assert attempt.collected.commit
        return act.Merge(task=name, attempt=number, onto=state.tip, change=attempt.collected.commit)
    built = candidate.built
    if check := _next_check(candidate, state.checks_for(task)):
        review = state.review_of(task, check.name)
        if check.kind == "review" and review is None:
            review_fields = {
                "id": review_id(task, check.name),
                "subject": ReviewSubject(task=name, attempt=number, check=check.name),
            }
            return act.AddTasks(tasks=(review_task_for(task.spec).model_copy(update=review_fields),))
        if (review and not review.is_finished) or speculation.is_running(state, name, built.tree, check.name):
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
    if hook := next_veto_hook(state, task):
        return hook
    return act.Land(task=name, attempt=number, ref=state.start.branch, old_tip=candidate.onto, tree=built.tree)


def _next_check(candidate: Candidate, checks: Sequence[Check]) -> Check | None:
    """Return the first of the checks that has no result on the candidate yet. They run in order."""
    return checks[len(candidate.results)] if len(candidate.results) < len(checks) else None


def _final_step(state: RunState) -> Action:
    """Return the step for a run whose tasks have all ended: promote its work, file its tickets, and then seal it."""
    promotion = state.promotion
    base = state.commits[0]
    if state.spec.promote and state.tip != base and not state.red_checks:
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
    return act.FileTickets() if state.intake == "closed" else act.Seal(status=final_status(state))
