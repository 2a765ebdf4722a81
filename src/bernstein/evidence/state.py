"""A run's state: what is known about it after some of its records.

States are immutable. They are named tuples because the fold copies several for each record, and `_replace` is many
times faster than `dataclasses.replace`.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.evidence.records import statements
from bernstein.evidence.records.actions import (
    Action,
    Cause,
    Outbound,
    ReviewChange,
    Route,
    RunHook,
    SetUp,
    Signature,
    Spawn,
    StartRun,
    StopReason,
    UseTool,
    Verdict,
)
from bernstein.evidence.records.commands import Claim, Complete, PostedTask, Progress, Withdraw
from bernstein.evidence.records.environment import RecordedEnvironment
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
from bernstein.evidence.records.network import authority, is_host_name, parse_ip_literal
from bernstein.evidence.records.spec import SHELL_AGENT, Check, RunSpec, Task
from bernstein.evidence.transitions import FINISHED, UNSUCCESSFUL, Phase
from bernstein.text.display import one_line, suggestion

_EMPTY: Mapping[Any, Any] = {}
"""The default of every mapping below. It is shared, which is safe because no state is ever changed in place."""


class Failure(NamedTuple):
    """Why an attempt or a promotion failed."""

    cause: Cause
    detail: str | None = None
    """The digest of a blob that explains the failure."""
    check: Checked | None = None
    names: tuple[str, ...] = ()
    """The paths or places at fault, or the rules that denied."""


class DenialKey(NamedTuple):
    """What the policy denied, reduced to a key by which repeats are counted.

    A denied connection has a host, and leaves out which task asked for it.
    """

    rules: tuple[str, ...]
    host: str = ""
    port: int = 0
    address: str | None = None
    route: str = ""
    by_set_up: bool = False
    action: str = ""
    """The kind of the action, unless it is a connection or a model call."""
    task: str | None = None

    @classmethod
    def of(cls, action: Outbound, rules: tuple[str, ...]) -> Self:
        """Return the key for a lookup or a connection that these rules denied."""
        address = getattr(action, "address", None)
        route = getattr(action, "route", "")
        return cls(rules, action.host, action.port, address, route, by_set_up=action.set_up is not None)

    @property
    def flag(self) -> str | None:
        """The command-line flag that would allow the connection, or None if no flag can."""
        if (
            self.route
            or "gateway-only" in self.rules
            or not (self.port and (is_host_name(self.host) or parse_ip_literal(self.host)))
        ):
            return None
        if self.rules == ("lethal-trifecta",):
            return "--allow-trifecta REASON"
        option = "--allow-index" if self.by_set_up else "--allow-network"
        if "private-address" in self.rules and self.address:
            return f"{option} {authority(self.address, self.port)}"
        return f"{option} {authority(self.host, self.port)}" if "network-not-allowed" in self.rules else None


class Candidate(NamedTuple):
    """A tree that would land on the commit `onto`, and the results of the checks on it so far."""

    onto: str
    built: Merged
    results: tuple[Checked, ...] = ()
    earlier_results: tuple[Checked, ...] = ()
    """If the change edits tests, the results of the test suites as they were before the change."""

    @property
    def weakened_tests(self) -> list[str]:
        return [name for result in self.earlier_results for name in result.weakened_tests]


class SpeculativeCandidate(NamedTuple):
    """The tree that an attempt would land if the work ahead of it landed first, and the results known for that tree."""

    onto: str
    """The tree that it is built on, or the run's base commit while nothing has landed."""
    commit: str | None = None
    """None until it is built, and permanently if building it fails."""
    tree: str | None = None
    results: Mapping[str, Checked] = _EMPTY
    declined: str | None = None
    """The tip at the time when an early check could not run. No early check is tried again until the tip moves."""


class HeldCall(NamedTuple):
    """A tool call that lacks only people's approval, and what they have decided so far."""

    action: UseTool
    rules: tuple[str, ...] = ()
    """The rules that require the approval."""
    approvals: tuple[ReviewChange, ...] = ()
    rejection: ReviewChange | None = None

    @property
    def digest(self) -> str:
        """The digest that a review names. It covers the arguments, and the one reply that the call came in."""
        return sha256(self.action.canonical())

    @property
    def signatures(self) -> list[Signature]:
        return [approval.signature for approval in self.approvals if approval.signature]


