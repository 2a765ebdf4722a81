"""What a session keeps in its run's scratch folder, besides the work trees."""

CONVERSATION = "conversation"
UNCOLLECTED = "uncollected"
"""The files of each attempt of which no snapshot could be taken."""
WORK_TREE_LINK = "work-tree"
"""A link to the current attempt's work tree, on which an editor can stay open."""
