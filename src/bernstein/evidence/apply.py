"""The fold: applies one record to a run's state, and raises if that record could not have happened.

This module holds the rules for the run as a whole. It hands records about tasks, hooks, commands, early checks, nested
actions, tool calls and promotion to the modules of those names.
"""

from bernstein.evidence import (
    baseline,
    commands,
    early_checks,
    hooks,
    intake,
    nested_actions,
    promotion,
    tasks,
    tool_calls,
)
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.commands import AnyTaskCommand, TaskCommand
from bernstein.evidence.records.denials import is_denial
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import DenialKey, Promotion, RunState, final_status
from bernstein.evidence.transitions import IllegalEventError, require


def apply(state: RunState, record: Record) -> RunState:
    """Return the run's state after one more record.

    Raises:
        IllegalEventError: The record cannot follow the records before it.
    """
    require(not (state.sealed or state.abandoned) and state.status != "refused", "the run had already ended")
    before = state._replace(now=record.timestamp)
    match event := record.event:
        case ev.Decided():
            state = _apply_decision(before, record.seq, event)
        case ev.Outcome():
            state = _close_permit(before, event)
        case ev.FileChanged():
            _check_file_changed(before, event)
            state = before
        case ev.Placed():
            _check_container_started(before, event)
            state = before
        case ev.ToolReturned():
            tool_calls.check_result(before, event)
            state = before
        case ev.Prompted():
            is_open = isinstance(before.open_permits.get(event.permit), act.Spawn)
            require(is_open and before.spec.session, f"{event.TYPE} names no open agent of a session")
            state = before
        case ev.Stopping():
            require(before.status == "running", "the run was not running")
            state = before._replace(stopping=event)
        case ev.Draining():
            require(before.status == "running", "the run was not running")
            state = before._replace(draining=True)
        case _:
            raise IllegalEventError(f"{event.TYPE} does not belong in a run")
    if state.spec.hooks:
        state = hooks.with_triggered_hooks(before, state, event)
    return state._replace(records=state.records + 1)


def _check_file_changed(state: RunState, event: ev.FileChanged) -> None:
    expected_action = act.Land if event.landed else act.Collect
    require(isinstance(state.open_permits.get(event.permit), expected_action), f"{event.TYPE} has no open permit")


def _check_container_started(state: RunState, event: ev.Placed) -> None:
    action = state.open_permits.get(event.permit)
    require(isinstance(action, act.Spawn | act.RunCheck | act.SetUp | act.RunHook), f"{event.TYPE} has no open permit")
    require(event.image == state.environment.sandbox.image, "the container ran another image than the run's")
    require(bool(event.card) == isinstance(action, act.Spawn), "an agent's container has a card, and no other")


def _close_permit(state: RunState, event: ev.Outcome) -> RunState:
    """Apply an outcome, which must be one that the table of actions lists for an open permit."""
    still_open = dict(state.open_permits)
    action = still_open.pop(event.permit, None)
    if action is None:
        raise IllegalEventError(f"{event.TYPE} has no open permit")
    if not isinstance(event, ACTIONS[action.kind].outcomes):
        raise IllegalEventError(f"{event.TYPE} is not an outcome of {action.kind}")
    return _apply_outcome(state._replace(open_permits=still_open), action, event)


