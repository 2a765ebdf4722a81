"""The fixed words that mark a plan in a run's specification and in its prompts."""

PLANNED_GOAL = "planned goal"
"""The name of a model's plan and of its run. A name cannot be erased, so it holds no word of the goal."""
PLAN_HEADING = "## The plan as a whole\n\n"
"""It begins the text that every task of a run is given, if the plan has a description or came of a goal."""
