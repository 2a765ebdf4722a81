"""Notes for a run's summary about the checks themselves."""

from bernstein.evidence.state import RunState
from bernstein.text.display import count, one_line


def check_notes(state: RunState) -> list[str]:
    """Return a note for each check that could not start, was flaky on the base, or skipped tests."""
    notes = [
        f"The check {name} was left out, since it cannot start in the sandbox: {one_line(reason, 300)}"
        for name, reason in state.spec.unstartable_checks.items()
    ]
    landed = {task.commit: task.last_attempt.candidate for task in state.work_tasks if task.commit}
    tip_candidate = landed.get(state.tip)
    latest = {**state.baseline, **{result.name: result for result in (tip_candidate.results if tip_candidate else ())}}
    for name, result in latest.items():
        if name in state.tried_again and state.baseline[name].status == "passed":
            notes.append(f"The check {name} is flaky: on the base it failed once, and then passed.")
        if result.skipped:
            notes.append(f"The check {name} skipped {count(result.skipped, 'test')}.")
    return notes
