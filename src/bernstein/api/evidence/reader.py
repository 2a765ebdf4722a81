"""Reads and verifies a project's evidence, as a reviewer does.

This module must load nothing that runs an agent, and nothing that only POSIX has. Each method imports the
verifier that it needs, so that a query such as `status` loads none of them.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from bernstein.crypto.note import MAX_NOTE_BYTES
from bernstein.errors import EvidenceError, UndecidedError, UsageError
from bernstein.evidence.records.events import FileChanged
from bernstein.evidence.records.record import Record
from bernstein.git.command import GitError
from bernstein.git.repository import Repository, find_root
from bernstein.identity.allowed_signers import AllowedSigners, read_allowed_signers
from bernstein.identity.keyring import origin
from bernstein.identity.trust import TrustedKeys
from bernstein.lineage import loading
from bernstein.lineage.history import RunHistory
from bernstein.lineage.loading import LoadedRuns, NoSuchRunError
from bernstein.lineage.tool_use import ToolUse
from bernstein.log import bundle, days, reader
from bernstein.log.index import LogIndex
from bernstein.log.reader import LOG_ID, KnownCheckpoint, TrustRoot, VerifiedHead
from bernstein.log.store import Store, local_trust_root
from bernstein.text.display import escape_path, one_line

if TYPE_CHECKING:
    from bernstein.git.commits import BlameLine
    from bernstein.lineage.blame import LineOrigin
    from bernstein.verify.bundle import VerifiedBundle
    from bernstein.verify.lineage import VerifiedLineage
    from bernstein.verify.log import VerifiedLog
    from bernstein.verify.required_rules import RequiredRules
    from bernstein.verify.sink_copies import SinkComparison, SinkContents


@dataclass(frozen=True)
class AuditResult:
    """The result of verifying the whole log."""

    log: VerifiedLog | None
    """The verified log, or None if the only log is the original Bernstein's."""
    original_records: int | None
    """How many of the original Bernstein's records verified, or None if there is no such log or no key for it."""
    git_problem: str | None = None
    """Why the checkpoints in the repository's commits could not be read."""
    strays: tuple[str, ...] = ()
    """Files in the log's folder that look like day files, but are not part of the log."""
    sink_comparisons: tuple[SinkComparison, ...] = ()
    """How the log compares with each sink that was named."""


