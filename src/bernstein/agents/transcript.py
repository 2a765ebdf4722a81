"""Turns the JSON lines of Claude Code, Codex and Gemini CLI into short lines for a dashboard.

The `logs` command shows the original lines.
"""

import json
from typing import Any

from bernstein.text.display import one_line

MAX_CHARS = 2**20
"""Only this much of the end of an output is read."""
_SUBJECT_ARGUMENTS = ("command", "pattern", "file_path", "path", "dir_path", "url", "query", "description")


def readable_transcript(output: str) -> str:
    """Return an agent's output with each known event shortened, and every other line unchanged.

    The result is still the agent's text, and is as untrusted as the original.
    """
    lines = output[-MAX_CHARS:].split("\n")
    shown: list[str] = []
    in_message = saw_known_event = False
    for line in lines:
        event = _parse_event(line)
        # Gemini CLI prints a message in pieces.
        match event:
            case {"type": "message", "role": "assistant", "content": str(piece)}:
                shown.append(shown.pop() + piece if in_message else piece)
                in_message = saw_known_event = True
            case _:
                event_lines = _event_lines(event)
                in_message = False
                if event_lines is None:
                    shown.append(line)
                else:
                    shown += event_lines
                    saw_known_event = True
    # Only an output's end is kept, so it may begin in the middle of a long line.
    starts_mid_line = saw_known_event and '":' in lines[0] and lines[0].endswith("}") and _parse_event(lines[0]) is None
    if starts_mid_line:
        shown = shown[1:]
    if starts_mid_line or len(output) > MAX_CHARS:
        shown.insert(0, "…")
    return "\n".join(shown)


def _parse_event(line: str) -> object:
    try:
        return json.loads(line) if line.startswith("{") else None
    except (ValueError, RecursionError):
        return None


def _event_lines(event: Any) -> list[str] | None:
    """Return the lines to show for an event, or None if its shape is unknown."""
    match event:
        case {"type": "system" | "init", "model": str(model)}:
            return [f"Started on {one_line(model)}"]
        case {"type": "system", "subtype": str(kind), "session_id": _}:
            return [f"({one_line(kind)})"]
        case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
            return [line for block in blocks for line in _claude_block_lines(block)]
        case {"type": "item.started" | "item.updated" | "item.completed" as event_type, "item": dict(item)}:
            return _codex_item_lines(item, ended=event_type == "item.completed")
        case {"type": "tool_use", "tool_name": str(name), "parameters": dict(arguments)}:
            return [_tool_call_line(name, arguments)]
        case {"type": "tool_result", "tool_id": _, "status": status}:
            return _tool_result_lines(event.get("error") or event.get("output"), failed=status != "success")
        case {"type": "result", "is_error": True} | {"type": "result", "status": "error"} | {"type": "turn.failed"}:
            return [f"Error: {_summarize(event.get('error') or event.get('result') or event.get('errors'))}"]
        case {"type": "error", "message": str(message)}:
            return [f"Error: {one_line(message)}"]
        case (
            {"type": "result", "is_error": False} | {"type": "result", "status": "success"} | {"type": "turn.completed"}
        ):
            return ["Finished"]
        case {"type": "thread.started" | "turn.started" | "rate_limit_event"} | {"type": "message", "role": "user"}:
            return []
    return None


def _claude_block_lines(block: Any) -> list[str]:
    """Return the lines to show for one content block of a Claude Code message."""
    match block:
        case {"type": "text", "text": str(text)}:
            return [text]
        case {"type": "tool_use", "name": str(name), "input": dict(arguments)}:
            return [_tool_call_line(name, arguments)]
        case {"type": "tool_result"}:
            return _tool_result_lines(block.get("content"), failed=bool(block.get("is_error")))
        case {"type": str(kind)}:
            return [f"({one_line(kind)})"]
    return []


def _codex_item_lines(item: dict[str, Any], *, ended: bool) -> list[str] | None:
    """Return the lines to show for one of Codex's items, or None if its shape is unknown."""
    match item:
        case {"type": "agent_message" | "reasoning", "text": str(text)}:
            return [text] if ended else []
        case {"type": "command_execution"} if ended:
            return _tool_result_lines(item.get("aggregated_output"), failed=item.get("exit_code") != 0)
        case {"type": "command_execution"}:
            return [_tool_call_line("shell", item)]
        case {"type": "file_change", "changes": list(changes)} if all(isinstance(change, dict) for change in changes):
            calls = [_tool_call_line(_summarize(change.get("kind")), change) for change in changes]
            return calls + _tool_result_lines(None, failed=item.get("status") == "failed") if ended else []
        case {"type": "error", "message": str(message)}:
            return [f"Error: {one_line(message)}"]
    return None


def _tool_call_line(name: str, arguments: dict[str, Any]) -> str:
    subject = next((arguments[key] for key in _SUBJECT_ARGUMENTS if isinstance(arguments.get(key), str)), "")
    return one_line(f"→ {name} {subject}")


def _tool_result_lines(content: object, *, failed: bool) -> list[str]:
    summary = _summarize(content)
    if failed:
        return [f"  ✗ {summary or 'failed'}"]
    return [f"  ← {summary}"] if summary else []


def _summarize(content: object) -> str:
    """Return the text in a string, a content block or a list of them, as one short line."""
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") or part.get("message") if isinstance(part, dict) else part for part in parts)
    return one_line(" ".join(text for text in texts if isinstance(text, str)))
