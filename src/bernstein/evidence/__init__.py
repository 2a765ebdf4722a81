"""The rules of a valid run: which record may follow which, and the facts that the records establish.

Stored evidence is judged by these rules for ever, so they never change for a version that has been released.
`versions.py` says how to add one. Nothing here says what a run should do next: that is the scheduler's job.
"""