class EvidenceReader:
    """The evidence of the repository that a folder belongs to, under the given trust files or this machine's keys."""

    def __init__(self, folder: Path, trust_files: Sequence[Path] = (), earlier_log: str | None = None) -> None:
        log_id = earlier_log.removeprefix("bernstein/") if earlier_log else None
        self._folder = folder
        self._trust_files = trust_files
        self.store = Store(find_root(folder), log_id)
        self.signers: AllowedSigners | None = None
        """The reviewer's own allowed signers."""
        self.runs_under_revoked_keys: set[str] = set()
        """The runs read so far that were recorded under a key that has been revoked for that time."""
        self.git_problem: str | None = None
        """Why `load_evidence` could not read the checkpoints in the repository's commits."""
        if log_id and not trust_files:
            self.store.restore()
        if log_id and not (LOG_ID.fullmatch(log_id) and self.store.audit.is_dir()):
            raise UsageError(
                "--log: no log with that id was set aside. `bernstein audit verify` lists those that were."
            )

    def with_allowed_signers(self, allowed_signers: Path | None) -> Self:
        """Also require each SSH signature to verify against the reviewer's own allowed signers, if a file is given."""
        if allowed_signers:
            self.signers = read_allowed_signers(allowed_signers)
        return self

    @cached_property
    def repo(self) -> Repository:
        return Repository.open(self._folder)

    @cached_property
    def trust_root(self) -> TrustRoot:
        """The keys and checkpoints that the log is verified against."""
        if self._trust_files:
            return TrustRoot(self._trust.for_log(reader.claimed_log_id(self.store.audit) or ""))
        return self.store.own_trust_root()

    @cached_property
    def _trust(self) -> TrustedKeys:
        return TrustedKeys.read(self._trust_files)

    def trust_for(self, log_id: str) -> TrustedKeys:
        """Return the trusted keys for the log with that id, which may be a teammate's."""
        return self._trust.for_log(log_id) if self._trust_files else self._own_trust(log_id)

    def _own_trust(self, log_id: str) -> TrustedKeys:
        # The keys on this machine include revoked ones, and only the log knows which those are.
        if log_id == self.store.log_id() and len(self.trust_root.chain_keys) > 1:
            return TrustedKeys.of([self.verified_head.key_history.export()])
        return local_trust_root(log_id).trust

    @cached_property
    def verified_head(self) -> VerifiedHead:
        """The log's head, after verifying every record."""
        return self._full_index.verified_head

    @cached_property
    def _full_index(self) -> LogIndex:
        return self.store.index(self.trust_root, whole=True)

    def load(self, run: str) -> LoadedRuns:
        """Return one run's verified records, for a query.

        Raises:
            UsageError: There is no log, or no such run.
        """
        if not self.store.has_log():
            raise UsageError(f"no run has been made in {self.store.root}. Start one with `bernstein run plan.yaml`.")
        return self._note_revoked_runs(loading.load(self.store, self.trust_root, run))

    def _note_revoked_runs(self, loaded: LoadedRuns) -> LoadedRuns:
        """Remember which of the loaded runs were recorded under a revoked key, and return `loaded`."""
        self.runs_under_revoked_keys |= {run for run in loaded.runs if loaded.has_revoked_key(run)}
        return loaded

    def _with_trailers(self) -> tuple[TrustRoot, str | None]:
        """Return the trust root with the checkpoints in commit trailers, and why git was unreadable if it was."""
        from bernstein.verify import git_evidence

        trust_root = self.trust_root
        log_id = reader.claimed_log_id(self.store.audit)
        if not (log_id and (self.store.root / ".git").exists()):
            return trust_root, None
        try:
            return trust_root.with_checkpoints(
                git_evidence.trailer_checkpoints(self.repo, origin(log_id), trust_root.trust)
            ), None
        except (UsageError, GitError) as error:
            return trust_root, one_line(str(error), 400)

    def trust_root_for_export(self) -> TrustRoot:
        """Return the trust root with the checkpoints in git, so that a log which was rolled back is not exported."""
        return self._with_trailers()[0]

    def load_evidence(self, run: str) -> LoadedRuns:
        """Return one run's records for a verifier, after verifying the whole log against the checkpoints in git.

        Raises:
            EvidenceError: The log does not verify or has no such run. To a verifier that is missing evidence, not a
                typing error.
        """
        trust_root, self.git_problem = self._with_trailers()
        try:
            return loading.load(self.store, trust_root, run, whole=True)
        except NoSuchRunError as error:
            raise EvidenceError(str(error)) from error

    def verify_log(
        self,
        since: Sequence[Path] = (),
        authorities: Sequence[Path] = (),
        original_key: Path | None = None,
        sinks: Sequence[Callable[[str], SinkContents]] = (),
    ) -> AuditResult:
        """Verify the whole log.

        `since` are checkpoints or bundles that the reviewer kept, and `authorities` are root certificates for
        timestamps. Each of `sinks` fetches one sink's copies of the log with a given id.
        """
        from bernstein.verify import original
        from bernstein.verify.log import verify_log
        from bernstein.verify.sink_copies import compare
        from bernstein.verify.timestamps import read_certificates

        store = self.store
        key = original.key_path(original_key, look_around=not self._trust_files)
        if not store.has_log() and original.day_paths(store.audit) and not (since or sinks or self._trust_files):
            if key is None:
                raise UndecidedError(
                    "this is a log of the original Bernstein, which needs its key: --original-key FILE"
                )
            return AuditResult(None, original.verify_original(store.audit, key))
        if authorities:
            read_certificates(authorities)
        trust_root, git_problem = self._with_trailers()
        size, fetched = self._fetch_copies(sinks)
        known_checkpoints = [
            *map(_read_kept_checkpoint, since),
            *(checkpoint for copies in fetched for checkpoint in copies.known_checkpoints()),
        ]
        try:
            log = verify_log(store, trust_root.with_checkpoints(known_checkpoints), authorities, self.signers)
        except EvidenceError as error:
            trusted = {key.name.removeprefix("bernstein/") for key in trust_root.trust.checkpoint_keys} - {
                store.log_id()
            }
            set_aside = [name for name in trusted if LOG_ID.fullmatch(name) and Store(store.root, name).audit.is_dir()]
            if set_aside:
                hint = f"The trust file fits a log that was set aside: --log {set_aside[0]}"
                raise EvidenceError(f"{error} {hint}") from error
            raise
        original_records = (
            original.verify_original(store.audit / "original", key) if key and log.created.original else None
        )
        day_like_files = {*store.audit.glob("*.jsonl*"), *store.audit.glob(f"{days.ARCHIVE}/*.jsonl*")}
        day_files = {store.audit / days.day_path(name) for name in days.day_names(store.audit)}
        strays = sorted(str(path.relative_to(store.audit)) for path in day_like_files - day_files)
        comparisons = tuple(compare(copies, log.holds_and_uploads, size) for copies in fetched)
        return AuditResult(log, original_records, git_problem, tuple(strays), comparisons)

    def _fetch_copies(self, sinks: Sequence[Callable[[str], SinkContents]]) -> tuple[int, list[SinkContents]]:
        """Return the log's size just before fetching, and each sink's copies. A run may go on uploading meanwhile."""
        if not sinks:
            return 0, []
        checkpoint = self.verified_head.checkpoint
        return checkpoint.size, [fetch(checkpoint.origin.removeprefix("bernstein/")) for fetch in sinks]

    def verify_bundle(self, path: Path) -> VerifiedBundle:
        """Verify the bundle in a file."""
        from bernstein.verify import git_evidence

        return git_evidence.check_bundle(bundle.read_file(path), str(path), self.trust_for, self.signers)

    def verify_lineage(self, run: str) -> VerifiedLineage:
        """Check a run against the rules of a valid run, and compare its records with git."""
        from bernstein.verify.run_rules import check_run

        _ = self.repo  # report a folder that is not a repository before any fault of the log
        evidence = self.load_evidence(run)
        check_run(evidence.records, evidence.blobs, evidence.verified_head.key_history)
        return self.compare_with_git(evidence)

    def compare_with_git(self, evidence: LoadedRuns, *, own_commits_only: bool = False) -> VerifiedLineage:
        """Compare a run with git. The caller must already have checked its moves and verdicts."""
        from bernstein.verify.git_evidence import GitBundles
        from bernstein.verify.lineage import verify_lineage
        from bernstein.verify.run_rules import check_run
        from bernstein.verify.trailers import RunEvidence

        repo = self.repo
        bundles = GitBundles(repo, self.trust_for)

        def other_run(run_id: str) -> RunEvidence:
            loaded = loading.load_from(self._full_index, [run_id])
            if run_id not in loaded.runs:
                return bundles.evidence(run_id)
            check_run(loaded.records, loaded.blobs, loaded.verified_head.key_history)
            return RunEvidence(loaded.history(), loaded.verified_head.key_history)

        return verify_lineage(evidence, repo, other_run, own_commits_only=own_commits_only)

    def check_trust_files(self, requirements: RequiredRules) -> None:
        """Report a trust file that cannot be used, even if no commit turns out to need it."""
        if self._trust_files and requirements.organisation:
            raise UsageError("--org says whose keys to trust. Leave out --public-key, and have those keys enrolled.")
        if self._trust_files:
            self.trust_for("")

    def repository_path(self, path: Path) -> str:
        """Return a path relative to the repository's root, escaped as the log records it."""
        absolute = Path(os.path.abspath(self._folder / path))
        absolute = absolute.parent.resolve() / absolute.name
        if not absolute.is_relative_to(self.store.root):
            raise UsageError(f"{path} is outside the repository. Name a file in {self.store.root}.")
        return escape_path(os.fsencode(absolute.relative_to(self.store.root)))

    def _histories(self, run_ids: set[str]) -> list[RunHistory]:
        """Return these runs' histories from the log, and teammates' runs from bundles that a trusted key signed."""
        from bernstein.verify.git_evidence import GitBundles

        histories = {}
        if self.store.has_log():
            loaded, _ = loading.load_runs(self.store, self.trust_root, run_ids - {"latest"})
            histories = {run_id: loaded.history(run_id) for run_id in self._note_revoked_runs(loaded).runs}
        bundles = GitBundles(self.repo, self.trust_for)
        for run_id in run_ids - set(histories):
            with contextlib.suppress(EvidenceError, UndecidedError):
                histories[run_id] = bundles.of(run_id).history
        return [histories[run_id] for run_id in sorted(histories)]

    def tool_use(self, history: RunHistory) -> ToolUse:
        """Return the links between a run's tool calls and files."""
        return ToolUse(history, self.store.blobs, lambda: self.repo if (self.store.root / ".git").exists() else None)

    def blame(self, path: str) -> list[tuple[BlameLine, LineOrigin]]:
        """Return each line of the file in the last commit, with where it came from."""
        from bernstein.lineage.blame import blame

        return blame(self.repo, self.repo.head(), path, self._histories)

    def runs_that_changed(self, path: str) -> list[RunHistory]:
        """Return the runs in which an attempt changed that file."""
        runs: set[str] = set()

        def visit(record: Record) -> None:
            if isinstance(record.event, FileChanged) and record.event.path == path and record.run_id:
                runs.add(record.run_id)

        reader.scan(self.store.audit, self.trust_root, lambda _, kind, run: kind == b"lineage.file", visit)
        loaded, _ = loading.load_runs(self.store, self.trust_root, runs)
        return [loaded.history(run_id) for run_id in self._note_revoked_runs(loaded).runs]


def _read_kept_checkpoint(path: Path) -> KnownCheckpoint:
    """Read a checkpoint that the reviewer kept, however their editor or mail saved it, or the one in a bundle."""
    from bernstein.system.text import read_text

    with contextlib.suppress(OSError), path.open("rb") as file:
        if (start := file.read(11)) == b'{"bundle":1':
            header = bundle.read_header(start + file.readline(2**24), str(path))
            return KnownCheckpoint(f"the checkpoint in {path}", header.checkpoint.encode())
    text = read_text(path, str(path), 16 * MAX_NOTE_BYTES, [])
    return KnownCheckpoint(str(path), "".join(f"{line.strip()}\n" for line in text.strip().split("\n")).encode())