class Attempt(NamedTuple):
    """One agent's try at a task. Each step that has happened so far has its record here."""

    route: Route
    prepared: Prepared | None = None
    spawn: Spawn | None = None
    exited: AgentExited | None = None
    collected: Collected | None = None
    candidate: Candidate | None = None
    speculative: SpeculativeCandidate | None = None
    failure: Failure | None = None
    by_model: Mapping[str, Spend] = _EMPTY
    """The calls that the gateway metered, by the model that answered."""
    answered: Answered | None = None
    held_by: tuple[str, ...] = ()
    """The rules that required an approval."""
    approvals: tuple[ReviewChange, ...] = ()
    rejection: ReviewChange | None = None
    by_login: bool = False
    """The agent paid with its own login or key, and not through the gateway."""
    credential_inside: bool = False
    """That login or key was in the agent's sandbox."""
    open_network: bool = False
    """The agent could reach the whole network."""
    connected: bool = False
    """The agent was allowed to connect to some host."""
    provider_refusals: bool = False
    """The provider refused one of the agent's calls, and billed nothing for that call."""
    charged: int = 0
    """The micro-dollars that count against the budget: known costs, and estimates where a cost is incomplete."""
    began: str = ""
    """When the agent was started, as a timestamp of the log."""
    ended: str = ""
    tool_calls: int = 0
    """How many tool calls the policy gate has judged."""
    held_call: HeldCall | None = None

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
    def reported_cost(self) -> int | None:
        """The cost that the agent itself reported, where that is used in place of the gateway's figure.

        It is used only if the gateway has no cost and the agent can know better. Claude Code, the only agent that
        reports a cost, prices every other vendor's model as one of its own.
        """
        if self.exited is None or self.exited.reported_micro_usd is None:
            return None
        spend = self.spend
        if spend.cost is not None or not all(name.startswith("claude") for name in self.by_model):
            return None
        return max(self.exited.reported_micro_usd, spend.known)

    @property
    def used_no_model(self) -> bool:
        """Whether the attempt is known to have used no model.

        That holds for a shell command that reached no host, because a command gets no token for the gateway.
        """
        return self.route.agent == SHELL_AGENT and not (self.open_network or self.connected)

    @property
    def usage_source(self) -> UsageSource:
        """Where the figures for tokens and cost come from: the gateway, the agent's own report, or nowhere."""
        if self.used_no_model:
            return "observed"
        if self.reported_cost is not None:
            return "reported"
        return "observed" if self.spend.unpriced < self.spend.calls or self.spend.input_tokens else "unknown"

    @property
    def cost(self) -> int | None:
        """The attempt's cost in micro-dollars, or None if it is unknown."""
        if self.used_no_model:
            return 0
        return self.spend.cost if self.reported_cost is None else self.reported_cost

    @property
    def model(self) -> str | None:
        """The model that produced the most output.

        There can be several, because agents give side jobs to small models.
        """
        if self.by_model:
            return max(self.by_model, key=lambda name: (self.by_model[name].output_tokens, self.by_model[name].known))
        return self.exited.reported_model if self.exited else None


