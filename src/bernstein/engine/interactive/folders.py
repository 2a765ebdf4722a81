"""What a session keeps in its run's scratch folder, besides the work trees."""

from pathlib import Path

CONVERSATION = "conversation"
WORK_TREE_LINK = "work-tree"
"""A link to the current attempt's work tree, on which an editor can stay open."""


def uncollected_folder(run_folder: Path) -> Path:
    """Return where the files are kept of each attempt of which no snapshot could be taken.

    They are the only copy of that work, so they lie outside the scratch folder, which goes when the run ends.
    """
    return run_folder.parent.parent / "uncollected" / run_folder.name
