"""`lineage verify`: do a run's lineage records agree with the log, and with git?

1. The log is proved, and the run's records fold legally (`lineage.history`).
2. Each commit is in the repository, on the parent and with the tree that the gate allowed.
3. The records of each commit are exactly those that its diff and its attempt give: none missing, extra or different.
4. Each attempt's prompt and card are there, and the card verifies.
5. Files that no longer hold what the run landed are listed.
"""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from bernstein.audit.reader import Basis, Proof
from bernstein.audit.store import Store
from bernstein.errors import EvidenceError
from bernstein.identity.cards import verify_card
from bernstein.lineage.history import Delivery, History, NoSuchRunError, load
from bernstein.lineage.records import file_records
from bernstein.model.actions import Land
from bernstein.model.events import FileChanged
from bernstein.model.text import unescape_path
from bernstein.repo.git import GitError
from bernstein.repo.repository import Repository
from bernstein.verify.log import RunNotes


@dataclass(frozen=True)
class VerifiedLineage:
    run: RunNotes
    proof: Proof
    commits: int
    files: int
    snapshots: int
    absent_snapshots: int
    """Attempts whose own commit is not in this copy of the repository. A plain clone has none of them."""
    compared_with: str
    changed_since: tuple[str, ...]


def verify_lineage(store: Store, basis: Basis, repo: Repository, run: str) -> VerifiedLineage:
    """Returns only if every step holds."""
    try:
        history, proof = load(store, basis, run)  # step 1
    except NoSuchRunError as error:
        raise EvidenceError(str(error)) from error
    landed = [delivery for delivery in history.deliveries if delivery.landed]
    snapshots = absent = 0
    for delivery in history.deliveries:
        try:
            present = _check_delivery(repo, history, delivery)
            _check_inputs(store, basis, history, delivery)
        except (EvidenceError, GitError) as error:
            raise EvidenceError(f"{delivery.where}: task {delivery.action.task}: {str(error).rstrip('.')}.") from error
        snapshots += present and not delivery.landed
        absent += not present
    final = {file.path: file for delivery in landed for file in delivery.files}
    compared_with, changed = _changed_since(repo, history, final)
    files = sum(len(delivery.files) for delivery in landed)
    return VerifiedLineage(
        RunNotes.of(history.state), proof, len(landed), files, snapshots, absent, compared_with, changed
    )


def _check_delivery(repo: Repository, history: History, delivery: Delivery) -> bool:
    """False if it is a snapshot that this repository does not have."""
    action, commit = delivery.action, delivery.commit
    found = repo.commit(commit)  # step 2
    if found is None:
        if isinstance(action, Land):
            raise EvidenceError(f"its commit {commit} is not in this repository. Fetch the branch that holds it")
        return False
    tree, parents = found
    if parents != [delivery.base] or (isinstance(action, Land) and tree != action.tree):
        raise EvidenceError(f"commit {commit} has another parent or tree than the gate allowed")
    attempt = history.attempt(delivery)  # step 3
    derived = file_records(repo, attempt, delivery.permit, delivery.base, commit, landed=delivery.landed)
    recorded = {file.path: file for file in delivery.files}
    for file in derived:
        if file.path not in recorded:
            raise EvidenceError(f"commit {commit} changes {file.path}, which has no lineage record")
    for file in set(delivery.files) - set(derived):
        raise EvidenceError(f"the record of {file.path} does not match commit {commit} and the attempt that made it")
    return True


def _check_inputs(store: Store, basis: Basis, history: History, delivery: Delivery) -> None:  # step 4
    spawn = history.attempt(delivery).spawn
    assert spawn
    spec = history.state.spec
    for digest in (spawn.prompt, *(file.sha256 for file in spec.context_files)):
        store.blobs.get(digest)
    verify_card(store.blobs.get(spawn.card), basis.trust, history.state.run_id, spawn, at=None)


def _changed_since(repo: Repository, history: History, final: dict[str, FileChanged]) -> tuple[str, tuple[str, ...]]:
    """Step 5. Work that was never promoted is looked for on its run branch."""
    state, head = history.state, repo.resolve("HEAD")
    if not final or not head:
        return "HEAD", tuple(final)
    branch = repo.resolve(state.start.branch)
    in_checkout = state.promotion.phase == "promoted" or not branch or repo.is_ancestor(state.tip, head)
    entries = repo.entries(head if in_checkout or not branch else branch)
    digests = repo.digests(entries[path].oid for path in final if path in entries and entries[path].mode != "160000")
    changed = []
    for path, file in sorted(final.items()):
        entry = entries.get(path)
        committed = (entry.mode, digests.get(entry.oid)) if entry else (None, None)
        on_disk = not in_checkout or file.sha256 in _disk_digests(repo.root / os.fsdecode(unescape_path(path)))
        if committed != (file.mode, file.sha256) or not on_disk:
            changed.append(path)
    return "HEAD and the checkout" if in_checkout else state.start.branch.removeprefix("refs/heads/"), tuple(changed)


def _disk_digests(path: Path) -> set[str | None]:
    """Of the file as it is, and with the line endings that git would store. `git diff` could run the copy's filters."""
    if path.is_symlink():
        return {hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest()}
    if not os.path.isfile(path):
        return {None}
    exact, converted = hashlib.sha256(), hashlib.sha256()
    with path.open("rb") as file:
        while line := file.readline(2**20):
            exact.update(line)
            converted.update(line.replace(b"\r\n", b"\n"))
    return {exact.hexdigest(), converted.hexdigest()}
