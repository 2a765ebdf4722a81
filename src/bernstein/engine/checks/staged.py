"""Distinguishes checks that look only at uncommitted changes, as a pre-commit hook does, from those that read commits.

Work is committed before it is checked, so a check of the first kind would look at nothing and pass. Such a check is
shown the change staged on top of its parent instead.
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
"""A template for a command whose output is processed file by file, and not just tested for being empty."""
_LISTS_STATUS = re.compile(_LISTING.format(r"git status\b"))
_LISTS_UNSTAGED = re.compile(
    _LISTING.format(
        r"git (?:diff(?: +--(?!cached|staged)[\w=-]+)+ *(?=-- |[)`|])|ls-files[^;&|\n]* (?:-m|--modified)\b)"
    )
)
_CLEANLINESS_FLAGS = {"--exit-code", "--quiet"}


def _git_diff_words(text: str) -> list[set[str]]:
    """Return the words of each `git diff` that lists or shows changes, however a script quotes them."""
    word_sets = (set(re.findall(r"[^\s\"',\]]+", words)) for words in _GIT_DIFF.findall(text))
    return [words for words in word_sets if not words & _CLEANLINESS_FLAGS]


def needs_staged_change(text: str) -> bool:
    """Return whether a check looks at staged changes. `text` is the check's command and all that it runs."""
    against_head = any(
        words & {"--cached", "--staged"} or ("HEAD" in words and not _names_other_revision(words))
        for words in _git_diff_words(text)
    )
    without_git = re.sub(r"\bgit\b[^;&|\n]*", "", text)
    return against_head or bool(_STAGED_TOOL.search(without_git) or _LISTS_STATUS.search(text))


def _names_other_revision(words: set[str]) -> bool:
    """Return whether the words of a `git diff` name a revision other than HEAD."""
    return any(re.match(r"HEAD[~^]|origin/|upstream/|(?:main|master)$|\$", word) for word in words)


def _reads_commits(text: str) -> bool:
    """Return whether the text compares two commits, which leaves out a change that is only staged."""
    ranges = (word for words in _git_diff_words(text) for word in words if re.search(r"\w\.\.", word))
    return any(ranges) or any("HEAD" in words and _names_other_revision(words) for words in _git_diff_words(text))


def refuse_checks_without_files(checks: Iterable[Check], read: Read, project_folder: str = "") -> None:
    """Refuse a check that would look at an empty list of files, however the change were shown to it.

    Raises:
        UsageError: A check lists unstaged changes, or looks at both staged changes and a range of commits.
    """
    for check in checks:
        text = text_behind(check.target, read, project_folder) if check.runs_command else ""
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
