"""The actions of a run: everything in it that needs a permit from the policy gate.

An action holds all that its effect is allowed to do. To add one, define its class, add the class to `Action`, give it a
row in `evidence/action_table.py`, and declare and permit it in `policies/`.
"""

from typing import Annotated, Literal

from pydantic import Field

from bernstein.evidence.records.base import Digest, FrozenModel, ObjectId
from bernstein.evidence.records.commands import AnyTaskCommand
from bernstein.evidence.records.environment import Endpoint, HostPort, RecordedEnvironment
from bernstein.evidence.records.hooks import VETO_EVENTS, Hook
from bernstein.evidence.records.manifest import Provider, ToolKind
from bernstein.evidence.records.operator_actions import OperatorAction
from bernstein.evidence.records.spec import Task

Cause = Literal[
    "agent_exit",
    "timeout",
    "provider_error",
    "provider_auth",
    "rate_limited",
    "outage",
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
"""Why a run paused before its end."""
Verdict = Literal["done", "failed", "unpromoted"]
"""How a sealed run ended."""
ToolFault = Literal["", "malformed", "too_large", "script"]


class Signature(FrozenModel):
    """An SSH signature of a start, a resume or an approval, and who made it according to the run's allowed signers."""

    names: tuple[str, ...] = Field(min_length=1)
    """Every name that the allowed signers tie to this person. The first is the one that is shown."""
    key: str
    """The key's fingerprint."""
    at: int
    """When the signature was checked, in seconds since 1970. The time matters because keys and certificates expire."""
    armoured: str

    def is_same_person(self, other: "Signature") -> bool:
        """Return whether two signatures share a key or a name."""
        return self.key == other.key or not set(self.names).isdisjoint(other.names)


class StartRun(FrozenModel):
    """Start a run from the commit `base`, with the specification in the blob `spec`."""

    kind: Literal["start_run"] = "start_run"
    spec: Digest
    graph_sha256: Digest
    """The digest of the run's tasks as they were at its start."""
    base: ObjectId
    branch: str
    """The run's own branch, on which its tasks land."""
    target: str
    """The ref that the work is promoted to: the user's branch, or HEAD if that was detached."""
    conditions: RecordedEnvironment
    skipped_gates: tuple[str, ...] = ()
    """The repository-wide checks that the operator switched off."""
    skip_reason: str = ""
    started_by: str = ""
    """The signer's name, or in an unsigned run the user's name on this machine."""
    signature: Signature | None = None
    version: str
    """The release, and since 0.2.0 a digest of its scheduler: see `evidence.versions`."""
    rules_version: int = 1
    """The version of the rules that the run's records follow. A resumed run keeps it."""


class ResumeRun(FrozenModel):
    """Continue a run that paused or whose engine died."""

    kind: Literal["resume_run"] = "resume_run"
    branch: str
    tip: ObjectId
    conditions: RecordedEnvironment
    version: str
    signature: Signature | None = None
    """Of the person who resumed a run whose start is signed. Release 0.1.0 signed no resumes."""


class AttemptAction(FrozenModel):
    """An action about one attempt at one task. Attempts are numbered from 1."""

    task: str
    attempt: int


class Route(AttemptAction):
    """Choose the agent and the model for an attempt, and issue its prompt and its card."""

    kind: Literal["route"] = "route"
    agent: str
    model: str | None
    chosen_by: Literal["step", "role", "run", "fallback"]
    reason: str = ""
    base: ObjectId
    continues: int | None = None
    """The earlier attempt whose files this one starts with, because that attempt was interrupted."""


class Spawn(AttemptAction):
    """Start an attempt's agent in a sandbox, with the prompt and the card that were issued for it."""

    kind: Literal["spawn"] = "spawn"
    agent: str
    model: str | None
    base: ObjectId
    prompt: Digest
    card: Digest
    token_id: str
    timeout_s: int


class Collect(AttemptAction):
    """Snapshot the files that an agent left when it ended, and keep the snapshot under `ref`."""

    kind: Literal["collect"] = "collect"
    base: ObjectId
    ref: str


class ReadAnswer(AttemptAction):
    """Read the answer that a planner or a reviewer left."""

    kind: Literal["read"] = "read"


class AddTasks(FrozenModel):
    """Add a planner's tasks, a backlog's tickets or a review to a run."""

    kind: Literal["add_tasks"] = "add_tasks"
    tasks: tuple[Task, ...] = ()
    skipped: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    """The ticket files that were not taken, each with the reason."""
    last: bool = False
    """The run takes no more tickets after these."""


class FileTickets(FrozenModel):
    """Move each ticket's file to the folder that matches how its task ended."""

    kind: Literal["file_tickets"] = "file_tickets"


class Abandon(FrozenModel):
    """End an unfinished run permanently, so that another run can take its tickets."""

    kind: Literal["abandon"] = "abandon"


class ReviewChange(AttemptAction):
    """A person approves or rejects a change that is waiting for review."""

    kind: Literal["approve", "reject"]
    patch_sha256: Digest
    by: str
    """The signer's name, or in an unsigned run the user's name on this machine."""
    reason: str = ""
    signature: Signature | None = None
    via: str = ""
    """The interface through which the decision came. It is empty for the command line."""
    of_call: bool = False
    """The subject is no change, but the tool call that the running agent waits on. `patch_sha256` is its digest."""


class Merge(AttemptAction):
    """Merge an attempt's snapshot onto the run's tip, to build the candidate that would land."""

    kind: Literal["merge"] = "merge"
    onto: ObjectId
    change: ObjectId


class MergeSpeculatively(AttemptAction):
    """Build the tree that would land if all the work ahead of this task landed first, to check it early."""

    kind: Literal["foresee"] = "foresee"
    onto: ObjectId
    change: ObjectId


class RunCheck(FrozenModel):
    """Run one check on one commit.

    The purpose says which commit that is: the run's base (`base`, and `base_again` for a second try), a task's
    candidate (`task`), that candidate with its tests as they were before the change (`earlier_tests`), a speculative
    candidate (`early`), the run's tip (`tip`), or the merge with the user's new commits (`promotion`).
    """

    kind: Literal["check"] = "check"
    purpose: Literal["base", "task", "promotion", "tip", "early", "base_again", "earlier_tests"]
    task: str | None = None
    attempt: int | None = None
    name: str
    commit: ObjectId
    tree: ObjectId | None = None
    """None for a check on the base, which is the user's own commit, or on the tip."""


class RunHook(AttemptAction):
    """Run a lifecycle hook. `attempt` is 0 for a task that had no attempt, and `task` is empty outside a run."""

    kind: Literal["hook"] = "hook"
    hook: Hook
    commit: ObjectId
    """The commit that the hook's work tree holds."""
    tree: ObjectId | None = None
    """For `pre_merge`, the tree that would land."""

    @property
    def can_veto(self) -> bool:
        return self.hook.event in VETO_EVENTS


class Land(AttemptAction):
    """Commit a checked tree to the run's branch `ref`, if that branch is still at `old_tip`."""

    kind: Literal["land"] = "land"
    ref: str
    old_tip: ObjectId
    tree: ObjectId


class Accept(AttemptAction):
    """Finish a task that changed nothing and did not need to."""

    kind: Literal["accept"] = "accept"


class Retry(AttemptAction):
    """Give a task another attempt, which starts from the commit `base`."""

    kind: Literal["retry"] = "retry"
    cause: Cause
    base: ObjectId


class Reopen(AttemptAction):
    """Give a session's checked work back to its agent, because the person wants to go on with it."""

    kind: Literal["reopen"] = "reopen"


class Fail(AttemptAction):
    """End a task as failed."""

    kind: Literal["fail"] = "fail"
    cause: Cause


class Block(FrozenModel):
    """End a task without starting it, because the task `by`, on which it depends, did not succeed."""

    kind: Literal["block"] = "block"
    task: str
    by: str


class Drop(FrozenModel):
    """End a task that was withdrawn, once none of its effects is under way."""

    kind: Literal["drop"] = "drop"
    task: str


class CatchUp(FrozenModel):
    """Merge the run's work with commits that the user made during the run."""

    kind: Literal["catch_up"] = "catch_up"
    onto: ObjectId
    change: ObjectId


class Promote(FrozenModel):
    """Move the user's branch `ref` to `commit`, if it is still at `expected`."""

    kind: Literal["promote"] = "promote"
    ref: str
    expected: ObjectId
    commit: ObjectId


class Pause(FrozenModel):
    """Stop a run so that it can be resumed later."""

    kind: Literal["pause"] = "pause"
    reason: StopReason


class Seal(FrozenModel):
    """End a run with its final status. No record of the run may follow the outcome."""

    kind: Literal["seal"] = "seal"
    status: Verdict


class CallModel(AttemptAction):
    """Forward one of an agent's requests to a model provider."""

    kind: Literal["call_model"] = "call_model"
    endpoint: Endpoint
    route: str
    model: str
    request_sha256: Digest
    provider_tools: tuple[str, ...] = ()
    """The tools that the request asks the provider itself to run or reach on the agent's behalf."""
    reserved_micro_usd: int | None = None
    """The most that the call is expected to cost. It is None if there is no budget or no price."""
    reserved_tokens: int | None = None
    """The most tokens that the call is expected to use. It is None if there is no budget of tokens."""
    unknown_fields: tuple[str, ...] = ()
    """The fields and blocks of the request that the gateway does not know to be free of side effects."""
    routed_to: str = ""
    """Where the cloud may run the model, if the model's name lets it leave the endpoint's region, such as `global`."""


class UseTool(AttemptAction):
    """Let an agent see one tool call in a model's reply, which it will then carry out."""

    kind: Literal["use_tool"] = "use_tool"
    model_call: int
    """The permit of the model call whose reply holds this call."""
    position: int = 0
    """How many calls come before it in that reply."""
    call_id: str = ""
    """The provider's id for the call, if it gave one."""
    tool: str
    """The agent's own name for the tool."""
    tool_kind: ToolKind
    arguments: Digest
    """A blob with the command and the arguments: see `evidence.tool_calls.CallText`."""
    outline: str = ""
    """The parts of the command that the rules' patterns matched: see `policy.commands`."""
    paths: tuple[str, ...] = ()
    """The files that the arguments name, from the repository's root. One outside the work tree is absolute."""
    touches: tuple[str, ...] = ()
    """Each of the rules' path patterns that matches one of the paths."""
    touches_only: tuple[str, ...] = ()
    """Each that matches all of them, if there are any."""
    mcp_server: str = ""
    mcp_tool: str = ""
    script: bool = False
    """The command is a program that can call any number of the agent's other tools, unseen."""
    fault: ToolFault = ""
    """Why the rules cannot judge the call, if they cannot."""


class Wait(FrozenModel):
    """Start no attempt with this provider until its rate limit has reset, or its outage may be over."""

    kind: Literal["wait"] = "wait"
    provider: Provider
    until: int
    """In seconds since 1970."""


class SetUp(FrozenModel):
    """Install the dependencies that a tree declares. This is nested in the effect of an attempt or a check."""

    kind: Literal["set_up"] = "set_up"
    within: int
    """The permit of the outer effect."""
    task: str | None = None
    attempt: int | None = None
    commit: ObjectId
    lock_sha256: Digest
    """The digest of the command and of the contents of the manifests and lock files."""
    asked: bool = False
    """An agent requested this step, and supplied its own manifests."""


class Outbound(FrozenModel):
    """An attempt by a sandbox to reach a host."""

    task: str | None
    attempt: int | None
    set_up: int | None = None
    """The permit of the set-up step that made the request, or None if an agent made it."""
    host: str
    port: int


class Resolve(Outbound):
    """Look up a host name. This needs a permit because the lookup reveals the name to a name server."""

    kind: Literal["resolve"] = "resolve"


class Connect(Outbound):
    """Serve any request to the gateway that is not a model call."""

    kind: Literal["connect"] = "connect"
    via: Literal["tunnel", "proxy", "gateway", "index", "vendor"]
    """With `index`, the proxy reads each request for a package index, and passes on only GET and HEAD.

    With `vendor`, it reads the request and adds the agent's own key.
    """
    route: str = ""
    address: str | None = None
    """The only address that may be connected to. It is None if the name was not looked up."""
    proxy: HostPort | None = None
    """The operator's own proxy, if the connection goes through it. That proxy then looks the name up."""
    upstream: bool = False
    """The destination is a model endpoint of this run, or the operator's proxy."""
    password: bool = False
    """The proxy may add the user's password for the index to this connection's requests."""


class KeepLogin(AttemptAction):
    """Write refreshed tokens to the user's login file."""

    kind: Literal["keep_login"] = "keep_login"
    agent: str


class FetchCredential(AttemptAction):
    """Connect to a token service, or run the user's own helper, for the credential of one of an agent's model calls."""

    kind: Literal["fetch_credential"] = "fetch_credential"
    host: str
    """Empty for a helper."""
    port: int


Action = Annotated[
    StartRun
    | ResumeRun
    | Route
    | Spawn
    | Collect
    | ReadAnswer
    | AddTasks
    | FileTickets
    | Abandon
    | ReviewChange
    | Merge
    | MergeSpeculatively
    | RunCheck
    | RunHook
    | Land
    | Accept
    | Retry
    | Reopen
    | Fail
    | Block
    | Drop
    | CatchUp
    | Promote
    | Pause
    | Seal
    | CallModel
    | UseTool
    | Wait
    | SetUp
    | Resolve
    | Connect
    | KeepLogin
    | FetchCredential
    | AnyTaskCommand
    | OperatorAction,
    Field(discriminator="kind"),
]
"""Any action that the policy gate can judge."""


Facts = dict[str, bool | int | str | list[str]]
"""The facts that the policy is given about an action, by name."""
