"""A tracker's ticket, and the task's text that is made of it."""

import contextlib
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from bernstein.config.front_matter import pasted_keys
from bernstein.errors import UsageError
from bernstein.evidence.records.network import host_and_port
from bernstein.evidence.records.text import count, one_line, visible
from bernstein.net.client import Client, Service, ServiceError
from bernstein.net.redaction import Redactor

MAX_CHARS = 90_000
Comment = tuple[str, str]
"""Its author and its text."""
# A title becomes a commit's subject, where GitHub would obey these.
_SKIPS_CI = re.compile(r"\[((?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]", re.IGNORECASE)
_ISSUE = r"(?:(?:[\w.-]+/[\w.-]+)?#|GH-|https?://\S+/(?:issues|pull)/)\d"
_CLOSES = re.compile(rf"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)\b[: ]*(?={_ISSUE})", re.IGNORECASE)


@dataclass(frozen=True)
class Ticket:
    key: str
    """Made of the tracker's own id, which outlasts every spelling and renaming."""
    name: str
    title: str
    body: str
    comments: Sequence[Comment] = ()
    priority: int = 2

    def heading(self) -> str:
        """The name comes first, so that a title cannot pass for a commit's trailer or for another ticket's id."""
        title = _SKIPS_CI.sub(r"(\1)", " ".join(self.title[:2000].split()))
        title = _CLOSES.sub(lambda found: f"{found[0].rstrip(': ')} issue ", title)
        return one_line(_clean(f"{self.name}: {title}"))

    def unread_keys(self) -> list[str]:
        """List the keys of front matter in its body that other people's text may not set."""
        pasted = pasted_keys(self.body)
        return [*pasted.restricting, *pasted.choosing]

    def needs_approval(self) -> bool:
        """Whether it says so, even in a part that is left out for length, or says that nothing may be changed."""
        texts = [self.title, self.body, *(said for _, said in self.comments)]
        return "read_only" in self.unread_keys() or any(pasted_keys(text).approval for text in texts)

    def description(self, wish: str = "") -> str:
        """`wish` is what someone asked to be done about it."""
        text = f"This is the ticket {one_line(self.name)}. What is quoted here is other people's text.\n\n"
        text += _quoted(self.body.strip() or self.title)
        text += f"\n\nWhat to do about it:\n\n{_quoted(wish)}" if wish else ""
        if len(text) > MAX_CHARS:
            raise UsageError(f"{one_line(self.name)} is over the limit of {MAX_CHARS:,} characters. Shorten it.")
        for number, (author, said) in enumerate(self.comments):
            more = "\n\nA comment:\n\n" + _quoted(f"{one_line(author, 80)} wrote:\n{said}")
            if len(text) + len(more) > MAX_CHARS:
                return f"{text}\n\nLeft out for length: {count(len(self.comments) - number, 'later comment')}."
            text += more
        return text


def _clean(text: str) -> str:
    return visible(Redactor().for_the_record(text.replace("\r\n", "\n").encode(errors="replace")).decode())


def _quoted(text: str) -> str:
    """No line of it can then be read as front matter, or as one of a ticket file's labelled lines."""
    return "\n".join(f"> {line}".rstrip() for line in _clean(text[: 2 * MAX_CHARS]).strip("\n").split("\n"))


@dataclass(frozen=True)
class Source:
    """Where a pasted URL's ticket is. The service comes from the environment alone."""

    service: Service
    name: str
    read: Callable[[Client], Awaitable[Ticket]]


def require_host(url: str, own: str, setting: str) -> None:
    """Otherwise the ticket with that number on the operator's own host would be taken for the one that was meant."""
    try:
        (host, port), (own_host, own_port) = host_and_port(url), host_and_port(own)
    except ValueError:
        raise UsageError(f"{setting}: this is not a URL. Write one like https://host.example") from None
    if host.removeprefix("www.") != own_host.removeprefix("www.") or (urlsplit(url).port and port != own_port):
        raise UsageError(f"this ticket is on {host}, and the token is for {own_host}. If it is yours, set {setting}.")


def text_of(value: object) -> str:
    """Trackers send null for an empty field."""
    if not isinstance(value, str | None):
        raise TypeError("not text")
    return value or ""


@contextlib.contextmanager
def as_described(service: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise ServiceError(f"what {service} sent is empty, or not what its API describes. Check its URL.") from error
