"""The rules for the records about one task. Every change of phase goes through the transition table."""

from typing import Any

from bernstein.evidence import baseline, early_checks
from bernstein.evidence.exposure import has_open_network, untrusted_input
from bernstein.evidence.facts import has_passed_checks, is_by_starter, is_repeated_approval
from bernstein.evidence.hooks import next_veto_hook
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.manifest import Provider
from bernstein.evidence.records.money import Spend, Usage
from bernstein.evidence.records.spec import SHELL_AGENT
from bernstein.evidence.state import Attempt, Candidate, Failure, RunState, TaskState
from bernstein.evidence.transitions import FINISHED, UNSUCCESSFUL, IllegalEventError, Phase, require, require_move


def _task_of(state: RunState, action: act.Action) -> TaskState:
    task = state.tasks.get(getattr(action, "task", None) or "")
    if task is None:
        raise IllegalEventError(f"{action.kind} names no task of this run")
    return task


def _move(state: RunState, task: TaskState, trigger: str, to: Phase, **changes: Any) -> RunState:
    """Move a task to a phase, if the transition table allows it, and apply `changes` to the task's other fields."""
    require_move(task.spec.id, task.phase, trigger, to)
    finished = state.now if to in FINISHED else ""
    return state.with_task(task._replace(phase=to, finished=finished, **changes))


def apply_allowed(state: RunState, action: act.Action) -> RunState:
    """Check that an allowed action is the task's legal next step, and return the state once it has been decided."""
    task = _task_of(state, action)
    name = task.spec.id
    # A model call happens while the task's agent runs. Every other action needs the task to be idle.
    require(task.busy == isinstance(action, act.CallModel), f"{action.kind} is out of turn for task {name}")
    if isinstance(action, act.Drop):
        require(task.withdrawn, f"task {name} was not withdrawn")
        return _move(state, task, "drop", "withdrawn", successor_base=state.start_commit(task))
    # The agent of a withdrawn task takes time to stop, and the files that it leaves still get their lineage.
    winds_down = isinstance(action, act.CallModel | act.Collect | act.ReadAnswer)
    require(winds_down or not task.withdrawn, f"task {name} was withdrawn")
    if isinstance(action, act.Block):
        require(action.by in task.spec.depends_on, f"task {name} does not depend on {action.by}")
        require(state.tasks[action.by].phase in UNSUCCESSFUL, f"task {action.by} has not failed")
        return _move(state, task, "block", "blocked", blocked_by=action.by, successor_base=state.start_commit(task))
    number = len(task.attempts) + 1 if isinstance(action, act.Route) else len(task.attempts)
    require(number and getattr(action, "attempt", None) == number, f"{action.kind} names another attempt of {name}")
    require(
        _follows_from_records(state, task, action), f"{action.kind} does not follow from the records of task {name}"
    )
    match action:
        case act.Route():
            return _move(state, task, "route", "pending", busy=True, attempts=(*task.attempts, Attempt(action)))
        case act.Spawn():
            task = task.amended(
                spawn=action,
                began=state.now,
                by_login=action.agent in state.environment.logins,
                credential_inside=state.environment.has_credential_inside(action.agent),
                open_network=has_open_network(state.environment),
            )
            return _move(state, task, "spawn", "running", busy=True)
        case act.Accept():
            return _move(state._replace(streak=0), task, "accept", "no_changes", successor_base=state.tip)
        case act.ReviewChange(kind="approve"):
            require(bool(action.signature) == bool(state.start.signature), "the run's approvals must all be signed")
            require(not is_by_starter(state, action), "the one who started the run cannot approve its work")
            require(not is_repeated_approval(task, action), "this person had approved the change already")
            task = task.amended(approvals=(*task.last_attempt.approvals, action), candidate=None)
            return _move(state, task._replace(arrived=state.records), "approve", "queued")
        case act.ReviewChange():
            return _move(state, task.amended(rejection=action, failure=Failure("rejected")), "reject", "rejected")
        case act.Retry():
            return _move(state, task, "retry", "pending", retry_base=action.base, claim=None)
        case act.Reopen():
            require(state.spec.session, "only a session's work can be reopened")
            return _move(state, task.amended(failure=Failure("interrupted")), "reopen", "rejected")
        case act.Fail():
            if task.spec.job == "work" and action.cause != "rejected":
                state = state._replace(streak=state.streak + 1)
            return _move(state, task, "fail", "failed", successor_base=state.start_commit(task))
    return _move(state, task, action.kind, task.phase, busy=True)


