"""The versions that a run records: of the rules of a valid run, of the release, and of the scheduler.

A released version of the rules is frozen. That covers the moves that it allows, the checks that it requires, and the
value of each fact. A change needs no new version if it leaves all of that alone for every run that could already be
stored. Examples are a new kind of action, a new fact, and a new field whose default keeps the earlier meaning. A new
built-in check is written into the run's specification at its start, and needs no change here at all.

For any other change, raise `RULES_VERSION`, have new runs record it, and test `state.start.rules_version` wherever the
versions differ.
"""

RULES_VERSION = 1
"""The newest version that this release knows."""

_SCHEDULER_PREFIX = "scheduler."


def with_scheduler(release: str, scheduler: str) -> str:
    """Return the `version` that a run records, such as `0.2.0+scheduler.1a2b3c4d5e6f`.

    The scheduler's digest has no field of its own, because release 0.1.0 refuses any record with an unknown field.
    """
    separator = "." if "+" in release else "+"
    return f"{release}{separator}{_SCHEDULER_PREFIX}{scheduler}"


def release_of(version: str) -> str:
    """Return the release number in a run's recorded `version`."""
    return version.partition(_SCHEDULER_PREFIX)[0].rstrip("+.")


def scheduler_of(version: str) -> str:
    """Return the scheduler's digest in a run's recorded `version`. It is empty for a run of release 0.1.0."""
    return version.partition(_SCHEDULER_PREFIX)[2]