class TaskState(NamedTuple):
    """What is known about one task of a run."""

    spec: Task
    phase: Phase = "pending"
    busy: bool = False
    """An effect other than a model call is under way."""
    attempts: tuple[Attempt, ...] = ()
    retry_base: str | None = None
    """The commit from which the next attempt starts, once a retry has been decided."""
    retry_denied: bool = False
    commit: str | None = None
    """The commit that the task landed as."""
    blocked_by: str | None = None
    arrived: int = 0
    """How many records the run had when the task's work last joined the merge queue."""
    successor_base: str | None = None
    """Once the task has ended, the earliest commit from which a task that waited for it may start."""
    created: str = ""
    """When the task joined the run. It is empty for a task that was there from the start."""
    finished: str = ""
    post: PostedTask | None = None
    budget_owner: str | None = None
    """For a worker's subtask, the task at the root of its family, whose limits it shares."""
    subtasks: tuple[str, ...] = ()
    """The tasks that share this task's limits."""
    claim: Claim | None = None
    completed: Complete | None = None
    withdrawn: Withdraw | None = None
    progress: tuple[tuple[str, Progress], ...] = ()
    """The latest progress reports, each with its time."""
    hooks: tuple[tuple[RunHook, HookFinished], ...] = ()
    unverified_by: frozenset[str] = frozenset()
    """The red checks that could not be compared test by test when the task landed, and have not passed since."""

    @property
    def claimed(self) -> bool:
        """Whether someone has claimed the task, so that no agent may start on it."""
        return self.claim is not None and not self.completes(len(self.attempts) + 1) and self.phase == "pending"

    def amended(self, **changes: Any) -> Self:
        """Return the task with these changes to the fields of its latest attempt."""
        return self._replace(attempts=(*self.attempts[:-1], self.last_attempt._replace(**changes)))

    def completes(self, attempt: int) -> bool:
        """Return whether a `complete_task` command names this attempt."""
        return self.completed is not None and self.completed.attempt == attempt

    def must_stop_agent(self, attempt: int) -> bool:
        """Return whether a command requires this attempt's agent to stop."""
        return self.withdrawn is not None or self.completes(attempt)

    @property
    def waits_for_a_person(self) -> bool:
        return self.phase == "awaiting" or self.claimed

    @property
    def waiting_call(self) -> HeldCall | None:
        """The tool call for whose approval the task's agent is waiting, if there is one."""
        held = self.last_attempt.held_call if self.phase == "running" and not self.last_attempt.exited else None
        return held if held and not held.rejection else None

    @property
    def is_finished(self) -> bool:
        """Whether the task has reached a final phase."""
        return self.phase in FINISHED

    @property
    def last_attempt(self) -> Attempt:
        """The latest attempt. There must be one."""
        return self.attempts[-1]

    @property
    def iterations(self) -> list[Attempt]:
        """The attempts of a loop that ended without meeting its `until` condition."""
        return [attempt for attempt in self.attempts if attempt.failure and attempt.failure.cause == "until"]

    @property
    def out_of_iterations(self) -> bool:
        return self.spec.node is not None and len(self.iterations) == self.spec.node.max_iterations

    def kept_iterations_for(self, number: int) -> list[Attempt]:
        """Return the earlier iterations of a loop whose work attempt `number` starts with.

        After a conflict that work can no longer land, so the loop begins again from the tip.
        """
        iterations: list[Attempt] = []
        for attempt in self.attempts[: number - 1]:
            cause = attempt.failure.cause if attempt.failure else None
            if cause == "conflict":
                iterations = []
            elif cause == "until":
                iterations.append(attempt)
        return iterations

    @property
    def kept_iterations(self) -> list[Attempt]:
        """The iterations of a loop whose work the next attempt starts with."""
        return self.kept_iterations_for(len(self.attempts) + 1)

    def continued_by(self, attempt: Attempt) -> list[Attempt]:
        """Return the interrupted attempts whose work this attempt starts with, earliest first."""
        chain: list[Attempt] = []
        while attempt.route.continues:
            attempt = self.attempts[attempt.route.continues - 1]
            chain.insert(0, attempt)
        return chain

    def contributors_to(self, attempt: Attempt) -> list[Attempt]:
        """Return every earlier attempt whose work is in this attempt's files, in order."""
        iterations = self.kept_iterations_for(attempt.route.attempt)
        earlier = [part for iteration in iterations for part in (*self.continued_by(iteration), iteration)]
        return earlier + self.continued_by(attempt)

    @property
    def starting_files(self) -> tuple[str, str] | None:
        """The two commits whose merge the latest attempt starts with, if it does not start with its base alone."""
        if continued := self.continued_by(self.last_attempt):
            collected = continued[-1].collected
            assert collected
            assert collected.commit
            return continued[-1].route.base, collected.commit
        return self.carried_change

    @property
    def carried_change(self) -> tuple[str, str] | None:
        """The base and the change whose merge `until` last judged, and from which a loop's next iteration goes on."""
        last = next(reversed(self.kept_iterations), None)
        if last and last.candidate and last.collected and last.collected.commit:
            return last.candidate.onto, last.collected.commit
        return None

    @property
    def is_reviewable(self) -> bool:
        """Whether a person may approve or reject the change now.

        That is so while it awaits approval, and also between a signed approval and the checks that follow it.
        """
        takes_another_approval = self.phase == "queued" and not self.busy and bool(self.last_attempt.signatures)
        return (self.phase == "awaiting" or takes_another_approval) and not self.withdrawn

    @property
    def spent(self) -> int:
        """The micro-dollars that all its attempts count against the budget."""
        return sum(attempt.charged for attempt in self.attempts)


