"""Administers evidence in the ways that need the log's keys: notes, exports, erasure, retention and key rotation."""

import asyncio
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bernstein.admin import key_rotation, retention
from bernstein.api.evidence.notes import MAX_NOTE_CHARS
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.engine import publishing
from bernstein.engine.control.ownership import live_runs
from bernstein.engine.operator.config import change_operator_config, read_operator_config
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import BernsteinError, UndecidedError, UsageError
from bernstein.evidence.records.events import Note
from bernstein.evidence.records.operator_actions import Hold, SetRetention, Sink
from bernstein.git.repository import Repository
from bernstein.identity.bearer_tokens import Holder, bearer_token
from bernstein.identity.key_history import KeyGeneration, KeyHistory
from bernstein.identity.keyring import Keyring
from bernstein.identity.signers.device_key import DeviceKey
from bernstein.lineage import loading
from bernstein.lineage.bundle_contents import BundleContents, build_bundle
from bernstein.log.holds_and_uploads import HoldsAndUploads
from bernstein.log.reader import TrustRoot
from bernstein.log.writer import LogWriter
from bernstein.policy.rules import Rules
from bernstein.text.display import one_line
from bernstein.verify.bundle import VerifiedBundle, verify_bundle
from bernstein.verify.timestamps import VerifiedTimestamp

if TYPE_CHECKING:
    from bernstein.config.options import ResolvedPolicy
    from bernstein.config.run_request import RunRequest
    from bernstein.identity.organisation.policy import Organisation

_NEVER_REACHED = (
    "Titles, ids, file names, commands of checks, notes and reasons, which are part of the log's records.",
    "Git: commits' subjects, which are the titles, and whatever agents wrote into files, also in kept attempts.",
    "Bundles that were exported or pushed, pull requests, chats, and what model providers have kept.",
)
"""The places where erased text may remain, whatever is done."""


@dataclass(frozen=True)
class ArchiveResult:
    """The day files that were archived, or would be in a dry run, and the legal holds that are in force."""

    days: tuple[str, ...]
    retention_days: int
    holds: dict[str, str]


@dataclass(frozen=True)
class ErasureResult:
    """What an erasure removed, and where the text may remain."""

    erased: list[str]
    files: list[str]
    """The saved plans, finished tickets and logs that held the text."""
    sinks: list[str]
    not_reached: list[str]


