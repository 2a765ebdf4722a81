"""Explains why an attempt failed, in the same words to the next agent and to the user.

These texts go into prompts. Changing one changes the bytes of the prompts that quote it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import assert_never

from bernstein.evidence.records.actions import Facts, RunHook
from bernstein.evidence.records.environment import UNKNOWN_REGION
from bernstein.evidence.records.events import Checked, HookFinished
from bernstein.evidence.records.spec import Check
from bernstein.evidence.state import Attempt, RunState, TaskState
from bernstein.log.blobs import Blobs
from bernstein.policy.rules import Rules
from bernstein.text.display import count, one_line


@dataclass(frozen=True)
class Explanation:
    """Why an attempt failed: one sentence, and the output that shows it."""

    headline: str
    output: str
    """What the agent or the check printed."""


def describe_check(check: Check) -> str:
    """Return what the check demands, as a short clause."""
    match check.kind:
        case "path_exists":
            return f"{check.target} must exist"
        case "glob_exists":
            return f"a file must match {check.target}"
        case "review":
            return f"a reviewing model must agree: {check.target}"
        case "file_contains":
            return f'{check.target} must contain "{check.text}"'
        case "command" | "tests" | "until":
            return f"`{check.target.strip()}` must pass"
        case _:
            assert_never(check.kind)


def remedy_for(rules: Sequence[str], facts: Facts) -> str:
    """Return what the operator of a denied run can do, for the rules whose own reasons cannot say that."""
    list_facts = {name: value for name, value in facts.items() if isinstance(value, list)}
    remedy = ""
    if "airgap-endpoints-named" in rules:
        remedy += " To allow that, add:" + "".join(
            f" --allow-network {endpoint}" for endpoint in list_facts["unnamed_endpoints"]
        )
    if "required-region" in rules:
        remedy += f" The run's model endpoints are in: {', '.join(list_facts['regions'])}."
        if UNKNOWN_REGION in list_facts["regions"]:
            remedy += " Declare the region of one whose address does not show it in BERNSTEIN_MODEL_REGION."
    if facts.get("confines") == ["files", "processes"] and any("confine" in rule for rule in rules):
        remedy += " The probe did not show that containers have no network; the warning above says why."
    if "lethal-trifecta" in rules:
        private, untrusted, outbound = (
            ", ".join(list_facts[name]) for name in ("private_data", "untrusted_input", "outbound")
        )
        remedy += (
            f"\nPrivate: {private}. Untrusted: {untrusted}. Way out: {outbound}.\n"
            "Take one of the three away, or accept the risk for the log with: --allow-trifecta REASON"
        )
    return remedy


def explain_rules(attempt: Attempt, names: Sequence[str], rules: Rules) -> str:
    """Return the reasons of the named rules, with the paths and figures of the change that those rules looked at."""
    if not attempt.candidate:
        return rules.explain(names)
    built = attempt.candidate.built
    facts_read = {fact for name in names if name in rules.by_id for fact in rules.by_id[name].reads}
    sizes = {"files": built.files, **built.impact.model_dump(exclude={"touches", "touches_only"})}
    details = [
        path for fact in ("state_files", "check_files") if fact in facts_read for path in getattr(built.findings, fact)
    ]
    if "weakened_tests" in facts_read:
        details += attempt.candidate.weakened_tests
    details += [f"{fact} = {size}" for fact, size in sizes.items() if fact in facts_read]
    reasons = rules.explain(names, built.impact.touches)
    return f"{reasons}: {', '.join(details)}" if details else reasons


def unmet_needs(result: Checked) -> str:
    """Return a sentence to append that names the flags which the set-up step lacked, or an empty string."""
    if not result.needs:
        return ""
    return f". The set-up step was denied the network, which this allows: {' '.join(result.needs)}"


def _time_limit(state: RunState, task: TaskState) -> str:
    """Return the task's time limit, with the name of the setting that raises it."""
    return f"{state.spec.timeout_of(task.spec)} s ({'timeout_seconds' if task.spec.node else 'task_timeout_s'})"


def check_named(state: RunState, task: TaskState | None, name: str) -> Check:
    """Return the task's, the run's or an agent's check of this name."""
    checks = (task.spec.signals if task else ()) + state.spec.gates + tuple(state.spec.agent_checks().values())
    return next(check for check in checks if check.name == name)


