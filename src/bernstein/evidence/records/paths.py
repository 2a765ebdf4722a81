"""Matches paths inside a repository against the patterns of plans and policies: a file, a folder, or a glob."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import takewhile

_WILDCARD = re.compile(r"[*?\[]")


def normalise(text: str) -> str:
    """Return the path from the repository's root, without `./` or a trailing slash. The root itself is `.`.

    Raises:
        ValueError: The path is outside the repository, or is too long.
    """
    path = text.strip().replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not path or path.startswith(("/", "~")) or re.match(r"[A-Za-z]:/", path) or ".." in parts:
        raise ValueError(f'"{text}" is not inside the repository. Write the path from its root, like src/app.py.')
    if len(path) > 1000:
        raise ValueError("this path is over the limit of 1000 characters. Name its folder.")
    return "/".join(parts) or "."


def literal_prefix(pattern: str) -> tuple[str, ...]:
    """Return a pattern's leading components, up to the first one with a wildcard."""
    parts = [] if pattern == "." else pattern.split("/")
    return tuple(takewhile(lambda part: not _WILDCARD.search(part), parts))


def covers(pattern: str, path: str) -> bool:
    """Return whether `path` is the file, lies in the folder, or matches the glob that `pattern` names.

    A glob is matched one component at a time. As a single regular expression, it could take exponential time on a
    path that an attacker chose.
    """
    if pattern in (".", path) or path.startswith(pattern + "/"):
        return True
    if not _WILDCARD.search(pattern):
        return False
    names = path.split("/")
    parts = pattern.split("/")
    # Each number of the path's components that the pattern so far can have consumed.
    positions = {0}
    for number, part in enumerate(parts, 1):
        if part == "**":
            # A final `**` must consume at least one component.
            first = min(positions) + 1 if number == len(parts) else min(positions)
            positions = set(range(first, len(names) + 1))
        else:
            positions = {index + 1 for index in positions if index < len(names) and fnmatchcase(names[index], part)}
        if not positions:
            return False
    return True


def overlap(first: str, second: str) -> bool:
    """Return whether some file could be covered by both patterns. For two globs, a doubtful case counts as yes."""
    first_stem, second_stem = literal_prefix(first), literal_prefix(second)
    if first_stem[: len(second_stem)] != second_stem[: len(first_stem)]:
        return False
    globs = [pattern for pattern in (first, second) if _WILDCARD.search(pattern)]
    if len(globs) != 1:
        return True
    literal = second if globs[0] == first else first
    looks_like_folder = "." not in literal.rpartition("/")[2]
    return looks_like_folder or covers(globs[0], literal) or covers(literal, globs[0])


def pattern_parts(pattern: str) -> list[str]:
    """Convert a policy's path pattern to globs from the repository's root.

    A pattern is written as in CODEOWNERS, with `|` between alternatives.

    Raises:
        ValueError: The pattern uses `!` or braces, or points outside the repository.
    """
    globs = []
    for part in (part.strip().casefold() for part in pattern.split("|")):
        if part.startswith("!") or re.search(r"\{.*,.*\}", part):
            raise ValueError(f'"{pattern}" uses ! or {{a,b}}, which a path pattern cannot. Put | between alternatives.')
        glob = normalise(part.removeprefix("/") or (part and "."))
        is_anchored = "/" in part.replace("\\", "/").rstrip("/") or glob == "."
        globs.append(glob if is_anchored else f"**/{glob}")
    return globs


def _covers_strictly(glob: str, written: str, path: str) -> bool:
    """Return whether the glob matches the path in the strict sense that `touches_only` needs.

    A change earns an exemption when a pattern matches all its paths, so `*.md` must not match `a.md/run.py`.
    """
    last = glob.rpartition("/")[2]
    names_files = "*" in last and not written.rstrip().endswith(("/", "\\"))
    return covers(glob, path) and (not names_files or fnmatchcase(path.rpartition("/")[2], last))


@lru_cache(1024)
def _glob_variants(pattern: str) -> frozenset[tuple[str, str]]:
    """Return each glob of a pattern, with the text from which it came.

    Each glob appears twice, because brackets can mean a character range or a literal name, as in `app/[id]/`.
    """
    parts = zip(pattern_parts(pattern), pattern.split("|"), strict=True)
    return frozenset((variant, part) for glob, part in parts for variant in (glob, glob.replace("[", "[[]")))


def matching_patterns(patterns: Iterable[str], paths: Sequence[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """Match a policy's patterns against the paths of a change, ignoring case.

    Return the patterns that match some path, each with the first such path, and the patterns that match every path.
    """
    match_some = {}
    match_all = []
    folded = [path.casefold() for path in paths]
    for pattern in sorted(patterns):
        globs = _glob_variants(pattern)
        hits = (path for path, name in zip(paths, folded, strict=True) if any(covers(glob, name) for glob, _ in globs))
        if hit := next(hits, None):
            match_some[pattern] = hit
        if all(any(_covers_strictly(glob, part, name) for glob, part in globs) for name in folded):
            match_all.append(pattern)
    return match_some, tuple(match_all)


def is_state_file(path: str) -> bool:
    """Return whether a repository's path lies in `.sdd/`, even on a file system that ignores case."""
    return path.lower().partition("/")[0] == ".sdd"


def is_conftest(path: str) -> bool:
    """Return whether pytest loads the file before the tests. Even a new one can change what existing tests do."""
    return path.rpartition("/")[2] == "conftest.py"
