"""The `spawn` effect: runs an attempt's agent in an `AgentSession`, and records how that agent ended."""

import re
import time

from bernstein.agents.readers import AgentReport
from bernstein.engine.context import RecordingContext
from bernstein.engine.environments.set_up import StoppedError
from bernstein.engine.session.agent_session import AgentContext, AgentSession, LaunchError, SessionResult
from bernstein.evidence.records.actions import Cause, Spawn
from bernstein.evidence.records.events import AgentExited, Event, Stopping
from bernstein.gateway.call_errors import ProviderError
from bernstein.gateway.calls import DRAIN_S
from bernstein.gateway.outages import UNREACHED_LIMIT_S
from bernstein.policy.gate import Permit
from bernstein.sandbox.process import HEAD_BYTES, TAIL_BYTES

LOGIN_PAUSE_S = 900
"""How long to wait after a login's usage limit, if the agent does not say when that limit resets."""
OVERLOAD_PAUSE_S = 60
EXITED_AS_IF_DONE = "The agent exited with 0, although its last model call had failed."
"""Begins the attempt's detail. By it, the conformance run knows an agent that does not report its failures."""
_OUTAGE_SHARE = 0.1
"""An attempt that timed out after losing this much of its time to an outage has not had its fair time."""

_LIMITED = re.compile(r"(usage|rate|session|weekly|your) limit|\b429\b|exhausted your", re.IGNORECASE)
_OVERLOADED = re.compile(r"at capacity|overloaded|high demand|\b(503|529)\b", re.IGNORECASE)
_OUT_OF_CREDIT = re.compile(
    r"out of (credits|extra usage|usage)|spend(ing)? (cap|limit)|quota exceeded|exceeded your (current )?quota|"
    r"credit balance|insufficient (credits?|balance|funds|quota)",
    re.IGNORECASE,
)
_LOGGED_OUT = re.compile(r"\b401\b|/login\b|not logged in|(log|sign) in again|could not be refreshed", re.IGNORECASE)


async def spawn(context: AgentContext, permit: Permit[Spawn]) -> None:
    """Run the attempt's agent, and record its exit."""
    recording = context.recording
    stop_signal = context.sandboxes.stop_signal
    with stop_signal.subscribe() as stop:
        try:
            result = await AgentSession(context, permit, stop).run()
        except StoppedError:
            await recording.journal.record(AgentExited(permit=permit.seq, cause="interrupted"))
            return
        except LaunchError as error:
            detail = await recording.store_redacted(str(error))
            await recording.journal.record(AgentExited(permit=permit.seq, cause="error", detail=detail))
            return
    if silence := _silence_error(result, permit.action.timeout_s, recording.state.spec.max_outage_s):
        result = result._replace(provider_error=silence)
    exited = await _exit_event(recording, permit, result, interrupted=stop_signal.stopped)
    events: list[Event] = [exited]
    gave_up = exited.cause == exited.refusal and result.provider_error and result.provider_error.is_final
    if exited.cause == "provider_auth" or gave_up:
        # Every other task would meet the same refusal, and only a person can help.
        events.append(Stopping(reason="error", detail=exited.detail))
    await recording.journal.record(*events)


def _silence_error(result: SessionResult, timeout_s: int, max_outage_s: int) -> ProviderError | None:
    """Return a final error if the attempt failed because its provider took the calls and never answered."""
    process, limit_s = result.process, min(max_outage_s, UNREACHED_LIMIT_S)
    if process.ending == "timeout":
        was_silent = not result.report.finished and result.silent_s - DRAIN_S > max(timeout_s / 2, limit_s)
    else:
        was_silent = process.ending != "stopped" and bool(process.exit_code) and result.silent_s > limit_s
    if not was_silent:
        return None
    message = f"The provider took the agent's calls, and answered none for {result.silent_s:.0f} s. Check that server."
    return ProviderError(None, message, "outage", is_final=True)


