"""Pure data: what a run is asked to do, what may be decided, and what can happen."""
