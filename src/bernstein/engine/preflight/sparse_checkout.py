"""Refuses a task that could not land, because all the files that it owns lie outside the user's sparse checkout."""

from collections.abc import Collection, Iterable

from bernstein.errors import UsageError
from bernstein.evidence.records.paths import covers
from bernstein.evidence.records.spec import Task
from bernstein.git.repository import Repository
from bernstein.git.sparse_checkout import SparseCheckout
from bernstein.text.display import one_line


def refuse_tasks_outside(repo: Repository, tracked: Collection[str], tasks: Iterable[Task]) -> None:
    """Check each task's `files` against the sparse checkout. A pattern that names no tracked file yet is let pass."""
    owners = [task for task in tasks if task.files and task.changes != "forbidden"]
    if not (owners and (sparse := SparseCheckout.of(repo))):
        return
    excluded = sparse.excluded(tracked)
    included = [path for path in tracked if path not in excluded]

    def is_outside(pattern: str) -> bool:
        return not any(covers(pattern, path) for path in included) and any(covers(pattern, path) for path in excluded)

    for task in owners:
        if all(map(is_outside, task.files)):
            raise UsageError(
                f"task {task.id} owns only files outside your sparse checkout, such as {one_line(task.files[0])}, and "
                "its agent would not see them. Widen the checkout with `git sparse-checkout add`."
            )
