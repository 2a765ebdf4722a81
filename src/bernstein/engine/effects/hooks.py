"""The `hook` effect: runs one of the user's hooks.

A hook runs from the text that was read when the run began, and never from the tree that it is shown, which an agent may
have written.
"""

import asyncio
import json
import os
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from bernstein.agents.failures import explain
from bernstein.engine.context import RecordingContext, SandboxContext
from bernstein.engine.effects.containers import placement_recorder
from bernstein.evidence.records.actions import RunHook
from bernstein.evidence.records.environment import Placement
from bernstein.evidence.records.events import HookFinished, Voided
from bernstein.evidence.records.hooks import HookStatus, read_answer
from bernstein.evidence.records.spec import Quota
from bernstein.gateway.redaction import Redactor
from bernstein.git.command import GitError
from bernstein.git.repository import Repository
from bernstein.git.workspace import folders
from bernstein.git.workspace.work_trees import WorkTree, WorkTrees
from bernstein.log.blobs import Blobs
from bernstein.policy.gate import Permit
from bernstein.policy.rules import Rules
from bernstein.sandbox.protocol import Command, LimitError, LostError, Result, Sandbox, SandboxError, SandboxHost
from bernstein.sandbox.toolchains import no_reinstall_env
from bernstein.sandbox.unconfined import Unconfined
from bernstein.system.programs import host_path

MAX_OUTPUT_BYTES = 256 * 1024
_HOOKS_FOLDER = "hooks"
"""The folder in a sandbox's home that holds the hooks' files."""


def interpreter(script: str, text: str) -> list[str]:
    """Return the interpreter that the kernel would choose for the script, whose copy is not executable."""
    shebang = text.partition("\n")[0][2:].strip().split(None, 1) if text.startswith("#!") else []
    return shebang or ["python3" if script.endswith(".py") else "bash"]


class _HookOutput:
    """Keeps a hook's standard output, and stops a hook that prints too much."""

    def __init__(self, stop: asyncio.Event) -> None:
        self._stdout = bytearray()
        self._size = 0
        self._stop = stop

    def count(self, line: bytes) -> None:
        """Count a line of either stream towards the limit."""
        self._size += len(line) + 1
        if self._size > MAX_OUTPUT_BYTES:
            self._stop.set()

    def add_stdout(self, line: bytes) -> None:
        self.count(line)
        if self._size <= MAX_OUTPUT_BYTES:
            self._stdout += line + b"\n"

    def verdict(self, result: Result) -> tuple[HookStatus, str] | None:
        """Return the hook's status and its reason, or None if the run stopped the hook."""
        if self._size > MAX_OUTPUT_BYTES:
            return "flooded", f"the limit is {MAX_OUTPUT_BYTES // 1024} KiB"
        if result.ending == "stopped":
            return None
        if result.ending == "timeout":
            return "timeout", ""
        if result.exit_code:
            return "failed", ""
        return read_answer(bytes(self._stdout))


class _HookEnvironment(NamedTuple):
    """Where a hook runs, and what it finds there."""

    sandbox: Sandbox
    script_folder: str
    env: dict[str, str]
    shared_dirs: Mapping[str, Path]
    home_files: Mapping[str, bytes]


