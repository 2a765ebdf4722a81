"""Describes a plan's task graph before it runs, with each task's agent, checks and estimated cost."""

from collections.abc import Callable
from typing import Any

from bernstein.agents.catalog import AUTO_AGENTS, built_in
from bernstein.agents.failures import describe_check
from bernstein.evidence.records.money import format_dollars, to_usd
from bernstein.evidence.records.spec import RunSpec
from bernstein.reports.estimates import estimate
from bernstein.scheduler.routing import route
from bernstein.text.display import count, one_line


def _estimate_costs(spec: RunSpec) -> tuple[dict[str, int | None], int | None]:
    """Return the estimated cost of each task and of all of them, with None where it is unknown.

    The agent `auto` is priced as the user's own agent if there is exactly one, and otherwise as the first shipped
    agent.
    """
    own_agents = [name for name, manifest in spec.agents.items() if manifest != built_in().get(name)]
    auto = own_agents[0] if len(own_agents) == 1 else AUTO_AGENTS[0]
    cost_by_task = estimate(
        spec.model_copy(update={"agents": {AUTO_AGENTS[0]: built_in()[AUTO_AGENTS[0]]} | spec.agents}), auto
    )
    return cost_by_task, None if None in cost_by_task.values() else sum(filter(None, cost_by_task.values()))


def graph_fields(spec: RunSpec) -> dict[str, Any]:
    """Return the graph as JSON."""
    cost_by_task, total = _estimate_costs(spec)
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
            "estimated_cost_usd": to_usd(cost_by_task[task.id]),
            "files": list(task.files),
            "checks": [describe_check(check) for check in task.signals + spec.gates],
        }
        for task in spec.tasks
    ]
    cached = {"cached_from": spec.plan.cached_from} if spec.plan and spec.plan.cached_from else {}
    return {"graph_sha256": spec.graph_sha256(), "estimated_cost_usd": to_usd(total), "tasks": tasks, **cached}


def show_graph(spec: RunSpec, show: Callable[[str], None]) -> None:
    """Pass the graph to `show` as lines for people."""
    budget = f"budget {format_dollars(spec.budget)}" if spec.budget else "no budget"
    show(f"{spec.name}: {count(len(spec.tasks), 'task')} in landing order, up to {spec.max_agents} at once, {budget}")
    for task in spec.tasks:
        agent, model, *_ = route(spec, task)
        agent_and_model = f"{agent}, {model}" if model else agent
        show(f"\n{task.id}  {task.title}  [{task.stage}; {task.role}; {agent_and_model}]")
        max_iterations = task.node.max_iterations if task.node else None
        details = {
            "depends on": ", ".join(task.depends_on),
            "after": f"{', '.join(task.after)} (they own the same files)" if task.after else "",
            "owns": ", ".join(task.files),
            "loop": f"up to {count(max_iterations, 'iteration')}" if max_iterations else "",
            "signals": "; ".join(describe_check(check) for check in task.signals),
        }
        for label, text in details.items():
            if text:
                show(f"    {label}: {one_line(text, len(text))}")
    common_checks = "; ".join(f"{check.name}: {one_line(describe_check(check))}" for check in spec.gates)
    show(f"\nChecks for every task: {common_checks or 'none'}")
    total = _estimate_costs(spec)[1]
    estimate_text = (
        "unknown: no model or no price is set"
        if total is None
        else f"roughly {format_dollars(round(total, -4) or total)}"
    )
    show(f"Estimated cost: {estimate_text}\nGraph: {spec.graph_sha256()}")
