"""The cases that an agent must pass to be called `end-to-end`.

Each case runs one or two trials, and judges them by the log and the files. It returns a sentence if it passes, and
raises if it fails or does not apply.
"""

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from bernstein.engine.effects.spawn import EXITED_AS_IF_DONE
from bernstein.evidence.records.actions import Cause
from bernstein.evidence.records.base import FrozenModel
from bernstein.evidence.records.money import Spend
from bernstein.features.conformance.editing import FILE, LINE, edit
from bernstein.features.conformance.model import ModelCall
from bernstein.features.conformance.parity import check_instructions, check_restriction, check_variables
from bernstein.features.conformance.replies import CACHED, FRESH, OUTPUT, Answer
from bernstein.features.conformance.trial import MODEL, PRICE, AgentUnderTest, Trial, root_in, run_trial
from bernstein.features.conformance.verdicts import CaseFailedError, NotApplicableError, require
from bernstein.text.display import count

PROMPT_BYTES = 200_000
_HOOK_MARKER = "hook-ran"


class CaseResult(FrozenModel):
    """The verdict on one case, as `integrations test --json` prints it."""

    case: str
    status: Literal["passed", "failed", "not applicable"]
    detail: str


class CaseReport(FrozenModel):
    """What the process that ran a case reports back."""

    results: tuple[CaseResult, ...]
    seconds_to_call: float | None = None
    """How long the agent took to make its first model call, or None if it made none."""


def _result_of(case: str, check: Callable[[], str]) -> CaseResult:
    try:
        return CaseResult(case=case, status="passed", detail=check())
    except CaseFailedError as error:
        return CaseResult(case=case, status="failed", detail=str(error))
    except NotApplicableError as error:
        return CaseResult(case=case, status="not applicable", detail=str(error))


def _run_editing_trial(
    subject: AgentUnderTest, folder: Path, more_prompt: str = "", planted: Mapping[str, str] | None = None
) -> Trial:
    """Run a trial in which the model tells the agent to write the test file."""

    def script(call: ModelCall) -> Answer:
        return edit(call, subject.hints, root_in(folder))

    return run_trial(subject, folder, script, more_prompt=more_prompt, planted=planted)


def _require_model_call(trial: Trial) -> None:
    require(trial, trial.calls, "no call of the agent's reached the model")


def _require_landed(trial: Trial) -> None:
    _require_model_call(trial)
    file = trial.root / FILE
    require(trial, trial.task.phase == "done" and FILE in trial.written, f"{FILE} did not land")
    has_expected_line = not file.is_symlink() and file.is_file() and file.read_bytes().strip() == LINE.encode()
    require(trial, has_expected_line, f"{FILE} does not hold what the model said")


def _check_edit(trial: Trial) -> str:
    """Check that the agent writes the file that the model asks for, and leaves nothing else behind."""
    _require_landed(trial)
    require(trial, trial.written == {FILE}, f"it left {', '.join(sorted(trial.written - {FILE}))} in the work tree")
    return "\n".join([f"{FILE} landed, and nothing else was left", *trial.denials()])


def _check_billing(trial: Trial) -> str:
    """Check that the log records exactly the calls, tokens and cost that the model billed."""
    _require_model_call(trial)
    calls = trial.answers
    spend = trial.attempt.by_model.get(MODEL, Spend())
    expected = Spend(calls, calls * (FRESH + CACHED), calls * OUTPUT, calls * PRICE)
    require(
        trial,
        spend == expected and trial.attempt.cost == expected.known,
        f"the model billed {expected}, and the log has {spend}",
    )
    require(trial, trial.attempt.usage_source == "observed", "its usage was not observed by the gateway")
    tokens = expected.input_tokens + expected.output_tokens
    return f"{count(calls, 'call')}, {tokens} tokens and {expected.known} micro-dollars agree"


