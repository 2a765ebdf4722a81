"""Finds the commands by asking click, and the keys of each input file by watching its reader at work."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import click

from bernstein.cli.main import bernstein
from bernstein.config import document
from bernstein.config.fields import Fields, Remarks
from bernstein.config.plan import read_plan
from bernstein.config.settings import read_settings
from bernstein.config.tickets import read_ticket
from bernstein.config.workflow import read_workflow

# A reader asks for the keys of a part only if that part is there, so these hold one of each.
SAMPLES = {
    "settings": """
        sandbox: bubblewrap
        compliance: {preset: standard}
        agents:
          NAME:
            command: [agent]
            login: {file: login.json, refresh_token: token, refresh_host: login.example}
            mcp: {style: claude, file: mcp.json}
          OTHER:
            command: [agent]
            provider: openai
            own_key: {variables: [KEY], hosts: [agent.example]}
            server: {url: "https://agent.example"}
        role_model_policy: {ROLE: {}}
        prices: {MODEL: {input: 1, output: 1}}
        quality_gates: {pipeline: [{name: gate, command_override: gate}]}
        model_fallback: {fallback_chain: [{model: model}]}
        mcp_servers: {NAME: {command: server}, OTHER: {url: "https://mcp.example"}}
        hooks: {pre_merge: [{script: hook.sh}]}
        webhooks: [{url: "https://hook.example"}]
        notify: {webhook: "https://hook.example"}
    """,
    "plan": "stages: [{name: stage, steps: [{title: step, completion_signals: [{type: command, run: check}]}]}]",
    "ticket": "{title: ticket, janitor_signals: [{type: command, run: check}]}",
    "workflow": "{name: flow, description: flow, nodes: [{id: node, command: work, loop: {until: done}}]}",
}
_READERS = {
    "settings": lambda file: read_settings(document.load(file, "", []), file.parent, {}, Remarks()),
    "plan": lambda file: read_plan(document.load(file, "", []), (), Remarks()),
    "ticket": lambda file: read_ticket(file.parent, f"open/{file.name}", file, ()),
    "workflow": lambda file: read_workflow(file, ""),
}
_PLACEHOLDERS = {"OTHER": "NAME", "pre_merge": "EVENT"}
_VALUES = {
    "flag": lambda: "true or false",
    "integer": lambda low, high: f"{low} to {high}",
    "money": lambda: "US dollars",
    "option": lambda choices: " or ".join(f"`{choice}`" for choice in choices),
    "section": lambda: "mapping",
    "named": lambda: "mapping",
    "text": "text",
    "paths": "list of paths",
    "texts": "list of text",
    "items": "list",
    "take": "",
}


def commands(command: click.Command = bernstein, above: click.Context | None = None) -> Iterator[click.Context]:
    """Each command and group, in the order of `--help`."""
    yield (context := click.Context(command, above, command.name, **command.context_settings))
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), context)


def keys(kind: str) -> dict[str, str]:
    """Every key of that kind of file, with what its reader takes as a value where it says so."""
    found, places = {}, {}
    parse, begin = document.parse, Fields.__init__

    def note(node, place):
        # A reader may wrap a mapping in a node of its own.
        places[id(node.value)] = place
        if isinstance(node.value, list):
            for item in node.value:
                note(item, f"{place}[]")
        elif isinstance(node.value, dict):
            for key, value in node.value.items():
                note(value, f"{place}.{_PLACEHOLDERS.get(key, key)}")
        return node

    def placed(fields, node, *rest):
        begin(fields, node, *rest)
        fields.place = places.get(id(node.value))

    def watched(method, value):
        def ask(fields, *given):
            names, said = (given[:1], value(*given[1:])) if callable(value) else (given, value)
            for key in (f"{fields.place}.{name}"[1:] for name in names):
                found[key] = found.get(key) or said
            answer = method(fields, *given)
            if isinstance(answer, Fields):
                answer.place = f"{fields.place}.{given[0]}"
            return answer

        return ask

    with ExitStack() as stack:
        file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "sample.yaml")
        file.write_text(SAMPLES[kind])
        stack.enter_context(patch.object(document, "parse", lambda *given: note(parse(*given), "")))
        stack.enter_context(patch.object(Fields, "__init__", placed))
        for name, value in _VALUES.items():
            stack.enter_context(patch.object(Fields, name, watched(getattr(Fields, name), value)))
        _READERS[kind](file)
    return dict(sorted(found.items()))
