"""Puts tasks in landing order, and makes tasks that own the same files wait for each other."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from bernstein.config.reading.document import Node
from bernstein.evidence.records.paths import literal_prefix, overlap
from bernstein.evidence.records.spec import Task
from bernstein.text.display import one_line


def refuse_cycle(edges: Mapping[str, Sequence[str]], nodes: Mapping[str, Node], plural: str) -> None:
    """Check that the dependencies have no cycle. `plural` is what the message calls the names, such as "steps".

    Raises:
        UsageError: There is a cycle. The error points at the node of the first name in it.
    """
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        cycle = list(reversed(error.args[1]))
        chain = one_line(" -> ".join(cycle), 400)
        problem = f"these {plural} depend on each other in a cycle: {chain}. Remove one depends_on."
        raise nodes[cycle[0]].error(problem) from None


def in_landing_order(tasks: Sequence[Task]) -> tuple[Task, ...]:
    """Return the tasks in the given order, except that each comes after all that it depends on."""
    position = {task.id: index for index, task in enumerate(tasks)}
    sorter = TopologicalSorter({task.id: task.depends_on for task in tasks})
    sorter.prepare()
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for task_id in sorter.get_ready():
            heapq.heappush(ready, position[task_id])
        ordered.append(tasks[heapq.heappop(ready)])
        sorter.done(ordered[-1].id)
    return _order_shared_files(ordered)


def _order_shared_files(tasks: Sequence[Task]) -> tuple[Task, ...]:
    """Set each task's `after` to the latest earlier owner of each pattern that overlaps one of its own.

    Patterns are indexed by their leading folders, so that a large plan does not compare every pair.
    """
    latest_owner: dict[str, int] = {}
    patterns_at: dict[tuple[str, ...], set[str]] = defaultdict(set)
    patterns_below: dict[tuple[str, ...], set[str]] = defaultdict(set)
    result = []
    for index, task in enumerate(tasks):
        earlier = set()
        for pattern in task.files:
            parts = literal_prefix(pattern)
            candidates = patterns_below[parts].union(*(patterns_at[parts[:depth]] for depth in range(len(parts))))
            earlier |= {latest_owner[other] for other in candidates if overlap(pattern, other)}
        after = tuple(tasks[other].id for other in sorted(earlier) if tasks[other].id not in task.depends_on)
        result.append(task.model_copy(update={"after": after}))
        for pattern in task.files:
            latest_owner[pattern] = index
            parts = literal_prefix(pattern)
            patterns_at[parts].add(pattern)
            for depth in range(len(parts) + 1):
                patterns_below[parts[:depth]].add(pattern)
    return tuple(result)
