"""Puts tasks in landing order, and orders those that own the same files."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from bernstein.evidence.records.paths import overlap, stem
from bernstein.evidence.records.spec import Task


def find_cycle(edges: Mapping[str, Sequence[str]]) -> list[str] | None:
    """A chain of names, each depending on the next, that ends where it began."""
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return None


def in_landing_order(tasks: Sequence[Task]) -> tuple[Task, ...]:
    """The file's own order, except that a task comes after all that it depends on."""
    position = {task.id: index for index, task in enumerate(tasks)}
    sorter = TopologicalSorter({task.id: task.depends_on for task in tasks})
    sorter.prepare()
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, position[name])
        ordered.append(tasks[heapq.heappop(ready)])
        sorter.done(ordered[-1].id)
    return _separate(ordered)


def _separate(tasks: Sequence[Task]) -> tuple[Task, ...]:
    """Make each task wait for the latest earlier owner of anything that it owns."""
    owner: dict[str, int] = {}
    at: dict[tuple[str, ...], set[str]] = defaultdict(set)
    below: dict[tuple[str, ...], set[str]] = defaultdict(set)
    result = []
    for index, task in enumerate(tasks):
        earlier = set()
        for pattern in task.files:
            parts = stem(pattern)
            near = below[parts].union(*(at[parts[:depth]] for depth in range(len(parts))))
            earlier |= {owner[other] for other in near if overlap(pattern, other)}
        after = tuple(tasks[other].id for other in sorted(earlier) if tasks[other].id not in task.depends_on)
        result.append(task.model_copy(update={"after": after}))
        for pattern in task.files:
            owner[pattern], parts = index, stem(pattern)
            at[parts].add(pattern)
            for depth in range(len(parts) + 1):
                below[parts[:depth]].add(pattern)
    return tuple(result)
