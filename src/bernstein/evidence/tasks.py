"""How the records about one task change its state. Every move goes through the transition table."""

from typing import Any

from bernstein.evidence import baseline, early_checks
from bernstein.evidence.exposure import is_open, untrusted_input
from bernstein.evidence.facts import by_starter, cleared, is_repeated
from bernstein.evidence.hooks import owed
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.manifest import Provider
from bernstein.evidence.records.money import Spend, Usage
from bernstein.evidence.records.spec import SHELL
from bernstein.evidence.state import Attempt, Candidate, Failure, RunState, TaskState
from bernstein.evidence.transitions import LOST, SETTLED, IllegalEventError, Phase, require, require_move


def _task_of(state: RunState, action: act.Action) -> TaskState:
    task = state.tasks.get(getattr(action, "task", None) or "")
    if task is None:
        raise IllegalEventError(f"{action.kind} names no task of this run")
    return task


def _move(state: RunState, task: TaskState, trigger: str, to: Phase, **changes: Any) -> RunState:
    require_move(task.spec.id, task.phase, trigger, to)
    return state.with_task(task._replace(phase=to, finished=state.now * (to in SETTLED), **changes))


def allowed(state: RunState, action: act.Action) -> RunState:
    task = _task_of(state, action)
    name = task.spec.id
    require(task.busy == isinstance(action, act.CallModel), f"{action.kind} is out of turn for task {name}")
    if isinstance(action, act.Drop):
        require(task.withdrawn, f"task {name} was not withdrawn")
        return _move(state, task, "drop", "withdrawn", handoff=state.start_commit(task))
    # Its agent is being ended, and the files that it leaves still get their lineage.
    ending = isinstance(action, act.CallModel | act.Collect | act.Read)
    require(ending or not task.withdrawn, f"task {name} was withdrawn")
    if isinstance(action, act.Block):
        require(action.by in task.spec.depends_on, f"task {name} does not depend on {action.by}")
        require(state.tasks[action.by].phase in LOST, f"task {action.by} has not failed")
        return _move(state, task, "block", "blocked", blocked_by=action.by, handoff=state.start_commit(task))
    number = len(task.attempts) + isinstance(action, act.Route)
    require(number and getattr(action, "attempt", None) == number, f"{action.kind} names another attempt of {name}")
    require(_follows(state, task, action), f"{action.kind} does not follow from the records of task {name}")
    match action:
        case act.Route():
            return _move(state, task, "route", "pending", busy=True, attempts=(*task.attempts, Attempt(action)))
        case act.Spawn():
            task = task.amended(spawn=action, began=state.now, by_login=action.agent in state.conditions.logins)
            task = task.amended(open_network=is_open(state.conditions))
            return _move(state, task, "spawn", "running", busy=True)
        case act.Accept():
            return _move(state._replace(streak=0), task, "accept", "no_changes", handoff=state.tip)
        case act.Judge(kind="approve"):
            require(bool(action.signature) == bool(state.start.signature), "the run's approvals must all be signed")
            require(not by_starter(state, action), "the one who started the run cannot approve its work")
            require(not is_repeated(task, action), "this person had approved the change already")
            task = task.amended(approvals=(*task.last.approvals, action), candidate=None)
            return _move(state, task, "approve", "queued", arrived=state.records)
        case act.Judge():
            return _move(state, task.amended(rejection=action, failure=Failure("rejected")), "reject", "rejected")
        case act.Retry():
            return _move(state, task, "retry", "pending", retry_base=action.base, claim=None)
        case act.Fail():
            state = state._replace(streak=state.streak + (task.spec.job == "work" and action.cause != "rejected"))
            return _move(state, task, "fail", "failed", handoff=state.start_commit(task))
    return _move(state, task, action.kind, task.phase, busy=True)


