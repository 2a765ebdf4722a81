"""Works out which runs' work a commit holds, by its content. Trailers only say where to look first."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from bernstein.git import merges
from bernstein.git.mainline import CLOCK_SLACK, Arrival, CountedChange
from bernstein.git.repository import GITLINK_MODE, Repository, TreeEntry
from bernstein.verify.population.runs import FileEdit, Landing, StoredRun

Matched = Literal["exact", "content", "merge", "edited"]
"""It is the run's own commit, has the same content, merges that with other edits, or was edited by someone since."""
_Step = tuple[Landing, FileEdit]
_TRIVIAL = (None, hashlib.sha256(b"").hexdigest())
"""A deleted and an empty file, which anybody's change can have in common with an agent's."""


@dataclass
class Attribution:
    """Whose work each of a commit's files is."""

    agents: dict[str, list[Landing]] = field(default_factory=dict)
    """The files whose change is exactly that of these landings, in order."""
    rebased: set[str] = field(default_factory=set)
    """Those of `agents` in which that change was merged with other edits."""
    edited: dict[str, list[Landing]] = field(default_factory=dict)
    """The files that these landings changed too, but not to this result."""
    others: list[str] = field(default_factory=list)
    claimed: list[Landing] = field(default_factory=list)
    """The landings that the commit's trailers name, or that it or a commit that it merges is."""

    @property
    def landings(self) -> list[Landing]:
        """The landings of which the commit holds something, oldest first."""
        found = [landing for landings in (*self.agents.values(), *self.edited.values()) for landing in landings]
        runs = {landing.run_id for landing in found}
        # A claimed task can have left no trace, if a later one undid it.
        found += [landing for landing in self.claimed if landing.run_id in runs]
        return sorted(dict.fromkeys(found), key=lambda landing: landing.time)

    def how(self, commit: str) -> Matched | None:
        """Return the weakest way in which the commit's files match the landings."""
        if self.edited:
            return "edited"
        if self.rebased:
            return "merge"
        if not self.agents:
            return None
        return "exact" if [each.commit for each in self.landings] == [commit] and not self.others else "content"


