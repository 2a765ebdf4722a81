"""Paths inside a repository, as plans name them: a file, a folder, or a glob."""

import re
from functools import lru_cache

_WILDCARD = re.compile(r"[*?\[]")


def normalise(text: str) -> str:
    """The path from the repository's root, without `./` or a trailing slash. The root itself is `.`."""
    path = text.strip().replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not path or path.startswith(("/", "~")) or re.match(r"[A-Za-z]:/", path) or ".." in parts:
        raise ValueError(f'"{text}" is not inside the repository. Write the path from its root, like src/app.py.')
    return "/".join(parts) or "."


def stem(pattern: str) -> tuple[str, ...]:
    """The components before the first one with a wildcard."""
    parts = [] if pattern == "." else pattern.split("/")
    return tuple(parts[: next((at for at, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))])


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str] | None:
    from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

    try:
        return GitIgnoreBasicPattern("/" + pattern).regex
    except (ValueError, re.error):
        return None


def covers(pattern: str, path: str) -> bool:
    """Whether `path` is that file, lies in that folder, or matches that glob."""
    if pattern in (".", path) or path.startswith(pattern + "/"):
        return True
    regex = _compiled(pattern) if _WILDCARD.search(pattern) else None
    return bool(regex and regex.search(path))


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
