"""The notes that a verifier prints beside its verdict: what is not proved, and what was unusual."""

from collections.abc import Sequence

from bernstein.identity.key_history import KeyGeneration, KeyHistory
from bernstein.text.display import count, one_line
from bernstein.verify.run_rules import RunNotes

CLOCK = "Not proved: the times, which come from the operator's clock."
REWRITTEN = "Not proved: that the key's holder has rewritten nothing since the last checkpoint that others hold."
SQUASHED = "Not proved: that the checks pass on the commits that a squash or a rebase made."
GIT = "Not proved: that git holds these commits and files. `lineage verify` and `lineage gate` check that."
SINK_DELETION = "That rules out a rewrite only if the operator cannot delete from the sink."


def not_proved(*, own_signers: bool, own_rules: bool = False) -> list[str]:
    """Return what no verifier can learn from a run's records. docs/evidence.md explains each point.

    `own_signers` says that the reviewer supplied their own list of allowed signers, and `own_rules` their own policy.
    """
    people = "unless they signed" if own_signers else "beyond the operator's word and the operator's list of signers"
    chosen = "checks" if own_rules else "policy and checks"
    return [
        "Not proved: that the key's holder recorded truly what agents, checks, sandboxes and providers did.",
        "Not proved: the facts that only the engine saw: session tokens, addresses, a change's lines and blast radius, "
        "and which of its files define checks.",
        f"Not proved: that the recorded {chosen} are the ones that you require, or that the code is good.",
        f"Not proved: who a starter or an approver is, {people}.",
        "Not proved: that no agent worked outside this evidence.",
    ]


def exception_notes(run: RunNotes, key_history: KeyHistory) -> list[str]:
    """Return a note for each way in which the run was weaker than a reviewer would assume."""
    notes = []
    if run.has_revoked_key(key_history):
        notes.append("was recorded under a key that has been revoked for that time, so it is not proved")
    if not run.sealed:
        notes.append("is not sealed, so more records may follow")
    if run.unconfined:
        notes.append("ran unconfined: its agents could reach the keys that sign this evidence")
    if run.host_hooks:
        notes.append(
            f"ran hooks on the host, where they could reach the signing keys: {one_line(', '.join(run.host_hooks))}"
        )
    if run.unchecked:
        notes.append(f"landed unchecked work: {', '.join(run.unchecked)}")
    if run.landed_red:
        notes.append(f"landed work while a check failed: {', '.join(run.landed_red)}")
    if run.trifecta_exceptions:
        notes.append(f"held the lethal trifecta, by exception: {one_line('; '.join(run.trifecta_exceptions))}")
    if run.skipped_gates:
        notes.append(f"skipped checks: {', '.join(run.skipped_gates)}")
    if run.unstartable_checks:
        notes.append(f"left out checks that could not start: {one_line(', '.join(run.unstartable_checks))}")
    notes += [f"flags task {task}: {one_line('; '.join(flags), 1000)}" for task, flags in run.flags.items()]
    return [f"Note: run {run.run_id} {note}." for note in notes]


def verdicts_note(decisions: int) -> str:
    """Return the sentence that says that every policy decision was evaluated again and confirmed."""
    return f"Evaluating the recorded policies on the recorded facts confirms all {count(decisions, 'decision')}."


def signature_notes(runs: Sequence[RunNotes], *, own_signers: bool) -> list[str]:
    """Return how many landed tasks a second person signed, and whose list of signers was used."""
    signed = sum(run.signed for run in runs)
    landed = sum(run.landed for run in runs)
    if not (signed or own_signers):
        return []
    source = "your list" if own_signers else "the operator's list. To use your own list, pass --allowed-signers"
    return [f"Landed tasks that a second person signed: {signed} of {landed}, by {source}."]


def key_notes(key_history: KeyHistory, anchor: KeyGeneration) -> list[str]:
    """Return a note if the key that the reviewer trusts (`anchor`) has been revoked or replaced."""
    if anchor.revoked_from is not None:
        return [f"Note: the key that you trust, {anchor.key.key_id_hex}, has been revoked. Get a new trust file."]
    if anchor is not key_history.current:
        return [
            f"The key that you trust, {anchor.key.key_id_hex}, has been replaced, and it signed that rotation. "
            f"The current key is {key_history.current.key.key_id_hex}."
        ]
    return []
