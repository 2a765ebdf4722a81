"""The fixed text that marks a plan in a run's specification and in its prompts."""

PLANNED_GOAL = "planned goal"
"""The name of a plan that a model wrote, and of its run. Names cannot be erased, so it holds nothing of the goal."""
PLAN_HEADING = "## The plan as a whole\n\n"
"""The heading of the text that every task is given, if the plan has a description or came from a goal."""