def _apply_decision(state: RunState, seq: int, event: ev.Decided) -> RunState:
    """Apply a verdict of the policy gate. An allowed action that has outcomes opens a permit with the number `seq`."""
    action = event.action
    if isinstance(action, act.StartRun):
        require(state.origin is None, "the run had already started")
        state = state._replace(
            origin=action,
            latest_environment=action.conditions,
            policy=event.policy,
            commits=(action.base,),
            began=state.now,
        )
    elif isinstance(action, act.ResumeRun):
        _check_resume(state, action)
    elif state.status != "running":
        # People may review, abandon or command a run while no engine is running it.
        needs_no_engine = isinstance(action, act.ReviewChange | act.Abandon | TaskCommand)
        require(needs_no_engine and state.status in ("new", "paused"), "the run was not running")
    require(event.policy == state.policy, "the decision was made under other policies than the run's")
    if isinstance(action, act.UseTool):
        return tool_calls.apply_decision(state, action, event)
    # Denied connections and model calls are counted in `_apply_denied`, in a form that merges their repeats.
    if is_denial(event) and not isinstance(action, act.Outbound | act.CallModel):
        task = getattr(action, "task", None)
        state = state.with_denial(DenialKey(event.rules + event.errors, action=action.kind, task=task))
    if not event.allowed:
        return _apply_denied(state, event)
    require(event.rules and not event.errors, "the action was allowed by no rule, or in spite of an error")
    if isinstance(action, act.ReviewChange) and action.of_call:
        return tool_calls.apply_review(state, action)
    state = _apply_allowed(state, action)
    if isinstance(action, act.Spawn | act.Connect) and (reason := event.facts.get("trifecta_exception")):
        state = state._replace(excepted={**state.excepted, action.task or "set-up": str(reason)})
    if not ACTIONS[action.kind].outcomes:
        return state
    return state._replace(open_permits={**state.open_permits, seq: action})


def _check_resume(state: RunState, action: act.ResumeRun) -> None:
    """Check that the run can be resumed, and that it keeps the profiles, mounts and back end with which it began.

    The start of a run can be signed, but a resume never is, so a resume must not change what was signed.
    """
    require(state.status in ("running", "paused") and not state.open_permits, "the run was not ready to be resumed")
    old, new = state.environment, action.conditions
    require(
        old.profiles == new.profiles and old.mounts == new.mounts and old.sandbox.backend == new.sandbox.backend,
        "the run was resumed with other profiles, other mounts or another back end",
    )


def _apply_allowed(state: RunState, action: act.Action) -> RunState:
    """Check that an allowed action was a legal move, and return the state once it has been decided."""
    if isinstance(action, nested_actions.NestedAction):
        return nested_actions.apply_allowed(state, action)
    if early_checks.is_early(action):
        return early_checks.apply_allowed(state, action)
    if isinstance(action, AnyTaskCommand):
        return commands.apply_allowed(state, action)
    match action:
        case act.Wait():
            require(state.limited.get(action.provider) == action.until, "the provider asked for no such wait")
            return state
        case act.StartRun() | act.ResumeRun():
            return state
        case act.RunHook(can_veto=False):
            return hooks.apply_allowed(state, action)
        case act.Abandon():
            return state._replace(abandoned=True)
        case act.AddTasks():
            return intake.apply_add_tasks(state, action)
        case act.FileTickets():
            require(state.all_finished and state.intake == "closed", "tickets were filed before their tasks ended")
            return state
        case act.Pause():
            require(not state.open_permits, "the run was paused while effects were under way")
            return state._replace(status="paused", stopping=state.stopping or ev.Stopping(reason=action.reason))
        case act.Seal():
            require(
                state.all_finished and state.intake == "filed" and not (state.open_permits or state.due_hooks),
                "the run was sealed before its tasks ended",
            )
            require(action.status == final_status(state), "the seal's status is not what the records add up to")
            return state
        case act.RunCheck(purpose="base" | "base_again" | "tip"):
            expected_commit = state.tip if action.purpose == "tip" else state.commits[0]
            require(action.commit == expected_commit, "the check is on another commit")
            require(action.purpose != "base_again" or state.may_try_base_again(action.name), "no second try is due")
            require(action.name in {check.name for check in state.spec.gates}, "the run has no such check")
            return state
        case act.RunCheck(purpose="promotion") | act.CatchUp() | act.Promote():
            promotion.apply_allowed(state, action)
            return state
    return tasks.apply_allowed(state, action)


