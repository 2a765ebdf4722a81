"""Refuses to go on with a log that is older than the repository, or to begin one in place of a log that was lost.

Each landed commit and each bundle's commit names its log and carries a signed checkpoint, so git knows how long the log
was even when every file of it has been put back from a backup.
"""

import contextlib
import os
import re
from pathlib import Path

from bernstein.crypto.note import Checkpoint, decode_base64
from bernstein.errors import EvidenceError, UsageError
from bernstein.git import commits
from bernstein.git.repository import Repository
from bernstein.identity.keyring import generations, origin
from bernstein.log import days, layout
from bernstein.log.checkout import Checkout, checkouts_home, read_owner
from bernstein.log.reader import LOG_ID, KnownCheckpoint, day_sizes
from bernstein.log.store import Store, owner_file
from bernstein.log.writer import LogWriter

_RECENT_COMMITS = 200
"""How many commits of the current branch are read. Each run's own refs are read too, at one commit each."""
_COMPARED_CHECKPOINTS = 3
"""How many of the longest checkpoints are compared with the log. Each covers all the shorter ones."""
_START_BASE = re.compile(rb'"action":\{"base":"([0-9a-f]{40,64})","branch":')
"""Finds the base commit of a run's start in a line of the log, without parsing the line."""
_RUNS_REFS = ("--no-walk", "--glob=refs/bernstein/evidence", "--glob=refs/heads/bernstein")

Checkpoints = dict[str, list[tuple[int, KnownCheckpoint]]]
"""The checkpoints in commit trailers, each with its size, by the id of their log. None has been verified."""


def require_whole_log(store: Store, repo: Repository) -> None:
    """Restore what the second copy can, and raise UsageError if the repository shows that more is missing."""
    store.restore(complete=True)
    if not store.has_log() and (earlier_log := _log_of_earlier_clone(store, repo)):
        _take_over_copy(store, earlier_log)
    in_run_refs = _checkpoints_in(repo, *_RUNS_REFS)
    in_recent_commits = _recent_checkpoints(repo)
    commits_name_this_log = store.log_id() in {*in_run_refs, *in_recent_commits}
    if not commits_name_this_log and (lost := _lost_logs(store, in_run_refs, in_recent_commits)):
        newest = lost[0]
        if store.has_log() or not _take_over_copy(store, newest):
            raise _lost_log_error(store, newest)
    log_id = store.log_id()
    if log_id and generations(log_id):
        known = [*in_run_refs.get(log_id, []), *in_recent_commits.get(log_id, [])]
        _require_checkpoints_in_log(store, repo, log_id, known)


def checked_writer(store: Store) -> LogWriter:
    """Open the log for an operator action, after `require_whole_log`. Even a note would fork an older backup."""
    if (store.root / ".git").exists() and not store.earlier:
        require_whole_log(store, Repository.open(store.root))
    return store.writer()


def give_up_lost_logs(store: Store, repo: Repository) -> None:
    """Stop expecting the logs that are gone from this checkout, as `init --new-log` asks."""
    for log_id in _lost_logs(store, _checkpoints_in(repo, *_RUNS_REFS), _recent_checkpoints(repo)):
        owner_file(log_id).unlink(missing_ok=True)


def _recent_checkpoints(repo: Repository) -> Checkpoints:
    # The commits are chosen first, since `list_commits` sorts by ancestry, for which git would walk the whole history.
    ids = repo.git.text("rev-list", "--ignore-missing", f"--max-count={_RECENT_COMMITS}", "HEAD", "--").split()
    return _checkpoints_in(repo, "--no-walk", *ids) if ids else {}


def _checkpoints_in(repo: Repository, *selection: str) -> Checkpoints:
    """Return the checkpoints in the trailers of the commits that these arguments of `git rev-list` select."""
    checkpoints: Checkpoints = {}
    for commit in commits.list_commits(repo, *selection):
        for text in commit.trailers("Checkpoint"):
            with contextlib.suppress(EvidenceError):
                note = decode_base64(text)
                claim = Checkpoint.from_unverified_note(note)
                if LOG_ID.fullmatch(log_id := claim.origin.removeprefix("bernstein/")):
                    checkpoint = KnownCheckpoint(f"the checkpoint in commit {commit.id[:12]}", note, True)
                    checkpoints.setdefault(log_id, []).append((claim.size, checkpoint))
    return checkpoints