class Matcher:
    """Matches commits, which must be given oldest first, against the landings of some runs."""

    def __init__(self, repo: Repository, runs: Mapping[str, StoredRun]) -> None:
        self._repo = repo
        self._runs = runs
        self._by_commit: dict[str, list[Landing]] = defaultdict(list)
        self._by_result: dict[tuple[str, str | None], list[_Step]] = defaultdict(list)
        self._unseen_by_first_path: dict[str, dict[Landing, None]] = defaultdict(dict)
        """The landings that no commit has held so far."""
        self._digests: dict[str, str] = {}
        self._blobs: dict[str, str] = {}
        """The id of each blob that has been hashed, by its digest."""
        self._paths: set[str] = set()
        # Of two runs that made the same change, the later one is tried first.
        landings = (landing for run in runs.values() for landing in run.landings if landing.files)
        for landing in sorted(landings, key=lambda landing: landing.time, reverse=True):
            self._by_commit[landing.commit].append(landing)
            self._unseen_by_first_path[landing.files[0].path][landing] = None
            for file in landing.files:
                self._by_result[file.path, file.after].append((landing, file))
                self._paths.add(file.path)

    def hash_files(self, changes: Iterable[CountedChange]) -> None:
        """Hash both sides of each change that could be a run's. Do this for many commits at once."""
        sides = (
            side
            for each in changes
            if each.change.path in self._paths
            for side in (each.change.entry, each.change.previous)
        )
        wanted = {side.oid for side in sides if side and side.mode != GITLINK_MODE} - self._digests.keys()
        digests = self._repo.digests(wanted)
        self._digests |= digests
        self._blobs |= {digest: oid for oid, digest in digests.items()}

    def attribute(self, arrival: Arrival, changes: Sequence[CountedChange]) -> Attribution:
        """Return whose work the commit's changes are. They must have been given to `hash_files`."""
        found = Attribution(claimed=self._claimed(arrival))
        by_path = {each.change.path: each for each in changes}
        for path in by_path.keys() & self._paths:
            if steps := self._same_content(by_path[path], arrival, found.claimed):
                found.agents[path] = [landing for landing, _ in steps]
        self._drop_coincidences(found)

        expected = [*found.landings, *found.claimed, *self._likely(arrival, by_path, found)]
        steps_by_path: dict[str, list[_Step]] = defaultdict(list)
        for landing in sorted(dict.fromkeys(expected), key=lambda landing: landing.time):
            for file in landing.files:
                steps_by_path[file.path].append((landing, file))
        for path in (path for path in by_path if path not in found.agents):
            steps = steps_by_path.get(path, [])
            if rebased := self._rebased(by_path[path], steps):
                found.agents[path] = [landing for landing, _ in rebased]
                found.rebased.add(path)
        # A guess by the number of lines counts only if some file has confirmed it.
        certain = {*found.landings, *found.claimed, *(each for each in expected if _has_title(arrival, each))}
        for path in (path for path in by_path if path not in found.agents):
            if landings := [landing for landing, _ in steps_by_path.get(path, ()) if landing in certain]:
                found.edited[path] = landings
            else:
                found.others.append(path)
        for landing in found.landings:
            self._unseen_by_first_path[landing.files[0].path].pop(landing, None)
        return found

    def _claimed(self, arrival: Arrival) -> list[Landing]:
        claimed = []
        for commit in arrival.commits:
            claims = commit.claims()
            # A run can record any commit as its own, so that counts only if the commit names the run.
            claimed += [landing for landing in self._by_commit.get(commit.id, ()) if landing.run_id in claims]
            for run_id, tasks in claims.items():
                run = self._runs.get(run_id)
                # A run's own merge names the run, and holds none of its work that its parents do not.
                if run and (tasks or len(commit.parents) < 2):
                    claimed += [each for each in run.landings if each.files and (not tasks or each.task in tasks)]
        return list(dict.fromkeys(claimed))

    def _digest(self, entry: TreeEntry | None) -> str | None:
        return self._digests.get(entry.oid, entry.oid) if entry else None

    def _same_content(self, counted: CountedChange, arrival: Arrival, claimed: Collection[Landing]) -> list[_Step]:
        """Return the recorded edits that lead from the file's old content to its new, or none if there are none."""
        change = counted.change
        before = self._digest(change.previous)
        mode = change.entry.mode if change.entry else None
        for is_candidate in (
            lambda landing: landing in claimed,
            lambda landing: self._runs[landing.run_id].evidence and landing.time <= arrival.time + CLOCK_SLACK,
            lambda landing: landing in claimed or landing.time <= arrival.time + CLOCK_SLACK,
        ):
            pending: list[tuple[str | None, list[_Step]]] = [(self._digest(change.entry), [])]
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

    def _drop_coincidences(self, found: Attribution) -> None:
        """Forget each landing that nothing claims, and of which the commit has just a deletion or an empty file."""
        for landing in set(found.landings) - set(found.claimed):
            held = [file for file in landing.files if landing in found.agents.get(file.path, ())]
            if len(held) < len(landing.files) and all(file.after in _TRIVIAL for file in held):
                for file in held:
                    del found.agents[file.path]

    def _likely(self, arrival: Arrival, by_path: Mapping[str, CountedChange], found: Attribution) -> Iterator[Landing]:
        """Yield the landings that no commit has held yet, and that have this commit's files, and its size or title."""
        for path in by_path:
            for landing in self._unseen_by_first_path.get(path, ()):
                counted = [by_path.get(file.path) for file in landing.files]
                is_free = all(counted) and not any(file.path in found.agents for file in landing.files)
                if is_free and landing.time <= arrival.time + CLOCK_SLACK:
                    lines = sum(each.added + each.removed for each in counted if each)
                    if lines == landing.lines or _has_title(arrival, landing):
                        yield landing

    def _rebased(self, counted: CountedChange, steps: list[_Step]) -> list[_Step]:
        """Return those of the edits that the change applies to other content than they were made on."""
        change = counted.change
        old, new = change.previous, change.entry
        if not (steps and old and new and GITLINK_MODE not in (old.mode, new.mode)):
            return []
        is_series = all(earlier.after == later.before for (_, earlier), (_, later) in pairwise(steps))
        for series in [steps] if is_series else [[step] for step in steps]:
            base, last = self._base_blob(*series[0]), series[-1][1]
            if (
                base
                and last.mode == new.mode
                and merges.is_rebased_edit(self._repo, old.oid, new.oid, base, last.after)
            ):
                return series
        return []

    def _base_blob(self, landing: Landing, file: FileEdit) -> str | None:
        """Return the blob that an edit was made on, if the repository has it."""
        if file.before is None:
            return None
        if file.before not in self._blobs and landing.base and self._repo.tree_and_parents(landing.base):
            entry = self._repo.entries(landing.base).get(file.path)
            if entry and entry.mode != GITLINK_MODE:
                self._blobs[self._repo.digests([entry.oid])[entry.oid]] = entry.oid
        return self._blobs.get(file.before)


def _has_title(arrival: Arrival, landing: Landing) -> bool:
    """Return whether the subject is the task's title, with at most a type before it and a number after it."""
    subject = arrival.commit.message.partition("\n")[0].lower()
    subject = subject.rpartition(" (#")[0] or subject
    title = landing.title.lower().rstrip(". ")
    return bool(title) and title in (subject.rstrip(". "), subject.partition(": ")[2].rstrip(". "))
