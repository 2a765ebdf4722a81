"""Paths inside a repository, as plans name them: a file, a folder, or a glob."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

_WILDCARD = re.compile(r"[*?\[]")


def normalise(text: str) -> str:
    """The path from the repository's root, without `./` or a trailing slash. The root itself is `.`."""
    path = text.strip().replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not path or path.startswith(("/", "~")) or re.match(r"[A-Za-z]:/", path) or ".." in parts:
        raise ValueError(f'"{text}" is not inside the repository. Write the path from its root, like src/app.py.')
    if len(path) > 1000:
        raise ValueError("this path is over the limit of 1000 characters. Name its folder.")
    return "/".join(parts) or "."


def stem(pattern: str) -> tuple[str, ...]:
    """The components before the first one with a wildcard."""
    parts = [] if pattern == "." else pattern.split("/")
    return tuple(parts[: next((at for at, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))])


def covers(pattern: str, path: str) -> bool:
    """Whether `path` is that file, lies in that folder, or matches that glob.

    Part by part, since a glob made into one regular expression can take for ever on a name that was chosen for it.
    """
    if pattern in (".", path) or path.startswith(pattern + "/"):
        return True
    names, parts, reached = path.split("/"), pattern.split("/"), {0}
    for number, part in enumerate(parts if _WILDCARD.search(pattern) else (), 1):
        if part == "**":
            reached = set(range(min(reached) + (number == len(parts)), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], part)}
        if not reached or number == len(parts):
            return bool(reached)
    return False


def overlap(first: str, second: str) -> bool:
    """Whether one file could be covered by both. For two globs this errs towards yes."""
    one, other = stem(first), stem(second)
    if one[: len(other)] != other[: len(one)]:
        return False
    wild = [pattern for pattern in (first, second) if _WILDCARD.search(pattern)]
    if len(wild) != 1:
        return True
    plain = second if wild[0] == first else first
    looks_like_folder = "." not in plain.rpartition("/")[2]
    return looks_like_folder or covers(wild[0], plain) or covers(plain, wild[0])


def pattern_parts(pattern: str) -> list[str]:
    """A policy's pattern, written as in CODEOWNERS with `|` between alternatives, as globs from the root."""
    globs = []
    for part in (part.strip().casefold() for part in pattern.split("|")):
        if part.startswith("!") or re.search(r"\{.*,.*\}", part):
            raise ValueError(f'"{pattern}" uses ! or {{a,b}}, which a path pattern cannot. Put | between alternatives.')
        glob = normalise(part.removeprefix("/") or (part and "."))
        globs.append(glob if "/" in part.replace("\\", "/").rstrip("/") or glob == "." else f"**/{glob}")
    return globs


def _vouches(glob: str, written: str, path: str) -> bool:
    """Matching every path is how a change earns an exemption, so `*.md` does not take in a.md/run.py."""
    last = glob.rpartition("/")[2]
    of_files = "*" in last and not written.rstrip().endswith(("/", "\\"))
    return covers(glob, path) and (not of_files or fnmatchcase(path.rpartition("/")[2], last))


@lru_cache(1024)
def _spellings(pattern: str) -> frozenset[tuple[str, str]]:
    """Each glob, and how it was written. Brackets are a range to some, and a name to others: app/[id]/."""
    parts = zip(pattern_parts(pattern), pattern.split("|"), strict=True)
    return frozenset((spelled, part) for glob, part in parts for spelled in (glob, glob.replace("[", "[[]")))


def touched(patterns: Iterable[str], paths: Sequence[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """The patterns that match a path, each with the first, and those that match all. Case is ignored."""
    some, every, folded = {}, [], [path.casefold() for path in paths]
    for pattern in sorted(patterns):
        globs = _spellings(pattern)
        hits = (path for path, name in zip(paths, folded, strict=True) if any(covers(one, name) for one, _ in globs))
        if hit := next(hits, None):
            some[pattern] = hit
        if all(any(_vouches(glob, part, name) for glob, part in globs) for name in folded):
            every.append(pattern)
    return some, tuple(every)


def is_state_file(path: str) -> bool:
    """Whether a repository's path lies in `.sdd/`, also on a file system that ignores case."""
    return path.lower().partition("/")[0] == ".sdd"


def is_conftest(path: str) -> bool:
    """Whether pytest loads the file before the tests. Even a new one can change what the tests that were there do."""
    return path.rpartition("/")[2] == "conftest.py"