class Promotion(NamedTuple):
    """The progress of moving the user's branch to the run's work."""

    phase: Literal["pending", "moved", "checking", "promoted", "refused"] = "pending"
    head: str | None = None
    """Where the user's branch was last seen, if it has moved."""
    candidate: Candidate | None = None
    """The merge of the run's work with the user's new commits."""
    rounds: int = 0
    """How many times the user's branch was found to have moved."""
    refusal: Refusal | None = None
    failure: Failure | None = None


class RunState(NamedTuple):
    """What is known about a run after some of its records. `apply` derives each state from the one before."""

    run_id: str
    spec: RunSpec
    tasks: Mapping[str, TaskState]
    status: Literal["new", "refused", "running", "paused"] | Verdict = "new"
    origin: StartRun | None = None
    """The action that started the run. It is None only before the first record: see `start`."""
    latest_environment: RecordedEnvironment | None = None
    """The environment of the start or of the latest resume. It is None only before the first record."""
    policy: str | None = None
    """The digest of the policies that judge every action of the run."""
    commits: tuple[str, ...] = ()
    """The base, and then each commit that landed."""
    tip_tree: str | None = None
    """The tree of the latest landed commit, once something has landed."""
    proven: Mapping[str, Mapping[str, Checked]] = _EMPTY
    """The repository-wide checks that passed early, by tree and then by name.

    If work lands in another order, another task can end up with the same tree and reuse these results.
    """
    open_permits: Mapping[int, Action] = _EMPTY
    """The actions whose permits have no outcome yet, by the permit's record number."""
    baseline: Mapping[str, Checked] = _EMPTY
    """The result of each repository-wide check on the base."""
    red_checks: frozenset[str] = frozenset()
    """The checks that failed on the base, and have not passed on a landed tree since."""
    known_failures: Mapping[str, frozenset[str]] = _EMPTY
    """The tests that fail on the tip, for each red check whose runner names them all."""
    tried_again: frozenset[str] = frozenset()
    """The checks that failed on the base, and were run there a second time."""
    promotion: Promotion = Promotion()
    stopping: Stopping | None = None
    stopped_by: tuple[str, ...] = ()
    """The rules that denied a step of the run itself."""
    spent: int = 0
    """The micro-dollars that count against the run's budget."""
    tokens: int = 0
    """The tokens that count against the run's budget of tokens."""
    highest_call_cost: int | None = None
    """The highest charge for one model call, once any call has been answered."""
    limited: Mapping[Provider, int] = _EMPTY
    """The providers that are rate-limited, each with the time at which its limit resets."""
    set_ups: tuple[tuple[SetUp, SetUpFinished], ...] = ()
    due_hooks: tuple[RunHook, ...] = ()
    """The queue of hooks that cannot veto. Each stays here until it has finished."""
    denials: Mapping[DenialKey, int] = _EMPTY
    """How many times each thing was denied."""
    abandoned: bool = False
    draining: bool = False
    streak: int = 0
    """How many tasks have failed in a row, for the circuit breaker."""
    strikes: Mapping[str, int] = _EMPTY
    """How many times each repository-wide check has failed since it last passed on the tip."""
    regression: Checked | None = None
    """The result of a check that used to pass on the tip and now fails there."""
    intake: Literal["open", "closed", "filed"] = "filed"
    """Whether tasks may still join ("open"), tickets must still be filed ("closed"), or neither ("filed")."""
    skipped: Mapping[str, str] = _EMPTY
    """The ticket files that were not taken, each with the reason."""
    tainted: Mapping[str, int] = _EMPTY
    """Each kind of untrusted input that has influenced landed work, with the index in `commits` where it first did."""
    excepted: Mapping[str, str] = _EMPTY
    """The tasks that had the lethal trifecta, each with the exception that allowed it."""
    records: int = 0
    resumes: int = 0
    was_unconfined: bool = False
    """The sandbox was incomplete at some time before the latest resume."""
    began: str = ""
    now: str = ""
    """The time of the latest record. No decision may depend on it."""

    @property
    def start(self) -> StartRun:
        """The action that started the run."""
        assert self.origin is not None
        return self.origin

    @property
    def environment(self) -> RecordedEnvironment:
        """The run's environment, as of its start or its latest resume."""
        assert self.latest_environment is not None
        return self.latest_environment

    @property
    def always_confined(self) -> bool:
        """Whether the sandbox has been complete for the whole run.

        A cluster is probed again at each resume, and may confine more than it did before.
        """
        return self.environment.sandbox.is_complete and not self.was_unconfined

    @property
    def tip(self) -> str:
        """The latest commit of the run's branch."""
        return self.commits[-1]

    @property
    def sealed(self) -> bool:
        return self.status in ("done", "failed", "unpromoted")

    @property
    def out_of_tokens(self) -> bool:
        return self.environment.token_budget is not None and self.tokens >= self.environment.token_budget

    @property
    def out_of_budget(self) -> bool:
        """Whether the run's budget of money or of tokens is spent."""
        return self.out_of_tokens or (self.environment.budget is not None and self.spent >= self.environment.budget)

    @property
    def all_finished(self) -> bool:
        return all(task.is_finished for task in self.tasks.values())

    @property
    def work_tasks(self) -> list[TaskState]:
        """The tasks other than the planner and the reviewers."""
        return [task for task in self.tasks.values() if task.spec.job == "work"]

    @property
    def halt_reason(self) -> StopReason | None:
        """The reason why no further agent may start, if there is one."""
        if self.regression:
            return "regression"
        if self.spec.breaker and self.streak >= self.spec.breaker:
            return "streak"
        if self.out_of_budget:
            return "budget"
        return "drained" if self.draining else None

    def task_named(self, name: str) -> TaskState:
        """Return the task with a name that a person typed.

        Raises:
            UsageError: The run has no such task.
        """
        if name not in self.tasks:
            raise UsageError(f'run {self.run_id} has no task "{one_line(name)}". {suggestion(name, self.tasks)}')
        return self.tasks[name]

    def tasks_sharing_limits(self, name: str) -> list[TaskState]:
        """Return all tasks that share this task's limits, starting with the task that those limits belong to."""
        root = self.tasks[self.tasks[name].budget_owner or name]
        return [root, *(self.tasks[other] for other in root.subtasks)]

    def review_of(self, task: TaskState, check: str) -> TaskState | None:
        """Return the task that reviews this task's latest attempt for the given check, if it has been added."""
        return self.tasks.get(review_id(task, check))

    def review_base(self, task: TaskState) -> str | None:
        """For a review, return the commit on which the reviewed work began, and otherwise None.

        A reviewer must not start in the reviewed tree, where the work could have replaced the reviewer itself.
        """
        subject = task.spec.subject
        return self.tasks[subject.task].attempts[subject.attempt - 1].route.base if subject else None

    def approval_statement(self, log: str, task: TaskState) -> bytes:
        """Return the text that a person signs to approve the task's latest change, or its waiting tool call."""
        route = task.last_attempt.route
        if held := task.waiting_call:
            return statements.tool_approval_statement(log, self.run_id, task.spec.id, route.attempt, held.digest)
        collected = task.last_attempt.collected
        assert collected
        change = (route.base, collected.commit or "", collected.patch_sha256 or "")
        return statements.approval_statement(log, self.run_id, task.spec.id, route.attempt, *change)

    def with_task(self, task: TaskState) -> Self:
        """Return the state with this task in place of the one with the same id."""
        return self._replace(tasks={**self.tasks, task.spec.id: task})

    def with_denial(self, denial: DenialKey) -> Self:
        """Return the state with one more denial counted."""
        return self._replace(denials={**self.denials, denial: self.denials.get(denial, 0) + 1})

    def signals_of(self, task: TaskState) -> tuple[Check, ...]:
        """Return the task's completion signals, and the check from the manifest of its latest agent, if any."""
        agent_check = self.spec.agent_checks().get(task.last_attempt.route.agent) if task.spec.job == "work" else None
        return (*task.spec.signals, agent_check) if agent_check else task.spec.signals

    def checks_for(self, task: TaskState) -> tuple[Check, ...]:
        """Return the checks that must run on a task's candidate, in order.

        A candidate that changes nothing skips the repository-wide checks, because they have already run on that tree.
        """
        candidate = task.last_attempt.candidate
        checks = self.signals_of(task) + (self.spec.gates if candidate and candidate.built.files else ())
        # Reviews come last, so that a model is asked only about work that has passed everything else.
        return tuple(sorted(checks, key=lambda check: check.kind == "review"))

    @property
    def comparable_suites(self) -> list[Check]:
        """The test suites for which it is known which tests pass on the tip."""
        suites = (check for check in self.spec.gates if check.kind == "tests")
        return [check for check in suites if check.name not in self.red_checks or check.name in self.known_failures]

    def earlier_tests_due(self, task: TaskState) -> list[Check]:
        """Return the suites that must still be run with their tests as they were before the task's change."""
        candidate = task.last_attempt.candidate
        if candidate is None or candidate.built.earlier_tests is None:
            return []
        done = {result.name for result in candidate.earlier_results}
        return [check for check in self.comparable_suites if check.name not in done]

    def may_try_base_again(self, name: str) -> bool:
        """Return whether a check may run on the base a second time.

        It must have failed in a way that could be flaky, and no candidate may exist yet that the failure could excuse.
        """
        result = self.baseline.get(name)
        if result is None or result.status not in ("failed", "timeout") or name in self.tried_again:
            return False
        return not any(attempt.candidate for task in self.tasks.values() for attempt in task.attempts)

    def excuses(self, task: TaskState, result: Checked) -> bool:
        """Return whether a failed result is no worse than the failure that the run inherited from its base."""
        if result.name not in self.red_checks or result.status in ("error", "missing", "set_up"):
            return False
        if known := self.known_failures.get(result.name):
            return bool(result.failures) and known.issuperset(result.failures)
        if result.status == "no_tests":
            # A new project has no tests yet. That is excused only while another task could still write some.
            return any(not other.is_finished and other.spec.id != task.spec.id for other in self.work_tasks)
        return True

    def start_commit(self, task: TaskState) -> str:
        """Return the commit on which a task's first attempt starts.

        The result depends only on which commits landed, and never on timing.
        """
        bases = (self.tasks[name].successor_base for name in task.spec.depends_on + task.spec.after)
        return max({self.commits[0], *filter(None, bases)}, key=self.commits.index)


