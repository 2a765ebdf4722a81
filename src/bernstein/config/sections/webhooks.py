"""The `webhooks` and `notify` sections of the settings.

A webhook's URL is itself a secret, so no message here shows more of one than its host.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, get_args

from pydantic import Field

from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, YamlModel, read_model
from bernstein.config.reading.nodes import as_list, as_text, is_off
from bernstein.config.reading.schema import Called, FromNode, WhenOff
from bernstein.config.reading.types import RawNode
from bernstein.config.reading.unknown_keys import UnknownKeys
from bernstein.evidence.records.mcp import PLACEHOLDER
from bernstein.evidence.records.network import authority, host_and_port

SECRET_VARIABLE = "BERNSTEIN_WEBHOOK_SECRET"  # noqa: S105 - a name
MAX_WEBHOOKS = 16
_Event = Literal[
    "run.started", "run.completed", "run.paused", "task.completed", "task.failed", "budget.warning", "approval.needed",
    "autofix.gave_up",
]  # fmt: skip
EVENTS: tuple[str, ...] = get_args(_Event)
ENDED_WELL = "notify.on_complete"
ENDED_BADLY = "notify.on_failure"


@dataclass(frozen=True)
class Webhook:
    """One receiver of notifications: a URL, or the desktop."""

    place: str
    """The key that names it in the settings, such as `webhooks[1]`."""
    topics: frozenset[str]
    url: str = field(default="", repr=False)
    """The URL with its variables not yet filled in. It is empty for the desktop."""
    secret_variable: str = SECRET_VARIABLE

    def describe(self) -> str:
        """Return what the webhook reads and whom it tells, for the person who decides whether to trust it."""
        if not self.url:
            return f"{self.place}: it starts the desktop's notifier"
        variables = [*(match[1] for match in PLACEHOLDER.finditer(self.url)), self.secret_variable]
        try:
            host = authority(*host_and_port(self.url))
        except ValueError:
            host = "the URL's host"
        return f"{self.place}: it reads ${', $'.join(variables)} and tells {host} of runs"


def _build_webhook(key: str, topics: frozenset[str], url_node: Node, secret_node: Node | None) -> Webhook:
    url = as_text(url_node, key).strip()
    if not PLACEHOLDER.search(url):
        try:
            host_and_port(url)
        except ValueError:
            problem = f"{key}: this is not a URL. Write one like https://host.example/path, or ${{NAME}}."
            raise url_node.error(problem) from None
    if secret_node is None:
        return Webhook(key, topics, url)
    variable = re.fullmatch(r"\$\{(\w+)\}", as_text(secret_node, "secret").strip(), re.ASCII)
    if not variable:
        raise secret_node.error(f"{key}: a secret does not belong in this file. Name its variable: secret: ${{NAME}}")
    return Webhook(key, topics, url, variable[1])


_SECRET = "The variable that holds the signing secret, as `${NAME}`."  # noqa: S105 - a description


class WebhookEntry(YamlModel):
    """One entry of `webhooks`."""

    unknown_keys = UnknownKeys.REFUSE_UNLESS_OFF

    url: RawNode = Field(description="Where events are posted.", examples=["`url: ${WEBHOOK_URL}`"])
    events: tuple[Annotated[Literal[_Event, "task.done"], Called("the event")], ...] = Field(
        (), description="The events to post. By default, all."
    )
    secret: RawNode | None = Field(None, description=_SECRET)

    def build(self) -> Webhook:
        topics = frozenset(event.replace(".done", ".completed") for event in self.events or EVENTS)
        return _build_webhook(self.source.subject, topics, self.url, self.secret)


def _read_webhooks(node: Node, subject: str, context: ReadContext) -> tuple[Webhook, ...]:
    """Read a list whose entries are mappings or bare URLs."""
    entries = [entry for entry in as_list(node) if not is_off(entry)]
    if len(entries) > MAX_WEBHOOKS:
        raise entries[-1].error(f"more webhooks than the limit of {MAX_WEBHOOKS}. Name fewer.")
    webhooks = []
    for number, entry in enumerate(entries, 1):
        mapping = entry if isinstance(entry.value, dict) else Node(entry.file, entry.line, {"url": entry})
        webhooks.append(read_model(WebhookEntry, mapping, context, f"{subject}[{number}]").build())
    return tuple(webhooks)


Webhooks = Annotated[tuple[Webhook, ...], FromNode(_read_webhooks, "list", {"[]": WebhookEntry})]


class NotifySection(YamlModel):
    """The `notify` section, which announces only the end of a run."""

    on_complete: bool = Field(True, description="Whether to announce a run that succeeded.")
    on_failure: bool = Field(True, description="Whether to announce a run that failed.")
    webhook: Annotated[RawNode | None, WhenOff(None)] = Field(None, description="Where the announcement is posted.")
    secret: RawNode | None = Field(None, description=_SECRET)
    desktop: bool = Field(False, description="Whether to show the announcement on the desktop.")

    @classmethod
    def inapplicable_keys(cls, values: Mapping[str, Node]) -> Collection[str]:
        return () if "webhook" in values and not is_off(values["webhook"]) else ("secret",)

    def build(self) -> tuple[Webhook, ...]:
        switches = {ENDED_WELL: self.on_complete, ENDED_BADLY: self.on_failure}
        topics = frozenset(topic for topic, is_on in switches.items() if is_on)
        webhooks = []
        if self.webhook:
            webhooks.append(_build_webhook("notify.webhook", topics, self.webhook, self.secret))
        if self.desktop:
            webhooks.append(Webhook("notify.desktop", topics))
        return tuple(webhooks)
