"""The `collect` effect: commits the files that an agent left, and records what changed in them."""

import asyncio
import posixpath
import shutil
from functools import partial

from bernstein.config.project_folder import SETTINGS_FILES, in_enclosing_folders
from bernstein.engine.context import RecordingContext, attempt_tree
from bernstein.engine.inspection.conflict_markers import new_conflicts
from bernstein.engine.inspection.leaks import CredentialScrubber
from bernstein.engine.inspection.paths import MAX_LISTED
from bernstein.evidence.records.actions import Collect
from bernstein.evidence.records.events import Collected, Event, Stopping
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.state import RunState
from bernstein.git.command import GitError
from bernstein.git.filters.filtered_files import FilteredFileError
from bernstein.git.workspace import folders, snapshots
from bernstein.git.workspace.hidden_paths import folded
from bernstein.git.workspace.refused_changes import RefusedChangeError
from bernstein.git.workspace.work_trees import WorkTrees
from bernstein.lineage.records import file_records, patch_digest
from bernstein.policy.gate import Permit

_MIN_FREE_BYTES = 2**24


async def collect(recording: RecordingContext, work_trees: WorkTrees, permit: Permit[Collect]) -> None:
    """Take a snapshot of the attempt's work tree, record each changed file, and remove the work tree."""
    state = recording.state
    events = await asyncio.to_thread(_take_snapshot, recording, work_trees, state, permit)
    exited = state.tasks[permit.action.task].last_attempt.exited
    if state.spec.session:
        from bernstein.engine.interactive.leftovers import keep_leftovers

        await asyncio.to_thread(keep_leftovers, recording, work_trees, permit.action, events[-1])
    has_no_files = len(events) == 1
    # The provider refused the credential, and the agent exited without an error but did nothing. So would the others.
    if has_no_files and exited and exited.refusal == "provider_auth" and not exited.cause:
        events.append(Stopping(reason="error", detail=exited.detail))
    await recording.journal.record(*events)
    await asyncio.to_thread(folders.discard, attempt_tree(work_trees, permit.action).folder)


def _is_settings_file(spec: RunSpec, path: str) -> bool:
    """Return whether the path is that of the run's settings, or of settings that a later run could find instead."""
    own = [folded(file.path) for file in spec.files_read if file.kind == "settings"]
    return folded(path) in own or posixpath.basename(folded(path)) in SETTINGS_FILES


def _take_snapshot(
    recording: RecordingContext, work_trees: WorkTrees, state: RunState, permit: Permit[Collect]
) -> list[Event]:
    """Commit the work tree, and return a lineage record for each changed file, followed by the permit's outcome."""
    action = permit.action
    task = state.tasks[action.task]
    agent = task.last_attempt.route.agent
    repo = work_trees.repo
    tree = attempt_tree(work_trees, action)
    message = f"Attempt {action.attempt} at: {task.spec.title}\n\nThe files as the agent left them, unchecked.\n"
    litter = in_enclosing_folders(state.spec.project_folder, state.spec.agents[agent].litter)
    scrub = CredentialScrubber(repo, action.base, recording.redactor).scrub
    try:
        if not (tree.index.exists() and tree.files.is_dir()):
            raise FileNotFoundError("the work tree is gone")
        is_settings_file = partial(_is_settings_file, state.spec)
        snapshot = snapshots.snapshot(work_trees, permit, tree, message, agent, scrub, litter, is_settings_file)
        changes = snapshot.changes
        digests = work_trees.comparisons.digests
        files = file_records(
            changes, digests, task.last_attempt, permit.seq, action.base, snapshot.commit, landed=False
        )
        conflicts = new_conflicts(repo, changes)
    except (GitError, FilteredFileError, RefusedChangeError, OSError) as error:
        # A full disk pauses the run, and anything else fails the attempt. The disk itself is asked, because git's
        # message can hold any file name that the agent chose.
        if min(shutil.disk_usage(path).free for path in (work_trees.folder, repo.objects)) < _MIN_FREE_BYTES:
            raise
        detail = recording.blobs.put_text(f"The agent's files could not be taken: {error}")
        return [Collected(permit=permit.seq, commit=None, detail=detail)]
    collected = Collected(
        permit=permit.seq,
        commit=snapshot.commit,
        files=len(files),
        paths=tuple(file.path for file in files[:MAX_LISTED]),
        ignored=snapshot.ignored[:MAX_LISTED],
        patch_sha256=patch_digest(files),
        credentials=snapshot.credentials[:MAX_LISTED],
        conflict_markers=tuple(conflicts[:MAX_LISTED]),
    )
    return [*files, collected]
