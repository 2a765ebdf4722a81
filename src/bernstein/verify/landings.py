"""Checks a change's lineage records against its attempt, its approvals, and the facts that the policy was given."""

from bernstein.errors import EvidenceError
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.paths import is_state_file, matching_patterns
from bernstein.lineage.history import AttemptCommit, RunHistory
from bernstein.lineage.records import patch_digest, producer_fields
from bernstein.policy.rules import Rules


def check_producer(history: RunHistory, attempt_commit: AttemptCommit) -> None:
    """Check that each file is credited to the attempt and the commit that its permit was for."""
    expected = producer_fields(history.attempt(attempt_commit))
    expected |= {"landed": attempt_commit.landed, "commit": attempt_commit.commit, "base": attempt_commit.base}
    for file in attempt_commit.files:
        for name, value in expected.items():
            if getattr(file, name) != value:
                raise EvidenceError(f"the record of {file.path} does not match the attempt that made it, in {name}")


def check_approved_change(history: RunHistory, landing: AttemptCommit) -> None:
    """Check that the change that landed is the change that was approved.

    A file that other landings changed in the meantime is left out, because records cannot show what merging two edits
    gives. `lineage verify` checks those files with git.
    """
    attempt = history.attempt(landing)
    if not (attempt.approvals and attempt.collected):
        return
    verb = "signed" if attempt.signatures else "approved"
    snapshots = (commit for commit in reversed(history.commits) if not commit.landed)
    approved = next((snapshot.files for snapshot in snapshots if history.attempt(snapshot) is attempt), ())
    if patch_digest(approved) != attempt.collected.patch_sha256:
        raise EvidenceError(f"the patch that was {verb} is not the one in the attempt's lineage records")

    landed_meanwhile = history.landed[history.state.commits.index(attempt.route.base) : -1]
    changed_meanwhile = {file.path for other in landed_meanwhile for file in other.files}
    overlapping_changes = {file.change for file in approved if file.path in changed_meanwhile}
    may_differ = set(changed_meanwhile) if overlapping_changes else set()
    if "deleted" in overlapping_changes:
        # The deletion may be half of a rename, and git carries the other side's edit over to the new path.
        may_differ |= {file.path for file in approved if file.change == "added"}

    approved_states = {(file.path, file.mode, file.sha256) for file in approved}
    landed_states = {(file.path, file.mode, file.sha256) for file in landing.files}
    if different := {path for path, _, _ in approved_states ^ landed_states} - may_differ:
        raise EvidenceError(f"{min(different)} did not land as it was {verb}")


def check_path_facts(landing: AttemptCommit, facts: Facts, rules: Rules) -> None:
    """Check that the facts that the policy was given about the change's paths are true of the files that landed."""
    paths = [file.path for file in landing.files]
    touches, touches_only = matching_patterns(rules.patterns, paths)
    actual: Facts = {
        "files": len(paths),
        "deleted_files": sum(file.change == "deleted" for file in landing.files),
        "touches": sorted(touches),
        "touches_only": list(touches_only),
    }
    for name, value in actual.items():
        if name in facts and facts[name] != value:
            raise EvidenceError(f"the policy was told that {name} is {facts[name]}, but for what landed it is {value}")
    if any(map(is_state_file, paths)) and not facts.get("state_files"):
        raise EvidenceError("the policy was not told that the change touches .sdd/")