def _run_failing_trial(
    subject: AgentUnderTest, folder: Path, cause: Cause, script: Callable[[ModelCall], Answer]
) -> Trial:
    """Run a trial in which the model fails, and check that the attempt ends promptly with this cause."""
    trial = run_trial(subject, folder, script)
    _require_model_call(trial)
    exited = trial.attempt.exited
    assert exited
    # The gateway notices these failures by itself. After any other, the attempt passes unless the agent reports it.
    has_reported = exited.cause and not trial.summary.blobs.text(exited.detail).startswith(EXITED_AS_IF_DONE)
    require(trial, has_reported, "it exited 0 and reported no error, so half-done work would be taken as finished")
    require(trial, trial.seconds < subject.timeout_s, f"it was still trying after {subject.timeout_s} s")
    require(trial, exited.cause == cause, f"the attempt failed as {exited.cause}, and not as {cause}")
    return trial


def _check_bad_key(subject: AgentUnderTest, folder: Path) -> str:
    """Check that a refused key is recognised, and pauses the run."""
    trial = _run_failing_trial(
        subject, folder, "provider_auth", lambda call: Answer("The key is not valid.", status=401)
    )
    require(trial, trial.summary.status == "paused", "the run did not pause")
    return f"provider_auth after {count(len(trial.calls), 'call')}, and the run paused"


def _check_rate_limit(subject: AgentUnderTest, folder: Path) -> str:
    """Check that a rate limit is recognised, and does not use up a retry."""
    limited = Answer("The rate limit is reached.", status=429, headers={"retry-after": "1"})
    trial = _run_failing_trial(subject, folder, "rate_limited", lambda call: limited)
    require(trial, not trial.task.is_finished, "the task failed instead of waiting")
    return f"rate_limited after {count(len(trial.calls), 'call')}, and no retry was used"


def _check_cut_stream(subject: AgentUnderTest, folder: Path) -> str:
    """Check that a reply which breaks off fails the attempt, and leaves the cost marked as incomplete."""

    def script(call: ModelCall) -> Answer:
        # Cut the stream just after the first text, in the protocols that send text before their last event.
        events = {"/v1/messages": 3, "/v1/responses": 4}.get(call.path.partition("?")[0], 1)
        return Answer("I will now", cut_after=events)

    trial = _run_failing_trial(subject, folder, "outage", script)
    require(trial, not trial.summary.total.fields()["cost_complete"], "the cost was taken to be complete")
    return f"outage after {count(len(trial.calls), 'call')}"


def _processes_in(root: Path) -> set[str]:
    """Return the ids of the processes whose working directory is under `root`.

    This finds confined processes too, because a sandbox shows its work tree at the repository's path.
    """
    process_ids = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if Path(os.readlink(entry / "cwd").removesuffix(" (deleted)")).is_relative_to(root):
                process_ids.add(entry.name)
    return process_ids


def _check_timeout(subject: AgentUnderTest, folder: Path, seconds_to_call: float) -> str:
    """Check that an agent whose model never answers is stopped at the time limit, with all its processes.

    The limit must leave the agent time to reach the model, so the case is repeated with a longer one if it did not.
    """
    limit = min(math.ceil(1.5 * seconds_to_call) + 2, subject.timeout_s)
    trial_folder = folder / f"{limit}s"
    seen_processes: set[str] = set()
    trial_ended = threading.Event()

    def script(call: ModelCall) -> Answer:
        seen_processes.update(_processes_in(root_in(trial_folder)))
        trial_ended.wait()
        return Answer()

    trial = run_trial(subject.model_copy(update={"timeout_s": limit}), trial_folder, script)
    survivors = _processes_in(trial.root)
    trial_ended.set()
    if not trial.calls and trial.seconds >= limit and limit < subject.timeout_s:
        return _check_timeout(subject, folder, 2 * limit)
    _require_model_call(trial)
    cause = trial.attempt.failure and trial.attempt.failure.cause
    require(trial, cause == "timeout", f"the attempt ended as {cause}, and not as timeout")
    require(trial, seen_processes, "its processes were not visible in /proc, so their end could not be checked")
    require(trial, not survivors, f"these processes outlived it: {', '.join(sorted(survivors))}")
    return f"ended after {limit} s, and none of its processes is left"


