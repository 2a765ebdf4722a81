"""Operator actions: the actions that happen outside any run.

To add one, define its class, add the class to `OperatorAction`, give it a row in `evidence/action_table.py`, and
declare and permit it in `policies/`.
"""

from typing import Literal

from bernstein.evidence.records.base import Digest, FrozenModel, ObjectId
from bernstein.evidence.records.environment import Endpoint, HostPort
from bernstein.evidence.records.evolution import Evolve
from bernstein.evidence.records.pulls import EditPull


class TrustFile(FrozenModel):
    """Trust a settings file as long as it has this digest. With no digest, stop trusting it."""

    kind: Literal["trust"] = "trust"
    path: str
    sha256: Digest | None


class SaveOperatorConfig(FrozenModel):
    """Save the operator config for a repository. It is stored outside the repository."""

    kind: Literal["remember"] = "remember"
    allow_index: tuple[str, ...]
    sandbox: str | None
    image: str | None = None


class BuildImage(FrozenModel):
    """Have Docker build an image for sandboxes from one commit."""

    kind: Literal["build_image"] = "build_image"
    image: str
    base: str
    commit: ObjectId
    dockerfile_sha256: Digest
    network: bool


class Clean(FrozenModel):
    """Remove a run's scratch files and containers, and its branch if that was merged."""

    kind: Literal["clean"] = "clean"
    run: str


class EditBacklog(FrozenModel):
    """Add a ticket to the backlog, claim one, or release a claim."""

    kind: Literal["add_ticket", "claim_ticket", "release_ticket"]
    ticket: str
    by: str = ""


class ProbeEndpoint(FrozenModel):
    """Ask a model endpoint for its list of models, as `doctor` does."""

    kind: Literal["probe"] = "probe"
    endpoint: Endpoint


class RotateKeys(FrozenModel):
    """Replace all of the log's keys with new ones."""

    kind: Literal["rotate_keys"] = "rotate_keys"


class RevokeKey(FrozenModel):
    """Declare that a key does not vouch for record `from_seq` or any later one."""

    kind: Literal["revoke_key"] = "revoke_key"
    key_id: str
    from_seq: int
    reason: str


class Erase(FrozenModel):
    """Delete a blob of free text. Its digest stays in the log, so the log still verifies."""

    kind: Literal["erase"] = "erase"
    blob: Digest
    reason: str


class Timestamp(FrozenModel):
    """Have an RFC 3161 authority timestamp the log's checkpoint."""

    kind: Literal["timestamp"] = "timestamp"
    host: str
    port: int
    proxy: HostPort | None = None


class RequestCosignatures(FrozenModel):
    """Offer the checkpoint that ends with this permit to witnesses. Each HTTP request then takes a `contact` permit."""

    kind: Literal["request_cosignatures"] = "request_cosignatures"
    witnesses: tuple[str, ...]
    """Their verifier keys."""
    by_file: bool


class KeepCosignatures(FrozenModel):
    """Store witnesses' cosignatures of the checkpoint that ends with the permit `request`."""

    kind: Literal["keep_cosignatures"] = "keep_cosignatures"
    request: int


class KeepEvidence(FrozenModel):
    """Store a sealed run's bundle under its git ref again, or add its cosignatures. Sealing makes the ref."""

    kind: Literal["keep_evidence"] = "keep_evidence"
    run: str


class Archive(FrozenModel):
    """Compress these day files of the log."""

    kind: Literal["archive"] = "archive"
    days: tuple[str, ...]


class SetRetention(FrozenModel):
    """Choose how many days of the log `audit archive` leaves uncompressed."""

    kind: Literal["set_retention"] = "set_retention"
    days: int


class Hold(FrozenModel):
    """Place or lift a legal hold. While any is in force, nothing is archived or erased."""

    kind: Literal["hold", "release_hold"]
    name: str
    reason: str


class Sink(FrozenModel):
    """A destination for copies of the evidence. The URL is its complete address, and holds no credential."""

    url: str
    with_text: bool = False


class EditSinks(FrozenModel):
    """Add or remove a sink."""

    kind: Literal["add_sink", "remove_sink"]
    sink: Sink


class Upload(FrozenModel):
    """Upload one run's bundle to a sink. With no run, upload the checkpoint that ends with this permit."""

    kind: Literal["upload"] = "upload"
    sink: str
    host: str
    """Empty if the sink is a folder."""
    port: int
    proxy: HostPort | None = None
    run: str | None = None
    with_text: bool = False
    backup: bool = False
    """The whole log is uploaded with the checkpoint."""


