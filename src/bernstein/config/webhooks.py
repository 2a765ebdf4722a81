"""Reads `webhooks` and `notify`. A URL is itself a secret, so no message here shows more of one than its host."""

import re
from dataclasses import dataclass, field

from bernstein.config.document import Node
from bernstein.config.fields import Fields, is_off, option, text
from bernstein.evidence.records.mcp import PLACEHOLDER
from bernstein.evidence.records.network import authority, host_and_port

SECRET_VARIABLE = "BERNSTEIN_WEBHOOK_SECRET"  # noqa: S105 - a name
MAX_WEBHOOKS = 16
EVENTS = (
    "run.started", "run.completed", "run.paused", "task.completed", "task.failed", "budget.warning", "approval.needed",
    "autofix.gave_up",
)  # fmt: skip
ENDED_WELL, ENDED_BADLY = "notify.on_complete", "notify.on_failure"


@dataclass(frozen=True)
class Webhook:
    place: str
    """Where the settings name it."""
    topics: frozenset[str]
    url: str = field(default="", repr=False)
    """With its variables not filled in. Empty for the desktop."""
    secret_variable: str = SECRET_VARIABLE

    def described(self) -> str:
        if not self.url:
            return f"{self.place}: it starts the desktop's notifier"
        variables = [f"${found[1]}" for found in PLACEHOLDER.finditer(self.url)]
        try:
            host = authority(*host_and_port(self.url))
        except ValueError:
            host = "the URL's host"
        return f"{self.place}: it reads {', '.join([*variables, f'${self.secret_variable}'])} and tells {host} of runs"


def _webhook(place: str, topics: frozenset[str], node: Node, fields: Fields) -> Webhook:
    url, secret = text(node, place).strip(), fields.take("secret")
    try:
        _ = PLACEHOLDER.search(url) or host_and_port(url)
    except ValueError:
        raise node.error(
            f"{place}: this is not a URL. Write one like https://host.example/path, or ${{NAME}}."
        ) from None
    named = re.fullmatch(r"\$\{(\w+)\}", text(secret, "secret").strip(), re.ASCII) if secret else None
    if secret and not named:
        raise secret.error(f"{place}: a secret does not belong in this file. Name its variable: secret: ${{NAME}}")
    return Webhook(place, topics, url, named[1] if named else SECRET_VARIABLE)


def _listed(number: int, node: Node, settings: Fields) -> Webhook:
    written = node if isinstance(node.value, dict) else Node(node.file, node.line, {"url": node})
    fields = Fields(written, place := f"webhooks[{number}]", settings.remarks)
    if (url := fields.take("url")) is None:
        raise fields.missing("url", "`url: ${WEBHOOK_URL}`")
    events = [option(item, "the event", (*EVENTS, "task.done")) for item in fields.items("events")]
    found = _webhook(place, frozenset(one.replace(".done", ".completed") for one in events or EVENTS), url, fields)
    fields.refuse_rest()
    return found


def read_webhooks(settings: Fields) -> tuple[Webhook, ...]:
    listed = [node for node in settings.items("webhooks") if not is_off(node)]
    if len(listed) > MAX_WEBHOOKS:
        raise listed[-1].error(f"more webhooks than the limit of {MAX_WEBHOOKS}. Name fewer.")
    found = [_listed(number, node, settings) for number, node in enumerate(listed, 1)]
    if (node := settings.peek("notify")) and is_off(node):
        settings.take("notify")
    fields = settings.section("notify")
    switches = {ENDED_WELL: fields.flag("on_complete"), ENDED_BADLY: fields.flag("on_failure")}
    topics = frozenset(topic for topic, on in switches.items() if on is not False)
    if (url := fields.take("webhook")) and not is_off(url):
        found.append(_webhook("notify.webhook", topics, url, fields))
    found += [Webhook("notify.desktop", topics)] * bool(fields.flag("desktop"))
    fields.finish()
    return tuple(found)
