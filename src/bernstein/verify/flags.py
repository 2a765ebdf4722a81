"""Derives a task's flags: what a reader should know about its work. Summaries, verifiers and reports show them."""

from collections.abc import Iterable, Mapping

from bernstein.evidence.records.paths import is_conftest
from bernstein.evidence.state import Attempt, RunState, TaskState
from bernstein.text.display import count
from bernstein.verify.shortfalls import is_unchecked, red_checks

LAST_CALL_FAILED = "its last model call failed"


def task_flags(state: RunState, task: TaskState) -> list[str]:
    """Return the flags of a task that landed or changed nothing. They need no blob, so no erasure changes them."""
    if task.phase not in ("done", "no_changes") or not task.last_attempt.candidate:
        return []
    attempt = task.last_attempt
    candidate = task.last_attempt.candidate
    ignored = {"left out, since git ignores them": attempt.collected.ignored if attempt.collected else ()}
    if task.phase == "no_changes":
        # In a workflow, later nodes would lack the ignored files that a build node made.
        return _format_flags(ignored) if task.spec.node else []
    findings = candidate.built.findings
    results = candidate.results
    stale_locks = [name for result in results for name in result.stale_locks]
    needs = " ".join(dict.fromkeys(flag for result in results for flag in result.needs))
    approved = "approved and signed" if attempt.signatures else "approved"
    flags = _format_flags(
        {
            "changed its dependencies and left the lock file as it was": stale_locks,
            "checked without its new dependencies, which this would allow": [needs] if needs else [],
        }
    )
    if attempt.approvals:
        flags.append(f"{approved} by {attempt.approved_by}")
    if is_unchecked(state, attempt):
        flags.append("unchecked: no command passed on this work")
    flags += _format_flags(
        {
            "landed while still red, as on the base": red_checks(attempt),
            "not verified, since these checks fail and do not say which tests do": sorted(task.unverified_by),
            "more tests are skipped than on the base": more_skips(state, attempt),
            "removed or skipped the assertions of tests that it breaks": candidate.weakened_tests,
            "changed what these tests expect": changed_expectations(attempt),
            "deleted tests or changed what checks the work": findings.changed_checks,
            **ignored,
        }
    )
    if attempt.exited and attempt.exited.detail:
        flags.append(LAST_CALL_FAILED)
    return flags + _format_flags(
        {
            "edited existing tests": [path for path in findings.edited_tests if not is_conftest(path)],
            "added or changed what pytest loads before the tests": filter(is_conftest, findings.edited_tests),
            "changed files that it does not own": findings.unowned_files,
        }
    )


def more_skips(state: RunState, attempt: Attempt) -> list[str]:
    """Describe each check that skips more tests than it did on the base."""
    results = attempt.candidate.results if attempt.candidate else ()
    return [
        f"{result.name} skips {count(result.skipped, 'test')}, and skipped {base.skipped}"
        for result in results
        if (base := state.baseline.get(result.name)) and result.skipped > base.skipped
    ]


def changed_expectations(attempt: Attempt) -> list[str]:
    """Return the tests whose earlier version the change breaks, and whose assertions it did not remove."""
    results = attempt.candidate.earlier_results if attempt.candidate else ()
    return [name for result in results for name in result.broken_tests if name not in result.weakened_tests]


def _format_flags(names_by_description: Mapping[str, Iterable[str]]) -> list[str]:
    """Return "description: names" for each description that has any names."""
    joined = {description: ", ".join(dict.fromkeys(names)) for description, names in names_by_description.items()}
    return [f"{description}: {names}" for description, names in joined.items() if names]
