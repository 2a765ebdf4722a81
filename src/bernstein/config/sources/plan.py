"""Turns a plan file's stages and steps into a graph of tasks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import NamedTuple

from bernstein.config.common_keys import SharedKeys
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, Source, read_model
from bernstein.config.reading.nodes import as_text
from bernstein.config.sources.completion_signals import build_signals
from bernstein.config.sources.front_matter import PastedKeys, pasted_keys
from bernstein.config.sources.graph import in_landing_order, refuse_cycle
from bernstein.config.sources.plan_file import PlanFile, PlanStage, PlanStep
from bernstein.crypto.canonical import sha256
from bernstein.evidence.records.spec import Origin, Task
from bernstein.text.display import one_line, suggestion

MAX_TASKS = 5000
MAX_EDGES = 1_000_000
MAX_DESCRIPTIONS_CHARS = 64 * 2**20
"""The limit for all steps together, each counted with its stage's description."""


@dataclass(frozen=True)
class Plan:
    """The tasks of a run, from a plan file or from any other source of tasks."""

    name: str
    description: str
    shared: SharedKeys
    """The keys that the settings also have."""
    tasks: tuple[Task, ...]
    """In landing order."""
    descriptions: tuple[str, ...]
    """The texts that the tasks name by digest."""
    other_repository: Node | None
    """Where the plan first names another repository, which a real run refuses."""
    commit_ticket: str = ""


class _UnlinkedTask(NamedTuple):
    """A step's task, before its dependencies are resolved."""

    step: PlanStep
    task: Task
    description: str


def read_plan(node: Node, agents: Collection[str], diagnostics: Diagnostics, project_folder: str = "") -> Plan:
    """Read a plan file's content. `agents` are the names that its `cli` keys may use.

    Raises:
        UsageError: The first thing that is wrong, with its file, line and remedy.
    """
    file = read_model(PlanFile, node, ReadContext(diagnostics, agents, project_folder=project_folder))
    unlinked = _build_tasks(file)
    return Plan(
        name=file.name,
        description=file.description,
        shared=file,
        tasks=in_landing_order(_link_dependencies(file.stages, unlinked)),
        descriptions=tuple(entry.description for entry in unlinked),
        other_repository=file.other_repository,
        commit_ticket=file.commit_ticket,
    )


def with_origins(plan: str, origins: Collection[Origin]) -> str:
    """Return a plan's text with its untrusted origins added, so that saving the plan does not make it trusted."""
    return f"origin: [{', '.join(sorted(origins))}]\n{plan}" if origins else plan


def _build_tasks(file: PlanFile) -> list[_UnlinkedTask]:
    pasted_in_plan = _find_pasted_keys(file.description, file.source)
    unlinked: list[_UnlinkedTask] = []
    total_chars = 0
    for stage_number, stage in enumerate(file.stages):
        stage_text = stage.description.strip()
        pasted_in_stage = _find_pasted_keys(stage_text, stage.source)
        stage_section = f"\n\n## This task's stage: {stage.name}\n\n{stage_text}" if stage_text else ""
        for step_number, step in enumerate(stage.steps):
            description = step.full_description + stage_section
            total_chars += len(description)
            if total_chars > MAX_DESCRIPTIONS_CHARS:
                limit = f"the limit of {MAX_DESCRIPTIONS_CHARS} characters"
                raise step.source.node.error(
                    f"the descriptions of the steps and their stages are over {limit}. Shorten them."
                )
            if len(unlinked) == MAX_TASKS:
                raise step.source.node.error(f"the plan has more than the limit of {MAX_TASKS} steps. Split it.")
            pasted = (pasted_in_plan, pasted_in_stage, _find_pasted_keys(step.full_description, step.source))
            role = one_line(step.role, 64).lower()
            task = Task(
                id=step.id or f"plan-{stage_number}-{step_number}",
                title=one_line(step.title or step.goal or step.description.strip().partition("\n")[0]),
                description=sha256(description.encode()),
                stage=stage.name,
                role=role,
                priority=step.priority,
                scope=step.scope,
                complexity=step.complexity,
                files=step.files,
                signals=build_signals(
                    step.completion_signals, require_review=step.require_review or any(keys.review for keys in pasted)
                ),
                needs_approval=step.require_human_approval or any(keys.approval for keys in pasted),
                choice=step.choice,
                changes=step.changes_expected(role),
                vouched=file.confirmed,
                origins=tuple(sorted({*file.origin, *step.origin})),
                commit_type=step.commit_type,
                commit_ticket=step.commit_ticket,
            )
            unlinked.append(_UnlinkedTask(step, task, description))
    return unlinked


