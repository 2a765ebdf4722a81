"""Reads a workflow, and turns its nodes into the tasks of a plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

from bernstein.config.common_keys import SharedKeys
from bernstein.config.reading import document
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, read_model
from bernstein.config.reading.nodes import as_mapping
from bernstein.config.sources.front_matter import pasted_keys
from bernstein.config.sources.goals import checked_goal
from bernstein.config.sources.graph import refuse_cycle
from bernstein.config.sources.plan import MAX_TASKS, Plan
from bernstein.config.sources.workflow_file import GOAL_PLACEHOLDER, NodeEntry, WorkflowFile
from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import Check, Task, WorkflowNode
from bernstein.system.text import read_text
from bernstein.text.display import one_line, suggestion

MAX_PROMPTS_CHARS = 16 * 2**20


@dataclass(frozen=True)
class WorkflowStep:
    """One node of a workflow. It has a `command`, or else an `agent` and a `prompt`."""

    id: str
    depends_on: tuple[str, ...]
    command: str | None
    agent: str | None
    prompt: str | None
    until: str | None
    """The command that ends the node's loop, if it has one."""
    options: WorkflowNode


@dataclass(frozen=True)
class Workflow:
    """A workflow that has been read and checked."""

    name: str
    description: str
    version: str
    steps: tuple[WorkflowStep, ...]
    """In landing order: by depth in the graph, and then by id."""
    path: Path
    text: str
    warnings: tuple[str, ...]

    @property
    def needs_goal(self) -> bool:
        """Whether any prompt has a place for the goal."""
        return any(GOAL_PLACEHOLDER in (step.prompt or "") for step in self.steps)


def read_workflow(path: Path, name: str) -> Workflow:
    """Read a workflow file, which messages call `name`.

    Raises:
        UsageError: The first thing that is wrong, with its file, line and remedy.
    """
    diagnostics = Diagnostics()
    text = read_text(path, name, document.MAX_BYTES, diagnostics.notes)
    content = document.parse(text, name)
    if stages := as_mapping(content, WorkflowFile.subject).get("stages"):
        raise stages.error("this is a plan, not a workflow. Run it with: bernstein run FILE")
    file = read_model(WorkflowFile, content, ReadContext(diagnostics))
    if len(file.nodes) > MAX_TASKS:
        problem = f"the workflow has more than the limit of {MAX_TASKS} nodes. Split it."
        raise file.nodes[MAX_TASKS].source.node.error(problem)
    steps = tuple(map(_build_step, _in_landing_order(file.nodes)))
    return Workflow(file.name, file.description, file.version, steps, path, text, tuple(diagnostics.notes))


def _build_step(entry: NodeEntry) -> WorkflowStep:
    return WorkflowStep(
        id=entry.id,
        depends_on=tuple(dict.fromkeys(entry.depends_on)),
        command=entry.command,
        agent=one_line(entry.agent, 64).lower() if entry.agent else None,
        prompt=entry.prompt,
        until=entry.loop.until if entry.loop else None,
        options=WorkflowNode(
            command=entry.command is not None,
            timeout_s=entry.timeout_seconds,
            fresh_context=entry.fresh_context,
            max_iterations=entry.loop.max_iterations if entry.loop else None,
        ),
    )


def _in_landing_order(entries: Sequence[NodeEntry]) -> list[NodeEntry]:
    """Check the nodes' ids and dependencies, and sort the nodes by depth in the graph and then by id."""
    nodes: dict[str, Node] = {}
    for entry in entries:
        if earlier := nodes.get(entry.id):
            raise entry.source.node.error(f'the id "{entry.id}" is already used on line {earlier.line}. Rename one.')
        nodes[entry.id] = entry.source.node
    for entry in entries:
        for dependency in entry.depends_on:
            if dependency not in nodes:
                problem = f'node "{entry.id}" depends on "{one_line(dependency)}", which does not exist.'
                raise entry.source.node.error(f"{problem} {suggestion(dependency, nodes)}")
    edges = {entry.id: entry.depends_on for entry in entries}
    refuse_cycle(edges, nodes, "nodes")
    depth: dict[str, int] = {}
    for node_id in TopologicalSorter(edges).static_order():
        depth[node_id] = max((depth[dependency] + 1 for dependency in edges[node_id]), default=0)
    return sorted(entries, key=lambda entry: (depth[entry.id], entry.id))


@dataclass(frozen=True)
class WorkflowRun:
    """A workflow, and the goal that it is run for."""

    workflow: Workflow
    goal: str | None
    """None if no goal was given, and empty if the user said that there is none."""

    def plan(self, diagnostics: Diagnostics, *, preview: bool) -> Plan:
        """Return the plan, with the goal filled into the prompts. For a `preview`, a missing goal is only a warning."""
        workflow = self.workflow
        goal = checked_goal(self.goal) if self.goal else ""
        diagnostics.notes += workflow.warnings
        pasted = pasted_keys(goal)
        for key in pasted.restricting:
            diagnostics.ignored.setdefault(key, "the goal")
        if pasted.review:
            diagnostics.ignored.setdefault("require_review", "the goal")
        self._check_goal_fits(goal, diagnostics, preview=preview)
        texts = tuple(step.command or (step.prompt or "").replace(GOAL_PLACEHOLDER, goal) for step in workflow.steps)
        tasks = tuple(
            Task(
                id=step.id,
                title=f"{step.id}: {one_line(goal, 60)}" if goal and step.agent else f"{workflow.name}: {step.id}",
                description=sha256(description.encode()),
                stage=workflow.name,
                role=step.agent or "command",
                depends_on=step.depends_on,
                signals=(Check(name="signal-until", kind="until", target=step.until),) if step.until else (),
                changes="optional",
                needs_approval=pasted.approval or pasted_keys(step.prompt or "").approval,
                node=step.options,
            )
            for step, description in zip(workflow.steps, texts, strict=True)
        )
        description = workflow.description
        if goal and not workflow.needs_goal:
            # No prompt has a place for the goal, so every agent is told it with the description.
            description += f"\n\nThe goal of this run: {goal}"
        # A run's name cannot be erased, so it holds no more of the goal than the titles, which become commit subjects.
        goal_is_in_titles = goal and any(step.agent for step in workflow.steps)
        name = f"{workflow.name}: {one_line(goal, 60)}" if goal_is_in_titles else workflow.name
        return Plan(name, description, SharedKeys.defaults(), tasks, texts, None)

    def _check_goal_fits(self, goal: str, diagnostics: Diagnostics, *, preview: bool) -> None:
        """Check that a goal is given if the prompts need one, and that it does not make them too long."""
        workflow = self.workflow
        if self.goal is None and workflow.needs_goal:
            remedy = 'Give it with -g "TEXT", or with -g "" for none'
            problem = f"the prompts of {workflow.name} hold {GOAL_PLACEHOLDER}. {remedy}"
            if not preview:
                raise UsageError(f"{problem}.")
            diagnostics.notes.append(problem)
        if goal and all(step.command for step in workflow.steps):
            diagnostics.notes.append(f"{workflow.name} has only commands, which are never given the goal")
        prompts = [step.prompt for step in workflow.steps if step.prompt]
        if sum(len(prompt) + prompt.count(GOAL_PLACEHOLDER) * len(goal) for prompt in prompts) > MAX_PROMPTS_CHARS:
            raise UsageError(
                f"with the goal filled in, the prompts are over {MAX_PROMPTS_CHARS} characters. Shorten it."
            )
