"""A run's lineage as rows of JSON: each changed file, with the attempt that produced it and that attempt's inputs."""

from dataclasses import asdict
from typing import Any

from bernstein.evidence.records.money import to_usd
from bernstein.evidence.state import Attempt
from bernstein.lineage.affected import AffectedAttempt, files_for, plan_of
from bernstein.lineage.history import RunHistory
from bernstein.lineage.tool_use import ToolUse


def lineage_rows(history: RunHistory, *, everything: bool, tools: ToolUse | None = None) -> list[dict[str, Any]]:
    """Return a row for each file that landed. With `everything`, include the attempts that did not land."""
    state = history.state
    rows = []
    plan = plan_of(state)
    landed = {(commit.action.task, commit.action.attempt) for commit in history.landed}
    for attempt_commit in history.commits:
        attempt_landed = (attempt_commit.action.task, attempt_commit.action.attempt) in landed
        if not attempt_commit.landed and (attempt_landed or not everything):
            continue
        task_state = state.tasks[attempt_commit.action.task]
        task = task_state.spec
        attempt = history.attempt(attempt_commit)
        spawn = attempt.spawn
        sources = attempt.prepared.sources if attempt.prepared else ()
        assert spawn
        inputs: dict[str, Any] = {
            "base_commit": spawn.base,
            "upstream_tasks": [*task.depends_on, *task.after],
            "context_files": [
                file.as_json_data() for file in dict.fromkeys(state.spec.context_files + task.context_files)
            ],
            "skills": [source.model_dump(exclude={"kind", "lines"}) for source in sources if source.kind != "chunk"],
            "chunks": [
                source.model_dump(mode="json", exclude={"kind"}) for source in sources if source.kind == "chunk"
            ],
            "plan": plan.as_json_data() if plan else None,
            "files_read": [file.as_json_data() for file in files_for(state, task.role)],
        }
        if attempt.prepared and attempt.prepared.agent_files:
            inputs["loadable_files"] = [file.as_json_data() for file in attempt.prepared.agent_files]
        for earlier in task_state.contributors_to(attempt):
            is_iteration = earlier.failure is not None and earlier.failure.cause == "until"
            inputs.setdefault("iterations" if is_iteration else "interrupted", []).append(_contributor(earlier))
        if tools and (files_read := tools.files_read(task_state, attempt)):
            inputs["read_by_agent"] = [
                {"path": file.path, "sha256": file.sha256, "calls": [call._asdict() for call in file.calls]}
                for file in files_read
            ]
        rows += [
            {
                **file.model_dump(include={"path", "change", "mode", "sha256", "commit", "landed", "task", "attempt"}),
                **file.model_dump(include={"agent", "model", "prompt_sha256", "usage_source"}),
                "cost_usd": to_usd(file.cost_micro_usd),
                "run_id": state.run_id,
                "title": task.title,
                "timestamp": attempt_commit.timestamp,
                "checks": list(attempt.passed_checks),
                "card_sha256": spawn.card,
                "inputs": inputs,
                "tool_calls": [call._asdict() for call in tools.writers(task_state, attempt, file.path)]
                if tools
                else [],
            }
            for file in attempt_commit.files
        ]
    return rows


def _contributor(attempt: Attempt) -> dict[str, Any]:
    """Describe an earlier attempt whose work a later one started with."""
    assert attempt.spawn
    return {
        "attempt": attempt.spawn.attempt,
        "prompt_sha256": attempt.spawn.prompt,
        "model": attempt.model,
        "cost_usd": to_usd(attempt.cost),
    }


def affected_row(affected: AffectedAttempt) -> dict[str, Any]:
    """Return one attempt that `lineage affected` found, as a row of JSON."""
    assert affected.attempt.spawn
    return {
        "run_id": affected.run_id,
        "task": affected.task.spec.id,
        "title": affected.task.spec.title,
        "attempt": affected.attempt.route.attempt,
        "agent": affected.attempt.route.agent,
        "prompt_sha256": affected.attempt.spawn.prompt,
        "direct": affected.direct,
        "through": [asdict(source) for source in affected.through],
        "files": [file.model_dump(include={"path", "change", "sha256", "commit", "landed"}) for file in affected.files],
    }