def _find_pasted_keys(description: str, source: Source) -> PastedKeys:
    """Find keys that are inside a description, as they are if indented too far, and warn of those that are lost."""
    pasted = pasted_keys(description)
    for key in pasted.restricting:
        source.context.diagnostics.ignore(f"{key} inside a description", source.node)
    return pasted


def _resolve_dependency(node: Node, dependent: str, names: Collection[str]) -> str:
    """Return which of the names a `depends_on` entry means. Letter case is ignored if that leaves only one."""
    written = one_line(as_text(node, "depends_on"))
    matches = [written] if written in names else [name for name in names if name.casefold() == written.casefold()]
    if len(matches) != 1:
        raise node.error(f'{dependent} depends on "{written}", which does not exist. {suggestion(written, names)}')
    return matches[0]


def _stage_dependencies(stages: Sequence[PlanStage]) -> dict[str, list[str]]:
    """Return the names of the stages that each stage depends on."""
    nodes = {stage.name: (stage.depends_on or [stage.source.node])[0] for stage in stages}
    edges = {
        stage.name: [_resolve_dependency(node, f'stage "{stage.name}"', nodes) for node in stage.depends_on]
        for stage in stages
    }
    refuse_cycle(edges, nodes, "stages")
    return edges


def _task_ids_by_stage(stage_edges: Mapping[str, list[str]], tasks: Sequence[Task]) -> dict[str, list[str]]:
    """Return the tasks that a dependency on each stage stands for.

    An empty stage stands for the tasks that it depends on. Otherwise it would cut the order without a word.
    """
    task_ids: dict[str, list[str]] = {name: [] for name in stage_edges}
    for task in tasks:
        task_ids[task.stage].append(task.id)
    for name in TopologicalSorter(stage_edges).static_order():
        if not task_ids[name]:
            task_ids[name] = list(dict.fromkeys(task_id for other in stage_edges[name] for task_id in task_ids[other]))
    return task_ids


def _link_dependencies(stages: Sequence[PlanStage], unlinked: Sequence[_UnlinkedTask]) -> list[Task]:
    """Make each task depend on the steps of the stages that its stage depends on, and on those that its step names."""
    nodes: dict[str, Node] = {}
    by_title: dict[str, list[str]] = {}
    for entry in unlinked:
        node = entry.step.source.node
        if earlier := nodes.get(entry.task.id):
            raise node.error(f'the id "{entry.task.id}" is already used on line {earlier.line}. Rename one.')
        nodes[entry.task.id] = node
        by_title.setdefault(entry.task.title, []).append(entry.task.id)
    stage_edges = _stage_dependencies(stages)
    by_stage = _task_ids_by_stage(stage_edges, [entry.task for entry in unlinked])
    # A task's id outranks a title, and a title outranks a stage's name.
    by_name = by_stage | by_title | {task_id: [task_id] for task_id in nodes}
    edges: dict[str, list[str]] = {}
    edge_count = 0
    for entry in unlinked:
        task = entry.task
        dependencies = [task_id for stage in stage_edges[task.stage] for task_id in by_stage[stage]]
        for node in entry.step.depends_on:
            dependencies += by_name[_resolve_dependency(node, f'step "{task.title}"', by_name)]
        edges[task.id] = list(dict.fromkeys(dependencies))
        edge_count += len(edges[task.id])
        if edge_count > MAX_EDGES:
            raise nodes[task.id].error(f"the plan has more than the limit of {MAX_EDGES} dependencies. Split it.")
    refuse_cycle(edges, nodes, "steps")
    return [entry.task.model_copy(update={"depends_on": tuple(edges[entry.task.id])}) for entry in unlinked]