async def _exit_event(
    recording: RecordingContext, permit: Permit[Spawn], result: SessionResult, *, interrupted: bool
) -> AgentExited:
    """Store the session's output and answer, and return the permit's outcome."""
    action = permit.action
    state = recording.state
    task = state.tasks[action.task]
    report = result.report
    # A `complete` command counts like the agent's own final result.
    report.finished |= task.completes(action.attempt)
    provider_error = result.provider_error
    retry_at = None
    if report.error and action.agent in state.environment.logins:
        provider_error = _reported_provider_error(report, pause_on_rate_limit=state.spec.pause_on_rate_limit)
        if provider_error.refusal == "rate_limited":
            pause_s = LOGIN_PAUSE_S if _LIMITED.search(report.error) else OVERLOAD_PAUSE_S
            retry_at = report.resets_at or int(time.time()) + pause_s
    cause, detail = _failure_cause(result, provider_error, interrupted=interrupted)
    if cause == "timeout" and result.outage_s > _OUTAGE_SHARE * action.timeout_s:
        cause, detail = "outage", f"The agent timed out, having waited {result.outage_s:.0f} s for its provider."
    elif cause is None and provider_error and (task.last_attempt.route.continues or not report.finished):
        # Some agents exit with 0 after a refusal, and half-done or kept work would then pass for finished.
        cause = provider_error.refusal
        detail = f"{EXITED_AS_IF_DONE} {detail}" if cause else detail
    answer_is_used = task.spec.job != "work" or (task.spec.node and not task.spec.is_command)
    answer = (report.answer or bytes(report.stdout_tail)) if answer_is_used else None
    return AgentExited(
        permit=permit.seq,
        exit_code=result.process.exit_code,
        cause=cause,
        detail=await recording.store_redacted(detail) if detail else None,
        output=await recording.store_redacted(result.process.output) if result.process.output else None,
        output_cut=len(result.process.output) > HEAD_BYTES + TAIL_BYTES,
        answer=await recording.store_redacted(answer) if answer else None,
        reported_model=report.model and recording.redactor.text(report.model),
        reported_micro_usd=report.cost,
        refusal=provider_error.refusal if provider_error else None,
        retry_at=retry_at,
    )


def _reported_provider_error(report: AgentReport, *, pause_on_rate_limit: bool) -> ProviderError:
    """Classify the error that the agent itself reported.

    An agent with its own login or key talks to its vendor over TLS, so the gateway cannot see the vendor's replies.
    """
    error = report.error or ""
    if _OUT_OF_CREDIT.search(error) and not report.resets_at:
        return ProviderError(None, f"The agent reported that its account is spent: {error}", "provider_auth")
    if pause_on_rate_limit and (report.resets_at or _LIMITED.search(error) or _OVERLOADED.search(error)):
        return ProviderError(None, f"The agent reported a usage limit: {error}", "rate_limited")
    if _LOGGED_OUT.search(error):
        return ProviderError(None, f"The agent reported an error: {error}", "provider_auth")
    return ProviderError(None, f"The agent reported an error: {error}", None)


def _failure_cause(
    result: SessionResult, provider_error: ProviderError | None, *, interrupted: bool
) -> tuple[Cause | None, str | None]:
    """Return why the attempt has already failed, or None if it has not, and a message to record with that."""
    if result.gateway_crash:
        return (
            "error",
            f"The gateway could not handle a request of the agent's ({type(result.gateway_crash).__name__}).",
        )
    if result.budget_rule:
        return ("task_budget" if result.budget_rule == "task-budget" else "run_budget"), None

    process = result.process
    report = result.report
    refusal = provider_error.refusal if provider_error else None
    message = None
    if provider_error:
        message = provider_error.message
    elif report.error:
        message = f"The agent reported an error: {report.error}"

    if provider_error and provider_error.is_final and not interrupted:
        return refusal, message
    if process.ending == "timeout" and not report.finished:
        return refusal or "timeout", message
    if process.ending == "stopped" and not report.finished:
        if refusal == "provider_auth" and not interrupted:
            return refusal, message
        return "interrupted", None
    if not (report.error or process.exit_code):
        if report.unfinished_jobs:
            unfinished = "; ".join(report.unfinished_jobs.values())
            return "error", f"The agent ended before its work in the background had finished: {unfinished}"
        return None, message
    if refusal:
        return refusal, message
    if report.error or (provider_error and provider_error.status):
        return "provider_error", message
    return "agent_exit", message
