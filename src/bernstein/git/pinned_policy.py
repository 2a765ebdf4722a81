"""Reads the organisation's policy that a repository's commits pin."""

import re
from collections.abc import Iterator, Sequence

from bernstein.errors import UsageError
from bernstein.git.command import Git
from bernstein.git.repository import Repository

PIN = ".bernstein/organisation.yaml"
"""Where a repository commits the policy that its runs must meet."""
MAIN_BRANCHES = tuple(
    f"refs/remotes/{remote}/{name}" for remote in ("upstream", "origin") for name in ("HEAD", "main", "master")
)
"""The names that a clone may have for the branch that the team shares."""
_FIRST_REPLY = re.compile(rb"\S+ missing\n|(\w+ )?\w+ [0-9]+\n")


def pinned_texts(git: Git, revisions: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """Yield each distinct pinned file of these revisions, with a name for messages.

    Raises:
        UsageError: The pin is not a file.
    """
    requests = "".join(f"{revision}:{PIN}\n" for revision in revisions).encode()
    code, replies, error = git.run_unchecked("cat-file", "--batch", "--follow-symlinks", stdin=requests)
    if "not a git repository" in error:
        return
    if code or not _FIRST_REPLY.match(replies):
        Repository.open(git.cwd)  # it names the usual causes, such as a git that is too old
        raise UsageError(f"git cannot tell whether {git.cwd} pins an organisation's policy: {error}")
    seen = set()
    for revision in revisions:
        header, _, replies = replies.partition(b"\n")
        if header.endswith(b" missing"):
            continue
        *_, kind, size = header.split()
        data, replies = replies[: int(size)], replies[int(size) + 1 :]
        name = f"{PIN} in {revision.removeprefix('refs/remotes/')[:20]}"
        if kind == b"blob" and data not in seen:
            seen.add(data)
            yield name, data
        elif kind not in (b"blob", b"notdir"):
            raise UsageError(f"{name} is not a file of the repository. Commit the signed policy itself there.")
