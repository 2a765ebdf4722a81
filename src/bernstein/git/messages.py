"""Writes the messages of a run's commits, in the form that the setting `commit` gives. It runs no git.

A title may come from an agent or a ticket. It only ever goes into the subject, and never looks like a trailer there.
"""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping

from bernstein.evidence.records.commit_rules import CommitRules
from bernstein.evidence.records.spec import Task
from bernstein.evidence.state import RunState, TaskState
from bernstein.evidence.trailers import ATTEMPT_TRAILERS, RUN_TRAILERS

CONVENTIONAL = "{type}: {description}"
PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
PLACEHOLDERS = ("title", "type", "description", "ticket")
SCOPE = r"[A-Za-z0-9][A-Za-z0-9 ,./@_-]{0,29}"
TYPE = rf"([a-z]{{1,15}})(?:\(({SCOPE})\))?(!?)"
"""All that comes before the colon in Conventional Commits: the type, a scope, and the mark of a breaking change."""
TICKET_KEY = r"(?<![A-Za-z0-9])[A-Z][A-Z0-9]{1,9}-[0-9]{1,9}(?![0-9])"
"""An issue's key as Jira and Linear write it, such as PAY-123."""

_VERBS_BY_TYPE = {
    "build": "bump|upgrade",
    "chore": "chore",
    "ci": "ci",
    "docs": "document",
    "feat": "add|allow|create|enable|expose|implement|introduce|let|support",
    "fix": "avoid|correct|fix|handle|prevent|repair|resolve",
    "perf": "optimi[sz]e|speed",
    "refactor": "deduplicate|extract|move|refactor|rename|reorgani[sz]e|simplify|split",
    "revert": "revert",
    "style": "format|reformat",
    "test": "test",
}
"""The types of commitlint's conventional configuration, each with the first words of titles that suggest it."""
_PATHS_BY_TYPE = {
    "ci": r"^(\.github/workflows/|\.circleci/|\.gitlab-ci\.yml$|Jenkinsfile$)",
    "test": r"(^|/)(tests?/|__tests__/|test_[^/]*$)|[._](test|spec)\.\w+$",
    "docs": r"(^|/)(docs?/|README[^/]*$)|\.(md|rst|adoc)$",
}
_OWN_NAMES = "|".join(RUN_TRAILERS + ATTEMPT_TRAILERS)
_LIKE_A_TRAILER = re.compile(rf"[ \t*>-]*(Bernstein-({_OWN_NAMES})|\w[\w-]*-by)[ \t]*:", re.IGNORECASE)
_FOLDING_POINT = re.compile(r" (?=[\w+/=])(?!Bernstein-|\S*-by\b)", re.IGNORECASE)
"""A space at which a trailer may continue on the next line. What follows cannot be taken for another trailer."""
_CHECKPOINT_CHUNK = 64
_SHORTEST_TITLE = 10


def task_subject(rules: CommitRules, task: TaskState) -> str:
    """Return the subject of the commit that lands this task."""
    commit_type, title = _type_and_title(rules, task)
    return _fill_template(rules, title, commit_type, ticket_of(rules, task.spec))


def run_subject(state: RunState, title: str, commit_type: str = "chore") -> str:
    """Return the subject of a commit that belongs to no one task, such as a merge."""
    rules = state.spec.commit
    tickets = (ticket_of(rules, task.spec) for task in state.work_tasks)
    return _fill_template(rules, title, commit_type, rules.ticket or next(filter(None, tickets), ""))


def squash_subject(state: RunState, title: str) -> str:
    """Return a subject for all of a run's work, with the type that calls for the largest release."""
    rules = state.spec.commit
    landed = [task for task in state.work_tasks if task.commit]
    if len(landed) == 1:
        return task_subject(rules, landed[0])
    types = [re.sub(r"\(.*\)", "", _type_and_title(rules, task)[0]) for task in landed]
    largest = max(types, key=lambda name: (name.endswith("!"), name == "feat", name == "fix"), default=rules.type)
    return run_subject(state, title, largest)


def ticket_of(rules: CommitRules, task: Task) -> str:
    """Return the task's ticket, or an empty string if it has none."""
    if task.commit_ticket:
        return task.commit_ticket
    if re.fullmatch(TICKET_KEY, task.id) or (task.ticket and not rules.ticket):
        return task.id
    return rules.ticket