def _follows_from_records(state: RunState, task: TaskState, action: act.Action) -> bool:
    """Return whether the action is about exactly the prompt, commit or tree that earlier records produced.

    Raises:
        IllegalEventError: A hook's consent, an approval or a signature that the action needs is missing.
    """
    if isinstance(action, act.Route):
        return (
            all(state.tasks[name].phase in ("done", "no_changes") for name in task.spec.depends_on)
            and not task.out_of_iterations
            and task.spec.is_command == (action.agent == SHELL_AGENT)
            and action.base in state.commits
            and action.agent in state.spec.agents
            and (action.continues is None or _can_be_continued(task, action.continues, action.base))
        )
    attempt = task.last_attempt
    prepared = attempt.prepared
    collected = attempt.collected
    built = attempt.candidate.built if attempt.candidate else None
    if isinstance(action, act.Spawn | act.Land):
        require(not next_veto_hook(state, task), "a hook has not allowed it")
    match action:
        case act.RunHook():
            return action == next_veto_hook(state, task)
        case act.Spawn():
            as_routed = (action.agent, action.base) == (attempt.route.agent, attempt.route.base)
            return (
                as_routed and prepared is not None and (action.prompt, action.card) == (prepared.prompt, prepared.card)
            )
        case act.Collect():
            return action.base == attempt.route.base and task.spec.job == "work"
        case act.ReadAnswer():
            return task.spec.job != "work"
        case act.ReviewChange():
            return task.is_reviewable and collected is not None and action.patch_sha256 == collected.patch_sha256
        case act.Merge():
            return collected is not None and (action.onto, action.change) == (state.tip, collected.commit)
        case act.RunCheck(purpose="earlier_tests"):
            earlier = built.earlier_tests if built else None
            is_due = action.name in {check.name for check in state.earlier_tests_due(task)}
            return is_due and earlier is not None and (action.commit, action.tree) == (earlier.commit, earlier.tree)
        case act.RunCheck():
            is_due = action.name in {check.name for check in state.checks_for(task)}
            return is_due and built is not None and (action.commit, action.tree) == (built.commit, built.tree)
        case act.Land():
            needs_approval = state.spec.approval or task.spec.needs_approval or (built and built.findings.check_files)
            weakened = attempt.candidate and attempt.candidate.weakened_tests
            require(
                attempt.approvals or not (needs_approval or weakened or attempt.held_by), "the change was not approved"
            )
            require(attempt.signatures or "regulated" not in state.environment.profiles, "nobody signed the change")
            on_tip = (action.ref, action.old_tip) == (state.start.branch, state.tip)
            return on_tip and built is not None and action.tree == built.tree and has_passed_checks(state, task)
        case act.Accept():
            return built is not None and not built.files and has_passed_checks(state, task)
    return True


def _can_be_continued(task: TaskState, number: int, base: str) -> bool:
    """Return whether the task has an attempt with this number, which began on this base and has a snapshot."""
    if not 1 <= number <= len(task.attempts):
        return False
    earlier = task.attempts[number - 1]
    return earlier.route.base == base and earlier.collected is not None and earlier.collected.commit is not None


def apply_denied(state: RunState, event: ev.Decided) -> RunState:
    """Return the state after the policy denied a task's step: the task waits for approval, or its attempt fails."""
    task = _task_of(state, event.action)
    if isinstance(event.action, act.Route):
        task = task._replace(attempts=(*task.attempts, Attempt(event.action)))
    require(task.attempts and not task.busy, f"{event.action.kind} is out of turn for task {task.spec.id}")
    if isinstance(event.action, act.Retry):
        return _move(state, task, "denied", "rejected", retry_denied=True)
    if event.approvable:
        require(isinstance(event.action, act.Land | act.Accept), "there is nothing to approve")
        return _move(state, task.amended(held_by=event.rules), "denied", "awaiting")
    failure = Failure("denied", names=event.rules + event.errors)
    return _move(state, task.amended(failure=failure), "denied", "rejected")


