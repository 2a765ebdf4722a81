"""Resolves and downloads dependencies as the target machine would see them, one level at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from bernstein.errors import BernsteinError, UsageError
from bernstein.features.wheelhouse import pip
from bernstein.features.wheelhouse.lock import Pin, pin_line
from bernstein.features.wheelhouse.target import Target
from bernstein.features.wheelhouse.wheel import PROJECT, Wheel

MAX_ROUNDS = 30


@dataclass(frozen=True)
class ResolvedWheels:
    """The wheels of a resolved set of requirements, by package name."""

    wheels: dict[str, Wheel]
    dependencies: dict[str, set[str]]
    """The names of each package's direct dependencies."""


def collect(
    roots: Iterable[Requirement],
    project_wheel: Wheel | None,
    target: Target,
    lock: Mapping[str, Pin] | None,
    scratch: Path,
) -> ResolvedWheels:
    """Download a wheel for each root requirement and for everything that it depends on.

    Without a lock, each package gets the newest version that its dependents accept. There is no backtracking, so a
    dependent is never downgraded to resolve a conflict.
    """
    roots = [root for root in roots if target.meets(root.marker)]
    downloaded = {project_wheel.name: project_wheel} if project_wheel else {}
    for _ in range(MAX_ROUNDS):
        ranges: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        dependencies: dict[str, set[str]] = defaultdict(set)
        for parent, name, requirement in _applicable_requirements(roots, downloaded, target):
            if requirement.url:
                raise UsageError(f"{parent or 'the build'} requires {name} from a URL. Depend on a version instead.")
            ranges[name] &= requirement.specifier
            if parent and parent != name:
                dependencies[parent].add(name)
        missing = sorted(
            name
            for name in ranges
            if name not in downloaded or not ranges[name].contains(downloaded[name].version, prereleases=True)
        )
        if not missing:
            return ResolvedWheels({name: downloaded[name] for name in sorted(ranges)}, dict(dependencies))
        if PROJECT in missing:
            raise UsageError(
                f"a dependency requires {PROJECT}{ranges[PROJECT]}, which --source does not provide. "
                "That name is never taken from an index. Remove the dependency."
            )
        for path in pip.download([_requirement_line(name, ranges[name], lock) for name in missing], target, scratch):
            wheel = Wheel.read(path, target)
            if wheel.name not in missing or (lock is not None and wheel.entry.sha256 not in lock[wheel.name].hashes):
                raise BernsteinError(f"pip downloaded {path.name}, which was not asked for. Check `pip config list`.")
            downloaded[wheel.name] = wheel
    raise BernsteinError(f"the dependencies did not settle in {MAX_ROUNDS} rounds. Pin them with --lock.")


def _applicable_requirements(
    roots: list[Requirement], downloaded: Mapping[str, Wheel], target: Target
) -> Iterator[tuple[str | None, str, Requirement]]:
    """Yield (dependent, package, requirement) for each requirement that applies to the target.

    Only the wheels downloaded so far are followed. The dependent of a root requirement is None.
    """
    queue: list[tuple[str | None, Requirement]] = [(None, root) for root in roots]
    seen = set()
    while queue:
        parent, requirement = queue.pop()
        name = canonicalize_name(requirement.name)
        yield parent, name, requirement
        for extra in ("", *requirement.extras):
            if name in downloaded and (name, extra) not in seen:
                seen.add((name, extra))
                queue += [(name, child) for child in downloaded[name].requires if target.meets(child.marker, extra)]


def _requirement_line(name: str, versions: SpecifierSet, lock: Mapping[str, Pin] | None) -> str:
    """Return the line that asks pip for a package: its pin if there is a lock, or else its version range."""
    if lock is None:
        return f"{name}{versions}"
    if name not in lock or not versions.contains(lock[name].version, prereleases=True):
        raise UsageError(
            f"{name}{versions} is needed, and the lock has no such version for this target. Run `make lock`."
        )
    return pin_line(name, lock[name].version, lock[name].hashes)
