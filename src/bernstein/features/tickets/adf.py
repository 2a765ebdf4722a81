"""Converts the Atlassian Document Format to Markdown. The text in a node of an unknown type is kept."""

from datetime import UTC, datetime, timedelta
from typing import Any

from bernstein.errors import UsageError
from bernstein.text.display import fenced

MAX_DEPTH = 50
_INLINE_TYPES = ("text", "hardBreak", "mention", "emoji", "date", "status", "inlineCard", "mediaInline", "placeholder")
_MARK_TEMPLATES = {"code": "`{}`", "strike": "~~{}~~"}


def _marked_text(node: Any) -> str:
    """Return a text node with its links, code spans and strike-throughs. Other styles are dropped."""
    text: str = node["text"]
    for mark in node.get("marks") or ():
        if mark["type"] != "link":
            text = _MARK_TEMPLATES.get(mark["type"], "{}").format(text)
        elif mark["attrs"]["href"] != text:
            text = f"[{text}]({mark['attrs']['href']})"
    return text


def _list_item(bullet: str, text: str) -> str:
    return bullet + text.replace("\n\n", "\n").replace("\n", "\n" + " " * len(bullet))


def as_markdown(node: Any, depth: int = 0) -> str:
    """Return a node and its children as Markdown.

    Raises:
        UsageError: The document is nested too deeply.
    """
    if depth > MAX_DEPTH:
        raise UsageError(f"the ticket's text is nested past the limit of {MAX_DEPTH} levels. Flatten it.")
    attrs = node.get("attrs") or {}
    children = node.get("content") or []
    parts = [as_markdown(child, depth + 1) for child in children]
    separator = "" if any(child["type"] in _INLINE_TYPES for child in children) else "\n\n"
    inner = separator.join(filter(None, parts))
    match node["type"]:
        case "text":
            return _marked_text(node)
        case "hardBreak":
            return "\n"
        case "rule":
            return "---"
        case "heading":
            return f"{'#' * min(attrs['level'], 6)} {inner}"
        case "codeBlock":
            return fenced(inner)
        case "bulletList" | "taskList" | "decisionList":
            return "\n".join(_list_item("- ", part) for part in parts)
        case "orderedList":
            return "\n".join(
                _list_item(f"{number}. ", part) for number, part in enumerate(parts, int(attrs.get("order", 1)))
            )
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
