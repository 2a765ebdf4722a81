"""The part of the public surface that the code declares, as one line for each promise."""

import re
import tomllib
from pathlib import Path

import click

import bernstein
from bernstein.server.mcp_tools import TOOLS
from scripts import inventory

ROOT = Path(__file__).parents[2]


def declared():
    return {*_commands(), *_tools(), *_keys(), *_names()}


def _commands():
    for context in inventory.commands():
        path, params = context.command_path, context.command.params
        yield f"command {path}"
        for place, argument in enumerate(one for one in params if isinstance(one, click.Argument)):
            yield f"argument {path}: {place + 1}{' required' * argument.required}{' repeats' * (argument.nargs < 0)}"
        for flag in (one for one in params if isinstance(one, click.Option)):
            default = flag.default if isinstance(flag.default, str | int | float) and flag.default else None
            traits = {
                "takes a value": not flag.is_flag,
                "required": flag.required,
                "repeats": flag.multiple,
                f"default {default}": default,
            }
            for name in flag.opts + flag.secondary_opts:
                yield ", ".join([f"flag {path}: {name}", *(trait for trait, held in traits.items() if held)])
            yield from (f"choice {path}: {flag.opts[0]} {one}" for one in getattr(flag.type, "choices", ()))


def members(schema, whole, place="", above=()):
    """The properties, types and fixed values of a JSON Schema, whose references lead into `whole`."""
    if (reference := schema.get("$ref")) and reference not in above:
        target = whole
        for part in reference.split("/")[1:]:
            target = target[part]
        yield from members(target, whole, place, (*above, reference))
    for other in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from members(other, whole, place, above)
    yield from (f"{place} = {value}" for value in schema.get("enum", ()))
    if place and "type" in schema:
        yield f"{place} {schema['type']}"
    if "items" in schema:
        yield from members(schema["items"], whole, f"{place}[]", above)
    for name, inner in schema.get("properties", {}).items():
        yield from members(inner, whole, f"{place}.{name}", above)
    # One line, so that a further required property is a change and no addition.
    if "properties" in schema:
        yield f"{place or '.'} requires [{' '.join(sorted(schema.get('required', ())))}]"


def _tools():
    for name, tool in TOOLS.items():
        yield f"tool {name}"
        schema = tool.arguments.model_json_schema()
        yield from (f"tool {name}: {line}" for line in members(schema, schema))


def _keys():
    for kind in inventory.FORMATS:
        for key, (value, _) in inventory.keys(kind).items():
            choices = re.findall(r"`(.*?)`", value)
            yield f"key {kind}: {key}" + f", {value}" * bool(value and not choices)
            yield from (f"key {kind}: {key} = {choice}" for choice in choices)


def _names():
    yield from (f"python bernstein.{name}" for name in bernstein.__all__ if hasattr(bernstein, name))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"])
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    yield from (f"variable {name}" for name in re.findall(r'"(BERNSTEIN_[A-Z_]*[A-Z])"', source))
    yield from (f"entry-point {name}" for name in re.findall(r'(?m)(?:^[A-Z_]+ = |group=)"(bernstein\.\w+)"', source))
