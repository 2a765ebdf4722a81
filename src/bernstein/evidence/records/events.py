"""Every event that the log can hold.

An event is stored as the `details` of a record, and `TYPE` as its `event_type`.
"""

from typing import Any, ClassVar, Literal

from bernstein.evidence.records.actions import Action, Cause, Facts, StopReason, Verdict
from bernstein.evidence.records.base import Digest, FrozenModel, ObjectId
from bernstein.evidence.records.hooks import HookStatus
from bernstein.evidence.records.money import Usage
from bernstein.evidence.records.sources import AgentFile, Source

CheckStatus = Literal["passed", "failed", "missing", "no_tests", "timeout", "error", "set_up"]
UsageSource = Literal["observed", "reported", "unknown"]
Refusal = Literal["checkout", "rewritten", "conflict", "check", "restless", "denied"]


class Event(FrozenModel):
    """The base of all events."""

    TYPE: ClassVar[str]
    ESSENTIAL_BLOBS: ClassVar[tuple[str, ...]] = ()
    """The fields that name a blob that verification needs."""
    TEXT_BLOBS: ClassVar[tuple[str, ...]] = ()
    """The fields that name a blob of free text, which may be erased or left out of a bundle."""


class LogCreated(Event):
    """A log's first record, which names the log and its first public keys."""

    TYPE = "log.created"
    log_id: str
    trust: dict[str, Any]
    original: dict[str, Digest] = {}  # noqa: RUF012 - pydantic copies defaults
    """The digests of the files of the original Bernstein's log, which were moved to `original/`."""
    earlier: dict[str, Digest] = {}  # noqa: RUF012
    """The digests of the day files and checkpoints of logs that could not be continued, which were moved to `earlier/`.
    """


class Note(Event):
    """Free text that the operator added to the log."""

    TYPE = "operator.note"
    text: str


class LogRecovered(Event):
    """A writer died in the middle of an append.

    The next writer kept the complete records, and set a torn line aside.
    """

    TYPE = "log.recovered"
    TEXT_BLOBS = ("torn",)
    file: str
    adopted: int
    torn: Digest | None


class Decided(Event):
    """The policy gate's verdict on an action. If the action is allowed, this record's `seq` is the permit's number."""

    TYPE = "gate.decision"
    ESSENTIAL_BLOBS = ("policy",)
    action: Action
    facts: Facts
    policy: Digest
    allowed: bool
    rules: tuple[str, ...]
    errors: tuple[str, ...] = ()
    approvable: bool = False
    """The action was denied, and lacks only a person's approval."""


class Stopping(Event):
    """The run has begun to stop, and will pause once its open permits have their outcomes."""

    TYPE = "run.stopping"
    TEXT_BLOBS = ("detail",)
    reason: StopReason
    detail: Digest | None = None
    by: str = ""
    """Who requested the stop. It is empty for a signal or a fault."""


class Draining(Event):
    """The operator requested a gentle stop: running agents finish, and no new one starts."""

    TYPE = "run.draining"
    by: str = ""


class FileChanged(Event):
    """The lineage of one file's net change. It counts only once the effect under `permit` has its outcome."""

    TYPE = "lineage.file"
    permit: int
    task: str
    attempt: int
    landed: bool
    commit: ObjectId
    base: ObjectId
    path: str
    change: Literal["added", "modified", "deleted"]
    mode: str | None
    sha256: Digest | None
    previous_sha256: Digest | None
    agent: str
    model: str | None
    prompt_sha256: Digest
    cost_micro_usd: int | None
    usage_source: UsageSource


class Placed(Event):
    """A container has started for the effect under `permit`, and holds none of the project's files yet."""

    TYPE = "sandbox.placed"
    ESSENTIAL_BLOBS = ("card",)
    permit: int
    image: str
    node: str
    card: Digest | None = None
    """For an agent's container, the agent's card, signed again with the node added."""


class ToolReturned(Event):
    """An agent has sent the model the result of a tool call. The result is the agent's word, and is not observed."""

    TYPE = "tool.returned"
    TEXT_BLOBS = ("result",)
    task: str
    attempt: int
    call: int
    """The number of the record that allowed the call."""
    result: Digest
    failed: bool = False
    """The agent marked the result as an error. OpenAI's protocols have no such mark."""


class Prompted(Event):
    """A model request of the session's agent under `permit` holds a new prompt of the person's."""

    TYPE = "session.prompted"
    TEXT_BLOBS = ("prompt",)
    permit: int
    prompt: Digest


class Outcome(Event):
    """The result of one permit's effect. In a run, every permit for an effect gets exactly one."""

    permit: int


class Voided(Outcome):
    """The effect was cut short. The scheduler may decide on the same action again."""

    TYPE = "permit.voided"
    TEXT_BLOBS = ("detail",)
    detail: Digest | None = None
    """The reason, if the effect's container was lost."""


class RunStarted(Outcome):
    """The run has started."""

    TYPE = "run.started"


