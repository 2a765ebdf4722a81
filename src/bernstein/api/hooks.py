"""Looking at the hooks, and firing one event's outside any run."""

import asyncio
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bernstein.agents.catalog import built_in
from bernstein.agents.failures import explain_hook
from bernstein.config.fields import Remarks
from bernstein.config.hooks import Wanted, read_hooks
from bernstein.config.job import read_settings_file
from bernstein.config.options import DEFAULT_SANDBOX, Terms, vet_hooks, with_policy, with_sandbox
from bernstein.engine.control.signals import stop_signals
from bernstein.engine.effects.hooks import Firer, interpreter
from bernstein.engine.operator.config import spelled, standing_of
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import Desk
from bernstein.engine.preflight import host
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.facts import hook_facts
from bernstein.evidence.records.actions import RunHook
from bernstein.evidence.records.events import HookFinished
from bernstein.evidence.records.hooks import FIRING, SILENT, VETOING, Hook
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.git import folders
from bernstein.git.repository import Repository
from bernstein.git.work_trees import Workshop
from bernstein.log.store import Store
from bernstein.net.redaction import Redactor
from bernstein.sandbox.backends import is_confining
from bernstein.system.programs import find_program

_SAMPLE = {"run_id": "by-hand", "attempt": 1, "title": "A sample task", "role": "backend", "job": "work", "files": []}
_SAMPLE |= {"agent": "sample", "model": None}
_FAILED = {"cause": "agent_exit", "error": "the agent exited with code 1"}


@dataclass(frozen=True)
class Fired:
    script: str
    status: str
    exit_code: int | None
    message: str
    output: str


class Hooking:
    def __init__(self, folder: Path, seed: Path | None, terms: Terms) -> None:
        self._repo, self.remarks = Repository.open(folder), Remarks()
        root = self._repo.root
        self._source = read_settings_file(root, seed, built_in(), Remarks())
        self._hooks = read_hooks(root, self._source.settings.hooks, self.remarks)
        standing, terms = standing_of(root), with_policy(root, self._source, terms)
        trusted = standing.trusted.get(spelled(self._source.path)) == self._source.sha256
        self._terms = with_sandbox(terms, self._source.settings.wishes, standing, trusted=trusted)

    def listed(self) -> list[dict[str, Any]]:
        return [
            one.hook.plain() | {"can_veto": one.hook.event in VETOING, "problem": self._problem(one)}
            for one in self._hooks.wanted
        ]

    def _problem(self, one: Wanted) -> str | None:
        if one.obstacle:
            return one.complaint
        words = interpreter(one.hook.script, self._hooks.files[one.hook.script])
        program = (
            words[-1].removeprefix("-S").split()[0] if words[0].endswith("/env") and words[-1] != "-S" else words[0]
        )
        if not (find_program(program) or (not one.hook.host and os.path.isfile(self._repo.root / program))):
            return f"{one.hook.script} needs {one_line(program)}, which was not found. Install it, or mend line 1"
        try:
            vet_hooks(self._repo.root, self._source, [one.hook], self._hooks.digest, self._terms)
        except UsageError as error:
            return str(error)
        return None

    def sample(self, event: str, payload: Mapping[str, Any]) -> dict[str, Any]:
        """What a run would put in `data`, with the payload's keys on top."""
        if event not in FIRING:
            why = f"cannot fire: {SILENT[event]}." if event in SILENT else f"is not known. {suggestion(event, FIRING)}"
            raise UsageError(f'the event "{one_line(event)}" {why}')
        merge = {"base": self._repo.head(), "changed": []}
        own: dict[str, Mapping[str, Any]] = {"pre_merge": merge, "post_merge": merge, "errorOccurred": _FAILED}
        own |= {"post_task": {"status": "done"}, "sessionEnd": {"exit_code": 0}}
        return {**_SAMPLE, **(own | {"userPromptSubmitted": {"prompt": "A sample prompt"}}).get(event, {}), **payload}

    def fire(self, event: str, data: Mapping[str, Any], *, dry: bool) -> list[Fired]:
        """A `dry` firing confines every hook, so it changes nothing and needs no trust."""
        for one in self._hooks.wanted:
            if one.obstacle and one.hook.event == event:
                raise one.node.error(f"{one.complaint}.")
        hooks = [hook for hook in self._hooks.firing if hook.event == event]
        if dry:
            hooks = [hook.model_copy(update={"host": False}) for hook in hooks]
        else:
            vet_hooks(self._repo.root, self._source, hooks, self._hooks.digest, self._terms)
        backend = DEFAULT_SANDBOX if dry and not is_confining(self._terms.backend) else self._terms.backend
        return asyncio.run(self._fire(hooks, data, backend)) if hooks else []

    async def _fire(self, hooks: list[Hook], data: Mapping[str, Any], backend: str) -> list[Fired]:
        repo, store, redactor, fired = self._repo, Store(self._repo.root), Redactor(), []
        spec = RunSpec(name="hooks", tasks=(), shared_dirs=self._source.settings.shared_dirs)
        ground = await host.survey(repo, head := repo.head(), spec, backend, (), self._terms.image)
        desk = Desk(checked_writer(store), rules=self._terms.rules)
        folder = store.make_outside("trials") / f"hooks-{secrets.token_hex(4)}"
        workshop = Workshop(repo, folder, ground.extras, redactor.copied_file)
        firer, blobs = Firer(workshop, ground.sandbox, store.blobs, redactor, self._hooks.files), store.blobs
        stops, interrupted = [asyncio.Event() for _ in hooks], asyncio.Event()

        def interrupt() -> None:
            for event in (interrupted, *stops):
                event.set()

        # A hook on the host has a session of its own, so no signal that ends us would reach it.
        for number in stop_signals():
            asyncio.get_running_loop().add_signal_handler(number, interrupt)
        try:
            for hook, stop in zip(hooks, stops, strict=True):
                action = RunHook(task="", attempt=0, hook=hook, commit=head)
                permit = await desk.permit(action, hook_facts(hook, ground.sandbox.confinement))
                outcome = await firer.fire(permit, "by-hand", data, stop)
                if not isinstance(outcome, HookFinished):
                    outcome = HookFinished(permit=permit.seq, status="error", reason=blobs.put_text("it was stopped"))
                await desk.record(outcome)
                said = explain_hook(action, outcome, blobs)
                fired.append(Fired(hook.script, outcome.status, outcome.exit_code, said, blobs.text(outcome.output)))
                if interrupted.is_set():
                    raise BernsteinError(f"stopped at {hook.script}. No later hook was fired.")
                if action.can_veto and outcome.status != "allowed":
                    break
        finally:
            folders.discard(workshop.folder)
        return fired