@dataclass(frozen=True)
class HookRunner:
    """Runs hooks, in a run or for `bernstein hooks`."""

    work_trees: WorkTrees
    sandbox: Sandbox
    blobs: Blobs
    redactor: Redactor
    files: Mapping[str, str]
    """The text of each hook's file, by its path."""
    on_placed: Callable[[Placement], Awaitable[None]] | None = None

    def stdin_payload(self, action: RunHook, session_id: str, data: Mapping[str, Any], workdir: str) -> dict[str, Any]:
        """Return the JSON object for the hook's standard input.

        Its `env` is also added to the hook's environment, which holds no other variable of Bernstein's.
        """
        event = action.hook.event
        env = {"EVENT": event, "TASK_ID": action.task, "SESSION_ID": session_id, "WORKDIR": workdir}
        return {
            "event": event,
            "task": action.task,
            "session_id": session_id,
            "workdir": workdir,
            "env": {f"BERNSTEIN_{name}": value for name, value in env.items()},
            "timestamp": time.time(),
            "data": {"repository": str(self.work_trees.repo.root), "commit": action.commit, **data},
        }

    async def run(
        self, permit: Permit[RunHook], session_id: str, data: Mapping[str, Any], stop: asyncio.Event
    ) -> HookFinished | Voided:
        """Run the permit's hook, and return the outcome for the caller to record. It is `Voided` after a stop."""
        output = _HookOutput(stop)
        try:
            result = await self._run(permit, session_id, data, output, stop)
            verdict = output.verdict(result)
        except LostError:
            raise
        except (GitError, SandboxError, LimitError) as error:
            result = Result("exited", None, b"")
            verdict = ("error", str(error))
        if verdict is None:
            return Voided(permit=permit.seq)
        status, reason = verdict
        return HookFinished(
            permit=permit.seq,
            status=status,
            exit_code=result.exit_code,
            reason=await self._store_redacted(reason.encode(errors="backslashreplace")),
            output=await self._store_redacted(result.output),
        )

    async def _store_redacted(self, data: bytes) -> str | None:
        if not data:
            return None
        return await asyncio.to_thread(lambda: self.blobs.put(self.redactor.for_storage(data)))

    async def _run(
        self,
        permit: Permit[RunHook],
        session_id: str,
        data: Mapping[str, Any],
        output: _HookOutput,
        stop: asyncio.Event,
    ) -> Result:
        """Run the hook's script in a new work tree, and remove that tree afterwards."""
        action = permit.action
        hook = action.hook
        tree = self.work_trees.tree(f"@hook.{permit.seq}")
        if hook.host:
            # This folder is outside the repository, since git, node and others read settings from each parent folder.
            tree = replace(tree, folder=Path(tempfile.mkdtemp(prefix="bernstein-")))
        try:
            environment = (
                self._prepare_on_host(tree) if hook.host else await self._prepare_in_sandbox(tree, action.commit)
            )
            sandbox = environment.sandbox
            script = f"{environment.script_folder}/{hook.script}"
            workdir = sandbox.tree_path if sandbox.capabilities.mounts_tree else str(tree.files)
            payload = self.stdin_payload(action, session_id, data, workdir)
            command = Command(
                argv=[*interpreter(script, self.files[hook.script]), script],
                tree=tree.files,
                scratch=tree.folder,
                shared_dirs=environment.shared_dirs,
                timeout_s=hook.timeout_s,
                stop=stop,
                env=environment.env | payload["env"],
                stdin=json.dumps(payload).encode() + b"\n",
                home_files=environment.home_files,
                on_line=output.add_stdout,
                on_error_line=output.count,
                keeps_writes=False,
                history=None if hook.host else tree.history,
                on_placed=self.on_placed,
            )
            return await sandbox.run(permit, command)
        finally:
            await asyncio.to_thread(folders.discard, tree.folder)

    def _prepare_on_host(self, tree: WorkTree) -> _HookEnvironment:
        """Prepare to run unconfined, in a folder that holds the hooks' files and none of the project's."""
        sandbox = Unconfined(SandboxHost(self.work_trees.repo.root, (), (), (), Quota()))
        for name, text in self.files.items():
            (tree.files / name).parent.mkdir(parents=True, exist_ok=True)
            (tree.files / name).write_bytes(text.encode())
        env = {name: os.environ[name] for name in ("HOME", "USER") if name in os.environ} | {"PATH": host_path()}
        return _HookEnvironment(sandbox, str(tree.files), env, shared_dirs={}, home_files={})

    async def _prepare_in_sandbox(self, tree: WorkTree, commit: str) -> _HookEnvironment:
        """Prepare to run confined in a checkout of the commit, with the hooks' files in the home folder."""
        shared_dirs = await asyncio.to_thread(
            self.work_trees.check_out,
            tree,
            commit,
            self.sandbox.objects_path,
            "Bernstein",
            {},
            copies=False,
            shows_hidden=True,
        )
        script_folder = f"{self.sandbox.home_path(tree.folder)}/{_HOOKS_FOLDER}"
        home_files = {f"{_HOOKS_FOLDER}/{name}": text.encode() for name, text in self.files.items()}
        return _HookEnvironment(self.sandbox, script_folder, no_reinstall_env(shared_dirs), shared_dirs, home_files)


def _event_data(recording: RecordingContext, repo: Repository, rules: Rules, action: RunHook) -> dict[str, Any]:
    """Return what the hook is told about the task and the attempt, which depends on the hook's event."""
    state = recording.state
    event = action.hook.event
    task = state.tasks[action.task]
    data: dict[str, Any] = {"run_id": state.run_id, "attempt": action.attempt}
    data |= task.spec.model_dump(include={"title", "role", "job", "files"})
    if event == "post_task":
        data["status"] = task.phase
    if not action.attempt:
        return data
    attempt = task.attempts[action.attempt - 1]
    data |= {"agent": attempt.route.agent, "model": attempt.model or attempt.route.model}
    if event == "userPromptSubmitted" and attempt.prepared:
        data["prompt"] = recording.blobs.text(attempt.prepared.prompt)
    if event == "sessionEnd" and attempt.exited:
        data["exit_code"] = attempt.exited.exit_code
    if event in ("pre_merge", "post_merge") and attempt.candidate:
        changes = repo.diff(attempt.candidate.onto, action.commit)
        data |= {"base": attempt.candidate.onto, "changed": [change.path for change in changes]}
    if event in ("errorOccurred", "post_task") and attempt.failure:
        explanation = explain(state, task, attempt, recording.blobs, rules)
        data |= {"cause": attempt.failure.cause, "error": explanation.headline}
    return data


async def run_hook(
    recording: RecordingContext, sandboxes: SandboxContext, rules: Rules, permit: Permit[RunHook]
) -> None:
    """Run one hook of a run, and record its verdict."""
    action = permit.action
    state = recording.state
    assert state.spec.hook_files
    files = json.loads(await asyncio.to_thread(recording.blobs.get, state.spec.hook_files))
    on_placed = placement_recorder(recording, permit.seq)
    runner = HookRunner(sandboxes.work_trees, sandboxes.sandbox, recording.blobs, recording.redactor, files, on_placed)
    data = await asyncio.to_thread(_event_data, recording, sandboxes.work_trees.repo, rules, action)
    with sandboxes.stop_signal.subscribe() as stop:
        outcome = await runner.run(permit, f"{state.run_id}/{action.task}/{action.attempt}", data, stop)
    await recording.journal.record(outcome)
