"""Uploads to a sink whatever the log says that the sink lacks.

There is no queue of uploads, so neither an outage nor a crash can lose one.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from bernstein.admin.sinks.address import SinkAddress
from bernstein.admin.sinks.copies import SinkConnection
from bernstein.admin.sinks.protocol import SinkError
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import BernsteinError, EvidenceError
from bernstein.evidence.facts import unlisted_endpoints
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.events import Stored, Voided
from bernstein.evidence.records.operator_actions import Sink, Upload
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.spec import RunSpec
from bernstein.lineage.bundle_contents import BundleContents, build_bundle
from bernstein.lineage.history import RunHistory
from bernstein.log.blobs import Blobs
from bernstein.log.holds_and_uploads import HoldsAndUploads
from bernstein.log.missing_text import read_withheld
from bernstein.log.store import Store

_RUNS_AT_ONCE = 20


def sink_facts(allow_network: tuple[str, ...], action: Upload) -> tuple[Facts, str]:
    """Return the policy's facts for an upload, and the remedy to show if the policy wants the sink's host named."""
    missing = unlisted_endpoints(allow_network, action) if action.host else []
    remedy = " To name it, add:" + "".join(f" --allow-network {name}" for name in missing) if missing else ""
    return {"host": action.host, "port": action.port, "named": not missing, "with_text": action.with_text}, remedy


def _in_daemon_thread(work: Callable[[], Stored]) -> "asyncio.Future[Stored]":
    """Run `work` on a thread that does not keep the process alive, since a dead server or share can block for ever."""
    result: Future[Stored] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:  # noqa: BLE001 - the waiter raises it; a panic in obstore is no Exception
            result.set_exception(error if isinstance(error, Exception) else SinkError("the upload broke off"))

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(result)


@dataclass
class SinkUploader:
    """Uploads checkpoints and sealed runs' bundles to one sink, and counts what it has sent."""

    operator_gate: OperatorGate
    store: Store
    holds_and_uploads: HoldsAndUploads
    sink: Sink
    allow_network: tuple[str, ...]
    """The operator's `--allow-network` rules."""
    finish_soon: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the run has ended, after which the sink is waited for only `timeout_s` longer."""
    timeout_s: float = 0
    """How much waiting time is left, in all, once `finish_soon` is set."""
    checkpoints: int = 0
    bundles: int = 0
    artifacts: int = 0

    @cached_property
    def _connection(self) -> SinkConnection:
        return SinkConnection(SinkAddress.parse(self.sink.url), self.operator_gate.writer.keys.log_id)

    async def catch_up(self, *, again: bool = False) -> None:
        """Upload the checkpoint and the bundles that are due, or with `again` all of them.

        The checkpoint goes first, because it covers every earlier one, including those that an outage held back.

        Raises:
            SinkError: The sink failed, or time ran out.
            EvidenceError: A run's evidence is damaged. The other runs were uploaded.
        """
        if again or self.holds_and_uploads.records_due(self.sink):
            await self._send()
            self.checkpoints += 1
        due = list(self.holds_and_uploads.sealed) if again else self.holds_and_uploads.runs_due(self.sink)
        blobs = Blobs(self.store.audit, self.holds_and_uploads.erased | read_withheld(self.store.audit))
        writer = self.operator_gate.writer
        first_damage = None
        for start in range(0, len(due), _RUNS_AT_ONCE):
            self._require_time_left()
            if start and self.finish_soon.is_set():
                raise SinkError(f"{len(due) - start} older bundles are still due")
            runs = await asyncio.to_thread(self._read_runs, due[start : start + _RUNS_AT_ONCE])
            for run, (spec, bundle_contents) in runs.items():
                try:
                    bundle = await asyncio.to_thread(
                        build_bundle, bundle_contents, spec, blobs, writer.key_history, writer.keys, text=False
                    )
                    stored = await self._send(run, bundle, _free_texts(spec, bundle_contents, blobs))
                except EvidenceError as error:
                    if isinstance(error, SinkError):
                        raise
                    # One run's damaged evidence must not keep the others from the sink.
                    first_damage = first_damage or EvidenceError(f"run {run}: {error}")
                    continue
                self.bundles += 1
                self.artifacts += stored.artifacts
        if first_damage:
            raise first_damage

    def _read_runs(self, runs: Sequence[str]) -> dict[str, tuple[RunSpec, BundleContents]]:
        """Read each run's specification and records from the log."""
        found: dict[str, tuple[RunSpec, BundleContents]] = {}
        wanted = {run.encode() for run in runs}

        def visit(record: Record) -> None:
            assert record.run_id
            if record.run_id not in found:
                found[record.run_id] = RunHistory.opened_by(record, self.store.blobs).state.spec, BundleContents()
            _, bundle_contents = found[record.run_id]
            bundle_contents.add(record)

        self.store.index().scan(lambda seq, kind, run: run in wanted, visit, runs)
        return {run: found[run] for run in runs}

    def _require_time_left(self) -> None:
        if self.finish_soon.is_set() and self.timeout_s <= 0:
            raise SinkError("it did not finish in time")

    async def _send(self, run: str | None = None, bundle: bytes = b"", texts: Iterator[bytes] | None = None) -> Stored:
        """Upload a run's bundle and texts, or with no run the checkpoint, under a permit, and record the outcome."""
        self._require_time_left()
        connection = self._connection
        action = connection.address.upload_action(run, with_text=bool(run) and self.sink.with_text)
        permit = await self.operator_gate.permit(action, *sink_facts(self.allow_network, action))
        try:
            stored = await self._wait_for_upload(
                _in_daemon_thread(partial(connection.send, permit, bundle, texts or ()))
            )
        except (BernsteinError, OSError):
            await self.operator_gate.record(Voided(permit=permit.seq))
            raise
        await self.operator_gate.record(stored)
        return stored

    async def _wait_for_upload(self, upload: "asyncio.Future[Stored]") -> Stored:
        """Wait for the upload: without a limit until `finishing` is set, and then for the time that is left."""
        finishing = asyncio.ensure_future(self.finish_soon.wait())
        clock = asyncio.get_running_loop().time
        try:
            either: list[asyncio.Future[Any]] = [upload, finishing]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            started_at = clock()
            await asyncio.wait([upload], timeout=max(self.timeout_s, 0))
            if self.finish_soon.is_set():
                self.timeout_s -= clock() - started_at
            if not upload.done():
                raise SinkError("it did not answer in time")
            return upload.result()
        finally:
            finishing.cancel()
            upload.cancel()


def _free_texts(spec: RunSpec, bundle_contents: BundleContents, blobs: Blobs) -> Iterator[bytes]:
    """Yield the prompts, output and other free text that the bundle names by digest, unless they were erased."""
    for digest in sorted({*spec.blobs(), *bundle_contents.named} - bundle_contents.essential):
        if (data := blobs.unless_erased(digest)) is not None:
            yield data
