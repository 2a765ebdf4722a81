"""A ticket from any tracker, and the title and description of the task that is made from it.

A ticket's text is untrusted, so it is redacted and quoted before it becomes part of a task.
"""

import contextlib
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from bernstein.config.sources.front_matter import pasted_keys
from bernstein.errors import UsageError
from bernstein.evidence.records.network import host_and_port
from bernstein.gateway.redaction import Redactor
from bernstein.net.client import Client, Service, ServiceError
from bernstein.text.display import count, one_line, visible

MAX_CHARS = 90_000
Comment = tuple[str, str]
"""A comment's author and its text."""
# A title becomes a commit's subject, where GitHub would act on phrases such as "[skip ci]" and "fixes #1".
_SKIPS_CI = re.compile(r"\[((?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]", re.IGNORECASE)
_ISSUE_REFERENCE = r"(?:(?:[\w.-]+/[\w.-]+)?#|GH-|https?://\S+/(?:issues|pull)/)\d"
_CLOSES_ISSUE = re.compile(rf"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)\b[: ]*(?={_ISSUE_REFERENCE})", re.IGNORECASE)


@dataclass(frozen=True)
class Ticket:
    """An issue as a tracker reports it. `name` is how people refer to it, such as ENG-12."""

    key: str
    """A permanent key, made from the tracker's internal id. It is the same under every URL and after a rename."""
    name: str
    title: str
    body: str
    comments: Sequence[Comment] = ()
    priority: int = 2

    def heading(self) -> str:
        """Return the task's title, with phrases that would instruct GitHub disabled.

        The ticket's name comes first, so that a title cannot pass for a commit trailer or for another ticket's id.
        """
        title = _SKIPS_CI.sub(r"(\1)", " ".join(self.title[:2000].split()))
        title = _CLOSES_ISSUE.sub(lambda match: f"{match[0].rstrip(': ')} issue ", title)
        return one_line(_sanitise(f"{self.name}: {title}"))

    def unread_keys(self) -> list[str]:
        """Return the front-matter keys in the body that are ignored, because untrusted text may not set them."""
        pasted = pasted_keys(self.body)
        return [*pasted.restricting, *pasted.choosing]

    def needs_approval(self) -> bool:
        """Return whether the ticket asks for an approval, or says that nothing may be changed.

        Every comment counts, including those that the description leaves out for length.
        """
        texts = [self.title, self.body, *(comment_text for _, comment_text in self.comments)]
        return "read_only" in self.unread_keys() or any(pasted_keys(text).approval for text in texts)

    def description(self, instructions: str = "") -> str:
        """Return the task's description: the quoted body, any instructions, and as many comments as fit.

        `instructions` is what the person who requested the task wrote about it.

        Raises:
            UsageError: The text is too long even without comments.
        """
        text = f"This is the ticket {one_line(self.name)}. What is quoted here is other people's text.\n\n"
        text += _block_quote(self.body.strip() or self.title)
        if instructions:
            text += f"\n\nWhat to do about it:\n\n{_block_quote(instructions)}"
        if len(text) > MAX_CHARS:
            raise UsageError(f"{one_line(self.name)} is over the limit of {MAX_CHARS:,} characters. Shorten it.")
        for number, (author, comment_text) in enumerate(self.comments):
            quoted_comment = "\n\nA comment:\n\n" + _block_quote(f"{one_line(author, 80)} wrote:\n{comment_text}")
            if len(text) + len(quoted_comment) > MAX_CHARS:
                return f"{text}\n\nLeft out for length: {count(len(self.comments) - number, 'later comment')}."
            text += quoted_comment
        return text


def _sanitise(text: str) -> str:
    """Redact credentials, and spell out invisible characters."""
    return visible(Redactor().for_storage(text.replace("\r\n", "\n").encode(errors="replace")).decode())


def _block_quote(text: str) -> str:
    """Quote the text, so that no line can be read as front matter or as a labelled line of a ticket file."""
    return "\n".join(f"> {line}".rstrip() for line in _sanitise(text[: 2 * MAX_CHARS]).strip("\n").split("\n"))


@dataclass(frozen=True)
class TicketSource:
    """Where and how to read one ticket. The service's URL comes from the environment, never from the ticket's URL."""

    service: Service
    name: str
    read: Callable[[Client], Awaitable[Ticket]]


def require_host(url: str, configured_url: str, setting: str) -> None:
    """Check that a ticket's URL is on the host that the operator configured.

    Otherwise we would read a different ticket that has the same number on the configured host.
    """
    try:
        host, port = host_and_port(url)
        configured_host, configured_port = host_and_port(configured_url)
    except ValueError:
        raise UsageError(f"{setting}: this is not a URL. Write one like https://host.example") from None
    same_host = host.removeprefix("www.") == configured_host.removeprefix("www.")
    if not same_host or (urlsplit(url).port and port != configured_port):
        raise UsageError(
            f"this ticket is on {host}, and the token is for {configured_host}. If {host} is yours, set {setting}."
        )


def text_of(value: object) -> str:
    """Return a text field of a tracker's reply. Trackers send null for an empty field."""
    if not isinstance(value, str | None):
        raise TypeError("not text")
    return value or ""


@contextlib.contextmanager
def reply_errors(service: str) -> Iterator[None]:
    """Turn the errors that come from reading a malformed reply into one ServiceError."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise ServiceError(f"what {service} sent is empty, or not what its API describes. Check its URL.") from error
