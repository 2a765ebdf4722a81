"""Reads a workflow's manifest, and turns its nodes into the tasks of a plan."""

import re
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

from bernstein.config import document
from bernstein.config.common_keys import Shared
from bernstein.config.document import Node
from bernstein.config.fields import Fields, Remarks, is_off, text
from bernstein.config.front_matter import pasted_keys
from bernstein.config.goals import checked_goal
from bernstein.config.graph import find_cycle
from bernstein.config.plan import MAX_TASKS, Plan
from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import Check, Task, WorkflowNode
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.system.text import read_text

GOAL = "{goal}"
MAX_COMMAND_BYTES = 100_000
"""Linux takes no argument much longer."""
MAX_PROMPTS_CHARS = 16 * 2**20
SLUG = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
SLUG_RULE = 'Use up to 64 lower-case letters, digits, "-" and "_", starting with a letter or a digit.'
_VERSION = re.compile(r"[0-9]+\.[0-9]+(\.[0-9]+)?(-[0-9A-Za-z.+_-]+)?")


@dataclass(frozen=True)
class Step:
    """One node. It has a `command`, or else an `agent` and a `prompt`."""

    id: str
    depends_on: tuple[str, ...]
    command: str | None
    agent: str | None
    prompt: str | None
    until: str | None
    options: WorkflowNode


@dataclass(frozen=True)
class Workflow:
    name: str
    description: str
    version: str
    steps: tuple[Step, ...]
    """In landing order: by layer, and within one by id."""
    path: Path
    text: str
    warnings: tuple[str, ...]

    @property
    def needs_goal(self) -> bool:
        return any(GOAL in (step.prompt or "") for step in self.steps)


def read_workflow(path: Path, name: str) -> Workflow:
    """`name` is the file's, for messages."""
    remarks = Remarks()
    source = read_text(path, name, document.MAX_BYTES, remarks.notes)
    fields = Fields(document.parse(source, name), "the workflow", remarks)
    if stray := fields.peek("stages"):
        raise stray.error("this is a plan, and no workflow. Run it with: bernstein run FILE")
    slug, description = _slug(fields, "name"), fields.text("description")
    if description is None:
        raise fields.missing("description", "`description:`, with a line on what it does")
    if len(description.strip()) > 512:
        raise fields.node.error("the description is over the limit of 512 characters. Shorten it.")
    version = fields.take("version") or Node(name, 1, "1.0.0")
    if not _VERSION.fullmatch(number := text(version, "version").strip()):
        raise version.error(f'version is "{one_line(number)}". Write one such as 1.0, 1.0.0 or 1.0.0-beta.')
    if not (items := fields.items("nodes")):
        raise fields.missing("nodes", "`nodes:`, each with an `id` and a `command` or an `agent`")
    if len(items) > MAX_TASKS:
        raise items[MAX_TASKS].error(f"the workflow has more than the limit of {MAX_TASKS} nodes. Split it.")
    fields.refuse_unknown()
    steps = _in_order([(_step(Fields(item, "this node", remarks)), item) for item in items])
    return Workflow(slug, description.strip(), number, steps, path, source, tuple(remarks.notes))


def _slug(fields: Fields, key: str) -> str:
    if (node := fields.take(key)) is None:
        raise fields.missing(key, f"`{key}: my-{key}`")
    if not SLUG.fullmatch(written := text(node, key).strip()):
        raise node.error(f'"{one_line(written)}" cannot be the {key} of {fields.what}. {SLUG_RULE}')
    return written


def _shell(fields: Fields, key: str) -> str | None:
    node, command = fields.peek(key), fields.text(key)
    if node and command and len(command.encode()) > MAX_COMMAND_BYTES:
        raise node.error(f"{key} is over the limit of {MAX_COMMAND_BYTES} bytes. Put it in a script, and call that.")
    if node and command and GOAL in command:
        fields.remarks.notes.append(f"{node.file}:{node.line}: {GOAL} is filled in only in prompts, and not in {key}")
    return command


