"""The rules of a valid run: which record may follow which, and what facts the records establish.

Stored evidence is judged by these rules for ever, so they never change for a released version. `versions.py` says how
to add a version. Nothing here says what a run should do next, which is the scheduler's job.

Start reading at `apply.py`, which folds records into a `RunState`, and at `action_table.py`, which lists every action.
"""