def _follows(state: RunState, task: TaskState, action: act.Action) -> bool:
    """Whether the action is about the very prompt, commit or tree that earlier records produced."""
    if isinstance(action, act.Route):
        ready = all(state.tasks[name].phase in ("done", "no_changes") for name in task.spec.depends_on)
        ready &= not task.out_of_iterations and task.spec.is_command == (action.agent == SHELL)
        return ready and action.base in state.commits and action.agent in state.spec.agents
    attempt = task.last
    prepared, collected = attempt.prepared, attempt.collected
    built = attempt.candidate.built if attempt.candidate else None
    if isinstance(action, act.Spawn | act.Land):
        require(not owed(state, task), "a hook has not allowed it")
    match action:
        case act.RunHook():
            return action == owed(state, task)
        case act.Spawn():
            same = (action.agent, action.base) == (attempt.route.agent, attempt.route.base)
            return same and prepared is not None and (action.prompt, action.card) == (prepared.prompt, prepared.card)
        case act.Collect():
            return action.base == attempt.route.base and task.spec.job == "work"
        case act.Read():
            return task.spec.job != "work"
        case act.Judge():
            return task.judgeable and collected is not None and action.patch_sha256 == collected.patch_sha256
        case act.Merge():
            return collected is not None and (action.onto, action.change) == (state.tip, collected.commit)
        case act.RunCheck(purpose="earlier_tests"):
            earlier = built.earlier_tests if built else None
            wanted = action.name in {check.name for check in state.earlier_tests_due(task)}
            return wanted and earlier is not None and (action.commit, action.tree) == (earlier.commit, earlier.tree)
        case act.RunCheck():
            wanted = action.name in {check.name for check in state.checks_for(task)}
            return wanted and built is not None and (action.commit, action.tree) == (built.commit, built.tree)
        case act.Land():
            asked = state.spec.approval or task.spec.needs_approval or (built and built.findings.check_files)
            weakened = attempt.candidate and attempt.candidate.weakened_tests
            require(attempt.approvals or not (asked or weakened or attempt.held_by), "the change was not approved")
            require(attempt.signatures or "regulated" not in state.conditions.profiles, "nobody signed the change")
            in_place = (action.ref, action.old_tip) == (state.start.branch, state.tip)
            return in_place and built is not None and action.tree == built.tree and cleared(state, task)
        case act.Accept():
            return built is not None and not built.files and cleared(state, task)
    return True


def denied(state: RunState, event: ev.Decided) -> RunState:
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


def outcome(state: RunState, action: act.Action, event: ev.Outcome) -> RunState:
    task = _task_of(state, action)
    if isinstance(action, act.CallModel) and isinstance(event, ev.ModelCalled):
        return _called(state, task, action, event)
    task = task._replace(busy=False)
    match action, event:
        case act.Route(), ev.Voided():
            return state.with_task(task._replace(attempts=task.attempts[:-1]))
        case act.Collect() | act.Read() | act.Merge() | act.RunCheck() | act.RunHook() | act.Land(), ev.Voided():
            return state.with_task(task)
        case act.Route(), ev.Prepared():
            return _move(state, task.amended(prepared=event), event.TYPE, "ready")
        case act.Spawn(), ev.AgentExited():
            task = task.amended(exited=event, ended=state.now)
            unseen = max((task.last.reported or 0) - task.last.charged, 0)
            task = task.amended(charged=task.last.charged + unseen)
            state = _limit(state, state.spec.agents[action.agent].provider, event.retry_at)
            return _move(state._replace(spent=state.spent + unseen), task, event.TYPE, "exited")
        case act.Collect(), ev.Collected():
            task = task.amended(collected=event)._replace(arrived=state.records)
            return _judge(state, task, event, "queued", _unusable(state, task, event))
        case act.Read(), ev.Answered():
            return _judge(state, task.amended(answered=event), event, "no_changes", _unanswered(task, event))
        case act.Merge(), ev.Merged():
            task = task.amended(
                candidate=Candidate(action.onto, event), forecast=early_checks.merged(state, task, event)
            )
            return _move(state, task, event.TYPE, "checking")
        case act.Merge(), ev.Conflicted():
            return _judge(state, task, event, "queued", Failure("conflict", names=event.paths))
        case act.RunCheck(), ev.Checked() if task.last.candidate and event.name == action.name:
            return _checked(state, task, task.last.candidate, action, event)
        case act.RunHook(), ev.HookFinished():
            veto = None if event.status == "allowed" else Failure("hook", event.output)
            return _judge(state, task._replace(hooks=(*task.hooks, (action, event))), event, task.phase, veto)
        case act.Land(), ev.Landed() if task.last.candidate:
            state, task = baseline.landed(state, task)
            state = state._replace(commits=(*state.commits, event.commit), streak=0, strikes={})
            fresh = dict.fromkeys(untrusted_input(state, task), len(state.commits) - 1)
            state = state._replace(tainted={**fresh, **state.tainted}, tip_tree=action.tree)
            return _move(state, task, event.TYPE, "done", commit=event.commit, handoff=event.commit)
    raise IllegalEventError(f"{event.TYPE} is not an outcome of {action.kind}")


