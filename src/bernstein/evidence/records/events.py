"""Everything that the log can say. An event is the `details` of a record, and `TYPE` is its `event_type`."""

from typing import Any, ClassVar, Literal

from bernstein.evidence.records.actions import Action, Cause, Facts, StopReason, Verdict
from bernstein.evidence.records.base import Digest, Frozen, ObjectId
from bernstein.evidence.records.hooks import HookStatus
from bernstein.evidence.records.money import Usage
from bernstein.evidence.records.sources import Source

CheckStatus = Literal["passed", "failed", "missing", "no_tests", "timeout", "error", "set_up"]
UsageSource = Literal["observed", "reported", "unknown"]
Refusal = Literal["checkout", "rewritten", "conflict", "check", "restless", "denied"]


class Event(Frozen):
    TYPE: ClassVar[str]
    ESSENTIAL_BLOBS: ClassVar[tuple[str, ...]] = ()
    """The fields that name a blob that verification needs."""
    TEXT_BLOBS: ClassVar[tuple[str, ...]] = ()
    """The fields that name a blob of free text, which may be erased or left out of a bundle."""


class LogCreated(Event):
    TYPE = "log.created"
    log_id: str
    trust: dict[str, Any]
    original: dict[str, Digest] = {}  # noqa: RUF012 - pydantic copies defaults
    """The files of the original Bernstein's log, which were moved to `original/`."""
    earlier: dict[str, Digest] = {}  # noqa: RUF012
    """The day files and checkpoints of logs that could not go on, which were moved to `earlier/`."""


class Note(Event):
    TYPE = "operator.note"
    text: str


class LogRecovered(Event):
    """A writer died in the middle of an append. The next one kept its whole records and set a torn line aside."""

    TYPE = "log.recovered"
    TEXT_BLOBS = ("torn",)
    file: str
    adopted: int
    torn: Digest | None


class Decided(Event):
    """The gate's verdict. When it allows, this record's `seq` is the permit."""

    TYPE = "gate.decision"
    ESSENTIAL_BLOBS = ("policy",)
    action: Action
    facts: Facts
    policy: Digest
    allowed: bool
    rules: tuple[str, ...]
    errors: tuple[str, ...] = ()
    approvable: bool = False
    """It was denied, and a person's approval is all that it lacks."""


class Stopping(Event):
    TYPE = "run.stopping"
    TEXT_BLOBS = ("detail",)
    reason: StopReason
    detail: Digest | None = None
    by: str = ""
    """Who asked for it, unless it was a signal or a fault."""


class Draining(Event):
    """The operator asked for a stop: agents at work finish, and no other starts."""

    TYPE = "run.draining"
    by: str = ""


class FileChanged(Event):
    """Lineage: one file's net change. It counts once the effect under `permit` has its outcome."""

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
    """A container has started for the effect under `permit`, and nothing of the project's is in it yet."""

    TYPE = "sandbox.placed"
    ESSENTIAL_BLOBS = ("card",)
    permit: int
    image: str
    node: str
    card: Digest | None = None
    """For an agent: its card again, with the node."""


class Outcome(Event):
    """What came of one permit. Every permit for an effect gets exactly one."""

    permit: int


class Voided(Outcome):
    """The effect was cut short. The scheduler may decide it again."""

    TYPE = "permit.voided"
    TEXT_BLOBS = ("detail",)
    detail: Digest | None = None
    """Why, if its container was lost."""


class RunStarted(Outcome):
    TYPE = "run.started"


class RunResumed(Outcome):
    TYPE = "run.resumed"


class Prepared(Outcome):
    TYPE = "attempt.prepared"
    ESSENTIAL_BLOBS = ("card",)
    TEXT_BLOBS = ("prompt",)
    prompt: Digest
    card: Digest
    token_id: str
    sources: tuple[Source, ...] = ()


class ModelCalled(Outcome):
    TYPE = "model.called"
    status: int | None
    """The provider's HTTP status, or None if there was no answer."""
    model: str
    usage: Usage | None = None
    cost_micro_usd: int | None = None
    complete: bool = True
    """False when the reply was cut off, so that usage and cost are at most a lower bound."""
    estimate_micro_usd: int | None = None
    """What the budget is charged for a reply that was cut off, or has no usage or no price."""
    retry_at: int | None = None
    """When the provider's rate limit resets, in seconds since 1970."""


class Waited(Outcome):
    TYPE = "provider.resumed"


class Disconnected(Outcome):
    TYPE = "connection.closed"
    reached: bool
    sent: int = 0
    received: int = 0


class SetUpFinished(Outcome):
    TYPE = "set_up.finished"
    TEXT_BLOBS = ("output",)
    status: CheckStatus
    exit_code: int | None = None
    output: Digest | None = None


class Done(Outcome):
    """For an effect with nothing to report but whether it worked."""

    TYPE = "effect.finished"
    worked: bool = True


class AgentExited(Outcome):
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
    refusal: Literal["provider_auth", "rate_limited"] | None = None
    """How the provider refused its last call. That is why it failed, if it also changed nothing."""
    retry_at: int | None = None
    """When its login's usage limit resets, by its own word. The gateway cannot see that."""


