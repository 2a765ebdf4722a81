"""Runs the tests that a change edited as they were before it, and says what their failing means."""

import re
from collections.abc import Collection, Sequence
from functools import partial

from bernstein.engine.inspection.paths import MAX_LISTED, Read, is_test, is_test_file, moved_tests
from bernstein.engine.inspection.weakened_tests import Weakening, find_weakening
from bernstein.evidence.records.events import Checked
from bernstein.evidence.records.text import one_line
from bernstein.evidence.state import RunState
from bernstein.git.repository import Change, Repository
from bernstein.policy.rules import Rules

_SOURCE = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|java|kt)$")


def files_to_put_back(state: RunState, rules: Rules, changes: Sequence[Change], old: Read, new: Read) -> list[Change]:
    """Return the changes to undo for the earlier tests, or none if those need not or cannot be run.

    A test file that was deleted, and not moved, is left alone: that waits for an approval, or a person planned it.
    """
    # A run that release 0.1.0 began has a policy that cannot be told the result.
    if not state.comparable_suites or "weakened_tests" not in rules.declared["land"]:
        return []
    deleted = {one for one in changes if one.kind == "deleted" and is_test_file(one.path)}
    deleted -= moved_tests(changes, old, new).keys()
    of_tests = [one for one in changes if is_test(one.path) and one not in deleted]
    edits = any(one.kind != "added" or one.path.endswith("conftest.py") for one in of_tests)
    return of_tests if edits else []


def judged(result: Checked, known: Collection[str], repo: Repository, onto: str, commit: str) -> Checked:
    """Add to the result of the earlier tests which of them the change broke, and which of those it weakened.

    `known` are the tests that failed before the change, and `commit` is the change on top of `onto`.
    """
    if result.status == "passed" or (result.failures and set(result.failures) <= set(known)):
        return result
    changes = [one for one in repo.diff(onto, commit) if is_test(one.path)]
    before, after = partial(repo.read, onto), partial(repo.read, commit)
    moved = moved_tests(changes, before, after)
    sources = (one for one in changes if _SOURCE.search(one.path) and one not in moved.values())
    weakening = find_weakening((one.path, before(one.path), after(moved.get(one, one).path)) for one in sources)
    if result.failures:
        broken = [name for name in result.failures if name not in known]
        weakened = [name for name in broken if _is_weakened(name, weakening)]
        # The suite passes, so a test that fails and was only moved is no longer run at all.
        if moved and all(old.previous == new.entry for old, new in moved.items()) and len(changes) == 2 * len(moved):
            weakened = broken
    else:
        # The runner did not say which tests fail, so it could be any that was edited.
        broken = [one.path for one in changes if one.kind != "added"]
        weakened = [*map(one_line, weakening.tests), *weakening.shared_code]
    found = {"broken_tests": tuple(broken[:MAX_LISTED]), "weakened_tests": tuple(weakened[:MAX_LISTED])}
    return result.model_copy(update=found)


def _is_weakened(failure: str, weakening: Weakening) -> bool:
    # A name in the source can be a template for many, as in `adds %i` or `adds ${n}`.
    fixed_parts = (re.split(r"%\w|\$", name)[0].strip()[:80] for name in weakening.tests)
    return bool(weakening.shared_code) or any(
        re.search(rf"(?<!\w){re.escape(it)}(?!\w)", failure) for it in fixed_parts
    )