class EraseCopies(FrozenModel):
    """Delete a sink's copies of all the text that has been erased so far."""

    kind: Literal["erase_copies"] = "erase_copies"
    sink: str
    host: str
    port: int
    proxy: HostPort | None = None


class ReadSink(FrozenModel):
    """Read from a sink, for `audit verify --against` or `audit restore`.

    The policy judges this action, but it is never recorded, because there may be no log to write to.
    """

    kind: Literal["read_sink"] = "read_sink"


class Listen(FrozenModel):
    """Open a port for the task server, the web page or MCP."""

    kind: Literal["listen"] = "listen"
    host: str
    port: int
    authenticated: bool


class AddSchedule(FrozenModel):
    """Add a schedule for a goal or a plan. All times of schedules are in seconds since 1970."""

    kind: Literal["add_schedule"] = "add_schedule"
    schedule: str
    cron: str
    zone: str
    misfire: Literal["skip", "catch_up"]
    catch_up: int
    """How many of the most recent missed times may still fire."""
    text: Digest | None
    """The blob that holds the goal."""
    plan: str | None
    since: int
    accepted: tuple[Digest, ...] = ()
    """Digests for the plan and for each settings file, as they were when a person added the schedule."""
    project_folder: str = ""
    """The folder in which the schedule's runs start, from the repository's root."""


class RemoveSchedule(FrozenModel):
    """Remove a schedule."""

    kind: Literal["remove_schedule"] = "remove_schedule"
    schedule: str


class FireSchedule(FrozenModel):
    """Start the run called `run` for a due time. The permit is voided if its holder died before the run began."""

    kind: Literal["fire_schedule"] = "fire_schedule"
    schedule: str
    due: int
    run: str


class MissFirings(FrozenModel):
    """Skip a schedule's due times from `first` to `last`."""

    kind: Literal["miss_firings"] = "miss_firings"
    schedule: str
    first: int
    last: int
    count: int | None
    """None if there were too many to count."""
    reason: Literal["late", "overlap", "limit", "denied"]


class ChatCommand(FrozenModel):
    """Accept one chat message from an allowed person as a command."""

    kind: Literal["chat_command"] = "chat_command"
    by: str
    """The platform and the person's id there, such as `slack:U012AB3CD`."""
    verb: str
    message: str
    """Identifies the message, and is the same each time that the message is delivered."""
    channel: str
    task: str = ""
    """The task that the verb `run` creates."""


class Announce(FrozenModel):
    """Post a message on the bulletin. The message never enters a prompt."""

    kind: Literal["announce"] = "announce"
    by: str
    text: Digest


class CloseTask(FrozenModel):
    """Mark a finished task as dealt with. This is recorded outside the task's run, which may already be sealed."""

    kind: Literal["close_task"] = "close_task"
    by: str
    run: str
    task: str


class AcceptWebhook(FrozenModel):
    """Handle a signed webhook delivery. Once that has succeeded, the same body counts as a replay."""

    kind: Literal["take_webhook"] = "take_webhook"
    by: str
    sha256: str
    """The digest of the body, which is not stored."""


class ContactService(FrozenModel):
    """Let Bernstein itself connect to a forge, a tracker, a chat service or a webhook, for one purpose."""

    kind: Literal["contact"] = "contact"
    service: str
    purpose: str
    subject: str
    """What the contact is about, such as a repository or a run. It holds no credential."""
    writes: bool
    host: str
    """Empty for a git remote that is a folder."""
    port: int
    proxy: HostPort | None = None


OperatorAction = (
    TrustFile
    | SaveOperatorConfig
    | BuildImage
    | Clean
    | EditBacklog
    | ProbeEndpoint
    | RotateKeys
    | RevokeKey
    | Erase
    | Timestamp
    | RequestCosignatures
    | KeepCosignatures
    | KeepEvidence
    | Archive
    | SetRetention
    | Hold
    | Evolve
    | EditSinks
    | Upload
    | EraseCopies
    | ReadSink
    | Listen
    | AddSchedule
    | RemoveSchedule
    | FireSchedule
    | MissFirings
    | ChatCommand
    | Announce
    | AcceptWebhook
    | CloseTask
    | ContactService
    | EditPull
)