class RunResumed(Outcome):
    """The run has been resumed."""

    TYPE = "run.resumed"


class Prepared(Outcome):
    """An attempt's prompt and card have been issued."""

    TYPE = "attempt.prepared"
    ESSENTIAL_BLOBS = ("card",)
    TEXT_BLOBS = ("prompt",)
    prompt: Digest
    card: Digest
    token_id: str
    sources: tuple[Source, ...] = ()
    agent_files: tuple[AgentFile, ...] = ()

    @property
    def trusts_programs(self) -> bool:
        """Whether the agent gets the repository's hooks, plugins and MCP servers."""
        return any(file.kind == "program" for file in self.agent_files)


class ModelCalled(Outcome):
    """A model call has ended."""

    TYPE = "model.called"
    status: int | None
    """The provider's HTTP status, or None if there was no answer."""
    model: str
    usage: Usage | None = None
    cost_micro_usd: int | None = None
    complete: bool = True
    """False if the reply was cut off. The usage and the cost are then only lower bounds."""
    estimate_micro_usd: int | None = None
    """What the budget is charged for a reply that was cut off, or has no usage or no price."""
    retry_at: int | None = None
    """When the provider's rate limit resets or its outage may be over, in seconds since 1970."""
    estimate_tokens: int | None = None
    """What a budget of tokens is charged for a reply that was cut off or has no usage."""


class Waited(Outcome):
    """The wait for a provider's rate limit is over."""

    TYPE = "provider.resumed"


class Disconnected(Outcome):
    """A connection has ended. `reached` says whether it was ever established, and the counts are of bytes."""

    TYPE = "connection.closed"
    reached: bool
    sent: int = 0
    received: int = 0


class SetUpFinished(Outcome):
    """A set-up step has ended."""

    TYPE = "set_up.finished"
    TEXT_BLOBS = ("output",)
    status: CheckStatus
    exit_code: int | None = None
    output: Digest | None = None


class Done(Outcome):
    """The outcome of an effect that has nothing to report except whether it worked."""

    TYPE = "effect.finished"
    worked: bool = True


ProviderRefusal = Literal["provider_auth", "rate_limited", "outage"]
"""The ways in which a model call can fail that are no fault of the task."""


class AgentExited(Outcome):
    """An attempt's agent has ended. `cause` is set if that already fails the attempt."""

    TYPE = "attempt.exited"
    TEXT_BLOBS = ("output", "detail", "answer")
    exit_code: int | None = None
    cause: Cause | None = None
    detail: Digest | None = None
    output: Digest | None = None
    answer: Digest | None = None
    """A planner's or a reviewer's last message."""
    reported_model: str | None = None
    reported_micro_usd: int | None = None
    refusal: ProviderRefusal | None = None
    """How the provider refused the agent's last call. If the agent also changed nothing, this is why it failed."""
    retry_at: int | None = None
    """When the usage limit of the agent's login resets, as the agent reports it. The gateway cannot see that limit."""
    output_cut: bool = False
    """The agent printed so much that `output` lacks the middle. Earlier releases did not record that."""


class Collected(Outcome):
    """The snapshot of an attempt's files has been taken."""

    TYPE = "attempt.collected"
    TEXT_BLOBS = ("detail",)
    commit: ObjectId | None
    """None if the snapshot could not be taken, in which case `detail` says why."""
    files: int = 0
    paths: tuple[str, ...] = ()
    """The first twenty changed paths."""
    ignored: tuple[str, ...] = ()
    """Up to twenty paths that the agent created and git ignores."""
    detail: Digest | None = None
    patch_sha256: Digest | None = None
    """The digest of each changed file's path, mode, and content before and after. An approval names this digest."""
    credentials: tuple[str, ...] = ()
    """Up to twenty places where new credentials were found. The snapshot holds a placeholder instead of each."""
    conflict_markers: tuple[str, ...] = ()
    """Up to twenty places where the agent left a conflict from its own merge unresolved."""


class Answered(Outcome):
    """A planner's or a reviewer's answer has been read."""

    TYPE = "attempt.answered"
    TEXT_BLOBS = ("detail",)
    result: Literal["planned", "by_rules", "declined", "approves", "refuses", "unusable"]
    detail: Digest | None = None
    """The reviewer's reasons, or what is wrong with the answer."""
    plan_file: str | None = None
    plan_sha256: Digest | None = None


class Findings(FrozenModel):
    """The paths of a change that deserve attention, at most twenty of each kind."""

    state_files: tuple[str, ...] = ()
    check_files: tuple[str, ...] = ()
    """Deleted tests, and files that define a check, where the step does not own them."""
    changed_checks: tuple[str, ...] = ()
    edited_tests: tuple[str, ...] = ()
    unowned_files: tuple[str, ...] = ()


