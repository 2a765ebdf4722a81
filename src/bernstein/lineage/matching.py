"""Decides whether a squashed or rebased commit made the same change to a file as the run did."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from bernstein.evidence.records.events import FileChanged
from bernstein.git import merges
from bernstein.git.commits import Commit
from bernstein.git.repository import Repository, TreeEntry

Match = Literal["exact", "content", "merge"]
"""How a commit matches: it is the run's own, it has the same content, or it merges that content with other edits."""


class CommitContents:
    """The files of one commit and of its first parent."""

    def __init__(self, repo: Repository, commit: Commit, paths: Sequence[str]) -> None:
        self._repo = repo
        self._new = repo.entries(commit.id)
        self._old = repo.entries(commit.parents[0]) if commit.parents else {}
        entries = (side.get(path) for side in (self._old, self._new) for path in paths)
        self._digests = repo.digests(entry.oid for entry in entries if entry and entry.mode != "160000")

    def match(self, records: Sequence[FileChanged]) -> Match | None:
        """Return how the commit's change to a path matches the recorded changes, or None if it does not.

        `records` are the changes to that one path that the commit claims, in order.
        """
        first, last = records[0], records[-1]
        if any(earlier.sha256 != later.previous_sha256 for earlier, later in pairwise(records)):
            return None
        old, new = self._old.get(last.path), self._new.get(last.path)
        before, after = (self._digests.get(entry.oid) if entry else None for entry in (old, new))
        if (new.mode if new else None) != last.mode:
            return None
        # The previous content must match too. Otherwise an old result could be replayed over a later fix.
        if after == last.sha256 and before in (first.previous_sha256, after):
            return "content"
        if not (old and new and (base := self._entry(first.base, last.path))):
            return None
        if result := self._entry(last.commit, last.path):
            is_merge = after is not None and merges.file_digest(self._repo, old.oid, base.oid, result.oid) == after
        else:
            blobs = dict(self._repo.blobs({old.oid, new.oid, base.oid}))
            is_merge = merges.undo_rebase(blobs[old.oid], blobs[new.oid], blobs[base.oid], last.sha256) is not None
        return "merge" if is_merge else None

    def _entry(self, commit: str, path: str) -> TreeEntry | None:
        return self._repo.entries(commit).get(path) if self._repo.tree_and_parents(commit) else None
