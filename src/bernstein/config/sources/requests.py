"""The request bodies that the task server, MCP and workers accept, and the task that a posted body becomes."""

import json
from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, field_validator, model_validator

from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, YamlModel, read_model
from bernstein.config.reading.types import Paths, parse_model_name
from bernstein.config.sources.completion_signals import SIGNAL_TYPES, SignalEntry, build_signals
from bernstein.config.sources.front_matter import pasted_keys
from bernstein.config.sources.task_keys import TaskKeys
from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.commands import PostedTask
from bernstein.evidence.records.spec import Origin, Task
from bernstein.text.credentials import find_credentials
from bernstein.text.display import one_line

MAX_BODY_BYTES = 4 * 2**20
MAX_BATCH = 100
MAX_RECORD_BYTES = 300_000
"""The limit on what one request puts into the log itself, which is everything but its descriptions and metadata."""
MAX_DETAILS_BYTES = 100_000
MAX_DEPTH = 32
_POSTED_AS = {
    "require_human_approval": "approval_required",
    "require_review": "completion_signals",
    "janitor_signals": "completion_signals",
    "affected_paths": "owned_files",
}
"""The keys of a ticket file that a posted task has under another name."""
_RESTRICTIONS = (
    "approval_required", "completion_signals", "deadline", "depends_on", "origins", "owned_files", "read_only",
    *_POSTED_AS,
)  # fmt: skip


def _check_storable(text: str) -> str:
    """Refuse text that cannot be stored as UTF-8 or passed to a program."""
    if "\0" in text or text != text.encode(errors="replace").decode():
        raise ValueError("it holds a NUL or half of a surrogate pair. Remove that")
    return text


def _check_not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty. Write some text")
    return text


def _normalise_role(text: str) -> str:
    return one_line(text, 64).lower() or "auto"


def _check_model_name(text: str) -> str | None:
    try:
        return parse_model_name(text)
    except ValueError as error:
        # The server's message goes on after this one.
        raise ValueError(str(error).removesuffix(".")) from None


Name = Annotated[str, Field(max_length=200), AfterValidator(_check_storable)]
Line = Annotated[str, Field(max_length=4096), AfterValidator(_check_storable)]
Text = Annotated[str, Field(max_length=100_000), AfterValidator(_check_storable)]
NonBlankText = Annotated[
    str, Field(min_length=1, max_length=100_000), AfterValidator(_check_storable), AfterValidator(_check_not_blank)
]
Role = Annotated[Name, AfterValidator(_normalise_role)]
ModelName = Annotated[Name, AfterValidator(_check_model_name)]
Priority = Annotated[int, Field(ge=1, le=5)]
Scope = Literal["small", "medium", "large"]
Complexity = Literal["low", "medium", "high"]


