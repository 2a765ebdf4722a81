"""The `land`, `promote` and `seal` effects, which move checked work to the run's branch and then to the user's."""

import asyncio
from typing import assert_never

from bernstein.engine.context import LandingContext
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import Land, Promote, Seal
from bernstein.evidence.trailers import attempt_trailers
from bernstein.git import evidence_refs
from bernstein.git.landing import candidate_refs, refs
from bernstein.git.messages import task_subject
from bernstein.git.workspace.work_trees import BuiltCommit
from bernstein.lineage.bundle_contents import build_bundle
from bernstein.lineage.records import file_records
from bernstein.policy.gate import Permit


async def land(context: LandingContext, permit: Permit[Land]) -> None:
    """Commit the permit's tree on the run's branch, and record the lineage of each changed file."""
    journal = context.recording.journal
    task = journal.state.tasks[permit.action.task]
    subject = task_subject(journal.state.spec.commit, task)

    def commit_and_describe() -> list[ev.Event]:
        message = context.commit_message(subject, attempt_trailers(task.last_attempt), permit.checkpoint)
        commit = refs.land(permit, context.committer, message, task.last_attempt.route.agent)
        return landed_events(context, permit.seq, permit.action, commit)

    await journal.record(*await asyncio.to_thread(commit_and_describe))


def landed_events(context: LandingContext, permit: int, action: Land, commit: str) -> list[ev.Event]:
    """Return a lineage record for each file that the landed commit changed, followed by the permit's outcome."""
    attempt = context.recording.state.tasks[action.task].last_attempt
    changes = context.compare(action.old_tip, BuiltCommit(commit, action.tree)).changes
    digests = context.work_trees.comparisons.digests
    files = file_records(changes, digests, attempt, permit, action.old_tip, commit, landed=True)
    return [*files, ev.Landed(permit=permit, commit=commit)]


async def promote(context: LandingContext, permit: Permit[Promote]) -> None:
    """Move the user's branch to the run's work, or record why that cannot be done safely."""
    outcome: ev.Outcome
    state = context.recording.state
    edits = state.start.base if state.spec.session and state.spec.session.from_edits else None
    obstacle = await asyncio.to_thread(refs.promote, permit, context.work_trees.content.config, edits)
    match obstacle:
        case None:
            outcome = ev.Promoted(permit=permit.seq)
        case refs.TargetHasMoved(head):
            outcome = ev.TargetMoved(permit=permit.seq, head=head)
        case refs.PromotionRefused(cause, reason):
            detail = await context.recording.store_redacted(reason)
            outcome = ev.NotPromoted(permit=permit.seq, cause=cause, detail=detail)
        case _:
            assert_never(obstacle)
    await context.recording.journal.record(outcome)


async def seal(context: LandingContext, permit: Permit[Seal]) -> None:
    """Record the run's end, keep its bundle under a git ref, and release its candidate commits."""
    recording = context.recording
    state = recording.state
    sealed = ev.Sealed(permit=permit.seq, status=permit.action.status, tip=state.tip, records=state.records)
    await recording.journal.record(sealed)

    def keep_bundle() -> None:
        bundle_contents = recording.journal.bundle_contents
        bundle = build_bundle(
            bundle_contents, state.spec, recording.blobs, recording.writer.key_history, recording.keys, text=False
        )
        evidence_refs.store_bundle(permit, context.committer, state, bundle)
        candidate_refs.release(context.work_trees.repo, state.run_id)

    await asyncio.to_thread(keep_bundle)
