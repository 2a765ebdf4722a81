"""The versions that a run records: of the rules of a valid run, of the release, and of the scheduler.

A released version of the rules is frozen: the moves that it allows, the checks that it requires, and the value of
each fact. A change keeps the version if it leaves all of that alone for every run that could be stored already.
That holds for a new kind of action, a new fact, and a new field whose default means what was meant before. A new
built-in check is written into the run's specification at its start, and needs no change here at all.

For any other change, raise `RULES_VERSION`, have new runs record it, and test `state.start.rules_version` at each
place that differs.
"""

RULES_VERSION = 1
"""The newest version that this release knows."""

_SCHEDULER_MARK = "scheduler."


def with_scheduler(release: str, scheduler: str) -> str:
    """Return the `version` that a run records, such as `0.2.0+scheduler.1a2b3c4d5e6f`.

    The mark is no field of its own, because release 0.1.0 refuses any record with a field that it does not know.
    """
    separator = "." if "+" in release else "+"
    return f"{release}{separator}{_SCHEDULER_MARK}{scheduler}"


def release_of(version: str) -> str:
    return version.partition(_SCHEDULER_MARK)[0].rstrip("+.")


def scheduler_of(version: str) -> str:
    """Return the scheduler's mark, which is empty for a run of release 0.1.0."""
    return version.partition(_SCHEDULER_MARK)[2]
