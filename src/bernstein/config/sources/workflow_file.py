"""The model of a workflow file, as it is written. `workflow.py` turns it into tasks."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, SectionError, YamlModel
from bernstein.config.reading.nodes import as_text
from bernstein.config.reading.schema import FromNode
from bernstein.config.reading.types import Identifier, Stripped
from bernstein.config.reading.unknown_keys import UnknownKeys
from bernstein.text.display import one_line

GOAL_PLACEHOLDER = "{goal}"
MAX_COMMAND_BYTES = 100_000
"""Linux accepts no single argument that is much longer."""
MAX_DESCRIPTION_CHARS = 512
SLUG = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
SLUG_RULE = 'Use up to 64 lower-case letters, digits, "-" and "_", starting with a letter or a digit.'
_VERSION = re.compile(r"[0-9]+\.[0-9]+(\.[0-9]+)?(-[0-9A-Za-z.+_-]+)?")


def _slug_of(owner: str) -> AfterValidator:
    def check(written: str, info: ValidationInfo) -> str:
        slug = written.strip()
        if not SLUG.fullmatch(slug):
            raise ValueError(f'"{one_line(slug)}" cannot be the {info.field_name} of {owner}. {SLUG_RULE}')
        return slug

    return AfterValidator(check)


def _read_shell_command(node: Node, key: str, context: ReadContext) -> str:
    command = as_text(node, key)
    if len(command.encode()) > MAX_COMMAND_BYTES:
        raise node.error(f"{key} is over the limit of {MAX_COMMAND_BYTES} bytes. Put it in a script, and call that.")
    if GOAL_PLACEHOLDER in command:
        context.diagnostics.warn(node, f"{GOAL_PLACEHOLDER} is filled in only in prompts, and not in {key}")
    return command


_ShellCommand = Annotated[str, FromNode(_read_shell_command, "text")]


class LoopSection(YamlModel):
    """Repeats a node until a command passes."""

    unknown_keys = UnknownKeys.REFUSE

    until: _ShellCommand = Field(
        description="The command that ends the loop by exiting 0.",
        examples=["`until:`, with a command that exits 0 when the work is done"],
    )
    max_iterations: int = Field(10, ge=1, le=1000, description="The most times that the node runs.")


class NodeEntry(YamlModel):
    """One node of a workflow. It has a `command`, or else an `agent` and a `prompt`."""

    subject = "this node"
    unknown_keys = UnknownKeys.REFUSE

    id: Annotated[Identifier, _slug_of("this node")] = Field(description="The task's id.", examples=["`id: my-id`"])
    command: _ShellCommand | None = Field(None, description="A shell command that runs in place of an agent.")
    agent: str | None = Field(None, description="The agent's role.")
    prompt: str | None = Field(None, description="What the agent is told to do.")
    interactive: bool = Field(False, description="Refused if it is true.")
    loop: LoopSection | None = Field(None, description="Repeats the node until a command passes.")
    timeout_seconds: int = Field(1800, ge=1, le=86400, description="Seconds for the agent or the command.")
    fresh_context: bool = Field(False, description="Whether the agent is told nothing of earlier results.")
    depends_on: tuple[Stripped, ...] = Field((), description="The ids of the nodes that must finish first.")

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.interactive:
            raise self.source.values["interactive"].error(
                f'node "{self.id}" is interactive, and nothing can ask a person from inside a sandbox. '
                "Remove that line. To read each change before it lands, run with --approval review."
            )
        self.check_unknown_keys()
        if (self.command is None) == (self.agent is None):
            raise ValueError(f'node "{self.id}" needs exactly one of `command` and `agent`.')
        if self.agent and self.prompt is None:
            raise ValueError(f'node "{self.id}" has an agent and no prompt. Add `prompt:`.')
        if self.command and self.prompt:
            raise ValueError(f'node "{self.id}" is a command, which takes no prompt. Remove one of the two.')
        if self.command and self.fresh_context:
            node = self.source.values["fresh_context"]
            self.source.context.diagnostics.warn(node, "fresh_context has no effect on a command")
        return self


class WorkflowFile(YamlModel):
    """A whole workflow."""

    subject = "the workflow"
    unknown_keys = UnknownKeys.REFUSE

    name: Annotated[Identifier, _slug_of("the workflow")] = Field(
        description="The workflow's name.", examples=["`name: my-name`"]
    )
    description: Stripped = Field(
        description="What the workflow does.", examples=["`description:`, with a line on what it does"]
    )
    version: Identifier = Field("1.0.0", description="The workflow's own version.")
    nodes: tuple[NodeEntry, ...] = Field(
        description="The nodes, each of which becomes a task.",
        examples=["`nodes:`, each with an `id` and a `command` or an `agent`"],
    )

    @field_validator("description")
    @classmethod
    def _check_length(cls, description: str) -> str:
        if len(description) > MAX_DESCRIPTION_CHARS:
            raise SectionError(f"the description is over the limit of {MAX_DESCRIPTION_CHARS} characters. Shorten it.")
        return description

    @field_validator("version")
    @classmethod
    def _check_version(cls, written: str) -> str:
        version = written.strip()
        if not _VERSION.fullmatch(version):
            raise ValueError(f'version is "{one_line(version)}". Write one such as 1.0, 1.0.0 or 1.0.0-beta.')
        return version
