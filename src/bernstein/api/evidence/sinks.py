"""Manages the operator's sinks: adds and removes them, uploads what they lack, and reads their copies back."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bernstein.admin.backups import BackupJob, SinkReport
from bernstein.admin.retention import lock_holds
from bernstein.admin.sinks.address import SinkAddress
from bernstein.admin.sinks.copies import SinkConnection
from bernstein.admin.sinks.protocol import SinkError
from bernstein.admin.uploads import SinkUploader, sink_facts
from bernstein.api.evidence.administration import EvidenceAdmin
from bernstein.config.options import resolve_policy
from bernstein.config.run_request import RunRequest
from bernstein.engine.operator.config import change_operator_config, read_operator_config
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.operator_actions import EditSinks, ReadSink, Sink
from bernstein.git.repository import find_root
from bernstein.log.holds_and_uploads import HoldsAndUploads
from bernstein.log.store import Store
from bernstein.verify.sink_copies import SinkContents

__all__ = ["PushResult", "RunRequest", "SinkAdmin", "SinkBacklog", "SinkContents", "fetch_copies", "readable_sink"]


@dataclass(frozen=True)
class SinkBacklog:
    """What the log says that one sink still lacks."""

    sink: str
    with_text: bool
    covered: int
    """How many records the sink's checkpoints cover."""
    records_due: int
    runs_due: list[str]


@dataclass(frozen=True)
class PushResult:
    """What one upload sent to a sink, and why it stopped if it failed."""

    sink: str
    checkpoints: int
    bundles: int
    artifacts: int
    error: str | None
    exit_code: int


class SinkAdmin:
    """The sinks of the repository that a folder belongs to."""

    def __init__(self, folder: Path) -> None:
        self.store = Store(find_root(folder))

    @property
    def sinks(self) -> tuple[Sink, ...]:
        return read_operator_config(self.store.root).sinks

    def _edit(self, edit: EditSinks, request: RunRequest) -> None:
        asyncio.run(
            change_operator_config(
                EvidenceAdmin(self.store.root).gate_under_run_policy(request)[0], self.store.root, edit
            )
        )

    def add(self, url: str, request: RunRequest, *, with_text: bool) -> Sink:
        """Add a sink to the operator config. Nothing is uploaded yet."""
        sink = Sink(url=self._parse_usable(url).url, with_text=with_text)
        self._edit(EditSinks(kind="add_sink", sink=sink), request)
        return sink

    def _parse_usable(self, url: str) -> SinkAddress:
        """Parse a sink's URL, and check that it could keep evidence."""
        address = SinkAddress.parse(url, typed=True)
        if address.is_within(self.store.root):
            raise UsageError(f"{address.url} is inside the repository. Choose a folder that someone else keeps.")
        if address.service == "folder" and not Path(address.path).is_dir():
            raise UsageError(f"there is no folder {address.url}. Make it, or mount it, first.")
        SinkConnection(address, "")  # raises if the service's extra or credentials are missing
        return address

    def back_up(self, url: str | None, request: RunRequest, *, with_text: bool) -> list[SinkReport]:
        """Back the log up to the sink at that URL, which need not be configured, or else to every configured sink.

        Prompts and output go only to a sink that was added with text, unless `with_text` is set.
        """
        if not self.store.has_log():
            raise UsageError(f"there is no log in {self.store.audit} to back up. Run this in its repository.")
        sends_text = {sink.url: sink.with_text for sink in self.sinks}
        urls = [url if url in sends_text else self._parse_usable(url).url] if url else list(sends_text)
        if not urls:
            raise UsageError("no sink is set. Name one, or add it with `bernstein audit sink add`.")
        sinks = [Sink(url=url, with_text=with_text or sends_text.get(url, False)) for url in urls]
        operator_gate, policy = EvidenceAdmin(self.store.root).gate_under_run_policy(request)
        with lock_holds(operator_gate):
            return asyncio.run(BackupJob(operator_gate, self.store, policy.allow_network).run(sinks))

    def remove(self, url: str) -> Sink:
        """Remove a sink from the operator config. What it holds stays there."""
        known = {sink.url: sink for sink in self.sinks}
        sink = known.get(url) or known.get(SinkAddress.parse(url, typed=True).url)
        if sink is None:
            raise UsageError("no such sink is set. `bernstein audit sink list` shows those that are.")
        self._edit(EditSinks(kind="remove_sink", sink=sink), RunRequest())
        return sink

    def due(self) -> list[SinkBacklog]:
        """Return what each sink still lacks, according to the log. No sink is contacted."""
        sinks = self.sinks
        log = (
            HoldsAndUploads.of(self.store.audit, self.store.own_trust_root())
            if sinks and self.store.has_log()
            else HoldsAndUploads()
        )
        return [
            SinkBacklog(sink.url, sink.with_text, log.covered(sink), log.records_due(sink), log.runs_due(sink))
            for sink in sinks
        ]

    def push(self, sinks: Sequence[Sink], request: RunRequest, *, again: bool = False) -> list[PushResult]:
        """Upload to each sink what it lacks, or with `again` everything. One sink's failure stops no other."""
        if not sinks:
            raise UsageError("no sink is set. Add one with `bernstein audit sink add`.")
        operator_gate, policy = EvidenceAdmin(self.store.root).gate_under_run_policy(request)
        holds_and_uploads = HoldsAndUploads.of(self.store.audit, self.store.own_trust_root())
        operator_gate.watch = holds_and_uploads.visit

        async def upload(sink: Sink) -> PushResult:
            uploader = SinkUploader(operator_gate, self.store, holds_and_uploads, sink, policy.allow_network)
            problem = None
            exit_code = 0
            try:
                await uploader.catch_up(again=again)
            except BernsteinError as error:
                problem = f"{str(error).rstrip('.')}."
                exit_code = error.exit_code
            return PushResult(sink.url, uploader.checkpoints, uploader.bundles, uploader.artifacts, problem, exit_code)

        async def upload_all() -> list[PushResult]:
            return await asyncio.gather(*map(upload, sinks))

        return asyncio.run(upload_all())


def readable_sink(url: str, request: RunRequest) -> SinkAddress:
    """Parse a sink's URL, and check that the policy allows connecting to it.

    The verdict is not logged, because verifying and restoring add to no log.
    """
    policy = resolve_policy(request, Path.cwd(), None)
    address = SinkAddress.parse(url, typed=True)
    rules = policy.rules
    facts, remedy = sink_facts(policy.allow_network, address.upload_action())
    if not (ruling := rules.judge("operator", ReadSink().kind, None, facts)).allowed:
        raise UsageError(f"the policy denies this: {rules.explain(ruling.rules + ruling.errors)}.{remedy}")
    return address


def fetch_copies(url: str, request: RunRequest, log_id: str) -> SinkContents:
    """Download the sink's checkpoints, bundles and artifacts of one log."""
    address = readable_sink(url, request)
    try:
        return SinkConnection(address, log_id).fetch()
    except SinkError as error:
        raise SinkError(f"{address.url}: {error}.") from None
