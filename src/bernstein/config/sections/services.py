"""The settings `env` and `services`: the variables and the servers that a project's commands need."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated

from pydantic import Field

from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, YamlModel, read_model
from bernstein.config.reading.nodes import as_text
from bernstein.config.reading.schema import FromNode
from bernstein.config.reading.types import VARIABLE_NAME, as_command
from bernstein.evidence.records.mcp import PLACEHOLDER
from bernstein.evidence.records.project_environment import Service, ValuePart
from bernstein.text.display import one_line

MAX_SERVICES = 20
MAX_ENV_BYTES = 100_000
"""The most that all names and values may hold together. Linux refuses a single variable of 128 KiB."""

_SANDBOX_VARIABLES = ("HOME", "PATH", "PWD")
_RESERVED = re.compile(r"HOME|PWD|BERNSTEIN_\w*|(?i:(?:https?|all|no)_proxy)")
_REFERENCE = re.compile(rf"(?P<escape>\$)?(?:{PLACEHOLDER.pattern}|\$({VARIABLE_NAME}))", re.ASCII)
_UNSUPPORTED = re.compile(r"(?<!\$)\$\{\w+(?::?[?+=]|-)")
"""The shell's other expansions, such as `${NAME:?message}`."""
_SERVICE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")

_Variables = dict[str, tuple[ValuePart, ...]]


def _read_shell_command(node: Node, subject: str, context: ReadContext) -> str:
    """Return a line for the shell. A list of words, as an agent's `command` may be, is quoted."""
    command = shlex.join(as_command(node)) if isinstance(node.value, list) else as_text(node, subject)
    if not command.strip():
        raise node.error(f"{subject} is empty. Write a shell command.")
    return command


_ShellCommand = Annotated[str, FromNode(_read_shell_command, "text")]


class ServiceEntry(YamlModel):
    """One service."""

    command: _ShellCommand = Field(
        description="The shell command that starts it. It may stay in the foreground.",
        examples=["`command: redis-server`"],
    )
    ready: _ShellCommand = Field(
        description="A shell command that exits 0 once the service can be used.",
        examples=["`ready: redis-cli ping`"],
    )
    timeout_s: int = Field(60, ge=1, le=3600, description="Seconds that it may take to become ready.")


def _read_services(node: Node, subject: str, context: ReadContext) -> tuple[Service, ...]:
    if not node.value:
        return ()
    if not isinstance(node.value, dict):
        raise node.error("services must be a mapping, with a `command` and a `ready` below each service's name.")
    if len(node.value) > MAX_SERVICES:
        raise node.error(f"services has more than the limit of {MAX_SERVICES}. Name fewer.")
    services = []
    for name, value in node.value.items():
        if not _SERVICE_NAME.fullmatch(name):
            raise value.error(f'"{one_line(name)}" cannot name a service. Use up to 64 letters, digits, ".", - and _.')
        if isinstance(value.value, dict) and "image" in value.value:
            raise value.error(
                f'the service "{name}" names an image, but a service is a program that runs inside the sandbox. '
                "Install that program, and give its `command` and `ready`."
            )
        entry = read_model(ServiceEntry, value, context, f'the service "{name}"')
        services.append(Service(name=name, command=entry.command, ready=entry.ready, timeout_s=entry.timeout_s))
    return tuple(services)


def _read_env(node: Node, subject: str, context: ReadContext) -> _Variables:
    if not node.value:
        return {}
    if not isinstance(node.value, dict):
        raise node.error("env must be a mapping: `NAME: value` lines, with a space after each colon.")
    variables: _Variables = {}
    size = 0
    for name, value in node.value.items():
        if not re.fullmatch(VARIABLE_NAME, name, re.ASCII):
            raise value.error(f'"{one_line(name)}" is not a valid name in env. Use letters, digits and underscores.')
        if _RESERVED.fullmatch(name):
            raise value.error(f"env cannot set {name}, which Bernstein sets in each sandbox. Remove it.")
        parts = []
        size += len(name)
        for part in _value_parts(name, value, variables, node.value, context):
            size += len(f"{part.text}{part.default or ''}".encode(errors="replace"))
            if size > MAX_ENV_BYTES:
                raise value.error(f"env holds more than the limit of {MAX_ENV_BYTES} bytes. Put large values in files.")
            parts.append(part)
        variables[name] = tuple(parts)
    return variables


def _value_parts(
    name: str,
    node: Node,
    earlier: Mapping[str, tuple[ValuePart, ...]],
    all_names: Collection[str],
    context: ReadContext,
) -> Iterator[ValuePart]:
    """Split a value at its references. A reference to an earlier entry is replaced by that entry's own parts."""
    written = "" if node.value is None else as_text(node, f"env.{name}")
    if _UNSUPPORTED.search(written):
        context.diagnostics.warn(node, f"a ${{…}} in env.{name} is kept as text. Write ${{NAME}} or ${{NAME:-default}}")
    position = 0
    for match in _REFERENCE.finditer(written):
        escape, braced, default, bare = match.groups()
        target = braced or bare
        if target != name and target in all_names and target not in (*earlier, *_SANDBOX_VARIABLES) and not escape:
            raise node.error(f"env.{name} uses {target}, which is set further down. Move {target} above it.")
        # As in a shell, `LIST: first:$LIST` extends what the sandbox has.
        is_sandboxes = target in _SANDBOX_VARIABLES or (bare == name and match[0] != written)
        if bare and target not in earlier and not is_sandboxes:
            # Passwords and hashes hold dollar signs, so this is text. Capitals suggest that a variable was meant.
            if bare.isupper() and not escape:
                remedy = f"To read your own variable, write ${{{bare}}}, or ${{{bare}:-}} if it may be unset"
                context.diagnostics.warn(node, f"a $ in env.{name} is kept as text. {remedy}")
            continue
        if match.start() > position:
            yield ValuePart(kind="text", text=written[position : match.start()])
        position = match.end()
        if escape:
            yield ValuePart(kind="text", text=match[0][1:])
        elif target in earlier:
            yield from earlier[target]
        elif is_sandboxes:
            yield ValuePart(kind="sandbox", text=target)
        else:
            yield ValuePart(kind="operator", text=target, default=default)
    if position < len(written):
        yield ValuePart(kind="text", text=written[position:])


ProjectVariables = Annotated[_Variables, FromNode(_read_env, "mapping")]
Services = Annotated[tuple[Service, ...], FromNode(_read_services, "mapping", {".NAME": ServiceEntry})]
