"""Says why an attempt failed, in the same words to the next agent and to the user."""

from collections.abc import Sequence
from dataclasses import dataclass

from bernstein.evidence.records.actions import Facts, RunHook
from bernstein.evidence.records.events import Checked, HookFinished
from bernstein.evidence.records.spec import Check
from bernstein.evidence.records.text import count, one_line
from bernstein.evidence.state import Attempt, RunState, TaskState
from bernstein.log.blobs import Blobs
from bernstein.policy.rules import Rules


@dataclass(frozen=True)
class Explanation:
    headline: str
    output: str
    """What the agent or the check printed."""


def describe_check(check: Check) -> str:
    match check.kind:
        case "path_exists":
            return f"{check.target} must exist"
        case "glob_exists":
            return f"a file must match {check.target}"
        case "review":
            return f"a reviewing model must agree: {check.target}"
        case "file_contains":
            return f'{check.target} must contain "{check.text}"'
    return f"`{check.target.strip()}` must pass"


def remedy_for(rules: Sequence[str], facts: Facts) -> str:
    """What a denied run's operator can do, where the rules' own reasons cannot say."""
    lists = {name: value for name, value in facts.items() if isinstance(value, list)}
    said = ""
    if "airgap-endpoints-named" in rules:
        said += " To allow that, add:" + "".join(f" --allow-network {one}" for one in lists["unnamed_endpoints"])
    if facts.get("confines") == ["files", "processes"] and any("confine" in rule for rule in rules):
        said += " The probe did not show that containers have no network; the warning above says why."
    if "lethal-trifecta" in rules:
        private, untrusted, outbound = (
            ", ".join(lists[name]) for name in ("private_data", "untrusted_input", "outbound")
        )
        said += (
            f"\nPrivate: {private}. Untrusted: {untrusted}. Way out: {outbound}.\n"
            "Take one of the three away, or accept the risk for the log with: --allow-trifecta REASON"
        )
    return said


def explain_rules(attempt: Attempt, names: Sequence[str], rules: Rules) -> str:
    """With the paths and figures that those rules looked at."""
    if not attempt.candidate:
        return rules.explain(names)
    built, read = (
        attempt.candidate.built,
        {fact for name in names if name in rules.by_id for fact in rules.by_id[name].reads},
    )
    sizes = {"files": built.files, **built.impact.model_dump(exclude={"touches", "touches_only"})}
    shown = [path for fact in ("state_files", "check_files") if fact in read for path in getattr(built.findings, fact)]
    shown += attempt.candidate.weakened_tests if "weakened_tests" in read else []
    shown += [f"{fact} = {size}" for fact, size in sizes.items() if fact in read]
    return rules.explain(names, built.impact.touches) + f": {', '.join(shown)}" * bool(shown)


def unmet_needs(result: Checked) -> str:
    return f". The set-up step was denied the network, which this allows: {' '.join(result.needs)}" * bool(result.needs)


def _time_limit(state: RunState, task: TaskState) -> str:
    return f"{state.spec.timeout_of(task.spec)} s ({'timeout_seconds' if task.spec.node else 'task_timeout_s'})"


def explain_check(state: RunState, task: TaskState | None, result: Checked) -> str:
    checks = (task.spec.signals if task else ()) + state.spec.gates + tuple(state.spec.agent_checks().values())
    check = next(c for c in checks if c.name == result.name)
    limit = f"{state.spec.check_timeout_s} s (quality_gates.timeout_s)"
    limit = _time_limit(state, task) if task and check.kind == "until" else limit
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
    if (known := state.known_failures.get(result.name)) and (new := sorted(set(result.failures) - known)):
        verdict = f"failed in tests that did not fail before: {one_line(', '.join(new), 600)}"
    if check.kind == "review" and result.status == "error":
        verdict = "is not verified: the reviewer gave no verdict"
    return f"the check {check.name} ({one_line(describe_check(check), 160)}) {verdict}{unmet_needs(result)}"


def explain_hook(action: RunHook, outcome: HookFinished, blobs: Blobs) -> str:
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
    return f"the {action.hook.event} hook {one_line(action.hook.script)} {verdict}" + f": {reason}" * bool(reason)


def explain(state: RunState, task: TaskState, attempt: Attempt, blobs: Blobs, rules: Rules) -> Explanation:
    failure, exited = attempt.failure, attempt.exited
    assert failure
    text = blobs.text(failure.detail)
    # A detail that is not the raw output is one statement, such as the provider's error.
    stated = one_line(text, 600) if exited and failure.detail != exited.output else ""
    match failure.cause:
        case "check":
            assert failure.check
            return Explanation(explain_check(state, task, failure.check), text)
        case "hook":
            asked = [pair for pair in task.hooks if pair[0].can_veto and pair[0].attempt == attempt.route.attempt]
            return Explanation(explain_hook(*asked[-1], blobs), text)
        case "until":
            assert failure.check
            assert task.spec.node
            which = f"iteration {task.iterations.index(attempt) + 1} of at most {task.spec.node.max_iterations}"
            return Explanation(f"after {which}, {explain_check(state, task, failure.check)}", text)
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
            reason = attempt.rejection.reason
            return Explanation(f"{attempt.rejection.by} rejected it{reason and ': '}{reason}", "")
        case "bad_answer":
            return Explanation(f"its answer cannot be used: {stated}", blobs.text(exited.answer if exited else None))
        case "conflict":
            return Explanation(f"it conflicts with work that landed first, in {', '.join(failure.names)}", "")
        case "provider_error" | "provider_auth" | "rate_limited" | "error" | "sandbox":
            return Explanation(stated, "")
    ignored = ", ".join(attempt.collected.ignored) if attempt.collected else ""
    who = "command" if task.spec.is_command else "agent"
    headline = {
        "agent_exit": f"the {who} exited with code {exited and exited.exit_code}",
        "timeout": f"the {who} timed out after {_time_limit(state, task)}",
        "no_changes": "the agent changed nothing" + f" but what git ignores ({ignored})" * bool(ignored),
        "interrupted": "the run was interrupted",
        "run_budget": "the run's budget was spent",
        "task_budget": "the task spent its max_cost_per_agent",
    }[failure.cause]
    return Explanation(f"{headline}. {stated}" if stated else headline, blobs.text(exited.output if exited else None))
