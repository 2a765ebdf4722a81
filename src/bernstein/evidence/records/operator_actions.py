"""The actions that an operator takes outside any run."""

from typing import Literal

from bernstein.evidence.records.base import Digest, Frozen, ObjectId
from bernstein.evidence.records.changes import Evolve
from bernstein.evidence.records.environment import Endpoint, Hop
from bernstein.evidence.records.pulls import EditPull


class Trust(Frozen):
    """Pin a settings file, or with no digest take the pin away."""

    kind: Literal["trust"] = "trust"
    path: str
    sha256: Digest | None


class Remember(Frozen):
    """Keep the operator's standing choices for a repository, outside it."""

    kind: Literal["remember"] = "remember"
    allow_index: tuple[str, ...]
    sandbox: str | None
    image: str | None = None


class BuildImage(Frozen):
    """Have Docker make an image for sandboxes, from one commit."""

    kind: Literal["build_image"] = "build_image"
    image: str
    base: str
    commit: ObjectId
    dockerfile_sha256: Digest
    network: bool


class Clean(Frozen):
    """Remove a run's scratch files and containers, and its branch if that was merged."""

    kind: Literal["clean"] = "clean"
    run: str


class EditBacklog(Frozen):
    kind: Literal["add_ticket", "claim_ticket", "release_ticket"]
    ticket: str
    by: str = ""


class Probe(Frozen):
    """`doctor` asks a model endpoint for its list of models."""

    kind: Literal["probe"] = "probe"
    endpoint: Endpoint


class RotateKeys(Frozen):
    kind: Literal["rotate_keys"] = "rotate_keys"


class RevokeKey(Frozen):
    kind: Literal["revoke_key"] = "revoke_key"
    key_id: str
    from_seq: int
    reason: str


class Erase(Frozen):
    kind: Literal["erase"] = "erase"
    blob: Digest
    reason: str


class Timestamp(Frozen):
    kind: Literal["timestamp"] = "timestamp"
    host: str
    port: int
    proxy: Hop | None = None


class KeepEvidence(Frozen):
    """Put a sealed run's bundle under its ref again. Sealing does it the first time."""

    kind: Literal["keep_evidence"] = "keep_evidence"
    run: str


class Archive(Frozen):
    """Compress these day files."""

    kind: Literal["archive"] = "archive"
    days: tuple[str, ...]


class SetRetention(Frozen):
    """Choose how many days of the log `audit archive` leaves uncompressed."""

    kind: Literal["set_retention"] = "set_retention"
    days: int


class Hold(Frozen):
    """Place or lift a legal hold. While any is in force, nothing is archived or erased."""

    kind: Literal["hold", "release_hold"]
    name: str
    reason: str


class Sink(Frozen):
    """A place that is sent copies of the evidence. The URL says where in full, and holds no credential."""

    url: str
    with_text: bool = False


class EditSinks(Frozen):
    kind: Literal["add_sink", "remove_sink"]
    sink: Sink


class Upload(Frozen):
    """Send a sink one run's bundle or, with no run, the checkpoint that ends with this permit."""

    kind: Literal["upload"] = "upload"
    sink: str
    host: str
    """Empty for a folder."""
    port: int
    proxy: Hop | None = None
    run: str | None = None
    with_text: bool = False
    backup: bool = False
    """The whole log goes with the checkpoint."""


class EraseCopies(Frozen):
    """Delete a sink's copies of all the text that has been erased so far."""

    kind: Literal["erase_copies"] = "erase_copies"
    sink: str
    host: str
    port: int
    proxy: Hop | None = None


class ReadSink(Frozen):
    """`audit verify --against` and `audit restore`. The policy judges it, and there is no log to write it to."""

    kind: Literal["read_sink"] = "read_sink"


class Listen(Frozen):
    """Open a port for the task server, the web page or MCP."""

    kind: Literal["listen"] = "listen"
    host: str
    port: int
    authenticated: bool


class AddSchedule(Frozen):
    """Its times, like those of its firings, are seconds since 1970."""

    kind: Literal["add_schedule"] = "add_schedule"
    schedule: str
    cron: str
    zone: str
    misfire: Literal["skip", "catch_up"]
    catch_up: int
    """How many of the latest due times may still fire."""
    text: Digest | None
    """The goal."""
    plan: str | None
    since: int
    accepted: tuple[Digest, ...] = ()
    """A mark for the plan and for each settings file, as they were when a person added the schedule."""


class RemoveSchedule(Frozen):
    kind: Literal["remove_schedule"] = "remove_schedule"
    schedule: str


class FireSchedule(Frozen):
    """Start the run of that name. The permit is voided if its holder died and the run never began."""

    kind: Literal["fire_schedule"] = "fire_schedule"
    schedule: str
    due: int
    run: str


class MissFirings(Frozen):
    """Give up the due times from `first` to `last`."""

    kind: Literal["miss_firings"] = "miss_firings"
    schedule: str
    first: int
    last: int
    count: int | None
    """None if they were too many to count."""
    reason: Literal["late", "overlap", "limit", "denied"]


class ChatCommand(Frozen):
    """Take one message of an allowed person as a command."""

    kind: Literal["chat_command"] = "chat_command"
    by: str
    """The platform and the person's id there, such as `slack:U012AB3CD`."""
    verb: str
    message: str
    """The same for each delivery of it."""
    channel: str
    task: str = ""
    """The one that `run` makes."""


class Announce(Frozen):
    """Put a message on the bulletin. No prompt holds it."""

    kind: Literal["announce"] = "announce"
    by: str
    text: Digest


class CloseTask(Frozen):
    """Mark a finished task as dealt with. Its run may be sealed, so this stands outside it."""

    kind: Literal["close_task"] = "close_task"
    by: str
    run: str
    task: str


class TakeWebhook(Frozen):
    """Deal with a signed delivery. Once that has worked, the same body is a replay."""

    kind: Literal["take_webhook"] = "take_webhook"
    by: str
    sha256: str
    """Of the body, which is not kept."""


class Contact(Frozen):
    """Bernstein's own dealings with a forge, a tracker, a chat or a webhook, for one purpose."""

    kind: Literal["contact"] = "contact"
    service: str
    purpose: str
    subject: str
    """What it is about, such as a repository or a run. It holds no credential."""
    writes: bool
    host: str
    """Empty for a git remote that is a folder."""
    port: int
    proxy: Hop | None = None


Chore = (
    Trust
    | Remember
    | BuildImage
    | Clean
    | EditBacklog
    | Probe
    | RotateKeys
    | RevokeKey
    | Erase
    | Timestamp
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
    | TakeWebhook
    | CloseTask
    | Contact
    | EditPull
)
