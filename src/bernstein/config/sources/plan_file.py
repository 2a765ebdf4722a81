"""The model of a plan file, as it is written. `plan.py` turns it into a graph of tasks."""

from typing import Annotated, Literal, NoReturn, Self

from pydantic import AfterValidator, AliasChoices, Field, model_validator

from bernstein.config.common_keys import SharedKeys, checked_name
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, YamlModel
from bernstein.config.reading.nodes import as_text
from bernstein.config.reading.schema import Called, FromNode
from bernstein.config.reading.types import Paths, RawNode
from bernstein.config.sections.commit import CommitTicket
from bernstein.config.sources.completion_signals import SignalEntry
from bernstein.config.sources.task_keys import TaskKeys
from bernstein.evidence.records.spec import Origin
from bernstein.text.display import one_line


def _read_step_id(node: Node, subject: str, context: ReadContext) -> str:
    return checked_name(node, "a step's id", as_text(node, subject).strip())


def _refuse_loose_steps(node: Node, subject: str, context: ReadContext) -> NoReturn:
    raise node.error("steps belong to a stage. Put them under `stages:`, in an entry with a `name` and `steps`.")


def _refuse_setting(node: Node, subject: str, context: ReadContext) -> NoReturn:
    raise node.error(f"{subject} is not a key of a plan. Move it to bernstein.yaml.")


_Origins = tuple[Annotated[Origin, Called("origin")], ...]
_OneLine = Annotated[str, AfterValidator(one_line)]
_OnlyInSettings = Annotated[None, FromNode(_refuse_setting), Field(description="Refused: it belongs in the settings.")]
_OTHER_REPOSITORY = "Another repository. A dry run accepts it, and a real run refuses it."


class PlanStep(TaskKeys):
    """One step, which becomes one task."""

    subject = "this step"

    id: Annotated[str | None, FromNode(_read_step_id)] = Field(None, description="The task's id.")
    title: str = Field("", description="The commit's subject. By default, the description's first line.")
    goal: str = Field("", description="The original Bernstein's word for the title.")
    description: str = Field("", description="What the agent is told to do. By default, the title.")
    role: str = Field("backend", description="Chooses a part of the prompt, and an entry of `role_model_policy`.")
    priority: int = Field(2, ge=1, le=5, description="Under `--land ready`, 1 starts first and 5 last.")
    scope: Literal["small", "medium", "large"] = Field("medium", description="Helps to choose the model.")
    complexity: Literal["low", "medium", "high"] = Field("medium", description="Helps to choose the model.")
    files: Paths = Field(
        (), validation_alias=AliasChoices("files", "owned_files"), description="The paths that the step owns."
    )
    completion_signals: tuple[SignalEntry, ...] = Field((), description="Checks that this step's work must pass.")
    origin: _Origins = Field((), description="Where the step's text came from, if it is untrusted.")
    depends_on: tuple[RawNode, ...] = Field((), description="Ids or titles of steps, or names of stages.")
    repo: tuple[RawNode, ...] = Field((), description=_OTHER_REPOSITORY)
    depends_on_repo: tuple[RawNode, ...] = Field((), description=_OTHER_REPOSITORY)

    @model_validator(mode="after")
    def _require_text(self) -> Self:
        if not (self.description or self.goal or self.title):
            raise self.source.missing("title", "`title:` or `description:`")
        return self

    @property
    def full_description(self) -> str:
        """The description, after the `goal` if a `title` has taken the goal's place and it would be lost."""
        description = self.description or self.goal or self.title
        if self.title and self.goal not in description:
            return f"{self.goal}\n\n{description}"
        return description


class PlanStage(YamlModel):
    """One stage, whose steps run in parallel."""

    subject = "this stage"

    name: _OneLine = Field(description="The name that `depends_on` uses.", examples=["`name: build`"])
    description: str = Field("", description="Added to the description of each of the stage's steps.")
    steps: tuple[PlanStep, ...] = Field((), description="The stage's steps.")
    depends_on: tuple[RawNode, ...] = Field((), description="Stages whose steps must all land first.")
    repo: tuple[RawNode, ...] = Field((), description=_OTHER_REPOSITORY)


class PlanFile(SharedKeys):
    """A whole plan."""

    subject = "the plan"

    steps: Annotated[None, FromNode(_refuse_loose_steps)] = Field(None, description="Refused: steps belong to a stage.")
    quality_gates: _OnlyInSettings = None
    agents: _OnlyInSettings = None
    prices: _OnlyInSettings = None
    max_retries: _OnlyInSettings = None
    task_timeout_s: _OnlyInSettings = None
    max_cost_per_agent: _OnlyInSettings = None
    merge: _OnlyInSettings = None
    commit: _OnlyInSettings = None

    name: _OneLine = Field("plan", description="The run's name.")
    description: str = Field(
        "", validation_alias=AliasChoices("description", "goal"), description="Goes into every prompt."
    )
    stages: tuple[PlanStage, ...] = Field((), description="The stages, in the order of landing.")
    commit_ticket: CommitTicket = Field("", description="The ticket of each step that names none.")
    confirmed: bool = Field(True, description="With `false`, a model wrote the plan and no person has confirmed it.")
    origin: _Origins = Field((), description="Where the plan's text came from, if it is untrusted.")
    version: RawNode | None = Field(None, description="The format's version, which is 1.")
    repos: tuple[RawNode, ...] = Field((), description=_OTHER_REPOSITORY)

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        diagnostics = self.source.context.diagnostics
        first_lines: dict[str, int] = {}
        for stage in self.stages:
            node = stage.source.node
            if stage.name in first_lines:
                line = first_lines[stage.name]
                raise node.error(f'there is already a stage "{stage.name}", on line {line}. Rename one.')
            first_lines[stage.name] = node.line
            if not stage.steps:
                diagnostics.warn(node, f'stage "{stage.name}" has no steps')
        if not any(stage.steps for stage in self.stages):
            key = "steps" if self.stages else "stages"
            raise self.source.missing(key, "`stages:`, each with a `name` and a list of `steps`")
        if self.version and self.version.value not in ("1", "1.0", "1.0.0"):
            diagnostics.ignore("version", self.version)
        return self

    @property
    def other_repository(self) -> Node | None:
        """The first place where the plan names another repository."""
        nodes = list(self.repos)
        for stage in self.stages:
            nodes += [node for step in stage.steps for node in (*step.repo, *step.depends_on_repo)]
            nodes += stage.repo
        return next(iter(nodes), None)
