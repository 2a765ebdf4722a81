"""Saves what a session still needs from an attempt's folder, before that folder is removed."""

from bernstein.agents.interactive import interface_of
from bernstein.engine.context import RecordingContext, attempt_tree
from bernstein.engine.interactive.conversation import keep_conversation
from bernstein.engine.interactive.folders import uncollected_folder
from bernstein.evidence.records.actions import Collect
from bernstein.evidence.records.events import Collected, Event
from bernstein.git.workspace.work_trees import WorkTrees


def keep_leftovers(recording: RecordingContext, work_trees: WorkTrees, action: Collect, outcome: Event) -> None:
    """Keep the conversation of an agent whose engine was killed, and any files that no snapshot could be taken of."""
    state = recording.state
    tree = attempt_tree(work_trees, action)
    attempt = state.tasks[action.task].last_attempt
    if attempt.exited and attempt.exited.cause == "interrupted":
        interface = interface_of(state.spec.agents[attempt.route.agent])
        keep_conversation(work_trees.folder, tree.folder / "home", interface, recording.redactor.for_storage)
    if isinstance(outcome, Collected) and outcome.commit is None and tree.files.is_dir():
        folder = uncollected_folder(work_trees.folder)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tree.files.rename(folder / str(action.attempt))
