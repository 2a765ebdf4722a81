"""Works out which runs' work a commit holds, by its content. Trailers only say where to look first."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from bernstein.git.mainline import CLOCK_SLACK, Arrival, CountedChange
from bernstein.git.repository import BlobReader, Repository
from bernstein.verify.population.contents import RecordedEdits, Step
from bernstein.verify.population.runs import Landing, StoredRun

Matched = Literal["exact", "content", "merge", "edited"]
"""It is the run's own commit, has the same content, merges that with other edits, or was edited by someone since."""
_Changes = Mapping[str, CountedChange]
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
    omitted: list[str] = field(default_factory=list)
    """The files that its landings changed, and that it leaves as they were."""
    claimed: list[Landing] = field(default_factory=list)
    """The landings that the commit's trailers name, or that it or a commit that it merges is."""
    repeated: list[Landing] = field(default_factory=list)
    """Its landings whose change to the same file an earlier commit of the branch has held."""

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
        if self.edited or self.omitted:
            return "edited"
        if self.rebased:
            return "merge"
        if not self.agents:
            return None
        return "exact" if [each.commit for each in self.landings] == [commit] and not self.others else "content"


class Matcher:
    """Matches commits, which must be given oldest first, against the landings of some runs."""

    def __init__(self, repo: Repository, read_blob: BlobReader, runs: Mapping[str, StoredRun]) -> None:
        self._repo = repo
        self._runs = runs
        landings = [landing for run in runs.values() for landing in run.landings if landing.files]
        # If two runs made the very same change, one that met the rules vouches for it, and else the later one.
        landings.sort(key=lambda landing: (landing.is_clean, landing.time), reverse=True)
        self.edits = RecordedEdits(repo, read_blob, landings)
        self._by_commit: dict[str, list[Landing]] = defaultdict(list)
        self._unseen_by_first_path: dict[str, dict[Landing, None]] = defaultdict(dict)
        """The landings that no commit has held so far."""
        self._seen: set[tuple[Landing, str]] = set()
        """Each landing's files that some commit has held."""
        for landing in landings:
            self._by_commit[landing.commit].append(landing)
            self._unseen_by_first_path[landing.files[0].path][landing] = None

    def attribute(self, arrival: Arrival, changes: Sequence[CountedChange]) -> Attribution:
        """Return whose work the commit's changes are."""
        by_path = {each.change.path: each for each in changes}
        claimed = self._claimed(arrival)
        coincidences: set[Landing] = set()
        while True:
            found = self._attribute(arrival, by_path, claimed, coincidences)
            if not (more := {each for each in found.landings if _is_coincidence(each, arrival, found)}):
                break
            coincidences |= more
        found.omitted = self._omitted(arrival, by_path, found.landings)
        held = {(landing, path) for path, landings in found.agents.items() for landing in landings}
        found.repeated = sorted({landing for landing, _ in held & self._seen}, key=lambda landing: landing.time)
        self._seen |= held
        for landing in found.landings:
            self._unseen_by_first_path[landing.files[0].path].pop(landing, None)
        return found

    def _attribute(
        self, arrival: Arrival, by_path: _Changes, claimed: list[Landing], ignored: set[Landing]
    ) -> Attribution:
        found = Attribution(claimed=claimed)
        for path in by_path.keys() & self.edits.paths:
            if steps := self._same_content(by_path[path], arrival, claimed, ignored):
                found.agents[path] = [landing for landing, _ in steps]
        expected = [
            *found.landings,
            *claimed,
            *(each for each in self._likely(arrival, by_path, found) if each not in ignored),
        ]
        steps_by_path = _steps_by_path(expected)
        for path in [path for path in by_path if path not in found.agents]:
            if rebased := self.edits.rebased(by_path[path].change, steps_by_path.get(path, [])):
                found.agents[path] = [landing for landing, _ in rebased]
                found.rebased.add(path)
        # A guess by the number of lines counts only if some file has confirmed it.
        certain = {*found.landings, *claimed, *(each for each in expected if _has_title(arrival, each))}
        for path in (path for path in by_path if path not in found.agents):
            if landings := [landing for landing, _ in steps_by_path.get(path, ()) if landing in certain]:
                found.edited[path] = landings
            elif renamed := self._renamed(by_path[path], by_path, claimed):
                found.edited[path] = renamed
            else:
                found.others.append(path)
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

    def _same_content(
        self, counted: CountedChange, arrival: Arrival, claimed: Collection[Landing], ignored: Collection[Landing]
    ) -> list[Step]:
        """Return the edits that make exactly this change: claimed ones, or else earlier ones, or else any."""
        change = counted.change

        def is_free(landing: Landing) -> bool:
            # Whoever makes a change again that has been on the branch does that on their own account.
            return landing in claimed or not (landing in ignored or (landing, change.path) in self._seen)

        return (
            (self.edits.same_content(change, claimed.__contains__) if claimed else [])
            or self.edits.same_content(change, lambda landing: is_free(landing) and _is_earlier(landing, arrival))
            or self.edits.same_content(change, is_free)
        )

    def _likely(self, arrival: Arrival, by_path: _Changes, found: Attribution) -> Iterator[Landing]:
        """Yield the landings that no commit has held yet, and that have this commit's files, and its size or title."""
        for path in by_path:
            for landing in self._unseen_by_first_path.get(path, ()):
                counted = [by_path.get(file.path) for file in landing.files]
                is_free = all(counted) and not any(file.path in found.agents for file in landing.files)
                if is_free and _is_earlier(landing, arrival):
                    lines = sum(each.added + each.removed for each in counted if each)
                    if lines == landing.lines or _has_title(arrival, landing):
                        yield landing

    def _renamed(self, counted: CountedChange, by_path: _Changes, claimed: Sequence[Landing]) -> list[Landing]:
        """Return the claimed landings that made this very edit to a file which has since been given this name."""
        missing = [(landing, file) for landing in claimed for file in landing.files if file.path not in by_path]
        if not missing:
            return []
        edit = (self.edits.digest(counted.change.previous), self.edits.digest(counted.change.entry))
        return [landing for landing, file in missing if (file.before, file.after) == edit]

    def _omitted(self, arrival: Arrival, by_path: _Changes, landings: Sequence[Landing]) -> list[str]:
        """Return the files that the landings changed in the end, and that the commit neither changes nor has so."""
        results = {
            path: steps[-1][1].after
            for path, steps in _steps_by_path(landings).items()
            if path not in by_path and steps[0][1].before != steps[-1][1].after
            if not all((landing, path) in self._seen for landing, _ in steps) or len(arrival.commit.parents) < 2
        }
        entries = self._repo.entries(arrival.commit.id) if results else {}
        return [path for path, digest in results.items() if self.edits.digest(entries.get(path)) != digest]


