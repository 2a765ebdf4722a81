"""Links an attempt's tool calls to the files that they wrote and read.

A call of a file tool names its paths. A command is only text, so it is linked to the files that it mentions.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from bernstein.evidence.state import Attempt, TaskState
from bernstein.evidence.tool_calls import CallText, RecordedCall, recorded_calls
from bernstein.git.repository import GITLINK_MODE, Repository, TreeEntry
from bernstein.lineage.history import RunHistory
from bernstein.lineage.sources import starting_commit
from bernstein.log.blobs import BlobSource, MissingBlobError
from bernstein.text.display import escape_path

Link = Literal["named", "command", "search"]
"""The call's arguments name the file, its command mentions the file, or its result quotes lines of the file."""
_WORD = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|([^\s'"`;|&<>()=,]+)""")
_QUOTED_LINE = re.compile(r"^(?:File: (.+)$|(?:Output: )?([^\s:][^:\n]*):\S?.)", re.MULTILINE)
"""How searches show where a line is from: before it and a colon, or for Gemini CLI on a line above it."""
_BREAK_IN_STRING = re.compile(r'\\{1,8}n|"')
"""Where a line starts or ends inside JSON or a script, as which some agents send results and commands."""


class CallLink(NamedTuple):
    """One call that concerns a file."""

    seq: int
    tool: str
    link: Link


class FileRead(NamedTuple):
    """A file that an attempt read or may have read, as it was when the attempt began."""

    path: str
    sha256: str | None
    """None for a file that was not in the attempt's starting commit, or if the repository lacks that commit."""
    calls: list[CallLink]


def _words(command: str) -> Iterator[str]:
    """Yield whatever in a command could be a path. Quoted text counts as a whole, and also word by word."""
    for single, double, bare in _WORD.findall(command):
        yield single or double or bare
        if not bare:
            yield from _words(single or double)


def quoted_files(result: str) -> set[str]:
    """Return whatever in a tool's result could name a file from which a line is quoted."""
    text = result + "\n" + _BREAK_IN_STRING.sub("\n", result)
    return {above or before for above, before in _QUOTED_LINE.findall(text)}


class ToolUse:
    """The allowed tool calls of one run. Without their text, as after an erasure, only named paths are linked."""

    def __init__(
        self, history: RunHistory, blobs: BlobSource, open_repository: Callable[[], Repository | None]
    ) -> None:
        self._state = history.state
        self._blobs = blobs
        self._open_repository = open_repository
        self._calls: dict[tuple[str, int], list[RecordedCall]] = defaultdict(list)
        for call in recorded_calls(history.tool_records):
            if call.allowed:
                self._calls[call.action.task, call.action.attempt].append(call)
        self._commands: dict[int, frozenset[str]] = {}
        self._files_read: dict[tuple[str, int], list[FileRead]] = {}

    @cached_property
    def _repo(self) -> Repository | None:
        return self._open_repository()

    def calls_of(self, attempt: Attempt) -> list[RecordedCall]:
        """Return an attempt's allowed calls in order."""
        return self._calls.get((attempt.route.task, attempt.route.attempt), [])

    def _blob(self, digest: str) -> bytes | None:
        try:
            return self._blobs.get(digest)
        except MissingBlobError:
            return None

    def _as_paths(self, word: str) -> Iterator[str]:
        """Yield the paths from the repository's root that a word could stand for."""
        word = escape_path(word.encode(errors="replace"))
        if word.startswith("/"):
            # The work tree's own place is not recorded, so any end of an absolute path could be the file's.
            parts = word.split("/")
            yield from ("/".join(parts[start:]) for start in range(1, len(parts)))
        else:
            yield posixpath.normpath(posixpath.join(self._state.spec.project_folder, word))

    def _mentioned(self, call: RecordedCall) -> frozenset[str]:
        """Return the paths that a call's command could name."""
        if call.seq not in self._commands:
            blob = self._blob(call.action.arguments) if call.action.tool_kind == "shell" else None
            command = CallText.decode(blob).command if blob else ""
            words = set(_words(command))
            if call.action.script:
                words.update(_words(_BREAK_IN_STRING.sub("\n", command)))
            self._commands[call.seq] = frozenset(path for word in words for path in self._as_paths(word))
        return self._commands[call.seq]

    def _quoted(self, call: RecordedCall) -> set[str]:
        """Return the paths whose lines a call's result seems to quote."""
        blob = self._blob(call.result.result) if call.result and call.action.tool_kind in ("shell", "read") else None
        return {path for name in quoted_files((blob or b"").decode(errors="replace")) for path in self._as_paths(name)}

    def writers(self, task: TaskState, attempt: Attempt, path: str) -> list[CallLink]:
        """Return the calls that wrote a file, and the commands that mention it, also of attempts whose work it kept."""
        links = []
        for call in (call for each in (*task.contributors_to(attempt), attempt) for call in self.calls_of(each)):
            action = call.action
            if action.tool_kind in ("write", "shell") and path in action.paths:
                if not (call.result and call.result.failed):
                    links.append(CallLink(call.seq, action.tool, "named"))
            elif path in self._mentioned(call):
                links.append(CallLink(call.seq, action.tool, "command"))
        return links

    def files_read(self, task: TaskState, attempt: Attempt) -> list[FileRead]:
        """Return the files that an attempt read with a tool, and the committed ones that its commands name or quote."""
        key = (attempt.route.task, attempt.route.attempt)
        if key not in self._files_read:
            self._files_read[key] = self._find_files_read(task, attempt) if self.calls_of(attempt) else []
        return self._files_read[key]

    def _find_files_read(self, task: TaskState, attempt: Attempt) -> list[FileRead]:
        commit, repo = starting_commit(task, attempt), self._repo
        entries: Mapping[str, TreeEntry] = repo.entries(commit) if repo and repo.trees([commit]) else {}
        folders = {posixpath.dirname(path) for path in entries}
        links: dict[str, list[CallLink]] = defaultdict(list)
        for call in self.calls_of(attempt):
            found: dict[str, Link] = dict.fromkeys(self._quoted(call) & entries.keys(), "search")
            found |= dict.fromkeys(self._mentioned(call) & entries.keys(), "command")
            if call.action.tool_kind == "read" and not (call.result and call.result.failed):
                found |= dict.fromkeys(set(call.action.paths) - folders - {"."}, "named")
            for path, link in found.items():
                links[path].append(CallLink(call.seq, call.action.tool, link))
        blobs = {path: entries[path].oid for path in links if path in entries and entries[path].mode != GITLINK_MODE}
        digests = repo.digests(blobs.values()) if repo else {}
        return [FileRead(path, digests.get(blobs.get(path, "")), links[path]) for path in sorted(links)]
