"""The Atlassian Document Format, as Markdown. A node of a kind that is not known still gives its text."""

from datetime import UTC, datetime, timedelta
from typing import Any

from bernstein.errors import UsageError
from bernstein.evidence.records.text import fenced

MAX_DEPTH = 50
_INLINE = ("text", "hardBreak", "mention", "emoji", "date", "status", "inlineCard", "mediaInline", "placeholder")
_MARKS = {"code": "`{}`", "strike": "~~{}~~"}


def _marked(node: Any) -> str:
    text: str = node["text"]
    for mark in node.get("marks") or ():
        target = mark["attrs"]["href"] if mark["type"] == "link" else text
        text = _MARKS.get(mark["type"], "{}").format(text) if target == text else f"[{text}]({target})"
    return text


def _item(bullet: str, text: str) -> str:
    return bullet + text.replace("\n\n", "\n").replace("\n", "\n" + " " * len(bullet))


def as_markdown(node: Any, depth: int = 0) -> str:
    if depth > MAX_DEPTH:
        raise UsageError(f"the ticket's text is nested past the limit of {MAX_DEPTH} levels. Flatten it.")
    attrs, children = node.get("attrs") or {}, node.get("content") or []
    parts = [as_markdown(child, depth + 1) for child in children]
    inner = ("" if any(child["type"] in _INLINE for child in children) else "\n\n").join(filter(None, parts))
    match node["type"]:
        case "text":
            return _marked(node)
        case "hardBreak":
            return "\n"
        case "rule":
            return "---"
        case "heading":
            return f"{'#' * min(attrs['level'], 6)} {inner}"
        case "codeBlock":
            return fenced(inner)
        case "bulletList" | "taskList" | "decisionList":
            return "\n".join(_item("- ", part) for part in parts)
        case "orderedList":
            return "\n".join(_item(f"{n}. ", part) for n, part in enumerate(parts, int(attrs.get("order", 1))))
        case "taskItem" | "blockTaskItem":
            return f"[{'x' if attrs['state'] == 'DONE' else ' '}] {inner}"
        case "table":
            return "\n".join(parts)
        case "tableRow":
            return "| " + " | ".join(" ".join(part.split()) for part in parts) + " |"
        case "date":
            return f"{datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=int(attrs['timestamp'])):%Y-%m-%d}"
        case "media" | "mediaInline":
            return f"[attachment: {attrs.get('alt') or 'not imported'}]"
    label = attrs.get("title") or attrs.get("text") or attrs.get("shortName") or attrs.get("url")
    return "\n\n".join(filter(None, (label, inner)))