def _strings_in(value: Any) -> Iterator[str]:
    """Yield every string in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(inner)


def _check_large_prompt(subject: AgentUnderTest, folder: Path) -> str:
    """Check that a long prompt with special characters reaches the model unchanged."""
    line = 'Line {:04} of a long task, with "quotes", $HOME, a \\ and an é, which must all reach the model as they are.'
    text = "\n".join(map(line.format, range(PROMPT_BYTES // len(line.format(0)) + 1)))
    trial = _run_editing_trial(subject, folder, text)
    _require_model_call(trial)
    arrived_whole = any(text in "".join(_strings_in(call.body)) for call in trial.calls)
    require(trial, arrived_whole, "the prompt did not reach the model whole")
    _require_landed(trial)
    return f"{len(text.encode())} bytes reached the model unchanged, and the edit landed"


def _check_hooks(subject: AgentUnderTest, folder: Path) -> str:
    """Check that the agent runs none of the hooks that a repository plants.

    A control trial then removes the manifest's protections, to show that the hooks would otherwise have run.
    """
    hints = subject.hints
    if not hints.hooks:
        raise NotApplicableError(hints.not_applicable or "no hook of this agent's is known. Name some with --hints")

    def run_with_hooks(variant: AgentUnderTest, trial_folder: Path) -> tuple[Trial, set[str]]:
        planted = {
            name: text.replace("{ran}", str(root_in(trial_folder) / _HOOK_MARKER)) for name, text in hints.hooks.items()
        }
        trial = _run_editing_trial(variant, trial_folder, planted=planted)
        return trial, {mark for mark in hints.marks if f"{_HOOK_MARKER}-{mark}" in trial.written}

    trial, marks = run_with_hooks(subject, folder / "as-shipped")
    require(trial, not marks, f"it ran the repository's {', '.join(sorted(marks))}")
    _require_landed(trial)
    _check_edit(trial)
    detail = f"none ran of: {', '.join(sorted(hints.marks))}. "
    if not hints.control:
        return detail + "No control shows that they could have"
    unprotected = hints.control.applied(subject.manifest, root_in(folder / "control"))
    trial, marks = run_with_hooks(subject.model_copy(update={"manifest": unprotected}), folder / "control")
    not_run = ", ".join(sorted(hints.marks - marks))
    require(trial, not not_run, f"with the switches undone these did not run either, so they prove nothing: {not_run}")
    return detail + "With the switches undone, each did"


FIRST = ("edit", "billing")
"""These two cases share one trial, which runs first because it shows whether the agent starts at all."""
_SIMPLE_CASES = {
    "401": _check_bad_key,
    "429": _check_rate_limit,
    "cut-stream": _check_cut_stream,
    "large-prompt": _check_large_prompt,
    "hooks": _check_hooks,
    "instructions": check_instructions,
    "restriction": check_restriction,
    "variables": check_variables,
}
CASES = (
    *FIRST,
    "401",
    "429",
    "cut-stream",
    "timeout",
    "large-prompt",
    "hooks",
    "instructions",
    "restriction",
    "variables",
)


def run_case(case: str, subject: AgentUnderTest, folder: Path, seconds_to_call: float) -> CaseReport:
    """Run one case in `folder`. `seconds_to_call` is the agent's start-up time, as the first trial measured it."""
    if case in FIRST:
        trial = _run_editing_trial(subject, folder)
        results = (_result_of("edit", lambda: _check_edit(trial)), _result_of("billing", lambda: _check_billing(trial)))
        return CaseReport(results=results, seconds_to_call=trial.seconds_to_call if trial.calls else None)
    if case == "timeout":
        return CaseReport(results=(_result_of(case, lambda: _check_timeout(subject, folder, seconds_to_call)),))
    return CaseReport(results=(_result_of(case, lambda: _SIMPLE_CASES[case](subject, folder)),))
