"""Reads what a planner or a reviewer answered. It is untrusted input."""

import asyncio
import itertools
import json
import os
from pathlib import Path

from bernstein.agents.prompt import snapshot_mark
from bernstein.config import goals
from bernstein.config.plan import with_origins
from bernstein.crypto.canonical import sha256
from bernstein.engine.context import Site
from bernstein.engine.effects.attempts import work_tree
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import AddTasks, Read
from bernstein.evidence.records.spec import Check
from bernstein.evidence.state import TaskState
from bernstein.git import folders
from bernstein.log import files
from bernstein.log.store import Store
from bernstein.policy.gate import Denial, Permit
from bernstein.scheduler.decide import FREE, retries_left


def save_plan(root: Path, text: str) -> str:
    """Returns the file's path from the repository's root. A copy that was edited since is left as it is."""
    first, data = goals.plan_path(text), text.encode()
    Store(root).make_folders("plans")

    def is_free(path: Path) -> bool:
        plain = path.is_file() and not path.is_symlink()
        return files.read_if_present(path, len(data)) == data if plain else not os.path.lexists(path)

    others = (first.replace(".yaml", f"-{number}.yaml") for number in itertools.count(2))
    name = next(name for name in itertools.chain([first], others) if is_free(root / name))
    files.replace(root / name, data)
    return name


async def read(site: Site, permit: Permit[Read]) -> None:
    action = permit.redeem()
    task = site.state.tasks[action.task]
    exited = task.last.exited
    assert exited
    answer = site.blobs.text(exited.answer) if not exited.cause else ""
    outcome = await (_plan if task.spec.job == "plan" else _verdict)(site, permit.seq, task, answer)
    # An agent that failed of it has stopped the run already.
    unusable = isinstance(outcome, ev.Answered) and outcome.result == "unusable"
    refused = unusable and exited.refusal == "provider_auth" and not exited.cause
    await site.journal.record(outcome, *[ev.Stopping(reason="error", detail=exited.detail)] * refused)
    await asyncio.to_thread(folders.discard, work_tree(site, action).folder)


async def _verdict(site: Site, permit: int, task: TaskState, answer: str) -> ev.Outcome:
    assert task.spec.subject
    assert task.last.exited
    # The work cannot hold the id of its own commit, so no verdict that was planted in it and quoted can count.
    mark, values = snapshot_mark(site.state, task.spec.subject), await asyncio.to_thread(goals.json_values, answer)
    found = next((one for one in reversed(values) if isinstance(one, dict) and one.get("snapshot") == mark), {})
    verdict = str(found.get("verdict")).strip().lower()
    if verdict not in ("approve", "refuse"):
        problem = f'it holds no JSON object with "snapshot": "{mark}" whose "verdict" is "approve" or "refuse".'
        return ev.Answered(permit=permit, result="unusable", detail=task.last.exited.detail or await site.keep(problem))
    reasons = await site.keep(str(found.get("reasons") or "No reason was given."))
    return ev.Answered(permit=permit, result="approves" if verdict == "approve" else "refuses", detail=reasons)


async def _plan(site: Site, permit: int, task: TaskState, answer: str) -> ev.Outcome:
    state, exited, problem = site.state, task.last.exited, None
    assert exited
    goal, roles = site.blobs.text(task.spec.description), json.loads(site.blobs.text(state.spec.role_prompts))
    try:
        text = await asyncio.to_thread(
            goals.plan_from_answer, goal, answer, state.spec.team or [*roles, *state.spec.role_choices]
        )
    except UsageError as error:
        problem = exited.detail if exited.cause else await site.keep(str(error))
        if (exited.cause or exited.refusal) in FREE or (
            retries_left(state, task) > 1 and exited.cause != "task_budget"
        ):
            return ev.Answered(permit=permit, result="unusable", detail=problem)
        text, problem = (
            goals.plan_by_rules(goal, state.spec.team),
            problem or await site.keep(f"its attempt failed ({exited.cause})."),
        )
    text = with_origins(text, state.spec.origins)
    plan, name = goals.parsed(text), await asyncio.to_thread(save_plan, site.workshop.repo.root, text)
    answered = ev.Answered(
        permit=permit,
        result="by_rules" if problem else "planned",
        detail=problem,
        plan_file=name,
        plan_sha256=sha256(text.encode()),
    )
    if state.spec.plan_only or state.work:
        return answered
    if site.confirm:
        with site.brake.attached(idle=True) as stop:
            agreed = await site.confirm(state.spec.model_copy(update={"tasks": plan.tasks}), name, stop)
        if agreed is None:
            await site.journal.record(ev.Stopping(reason="signal"))
            return ev.Voided(permit=permit)
        if not agreed:
            return answered.model_copy(update={"result": "declined"})
    for description in plan.descriptions:
        await asyncio.to_thread(site.blobs.put, description.encode())
    tasks = tuple(one.model_copy(update={"vouched": site.confirm is not None}) for one in plan.tasks)
    if isinstance(verdict := await site.journal.ask("scheduler", AddTasks(tasks=tasks)), Denial):
        raise BernsteinError(f"the policy denies the plan: {verdict.reason}.")
    return answered


def review_result(site: Site, permit: int, task: str, check: Check) -> ev.Checked:
    """A reviewer that gave no verdict has verified nothing."""
    review = site.state.review_of(site.state.tasks[task], check.name)
    answered = review.last.answered if review and review.attempts else None
    status = {"approves": "passed", "refuses": "failed"}.get(answered.result if answered else "", "error")
    return ev.Checked.model_validate(
        {"permit": permit, "name": check.name, "status": status, "output": answered and answered.detail}
    )
