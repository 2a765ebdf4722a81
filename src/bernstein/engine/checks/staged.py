"""Tells the checks that look only at uncommitted changes, as a pre-commit hook does, from those that look at commits.

Work is committed before it is checked, so the first kind would look at nothing and pass. They are shown the change
staged on top of its parent instead.
"""

import re
from collections.abc import Iterable

from bernstein.engine.checks.scripts import text_behind
from bernstein.engine.inspection.paths import Read
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import Check

_GIT_DIFF = re.compile(r"\bgit\b[^;&|\n]{0,200}?\bdiff(?:-index)?\b([^;&|)`\n]{0,500})")
_STAGED_TOOL = re.compile(
    r"\blint-staged\b(?![^;&|\n]*--diff)|\bnano-staged\b|\blefthook run pre-commit\b(?![^;&|\n]*--all-files)"
    r"|\b(?:pre[-_]commit|prek) run\b(?![^;&|\n]*(?:--all-files|\s-a\b|--files|--from-ref))"
    r"|\s--(?:staged|cached|onlyChanged)\b"
)
_LISTING = r"\bin (?:\$+\(|`)\s*{0}|{0}[^;&\n]*?\|\s*(?:xargs|while)\b"
"""A command whose output is gone through file by file, and not just tested for being empty."""
_LISTS_STATUS = re.compile(_LISTING.format(r"git status\b"))
_LISTS_UNSTAGED = re.compile(
    _LISTING.format(
        r"git (?:diff(?: +--(?!cached|staged)[\w=-]+)+ *(?=-- |[)`|])|ls-files[^;&|\n]* (?:-m|--modified)\b)"
    )
)
_ASKS_IF_CLEAN = {"--exit-code", "--quiet"}


def _diffs(text: str) -> list[set[str]]:
    """Return the words of each `git diff` that lists or shows changes, however a script quotes them."""
    found = (set(re.findall(r"[^\s\"',\]]+", words)) for words in _GIT_DIFF.findall(text))
    return [words for words in found if not words & _ASKS_IF_CLEAN]


def needs_staged_change(text: str) -> bool:
    """`text` is the check's command and all that it runs."""
    against_head = any(
        words & {"--cached", "--staged"} or ("HEAD" in words and not _other_revisions(words)) for words in _diffs(text)
    )
    without_git = re.sub(r"\bgit\b[^;&|\n]*", "", text)
    return against_head or bool(_STAGED_TOOL.search(without_git) or _LISTS_STATUS.search(text))


def _other_revisions(words: set[str]) -> bool:
    return any(re.match(r"HEAD[~^]|origin/|upstream/|(?:main|master)$|\$", word) for word in words)


def _reads_commits(text: str) -> bool:
    """Whether it compares two commits, which leaves out a change that is only staged."""
    ranges = (word for words in _diffs(text) for word in words if re.search(r"\w\.\.", word))
    return any(ranges) or any("HEAD" in words and _other_revisions(words) for words in _diffs(text))


def refuse_blind(checks: Iterable[Check], read: Read) -> None:
    """Refuse a check that would look at an empty list of files, however the change were shown to it."""
    for check in checks:
        text = text_behind(check.target, read) if check.runs else ""
        if _LISTS_UNSTAGED.search(text):
            raise UsageError(
                f"the check {check.name} goes through the files with unstaged changes. It would find none, since work "
                "is committed before it is checked. Have it use `git diff --name-only HEAD`, or `origin/main`."
            )
        if needs_staged_change(text) and _reads_commits(text):
            raise UsageError(
                f"the check {check.name} looks both at staged changes and at a range of commits, and one of the two "
                "would be empty. Compare with the branch alone, as in `git diff origin/main`, or make two checks of it."
            )
