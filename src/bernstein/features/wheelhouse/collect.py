"""Follows dependencies as the target would see them, one layer of downloads at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from bernstein.errors import BernsteinError, UsageError
from bernstein.features.wheelhouse import pip
from bernstein.features.wheelhouse.lock import Pin, pinned
from bernstein.features.wheelhouse.target import Target
from bernstein.features.wheelhouse.wheel import PROJECT, Wheel

MAX_ROUNDS = 30


@dataclass(frozen=True)
class Collected:
    wheels: dict[str, Wheel]
    needs: dict[str, set[str]]
    """The names that each one depends on directly."""


def collect(
    roots: Iterable[Requirement], own: Wheel | None, target: Target, lock: Mapping[str, Pin] | None, scratch: Path
) -> Collected:
    """Without a lock, each package is the newest that fits its dependents, which are never downgraded for it."""
    roots = [root for root in roots if target.meets(root.marker)]
    have = {own.name: own} if own else {}
    for _ in range(MAX_ROUNDS):
        ranges: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        needs: dict[str, set[str]] = defaultdict(set)
        for parent, name, requirement in _walk(roots, have, target):
            if requirement.url:
                raise UsageError(f"{parent or 'the build'} requires {name} from a URL. Depend on a version instead.")
            ranges[name] &= requirement.specifier
            if parent and parent != name:
                needs[parent].add(name)
        wanted = sorted(
            name
            for name in ranges
            if name not in have or not ranges[name].contains(have[name].version, prereleases=True)
        )
        if not wanted:
            return Collected({name: have[name] for name in sorted(ranges)}, dict(needs))
        if PROJECT in wanted:
            raise UsageError(
                f"a dependency requires {PROJECT}{ranges[PROJECT]}, which --source does not provide. "
                "That name is never taken from an index. Remove the dependency."
            )
        for path in pip.download([_line(name, ranges[name], lock) for name in wanted], target, scratch):
            wheel = Wheel.read(path, target)
            if wheel.name not in wanted or (lock is not None and wheel.entry.sha256 not in lock[wheel.name].hashes):
                raise BernsteinError(f"pip brought {path.name}, which was not asked for. Check `pip config list`.")
            have[wheel.name] = wheel
    raise BernsteinError(f"the dependencies did not settle in {MAX_ROUNDS} rounds. Pin them with --lock.")


def _walk(
    roots: list[Requirement], have: Mapping[str, Wheel], target: Target
) -> Iterator[tuple[str | None, str, Requirement]]:
    """Each requirement that applies, as far as the wheels at hand tell: who has it, on what, and itself."""
    queue: list[tuple[str | None, Requirement]] = [(None, root) for root in roots]
    seen = set()
    while queue:
        parent, requirement = queue.pop()
        name = canonicalize_name(requirement.name)
        yield parent, name, requirement
        for extra in ("", *requirement.extras):
            if name in have and (name, extra) not in seen:
                seen.add((name, extra))
                queue += [(name, child) for child in have[name].requires if target.meets(child.marker, extra)]


def _line(name: str, versions: SpecifierSet, lock: Mapping[str, Pin] | None) -> str:
    if lock is None:
        return f"{name}{versions}"
    if name not in lock or not versions.contains(lock[name].version, prereleases=True):
        raise UsageError(
            f"{name}{versions} is needed, and the lock has no such version for this target. Run `make lock`."
        )
    return pinned(name, lock[name].version, lock[name].hashes)
