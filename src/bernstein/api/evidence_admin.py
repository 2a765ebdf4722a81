"""What only the holder of a log's keys can do with its evidence."""

import asyncio
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bernstein.admin import erasure, key_rotation, retention
from bernstein.admin.task_text import TaskCopies, find_copies
from bernstein.api.review import Review
from bernstein.config.options import Terms
from bernstein.engine import publishing
from bernstein.engine.control.ownership import live_runs
from bernstein.engine.operator.config import change_standing, standing_of
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import Desk
from bernstein.errors import BernsteinError, UndecidedError, UsageError
from bernstein.evidence.records.events import Note
from bernstein.evidence.records.operator_actions import Hold, SetRetention, Sink
from bernstein.evidence.records.text import one_line
from bernstein.git.repository import Repository
from bernstein.identity.key_history import Generation, Signers
from bernstein.identity.keyring import Keyring
from bernstein.lineage import history
from bernstein.lineage.bundle_contents import Trail, pack
from bernstein.log.holds_and_uploads import Upkeep
from bernstein.log.reader import Basis
from bernstein.log.writer import Writer
from bernstein.verify.bundle import VerifiedBundle, verify_bundle
from bernstein.verify.timestamps import Stamp

MAX_NOTE_CHARS = 100_000
_NEVER_REACHED = (
    "Titles, ids, file names, commands of checks, notes and reasons, which are part of the log's records.",
    "Git: commits' subjects, which are the titles, and whatever agents wrote into files, also in kept attempts.",
    "Bundles that were exported or pushed, pull requests, chats, and what model providers have kept.",
)


@dataclass(frozen=True)
class Archived:
    days: tuple[str, ...]
    retention_days: int
    holds: dict[str, str]


@dataclass(frozen=True)
class Erasure:
    erased: list[str]
    files: list[str]
    """Saved plans, finished tickets and logs that held the text."""
    sinks: list[str]
    not_reached: list[str]


