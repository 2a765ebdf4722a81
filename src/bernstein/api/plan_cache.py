"""The planner's cache. It has no file of its own to go stale or be doctored: it is the verified log, read again."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from bernstein.agents.context.similarity import Likeness, likeness
from bernstein.config import goals
from bernstein.config.job import Job
from bernstein.config.plan import with_origins
from bernstein.crypto.canonical import sha256
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.environment import Conditions
from bernstein.evidence.records.sources import PlanSource
from bernstein.evidence.records.spec import PLANNING, RunSpec
from bernstein.evidence.state import RunState
from bernstein.git.repository import Repository
from bernstein.lineage.affected import plan_of
from bernstein.lineage.history import History, load_from
from bernstein.log.blobs import Blobs
from bernstein.log.store import Store
from bernstein.scheduler.routing import route


@dataclass(frozen=True)
class Bounds:
    """What a planner would be held to now. A plan can hold whatever its planner read, on the web or in a mount."""

    policy: str
    sandbox: str
    allow_network: Collection[str]
    mounts: Collection[str]

    def held(self, state: RunState) -> bool:
        """At that run's start, and after it was resumed."""
        return state.policy == self.policy and all(map(self._cover, (state.start.conditions, state.conditions)))

    def _cover(self, then: Conditions) -> bool:
        reached = {*then.allow_network} <= {*self.allow_network, "none"} and {*then.mounts} <= {*self.mounts}
        return reached and then.sandbox.backend == self.sandbox


@dataclass(frozen=True)
class Offer:
    run_id: str
    goal: str
    """The earlier one."""
    likeness: Likeness
    text: str

    def taken(self, job: Job) -> Job:
        """With the plan's tasks in place of the planner. They vouch for nothing, as when the planner made them."""
        plan, digest = goals.parsed(self.text), sha256(self.text.encode())
        source = PlanSource(path=goals.plan_path(self.text), sha256=digest, cached_from=self.run_id)
        spec = job.spec.model_copy(update={"tasks": plan.tasks, "plan": source})
        texts = (*job.texts, *(text.encode() for text in plan.descriptions))
        return replace(job, spec=spec, texts=texts, plan_text=self.text)


def find_offer(store: Store, job: Job, bounds: Bounds) -> Offer | None:
    """The closest, and of those the latest. Whatever cannot be verified is no offer."""
    if not (job.spec.context.plan_cache and [task.id for task in job.spec.tasks] == [PLANNING] and store.has_log()):
        return None
    try:
        offers = _offers(store, Repository.open(store.root), job, bounds)
        return max(offers, key=lambda offer: (offer.likeness.same, offer.likeness.cosine), default=None)
    except BernsteinError:
        return None


def _offers(store: Store, repo: Repository, job: Job, bounds: Bounds) -> Iterator[Offer]:
    log, head = store.index(), repo.head()
    bases = log.runs
    trees = repo.trees({head, *bases.values()})
    if not (here := {run for run, base in bases.items() if trees.get(base) == trees[head]}):
        return
    loaded = load_from(log, here)
    histories = [loaded.history(run) for run in reversed(loaded.runs) if not loaded.doubted(run)]
    bad = [plan for history in histories if _went_badly(history) and (plan := plan_of(history.state))]
    spent, planner = {name for plan in bad for name in (plan.path, plan.sha256)}, job.spec.tasks[0]
    texts = {sha256(text): text.decode() for text in job.texts}
    goal, brief = texts[planner.description], texts[job.spec.constraints or ""]
    roles = job.spec.team or [*json.loads(texts[job.spec.role_prompts or ""]), *job.spec.role_choices]
    parts = {part.lower() for path in repo.entries(head) for part in path.split("/")}
    names = parts | {part.partition(".")[0] for part in parts}
    for history in histories:
        state, made = history.state, _planned(history, loaded.blobs)
        if not (made and (plan := plan_of(state)) and spent.isdisjoint((plan.path, plan.sha256))):
            continue
        if not bounds.held(state) or route(job.spec, planner).agent not in ("auto", route(state.spec, planner).agent):
            continue
        earlier, answer = made
        if _told(state.spec, loaded.blobs.text(state.spec.constraints), earlier) != _told(job.spec, brief, goal):
            continue
        try:
            if near := likeness(goal, earlier, names):
                text = with_origins(goals.plan_from_answer(earlier, answer, roles), state.spec.origins)
                yield from [Offer(state.run_id, earlier, near, text)] * (sha256(text.encode()) == plan.sha256)
        except UsageError:
            continue


def _planned(history: History, blobs: Blobs) -> tuple[str, str] | None:
    """The goal and the planner's answer, if that was used and neither has been erased."""
    planner = history.state.tasks.get(PLANNING)
    last = planner.last if planner and planner.attempts else None
    if not (planner and last and last.answered and last.answered.result == "planned" and last.exited):
        return None
    digests = (planner.spec.description, last.exited.answer)
    return None if any(one in blobs.erased for one in digests) else (blobs.text(digests[0]), blobs.text(digests[1]))


def _told(spec: RunSpec, brief: str, goal: str) -> object:
    """What a planner goes by, besides the goal and the tree."""
    constraints = brief.partition("\n\n")[2].removeprefix(goal)
    shown = (spec.context_files, spec.copy_files, spec.shared_dirs, spec.context.model_dump(exclude={"plan_cache"}))
    who = (spec.adviser, spec.choice.model, spec.role_choices.get("manager"))
    return constraints, shown, who, spec.team, spec.role_prompts, spec.origins


def _went_badly(history: History) -> bool:
    """A failed run leaves the tree as it was, and the same goal must not meet the same plan for ever."""
    state = history.state
    answers = (attempt.answered for task in state.tasks.values() for attempt in task.attempts)
    declined = any(answer and answer.result == "declined" for answer in answers)
    return declined or state.status == "failed" or any(task.phase == "failed" for task in state.work)
