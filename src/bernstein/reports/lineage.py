"""A run's lineage as rows: each file with its producer and its inputs."""

from typing import Any

from bernstein.lineage.history import History
from bernstein.model.money import usd


def lineage_rows(history: History, *, everything: bool) -> list[dict[str, Any]]:
    """The files that landed. With `everything`, also those of the attempts that did not."""
    state, rows = history.state, []
    context = [{"path": file.path, "sha256": file.sha256} for file in state.spec.context_files]
    landed = {(delivery.action.task, delivery.action.attempt) for delivery in history.deliveries if delivery.landed}
    for delivery in history.deliveries:
        if not delivery.landed and (not everything or (delivery.action.task, delivery.action.attempt) in landed):
            continue
        task, spawn = state.tasks[delivery.action.task].spec, history.attempt(delivery).spawn
        assert spawn
        inputs = {
            "base_commit": spawn.base,
            "upstream_tasks": [*task.depends_on, *task.after],
            "context_files": context,
        }
        rows += [
            {
                **file.model_dump(include={"path", "change", "mode", "sha256", "commit", "landed", "task", "attempt"}),
                **file.model_dump(include={"agent", "model", "prompt_sha256", "usage_source"}),
                "cost_usd": usd(file.cost_micro_usd),
                "run_id": state.run_id,
                "title": task.title,
                "timestamp": delivery.timestamp,
                "checks": list(history.attempt(delivery).passed_checks),
                "card_sha256": spawn.card,
                "inputs": inputs,
            }
            for file in delivery.files
        ]
    return rows