def _step(fields: Fields) -> Step:
    name, here = _slug(fields, "id"), fields.node
    command, agent, prompt = _shell(fields, "command"), fields.text("agent"), fields.text("prompt")
    if (interactive := fields.peek("interactive")) and fields.flag("interactive"):
        raise interactive.error(
            f'node "{name}" is interactive, and nothing can ask a person from inside a sandbox. Remove that line. '
            "To read each change before it lands, run with --approval review."
        )
    fields.take("interactive")
    until, most = None, None
    if (written := fields.take("loop")) is not None:
        loop = Fields(written, "loop", fields.remarks)
        until, most = _shell(loop, "until"), loop.integer("max_iterations", 1, 1000) or 10
        if until is None:
            raise loop.missing("until", "`until:`, with a command that exits 0 when the work is done")
        loop.refuse_unknown()
    if command and (fresh := fields.peek("fresh_context")) and not is_off(fresh):
        fields.remarks.notes.append(f"{fresh.file}:{fresh.line}: fresh_context has no effect on a command")
    options = WorkflowNode(
        command=command is not None,
        timeout_s=fields.integer("timeout_seconds", 1, 86400) or 1800,
        fresh_context=bool(fields.flag("fresh_context")),
        max_iterations=most,
    )
    needs = tuple(dict.fromkeys(other.strip() for other in fields.texts("depends_on")))
    fields.refuse_unknown()
    if (command is None) == (agent is None):
        raise here.error(f'node "{name}" needs exactly one of `command` and `agent`.')
    if agent and prompt is None:
        raise here.error(f'node "{name}" has an agent and no prompt. Add `prompt:`.')
    if command and prompt:
        raise here.error(f'node "{name}" is a command, which takes no prompt. Remove one of the two.')
    return Step(name, needs, command, agent and one_line(agent, 64).lower(), prompt, until, options)


def _in_order(found: list[tuple[Step, Node]]) -> tuple[Step, ...]:
    steps: dict[str, Step] = {}
    places: dict[str, Node] = {}
    for step, place in found:
        if step.id in places:
            raise place.error(f'the id "{step.id}" is already used on line {places[step.id].line}. Rename one.')
        steps[step.id], places[step.id] = step, place
    for step, place in found:
        for other in step.depends_on:
            if other not in steps:
                problem = f'node "{step.id}" depends on "{one_line(other)}", which does not exist.'
                raise place.error(f"{problem} {suggestion(other, steps)}")
    edges = {name: step.depends_on for name, step in steps.items()}
    if cycle := find_cycle(edges):
        chain = one_line(" -> ".join(cycle), 400)
        raise places[cycle[0]].error(f"these nodes depend on each other in a cycle: {chain}. Remove one depends_on.")
    layer: dict[str, int] = {}
    for name in TopologicalSorter(edges).static_order():
        layer[name] = max((layer[other] + 1 for other in edges[name]), default=0)
    return tuple(sorted(steps.values(), key=lambda step: (layer[step.id], step.id)))


@dataclass(frozen=True)
class WorkflowRun:
    """A workflow, and the goal that it is run for."""

    workflow: Workflow
    goal: str | None

    def plan(self, remarks: Remarks, *, preview: bool) -> Plan:
        workflow, goal = self.workflow, checked_goal(self.goal) if self.goal else ""
        remarks.notes += workflow.warnings
        pasted = pasted_keys(goal)
        for key in [*pasted.restricting, *(["require_review"] if pasted.review else [])]:
            remarks.ignored.setdefault(key, "the goal")
        if self.goal is None and workflow.needs_goal:
            problem = f'the prompts of {workflow.name} hold {GOAL}. Give it with -g "TEXT", or with -g "" for none'
            if not preview:
                raise UsageError(f"{problem}.")
            remarks.notes.append(problem)
        if goal and all(step.command for step in workflow.steps):
            remarks.notes.append(f"{workflow.name} has only commands, which are never given the goal")
        size = sum(len(step.prompt) + step.prompt.count(GOAL) * len(goal) for step in workflow.steps if step.prompt)
        if size > MAX_PROMPTS_CHARS:
            raise UsageError(
                f"with the goal filled in, the prompts are over {MAX_PROMPTS_CHARS} characters. Shorten it."
            )
        texts = tuple(step.command or (step.prompt or "").replace(GOAL, goal) for step in workflow.steps)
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
        # Where no prompt has a place for the goal, every agent is told it beside the description.
        brief = workflow.description + f"\n\nThe goal of this run: {goal}" * bool(goal and not workflow.needs_goal)
        # A name cannot be erased, so it holds no more of the goal than the titles, which become commits' subjects.
        titled = goal and any(step.agent for step in workflow.steps)
        name = f"{workflow.name}: {one_line(goal, 60)}" if titled else workflow.name
        return Plan(name, brief, Shared(), tasks, texts, None)