def _steps_by_path(landings: Iterable[Landing]) -> dict[str, list[Step]]:
    steps: dict[str, list[Step]] = defaultdict(list)
    for landing in sorted(dict.fromkeys(landings), key=lambda landing: landing.time):
        for file in landing.files:
            steps[file.path].append((landing, file))
    return steps


def _is_earlier(landing: Landing, arrival: Arrival) -> bool:
    return landing.time <= arrival.time + CLOCK_SLACK


def _is_coincidence(landing: Landing, arrival: Arrival, found: Attribution) -> bool:
    """Return whether the commit has too little of a landing, which nothing else ties it to, to have come from it."""
    if landing in found.claimed:
        return False
    held = [file for file in landing.files if landing in found.agents.get(file.path, ())]
    has_substance = any(file.after not in _TRIVIAL for file in held)
    if not _is_earlier(landing, arrival):
        return not (has_substance and len(held) == len(landing.files))
    if len(held) == len(landing.files) or _has_title(arrival, landing):
        return False
    touches_all = all(file.path in found.agents or file.path in found.edited for file in landing.files)
    return not (has_substance and (touches_all or 2 * len(held) > len(landing.files)))


def _has_title(arrival: Arrival, landing: Landing) -> bool:
    """Return whether the subject is the task's title, with at most a type before it and a number after it."""
    subject = arrival.commit.message.partition("\n")[0].lower()
    subject = subject.rpartition(" (#")[0] or subject
    title = landing.title.lower().rstrip(". ")
    return bool(title) and title in (subject.rstrip(". "), subject.partition(": ")[2].rstrip(". "))
