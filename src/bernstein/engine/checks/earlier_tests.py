"""Finds out whether a change passes only because it edited the tests.

The "earlier tests" are the test files as they were before the change. They are run against the changed code.
"""

import re
from collections.abc import Collection, Sequence
from functools import partial

from bernstein.engine.inspection.paths import MAX_LISTED, Read, is_test, is_test_file, moved_tests
from bernstein.engine.inspection.weakened_tests import Weakening, find_weakening
from bernstein.evidence.records.events import Checked
from bernstein.evidence.state import RunState
from bernstein.git.repository import Repository, TreeChange
from bernstein.policy.rules import Rules
from bernstein.text.display import one_line

_SOURCE = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|java|kt)$")


def changes_to_undo(
    state: RunState, rules: Rules, changes: Sequence[TreeChange], old: Read, new: Read
) -> list[TreeChange]:
    """Return the changes to undo in order to get the earlier tests, or none if those need not or cannot be run.

    A test file that was deleted, and not moved, is not put back. Such a deletion either waits for an approval or was
    planned by a person.
    """
    # A run that release 0.1.0 began has a policy with no fact for the result.
    if not state.comparable_suites or "weakened_tests" not in rules.declared["land"]:
        return []
    deleted = {change for change in changes if change.kind == "deleted" and is_test_file(change.path)}
    deleted -= moved_tests(changes, old, new).keys()
    test_changes = [change for change in changes if is_test(change.path) and change not in deleted]
    alters_existing_tests = any(
        change.kind != "added" or change.path.endswith("conftest.py") for change in test_changes
    )
    return test_changes if alters_existing_tests else []


def with_broken_tests(
    result: Checked, known_failures: Collection[str], repo: Repository, onto: str, commit: str
) -> Checked:
    """Add to the result of the earlier tests which of them the change broke, and which of those it weakened.

    `known_failures` are the tests that failed before the change, and `commit` is the change on top of `onto`.
    """
    if result.status == "passed" or (result.failures and set(result.failures) <= set(known_failures)):
        return result
    changes = [change for change in repo.diff(onto, commit) if is_test(change.path)]
    before, after = partial(repo.read, onto), partial(repo.read, commit)
    moved = moved_tests(changes, before, after)
    sources = (change for change in changes if _SOURCE.search(change.path) and change not in moved.values())
    weakening = find_weakening(
        (change.path, before(change.path), after(moved.get(change, change).path)) for change in sources
    )
    if result.failures:
        broken = [name for name in result.failures if name not in known_failures]
        weakened = [name for name in broken if _is_weakened(name, weakening)]
        # The suite passes, so a test that fails and was only moved is no longer run at all.
        if moved and all(old.previous == new.entry for old, new in moved.items()) and len(changes) == 2 * len(moved):
            weakened = broken
    else:
        # The runner did not say which tests fail, so it could be any that was edited.
        broken = [change.path for change in changes if change.kind != "added"]
        weakened = [*map(one_line, weakening.tests), *weakening.shared_code]
    update = {"broken_tests": tuple(broken[:MAX_LISTED]), "weakened_tests": tuple(weakened[:MAX_LISTED])}
    return result.model_copy(update=update)


def _is_weakened(failure: str, weakening: Weakening) -> bool:
    """Return whether the failed test, as its runner names it, is one that the change weakened."""
    # A name in the source can be a template for many, as in `adds %i` or `adds ${n}`.
    fixed_parts = (re.split(r"%\w|\$", name)[0].strip()[:80] for name in weakening.tests)
    if weakening.shared_code:
        return True
    return any(re.search(rf"(?<!\w){re.escape(part)}(?!\w)", failure) for part in fixed_parts)
