"""Compares the change to one file with the edits that runs recorded, by the digests of its content."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise

from bernstein.git import merges
from bernstein.git.repository import GITLINK_MODE, BlobReader, Repository, TreeChange, TreeEntry, sha256_of_chunks
from bernstein.verify.population.runs import FileEdit, Landing

Step = tuple[Landing, FileEdit]
_LONGEST_SEARCHED_SERIES = 6


class RecordedEdits:
    """The edits of some landings, and what is known of the repository's blobs."""

    def __init__(self, repo: Repository, read_blob: BlobReader, landings: Sequence[Landing]) -> None:
        """Of two landings that made the same edit, the one that is given first is preferred."""
        self._repo = repo
        self._read_blob = read_blob
        self._bases = {landing.base for landing in landings if landing.base}
        self._entries = lru_cache(maxsize=4)(repo.entries)
        self._by_result: dict[tuple[str, str | None], list[Step]] = defaultdict(list)
        for landing in landings:
            for file in landing.files:
                self._by_result[file.path, file.after].append((landing, file))
        self.paths = {path for path, _ in self._by_result}
        self._digests: dict[str, str] = {}
        self._blobs: dict[str, str] = {}
        """The id of each blob that has been hashed, by its digest."""
        self._rebuilt: dict[str, tuple[str | None, bytes]] = {}
        """For each path, the digest and the content of the last result that only a rebase showed."""

    @cached_property
    def _trees_of_bases(self) -> dict[str, str]:
        """The tree of each landing's base that the repository has."""
        return self._repo.trees(self._bases)

    def hash_files(self, changes: Iterable[TreeChange]) -> None:
        """Hash both sides of each change that could be a run's. Do this for many commits at once."""
        sides = (side for change in changes if change.path in self.paths for side in (change.entry, change.previous))
        digests = self._repo.digests(
            {side.oid for side in sides if side and side.mode != GITLINK_MODE} - self._digests.keys()
        )
        self._digests |= digests
        self._blobs |= {digest: oid for oid, digest in digests.items()}

    def digest(self, entry: TreeEntry | None) -> str | None:
        """Return the digest of a file's content, or None for no file."""
        if entry and entry.oid not in self._digests and entry.mode != GITLINK_MODE:
            self._digests[entry.oid] = sha256_of_chunks(self._read_blob(entry.oid))
        return self._digests.get(entry.oid, entry.oid) if entry else None

    def same_content(self, change: TreeChange, is_candidate: Callable[[Landing], bool]) -> list[Step]:
        """Return the recorded edits that lead from the file's old content to its new, or none if there are none."""
        before = self.digest(change.previous)
        mode = change.entry.mode if change.entry else None
        pending: list[tuple[str | None, list[Step]]] = [(self.digest(change.entry), [])]
        visited = set()
        for content, later in pending:
            for landing, file in self._by_result.get((change.path, content), ()):
                if not is_candidate(landing) or (not later and file.mode != mode):
                    continue
                if file.before == before:
                    return [(landing, file), *later]
                if file.before not in visited:
                    visited.add(file.before)
                    pending.append((file.before, [(landing, file), *later]))
        return []

    def rebased(self, change: TreeChange, steps: list[Step]) -> list[Step]:
        """Return those of the edits that the change applies to other content than they were made on."""
        old, new = change.previous, change.entry
        if not (steps and old and new and GITLINK_MODE not in (old.mode, new.mode)):
            return []
        before, after = self._content(old.oid), self._content(new.oid)
        for series in _series_of(steps):
            last = series[-1][1]
            base = self._content_before(*series[0]) if last.mode == new.mode else None
            result = None if base is None else merges.undo_rebase(before, after, base, last.after)
            if result is not None:
                self._rebuilt[change.path] = (last.after, result)
                return series
        return []

    def _content_before(self, landing: Landing, file: FileEdit) -> bytes | None:
        """Return the content that an edit was made on, if it can be had."""
        if file.before is None:
            return None
        if (rebuilt := self._rebuilt.get(file.path)) and rebuilt[0] == file.before:
            return rebuilt[1]
        if file.before not in self._blobs and landing.base in self._trees_of_bases:
            entry = self._entries(landing.base).get(file.path)
            if entry and self.digest(entry) == file.before:
                self._blobs[file.before] = entry.oid
        oid = self._blobs.get(file.before)
        return self._content(oid) if oid else None

    def _content(self, oid: str) -> bytes:
        return b"".join(self._read_blob(oid))


def _series_of(steps: list[Step]) -> Iterator[list[Step]]:
    """Yield the stretches of the edits in which each goes on from the one before, the longest first."""
    for length in sorted({len(steps), *range(1, min(len(steps), _LONGEST_SEARCHED_SERIES) + 1)}, reverse=True):
        for start in range(len(steps) - length + 1):
            series = steps[start : start + length]
            if all(earlier.after == later.before for (_, earlier), (_, later) in pairwise(series)):
                yield series
