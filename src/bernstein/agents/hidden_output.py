"""Keeps from agents all that came out of a sandbox that had the hidden files.

An agent's code runs in a check, and could put a hidden file into the output, the name of a failing test or the exit
code. With the setting `hide`, the next agent therefore learns only which check or hook failed.
"""

from bernstein.agents.failures import Explanation, check_named, describe_check, explain, vetoing_hook
from bernstein.evidence.records.events import Checked
from bernstein.evidence.state import Attempt, RunState, TaskState
from bernstein.log.blobs import Blobs
from bernstein.policy.rules import Rules
from bernstein.text.display import one_line

_WITHHELD = "Its output is withheld, because it can read files that are hidden from you"


def explain_to_agent(state: RunState, task: TaskState, attempt: Attempt, blobs: Blobs, rules: Rules) -> Explanation:
    """Return why this failed attempt failed, as far as an agent may know."""
    failure = attempt.failure
    assert failure
    if not state.spec.hide:
        return explain(state, task, attempt, blobs, rules)
    if failure.check:
        check = check_named(state, task, failure.check.name)
        # Neither a reviewer nor the set-up step has the hidden files.
        if check.kind != "review" and not _is_from_set_up(state, failure.check):
            headline = f"the check {check.name} ({one_line(describe_check(check), 160)}) failed"
            return Explanation(f"{headline}. {_WITHHELD}" if check.runs_command else headline, "")
    if failure.cause == "hook":
        hook = vetoing_hook(task, attempt)[0].hook
        return Explanation(f"the {hook.event} hook {one_line(hook.script)} did not allow it. {_WITHHELD}", "")
    if failure.cause == "denied" and attempt.candidate and attempt.candidate.weakened_tests:
        return Explanation(f"the policy denied it: {rules.explain(failure.names)}", "")
    return explain(state, task, attempt, blobs, rules)


def _is_from_set_up(state: RunState, result: Checked) -> bool:
    """Return whether the result only repeats a failed set-up step. Its status alone does not show that."""
    return result.status == "set_up" and any(outcome.output == result.output for _, outcome in state.set_ups)