class Collected(Outcome):
    TYPE = "attempt.collected"
    TEXT_BLOBS = ("detail",)
    commit: ObjectId | None
    """None if the files could not be taken; `detail` says why."""
    files: int = 0
    paths: tuple[str, ...] = ()
    """The first twenty of them."""
    ignored: tuple[str, ...] = ()
    """Up to twenty paths that the agent made and git ignores."""
    detail: Digest | None = None
    patch_sha256: Digest | None = None
    """Of each changed file's path, mode, and content before and after. An approval names it."""
    credentials: tuple[str, ...] = ()
    """Where new credentials were, up to twenty. The snapshot holds a mark in place of each."""
    conflict_markers: tuple[str, ...] = ()
    """Where the agent left a conflict of its own merge unresolved, up to twenty."""


class Answered(Outcome):
    TYPE = "attempt.answered"
    TEXT_BLOBS = ("detail",)
    result: Literal["planned", "by_rules", "declined", "approves", "refuses", "unusable"]
    detail: Digest | None = None
    """The reviewer's reasons, or what is wrong with the answer."""
    plan_file: str | None = None
    plan_sha256: Digest | None = None


class Findings(Frozen):
    """Paths of a change that deserve a look, at most twenty of each kind."""

    state_files: tuple[str, ...] = ()
    check_files: tuple[str, ...] = ()
    """Deleted tests and files that define a check, which the step does not own."""
    changed_checks: tuple[str, ...] = ()
    edited_tests: tuple[str, ...] = ()
    unowned_files: tuple[str, ...] = ()


class Impact(Frozen):
    """How large a change is, and which of the policies' path patterns it meets."""

    lines: int = 0
    """Added and removed."""
    binary_files: int = 0
    deleted_files: int = 0
    blast_radius: int = 0
    touches: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    """Each pattern that matches a changed path, and the first such path."""
    touches_only: tuple[str, ...] = ()
    """Each pattern that matches every changed path."""


class EarlierTests(Frozen):
    """A candidate with its test files as they were before the change."""

    commit: ObjectId
    tree: ObjectId


class Merged(Outcome):
    TYPE = "candidate.built"
    commit: ObjectId
    tree: ObjectId
    files: int
    findings: Findings = Findings.model_construct()
    impact: Impact = Impact.model_construct()
    earlier_tests: EarlierTests | None = None
    """Set if the change edits tests. Each test suite must then be run on this too."""


class Conflicted(Outcome):
    TYPE = "candidate.conflicted"
    paths: tuple[str, ...]


class Foreseen(Outcome):
    TYPE = "candidate.foreseen"
    commit: ObjectId
    tree: ObjectId


class Checked(Outcome):
    TYPE = "check.finished"
    TEXT_BLOBS = ("output",)
    name: str
    status: CheckStatus
    exit_code: int | None = None
    output: Digest | None = None
    lock_sha256: Digest | None = None
    """Names the dependencies that the set-up step installed for it. None if it had the checkout's own."""
    needs: tuple[str, ...] = ()
    """The set-up step failed for want of network. These flags would allow what it was denied."""
    stale_locks: tuple[str, ...] = ()
    same_as: int | None = None
    """Nothing was run: this is the permit of that very check on that very tree, whose result it repeats."""
    skipped: int = 0
    """How many tests the runner said that it skipped."""
    failures: tuple[str, ...] = ()
    """Every test that failed. Empty unless the runner named them all, and tried every test."""
    broken_tests: tuple[str, ...] = ()
    """For `earlier_tests`: those that passed before the change and fail with it, up to twenty."""
    weakened_tests: tuple[str, ...] = ()
    """Those of them whose assertions the change removed or skipped."""


class HookFinished(Outcome):
    TYPE = "hook.finished"
    TEXT_BLOBS = ("reason", "output")
    status: HookStatus
    exit_code: int | None = None
    reason: Digest | None = None
    output: Digest | None = None


class Landed(Outcome):
    TYPE = "task.landed"
    commit: ObjectId


class Promoted(Outcome):
    TYPE = "run.promoted"


class TargetMoved(Outcome):
    TYPE = "run.target_moved"
    head: ObjectId


class NotPromoted(Outcome):
    TYPE = "run.not_promoted"
    TEXT_BLOBS = ("detail",)
    cause: Refusal
    detail: Digest


class Sealed(Outcome):
    """A run's last record."""

    TYPE = "run.sealed"
    status: Verdict
    tip: ObjectId
    records: int
    """How many of the run's records come before this one."""


class KeysRotated(Outcome):
    TYPE = "keys.rotated"
    trust: dict[str, Any]
    handover: str
    """A note that the old and the new checkpoint key both signed."""


class KeyRevoked(Outcome):
    TYPE = "keys.revoked"
    key_id: str
    from_seq: int


class Erased(Outcome):
    TYPE = "blob.erased"


class EvidenceKept(Outcome):
    TYPE = "evidence.kept"
    commit: ObjectId


class Timestamped(Outcome):
    """An RFC 3161 token over the checkpoint that covers the permit."""

    TYPE = "log.timestamped"
    ESSENTIAL_BLOBS = ("checkpoint", "token")
    checkpoint: Digest
    token: Digest


class Stored(Outcome):
    """A sink holds a checkpoint or a bundle."""

    TYPE = "sink.stored"
    name: str
    """Within the log's folder there. It ends in the SHA-256 of the bytes."""
    version: str | None = None
    artifacts: int = 0


EVENTS: dict[str, type[Event]] = {
    kind.TYPE: kind for kind in (*Event.__subclasses__(), *Outcome.__subclasses__()) if kind is not Outcome
}
