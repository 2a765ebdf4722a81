"""A run's lineage as rows: each file with its producer and its inputs."""

from dataclasses import asdict
from typing import Any

from bernstein.evidence.records.money import usd
from bernstein.lineage.affected import Affected, files_for, plan_of
from bernstein.lineage.history import History


def lineage_rows(history: History, *, everything: bool) -> list[dict[str, Any]]:
    """The files that landed. With `everything`, also those of the attempts that did not."""
    state, rows = history.state, []
    plan = plan_of(state)
    landed = {(delivery.action.task, delivery.action.attempt) for delivery in history.deliveries if delivery.landed}
    for delivery in history.deliveries:
        if not delivery.landed and (not everything or (delivery.action.task, delivery.action.attempt) in landed):
            continue
        task, attempt = state.tasks[delivery.action.task].spec, history.attempt(delivery)
        spawn, sources = attempt.spawn, attempt.prepared.sources if attempt.prepared else ()
        assert spawn
        inputs: dict[str, Any] = {
            "base_commit": spawn.base,
            "upstream_tasks": [*task.depends_on, *task.after],
            "context_files": [file.plain() for file in dict.fromkeys(state.spec.context_files + task.context_files)],
            "skills": [one.model_dump(exclude={"kind", "lines"}) for one in sources if one.kind != "chunk"],
            "chunks": [one.model_dump(mode="json", exclude={"kind"}) for one in sources if one.kind == "chunk"],
            "plan": plan.plain() if plan else None,
            "files_read": [file.plain() for file in files_for(state, task.role)],
        }
        if kept := state.tasks[task.id].kept_for(delivery.action.attempt):
            inputs["iterations"] = [
                {
                    "attempt": one.spawn.attempt,
                    "prompt_sha256": one.spawn.prompt,
                    "model": one.model,
                    "cost_usd": usd(one.cost),
                }
                for one in kept
                if one.spawn
            ]
        rows += [
            {
                **file.model_dump(include={"path", "change", "mode", "sha256", "commit", "landed", "task", "attempt"}),
                **file.model_dump(include={"agent", "model", "prompt_sha256", "usage_source"}),
                "cost_usd": usd(file.cost_micro_usd),
                "run_id": state.run_id,
                "title": task.title,
                "timestamp": delivery.timestamp,
                "checks": list(attempt.passed_checks),
                "card_sha256": spawn.card,
                "inputs": inputs,
            }
            for file in delivery.files
        ]
    return rows


def affected_row(one: Affected) -> dict[str, Any]:
    assert one.attempt.spawn
    return {
        "run_id": one.run_id,
        "task": one.task.spec.id,
        "title": one.task.spec.title,
        "attempt": one.attempt.route.attempt,
        "agent": one.attempt.route.agent,
        "prompt_sha256": one.attempt.spawn.prompt,
        "direct": one.direct,
        "through": [asdict(source) for source in one.through],
        "files": [file.model_dump(include={"path", "change", "sha256", "commit", "landed"}) for file in one.files],
    }
