"""Folds one record into a run's state, and raises if that record could not have happened."""

from bernstein.evidence import baseline, commands, early_checks, hooks, intake, nested_actions, promotion, tasks
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.commands import Command, Given
from bernstein.evidence.records.denials import is_denial
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import Promotion, Refused, RunState, verdict
from bernstein.evidence.transitions import IllegalEventError, require


def apply(state: RunState, record: Record) -> RunState:
    require(not (state.sealed or state.abandoned) and state.status != "refused", "the run had already ended")
    before = state = state._replace(now=record.timestamp)
    match event := record.event:
        case ev.Decided():
            state = _decided(state, record.seq, event)
        case ev.Outcome():
            require(event.permit in state.open, f"{event.TYPE} has no open permit")
            action = state.open[event.permit]
            if not isinstance(event, ACTIONS[action.kind].outcomes):
                raise IllegalEventError(f"{event.TYPE} is not an outcome of {action.kind}")
            still_open = {seq: other for seq, other in state.open.items() if seq != event.permit}
            state = state._replace(open=still_open)
            state = hooks.outcome(state, action, event) if hooks.has_no_veto(action) else _outcome(state, action, event)
        case ev.FileChanged():
            cause = state.open.get(event.permit)
            require(isinstance(cause, act.Land if event.landed else act.Collect), f"{event.TYPE} has no open permit")
        case ev.Placed():
            cause = state.open.get(event.permit)
            require(
                isinstance(cause, act.Spawn | act.RunCheck | act.SetUp | act.RunHook),
                f"{event.TYPE} has no open permit",
            )
            require(event.image == state.conditions.sandbox.image, "the container ran another image than the run's")
            require(bool(event.card) == isinstance(cause, act.Spawn), "an agent's container has a card, and no other")
        case ev.Stopping():
            require(state.status == "running", "the run was not running")
            state = state._replace(stopping=event)
        case ev.Draining():
            require(state.status == "running", "the run was not running")
            state = state._replace(draining=True)
        case _:
            raise IllegalEventError(f"{event.TYPE} does not belong in a run")
    if state.spec.hooks:
        state = hooks.noted(before, state, event)
    return state._replace(records=state.records + 1)


def _decided(state: RunState, seq: int, event: ev.Decided) -> RunState:
    action = event.action
    if isinstance(action, act.StartRun):
        require(state.origin is None, "the run had already started")
        state = state._replace(origin=action, terms=action.conditions, policy=event.policy, commits=(action.base,))
        state = state._replace(began=state.now)
    elif isinstance(action, act.ResumeRun):
        require(state.status in ("running", "paused") and not state.open, "the run was not ready to be resumed")
        # Nobody signs a resume.
        kept = {(one.profiles, one.mounts, one.sandbox.backend) for one in (state.conditions, action.conditions)}
        require(len(kept) == 1, "the run was resumed with other profiles, other mounts or another back end")
    else:
        waiting = isinstance(action, act.Judge | act.Abandon | Given) and state.status in ("new", "paused")
        require(waiting or state.status == "running", "the run was not running")
    require(event.policy == state.policy, "the decision was made under other policies than the run's")
    if is_denial(event) and not isinstance(action, act.Outbound | act.CallModel):
        task = getattr(action, "task", None)
        state = state.denied(Refused(event.rules + event.errors, action=action.kind, task=task))
    if not event.allowed:
        return _denied(state, event)
    require(event.rules and not event.errors, "the action was allowed by no rule, or in spite of an error")
    state = _allowed(state, action)
    if isinstance(action, act.Spawn | act.Connect) and (reason := event.facts.get("trifecta_exception")):
        state = state._replace(excepted={**state.excepted, action.task or "set-up": str(reason)})
    if not ACTIONS[action.kind].outcomes:
        return state
    return state._replace(open={**state.open, seq: action})