def _type_and_title(rules: CommitRules, task: TaskState) -> tuple[str, str]:
    """Return a task's type, and its title without any type that the title begins with."""
    title, written_type = task.spec.title, ""
    prefix = re.match(rf"({TYPE}): +", title)
    if prefix and prefix[2] in _VERBS_BY_TYPE and "{type}" in rules.subject:
        title, written_type = title[prefix.end() :], prefix[1]
    return task.spec.commit_type or written_type or _suggested_type(task, title) or rules.type, title


def _suggested_type(task: TaskState, title: str) -> str | None:
    """Return the type that all the changed files suggest, or else the one that the title's first word suggests."""
    collected = task.last_attempt.collected
    # The record lists only the first paths of a large change.
    if collected and collected.paths and len(collected.paths) == collected.files:
        for name, pattern in _PATHS_BY_TYPE.items():
            if all(re.search(pattern, path) for path in collected.paths):
                return name
    matching = (name for name, verbs in _VERBS_BY_TYPE.items() if re.match(rf"({verbs})\b", title, re.IGNORECASE))
    return next(matching, None)


def _fill_template(rules: CommitRules, title: str, commit_type: str, ticket: str) -> str:
    """Return a subject. If it is too long, the title is shortened and the rest of the template is kept."""
    if rules.scope and "(" not in commit_type:
        commit_type = re.sub(r"(?=!)|(?<!!)$", f"({rules.scope})", commit_type)
    if ticket and "{ticket}" in rules.subject:
        title = re.sub(rf"^\[?{re.escape(ticket)}\]?:? +", "", title)

    def filled(text: str) -> str:
        values = {"title": text, "description": _as_description(text), "type": commit_type, "ticket": ticket}
        subject = PLACEHOLDER.sub(lambda match: values[match[1]], rules.subject).strip()
        return f'"{subject}"' if _LIKE_A_TRAILER.match(subject) else subject

    subject = filled(title)
    while rules.max_line_length and _length(subject) > rules.max_line_length and len(title) > _SHORTEST_TITLE:
        title = title[:-1].rstrip()
        subject = filled(f"{title}…")
    return subject


def _length(line: str) -> int:
    """Return a line's length as commitlint counts it, in UTF-16 code units."""
    return len(line.encode("utf-16-le")) // 2


def _as_description(title: str) -> str:
    """Return a title with no capital at its start and no full stop at its end.

    A first word such as `API` or `GitHub` keeps its capitals, and is set as code. commitlint accepts that.
    """
    word, space, rest = (title.rstrip(". ") or "change").partition(" ")
    if word[0] != word[0].lower():
        is_name = word[1:] != word[1:].lower()
        word = f"`{word}`" if is_name else word.lower()
    return word + space + rest


def run_trailers(run_id: str, log: str, checkpoint: bytes, extra: Mapping[str, str]) -> dict[str, str]:
    """Return Bernstein's trailers, by their whole names.

    One trailer is the log's signed checkpoint. Anyone who pulls the commit can later detect a log that was rolled back.
    """
    trailers = {"Run": run_id, **extra, "Log": log, "Checkpoint": b64encode(checkpoint).decode()}
    return {f"Bernstein-{name}": value for name, value in trailers.items() if value}


def message(subject: str, trailers: Mapping[str, str], max_line_length: int | None) -> str:
    """Return a commit's message. A trailer that is too long continues on indented lines, as git allows."""
    lines = [line for name, value in trailers.items() for line in _folded(name, value, max_line_length)]
    return "\n".join([subject, "", *lines]).rstrip("\n") + "\n"


def _folded(name: str, value: str, width: int | None) -> Iterator[str]:
    # Checks of a sign-off read only one line.
    if width is None or name == "Signed-off-by":
        yield f"{name}: {value}"
        return
    words = _FOLDING_POINT.split(value)
    if name == "Bernstein-Checkpoint":
        words = [value[start : start + _CHECKPOINT_CHUNK] for start in range(0, len(value), _CHECKPOINT_CHUNK)]
    line = f"{name}:"
    for word in words:
        if _length(f"{line} {word}") > width and _FOLDING_POINT.match(f" {word}"):
            yield line
            line = ""
        line += f" {word}"
    yield line
