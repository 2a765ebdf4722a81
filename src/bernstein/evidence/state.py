"""What is known about a run after some of its records."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

from bernstein.errors import UsageError
from bernstein.evidence.records import statements
from bernstein.evidence.records.actions import (
    Action,
    Cause,
    Judge,
    Outbound,
    Route,
    RunHook,
    SetUp,
    Signature,
    Spawn,
    StartRun,
    StopReason,
    Verdict,
)
from bernstein.evidence.records.commands import Claim, Complete, Post, Progress, Withdraw
from bernstein.evidence.records.environment import Conditions
from bernstein.evidence.records.events import (
    AgentExited,
    Answered,
    Checked,
    Collected,
    HookFinished,
    Merged,
    Prepared,
    Refusal,
    SetUpFinished,
    Stopping,
    UsageSource,
)
from bernstein.evidence.records.manifest import Provider
from bernstein.evidence.records.money import Spend
from bernstein.evidence.records.network import authority, is_name, literal
from bernstein.evidence.records.spec import SHELL, Check, RunSpec, Task
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.evidence.transitions import LOST, SETTLED, Phase

_EMPTY: Mapping[Any, Any] = {}
"""The default of every mapping below. It is shared, which is safe because no state is ever changed in place."""


class Failure(NamedTuple):
    cause: Cause
    detail: str | None = None
    """The digest of a blob that explains it."""
    check: Checked | None = None
    names: tuple[str, ...] = ()
    """The paths that conflict, or the rules that denied."""


class Refused(NamedTuple):
    """A denial, without who met it, so that repeats can be counted. One with a host is of a connection."""

    rules: tuple[str, ...]
    host: str = ""
    port: int = 0
    address: str | None = None
    route: str = ""
    by_set_up: bool = False
    action: str = ""
    """Its kind, unless it is a connection or a model call."""
    task: str | None = None

    @classmethod
    def of(cls, action: Outbound, rules: tuple[str, ...]) -> Self:
        address, route = getattr(action, "address", None), getattr(action, "route", "")
        return cls(rules, action.host, action.port, address, route, action.set_up is not None)

    @property
    def flag(self) -> str | None:
        """What would allow it, if a flag can."""
        if self.route or "gateway-only" in self.rules or not (self.port and (is_name(self.host) or literal(self.host))):
            return None
        if self.rules == ("lethal-trifecta",):
            return "--allow-trifecta REASON"
        option = "--allow-index" if self.by_set_up else "--allow-network"
        if "private-address" in self.rules and self.address:
            return f"{option} {authority(self.address, self.port)}"
        return f"{option} {authority(self.host, self.port)}" if "network-not-allowed" in self.rules else None


class Candidate(NamedTuple):
    """A tree that would land on `onto`, and the verdicts on it so far."""

    onto: str
    built: Merged
    results: tuple[Checked, ...] = ()
    earlier_results: tuple[Checked, ...] = ()
    """Of the test suites as they were before the change, if it edits them."""

    @property
    def weakened_tests(self) -> list[str]:
        return [name for result in self.earlier_results for name in result.weakened_tests]


class Forecast(NamedTuple):
    """The tree that an attempt's work gives on top of another, and each result that is known for it."""

    onto: str
    """A tree, or the base commit."""
    commit: str | None = None
    """None until it is built, and for good if that fails."""
    tree: str | None = None
    results: Mapping[str, Checked] = _EMPTY
    declined: str | None = None
    """A check could not be run early while this was the tip."""


