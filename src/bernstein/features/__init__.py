"""Features that are built on top of the engine and its API, and that a plain run does not need."""