class EvidenceAdmin:
    """The operator's actions on the evidence of the repository that a folder belongs to."""

    def __init__(self, folder: Path, earlier_log: str | None = None) -> None:
        """Open the project's log, or with `earlier_log` a log that was set aside, which can only be exported from."""
        self.reader = EvidenceReader(folder, (), earlier_log)
        self.store = self.reader.store

    @cached_property
    def _log_id(self) -> str:
        if (log_id := self.store.log_id()) is None:
            raise UsageError(f"there is no log in {self.store.audit}, and so there are no keys. Run `bernstein init`.")
        return log_id

    @cached_property
    def _writer(self) -> LogWriter:
        # Only a repository gets a new log, so that a command typed in the wrong folder leaves nothing there.
        if not self.store.has_log():
            Repository.open(self.store.root)
        return checked_writer(self.store)

    @cached_property
    def _operator_gate(self) -> OperatorGate:
        return OperatorGate(self._writer)

    @cached_property
    def _organisations(self) -> Sequence["Organisation"]:
        from bernstein.config.organisation import in_force

        return in_force(self.store.root)

    @cached_property
    def _governed_gate(self) -> OperatorGate:
        """The gate for erasing, lifting holds and changing keys, which also applies the organisations' rules."""
        if not self._organisations:
            return self._operator_gate
        from bernstein.config.organisation.cedar import evidence_sources

        sources = {name: text for policy in self._organisations for name, text in evidence_sources(policy).items()}
        return OperatorGate(self._writer, rules=Rules.shipped((), sources))

    def gate_under_run_policy(self, request: "RunRequest") -> tuple[OperatorGate, "ResolvedPolicy"]:
        """Return an operator gate that applies the rules that a run here would be under, and the resolved policy.

        Under any laxer rules, doing a thing by hand would be a way round the project's policy.
        """
        from bernstein.api.project import Project  # it loads the whole engine, which a note does not need

        policy = Project(self.store.root).policy(request)
        return OperatorGate(self._writer, rules=policy.rules), policy

    def ensure_log(self) -> str:
        """Return the log's id, after making the keys and the log if there are none."""
        return self._writer.keys.log_id

    def bearer_token(self, holder: Holder) -> str:
        """Return the operator's or the reviewers' token for the servers, after making the log if there is none."""
        return bearer_token(self.ensure_log(), holder)

    def key_history(self) -> KeyHistory:
        """Return the history of the log's keys, and write nothing.

        If the keys were never rotated this works even on a damaged log, since the log is then not read.
        """
        if set(TrustRoot.own(self._log_id).chain_keys) == {0}:
            return KeyHistory((KeyGeneration.of(0, Keyring.load(self._log_id).export()),))
        return EvidenceReader(self.store.root).verified_head.key_history

    def add_notes(self, texts: Iterable[str]) -> int:
        """Append the notes in one synced batch, and return the seq of the last."""
        notes = [Note(text=text) for text in texts]
        if any(len(note.text) > MAX_NOTE_CHARS for note in notes):
            raise UsageError(
                f"a note is longer than the limit of {MAX_NOTE_CHARS} characters. Put its digest in the note instead."
            )
        return self._writer.append(None, "operator", notes).records[-1].seq

    def export(self, run: str, *, text: bool) -> tuple[bytes, VerifiedBundle]:
        """Return a sealed run's bundle, and the result of verifying it. With `text` it includes prompts and output.

        Raises:
            UndecidedError: The run is not sealed.
        """
        loaded = self.reader.load(run)
        state = loaded.history().state
        key_history = loaded.verified_head.key_history
        if not state.sealed:
            raise UndecidedError(
                f"run {state.run_id} is not sealed, so no bundle could be complete. Let it finish, or resume it."
            )
        keys = key_history.private_keys()
        data = build_bundle(BundleContents.of(loaded.records), state.spec, loaded.blobs, key_history, keys, text=text)
        return data, verify_bundle(data, "the new bundle", keys.trust())

    def keep_bundles(self) -> list[str]:
        """Put each sealed run's bundle in git under the current keys, and return the runs that needed it."""
        operator_gate = self._operator_gate
        loaded, _ = loading.load_runs(self.store, self.reader.trust_root, None)
        return asyncio.run(publishing.keep_bundles(operator_gate, self.reader.repo, loaded))

    def erase(
        self, prefixes: Sequence[str], run: str, task: str | None, reason: str, request: "RunRequest"
    ) -> ErasureResult:
        """Erase the blobs with these digest prefixes and every copy of the task's text, here and in the sinks."""
        from bernstein.admin import erasure  # it loads the readers of plans and tickets, which a note does not need
        from bernstein.admin.task_text import TaskCopies, find_copies

        with retention.lock_holds(self._operator_gate):
            uses = erasure.BlobUsage.of(self.store, self.reader.trust_root)
            copies = find_copies(self.store, uses, self.reader.load(run), task) if task else TaskCopies([])
            digests = list(dict.fromkeys([*map(uses.resolve, prefixes), *copies.own, *copies.related]))
            for policy in self._organisations:
                erasure.refuse_retained(policy, uses, digests, datetime.now(UTC))
            asyncio.run(erasure.erase(self._governed_gate, uses, digests, reason, copies.replacements))
            cleared_sinks, left_in_sinks = self._erase_in_sinks(request) if uses.sent_text else ([], [])
        changed = sorted(os.path.relpath(path, self.store.root) for path in copies.replacements)
        return ErasureResult(digests, changed, cleared_sinks, [*copies.not_reached, *left_in_sinks, *_NEVER_REACHED])

    def _erase_in_sinks(self, request: "RunRequest") -> tuple[list[str], list[str]]:
        """Return the sinks that now hold no erased text, and a sentence on each sink that still may."""
        from bernstein.admin.backups import BackupJob  # it loads the sinks, which a note does not need

        retry_hint = "Erase again to try once more."
        try:
            operator_gate, policy = self.gate_under_run_policy(request)
            job = BackupJob(operator_gate, self.store, policy.allow_network)
            with_erased_text = job.holding_erased_text()
            upload_history = job.history
            urls = [url for url in with_erased_text if url not in upload_history.removed]
            sends_text = upload_history.backed_up | {
                sink.url: sink.with_text for sink in read_operator_config(self.store.root).sinks
            }
            backups = [Sink(url=url, with_text=sends_text[url]) for url in urls if url in upload_history.backed_up]
            reports = asyncio.run(job.run(backups, urls))
        except BernsteinError as error:
            return [], [f"The text in sinks and their backups, since none could be asked: {error} {retry_hint}"]
        not_reached = [
            f"The text in {url}, a sink that was removed. Add it, and erase again."
            for url in with_erased_text
            if url not in urls
        ]
        not_reached += [
            f"The text in {report.sink}: {report.not_erased} {retry_hint}" for report in reports if report.not_erased
        ]
        return [report.sink for report in reports if not report.not_erased], not_reached

    def _holds_and_uploads(self) -> HoldsAndUploads:
        return HoldsAndUploads.of(self.store.audit, self.reader.trust_root)

    def archive(self, retention_days: int | None, *, dry_run: bool) -> ArchiveResult:
        """Compress the day files that are older than the retention.

        Only a log that verifies is archived, and only if the project's policy allows it.
        """
        from bernstein.config.run_request import RunRequest

        days_kept_plain = (
            read_operator_config(self.store.root).retention_days if retention_days is None else retention_days
        )
        if dry_run or not self.store.has_log():
            holds = self._holds_and_uploads().holds
            return ArchiveResult(retention.days_due(self.store.audit, days_kept_plain), days_kept_plain, holds)
        operator_gate, _ = self.gate_under_run_policy(RunRequest())
        with retention.lock_holds(operator_gate):
            holds_and_uploads = self._holds_and_uploads()
            return ArchiveResult(
                asyncio.run(retention.archive(operator_gate, holds_and_uploads, days_kept_plain)),
                days_kept_plain,
                holds_and_uploads.holds,
            )

    def retention(self, days: int | None) -> tuple[int, dict[str, str]]:
        """Set the retention to `days` if given, and return the retention and the legal holds in force."""
        if days is not None:
            asyncio.run(change_operator_config(self._governed_gate, self.store.root, SetRetention(days=days)))
        return read_operator_config(
            self.store.root
        ).retention_days, self._holds_and_uploads().holds if self.store.has_log() else {}

    def change_hold(self, name: str, reason: str, *, release: bool) -> dict[str, str]:
        """Place or release a legal hold, and return the holds that are then in force."""
        change = Hold(kind="release_hold" if release else "hold", name=one_line(name), reason=one_line(reason))
        # Placing a hold only protects, so it works even if the organisation's policy has expired.
        operator_gate = self._governed_gate if release else self._operator_gate
        with retention.lock_holds(operator_gate):
            holds_and_uploads = self._holds_and_uploads()
            operator_gate.watch = holds_and_uploads.visit
            asyncio.run(retention.change_hold(operator_gate, holds_and_uploads, change))
        return holds_and_uploads.holds

    def timestamp(self, url: str, authorities: Sequence[Path], request: "RunRequest") -> VerifiedTimestamp:
        """Have the RFC 3161 authority at `url` sign the current checkpoint's digest, and log its answer."""
        operator_gate, policy = self.gate_under_run_policy(request)
        return asyncio.run(publishing.timestamp(operator_gate, url, authorities, policy.allow_network))

    def rotate_keys(self, signer: str | None = None) -> KeyHistory:
        """Replace the log's keys, and return the new key history. `signer` is the address of a key in a device."""
        device = None if signer is None else DeviceKey.find(signer)
        asyncio.run(key_rotation.rotate(self._governed_gate, live_runs(self.store), device))
        return self._writer.key_history

    def revoke_key(self, key_id: str, from_seq: int | None, reason: str) -> tuple[KeyGeneration, KeyHistory]:
        """Revoke a key from record `from_seq` on, and return its generation and the new key history."""
        revoked = asyncio.run(key_rotation.revoke(self._governed_gate, key_id, from_seq, reason, live_runs(self.store)))
        return revoked, self._writer.key_history