def _lost_logs(store: Store, in_run_refs: Checkpoints, in_recent_commits: Checkpoints) -> list[str]:
    """Return the logs that this checkout wrote and no longer holds, newest first.

    A claim file on this machine says which checkout wrote a log. A teammate's log has none, and so is never lost.
    """
    lost = []
    for log_id in {**in_run_refs, **in_recent_commits}:
        owner = read_owner(owner_file(log_id))
        if owner is None or log_id == store.log_id() or Store(store.root, log_id).audit.is_dir():
            continue
        # A checkout that was moved has left its claim behind, and has brought its runs' refs along.
        moved_here = log_id in in_run_refs and not os.path.isdir(owner) and not _copies_of(log_id)
        if owner == store.root or moved_here:
            lost.append(log_id)
    return lost


def _copies_of(log_id: str) -> list[Path]:
    """Return the external folders of the checkouts that hold a second copy of that log."""
    return [path.parents[2] for path in checkouts_home().glob(f"*/logs/{log_id}/checkpoint")]


def _log_of_earlier_clone(store: Store, repo: Repository) -> str | None:
    """Return the log that an earlier clone of this project wrote in this very place, if its second copy is there.

    A squash can have dropped every trailer, so the project is known by the commits that the log's runs began from.
    """
    owners = (path for path in checkouts_home().glob("*/owner") if read_owner(path) == store.root)
    copies = [path for owner in owners for path in owner.parent.glob(f"logs/*/{layout.CHECKPOINT}")]
    for checkpoint in sorted(copies, key=lambda path: path.stat().st_mtime, reverse=True):
        folder = checkpoint.parent
        # Without its claim, the log was given up with `init --new-log`, or its keys are gone.
        if read_owner(owner_file(folder.name)) != store.root:
            continue
        lines = (line for name, size in day_sizes(folder).items() for line in days.lines(folder, name, size))
        bases = {match[1].decode() for line in lines if (match := _START_BASE.search(line))}
        if bases and repo.trees(bases):
            return folder.name
    return None


def _take_over_copy(store: Store, log_id: str) -> bool:
    """Give a repository that was deleted and cloned again in the same place its log back. Return whether it did."""
    for folder in _copies_of(log_id):
        if read_owner(folder / "owner") == store.root and (checkout := Checkout.register(store.root, folder.name)):
            with checkout.locked():
                checkout.record_log_id(log_id)
            store.restore(complete=True)
            return True
    return False


def _lost_log_error(store: Store, log_id: str) -> UsageError:
    copies = _copies_of(log_id)
    backup = "a backup, or with `bernstein audit restore SINK`"
    if copies:
        backup = f"its second copy, by moving .sdd away and copying {copies[0] / 'logs' / log_id} to .sdd/audit"
    return UsageError(
        f"this repository's runs were recorded on this machine in the log {log_id}, which is not in {store.audit}. "
        f"Restore it from {backup}, or run `bernstein init --new-log` to go on without it and its legal holds."
    )


def _require_checkpoints_in_log(
    store: Store, repo: Repository, log_id: str, known: list[tuple[int, KnownCheckpoint]]
) -> None:
    """Check that the log holds all that the checkpoints in the repository's commits cover."""
    if not known:
        return
    by_note = {checkpoint.note: checkpoint for _, checkpoint in sorted(known, key=lambda sized: -sized[0])}
    longest = list(by_note.values())[:_COMPARED_CHECKPOINTS]
    trust_root = store.own_trust_root()

    def compare() -> None:
        """Raise EvidenceError if the log does not verify, or lacks what a checkpoint covers."""
        head = store.index(trust_root.with_checkpoints(longest)).verified_head
        if not {*head.known_checkpoints} >= {*longest}:
            from bernstein.verify.git_evidence import trailer_checkpoints  # it loads the verifier of bundles

            # Some were signed by keys that this log does not name. Only the bundles can tell later keys from forged.
            store.index(trust_root.with_checkpoints(trailer_checkpoints(repo, origin(log_id), trust_root.trust)))

    with contextlib.suppress(EvidenceError):
        compare()
        return
    try:
        store.index(trust_root)
    except EvidenceError:
        # The fault is in the log itself. A writer settles what a crash left, and has the remedy for other damage.
        store.writer()
        store.index(trust_root)
    try:
        compare()
    except EvidenceError as error:
        raise UsageError(
            f"the log in {store.audit} lacks records that this repository's commits prove it had, as after restoring "
            f"an older backup, and adding to it would fork it ({str(error).rstrip('.')}). Restore the newest copy of "
            "the log and its keys, or run `bernstein init --new-log`, which keeps this log and begins a new one. "
            "The later runs' bundles stay in git either way."
        ) from error
