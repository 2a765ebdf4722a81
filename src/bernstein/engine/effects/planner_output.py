"""The `read` effect: parses what a planner or a reviewing model answered. That answer is untrusted input."""

import asyncio
import itertools
import json
import os
from pathlib import Path
from typing import NamedTuple

from bernstein.agents.prompt import snapshot_id_to_repeat
from bernstein.config.sources import goals
from bernstein.config.sources.plan import Plan, with_origins
from bernstein.crypto.canonical import sha256
from bernstein.engine.context import Confirm, RecordingContext, attempt_tree
from bernstein.engine.stop_signal import StopSignal
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import AddTasks, ReadAnswer
from bernstein.evidence.state import TaskState
from bernstein.git.workspace import folders
from bernstein.git.workspace.work_trees import WorkTrees
from bernstein.log import files
from bernstein.log.store import Store
from bernstein.policy.gate import Denial, Permit
from bernstein.scheduler.decide import FREE_RETRY_CAUSES, retries_left


class PlanningContext(NamedTuple):
    """What it takes to turn a planner's or a reviewer's answer into records."""

    recording: RecordingContext
    work_trees: WorkTrees
    stop_signal: StopSignal
    confirm: Confirm | None
    """None if the plan is to run without asking anyone."""


def save_plan(root: Path, text: str) -> str:
    """Write the plan to a file, and return the file's path from the repository's root.

    If the usual name holds other text, such as a copy that the user has edited, the plan gets a numbered name.
    """
    usual_name = goals.plan_path(text)
    data = text.encode()
    Store(root).make_folders("plans")

    def is_free(path: Path) -> bool:
        is_regular_file = path.is_file() and not path.is_symlink()
        return files.read_if_present(path, len(data)) == data if is_regular_file else not os.path.lexists(path)

    numbered_names = (usual_name.replace(".yaml", f"-{number}.yaml") for number in itertools.count(2))
    name = next(name for name in itertools.chain([usual_name], numbered_names) if is_free(root / name))
    files.replace(root / name, data)
    return name


async def read_answer(context: PlanningContext, permit: Permit[ReadAnswer]) -> None:
    """Parse the attempt's answer as a plan or as a review, record the result, and remove the work tree."""
    action = permit.redeem()
    recording = context.recording
    task = recording.state.tasks[action.task]
    exited = task.last_attempt.exited
    assert exited
    answer = "" if exited.cause else recording.blobs.text(exited.answer)
    if task.spec.job == "plan":
        outcome = await _read_plan(context, permit.seq, task, answer)
    else:
        outcome = await _read_review(recording, permit.seq, task, answer)
    events: list[ev.Event] = [outcome]
    is_unusable = isinstance(outcome, ev.Answered) and outcome.result == "unusable"
    # A refused credential stops the run. If the agent had exited with that as its cause, the run has stopped already.
    if is_unusable and exited.refusal == "provider_auth" and not exited.cause:
        events.append(ev.Stopping(reason="error", detail=exited.detail))
    await recording.journal.record(*events)
    await asyncio.to_thread(folders.discard, attempt_tree(context.work_trees, action).folder)


async def _read_review(recording: RecordingContext, permit: int, task: TaskState, answer: str) -> ev.Outcome:
    """Return the last verdict in the answer that names the snapshot under review.

    The work cannot hold the id of its own commit, so a verdict that was planted in the work and quoted never counts.
    """
    assert task.spec.subject
    assert task.last_attempt.exited
    snapshot_id = snapshot_id_to_repeat(recording.state, task.spec.subject)
    values = await asyncio.to_thread(goals.json_values, answer)
    reviews = (value for value in reversed(values) if isinstance(value, dict) and value.get("snapshot") == snapshot_id)
    review = next(reviews, {})
    verdict = str(review.get("verdict")).strip().lower()
    if verdict not in ("approve", "refuse"):
        problem = f'it holds no JSON object with "snapshot": "{snapshot_id}" whose "verdict" is "approve" or "refuse".'
        detail = task.last_attempt.exited.detail or await recording.store_redacted(problem)
        return ev.Answered(permit=permit, result="unusable", detail=detail)
    reasons = await recording.store_redacted(str(review.get("reasons") or "No reason was given."))
    return ev.Answered(permit=permit, result="approves" if verdict == "approve" else "refuses", detail=reasons)


async def _read_plan(context: PlanningContext, permit: int, task: TaskState, answer: str) -> ev.Outcome:
    """Save the planner's plan and add its tasks to the run. After the last unusable answer, plan by fixed rules."""
    recording = context.recording
    state = recording.state
    exited = task.last_attempt.exited
    assert exited
    goal = recording.blobs.text(task.spec.description)
    role_prompts = json.loads(recording.blobs.text(state.spec.role_prompts))
    roles = state.spec.team or [*role_prompts, *state.spec.role_choices]
    problem = None
    try:
        text = await asyncio.to_thread(goals.plan_from_answer, goal, answer, roles, state.spec.project_folder)
    except UsageError as error:
        problem = exited.detail if exited.cause else await recording.store_redacted(str(error))
        costs_no_retry = (exited.cause or exited.refusal) in FREE_RETRY_CAUSES
        if costs_no_retry or (retries_left(state, task) > 1 and exited.cause != "task_budget"):
            return ev.Answered(permit=permit, result="unusable", detail=problem)
        text = goals.plan_by_rules(goal, state.spec.team)
        problem = problem or await recording.store_redacted(f"its attempt failed ({exited.cause}).")
    text = with_origins(text, state.spec.origins)
    plan = goals.parse_generated_plan(text, state.spec.project_folder)
    plan_file = await asyncio.to_thread(save_plan, context.work_trees.repo.root, text)
    answered = ev.Answered(
        permit=permit,
        result="by_rules" if problem else "planned",
        detail=problem,
        plan_file=plan_file,
        plan_sha256=sha256(text.encode()),
    )
    if state.spec.plan_only or state.work_tasks:
        return answered
    if context.confirm:
        with context.stop_signal.subscribe(idle=True) as stop:
            agreed = await context.confirm(state.spec.model_copy(update={"tasks": plan.tasks}), plan_file, stop)
        if agreed is None:
            await recording.journal.record(ev.Stopping(reason="signal"))
            return ev.Voided(permit=permit)
        if not agreed:
            return answered.model_copy(update={"result": "declined"})
    await _add_tasks(recording, plan, confirmed=context.confirm is not None)
    return answered


async def _add_tasks(recording: RecordingContext, plan: Plan, *, confirmed: bool) -> None:
    """Add the plan's tasks to the run. They count as vouched for only if a person has confirmed the plan."""
    for description in plan.descriptions:
        await asyncio.to_thread(recording.blobs.put, description.encode())
    tasks = tuple(task.model_copy(update={"vouched": confirmed}) for task in plan.tasks)
    verdict = await recording.journal.request_permit("scheduler", AddTasks(tasks=tasks))
    if isinstance(verdict, Denial):
        raise BernsteinError(f"the policy denies the plan: {verdict.reason}.")
