"""Runs one hook, from the text that was read when the run began and never from the tree that it is shown."""

import asyncio
import json
import os
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bernstein.agents.failures import explain
from bernstein.engine.context import Site
from bernstein.engine.effects.containers import recorder
from bernstein.evidence.records.actions import RunHook
from bernstein.evidence.records.environment import Placement
from bernstein.evidence.records.events import HookFinished, Voided
from bernstein.evidence.records.hooks import HookStatus, read_answer
from bernstein.evidence.records.spec import Quota
from bernstein.git import folders
from bernstein.git.command import GitError
from bernstein.git.work_trees import Workshop
from bernstein.log.blobs import Blobs
from bernstein.net.redaction import Redactor
from bernstein.policy.gate import Permit
from bernstein.sandbox.protocol import Command, Host, LimitError, LostError, Result, Sandbox, SandboxError
from bernstein.sandbox.toolchains import settled_env
from bernstein.sandbox.unconfined import Unconfined
from bernstein.system.programs import host_path

MAX_OUTPUT_BYTES = 256 * 1024
_COPIES = "hooks"
"""The folder, in a sandbox's home, of the hooks' files."""


def interpreter(script: str, text: str) -> list[str]:
    """As the kernel would choose it. The copy that runs has no mode of its own."""
    words = text.partition("\n")[0][2:].strip().split(None, 1) if text.startswith("#!") else []
    return words or ["python3" if script.endswith(".py") else "bash"]


class _Listener:
    """Keeps a hook's stdout, and ends a hook that floods."""

    def __init__(self, stop: asyncio.Event) -> None:
        self.stdout, self._size, self._stop = bytearray(), 0, stop

    def count(self, line: bytes) -> None:
        self._size += len(line) + 1
        if self._size > MAX_OUTPUT_BYTES:
            self._stop.set()

    def keep(self, line: bytes) -> None:
        self.count(line)
        self.stdout += (line + b"\n") * (self._size <= MAX_OUTPUT_BYTES)

    def verdict(self, result: Result) -> tuple[HookStatus, str] | None:
        """None if the run stopped it."""
        if self._size > MAX_OUTPUT_BYTES:
            return "flooded", f"the limit is {MAX_OUTPUT_BYTES // 1024} KiB"
        if result.ending != "exited":
            return ("timeout", "") if result.ending == "timeout" else None
        return ("failed", "") if result.exit_code else read_answer(bytes(self.stdout))