def explain_check(state: RunState, task: TaskState | None, result: Checked) -> str:
    """Return a clause that names the check and says how it ended."""
    check = check_named(state, task, result.name)
    if task and check.kind == "until":
        limit = _time_limit(state, task)
    else:
        limit = f"{state.spec.check_timeout_s} s (quality_gates.timeout_s)"
    verdict = {
        "passed": "passed",
        "failed": f"failed with exit code {result.exit_code}" if result.exit_code else "failed",
        "missing": "is not verified: its program was not found",
        "no_tests": "is not verified: it collected no tests",
        "timeout": f"is not verified: it ran longer than {limit}",
        "error": "is not verified: it could not be started",
        "set_up": "is not verified: its dependencies could not be installed",
    }[result.status]
    if result.status == "no_tests" and result.skipped:
        verdict = f"is not verified: it skipped all of its {count(result.skipped, 'test')}"
    known_failures = state.known_failures.get(result.name)
    if known_failures and (new_failures := sorted(set(result.failures) - known_failures)):
        verdict = f"failed in tests that did not fail before: {one_line(', '.join(new_failures), 600)}"
    if check.kind == "review" and result.status == "error":
        verdict = "is not verified: the reviewer gave no verdict"
    return f"the check {check.name} ({one_line(describe_check(check), 160)}) {verdict}{unmet_needs(result)}"


def explain_hook(action: RunHook, outcome: HookFinished, blobs: Blobs) -> str:
    """Return a clause that names the hook and says how it ended."""
    verdict = {
        "allowed": "allowed it",
        "denied": "denied it",
        "failed": f"failed with exit code {outcome.exit_code}",
        "timeout": f"ran longer than its timeout of {action.hook.timeout_s} s",
        "flooded": "printed too much",
        "nonsense": "gave an answer that cannot be used",
        "error": "could not be started",
    }[outcome.status]
    reason = one_line(blobs.text(outcome.reason), 600)
    summary = f"the {action.hook.event} hook {one_line(action.hook.script)} {verdict}"
    return f"{summary}: {reason}" if reason else summary


def vetoing_hook(task: TaskState, attempt: Attempt) -> tuple[RunHook, HookFinished]:
    """Return the hook that failed this attempt, and its outcome."""
    hooks = reversed(task.hooks)
    return next(
        (action, outcome) for action, outcome in hooks if action.can_veto and action.attempt == attempt.route.attempt
    )


def explain(state: RunState, task: TaskState, attempt: Attempt, blobs: Blobs, rules: Rules) -> Explanation:
    """Return why this failed attempt failed."""
    failure = attempt.failure
    exited = attempt.exited
    assert failure
    detail = blobs.text(failure.detail)
    # A detail that is not the raw output is one statement, such as the provider's error.
    statement = one_line(detail, 600) if exited and failure.detail != exited.output else ""
    match failure.cause:
        case "check":
            assert failure.check
            return Explanation(explain_check(state, task, failure.check), detail)
        case "hook":
            return Explanation(explain_hook(*vetoing_hook(task, attempt), blobs), detail)
        case "until":
            assert failure.check
            assert task.spec.node
            iteration = f"iteration {task.iterations.index(attempt) + 1} of at most {task.spec.node.max_iterations}"
            return Explanation(f"after {iteration}, {explain_check(state, task, failure.check)}", detail)
        case "denied":
            return Explanation(f"the policy denied it: {explain_rules(attempt, failure.names, rules)}", "")
        case "credential":
            return Explanation(f"the change holds a credential, at {', '.join(failure.names)}", "")
        case "conflict_markers":
            return Explanation(
                f"it left git's conflict markers in {', '.join(failure.names)}. Resolve each conflict, or if one is "
                "meant as an example, indent it or put it in a code block",
                "",
            )
        case "rejected":
            assert attempt.rejection
            reason = f": {attempt.rejection.reason}" if attempt.rejection.reason else ""
            return Explanation(f"{attempt.rejection.by} rejected it{reason}", "")
        case "bad_answer":
            return Explanation(f"its answer cannot be used: {statement}", blobs.text(exited.answer if exited else None))
        case "conflict":
            return Explanation(f"it conflicts with work that landed first, in {', '.join(failure.names)}", "")
        case "provider_error" | "provider_auth" | "rate_limited" | "outage" | "error" | "sandbox":
            return Explanation(statement, "")
    ignored = ", ".join(attempt.collected.ignored) if attempt.collected else ""
    ignored_note = f" but what git ignores ({ignored})" if ignored else ""
    actor = "command" if task.spec.is_command else "agent"
    headline = {
        "agent_exit": f"the {actor} exited with code {exited and exited.exit_code}",
        "timeout": f"the {actor} timed out after {_time_limit(state, task)}",
        "no_changes": f"the agent changed nothing{ignored_note}",
        "interrupted": "the run was interrupted",
        "run_budget": "the run's budget was spent",
        "task_budget": "the task spent its max_cost_per_agent",
    }[failure.cause]
    return Explanation(
        f"{headline}. {statement}" if statement else headline, blobs.text(exited.output if exited else None)
    )
