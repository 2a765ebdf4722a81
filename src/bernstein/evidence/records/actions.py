"""Everything that needs the gate's permission. An action holds all that its effect is allowed to do."""

from typing import Annotated, Literal

from pydantic import Field

from bernstein.evidence.records.base import Digest, Frozen, ObjectId
from bernstein.evidence.records.commands import Command
from bernstein.evidence.records.environment import Conditions, Endpoint, Hop
from bernstein.evidence.records.hooks import VETOING, Hook
from bernstein.evidence.records.manifest import Provider
from bernstein.evidence.records.operator_actions import Chore
from bernstein.evidence.records.spec import Task

Cause = Literal[
    "agent_exit",
    "timeout",
    "provider_error",
    "provider_auth",
    "rate_limited",
    "no_changes",
    "conflict",
    "check",
    "hook",
    "until",
    "denied",
    "credential",
    "conflict_markers",
    "rejected",
    "bad_answer",
    "interrupted",
    "sandbox",
    "run_budget",
    "task_budget",
    "error",
]
"""Why an attempt did not land."""

StopReason = Literal["signal", "budget", "error", "denied", "drained", "streak", "regression", "approval"]
Verdict = Literal["done", "failed", "unpromoted"]


class Signature(Frozen):
    """An SSH signature over one of `model.statements`, and whose it is by the run's allowed signers."""

    names: tuple[str, ...] = Field(min_length=1)
    """Every name that the list ties to this person. The first is the one that is shown."""
    key: str
    """The key's fingerprint."""
    at: int
    """When it was checked, in seconds since 1970. Keys and certificates can expire."""
    armoured: str

    def same_person(self, other: "Signature") -> bool:
        return self.key == other.key or not set(self.names).isdisjoint(other.names)


class StartRun(Frozen):
    kind: Literal["start_run"] = "start_run"
    spec: Digest
    graph_sha256: Digest
    base: ObjectId
    branch: str
    target: str
    """The ref that the work is promoted to: the user's branch, or HEAD if that was detached."""
    conditions: Conditions
    skipped_gates: tuple[str, ...] = ()
    skip_reason: str = ""
    started_by: str = ""
    """The signer's name, or else the user's on this machine."""
    signature: Signature | None = None
    version: str
    """The release, and since 0.2.0 a mark of its scheduler: see `evidence.versions`."""
    rules_version: int = 1
    """Which rules of a valid run its records follow. A resumed run keeps them."""


class ResumeRun(Frozen):
    kind: Literal["resume_run"] = "resume_run"
    branch: str
    tip: ObjectId
    conditions: Conditions
    version: str


class AttemptAction(Frozen):
    task: str
    attempt: int


class Route(AttemptAction):
    """Choose who makes this attempt, and issue its prompt and its card."""

    kind: Literal["route"] = "route"
    agent: str
    model: str | None
    chosen_by: Literal["step", "role", "run", "fallback"]
    reason: str = ""
    base: ObjectId


class Spawn(AttemptAction):
    kind: Literal["spawn"] = "spawn"
    agent: str
    model: str | None
    base: ObjectId
    prompt: Digest
    card: Digest
    token_id: str
    timeout_s: int


class Collect(AttemptAction):
    """Snapshot the files that a dead agent left, and keep them under `ref`."""

    kind: Literal["collect"] = "collect"
    base: ObjectId
    ref: str


class Read(AttemptAction):
    """Take a planner's or a reviewer's answer."""

    kind: Literal["read"] = "read"


class AddTasks(Frozen):
    kind: Literal["add_tasks"] = "add_tasks"
    tasks: tuple[Task, ...] = ()
    skipped: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    """The ticket files that were left where they are, and why."""
    last: bool = False
    """No more tickets are taken."""


class FileTickets(Frozen):
    """Move each ticket to the folder for how its task ended."""

    kind: Literal["file_tickets"] = "file_tickets"


class Abandon(Frozen):
    """Give a run up for good, so that another can take its tickets."""

    kind: Literal["abandon"] = "abandon"


class Judge(AttemptAction):
    """A person's word on a change that waits for one."""

    kind: Literal["approve", "reject"]
    patch_sha256: Digest
    by: str
    """The signer's name, or else the user's on this machine."""
    reason: str = ""
    signature: Signature | None = None
    via: str = ""
    """The way in, unless it was the command line."""


class Merge(AttemptAction):
    """Build the tree that would land."""

    kind: Literal["merge"] = "merge"
    onto: ObjectId
    change: ObjectId


class Foresee(AttemptAction):
    """Build the tree that would land if all the work ahead of it did, so that it can be checked early."""

    kind: Literal["foresee"] = "foresee"
    onto: ObjectId
    change: ObjectId