def apply_outcome(state: RunState, action: act.Action, event: ev.Outcome) -> RunState:
    """Return the state after the outcome of a task's step."""
    task = _task_of(state, action)
    if isinstance(action, act.CallModel) and isinstance(event, ev.ModelCalled):
        return _apply_model_call(state, task, action, event)
    task = task._replace(busy=False)
    match action, event:
        case act.Route(), ev.Voided():
            return state.with_task(task._replace(attempts=task.attempts[:-1]))
        case act.Collect() | act.ReadAnswer() | act.Merge() | act.RunCheck() | act.RunHook() | act.Land(), ev.Voided():
            return state.with_task(task)
        case act.Route(), ev.Prepared():
            return _move(state, task.amended(prepared=event), event.TYPE, "ready")
        case act.Spawn(), ev.AgentExited():
            task = task.amended(exited=event, ended=state.now)
            # The budget is also charged whatever the agent reports beyond the calls that the gateway metered.
            unmetered = max((task.last_attempt.reported_cost or 0) - task.last_attempt.charged, 0)
            task = task.amended(charged=task.last_attempt.charged + unmetered)
            state = _with_rate_limit(state, state.spec.agents[action.agent].provider, event.retry_at)
            return _move(state._replace(spent=state.spent + unmetered), task, event.TYPE, "exited")
        case act.Collect(), ev.Collected():
            task = task.amended(collected=event)._replace(arrived=state.records)
            return _move_unless_failed(state, task, event, "queued", _snapshot_failure(state, task, event))
        case act.ReadAnswer(), ev.Answered():
            return _move_unless_failed(
                state, task.amended(answered=event), event, "no_changes", _answer_failure(task, event)
            )
        case act.Merge(), ev.Merged():
            task = task.amended(
                candidate=Candidate(action.onto, event), speculative=early_checks.after_merge(state, task, event)
            )
            return _move(state, task, event.TYPE, "checking")
        case act.Merge(), ev.Conflicted():
            return _move_unless_failed(state, task, event, "queued", Failure("conflict", names=event.paths))
        case act.RunCheck(), ev.Checked() if task.last_attempt.candidate and event.name == action.name:
            return _apply_check_result(state, task, task.last_attempt.candidate, action, event)
        case act.RunHook(), ev.HookFinished():
            veto = None if event.status == "allowed" else Failure("hook", event.output)
            return _move_unless_failed(
                state, task._replace(hooks=(*task.hooks, (action, event))), event, task.phase, veto
            )
        case act.Land(), ev.Landed() if task.last_attempt.candidate:
            state, task = baseline.apply_landing(state, task)
            state = state._replace(commits=(*state.commits, event.commit), tip_tree=action.tree, streak=0, strikes={})
            new_taints = dict.fromkeys(untrusted_input(state, task), len(state.commits) - 1)
            state = state._replace(tainted={**new_taints, **state.tainted})
            return _move(state, task, event.TYPE, "done", commit=event.commit, successor_base=event.commit)
    raise IllegalEventError(f"{event.TYPE} is not an outcome of {action.kind}")


def _move_unless_failed(
    state: RunState, task: TaskState, event: ev.Outcome, to: Phase, failure: Failure | None
) -> RunState:
    """Move the task to the phase `to`, or to `rejected` if there is a failure."""
    return _move(state, task.amended(failure=failure), event.TYPE, "rejected" if failure else to)


def _apply_check_result(
    state: RunState, task: TaskState, candidate: Candidate, action: act.RunCheck, event: ev.Checked
) -> RunState:
    """Apply the result of a check on a task's candidate. A failure that is not excused fails the attempt."""
    if action.purpose == "earlier_tests":
        # A change may rightly alter what tests expect, so this result fails no attempt. It is a fact for the policy.
        candidate = candidate._replace(earlier_results=(*candidate.earlier_results, event))
        return _move(state, task.amended(candidate=candidate), event.TYPE, "checking")
    speculative = early_checks.after_check(state, action, event)
    signal_kinds = {check.kind for check in task.spec.signals if check.name == event.name}
    if "review" in signal_kinds and event.status == "passed":
        review = state.review_of(task, event.name)
        answered = review.last_attempt.answered if review and review.attempts else None
        require(answered and answered.result == "approves", "no reviewer approved it")
    failure = None
    if event.status != "passed" and not state.excuses(task, event):
        loop_goes_on = "until" in signal_kinds and event.status != "error"
        failure = Failure("until" if loop_goes_on else "check", event.output, event)
        if state.spec.breaker and event.name in state.baseline and event.name not in state.red_checks:
            state = state._replace(strikes={**state.strikes, event.name: state.strikes.get(event.name, 0) + 1})
    task = task.amended(speculative=speculative, candidate=candidate._replace(results=(*candidate.results, event)))
    return _move_unless_failed(state, task, event, "checking", failure)


