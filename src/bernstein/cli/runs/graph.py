"""A plan, before it runs."""

from collections.abc import Callable
from typing import Any

from bernstein.agents.catalog import AUTO, built_in
from bernstein.agents.failures import describe_check
from bernstein.evidence.records.money import dollars, usd
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.records.text import count, one_line
from bernstein.reports.estimates import estimate
from bernstein.scheduler.routing import route


def _estimates(spec: RunSpec) -> tuple[dict[str, int | None], int | None]:
    """For each task, and in all. `auto` is priced as the one agent of the user's own, or else as the first shipped."""
    own = [name for name, manifest in spec.agents.items() if manifest != built_in().get(name)]
    auto = own[0] if len(own) == 1 else AUTO[0]
    each = estimate(spec.model_copy(update={"agents": {AUTO[0]: built_in()[AUTO[0]]} | spec.agents}), auto)
    return each, None if None in each.values() else sum(filter(None, each.values()))


def graph_fields(spec: RunSpec) -> dict[str, Any]:
    each, total = _estimates(spec)
    tasks = [
        {
            "id": task.id,
            "title": task.title,
            "depends_on": [*task.depends_on, *task.after],
            "ordered_after": list(task.after),
            "stage": task.stage,
            "role": task.role,
            "agent": route(spec, task).agent,
            "model": route(spec, task).model,
            "routing": route(spec, task).reason,
            "estimated_cost_usd": usd(each[task.id]),
            "files": list(task.files),
            "checks": [describe_check(check) for check in task.signals + spec.gates],
        }
        for task in spec.tasks
    ]
    cached = {"cached_from": spec.plan.cached_from} if spec.plan and spec.plan.cached_from else {}
    return {"graph_sha256": spec.graph_sha256(), "estimated_cost_usd": usd(total), "tasks": tasks, **cached}


def show_graph(spec: RunSpec, show: Callable[[str], None]) -> None:
    budget = f"budget {dollars(spec.budget)}" if spec.budget else "no budget"
    show(f"{spec.name}: {count(len(spec.tasks), 'task')} in landing order, up to {spec.max_agents} at once, {budget}")
    for task in spec.tasks:
        agent, model, *_ = route(spec, task)
        show(f"\n{task.id}  {task.title}  [{task.stage}; {task.role}; {agent}{f', {model}' if model else ''}]")
        lines = {
            "depends on": ", ".join(task.depends_on),
            "after": ", ".join(task.after) and f"{', '.join(task.after)} (they own the same files)",
            "owns": ", ".join(task.files),
            "loop": f"up to {count(most, 'iteration')}" if (most := task.node and task.node.max_iterations) else "",
            "signals": "; ".join(describe_check(check) for check in task.signals),
        }
        for label, text in lines.items():
            if text:
                show(f"    {label}: {one_line(text, len(text))}")
    gates = "; ".join(f"{gate.name}: {one_line(describe_check(gate))}" for gate in spec.gates)
    show(f"\nGates for every task: {gates or 'none'}")
    total = _estimates(spec)[1]
    rough = "unknown: no model or no price is set" if total is None else f"roughly {dollars(round(total, -4) or total)}"
    show(f"Estimated cost: {rough}\nGraph: {spec.graph_sha256()}")
