"""What differs about an attempt's agent when a person works with it on a terminal."""

import contextlib
import posixpath
from collections.abc import AsyncIterator
from pathlib import Path

from bernstein.agents.interactive import (
    interactive_launch,
    interactive_manifest,
    interface_of,
    known_interface,
    read_arguments,
)
from bernstein.agents.launch import Launch
from bernstein.config.project_folder import enclosing_folders
from bernstein.engine.context import RecordingContext, SandboxContext
from bernstein.engine.interactive.conversation import keep_conversation, kept_conversation
from bernstein.engine.interactive.folders import WORK_TREE_LINK
from bernstein.engine.interactive.person import Person
from bernstein.engine.interactive.prompts import PromptRecorder
from bernstein.engine.interactive.terminal import Terminal
from bernstein.evidence.records.actions import Spawn
from bernstein.evidence.records.manifest import Manifest
from bernstein.policy.gate import Permit
from bernstein.sandbox.protocol import Command


class InteractiveAgent:
    """The steps that an `AgentSession` adds for one attempt of a session."""

    def __init__(
        self, recording: RecordingContext, sandboxes: SandboxContext, person: Person, permit: Permit[Spawn]
    ) -> None:
        spec = recording.state.spec
        assert spec.session
        manifest = spec.agents[permit.action.agent]
        self._recording = recording
        self._sandboxes = sandboxes
        self._person = person
        self._run_folder = sandboxes.work_trees.folder
        self._interface = interface_of(manifest)
        self._args = read_arguments(recording.blobs.get(spec.session.args))
        self._message = recording.blobs.get(permit.action.prompt)
        self._conversation = kept_conversation(self._run_folder)
        self._terminal = Terminal(on_hang_up=self._stop_run)
        self.prompts = PromptRecorder(
            recording, permit.seq, self._terminal, self._message, skips_side_jobs=bool(known_interface(manifest))
        )

    def _stop_run(self) -> None:
        self._sandboxes.stop_signal.stop()
        self._recording.journal.changed.set()

    def manifest(self, headless: Manifest) -> Manifest:
        resumes = self._interface.can_resume(self._conversation)
        return interactive_manifest(headless, self._args, has_message=bool(self._message), resumes=resumes)

    def launch(self, launch: Launch, tree_path: str, token: str) -> Launch:
        """Complete the launch. `tree_path` is the work tree as the sandbox sees it."""
        folders = enclosing_folders(self._recording.state.spec.project_folder)
        return interactive_launch(
            launch,
            self._interface,
            args=self._args,
            message=self._message,
            conversation=self._conversation,
            folders=[posixpath.join(tree_path, folder) for folder in folders],
            token=token,
        )

    @contextlib.asynccontextmanager
    async def on_terminal(self, command: Command) -> AsyncIterator[Command]:
        """Yield the command to run, and lend it the user's terminal meanwhile."""
        link = self._run_folder / WORK_TREE_LINK
        link.unlink(missing_ok=True)
        link.symlink_to(command.tree)
        with self._person.terminal_lent(link):
            async with self._terminal.attached(command) as attached:
                yield attached

    def keep_conversation(self, home: Path) -> None:
        keep_conversation(self._run_folder, home, self._interface, self._recording.redactor.for_storage)
