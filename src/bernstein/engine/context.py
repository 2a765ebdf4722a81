"""The small contexts that several effects share: recording, sandboxes and landing.

A context that only one effect needs is defined beside that effect. `components.py` builds them all.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from bernstein.engine.caches.layers import Caches
from bernstein.engine.environments.cache import DependencyCache
from bernstein.engine.journal import Journal
from bernstein.engine.project_environment.environment import ProjectEnvironment
from bernstein.engine.stop_signal import StopSignal
from bernstein.evidence.records.actions import AttemptAction
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.state import RunState
from bernstein.gateway.redaction import Redactor
from bernstein.git.committer import Committer
from bernstein.git.landing.comparisons import Comparison
from bernstein.git.messages import run_trailers
from bernstein.git.workspace.work_trees import BuiltCommit, WorkTree, WorkTrees
from bernstein.identity.keyring import Keyring
from bernstein.log.blobs import Blobs
from bernstein.log.writer import LogWriter
from bernstein.policy.rules import Rules
from bernstein.sandbox.protocol import Sandbox

Confirm = Callable[[RunSpec, str, asyncio.Event], Awaitable[bool | None]]
"""Shows a person a plan and its file's name, and returns their answer, or None if the event was set first."""


class RecordingContext(NamedTuple):
    """What it takes to read a run's state and to add to its evidence."""

    journal: Journal
    writer: LogWriter
    redactor: Redactor

    @property
    def state(self) -> RunState:
        """The run's state at this moment. It can change at every `await`."""
        return self.journal.state

    @property
    def keys(self) -> Keyring:
        return self.writer.keys

    @property
    def blobs(self) -> Blobs:
        return self.writer.blobs

    async def store_redacted(self, text: str | bytes) -> str:
        """Store the text as a blob, without any key or token that it holds, and return the blob's digest."""
        data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
        return await asyncio.to_thread(lambda: self.blobs.put(self.redactor.for_storage(data)))


class SandboxContext(NamedTuple):
    """What it takes to run an untrusted command on a commit's files, and to stop that command."""

    sandbox: Sandbox
    work_trees: WorkTrees
    stop_signal: StopSignal
    environment: ProjectEnvironment
    caches: Caches


@dataclass(frozen=True)
class LandingContext:
    """What it takes to merge an attempt's work, land it on the run's branch and promote that branch."""

    recording: RecordingContext
    work_trees: WorkTrees
    rules: Rules
    dependency_cache: DependencyCache
    _tree_by_commit: dict[str, str] = field(default_factory=dict)

    @cached_property
    def committer(self) -> Committer:
        """Makes the commits that can reach the user's branch or a remote."""
        return Committer(self.work_trees.content.config, self.recording.state.spec.commit)

    def commit_message(self, subject: str, trailers: Mapping[str, str], checkpoint: bytes) -> str:
        """Return a commit message with the run's trailers. `checkpoint` must cover the permit for this very commit."""
        run_id, log = self.recording.state.run_id, self.recording.keys.origin
        return self.committer.message(subject, run_trailers(run_id, log, checkpoint, trailers))

    def compare(self, onto: str, built: BuiltCommit) -> Comparison:
        """Return what a commit that the engine has just built changes on top of `onto`.

        The same work is merged speculatively, merged and landed as different commits of one tree. Comparing trees,
        where they are known, lets all three share one cached comparison.
        """
        self._tree_by_commit[built.commit] = built.tree
        comparison = self.work_trees.comparisons.between(self._tree_by_commit.get(onto, onto), built.tree)
        self.dependency_cache.note_commit(onto, built.commit, comparison.changes)
        return comparison


def attempt_tree(work_trees: WorkTrees, action: AttemptAction) -> WorkTree:
    """Return the work tree of the attempt that the action belongs to."""
    return work_trees.tree(f"{action.task}.{action.attempt}")
