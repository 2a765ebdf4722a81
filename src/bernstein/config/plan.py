"""Reads a plan: stages of steps, into a graph of tasks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Literal, cast, get_args

from bernstein.config.common_keys import Shared, read_choice, read_shared
from bernstein.config.completion_signals import read_signals
from bernstein.config.document import Node
from bernstein.config.fields import Fields, Remarks, option, text
from bernstein.config.front_matter import PastedKeys, pasted_keys
from bernstein.config.graph import find_cycle, in_landing_order
from bernstein.config.settings import checked_name
from bernstein.crypto.canonical import sha256
from bernstein.evidence.records.spec import Origin, Task
from bernstein.evidence.records.text import one_line, suggestion

MAX_TASKS = 5000
MAX_EDGES = 1_000_000
MAX_DESCRIPTIONS_CHARS = 64 * 2**20
"""Of all the steps together, each with its stage's description."""
_SETTINGS_ONLY = ("quality_gates", "agents", "prices", "max_retries", "task_timeout_s", "max_cost_per_agent", "merge")
_ADVISORY_ROLES = ("adversary", "analyst", "reviewer")


@dataclass(frozen=True)
class Plan:
    name: str
    description: str
    shared: Shared
    tasks: tuple[Task, ...]
    descriptions: tuple[str, ...]
    other_repository: Node | None


@dataclass(frozen=True)
class _Step:
    node: Node
    task: Task
    description: str
    needs: list[Node]


@dataclass(frozen=True)
class _Stage:
    node: Node
    needs: list[Node]
    steps: list[_Step]


def read_plan(node: Node, agents: Collection[str], remarks: Remarks) -> Plan:
    fields = Fields(node, "the plan", remarks)
    elsewhere = fields.items("repos")
    if stray := fields.take("steps"):
        raise stray.error("steps belong to a stage. Put them under `stages:`, in an entry with a `name` and `steps`.")
    for key in _SETTINGS_ONLY:
        if stray := fields.take(key):
            raise stray.error(f"{key} is not a key of a plan. Move it to bernstein.yaml.")
    stages: dict[str, _Stage] = {}
    description, size = fields.text("description", "goal") or "", 0
    in_plan = _pasted(description, fields)
    for index, item in enumerate(fields.items("stages")):
        stage = Fields(item, "this stage", remarks)
        name = one_line(stage.text("name") or "")
        if not name:
            raise stage.missing("name", "`name: build`")
        if name in stages:
            raise item.error(f'there is already a stage "{name}", on line {stages[name].node.line}. Rename one.')
        steps, about = [], (stage.text("description") or "").strip()
        above = (in_plan, _pasted(about, stage))
        section = f"\n\n## This task's stage: {name}\n\n{about}" if about else ""
        for number, entry in enumerate(stage.items("steps")):
            step = Fields(entry, "this step", remarks)
            elsewhere += step.items("repo") + step.items("depends_on_repo")
            steps.append(_step(step, f"plan-{index}-{number}", name, agents, section, above))
            if (size := size + len(steps[-1].description)) > MAX_DESCRIPTIONS_CHARS:
                limit = f"the limit of {MAX_DESCRIPTIONS_CHARS} characters"
                raise entry.error(f"with their stages', the steps' descriptions are over {limit}. Shorten them.")
        stages[name] = _Stage(item, stage.items("depends_on"), steps)
        elsewhere += stage.items("repo")
        stage.finish()
        if not steps:
            remarks.notes.append(f'{item.file}:{item.line}: stage "{name}" has no steps')
    steps = [step for stage in stages.values() for step in stage.steps]
    if not steps:
        raise fields.missing("steps" if stages else "stages", "`stages:`, each with a `name` and a list of `steps`")
    if len(steps) > MAX_TASKS:
        raise steps[MAX_TASKS].node.error(f"the plan has more than the limit of {MAX_TASKS} steps. Split it.")
    if (version := fields.take("version")) and version.value not in ("1", "1.0", "1.0.0"):
        remarks.ignore("version", version)
    vouched = {"vouched": fields.flag("confirmed") is not False}
    origins = read_origins(fields)
    tasks = [
        task.model_copy(update={**vouched, "origins": tuple(sorted({*origins, *task.origins}))})
        for task in _link(stages, steps)
    ]
    plan = Plan(
        name=one_line(fields.text("name") or "plan"),
        description=description,
        shared=read_shared(fields, agents),
        tasks=in_landing_order(tasks),
        descriptions=tuple(step.description for step in steps),
        other_repository=next(iter(elsewhere), None),
    )
    fields.finish()
    return plan


def _pasted(description: str, fields: Fields) -> PastedKeys:
    """Find the keys that are part of a description, as they are when they were indented too far."""
    pasted = pasted_keys(description)
    for key in pasted.restricting:
        fields.remarks.ignore(f"{key} inside a description", fields.node)
    return pasted