class Keeper:
    def __init__(self, folder: Path, earlier_log: str | None = None) -> None:
        """A log that was set aside can only be exported from."""
        self.review = Review(folder, (), earlier_log)
        self.store = self.review.store

    @cached_property
    def _log_id(self) -> str:
        if (log_id := self.store.log_id()) is None:
            raise UsageError(f"there is no log in {self.store.audit}, and so there are no keys. Run `bernstein init`.")
        return log_id

    @cached_property
    def _writer(self) -> Writer:
        # Only a repository gets a new log, so that a command typed in the wrong folder leaves nothing there.
        if not self.store.has_log():
            Repository.open(self.store.root)
        return checked_writer(self.store)

    @cached_property
    def _desk(self) -> Desk:
        return Desk(self._writer)

    def ruled_desk(self, terms: Terms) -> tuple[Desk, Terms]:
        """Under the rules that a run here would be under, or doing a thing by hand would be a way round them."""
        from bernstein.api.project import Project  # it loads the whole engine, which a note does not need

        terms = Project(self.store.root).policy(None, terms)
        return Desk(self._writer, rules=terms.rules), terms

    def begun_log(self) -> str:
        """Its id. It makes the keys and the log, if there are none."""
        return self._writer.keys.log_id

    def signers(self) -> Signers:
        """Without writing, and even from a damaged log if the keys were never rotated."""
        if set(Basis.own(self._log_id).chain_keys) == {0}:
            return Signers((Generation.of(0, Keyring.load(self._log_id).export()),))
        return Review(self.store.root).proof.signers

    def note(self, texts: Iterable[str]) -> int:
        """Append them in one synced batch. Returns the last one's seq."""
        notes = [Note(text=text) for text in texts]
        if any(len(note.text) > MAX_NOTE_CHARS for note in notes):
            raise UsageError(
                f"a note is longer than the limit of {MAX_NOTE_CHARS} characters. Note its digest instead."
            )
        return self._writer.append(None, "operator", notes).records[-1].seq

    def export(self, run: str, *, text: bool) -> tuple[bytes, VerifiedBundle]:
        loaded = self.review.load(run)
        state, signers = loaded.history().state, loaded.proof.signers
        if not state.sealed:
            raise UndecidedError(
                f"run {state.run_id} is not sealed, so no bundle could be complete. Let it finish, or resume it."
            )
        keys = signers.private_keys()
        data = pack(Trail.of(loaded.records), state.spec, loaded.blobs, signers, keys, text=text)
        return data, verify_bundle(data, "the new bundle", keys.trust())

    def keep_bundles(self) -> list[str]:
        desk = self._desk
        loaded, _ = history.load_runs(self.store, self.review.basis, None)
        return asyncio.run(publishing.keep_bundles(desk, self.review.repo, loaded))

    def erase(self, prefixes: Sequence[str], run: str, task: str | None, reason: str, terms: Terms) -> Erasure:
        """Erase those blobs, and that task's text wherever it has spread, here and in the sinks that were sent text."""
        with retention.holds_unchanged(self._desk):
            uses = erasure.Uses.of(self.store, self.review.basis)
            copies = find_copies(self.store, uses, self.review.load(run), task) if task else TaskCopies([])
            digests = list(dict.fromkeys([*map(uses.resolve, prefixes), *copies.own, *copies.related]))
            asyncio.run(erasure.erase(self._desk, uses, digests, reason, copies.replacements))
            cleared, kept = self._erase_in_sinks(terms) if uses.sent_text else ([], [])
        changed = sorted(os.path.relpath(path, self.store.root) for path in copies.replacements)
        return Erasure(digests, changed, cleared, [*copies.not_reached, *kept, *_NEVER_REACHED])

    def _erase_in_sinks(self, terms: Terms) -> tuple[list[str], list[str]]:
        """The sinks that now hold no erased text, and a sentence on each that may."""
        from bernstein.admin.backups import BackupJob  # it loads the sinks, which a note does not need

        again = "Erase again to try once more."
        try:
            desk, terms = self.ruled_desk(terms)
            job = BackupJob(desk, self.store, terms.allow_network)
            due, past = job.holding_erased_text(), job.history
            urls = [url for url in due if url not in past.removed]
            sends_text = past.backed_up | {sink.url: sink.with_text for sink in standing_of(self.store.root).sinks}
            backups = [Sink(url=url, with_text=sends_text[url]) for url in urls if url in past.backed_up]
            reports = asyncio.run(job.run(backups, urls))
        except BernsteinError as error:
            return [], [f"The text in sinks and their backups, since none could be asked: {error} {again}"]
        kept = [
            f"The text in {url}, a sink that was removed. Add it, and erase again." for url in due if url not in urls
        ]
        kept += [f"The text in {one.sink}: {one.not_erased} {again}" for one in reports if one.not_erased]
        return [one.sink for one in reports if not one.not_erased], kept

    def _upkeep(self) -> Upkeep:
        return Upkeep.of(self.store.audit, self.review.basis)

    def archive(self, retention_days: int | None, *, dry_run: bool) -> Archived:
        """Only a log that verifies is archived, and only as the settings' policies allow."""
        kept = standing_of(self.store.root).retention_days if retention_days is None else retention_days
        if dry_run or not self.store.has_log():
            holds = self._upkeep().holds
            return Archived(retention.days_due(self.store.audit, kept), kept, holds)
        desk, _ = self.ruled_desk(Terms())
        with retention.holds_unchanged(desk):
            upkeep = self._upkeep()
            return Archived(asyncio.run(retention.archive(desk, upkeep, kept)), kept, upkeep.holds)

    def retention(self, days: int | None) -> tuple[int, dict[str, str]]:
        """The retention, after setting it to `days`, and the holds in force."""
        if days is not None:
            asyncio.run(change_standing(self._desk, self.store.root, SetRetention(days=days)))
        return standing_of(self.store.root).retention_days, self._upkeep().holds if self.store.has_log() else {}

    def hold(self, name: str, reason: str, *, release: bool) -> dict[str, str]:
        """Returns the holds that are then in force."""
        change = Hold(kind="release_hold" if release else "hold", name=one_line(name), reason=one_line(reason))
        with retention.holds_unchanged(self._desk):
            upkeep = self._upkeep()
            self._desk.watch = upkeep.visit
            asyncio.run(retention.change_hold(self._desk, upkeep, change))
        return upkeep.holds

    def timestamp(self, url: str, authorities: Sequence[Path], terms: Terms) -> Stamp:
        desk, terms = self.ruled_desk(terms)
        return asyncio.run(publishing.timestamp(desk, url, authorities, terms.allow_network))

    def rotate(self) -> Signers:
        asyncio.run(key_rotation.rotate(self._desk, live_runs(self.store)))
        return self._writer.signers

    def revoke(self, key_id: str, from_seq: int | None, reason: str) -> tuple[Generation, Signers]:
        revoked = asyncio.run(key_rotation.revoke(self._desk, key_id, from_seq, reason, live_runs(self.store)))
        return revoked, self._writer.signers
