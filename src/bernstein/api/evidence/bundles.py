"""Explains what verifying a bundle proved, for `bernstein verify`."""

from dataclasses import asdict

from bernstein.api.evidence.result import UNDECIDED, VERIFIED, VerificationResult
from bernstein.api.evidence.witness_verdict import Witnessed
from bernstein.reports import caveats
from bernstein.reports.costs import CostTotal, all_attempts
from bernstein.reports.lineage import lineage_rows
from bernstein.text.display import count
from bernstein.verify.bundle import VerifiedBundle


def _describe_witnesses(witnessed: Witnessed) -> str:
    return f"A quorum of witnesses ({', '.join(witnessed.witnesses)}) had cosigned this run by {witnessed.time}."


def explain_bundle(
    verified: VerifiedBundle, *, own_signers: bool, witnessed: Witnessed | None = None
) -> VerificationResult:
    """Describe a verified bundle. The result is undecided if the run's key has been revoked for that time.

    `own_signers` says whether the reviewer supplied their own list of people's SSH keys, and `witnessed` is what their
    witnesses prove.
    """
    run = verified.run
    bundle = verified.bundle
    state = verified.history.state
    files = lineage_rows(verified.history, everything=False)
    lines = [
        f"run {run.run_id} ({run.status}) of log {bundle.checkpoint.origin}.",
        f"Its {count(len(bundle.records), 'record')} are complete from start to seal, as the trusted key signed them.",
        *caveats.key_notes(bundle.key_history, bundle.anchor),
        f"Every effect has an earlier permit, every move is legal, and every card verifies ({verified.cards}).",
        caveats.verdicts_note(verified.decisions),
        f"{count(run.landed, 'task')} landed, with {count(len(files), 'file change')}.",
        *caveats.signature_notes([run], own_signers=own_signers),
        f"Cost: {CostTotal.of(all_attempts(state))}.",
    ]
    tasks = []
    for task_id, task in state.tasks.items():
        lines.append(f"  {task.phase:<10} {(task.commit or ''):10.10} {task_id}: {task.spec.title}")
        checks = list(task.last_attempt.passed_checks) if task.commit else []
        tasks.append(
            {"id": task_id, "title": task.spec.title, "status": task.phase, "commit": task.commit, "checks": checks}
        )
    if verified.withheld:
        lines.append(f"Not included: {count(verified.withheld, 'blob')} of prompts and output, named by digest.")
    lines += [
        caveats.GIT,
        *caveats.not_proved(own_signers=own_signers),
        _describe_witnesses(witnessed) if witnessed else caveats.REWRITTEN,
        caveats.CLOCK,
        "Not proved: that the log still holds this run, or that its key was not revoked since your trust file.",
        *caveats.exception_notes(run, bundle.key_history),
    ]
    fields = {
        "log": bundle.checkpoint.origin,
        "run_id": run.run_id,
        "run": asdict(run),
        "records": len(bundle.records),
        "decisions": verified.decisions,
        "cards": verified.cards,
        "withheld_blobs": verified.withheld,
        "cosigned": asdict(witnessed) if witnessed else None,
        "tasks": tasks,
        "files": files,
    }
    return VerificationResult(UNDECIDED if run.has_revoked_key(bundle.key_history) else VERIFIED, fields, lines)
