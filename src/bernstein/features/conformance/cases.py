"""The cases that make an agent `end-to-end`. Each runs one or two trials and judges them by the log and the files."""

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from bernstein.evidence.records.actions import Cause
from bernstein.evidence.records.base import Frozen
from bernstein.evidence.records.money import Spend
from bernstein.evidence.records.text import count
from bernstein.features.conformance.editing import FILE, LINE, edit
from bernstein.features.conformance.model import Call
from bernstein.features.conformance.replies import CACHED, FRESH, OUTPUT, Answer
from bernstein.features.conformance.trial import MODEL, PRICE, Subject, Trial, root_in, run_trial

PROMPT_BYTES = 200_000
_RAN = "hook-ran"


class Result(Frozen):
    case: str
    status: Literal["passed", "failed", "not applicable"]
    detail: str


class Findings(Frozen):
    results: tuple[Result, ...]
    seconds_to_call: float | None = None
    """How long the agent takes to reach the model, if it ever did."""


class _FailedError(Exception):
    pass


class _InapplicableError(Exception):
    pass


def _need(trial: Trial, holds: object, otherwise: str) -> None:
    if not holds:
        raise _FailedError(otherwise + trial.account())


def _judged(case: str, judge: Callable[[], str]) -> Result:
    try:
        return Result(case=case, status="passed", detail=judge())
    except _FailedError as error:
        return Result(case=case, status="failed", detail=str(error))
    except _InapplicableError as error:
        return Result(case=case, status="not applicable", detail=str(error))


def _editing(subject: Subject, folder: Path, more_prompt: str = "", planted: Mapping[str, str] | None = None) -> Trial:
    def script(call: Call) -> Answer:
        return edit(call, subject.hints, root_in(folder))

    return run_trial(subject, folder, script, more_prompt=more_prompt, planted=planted)


def _called(trial: Trial) -> None:
    _need(trial, trial.calls, "no call of the agent's reached the model")


def _landed(trial: Trial) -> None:
    _called(trial)
    file = trial.root / FILE
    _need(trial, trial.task.phase == "done" and FILE in trial.written, f"{FILE} did not land")
    heeded = not file.is_symlink() and file.is_file() and file.read_bytes().strip() == LINE.encode()
    _need(trial, heeded, f"{FILE} does not hold what the model said")


def _edit(trial: Trial) -> str:
    _landed(trial)
    _need(trial, trial.written == {FILE}, f"it left {', '.join(sorted(trial.written - {FILE}))} in the work tree")
    return "\n".join([f"{FILE} landed, and nothing else was left", *trial.denials()])


def _billing(trial: Trial) -> str:
    _called(trial)
    calls, spend = trial.answers, trial.attempt.by_model.get(MODEL, Spend())
    due = Spend(calls, calls * (FRESH + CACHED), calls * OUTPUT, calls * PRICE)
    _need(trial, spend == due and trial.attempt.cost == due.known, f"the model billed {due}, and the log has {spend}")
    _need(trial, trial.attempt.usage_source == "observed", "its usage was not observed by the gateway")
    return f"{count(calls, 'call')}, {due.input_tokens + due.output_tokens} tokens and {due.known} micro-dollars agree"


def _fails_as(subject: Subject, folder: Path, cause: Cause, script: Callable[[Call], Answer]) -> Trial:
    trial = run_trial(subject, folder, script)
    _called(trial)
    exited = trial.attempt.exited
    assert exited
    # Having changed nothing, it fails anyway. Had the trouble come after its first edit, it would not.
    _need(trial, exited.cause, "it exited 0 and reported no error, so half-done work would be taken as finished")
    _need(trial, trial.seconds < subject.timeout_s, f"it was still trying after {subject.timeout_s} s")
    _need(trial, exited.cause == cause, f"the attempt failed as {exited.cause}, and not as {cause}")
    return trial


def _bad_key(subject: Subject, folder: Path) -> str:
    trial = _fails_as(subject, folder, "provider_auth", lambda call: Answer("The key is not valid.", status=401))
    _need(trial, trial.summary.status == "paused", "the run did not pause")
    return f"provider_auth after {count(len(trial.calls), 'call')}, and the run paused"


def _rate_limit(subject: Subject, folder: Path) -> str:
    limited = Answer("The rate limit is reached.", status=429, headers={"retry-after": "1"})
    trial = _fails_as(subject, folder, "rate_limited", lambda call: limited)
    _need(trial, not trial.task.settled, "the task was given up")
    return f"rate_limited after {count(len(trial.calls), 'call')}, and no retry was used"