# These classes' names and docstrings are published in the OpenAPI document and in the schemas of MCP tools.
class Body(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class _TaskBody(Body):
    """A body that creates or changes tasks."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_lost_restrictions(cls, data: Any) -> Any:
        """Refuse a restricting key that this body has no field for, and so would drop."""
        for key in _RESTRICTIONS if isinstance(data, dict) else ():
            if data.get(key) and key not in cls.model_fields:
                field = _POSTED_AS.get(key, key)
                raise ValueError(f'"{key}" would have no effect here. Set {field} on a task in POST /tasks')
        return data


class Signal(Body):
    """A check that the task's work must pass."""

    type: str = Field(json_schema_extra={"enum": list(SIGNAL_TYPES)}, max_length=40)
    value: Line = ""
    path: Line = ""
    command: Line = ""
    contains: Line = ""


class NewSubtask(_TaskBody):
    """A task that belongs to another. A field that is left out takes the parent's value."""

    parent_task_id: Name
    title: Annotated[
        str, Field(min_length=1, max_length=500), AfterValidator(_check_storable), AfterValidator(_check_not_blank)
    ]
    description: Text
    role: Role = "auto"
    priority: Priority | None = None
    scope: Scope | None = None
    complexity: Complexity | None = None
    estimated_minutes: int | None = Field(None, ge=0, le=10**6)
    depends_on: list[Name] = Field([], max_length=100)
    owned_files: list[Line] = Field([], max_length=100)


class NewTask(NewSubtask):
    """A new task. An unknown key has no effect, and is refused if it seems meant to restrict the task."""

    model_config = ConfigDict(extra="allow")

    parent_task_id: Name | None = None  # type: ignore[assignment]
    completion_signals: list[Signal] = Field([], max_length=100)
    model: ModelName | None = None
    cli: Name | None = None
    approval_required: bool = False
    read_only: bool | None = None
    origins: list[Origin] = Field([], max_length=4, description="Where its text came from, if not from you.")
    deadline: float | None = Field(None, gt=0, lt=2**40, description="It fails unless it has landed by then.")
    max_retries: int | None = Field(None, ge=0, le=100)
    repo: Literal["", "."] | None = Field(None, description="A server works on one repository.")
    task_type: Literal["standard", "upgrade_proposal", "fix", "research"] = "standard"
    effort: Name | None = None
    risk_level: Name = "low"
    eu_ai_act_risk: Name = "minimal"
    tenant_id: Name = "default"
    cell_id: Name | None = None
    parent_session_id: Name | None = None
    metadata: dict[str, JsonValue] = {}

    @field_validator("metadata")
    @classmethod
    def _check_metadata_size(cls, value: dict[str, JsonValue]) -> dict[str, JsonValue]:
        values_at_depth: list[Any] = [value]
        for _ in range(MAX_DEPTH):
            groups = (
                item.values() if isinstance(item, dict) else item
                for item in values_at_depth
                if isinstance(item, dict | list)
            )
            values_at_depth = [inner for group in groups for inner in group]
        if (
            values_at_depth
            or len(_check_storable(json.dumps(value, allow_nan=False, ensure_ascii=False))) > MAX_DETAILS_BYTES
        ):
            raise ValueError(f"it is over the limit of {MAX_DETAILS_BYTES} characters or {MAX_DEPTH} levels")
        return value


class Batch(_TaskBody):
    """Several new tasks that are posted together."""

    tasks: list[NewTask] = Field(min_length=1, max_length=MAX_BATCH)


class Result(Body):
    """A worker's report that its task is complete."""

    result_summary: NonBlankText


class Reason(Body):
    """The reason for a command, such as a cancellation."""

    reason: Text = ""


class Report(Body):
    """A worker's report of its progress."""

    message: Text = ""
    percent: int | None = Field(None, ge=0, le=100)


class Amendment(_TaskBody):
    """Changes to a task that has not started."""

    role: Role | None = None
    priority: Priority | None = None
    model: ModelName | None = None


class Verdict(Body):
    """A reviewer's approval or rejection of a change."""

    patch_sha256: str = Field(default="", pattern=r"^[0-9a-fA-F]{0,64}$", description="Of the change that you read.")
    reason: Line = ""
    signature: Annotated[str, Field(max_length=20_000), AfterValidator(_check_storable)] = ""


class Message(Body):
    """A message for the bulletin board."""

    content: NonBlankText
    agent_id: Name = ""
    type: Name = "status"
    cell_id: Name | None = None


ECHOED_FIELDS = (
    "estimated_minutes", "task_type", "effort", "risk_level", "eu_ai_act_risk", "tenant_id", "cell_id",
    "parent_session_id", "metadata", "repo",
)  # fmt: skip
"""The fields that Bernstein does not act on, and only stores so that they can be returned to the caller."""


class _PostedKeys(TaskKeys):
    """The fields of a posted task that follow the same rules as in a plan."""

    subject = "a posted task"

    owned_files: Paths = ()
    completion_signals: tuple[SignalEntry, ...] = ()


def _as_node(value: Any) -> Node:
    """Return JSON data as YAML nodes with no file or line, so that it can be read by the rules of a plan."""
    if isinstance(value, dict):
        return Node("", 0, {key: _as_node(inner) for key, inner in value.items()})
    if isinstance(value, list):
        return Node("", 0, [_as_node(inner) for inner in value])
    return Node("", 0, None if value in (None, "") else str(value))


def fingerprint(body: NewTask) -> str:
    """Return the digest by which a repeated request is recognised.

    It leaves out the origins, because a subtask also gets those of its parent.
    """
    return sha256(json.dumps(body.model_dump(exclude={"origins", *(body.model_extra or ())}), sort_keys=True).encode())


def build_posted_task(
    body: NewTask, task_id: str, agents: Collection[str], project_folder: str = "", *, vouched: bool
) -> tuple[PostedTask, list[bytes]]:
    """Return the record of a posted task, and the texts that it names by digest.

    The ids in `depends_on` are copied as they were sent. The caller checks that those tasks exist.

    Raises:
        UsageError: The body breaks a rule for tasks, or holds a credential.
    """
    task_fields = body.model_dump(include={"completion_signals", "owned_files", "cli", "model", "read_only"})
    unknown = {key: "set" for key, value in (body.model_extra or {}).items() if value}
    role = "backend" if body.role == "auto" else body.role
    texts = [body.description.encode(), json.dumps(body.model_dump(include=set(ECHOED_FIELDS))).encode()]
    pasted = pasted_keys("\n".join([body.title, body.description, json.dumps(body.metadata, indent=1)]))
    try:
        pasted.refuse_restrictions("its text", "Send that in the task's own fields, or save it as a ticket file.")
        # A model with no fields refuses those unknown keys that look like restrictions.
        read_model(YamlModel, _as_node(unknown), ReadContext(), _PostedKeys.subject)
        keys = read_model(
            _PostedKeys, _as_node(task_fields), ReadContext(agent_names=agents, project_folder=project_folder)
        )
        task = Task(
            id=task_id,
            title=one_line(body.title, 500),
            description=sha256(texts[0]),
            role=role,
            priority=body.priority or 2,
            scope=body.scope or "medium",
            complexity=body.complexity or "medium",
            depends_on=tuple(dict.fromkeys(body.depends_on)),
            files=keys.owned_files,
            signals=build_signals(keys.completion_signals, require_review=pasted.review),
            choice=keys.choice,
            changes=keys.changes_expected("analyst" if body.task_type == "research" else role),
            vouched=vouched,
            needs_approval=body.approval_required or pasted.approval,
            origins=tuple(sorted(set(body.origins))),
        )
    except UsageError as error:
        raise UsageError(str(error).removeprefix(":0: ")) from error
    if find_credentials(task.canonical()):
        raise UsageError("its title or its fields hold a credential, and the log keeps those. Take it out.")
    post = PostedTask(
        task=task,
        details=sha256(texts[1]),
        fingerprint=fingerprint(body),
        parent=body.parent_task_id,
        max_retries=body.max_retries,
        deadline=None if body.deadline is None else int(body.deadline),
    )
    return post, texts