class Impact(FrozenModel):
    """How large a change is, and which of the policies' path patterns it matches."""

    lines: int = 0
    """The lines added plus the lines removed."""
    binary_files: int = 0
    deleted_files: int = 0
    blast_radius: int = 0
    touches: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    """Each pattern that matches a changed path, and the first such path."""
    touches_only: tuple[str, ...] = ()
    """Each pattern that matches every changed path."""


class EarlierTests(FrozenModel):
    """A candidate with its test files as they were before the change."""

    commit: ObjectId
    tree: ObjectId


class Merged(Outcome):
    """A candidate has been built."""

    TYPE = "candidate.built"
    commit: ObjectId
    tree: ObjectId
    files: int
    findings: Findings = Findings.model_construct()
    impact: Impact = Impact.model_construct()
    earlier_tests: EarlierTests | None = None
    """Set if the change edits tests. Each test suite must then also be run on this tree."""


class Conflicted(Outcome):
    """A merge failed with conflicts in these paths."""

    TYPE = "candidate.conflicted"
    paths: tuple[str, ...]


class MergedSpeculatively(Outcome):
    """A speculative candidate has been built."""

    TYPE = "candidate.foreseen"
    commit: ObjectId
    tree: ObjectId


class Checked(Outcome):
    """A check has ended."""

    TYPE = "check.finished"
    TEXT_BLOBS = ("output",)
    name: str
    status: CheckStatus
    exit_code: int | None = None
    output: Digest | None = None
    lock_sha256: Digest | None = None
    """Identifies the dependencies that the set-up step installed for the check. None means the checkout's own."""
    needs: tuple[str, ...] = ()
    """If the set-up step failed because it was denied network access, the flags that would allow that access."""
    stale_locks: tuple[str, ...] = ()
    same_as: int | None = None
    """If set, nothing was run. The result is reused from this permit, for the same check on the same tree."""
    skipped: int = 0
    """How many tests the runner said that it skipped."""
    failures: tuple[str, ...] = ()
    """Every test that failed. It is empty unless the runner tried every test and named every failure."""
    broken_tests: tuple[str, ...] = ()
    """For the purpose `earlier_tests`, up to twenty tests that passed before the change and fail with it."""
    weakened_tests: tuple[str, ...] = ()
    """The broken tests whose assertions the change removed or skipped."""


class HookFinished(Outcome):
    """A hook has ended."""

    TYPE = "hook.finished"
    TEXT_BLOBS = ("reason", "output")
    status: HookStatus
    exit_code: int | None = None
    reason: Digest | None = None
    output: Digest | None = None


class Landed(Outcome):
    """A task's change has been committed to the run's branch."""

    TYPE = "task.landed"
    commit: ObjectId


class Promoted(Outcome):
    """The user's branch has been moved to the run's work."""

    TYPE = "run.promoted"


class TargetMoved(Outcome):
    """The user's branch was not moved, because it has new commits up to `head`."""

    TYPE = "run.target_moved"
    head: ObjectId


class NotPromoted(Outcome):
    """The user's branch cannot be moved, so the work stays on the run's branch."""

    TYPE = "run.not_promoted"
    TEXT_BLOBS = ("detail",)
    cause: Refusal
    detail: Digest


class Sealed(Outcome):
    """The run has ended. This is its last record."""

    TYPE = "run.sealed"
    status: Verdict
    tip: ObjectId
    records: int
    """How many of the run's records come before this one."""


class KeysRotated(Outcome):
    """The log has new keys. `trust` holds their public halves."""

    TYPE = "keys.rotated"
    trust: dict[str, Any]
    handover: str
    """A note that the old and the new checkpoint key both signed."""


class KeyRevoked(Outcome):
    """A key no longer vouches for record `from_seq` or any later one."""

    TYPE = "keys.revoked"
    key_id: str
    from_seq: int


class Erased(Outcome):
    """A blob has been deleted."""

    TYPE = "blob.erased"


class EvidenceKept(Outcome):
    """A run's bundle has been stored in git, in this commit."""

    TYPE = "evidence.kept"
    commit: ObjectId


class Timestamped(Outcome):
    """An authority has issued an RFC 3161 token for the checkpoint that covers the permit."""

    TYPE = "log.timestamped"
    ESSENTIAL_BLOBS = ("checkpoint", "token")
    checkpoint: Digest
    token: Digest


class Cosigned(Outcome):
    """Witnesses have cosigned a checkpoint. The blob is its note, with the log's signature and theirs."""

    TYPE = "log.cosigned"
    ESSENTIAL_BLOBS = ("checkpoint",)
    checkpoint: Digest


class Stored(Outcome):
    """A checkpoint or a bundle has been uploaded to a sink."""

    TYPE = "sink.stored"
    name: str
    """The object's name within the log's folder in the sink. The name ends in the SHA-256 of the object."""
    version: str | None = None
    artifacts: int = 0


EVENTS: dict[str, type[Event]] = {
    kind.TYPE: kind for kind in (*Event.__subclasses__(), *Outcome.__subclasses__()) if kind is not Outcome
}
"""Every class of event, by its `event_type`."""