def _judge(state: RunState, task: TaskState, event: ev.Outcome, to: Phase, failure: Failure | None) -> RunState:
    return _move(state, task.amended(failure=failure), event.TYPE, "rejected" if failure else to)


def _checked(
    state: RunState, task: TaskState, candidate: Candidate, action: act.RunCheck, event: ev.Checked
) -> RunState:
    if action.purpose == "earlier_tests":
        # Tests may rightly come to expect something new, so this result fails no attempt. The policy is told of it.
        candidate = candidate._replace(earlier_results=(*candidate.earlier_results, event))
        return _move(state, task.amended(candidate=candidate), event.TYPE, "checking")
    task = task.amended(forecast=early_checks.checked(state, action, event))
    if any(check.name == event.name and check.kind == "review" for check in task.spec.signals):
        review = state.review_of(task, event.name)
        answered = review.last.answered if review and review.attempts else None
        require(event.status != "passed" or (answered and answered.result == "approves"), "no reviewer approved it")
    fine = event.status == "passed" or state.excuses(task, event)
    if not fine and state.spec.breaker and event.name in state.baseline and event.name not in state.red:
        state = state._replace(strikes={**state.strikes, event.name: state.strikes.get(event.name, 0) + 1})
    task = task.amended(candidate=candidate._replace(results=(*candidate.results, event)))
    unmet = event.status != "error" and any(one.name == event.name and one.kind == "until" for one in task.spec.signals)
    failure = Failure("until" if unmet else "check", event.output, event)
    return _judge(state, task, event, "checking", None if fine else failure)


def _unanswered(task: TaskState, answered: ev.Answered) -> Failure | None:
    exited = task.last.exited
    assert exited
    if answered.result != "unusable":
        return None
    if cause := exited.cause or exited.refusal:
        return Failure(cause, exited.detail or exited.output)
    return Failure("bad_answer", answered.detail)


def _unusable(state: RunState, task: TaskState, collected: ev.Collected) -> Failure | None:
    exited = task.last.exited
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
    handed_on = any(one.post and one.post.parent == task.spec.id for one in state.family(task.spec.id))
    # A subtask's signals are its parent's, which held before it began, and so show nothing done.
    told_by_signals = task.spec.signals and not task.payer
    if not (collected.files or handed_on or told_by_signals) and task.spec.changes == "required":
        return Failure("no_changes", exited.detail or exited.output)
    return None


def _limit(state: RunState, provider: Provider | None, until: int | None) -> RunState:
    if not (provider and until):
        return state
    return state._replace(limited={**state.limited, provider: max(until, state.limited.get(provider, 0))})


def _called(state: RunState, task: TaskState, action: act.CallModel, call: ev.ModelCalled) -> RunState:
    charge, provider = max(call.cost_micro_usd or 0, call.estimate_micro_usd or 0), action.endpoint.provider
    state = state._replace(spent=state.spent + charge)
    if call.status == 200 and (call.usage or call.cost_micro_usd != 0):
        state = state._replace(dearest=max(state.dearest or 0, charge))
    state = _limit(state, provider, call.retry_at)
    return _move(state, _billed(task.amended(charged=task.last.charged + charge), call), call.TYPE, "running")


def _billed(task: TaskState, call: ev.ModelCalled) -> TaskState:
    if call.usage is None and call.cost_micro_usd == 0:
        # A refused call says nothing about which model did the work, or about what the work cost.
        return task.amended(turned_away=True)
    usage = call.usage or Usage()
    cost = call.cost_micro_usd
    spend = Spend(1, usage.prompt, usage.output, cost or 0, int(cost is None), int(not call.complete))
    by_model = task.last.by_model
    return task.amended(by_model={**by_model, call.model: by_model.get(call.model, Spend()) + spend})


def resumed(state: RunState) -> RunState:
    """Drop what may have gone stale while no engine ran: unused cards, candidates that no ref keeps, and results."""
    for task in list(state.tasks.values()):
        if task.attempts and task.last.forecast and not task.settled:
            state = state.with_task(task := task.amended(forecast=None))
        if task.phase == "ready":
            state = _move(state, task, "run.resumed", "pending")
        elif task.phase == "checking":
            state = _move(state, task.amended(candidate=None), "run.resumed", "queued")
    return state._replace(proven={})
