"""Tells the checks that look only at uncommitted changes, as a pre-commit hook does, from those that look at commits.

Work is committed before it is checked, so the first kind would look at nothing and pass. They are shown the change
staged on top of its parent instead.
"""

import re
from collections.abc import Iterable

from bernstein.engine.findings import Read, text_behind
from bernstein.errors import UsageError
from bernstein.model.spec import Check

_GIT_DIFF = re.compile(r"\bgit\b[^;&|\n]{0,200}?\bdiff(?:-index)?\b([^;&|)`\n]{0,500})")
_STAGED_TOOL = re.compile(
    r"\blint-staged\b(?![^;&|\n]*--diff)|\bnano-staged\b|\blefthook run pre-commit\b(?![^;&|\n]*--all-files)"
    r"|\b(?:pre[-_]commit|prek) run\b(?![^;&|\n]*(?:--all-files|\s-a\b|--files|--from-ref))"
    r"|\s--(?:staged|cached|onlyChanged)\b"
)
_ASKS_IF_CLEAN = {"--exit-code", "--quiet"}


def _diffs(text: str) -> list[set[str]]:
    """Return the words of each `git diff` that lists or shows changes, however a script quotes them."""
    found = (set(re.findall(r"[^\s\"',\]]+", words)) for words in _GIT_DIFF.findall(text))
    return [words for words in found if not words & _ASKS_IF_CLEAN]


def _reads_staged(text: str) -> bool:
    against_head = any(
        words & {"--cached", "--staged"} or ("HEAD" in words and not _other_revisions(words)) for words in _diffs(text)
    )
    without_git = re.sub(r"\bgit\b[^;&|\n]*", "", text)
    return against_head or bool(_STAGED_TOOL.search(without_git))


def _other_revisions(words: set[str]) -> bool:
    return any(re.match(r"HEAD[~^]|origin/|upstream/|(?:main|master)$|\$", word) for word in words)


def _reads_commits(text: str) -> bool:
    """Whether it compares two commits, which leaves out a change that is only staged."""
    ranges = (word for words in _diffs(text) for word in words if re.search(r"\w\.\.", word))
    return any(ranges) or any("HEAD" in words and _other_revisions(words) for words in _diffs(text))


def needs_staged_change(check: Check, read: Read) -> bool:
    """`read` gives the files of the commit that the check's scripts come from."""
    return _reads_staged(text_behind(check, read))


def refuse_mixed(checks: Iterable[Check], read: Read) -> None:
    for check in checks:
        if check.runs and _reads_staged(text := text_behind(check, read)) and _reads_commits(text):
            raise UsageError(
                f"the check {check.name} looks both at staged changes and at a range of commits, and one of the two "
                "would be empty. Compare with the branch alone, as in `git diff origin/main`, or make two checks of it."
            )
