"""The JSON lines of Claude Code, Codex and Gemini CLI, as short lines for a dashboard. `logs` gives the originals."""

import json
from typing import Any

from bernstein.evidence.records.text import one_line

MAX_CHARS = 2**20
"""How much of an output's end is read."""
_SUBJECTS = ("command", "pattern", "file_path", "path", "dir_path", "url", "query", "description")


def readable(output: str) -> str:
    """A line of no known shape stays as it is. The result is still the agent's text, and as little to be trusted."""
    lines = output[-MAX_CHARS:].split("\n")
    shown, flowing, known = list[str](), False, False
    for line in lines:
        event = _parsed(line)
        # Gemini CLI prints a message in pieces.
        match event:
            case {"type": "message", "role": "assistant", "content": str(piece)}:
                shown.append(shown.pop() + piece if flowing else piece)
                flowing = known = True
            case _:
                said = _said(event)
                shown += [line] if said is None else said
                flowing, known = False, known or said is not None
    # Only an output's end is kept, so it may begin in the middle of a long line.
    cut = known and '":' in lines[0] and lines[0].endswith("}") and _parsed(lines[0]) is None
    return "\n".join(["…"] * (cut or len(output) > MAX_CHARS) + shown[cut:])


def _parsed(line: str) -> object:
    try:
        return json.loads(line) if line.startswith("{") else None
    except (ValueError, RecursionError):
        return None


def _said(event: Any) -> list[str] | None:
    match event:
        case {"type": "system" | "init", "model": str(model)}:
            return [f"Started on {one_line(model)}"]
        case {"type": "system", "subtype": str(kind), "session_id": _}:
            return [f"({one_line(kind)})"]
        case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
            return [line for block in blocks for line in _block(block)]
        case {"type": "item.started" | "item.updated" | "item.completed" as moment, "item": dict(item)}:
            return _item(item, ended=moment == "item.completed")
        case {"type": "tool_use", "tool_name": str(name), "parameters": dict(given)}:
            return [_call(name, given)]
        case {"type": "tool_result", "tool_id": _, "status": status}:
            return _outcome(event.get("error") or event.get("output"), failed=status != "success")
        case {"type": "result", "is_error": True} | {"type": "result", "status": "error"} | {"type": "turn.failed"}:
            return [f"Error: {_gist(event.get('error') or event.get('result') or event.get('errors'))}"]
        case {"type": "error", "message": str(message)}:
            return [f"Error: {one_line(message)}"]
        case (
            {"type": "result", "is_error": False} | {"type": "result", "status": "success"} | {"type": "turn.completed"}
        ):
            return ["Finished"]
        case {"type": "thread.started" | "turn.started" | "rate_limit_event"} | {"type": "message", "role": "user"}:
            return []
    return None


def _block(block: Any) -> list[str]:
    """Claude Code's."""
    match block:
        case {"type": "text", "text": str(text)}:
            return [text]
        case {"type": "tool_use", "name": str(name), "input": dict(given)}:
            return [_call(name, given)]
        case {"type": "tool_result"}:
            return _outcome(block.get("content"), failed=bool(block.get("is_error")))
        case {"type": str(kind)}:
            return [f"({one_line(kind)})"]
    return []


def _item(item: dict[str, Any], *, ended: bool) -> list[str] | None:
    """Codex's."""
    match item:
        case {"type": "agent_message" | "reasoning", "text": str(text)}:
            return [text] * ended
        case {"type": "command_execution"} if ended:
            return _outcome(item.get("aggregated_output"), failed=item.get("exit_code") != 0)
        case {"type": "command_execution"}:
            return [_call("shell", item)]
        case {"type": "file_change", "changes": list(changes)} if all(isinstance(one, dict) for one in changes):
            calls = [_call(_gist(one.get("kind")), one) for one in changes]
            return (calls + _outcome(None, failed=item.get("status") == "failed")) * ended
        case {"type": "error", "message": str(message)}:
            return [f"Error: {one_line(message)}"]
    return None


def _call(name: str, given: dict[str, Any]) -> str:
    subject = next((given[key] for key in _SUBJECTS if isinstance(given.get(key), str)), "")
    return one_line(f"→ {name} {subject}")


def _outcome(content: object, *, failed: bool) -> list[str]:
    said = _gist(content)
    return [f"  {'✗' if failed else '←'} {said or 'failed'}"] * bool(said or failed)


def _gist(content: object) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") or part.get("message") if isinstance(part, dict) else part for part in parts)
    return one_line(" ".join(text for text in texts if isinstance(text, str)))
