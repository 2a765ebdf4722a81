"""The planner's cache. It is the verified log, read again, so it has no file that could go stale or be doctored."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bernstein.agents.context.similarity import Similarity, compare_goals
from bernstein.config.job import Job
from bernstein.config.options import RunOptions
from bernstein.config.sources import goals
from bernstein.config.sources.plan import with_origins
from bernstein.crypto.canonical import sha256
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.sources import PlanSource
from bernstein.evidence.records.spec import PLANNER_TASK_ID, RunSpec
from bernstein.evidence.state import RunState
from bernstein.git.repository import Repository
from bernstein.lineage.affected import plan_of
from bernstein.lineage.history import RunHistory
from bernstein.lineage.loading import load_from
from bernstein.log.blobs import Blobs
from bernstein.log.store import Store
from bernstein.scheduler.routing import route


@dataclass(frozen=True)
class CachedPlan:
    """The plan that an earlier run made for a goal which is like the present one."""

    run_id: str
    goal: str
    """The earlier run's goal."""
    similarity: Similarity
    text: str

    def apply_to(self, job: Job) -> Job:
        """Return the job with this plan's tasks in place of the planner. Like a planner's, they are not vouched for."""
        plan = goals.parse_generated_plan(self.text, job.spec.project_folder)
        source = PlanSource(path=goals.plan_path(self.text), sha256=sha256(self.text.encode()), cached_from=self.run_id)
        texts = (*job.texts, *(text.encode() for text in plan.descriptions))
        return replace(job.with_spec(tasks=plan.tasks, plan=source), texts=texts, plan_text=self.text)


def find_cached_plan(store: Store, job: Job, options: RunOptions) -> CachedPlan | None:
    """Return the plan of the most similar goal, and among equals the latest. If the log does not verify, none.

    The job's only task must be its planner, and the store must have a log.
    """
    try:
        usable = _usable_plans(store, Repository.open(store.root), job, options)
        return max(usable, key=lambda plan: (plan.similarity.same, plan.similarity.cosine), default=None)
    except BernsteinError:
        return None


def _usable_plans(store: Store, repo: Repository, job: Job, options: RunOptions) -> Iterator[CachedPlan]:
    """Yield, newest first, the plans that were made for a similar goal on the same tree, and from the same input."""
    log = store.index()
    head = repo.head()
    trees = repo.trees({head, *log.runs.values()})
    on_same_tree = {run for run, base in log.runs.items() if trees.get(base) == trees[head]}
    if not on_same_tree:
        return
    loaded = load_from(log, on_same_tree)
    histories = [loaded.history(run) for run in reversed(loaded.runs) if not loaded.has_revoked_key(run)]
    failed_plans = [plan for history in histories if _went_badly(history) and (plan := plan_of(history.state))]
    excluded = {name for plan in failed_plans for name in (plan.path, plan.sha256)}

    planner = job.spec.tasks[0]
    texts = {sha256(text): text.decode() for text in job.texts}
    goal = texts[planner.description]
    planner_input = _planner_input(job.spec, texts[job.spec.constraints or ""], goal)
    roles = job.spec.team or [*json.loads(texts[job.spec.role_prompts or ""]), *job.spec.role_choices]
    path_parts = {part.lower() for path in repo.entries(head) for part in path.split("/")}
    file_names = path_parts | {part.partition(".")[0] for part in path_parts}
    for history in histories:
        state = history.state
        exchange = _goal_and_answer(history, loaded.blobs)
        plan = plan_of(state) if exchange else None
        if not (exchange and plan and excluded.isdisjoint((plan.path, plan.sha256))):
            continue
        if not _was_as_confined(state, options):
            continue
        if route(job.spec, planner).agent not in ("auto", route(state.spec, planner).agent):
            continue
        earlier_goal, answer = exchange
        if _planner_input(state.spec, loaded.blobs.text(state.spec.constraints), earlier_goal) != planner_input:
            continue
        try:
            if similarity := compare_goals(goal, earlier_goal, file_names):
                planned = goals.plan_from_answer(earlier_goal, answer, roles, job.spec.project_folder)
                text = with_origins(planned, state.spec.origins)
                if sha256(text.encode()) == plan.sha256:
                    yield CachedPlan(state.run_id, earlier_goal, similarity, text)
        except UsageError:
            continue


def _was_as_confined(state: RunState, options: RunOptions) -> bool:
    """Return whether an earlier run's planner could reach no more than one could now, at its start and once resumed.

    A plan can hold whatever its planner read, on the web or in a mount.
    """
    if state.policy != options.rules.digest:
        return False
    return all(
        {*environment.allow_network} <= {*options.allow_network, "none"}
        and {*environment.mounts} <= {*options.mounts}
        and environment.sandbox.backend == options.sandbox
        for environment in (state.start.conditions, state.environment)
    )


def _goal_and_answer(history: RunHistory, blobs: Blobs) -> tuple[str, str] | None:
    """Return a run's goal and its planner's answer, if the answer was used and neither has been erased."""
    planner = history.state.tasks.get(PLANNER_TASK_ID)
    if not (planner and planner.attempts):
        return None
    attempt = planner.last_attempt
    if not (attempt.answered and attempt.answered.result == "planned" and attempt.exited):
        return None
    goal, answer = planner.spec.description, attempt.exited.answer
    if goal in blobs.erased or answer in blobs.erased:
        return None
    return blobs.text(goal), blobs.text(answer)


def _planner_input(spec: RunSpec, constraints_text: str, goal: str) -> object:
    """Return everything that a planner goes by apart from the goal and the tree, as a value to compare."""
    constraints = constraints_text.partition("\n\n")[2].removeprefix(goal)
    context = (
        spec.context_files,
        spec.copy_files,
        spec.shared_dirs,
        spec.context.model_dump(exclude={"plan_cache"}),
        *spec.hide,
    )
    models = (spec.adviser, spec.choice.model, spec.role_choices.get("manager"))
    return constraints, context, models, spec.team, spec.role_prompts, spec.origins, spec.project_folder


def _went_badly(history: RunHistory) -> bool:
    """Return whether the run failed or its plan was declined.

    Such a run leaves the tree as it was, so without this test the same goal would get the same bad plan for ever.
    """
    state = history.state
    answers = (attempt.answered for task in state.tasks.values() for attempt in task.attempts)
    declined = any(answer and answer.result == "declined" for answer in answers)
    return declined or state.status == "failed" or any(task.phase == "failed" for task in state.work_tasks)