def _step(
    fields: Fields, default_id: str, stage: str, agents: Collection[str], section: str, above: Sequence[PastedKeys]
) -> _Step:
    """Read one step. `section` describes its stage, and `above` are the keys in its stage's and its plan's text."""
    id_node, title, goal = fields.take("id"), fields.text("title"), fields.text("goal")
    own_id = checked_name(id_node, "a step's id", text(id_node, "id").strip()) if id_node else None
    description = fields.text("description") or goal or title
    if description is None:
        raise fields.missing("title", "`title:` or `description:`")
    if title and goal and goal not in description:
        description = f"{goal}\n\n{description}"
    pasted = [*above, _pasted(description, fields)]
    role = one_line(fields.text("role") or "backend", 64).lower()
    task = Task(
        id=own_id or default_id,
        title=one_line(title or goal or description.strip().partition("\n")[0]),
        description=sha256((description + section).encode()),
        stage=stage,
        role=role,
        priority=fields.integer("priority", 1, 5) or 2,
        scope=fields.option("scope", ("small", "medium", "large")) or "medium",
        complexity=fields.option("complexity", ("low", "medium", "high")) or "medium",
        files=fields.paths("files", "owned_files"),
        signals=read_signals(fields, "completion_signals", review=any(one.review for one in pasted)),
        needs_approval=fields.flag("require_human_approval") or any(one.approval for one in pasted),
        choice=read_choice(fields, agents),
        changes=changes_expected(fields, role),
        origins=read_origins(fields),
    )
    needs = fields.items("depends_on")
    fields.finish()
    return _Step(fields.node, task, description + section, needs)


def read_origins(fields: Fields) -> tuple[Origin, ...]:
    return cast(tuple[Origin, ...], tuple(option(item, "origin", get_args(Origin)) for item in fields.items("origin")))


def with_origins(plan: str, origins: Collection[Origin]) -> str:
    """The text of a plan that was made of untrusted input, which it must not shed by being saved."""
    return f"origin: [{', '.join(sorted(origins))}]\n{plan}" if origins else plan


def changes_expected(fields: Fields, role: str) -> Literal["required", "optional", "forbidden"]:
    written = fields.peek("phases")
    phases = [option(item, "phase", ("research", "plan", "implement", "verify")) for item in fields.items("phases")]
    read_only = fields.flag("read_only")
    # One agent does a whole task, so phases say only whether it has to change something.
    if written and phases not in ([], ["implement"]) and ("implement" in phases or read_only is not None):
        fields.remarks.ignore("phases", written)
    if read_only is not None:
        return "forbidden" if read_only else "required"
    return "optional" if role in _ADVISORY_ROLES or (phases and "implement" not in phases) else "required"


def _resolve(node: Node, owner: str, names: Collection[str]) -> str:
    written = one_line(text(node, "depends_on"))
    matches = [written] if written in names else [name for name in names if name.casefold() == written.casefold()]
    if len(matches) != 1:
        raise node.error(f'{owner} depends on "{written}", which does not exist. {suggestion(written, names)}')
    return matches[0]


def _refuse_cycle(edges: dict[str, list[str]], nodes: dict[str, Node], what: str) -> None:
    if cycle := find_cycle(edges):
        chain = one_line(" -> ".join(cycle), 400)
        raise nodes[cycle[0]].error(f"these {what} depend on each other in a cycle: {chain}. Remove one depends_on.")


def _link(stages: dict[str, _Stage], steps: list[_Step]) -> list[Task]:
    """Give each step the steps of the stages that its stage depends on, and those that it names itself."""
    nodes: dict[str, Node] = {}
    for step in steps:
        if twin := nodes.get(step.task.id):
            raise step.node.error(f'the id "{step.task.id}" is already used on line {twin.line}. Rename one.')
        nodes[step.task.id] = step.node
    needs = {name: [_resolve(n, f'stage "{name}"', stages) for n in stage.needs] for name, stage in stages.items()}
    _refuse_cycle(needs, {name: (stage.needs or [stage.node])[0] for name, stage in stages.items()}, "stages")
    # An empty stage passes on its own dependencies, or it would silently cut the order.
    offers: dict[str, list[str]] = {}
    for name in TopologicalSorter(needs).static_order():
        inherited = dict.fromkeys(task for other in needs[name] for task in offers[other])
        offers[name] = [step.task.id for step in stages[name].steps] or list(inherited)
    named: dict[str, list[str]] = {}
    for step in steps:
        named.setdefault(step.task.title, []).append(step.task.id)
    named = offers | named | {task: [task] for task in nodes}
    edges, total = {}, 0
    for step in steps:
        own = [task for node in step.needs for task in named[_resolve(node, f'step "{step.task.title}"', named)]]
        edges[step.task.id] = list(dict.fromkeys([t for other in needs[step.task.stage] for t in offers[other]] + own))
        if (total := total + len(edges[step.task.id])) > MAX_EDGES:
            raise step.node.error(f"the plan has more than the limit of {MAX_EDGES} dependencies. Split it.")
    _refuse_cycle(edges, nodes, "steps")
    return [step.task.model_copy(update={"depends_on": tuple(edges[step.task.id])}) for step in steps]