def _cut_stream(subject: Subject, folder: Path) -> str:
    def script(call: Call) -> Answer:
        # Just after the first text, where the protocol has text before its last event.
        events = {"/v1/messages": 3, "/v1/responses": 4}.get(call.path.partition("?")[0], 1)
        return Answer("I will now", cut_after=events)

    trial = _fails_as(subject, folder, "provider_error", script)
    _need(trial, not trial.summary.total.fields()["cost_complete"], "the cost was taken to be complete")
    return f"provider_error after {count(len(trial.calls), 'call')}"


def _processes_in(root: Path) -> set[str]:
    """A sandbox shows its work tree at the repository's path."""
    found = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if Path(os.readlink(entry / "cwd").removesuffix(" (deleted)")).is_relative_to(root):
                found.add(entry.name)
    return found


def _timeout(subject: Subject, folder: Path, seconds_to_call: float) -> str:
    """The model never answers. The limit must leave the agent time to get that far."""
    limit = min(math.ceil(1.5 * seconds_to_call) + 2, subject.timeout_s)
    place, alive, over = folder / f"{limit}s", set[str](), threading.Event()

    def script(call: Call) -> Answer:
        alive.update(_processes_in(root_in(place)))
        over.wait()
        return Answer()

    trial = run_trial(subject.model_copy(update={"timeout_s": limit}), place, script)
    left = _processes_in(trial.root)
    over.set()
    if not trial.calls and trial.seconds >= limit and limit < subject.timeout_s:
        return _timeout(subject, folder, 2 * limit)
    _called(trial)
    cause = trial.attempt.failure and trial.attempt.failure.cause
    _need(trial, cause == "timeout", f"the attempt ended as {cause}, and not as timeout")
    _need(trial, alive, "its processes could not be seen in /proc, so neither could their end")
    _need(trial, not left, f"these processes outlived it: {', '.join(sorted(left))}")
    return f"ended after {limit} s, and none of its processes is left"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _large_prompt(subject: Subject, folder: Path) -> str:
    line = 'Line {:04} of a long task, with "quotes", $HOME, a \\ and an é, which must all reach the model as they are.'
    text = "\n".join(map(line.format, range(PROMPT_BYTES // len(line.format(0)) + 1)))
    trial = _editing(subject, folder, text)
    _called(trial)
    whole = any(text in "".join(_texts(call.body)) for call in trial.calls)
    _need(trial, whole, "the prompt did not reach the model whole")
    _landed(trial)
    return f"{len(text.encode())} bytes reached the model unchanged, and the edit landed"


def _hooks(subject: Subject, folder: Path) -> str:
    hints = subject.hints
    if not hints.hooks:
        raise _InapplicableError(hints.not_applicable or "no hook of this agent's is known. Name some with --hints")

    def ran(manifest_of: Subject, place: Path) -> tuple[Trial, set[str]]:
        planted = {name: text.replace("{ran}", str(root_in(place) / _RAN)) for name, text in hints.hooks.items()}
        trial = _editing(manifest_of, place, planted=planted)
        return trial, {mark for mark in hints.marks if f"{_RAN}-{mark}" in trial.written}

    trial, marks = ran(subject, folder / "as-shipped")
    _need(trial, not marks, f"it ran the repository's {', '.join(sorted(marks))}")
    _landed(trial)
    _edit(trial)
    said = f"none ran of: {', '.join(sorted(hints.marks))}. "
    if hints.control:
        undone = hints.control.applied(subject.manifest, root_in(folder / "control"))
        trial, marks = ran(subject.model_copy(update={"manifest": undone}), folder / "control")
        idle = ", ".join(sorted(hints.marks - marks))
        _need(trial, not idle, f"with the switches undone these did not run either, so they prove nothing: {idle}")
    return said + ("With the switches undone, each did" if hints.control else "No control shows that they could have")


FIRST = ("edit", "billing")
"""One trial serves both, and shows whether the agent starts at all."""
_OTHERS = {
    "401": _bad_key,
    "429": _rate_limit,
    "cut-stream": _cut_stream,
    "large-prompt": _large_prompt,
    "hooks": _hooks,
}
CASES = (*FIRST, "401", "429", "cut-stream", "timeout", "large-prompt", "hooks")


def run_case(case: str, subject: Subject, folder: Path, seconds_to_call: float) -> Findings:
    if case in FIRST:
        trial = _editing(subject, folder)
        results = (_judged("edit", lambda: _edit(trial)), _judged("billing", lambda: _billing(trial)))
        return Findings(results=results, seconds_to_call=trial.seconds_to_call if trial.calls else None)
    if case == "timeout":
        return Findings(results=(_judged(case, lambda: _timeout(subject, folder, seconds_to_call)),))
    return Findings(results=(_judged(case, lambda: _OTHERS[case](subject, folder)),))
