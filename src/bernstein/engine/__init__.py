"""The loop that turns decisions into effects and effects into records."""