class Attempt(NamedTuple):
    route: Route
    prepared: Prepared | None = None
    spawn: Spawn | None = None
    exited: AgentExited | None = None
    collected: Collected | None = None
    candidate: Candidate | None = None
    forecast: Forecast | None = None
    failure: Failure | None = None
    by_model: Mapping[str, Spend] = _EMPTY
    answered: Answered | None = None
    held_by: tuple[str, ...] = ()
    """The rules that asked for an approval."""
    approvals: tuple[Judge, ...] = ()
    rejection: Judge | None = None
    by_login: bool = False
    open_network: bool = False
    connected: bool = False
    """It was let through to a host."""
    turned_away: bool = False
    """The provider refused a call of its, and so billed nothing for that one."""
    charged: int = 0
    """What counts against the budget: costs, and estimates where there is no whole cost."""
    began: str = ""
    """When its agent was started, as the log writes time."""
    ended: str = ""

    @property
    def passed_checks(self) -> tuple[str, ...]:
        results = self.candidate.results if self.candidate else ()
        return tuple(result.name for result in results if result.status == "passed")

    @property
    def approved_by(self) -> str:
        return ", ".join(approval.by for approval in self.approvals)

    @property
    def signatures(self) -> list[Signature]:
        return [approval.signature for approval in self.approvals if approval.signature]

    @property
    def spend(self) -> Spend:
        return sum(self.by_model.values(), Spend())

    @property
    def reported(self) -> int | None:
        """The agent's own figure. It stands in only where the gateway has none, and the agent can know better.

        Claude Code, the one agent that names a cost, prices any other maker's model as one of its own.
        """
        informed = all(name.startswith("claude") for name in self.by_model)
        claim = self.exited.reported_micro_usd if self.exited and self.spend.cost is None and informed else None
        return None if claim is None else max(claim, self.spend.known)

    @property
    def modelless(self) -> bool:
        """A command has no token for the gateway, so one that reached no host is known to have used no model."""
        return self.route.agent == SHELL and not (self.open_network or self.connected)

    @property
    def usage_source(self) -> UsageSource:
        if self.modelless:
            return "observed"
        if self.reported is not None:
            return "reported"
        return "observed" if self.spend.unpriced < self.spend.calls or self.spend.input_tokens else "unknown"

    @property
    def cost(self) -> int | None:
        if self.modelless:
            return 0
        return self.spend.cost if self.reported is None else self.reported

    @property
    def model(self) -> str | None:
        """The model that wrote the most, since agents give side jobs to smaller ones."""
        if self.by_model:
            return max(self.by_model, key=lambda name: (self.by_model[name].output_tokens, self.by_model[name].known))
        return self.exited.reported_model if self.exited else None


class TaskState(NamedTuple):
    spec: Task
    phase: Phase = "pending"
    busy: bool = False
    """An effect other than a model call is under way."""
    attempts: tuple[Attempt, ...] = ()
    retry_base: str | None = None
    retry_denied: bool = False
    commit: str | None = None
    """The commit that it landed as."""
    blocked_by: str | None = None
    arrived: int = 0
    """How many records the run had when its work last joined the queue."""
    handoff: str | None = None
    """Once it is settled, the earliest commit from which a task that waited for it may start."""
    created: str = ""
    """When it joined, unless it was there from the run's start."""
    finished: str = ""
    post: Post | None = None
    payer: str | None = None
    """For a worker's subtask, the task whose limits it shares."""
    subtasks: tuple[str, ...] = ()
    """Those that share this one's."""
    claim: Claim | None = None
    completed: Complete | None = None
    withdrawn: Withdraw | None = None
    progress: tuple[tuple[str, Progress], ...] = ()
    """The latest reports, each with its time."""
    hooks: tuple[tuple[RunHook, HookFinished], ...] = ()
    unverified_by: frozenset[str] = frozenset()
    """Red checks that could not be compared test by test when it landed, and have not turned green since."""

    @property
    def claimed(self) -> bool:
        """Someone has said that no agent is to start."""
        return self.claim is not None and not self.completes(len(self.attempts) + 1) and self.phase == "pending"

    def amended(self, **changes: Any) -> Self:
        """With these changes to its latest attempt."""
        return self._replace(attempts=(*self.attempts[:-1], self.last._replace(**changes)))

    def completes(self, attempt: int) -> bool:
        return self.completed is not None and self.completed.attempt == attempt

    def dismisses(self, attempt: int) -> bool:
        """Whether a command has told that attempt's agent to end."""
        return self.withdrawn is not None or self.completes(attempt)

    @property
    def waits_for_a_person(self) -> bool:
        return self.phase == "awaiting" or self.claimed

    @property
    def settled(self) -> bool:
        return self.phase in SETTLED

    @property
    def last(self) -> Attempt:
        return self.attempts[-1]

    @property
    def iterations(self) -> list[Attempt]:
        """A loop's attempts that ended with its `until` unmet."""
        return [attempt for attempt in self.attempts if attempt.failure and attempt.failure.cause == "until"]

    @property
    def out_of_iterations(self) -> bool:
        return self.spec.node is not None and len(self.iterations) == self.spec.node.max_iterations

    def kept_for(self, number: int) -> list[Attempt]:
        """The earlier iterations whose work that attempt starts with.

        After a conflict their work can no longer land, and the loop begins again from the tip.
        """
        kept: list[Attempt] = []
        for attempt in self.attempts[: number - 1]:
            cause = attempt.failure and attempt.failure.cause
            kept = [] if cause == "conflict" else kept + [attempt] * (cause == "until")
        return kept

    @property
    def kept(self) -> list[Attempt]:
        return self.kept_for(len(self.attempts) + 1)

    @property
    def carried(self) -> tuple[str, str] | None:
        """The commits whose merge `until` last judged, and with which the next iteration goes on."""
        last = next(reversed(self.kept), None)
        change = last.collected.commit if last and last.collected else None
        return (last.candidate.onto, change) if last and last.candidate and change else None

    @property
    def judgeable(self) -> bool:
        """It waits for a person, or has one approval and can take the next before it is checked again."""
        further = self.phase == "queued" and not self.busy and bool(self.last.signatures)
        return (self.phase == "awaiting" or further) and not self.withdrawn

    @property
    def spent(self) -> int:
        return sum(attempt.charged for attempt in self.attempts)