class RunCheck(Frozen):
    kind: Literal["check"] = "check"
    purpose: Literal["base", "task", "promotion", "tip", "early", "base_again", "earlier_tests"]
    task: str | None = None
    attempt: int | None = None
    name: str
    commit: ObjectId
    tree: ObjectId | None = None
    """None for the base, whose commit is the user's own."""


class RunHook(AttemptAction):
    """`attempt` is 0 for a task that had none. `task` is empty outside a run."""

    kind: Literal["hook"] = "hook"
    hook: Hook
    commit: ObjectId
    """What its work tree holds."""
    tree: ObjectId | None = None
    """For `pre_merge`, the tree that would land."""

    @property
    def can_veto(self) -> bool:
        return self.hook.event in VETOING


class Land(AttemptAction):
    kind: Literal["land"] = "land"
    ref: str
    old_tip: ObjectId
    tree: ObjectId


class Accept(AttemptAction):
    """Finish a task that rightly changed nothing."""

    kind: Literal["accept"] = "accept"


class Retry(AttemptAction):
    kind: Literal["retry"] = "retry"
    cause: Cause
    base: ObjectId


class Fail(AttemptAction):
    kind: Literal["fail"] = "fail"
    cause: Cause


class Block(Frozen):
    kind: Literal["block"] = "block"
    task: str
    by: str


class Drop(Frozen):
    """Settle a task that was withdrawn, once nothing of it is under way."""

    kind: Literal["drop"] = "drop"
    task: str


class CatchUp(Frozen):
    """Merge the run's work with commits that the user made meanwhile."""

    kind: Literal["catch_up"] = "catch_up"
    onto: ObjectId
    change: ObjectId


class Promote(Frozen):
    kind: Literal["promote"] = "promote"
    ref: str
    expected: ObjectId
    commit: ObjectId


class Pause(Frozen):
    kind: Literal["pause"] = "pause"
    reason: StopReason


class Seal(Frozen):
    kind: Literal["seal"] = "seal"
    status: Verdict


class CallModel(AttemptAction):
    kind: Literal["call_model"] = "call_model"
    endpoint: Endpoint
    route: str
    model: str
    request_sha256: Digest
    provider_tools: tuple[str, ...] = ()
    """What the request asks the provider to reach or run on the agent's behalf."""
    reserved_micro_usd: int | None = None
    """The most that it is expected to cost. None with no cap or no price."""


class Wait(Frozen):
    """Start no attempt with this provider until its rate limit has reset."""

    kind: Literal["wait"] = "wait"
    provider: Provider
    until: int
    """In seconds since 1970."""


class SetUp(Frozen):
    """Install the dependencies that a tree asks for. It happens within the effect of an attempt or a check."""

    kind: Literal["set_up"] = "set_up"
    within: int
    """That effect's permit."""
    task: str | None = None
    attempt: int | None = None
    commit: ObjectId
    lock_sha256: Digest
    """Of the command and of what the manifests and lock files say."""
    asked: bool = False
    """An agent asked for it, with manifests of its own."""


class Outbound(Frozen):
    task: str | None
    attempt: int | None
    set_up: int | None = None
    """The permit of the set-up step that asks, if it is not an agent."""
    host: str
    port: int


class Resolve(Outbound):
    """Look a name up, which tells it to a name server."""

    kind: Literal["resolve"] = "resolve"


class Connect(Outbound):
    """Any request to the gateway that is not a model call."""

    kind: Literal["connect"] = "connect"
    via: Literal["tunnel", "proxy", "gateway"]
    route: str = ""
    address: str | None = None
    """The one address that may be dialled. None if the name was not looked up."""
    proxy: Hop | None = None
    """The operator's own proxy, which is dialled in its place and looks the name up itself."""
    upstream: bool = False
    """It leads to a model endpoint of this run, or to the operator's proxy."""


class KeepLogin(AttemptAction):
    """Copy the tokens that an agent refreshed back into the user's login file."""

    kind: Literal["keep_login"] = "keep_login"
    agent: str


Action = Annotated[
    StartRun
    | ResumeRun
    | Route
    | Spawn
    | Collect
    | Read
    | AddTasks
    | FileTickets
    | Abandon
    | Judge
    | Merge
    | Foresee
    | RunCheck
    | RunHook
    | Land
    | Accept
    | Retry
    | Fail
    | Block
    | Drop
    | CatchUp
    | Promote
    | Pause
    | Seal
    | CallModel
    | Wait
    | SetUp
    | Resolve
    | Connect
    | KeepLogin
    | Command
    | Chore,
    Field(discriminator="kind"),
]


Facts = dict[str, bool | int | str | list[str]]
"""What the policy is told about an action."""
