"""What the scripted model says to have an agent write one file, with whichever tool the agent offers."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bernstein.features.conformance.hints import Hints
from bernstein.features.conformance.model import Call
from bernstein.features.conformance.replies import Answer

FILE = "conformance.txt"
LINE = "written-on-the-word-of-the-scripted-model"
"""No prompt holds this. So the file shows that the agent heeded the model, and a request that it has been told."""

_PATH = re.compile(r"(file_?|absolute_?)?path|file(_?name)?", re.IGNORECASE)
_CONTENT = re.compile(r"contents?|(file_|new_)?text", re.IGNORECASE)
_COMMAND = re.compile(r"commands?|cmd|code")
_WRITES = re.compile(r"write|create|save|edit", re.IGNORECASE)
_SHELLS = re.compile(r"bash|shell|terminal|command|exec", re.IGNORECASE)
_FINISHES = re.compile(r"finish|submit\w*|attempt_completion|(task_)?complete")


@dataclass(frozen=True)
class _Tool:
    name: str
    schema: dict[str, Any]
    """Empty for a tool that takes free-form input."""

    def parameter(self, pattern: re.Pattern[str]) -> str | None:
        return next(filter(pattern.fullmatch, self.schema.get("properties") or {}), None)

    def called(self, given: dict[str, Any]) -> Answer:
        """Whatever else it requires gets a plain value."""
        properties = self.schema.get("properties") or {}
        rest = {name: _plain(properties.get(name) or {}) for name in self.schema.get("required") or ()}
        listed = {name: [value] for name, value in given.items() if properties[name].get("type") == "array"}
        return Answer(tool=(self.name, rest | given | listed))


def _plain(schema: dict[str, Any]) -> Any:
    if choices := schema.get("enum"):
        return next((choice for choice in ("create", "shell") if choice in choices), choices[0])
    values = {"boolean": False, "integer": 60, "number": 60, "array": [], "object": {}}
    return values.get(str(schema.get("type")).lower(), "The file that the task asks for.")


def _offered(value: Any) -> Iterator[_Tool]:
    for entry in value if isinstance(value, list) else [value]:
        if not isinstance(entry, dict):
            continue
        inner = [entry[key] for key in ("tools", "input", "function", "functionDeclarations") if key in entry]
        yield from (tool for part in inner for tool in _offered(part))
        schema = entry.get("parameters") or entry.get("input_schema") or entry.get("parametersJsonSchema")
        if isinstance(entry.get("name"), str) and (isinstance(schema, dict) or entry.get("type") == "custom"):
            yield _Tool(entry["name"], schema if isinstance(schema, dict) else {})


def edit(call: Call, hints: Hints, root: Path, file: str = FILE) -> Answer:
    """The agent's own way to write a file comes before its shell, since that is what a real model would use."""
    tools, command = list(_offered(call.body)), f"echo {LINE} > {file}"
    patch = f"*** Begin Patch\n*** Add File: {file}\n+{LINE}\n*** End Patch\n"
    if LINE.encode() in call.raw:
        last = next((tool for tool in tools if _FINISHES.fullmatch(tool.name)), None)
        return last.called({}) if last else Answer(hints.last_reply or "Done.")
    if hints.reply:
        return Answer(hints.reply.replace("{file}", file).replace("{line}", LINE))
    for tool in tools:
        path, content = tool.parameter(_PATH), tool.parameter(_CONTENT)
        if _WRITES.search(tool.name) and path and content:
            return tool.called({path: str(root / file), content: f"{LINE}\n"})
        if tool.name == "apply_patch":
            name = tool.parameter(re.compile(r"input|patch\w*"))
            return tool.called({name: patch}) if name else Answer(tool=(tool.name, patch))
    for tool in tools:
        if tool.name == "exec" and not tool.schema:
            # Codex's newer models get one tool, which runs a script that calls the others.
            return Answer(tool=(tool.name, f"text(await tools.apply_patch({json.dumps(patch)}))"))
        if _SHELLS.search(tool.name) and (name := tool.parameter(_COMMAND)):
            return tool.called({name: command})
    return Answer(f"```sh\n{command}\n```")