def review_id(task: TaskState, check: str) -> str:
    """Return the id of the task that reviews this task's latest attempt for the given check."""
    return f"{task.spec.id}@{check}.{len(task.attempts)}"


def attempt_ref(run_id: str, task: str, attempt: int) -> str:
    """Return the git ref that keeps an attempt's snapshot."""
    return f"refs/bernstein/attempts/{run_id}/{task}/{attempt}"


def counts_as_failure(task: TaskState) -> bool:
    """Return whether a task counts as a failure of the run. A cancelled task is no longer wanted, so it does not."""
    return task.phase in UNSUCCESSFUL and not (task.withdrawn and task.withdrawn.kind == "cancel_task")


def final_status(state: RunState) -> Verdict:
    """Return the status with which the run must be sealed."""
    if any(counts_as_failure(task) and task.spec.job != "review" for task in state.tasks.values()):
        return "failed"
    if state.red_checks and state.work_tasks:
        return "failed"
    return "unpromoted" if state.promotion.phase == "refused" else "done"


def initial_state(run_id: str, spec: RunSpec) -> RunState:
    """Return a run's state before its first record."""
    tasks = {task.id: TaskState(spec.with_run_restrictions(task)) for task in spec.tasks}
    return RunState(run_id, spec, tasks, intake="open" if spec.backlog or spec.api else "filed")