def _apply_denied(state: RunState, event: ev.Decided) -> RunState:
    """Return the state after a denial. A denied step of the run itself stops the run."""
    action = event.action
    if isinstance(action, nested_actions.NestedAction):
        return nested_actions.apply_denied(state, action, event.rules)
    if early_checks.is_early(action):
        return early_checks.apply_denied(state, action)
    match action:
        case act.StartRun():
            return state._replace(status="refused")
        case act.ResumeRun() | act.ReviewChange() | act.Abandon() | act.Reopen() | TaskCommand():
            return state
        case act.RunHook(can_veto=False):
            return hooks.apply_denied(state, action)
        case act.CallModel():
            return state.with_denial(DenialKey(event.rules))
        case act.Pause():
            # No policy can keep a run going against its operator.
            return _apply_allowed(state, action)
        case (
            act.Seal()
            | act.Fail()
            | act.Block()
            | act.Drop()
            | act.Wait()
            | act.AddTasks()
            | act.FileTickets()
            | act.RunCheck(purpose="base" | "base_again" | "tip")
        ):
            return state._replace(stopping=ev.Stopping(reason="denied"), stopped_by=event.rules + event.errors)
        case act.RunCheck(purpose="promotion") | act.CatchUp() | act.Promote():
            return promotion.apply_denied(state, event)
    return tasks.apply_denied(state, event)


def _apply_outcome(state: RunState, action: act.Action, event: ev.Outcome) -> RunState:
    """Return the state after an outcome of `action`, whose permit is already closed."""
    if hooks.has_no_veto(action):
        return hooks.apply_outcome(state, action, event)
    if isinstance(action, nested_actions.NestedAction):
        return nested_actions.apply_outcome(state, action, event)
    if early_checks.is_early(action):
        return early_checks.apply_outcome(state, action, event)
    if isinstance(event, ev.Checked) and event.same_as is not None:
        require(isinstance(action, act.RunCheck) and action.purpose == "task", "only a task's check repeats a result")
    match action, event:
        case act.Wait(), ev.Waited():
            still_limited = {
                provider: until
                for provider, until in state.limited.items()
                if provider != action.provider or until > action.until
            }
            return state._replace(limited=still_limited)
        case act.StartRun(), ev.RunStarted():
            return state._replace(status="running")
        case act.ResumeRun(), ev.RunResumed():
            return _apply_resumed(state, action)
        case act.Seal(), ev.Sealed():
            claimed = (event.status, event.tip, event.records)
            require(claimed == (action.status, state.tip, state.records), "the seal does not match the run's records")
            return state._replace(status=event.status)
        case act.RunCheck(purpose="base" | "base_again"), ev.Checked():
            require(event.name == action.name, "the result is of another check")
            return (
                baseline.apply_base_result(state, event)
                if action.purpose == "base"
                else baseline.apply_second_base_result(state, event)
            )
        case act.RunCheck(purpose="tip"), ev.Checked():
            require(event.name == action.name, "the result is of another check")
            return state._replace(strikes={}, regression=None if event.status == "passed" else event)
        case act.FileTickets(), ev.Done():
            return state._replace(intake="filed")
        case act.ResumeRun() | act.Seal() | act.Wait() | act.FileTickets() | act.RunCheck(
            purpose="base" | "base_again" | "tip"
        ), ev.Voided():
            return state
        case act.RunCheck(purpose="promotion") | act.CatchUp() | act.Promote(), _:
            return promotion.apply_outcome(state, action, event)
    return tasks.apply_outcome(state, action, event)


def _apply_resumed(state: RunState, action: act.ResumeRun) -> RunState:
    """Return the state of a resumed run, without whatever had stopped it or has gone stale since."""
    state = state._replace(
        status="running",
        resumes=state.resumes + 1,
        was_unconfined=not state.always_confined,
        latest_environment=action.conditions,
        stopping=None,
        draining=False,
        # The operator may have changed the account, and a provider that is still rate-limited will say so again.
        limited={},
        streak=0,
        strikes={},
        regression=None,
    )
    if state.promotion.phase in ("moved", "checking"):
        state = state._replace(promotion=Promotion())
    return tasks.apply_resume(state)