def _answer_failure(task: TaskState, answered: ev.Answered) -> Failure | None:
    """Return why a planner's or a reviewer's attempt failed, or None if its answer is usable."""
    exited = task.last_attempt.exited
    assert exited
    if answered.result != "unusable":
        return None
    if cause := exited.cause or exited.refusal:
        return Failure(cause, exited.detail or exited.output)
    return Failure("bad_answer", answered.detail)


def _snapshot_failure(state: RunState, task: TaskState, collected: ev.Collected) -> Failure | None:
    """Return why an attempt's snapshot cannot go on to be merged and checked, or None if it can."""
    exited = task.last_attempt.exited
    assert exited
    if exited.cause:
        return Failure(exited.cause, exited.detail or exited.output)
    if collected.commit is None:
        return Failure("error", collected.detail)
    if collected.credentials:
        return Failure("credential", names=collected.credentials)
    if collected.conflict_markers:
        return Failure("conflict_markers", names=collected.conflict_markers)
    if not collected.files and exited.refusal:
        return Failure(exited.refusal, exited.detail)
    posted_subtasks = any(
        member.post and member.post.parent == task.spec.id for member in state.tasks_sharing_limits(task.spec.id)
    )
    # A subtask inherits its parent's signals. Those passed before the subtask began, so they do not show any work.
    judged_by_signals = task.spec.signals and not task.budget_owner
    if not (collected.files or posted_subtasks or judged_by_signals) and task.spec.changes == "required":
        return Failure("no_changes", exited.detail or exited.output)
    return None


def _with_rate_limit(state: RunState, provider: Provider | None, until: int | None) -> RunState:
    """Note that the provider is rate-limited or failing until the given time, if both are known."""
    if not (provider and until):
        return state
    return state._replace(limited={**state.limited, provider: max(until, state.limited.get(provider, 0))})


def _apply_model_call(state: RunState, task: TaskState, action: act.CallModel, call: ev.ModelCalled) -> RunState:
    """Charge a finished model call to the run and to the task."""
    charge = max(call.cost_micro_usd or 0, call.estimate_micro_usd or 0)
    tokens = max(call.usage.total if call.usage else 0, call.estimate_tokens or 0)
    state = state._replace(spent=state.spent + charge, tokens=state.tokens + tokens)
    if call.status == 200 and (call.usage or call.cost_micro_usd != 0):
        state = state._replace(highest_call_cost=max(state.highest_call_cost or 0, charge))
    state = _with_rate_limit(state, action.endpoint.provider, call.retry_at)
    attempt = _with_usage(task.last_attempt._replace(charged=task.last_attempt.charged + charge), call)
    return _move(state, task, call.TYPE, "running", attempts=(*task.attempts[:-1], attempt))


def _with_usage(attempt: Attempt, call: ev.ModelCalled) -> Attempt:
    """Return the attempt with a call's tokens and cost added under the model that answered."""
    if call.usage is None and call.cost_micro_usd == 0:
        # A refused call says nothing about which model did the work, or about what the work cost.
        return attempt._replace(provider_refusals=True)
    usage = call.usage or Usage()
    spend = Spend(
        calls=1,
        input_tokens=usage.prompt,
        output_tokens=usage.output,
        known=call.cost_micro_usd or 0,
        unpriced=1 if call.cost_micro_usd is None else 0,
        estimated=0 if call.complete else 1,
    )
    total = attempt.by_model.get(call.model, Spend()) + spend
    return attempt._replace(by_model={**attempt.by_model, call.model: total})


def apply_resume(state: RunState) -> RunState:
    """Drop what may have gone stale while no engine ran: unused cards, candidates that no ref protects, and results."""
    for task in list(state.tasks.values()):
        if task.attempts and task.last_attempt.speculative and not task.is_finished:
            task = task.amended(speculative=None)
            state = state.with_task(task)
        if task.phase == "ready":
            state = _move(state, task, "run.resumed", "pending")
        elif task.phase == "checking":
            state = _move(state, task.amended(candidate=None), "run.resumed", "queued")
    return state._replace(proven={})
