"""The `merge`, `catch_up` and `foresee` effects, which build candidate commits. None of them moves a branch."""

import asyncio
from collections.abc import Sequence
from functools import partial

from bernstein.engine.checks import earlier_tests
from bernstein.engine.context import LandingContext
from bernstein.engine.inspection.impact import measure_impact
from bernstein.engine.inspection.paths import MAX_LISTED, paths_needing_attention
from bernstein.engine.project_environment.check_files import programs_on_path, service_commands
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import CatchUp, Merge, MergeSpeculatively
from bernstein.evidence.records.project_environment import EnvironmentSettings
from bernstein.evidence.state import RunState
from bernstein.git.filters.content_rules import Conflict
from bernstein.git.filters.filter_changes import paths_needing_approval
from bernstein.git.landing import candidate_refs, candidates
from bernstein.git.messages import run_subject, task_subject
from bernstein.git.repository import TreeChange
from bernstein.policy.gate import Permit
from bernstein.verify.approvals import recorded_allowed_signers


async def merge(context: LandingContext, permit: Permit[Merge | CatchUp]) -> None:
    """Build a candidate, and record what the policy needs to know about it.

    A `Merge` puts an attempt's snapshot on the run's tip. A `CatchUp` merges the run's work with the target branch,
    which has moved since the run began.
    """
    journal = context.recording.journal
    await journal.record(await asyncio.to_thread(_build_candidate, context, journal.state, permit))


async def merge_speculatively(context: LandingContext, permit: Permit[MergeSpeculatively]) -> None:
    """Merge an attempt onto the work that is queued ahead of it, so that its checks can start early."""
    await context.recording.journal.record(await asyncio.to_thread(_build_speculation, context, permit))


def _build_candidate(context: LandingContext, state: RunState, permit: Permit[Merge | CatchUp]) -> ev.Outcome:
    """Merge, keep the new commit under a ref, and return the permit's outcome."""
    action = permit.action
    if isinstance(action, Merge):
        # A check such as commitlint then sees the subject that will land.
        subject = task_subject(state.spec.commit, state.tasks[action.task])
    else:
        subject = run_subject(state, f"Merge {state.start.branch.removeprefix('refs/heads/')}")
    message = context.commit_message(subject, {}, permit.checkpoint)
    # Verifiers merge a signed change again, to see that what landed is what was signed.
    is_signed = isinstance(action, Merge) and recorded_allowed_signers(context.rules.document) is not None
    # A task's candidate is committed again when it lands. A merge with the user's branch is promoted as it is.
    committer = context.committer if isinstance(action, CatchUp) else None
    built = candidates.merge(context.work_trees, permit, message, repeatable=is_signed, committer=committer)
    if isinstance(built, Conflict):
        return ev.Conflicted(permit=permit.seq, paths=built.paths[:MAX_LISTED])
    ref_name = f"merged/{action.task}" if isinstance(action, Merge) else "promotion"
    candidate_refs.keep(context.work_trees.repo, state.run_id, ref_name, built.commit)
    comparison = context.compare(action.onto, built)
    changes = comparison.changes
    findings = ev.Findings()
    impact = ev.Impact()
    with_earlier_tests = None
    if isinstance(action, Merge):
        findings = _inspect(context, state, action, built.commit, changes)
        impact = measure_impact(changes, comparison.lines, comparison.binary, context.rules.patterns)
        with_earlier_tests = _build_with_earlier_tests(context, state, action, built.commit, changes)
    return ev.Merged(
        permit=permit.seq,
        commit=built.commit,
        tree=built.tree,
        files=len(changes),
        findings=findings,
        impact=impact,
        earlier_tests=with_earlier_tests,
    )


def _inspect(
    context: LandingContext, state: RunState, action: Merge, commit: str, changes: Sequence[TreeChange]
) -> ev.Findings:
    """Return the changed paths that need attention. Removing a git filter from a path counts like changing a check."""
    read = context.work_trees.repo.read
    task = state.tasks[action.task]
    agent_checks = tuple(check for check in state.signals_of(task) if check not in task.spec.signals)
    settings = EnvironmentSettings.of_run(state.spec, context.recording.blobs.get)
    checks = state.spec.gates + agent_checks + service_commands(settings)
    programs = programs_on_path(settings, checks + task.spec.signals, changes, state.spec.project_folder)
    findings = paths_needing_attention(
        changes,
        task.spec,
        checks,
        partial(read, action.onto),
        partial(read, commit),
        state.spec.hooks,
        programs,
        state.spec.project_folder,
    )
    if unfiltered := paths_needing_approval(context.work_trees.content, action.onto, commit, changes):
        protected = tuple(dict.fromkeys((*unfiltered, *findings.check_files)))[:MAX_LISTED]
        return findings.model_copy(update={"check_files": protected})
    return findings


def _build_with_earlier_tests(
    context: LandingContext, state: RunState, action: Merge, commit: str, changes: Sequence[TreeChange]
) -> ev.EarlierTests | None:
    """Build the candidate again with its edits of tests undone, if it has any that need checking."""
    repo = context.work_trees.repo
    read_old = partial(repo.read, action.onto)
    to_undo = earlier_tests.changes_to_undo(state, context.rules, changes, read_old, partial(repo.read, commit))
    if not to_undo:
        return None
    undone = context.work_trees.commit_with_reverts(commit, action.onto, to_undo)
    candidate_refs.keep(repo, state.run_id, f"earlier-tests/{action.task}", undone.commit)
    return ev.EarlierTests(commit=undone.commit, tree=undone.tree)


def _build_speculation(context: LandingContext, permit: Permit[MergeSpeculatively]) -> ev.Outcome:
    state = context.recording.state
    subject = task_subject(state.spec.commit, state.tasks[permit.action.task])
    built = candidates.merge(context.work_trees, permit, context.committer.message(subject, {}))
    if isinstance(built, Conflict):
        return ev.Conflicted(permit=permit.seq, paths=built.paths[:MAX_LISTED])
    candidate_refs.keep(context.work_trees.repo, state.run_id, f"foreseen/{permit.action.task}", built.commit)
    # The result is not needed yet. Comparing now tells the dependency cache about the commit, for the early checks.
    context.compare(permit.action.onto, built)
    return ev.MergedSpeculatively(permit=permit.seq, commit=built.commit, tree=built.tree)