class Promotion(NamedTuple):
    phase: Literal["pending", "moved", "checking", "promoted", "refused"] = "pending"
    head: str | None = None
    """Where the user's branch was last seen, if it has moved."""
    candidate: Candidate | None = None
    rounds: int = 0
    refusal: Refusal | None = None
    failure: Failure | None = None


class RunState(NamedTuple):
    run_id: str
    spec: RunSpec
    tasks: Mapping[str, TaskState]
    status: Literal["new", "refused", "running", "paused"] | Verdict = "new"
    origin: StartRun | None = None
    terms: Conditions | None = None
    policy: str | None = None
    commits: tuple[str, ...] = ()
    """The base, and then each commit that landed."""
    tip_tree: str | None = None
    """Known once something has landed."""
    proven: Mapping[str, Mapping[str, Checked]] = _EMPTY
    """The gates that passed early, by tree. In another order, the same work can give that tree to another task."""
    open: Mapping[int, Action] = _EMPTY
    """Permits that have no outcome yet."""
    baseline: Mapping[str, Checked] = _EMPTY
    red: frozenset[str] = frozenset()
    """Gates that failed on the base and have not passed on a landed tree since."""
    known_failures: Mapping[str, frozenset[str]] = _EMPTY
    """The tests that fail on the tip, for each red check whose runner names them all."""
    tried_again: frozenset[str] = frozenset()
    """Checks that failed on the base, and were run there a second time."""
    promotion: Promotion = Promotion()
    stopping: Stopping | None = None
    stopped_by: tuple[str, ...] = ()
    """The rules that denied a step of the run itself."""
    spent: int = 0
    dearest: int | None = None
    """The most that one call has been charged, once any has been answered."""
    limited: Mapping[Provider, int] = _EMPTY
    """The providers whose rate limit was met, and when each resets."""
    set_ups: tuple[tuple[SetUp, SetUpFinished], ...] = ()
    due_hooks: tuple[RunHook, ...] = ()
    """Those that cannot veto, until each has its outcome."""
    denials: Mapping[Refused, int] = _EMPTY
    abandoned: bool = False
    draining: bool = False
    streak: int = 0
    """Tasks that have failed for good since the last that did not."""
    strikes: Mapping[str, int] = _EMPTY
    """How often each gate has failed since it last passed on the tip."""
    regression: Checked | None = None
    """A gate that had passed on the tip, failing on it."""
    intake: Literal["open", "closed", "filed"] = "filed"
    skipped: Mapping[str, str] = _EMPTY
    tainted: Mapping[str, int] = _EMPTY
    """Each kind of untrusted input whose work has landed, and the place in `commits` where it first did."""
    excepted: Mapping[str, str] = _EMPTY
    """The tasks that held the lethal trifecta, and under which exception."""
    records: int = 0
    resumes: int = 0
    was_unconfined: bool = False
    """Before its latest resume."""
    began: str = ""
    now: str = ""
    """The time of its latest record. No decision reads it."""

    @property
    def start(self) -> StartRun:
        assert self.origin is not None
        return self.origin

    @property
    def conditions(self) -> Conditions:
        assert self.terms is not None
        return self.terms

    @property
    def always_confined(self) -> bool:
        """A cluster is probed again at each resume, and may confine more than it did."""
        return self.conditions.sandbox.complete and not self.was_unconfined

    @property
    def tip(self) -> str:
        return self.commits[-1]

    @property
    def sealed(self) -> bool:
        return self.status in ("done", "failed", "unpromoted")

    @property
    def out_of_budget(self) -> bool:
        return self.conditions.budget is not None and self.spent >= self.conditions.budget

    @property
    def all_settled(self) -> bool:
        return all(task.settled for task in self.tasks.values())

    @property
    def work(self) -> list[TaskState]:
        """Without the planner and the reviewers."""
        return [task for task in self.tasks.values() if task.spec.job == "work"]

    @property
    def halt(self) -> StopReason | None:
        """Why no further agent may start."""
        if self.regression:
            return "regression"
        if self.spec.breaker and self.streak >= self.spec.breaker:
            return "streak"
        return "budget" if self.out_of_budget else "drained" if self.draining else None

    def task_named(self, name: str) -> TaskState:
        """For a name that a person typed."""
        if name not in self.tasks:
            raise UsageError(f'run {self.run_id} has no task "{one_line(name)}". {suggestion(name, self.tasks)}')
        return self.tasks[name]

    def family(self, name: str) -> list[TaskState]:
        """The task whose limits this one is under, and all that share them."""
        payer = self.tasks[self.tasks[name].payer or name]
        return [payer, *(self.tasks[other] for other in payer.subtasks)]

    def review_of(self, task: TaskState, check: str) -> TaskState | None:
        return self.tasks.get(review_id(task, check))

    def review_base(self, task: TaskState) -> str | None:
        """Where the work under review began. In the work's own tree, that work could replace its reviewer."""
        subject = task.spec.subject
        return self.tasks[subject.task].attempts[subject.attempt - 1].route.base if subject else None

    def approval_statement(self, log: str, task: TaskState) -> bytes:
        route, collected = task.last.route, task.last.collected
        assert collected
        change = (route.base, collected.commit or "", collected.patch_sha256 or "")
        return statements.of_approval(log, self.run_id, task.spec.id, route.attempt, *change)

    def with_task(self, task: TaskState) -> Self:
        return self._replace(tasks={**self.tasks, task.spec.id: task})

    def denied(self, what: Refused) -> Self:
        return self._replace(denials={**self.denials, what: self.denials.get(what, 0) + 1})

    def signals_of(self, task: TaskState) -> tuple[Check, ...]:
        """The task's own, and the check that its latest agent's manifest brings."""
        brought = self.spec.agent_checks().get(task.last.route.agent) if task.spec.job == "work" else None
        return (*task.spec.signals, brought) if brought else task.spec.signals

    def checks_for(self, task: TaskState) -> tuple[Check, ...]:
        """What must be run on a task's candidate. An unchanged tree has been through the gates already."""
        candidate = task.last.candidate
        checks = self.signals_of(task) + (self.spec.gates if candidate and candidate.built.files else ())
        # A model is asked only about work that has passed everything else.
        return tuple(sorted(checks, key=lambda check: check.kind == "review"))

    @property
    def comparable_suites(self) -> list[Check]:
        """The test suites of which it is known which tests pass on the tip."""
        suites = (check for check in self.spec.gates if check.kind == "tests")
        return [check for check in suites if check.name not in self.red or check.name in self.known_failures]

    def earlier_tests_due(self, task: TaskState) -> list[Check]:
        """Return the suites that have yet to be run as they were before the task's change."""
        candidate = task.last.candidate
        if candidate is None or candidate.built.earlier_tests is None:
            return []
        done = {result.name for result in candidate.earlier_results}
        return [check for check in self.comparable_suites if check.name not in done]

    def may_try_base_again(self, name: str) -> bool:
        """Whether the check failed on the base in a way that may be chance, and has excused nothing yet."""
        result = self.baseline.get(name)
        if result is None or result.status not in ("failed", "timeout") or name in self.tried_again:
            return False
        return not any(attempt.candidate for task in self.tasks.values() for attempt in task.attempts)

    def excuses(self, task: TaskState, result: Checked) -> bool:
        """Whether a failed check is only the failure that the run inherited."""
        if result.name not in self.red or result.status in ("error", "missing", "set_up"):
            return False
        if known := self.known_failures.get(result.name):
            return bool(result.failures) and known.issuperset(result.failures)
        if result.status == "no_tests":
            # A new project has none yet. That is excused only while another task could still write them.
            return any(not other.settled and other.spec.id != task.spec.id for other in self.work)
        return True

    def start_commit(self, task: TaskState) -> str:
        """Where a first attempt starts. It depends on what landed, and never on when."""
        handoffs = (self.tasks[name].handoff for name in task.spec.depends_on + task.spec.after)
        return max({self.commits[0], *filter(None, handoffs)}, key=self.commits.index)


def review_id(task: TaskState, check: str) -> str:
    return f"{task.spec.id}@{check}.{len(task.attempts)}"


def attempt_ref(run_id: str, task: str, attempt: int) -> str:
    return f"refs/bernstein/attempts/{run_id}/{task}/{attempt}"


def is_lost(task: TaskState) -> bool:
    """A task that was cancelled is no longer wanted, and so no failure."""
    return task.phase in LOST and not (task.withdrawn and task.withdrawn.kind == "cancel_task")


def verdict(state: RunState) -> Verdict:
    if any(is_lost(task) and task.spec.job != "review" for task in state.tasks.values()) or (state.red and state.work):
        return "failed"
    return "unpromoted" if state.promotion.phase == "refused" else "done"


def begin(run_id: str, spec: RunSpec) -> RunState:
    tasks = {task.id: TaskState(spec.admitted(task)) for task in spec.tasks}
    return RunState(run_id, spec, tasks, intake="open" if spec.backlog or spec.api else "filed")