@dataclass(frozen=True)
class Firer:
    workshop: Workshop
    sandbox: Sandbox
    blobs: Blobs
    redactor: Redactor
    files: Mapping[str, str]
    on_placed: Callable[[Placement], Awaitable[None]] | None = None

    def told(self, action: RunHook, session: str, data: Mapping[str, Any], workdir: str) -> dict[str, Any]:
        """The hook's stdin. `env` is added to its environment, which holds no other variable of Bernstein's."""
        event = action.hook.event
        env = {"EVENT": event, "TASK_ID": action.task, "SESSION_ID": session, "WORKDIR": workdir}
        return {
            "event": event,
            "task": action.task,
            "session_id": session,
            "workdir": workdir,
            "env": {f"BERNSTEIN_{name}": value for name, value in env.items()},
            "timestamp": time.time(),
            "data": {"repository": str(self.workshop.repo.root), "commit": action.commit, **data},
        }

    async def fire(
        self, permit: Permit[RunHook], session: str, data: Mapping[str, Any], stop: asyncio.Event
    ) -> HookFinished | Voided:
        listener, verdict = _Listener(stop), None
        try:
            result = await self._run(permit, session, data, listener, stop)
            verdict = listener.verdict(result)
        except LostError:
            raise
        except (GitError, SandboxError, LimitError) as error:
            result, verdict = Result("exited", None, b""), ("error", str(error))
        if verdict is None:
            return Voided(permit=permit.seq)

        def keep(data: bytes) -> str | None:
            return self.blobs.put(self.redactor.for_the_record(data)) if data else None

        texts = (verdict[1].encode(errors="backslashreplace"), result.output)
        reason, output = await asyncio.to_thread(lambda: [*map(keep, texts)])
        return HookFinished(
            permit=permit.seq, status=verdict[0], exit_code=result.exit_code, reason=reason, output=output
        )

    async def _run(
        self, permit: Permit[RunHook], session: str, data: Mapping[str, Any], listener: _Listener, stop: asyncio.Event
    ) -> Result:
        action, repo, hook = permit.action, self.workshop.repo, permit.action.hook
        # Outside the repository, since git, node and others look for their settings in each folder above.
        folder = Path(tempfile.mkdtemp(prefix="bernstein-")) if hook.host else None
        tree = replace(tree := self.workshop.tree(f"@hook.{permit.seq}"), folder=folder or tree.folder)
        copies = {f"{_COPIES}/{name}": text.encode() for name, text in self.files.items()}
        sandbox, shared = self.sandbox, dict[str, Path]()
        try:
            if hook.host:
                sandbox = Unconfined(Host(repo.root, (), (), (), Quota()))
                for name, text in self.files.items():
                    (tree.files / name).parent.mkdir(parents=True, exist_ok=True)
                    (tree.files / name).write_bytes(text.encode())
                own = {name: os.environ[name] for name in ("HOME", "USER") if name in os.environ}
                script, env, copies = str(tree.files / hook.script), own | {"PATH": host_path()}, {}
            else:
                shared = await asyncio.to_thread(
                    self.workshop.check_out, tree, action.commit, sandbox.objects_path, "Bernstein", {}, copies=False
                )
                script, env = f"{sandbox.home_path(tree.folder)}/{_COPIES}/{hook.script}", settled_env(shared)
            workdir = sandbox.tree_path if sandbox.capabilities.mounts_tree else str(tree.files)
            told = self.told(action, session, data, workdir)
            argv, stdin = [*interpreter(script, self.files[hook.script]), script], json.dumps(told).encode() + b"\n"
            command = Command(argv, tree.files, tree.folder, shared, hook.timeout_s, stop, env | told["env"], stdin)
            heard = replace(command, home_files=copies, on_line=listener.keep, on_error_line=listener.count)
            history = None if hook.host else tree.history
            return await sandbox.run(
                permit, replace(heard, history=history, keeps_writes=False, on_placed=self.on_placed)
            )
        finally:
            await asyncio.to_thread(folders.discard, tree.folder)


def _about(site: Site, action: RunHook) -> dict[str, Any]:
    state, event = site.state, action.hook.event
    task = state.tasks[action.task]
    data: dict[str, Any] = {"run_id": state.run_id, "attempt": action.attempt}
    data |= task.spec.model_dump(include={"title", "role", "job", "files"})
    data |= {"status": task.phase} if event == "post_task" else {}
    if not action.attempt:
        return data
    attempt = task.attempts[action.attempt - 1]
    data |= {"agent": attempt.route.agent, "model": attempt.model or attempt.route.model}
    if event == "userPromptSubmitted" and attempt.prepared:
        data["prompt"] = site.blobs.text(attempt.prepared.prompt)
    if event == "sessionEnd" and attempt.exited:
        data["exit_code"] = attempt.exited.exit_code
    if event in ("pre_merge", "post_merge") and attempt.candidate:
        changes = site.workshop.repo.diff(attempt.candidate.onto, action.commit)
        data |= {"base": attempt.candidate.onto, "changed": [change.path for change in changes]}
    if event in ("errorOccurred", "post_task") and attempt.failure:
        why = explain(state, task, attempt, site.blobs, site.rules)
        data |= {"cause": attempt.failure.cause, "error": why.headline}
    return data


async def fire(site: Site, permit: Permit[RunHook]) -> None:
    action, state = permit.action, site.state
    assert state.spec.hook_files
    files = json.loads(await asyncio.to_thread(site.blobs.get, state.spec.hook_files))
    firer = Firer(site.workshop, site.sandbox, site.blobs, site.gateway.redactor, files, recorder(site, permit.seq))
    data = await asyncio.to_thread(_about, site, action)
    with site.brake.attached() as stop:
        outcome = await firer.fire(permit, f"{state.run_id}/{action.task}/{action.attempt}", data, stop)
    await site.journal.record(outcome)
