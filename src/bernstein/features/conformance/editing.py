"""Chooses the scripted model's answer that makes an agent write one file, with whichever tool the agent offers."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bernstein.features.conformance.hints import Hints
from bernstein.features.conformance.model import ModelCall
from bernstein.features.conformance.replies import Answer

FILE = "conformance.txt"
LINE = "written-on-the-word-of-the-scripted-model"
"""No prompt holds this text, so a file or a request that holds it shows that the agent received the model's answer."""

_PATH_PARAMETER = re.compile(r"(file_?|absolute_?)?path|file(_?name)?", re.IGNORECASE)
_CONTENT_PARAMETER = re.compile(r"contents?|(file_|new_)?text", re.IGNORECASE)
_COMMAND_PARAMETER = re.compile(r"commands?|cmd|code")
_WRITE_TOOL = re.compile(r"write|create|save|edit", re.IGNORECASE)
_SHELL_TOOL = re.compile(r"bash|shell|terminal|command|exec", re.IGNORECASE)
_FINISH_TOOL = re.compile(r"finish|submit\w*|attempt_completion|(task_)?complete")


@dataclass(frozen=True)
class _Tool:
    """A tool that the agent offers to the model."""

    name: str
    schema: dict[str, Any]
    """The JSON schema of its arguments, which is empty if the tool takes free-form input."""

    def parameter(self, pattern: re.Pattern[str]) -> str | None:
        """Return the name of the first parameter that matches the pattern."""
        return next(filter(pattern.fullmatch, self.schema.get("properties") or {}), None)

    def call_with(self, arguments: dict[str, Any]) -> Answer:
        """Return an answer that calls the tool. Any other required argument gets a placeholder."""
        properties = self.schema.get("properties") or {}
        defaults = {name: _placeholder(properties.get(name) or {}) for name in self.schema.get("required") or ()}
        as_arrays = {name: [value] for name, value in arguments.items() if properties[name].get("type") == "array"}
        return Answer(tool=(self.name, defaults | arguments | as_arrays))


def _placeholder(schema: dict[str, Any]) -> Any:
    """Return a harmless value that fits the schema."""
    if choices := schema.get("enum"):
        return next((choice for choice in ("create", "shell") if choice in choices), choices[0])
    values = {"boolean": False, "integer": 60, "number": 60, "array": [], "object": {}}
    return values.get(str(schema.get("type")).lower(), "The file that the task asks for.")


def _offered_tools(value: Any) -> Iterator[_Tool]:
    """Yield the tools that a request declares, in any of the providers' formats."""
    for entry in value if isinstance(value, list) else [value]:
        if not isinstance(entry, dict):
            continue
        nested = [entry[key] for key in ("tools", "input", "function", "functionDeclarations") if key in entry]
        yield from (tool for part in nested for tool in _offered_tools(part))
        schema = entry.get("parameters") or entry.get("input_schema") or entry.get("parametersJsonSchema")
        if isinstance(entry.get("name"), str) and (isinstance(schema, dict) or entry.get("type") == "custom"):
            yield _Tool(entry["name"], schema if isinstance(schema, dict) else {})


def finish(call: ModelCall, hints: Hints) -> Answer:
    """Return the answer that ends the agent's turn. Some agents go on until a tool for that is called."""
    tool = next((tool for tool in _offered_tools(call.body) if _FINISH_TOOL.fullmatch(tool.name)), None)
    return tool.call_with({}) if tool else Answer(hints.last_reply or "Done.")


def edit(call: ModelCall, hints: Hints, root: Path, file: str = FILE) -> Answer:
    """Return the next answer in a conversation that has the agent write `LINE` to the file.

    The agent's own tool for writing files is preferred to its shell, since that is what a real model would use.
    """
    tools = list(_offered_tools(call.body))
    command = f"echo {LINE} > {file}"
    patch = f"*** Begin Patch\n*** Add File: {file}\n+{LINE}\n*** End Patch\n"
    if LINE.encode() in call.raw:
        # The request repeats our earlier answer, so the agent has acted on it and can finish.
        return finish(call, hints)
    if hints.reply:
        return Answer(hints.reply.replace("{file}", file).replace("{line}", LINE))
    for tool in tools:
        path = tool.parameter(_PATH_PARAMETER)
        content = tool.parameter(_CONTENT_PARAMETER)
        if _WRITE_TOOL.search(tool.name) and path and content:
            return tool.call_with({path: str(root / file), content: f"{LINE}\n"})
        if tool.name == "apply_patch":
            name = tool.parameter(re.compile(r"input|patch\w*"))
            return tool.call_with({name: patch}) if name else Answer(tool=(tool.name, patch))
    for tool in tools:
        if tool.name == "exec" and not tool.schema:
            # Codex's newer models get one tool, which runs a script that calls the others.
            return Answer(tool=(tool.name, f"text(await tools.apply_patch({json.dumps(patch)}))"))
        if _SHELL_TOOL.search(tool.name) and (name := tool.parameter(_COMMAND_PARAMETER)):
            return tool.call_with({name: command})
    return Answer(f"```sh\n{command}\n```")


def run_command(call: ModelCall, command: str) -> Answer | None:
    """Return the answer that has the agent run a shell command, or None if the request offers no tool for that."""
    for tool in _offered_tools(call.body):
        if tool.name == "exec" and not tool.schema:
            return Answer(tool=(tool.name, f"text(await tools.exec_command({json.dumps({'cmd': command})}))"))
        if _SHELL_TOOL.search(tool.name) and (name := tool.parameter(_COMMAND_PARAMETER)):
            return tool.call_with({name: command})
    return None
