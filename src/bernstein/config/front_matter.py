"""Finds a ticket's front matter, and the keys of one that were pasted into free text.

Trackers, chats and editors move and reformat front matter. A key that holds a task back must not be lost that way.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from bernstein.config.reading.nodes import FALSE_WORDS, TRUE_WORDS, normalise_key
from bernstein.errors import UsageError

_UNMISTAKABLE = frozenset(
    {"require_human_approval", "require_review", "janitor_signals", "completion_signals", "affected_paths"}
)
"""No other kind of file is likely to have these, while `read_only` and `depends_on` are in any Compose file."""
_RESTRICTING = frozenset(
    {"janitor_signals", "completion_signals", "affected_paths", "owned_files", "files", "depends_on", "read_only"}
)
_CHOOSING = frozenset({"role", "priority", "scope", "complexity", "cli", "model", "context_files", "phases"})
_DESCRIBING = frozenset(
    {"id", "title", "description", "status", "type", "tags", "effort", "estimated_minutes", "created", "assignee"}
)
TICKET_KEYS = _UNMISTAKABLE | _RESTRICTING | _CHOOSING | _DESCRIBING

_COMMENT = r"<!--(?s:.*?)-->"
_FRONT_MATTER = re.compile(
    rf"""
    (?P<before>(?:[\s\ufeff\u200b]|{_COMMENT}|^\#+[ \t\xa0].*\n)*+)
    (?:(?P<fence>`{{3,}}|~{{3,}})[\w \t]*\n\s*+)?
    (?P<keys>---[ \t\xa0]*\n(?s:.*?))
    ^(?:---|\.\.\.)[ \t\xa0]*$\n?
    """,
    re.MULTILINE | re.VERBOSE,
)
_RULER = re.compile(r"( *)(?:-{3,}|\+{3}|[\u2013\u2014]+-*) *")
_KEY = re.compile(r"( *)([a-z][\w-]{0,63}) *[:=](.*)")
# Markup that a tracker or a person puts around words, and the way that imported text spells invisible characters.
_MARKUP = re.compile(r"[\\*`\"'\u201c\u201d{}\ufeff\u200b]|\u2039u\+[0-9a-f]{4,6}\u203a")
_TRUE = rf"(?:{'|'.join(TRUE_WORDS)})\b"
_NOT_FALSE = rf"(?!\s*(?:{'|'.join(FALSE_WORDS)}|null|none)\b)"
_APPROVAL = re.compile(
    rf"""
    requires?[_-]?human[_-]?approval_*(?:\ *[:=|\t]{_NOT_FALSE}|[\s>]++{_TRUE})
    | (?:\t|\[x\]\ *)requires?[ _-]human[ _-]approval{_NOT_FALSE}(?!\ *[:=|])
    | ^[-+>\#|\ \t]*+requires?\ human\ approval[\s:=|?>]*+{_TRUE}
    """,
    re.MULTILINE | re.VERBOSE,
)
_REVIEW = re.compile(rf"^[-+>#| \t]*+requires?[ _-]review[\s:=|?>]*+{_TRUE}", re.MULTILINE)


def split_front_matter(text: str, name: str) -> tuple[str, str]:
    """Return a ticket's front matter, on the lines that it had, and the rest. The first is empty if there is none.

    It may follow HTML comments and headings, or be in a code fence, if its keys then show that it is the ticket's own.
    """
    found = _FRONT_MATTER.match(text)
    if not found:
        if re.match(r"\s*---[ \t]*\n\w+:", text) and name.lower().endswith(".md"):
            raise UsageError(f"{name}:1: the front matter is not closed. Add a line of --- after it.")
        return "", text
    before, rest = found["before"].replace("\ufeff", "").replace("\u200b", "").strip(), text[found.end() :]
    keys = {normalise_key(key) for key in re.findall(r"(?m)^([\w-]+) *:", found["keys"])}
    if without_comments(before).strip() and (found["fence"] or not _is_a_tickets(keys)):
        return "", text
    if (before or found["fence"]) and not keys & TICKET_KEYS:
        return "", text
    if fence := found["fence"]:
        rest = rest.strip()
        rest = rest.removeprefix(fence) if rest.partition("\n")[0].strip() == fence else rest.removesuffix(fence)
    head = "\n" * text.count("\n", 0, found.start("keys")) + "---\n" + found["keys"].partition("\n")[2]
    return head, f"{before}\n\n{rest}" if before else rest


def without_comments(markdown: str) -> str:
    return re.sub(r"<!--(?s:.*?)(?:-->|\Z)", "", markdown)


def _is_a_tickets(keys: set[str]) -> bool:
    return bool(keys & _UNMISTAKABLE) or bool(keys and keys <= TICKET_KEYS)


class PastedKeys(NamedTuple):
    """The keys of a ticket that are in free text."""

    approval: bool
    review: bool
    """These two only add a step, so they are honoured whoever wrote the text."""
    restricting: tuple[str, ...]
    """Other keys that would hold the task back. They are never read from free text, where they might be an example."""
    choosing: tuple[str, ...]

    def refuse_restrictions(self, where: str, remedy: str) -> None:
        if self.restricting:
            raise UsageError(
                f"{where} holds {', '.join(self.restricting)}, which would have no effect there. {remedy} "
                'If it is only an example, begin its lines with "> ".'
            )


def pasted_keys(text: str) -> PastedKeys:
    plain = _MARKUP.sub("", unicodedata.normalize("NFKC", text).lower())
    keys = {key: value for block in _blocks(plain) for key, value in block.items()}
    given = [key for key, value in keys.items() if value not in (*FALSE_WORDS, "[]")]
    approval = bool(_APPROVAL.search(plain))
    # Front matter whose line breaks were lost has its keys side by side.
    beside_approval = approval and re.search(rf"require_review *: *{_TRUE}", plain)
    return PastedKeys(
        approval=approval,
        review=bool(_REVIEW.search(plain) or beside_approval),
        restricting=tuple(key for key in given if key in _RESTRICTING),
        choosing=tuple(key for key in given if key in _CHOOSING),
    )


def _blocks(plain: str) -> Iterator[dict[str, str]]:
    """Yield the keys and values of each run of `key: value` lines that is a ticket's front matter."""
    keys: dict[str, str] = {}
    ruler: re.Match[str] | None = None
    for line in [*plain.splitlines(), "---"]:
        key = _KEY.fullmatch(line)
        if key and key[1] == (ruler[1] if ruler else ""):
            keys[normalise_key(key[2])] = key[3].strip()
        elif _RULER.fullmatch(line) or line[:1] not in ("", " ", "\t", "-", "#"):
            if keys.keys() & _UNMISTAKABLE or (ruler and _is_a_tickets(set(keys))):
                yield keys
            keys, ruler = {}, _RULER.fullmatch(line)
