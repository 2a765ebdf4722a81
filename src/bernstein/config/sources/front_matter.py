"""Finds a ticket's front matter, and front matter keys that were pasted into free text.

Trackers, chats and editors move and reformat front matter. A key that restricts a task must not be lost that way.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from bernstein.config.reading.nodes import FALSE_WORDS, TRUE_WORDS, normalise_key
from bernstein.errors import UsageError

_TICKET_ONLY_KEYS = frozenset(
    {"require_human_approval", "require_review", "janitor_signals", "completion_signals", "affected_paths"}
)
"""No other kind of file is likely to have these, while `read_only` and `depends_on` are in any Compose file."""
_RESTRICTING_KEYS = frozenset(
    {"janitor_signals", "completion_signals", "affected_paths", "owned_files", "files", "depends_on", "read_only"}
)
_PREFERENCE_KEYS = frozenset(
    {
        "role",
        "priority",
        "scope",
        "complexity",
        "cli",
        "model",
        "context_files",
        "phases",
        "commit_type",
        "commit_ticket",
    }
)
_DESCRIPTIVE_KEYS = frozenset(
    {"id", "title", "description", "status", "type", "tags", "effort", "estimated_minutes", "created", "assignee"}
)
TICKET_KEYS = _TICKET_ONLY_KEYS | _RESTRICTING_KEYS | _PREFERENCE_KEYS | _DESCRIPTIVE_KEYS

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
    """Return a ticket's front matter and the rest of its text. The front matter is empty if there is none.

    It is padded with blank lines, so that errors name the lines of the file. It may follow HTML comments and headings,
    or be in a code fence, if its keys then show that it is the ticket's own.
    """
    match = _FRONT_MATTER.match(text)
    if not match:
        if re.match(r"\s*---[ \t]*\n\w+:", text) and name.lower().endswith(".md"):
            raise UsageError(f"{name}:1: the front matter is not closed. Add a line of --- after it.")
        return "", text
    before = match["before"].replace("\ufeff", "").replace("\u200b", "").strip()
    rest = text[match.end() :]
    keys = {normalise_key(key) for key in re.findall(r"(?m)^([\w-]+) *:", match["keys"])}
    if without_comments(before).strip() and (match["fence"] or not _are_ticket_keys(keys)):
        return "", text
    if (before or match["fence"]) and not keys & TICKET_KEYS:
        return "", text
    if fence := match["fence"]:
        rest = rest.strip()
        rest = rest.removeprefix(fence) if rest.partition("\n")[0].strip() == fence else rest.removesuffix(fence)
    head = "\n" * text.count("\n", 0, match.start("keys")) + "---\n" + match["keys"].partition("\n")[2]
    return head, f"{before}\n\n{rest}" if before else rest


def without_comments(markdown: str) -> str:
    """Return Markdown without its HTML comments, including one that is never closed."""
    return re.sub(r"<!--(?s:.*?)(?:-->|\Z)", "", markdown)


def _are_ticket_keys(keys: set[str]) -> bool:
    """Return whether these keys can only be a ticket's front matter."""
    return bool(keys & _TICKET_ONLY_KEYS) or bool(keys and keys <= TICKET_KEYS)


class PastedKeys(NamedTuple):
    """The keys of a ticket's front matter that were found in free text."""

    approval: bool
    review: bool
    """A request for an approval or a review only adds a safeguard, so it is honoured whoever wrote the text."""
    restricting: tuple[str, ...]
    """Other keys that would restrict the task. They are never applied from free text, where they may be an example."""
    choosing: tuple[str, ...]
    """Keys that only state a preference, such as `role`. They are not applied either."""

    def refuse_restrictions(self, where: str, remedy: str) -> None:
        """Check that the text holds no restricting key, which would have no effect there."""
        if self.restricting:
            raise UsageError(
                f"{where} holds {', '.join(self.restricting)}, which would have no effect there. {remedy} "
                'If it is only an example, begin its lines with "> ".'
            )


def pasted_keys(text: str) -> PastedKeys:
    """Return the ticket keys in a text, whatever markup a tracker or a person has put around them."""
    plain = _MARKUP.sub("", unicodedata.normalize("NFKC", text).lower())
    keys = {key: value for block in _front_matter_blocks(plain) for key, value in block.items()}
    switched_on = [key for key, value in keys.items() if value not in (*FALSE_WORDS, "[]")]
    approval = bool(_APPROVAL.search(plain))
    # Front matter whose line breaks were lost has its keys side by side.
    beside_approval = approval and re.search(rf"require_review *: *{_TRUE}", plain)
    return PastedKeys(
        approval=approval,
        review=bool(_REVIEW.search(plain) or beside_approval),
        restricting=tuple(key for key in switched_on if key in _RESTRICTING_KEYS),
        choosing=tuple(key for key in switched_on if key in _PREFERENCE_KEYS),
    )


def _front_matter_blocks(plain: str) -> Iterator[dict[str, str]]:
    """Yield the keys and values of each run of `key: value` lines that is a ticket's front matter."""
    keys: dict[str, str] = {}
    ruler: re.Match[str] | None = None
    for line in [*plain.splitlines(), "---"]:
        key = _KEY.fullmatch(line)
        if key and key[1] == (ruler[1] if ruler else ""):
            keys[normalise_key(key[2])] = key[3].strip()
        elif _RULER.fullmatch(line) or line[:1] not in ("", " ", "\t", "-", "#"):
            if keys.keys() & _TICKET_ONLY_KEYS or (ruler and _are_ticket_keys(set(keys))):
                yield keys
            keys, ruler = {}, _RULER.fullmatch(line)