def _allowed(state: RunState, action: act.Action) -> RunState:
    if isinstance(action, nested_actions.Errand):
        return nested_actions.allowed(state, action)
    if early_checks.is_early(action):
        return early_checks.allowed(state, action)
    if isinstance(action, Command):
        return commands.allowed(state, action)
    match action:
        case act.Wait():
            require(state.limited.get(action.provider) == action.until, "the provider asked for no such wait")
            return state
        case act.StartRun() | act.ResumeRun():
            return state
        case act.RunHook(can_veto=False):
            return hooks.allowed(state, action)
        case act.Abandon():
            return state._replace(abandoned=True)
        case act.AddTasks():
            return intake.added(state, action)
        case act.FileTickets():
            require(state.all_settled and state.intake == "closed", "tickets were filed before their tasks ended")
            return state
        case act.Pause():
            require(not state.open, "the run was paused while effects were under way")
            return state._replace(status="paused", stopping=state.stopping or ev.Stopping(reason=action.reason))
        case act.Seal():
            require(
                state.all_settled and state.intake == "filed" and not (state.open or state.due_hooks),
                "the run was sealed before its tasks ended",
            )
            require(action.status == verdict(state), "the seal's status is not what the records add up to")
            return state
        case act.RunCheck(purpose="base" | "base_again" | "tip"):
            require(
                action.commit == state.commits[-1 if action.purpose == "tip" else 0], "the check is on another commit"
            )
            require(action.purpose != "base_again" or state.may_try_base_again(action.name), "no second try is due")
            require(action.name in {gate.name for gate in state.spec.gates}, "the run has no such gate")
            return state
        case act.RunCheck(purpose="promotion") | act.CatchUp() | act.Promote():
            promotion.allowed(state, action)
            return state
    return tasks.allowed(state, action)


def _denied(state: RunState, event: ev.Decided) -> RunState:
    if isinstance(action := event.action, nested_actions.Errand):
        return nested_actions.denied(state, action, event.rules)
    if early_checks.is_early(action):
        return early_checks.denied(state, action)
    match action:
        case act.StartRun():
            return state._replace(status="refused")
        case act.ResumeRun() | act.Judge() | act.Abandon() | Given():
            return state
        case act.RunHook(can_veto=False):
            return hooks.denied(state, action)
        case act.CallModel():
            return state.denied(Refused(event.rules))
        case act.Pause():
            # No policy can keep a run going against its operator.
            return _allowed(state, action)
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
            return promotion.denied(state, event)
    return tasks.denied(state, event)


def _outcome(state: RunState, action: act.Action, event: ev.Outcome) -> RunState:
    if isinstance(action, nested_actions.Errand):
        return nested_actions.outcome(state, action, event)
    if early_checks.is_early(action):
        return early_checks.outcome(state, action, event)
    if isinstance(event, ev.Checked) and event.same_as is not None:
        require(isinstance(action, act.RunCheck) and action.purpose == "task", "only a task's check repeats a result")
    match action, event:
        case act.Wait(), ev.Waited():
            later = {name: at for name, at in state.limited.items() if name != action.provider or at > action.until}
            return state._replace(limited=later)
        case act.StartRun(), ev.RunStarted():
            return state._replace(status="running")
        case act.ResumeRun(), ev.RunResumed():
            state = state._replace(was_unconfined=not state.always_confined)
            # The operator may have changed the account, and a provider that is still limited says so again.
            state = state._replace(status="running", terms=action.conditions, stopping=None, limited={})
            state = state._replace(draining=False, streak=0, strikes={}, regression=None, resumes=state.resumes + 1)
            if state.promotion.phase in ("moved", "checking"):
                state = state._replace(promotion=Promotion())
            return tasks.resumed(state)
        case act.Seal(), ev.Sealed():
            claimed = (event.status, event.tip, event.records)
            require(claimed == (action.status, state.tip, state.records), "the seal does not match the run's records")
            return state._replace(status=event.status)
        case act.RunCheck(purpose="base" | "base_again"), ev.Checked():
            require(event.name == action.name, "the result is of another check")
            return baseline.checked(state, event) if action.purpose == "base" else baseline.checked_again(state, event)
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
            return promotion.outcome(state, action, event)
    return tasks.outcome(state, action, event)
