"""Holds a change's lineage records against its attempt, its approvals, and what the policy was told about it."""

from bernstein.errors import EvidenceError
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.paths import is_state_file, touched
from bernstein.lineage.history import Delivery, History
from bernstein.lineage.records import patch_digest, producer_fields
from bernstein.policy.rules import Rules


def check_producer(history: History, delivery: Delivery) -> None:
    """Check that each file is credited to the attempt and the commit that its permit was for."""
    expected = producer_fields(history.attempt(delivery))
    expected |= {"landed": delivery.landed, "commit": delivery.commit, "base": delivery.base}
    for file in delivery.files:
        for name, value in expected.items():
            if getattr(file, name) != value:
                raise EvidenceError(f"the record of {file.path} does not match the attempt that made it, in {name}")


def check_approved_change(history: History, landing: Delivery) -> None:
    """Check that what landed is the change that was approved.

    Records cannot show what merging two edits of one file gives. `lineage verify` asks git for that.
    """
    attempt = history.attempt(landing)
    if not (attempt.approvals and attempt.collected):
        return
    word = "signed" if attempt.signatures else "approved"
    approved = next(
        (one.files for one in reversed(history.deliveries) if history.attempt(one) is attempt and not one.landed), ()
    )
    if patch_digest(approved) != attempt.collected.patch_sha256:
        raise EvidenceError(f"the patch that was {word} is not the one in the attempt's lineage records")
    since = history.landed[history.state.commits.index(attempt.route.base) : -1]
    meanwhile = {file.path for other in since for file in other.files}
    shared = {file.change for file in approved if file.path in meanwhile}
    # Git carries an edit along with a file that either side has moved.
    moved = {file.path for file in approved if file.change == "added" and "deleted" in shared}
    merged = meanwhile | moved if shared else set()
    ours, theirs = ({(one.path, one.mode, one.sha256) for one in files} for files in (approved, landing.files))
    if strays := {path for path, _, _ in ours ^ theirs} - merged:
        raise EvidenceError(f"{min(strays)} did not land as it was {word}")


def check_paths_told(landing: Delivery, told: Facts, rules: Rules) -> None:
    """Check that the policy was told the truth about the files that then landed."""
    paths = [file.path for file in landing.files]
    some, every = touched(rules.patterns, paths)
    true: Facts = {
        "files": len(paths),
        "deleted_files": sum(file.change == "deleted" for file in landing.files),
        "touches": sorted(some),
        "touches_only": list(every),
    }
    for name, value in true.items():
        if name in told and told[name] != value:
            raise EvidenceError(f"the policy was told that {name} is {told[name]}, and of what landed it is {value}")
    if any(map(is_state_file, paths)) and not told.get("state_files"):
        raise EvidenceError("the policy was not told that the change touches .sdd/")
