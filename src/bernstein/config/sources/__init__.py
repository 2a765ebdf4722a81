"""The sources of tasks: plans, goals, tickets, workflows and posted tasks."""
