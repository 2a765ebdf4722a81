"""What a run's agents were told, and what they and the checks printed."""

from collections.abc import Iterator
from typing import Any

from bernstein.evidence.records.events import Checked
from bernstein.evidence.state import RunState
from bernstein.log.blobs import Blobs


def outputs(state: RunState, blobs: Blobs, only: str | None, *, prompts: bool) -> Iterator[dict[str, Any]]:
    if only is not None:
        state.task_named(only)

    def entry(task: str | None, attempt: int | None, source: str, status: str, digest: str | None) -> dict[str, Any]:
        return {"task": task, "attempt": attempt, "source": source, "status": status, "text": blobs.text(digest)}

    def checks(
        task: str | None, attempt: int | None, where: str, results: tuple[Checked, ...]
    ) -> Iterator[dict[str, Any]]:
        return (entry(task, attempt, f"check {result.name}{where}", result.status, result.output) for result in results)

    if only is None:
        yield from checks(None, None, " on the base", tuple(state.baseline.values()))
    for action, outcome in state.set_ups:
        if only in (None, action.task):
            yield entry(action.task, action.attempt, "set-up", outcome.status, outcome.output)
    for name, task in state.tasks.items():
        for attempt in task.attempts if only in (None, name) else ():
            number, exited = attempt.route.attempt, attempt.exited
            if attempt.spawn and prompts:
                yield entry(name, number, "prompt", "sent", attempt.spawn.prompt)
            if attempt.spawn:
                status = (exited.cause or "exited") if exited else "no output is kept until it ends"
                yield entry(name, number, "agent", status, exited.output if exited else None)
            yield from checks(name, number, "", attempt.candidate.results if attempt.candidate else ())
            earlier = attempt.candidate.earlier_results if attempt.candidate else ()
            yield from checks(name, number, " with the tests as they were", earlier)
        for fired, answer in task.hooks if only in (None, name) else ():
            yield entry(
                name, fired.attempt, f"hook {fired.hook.event} {fired.hook.script}", answer.status, answer.output
            )
    if only is None and (failure := state.promotion.failure) and failure.check:
        yield from checks(None, None, " on the merge with your commits", (failure.check,))
