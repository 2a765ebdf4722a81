"""The `hooks` commands: listing the hooks, and firing one event's hooks outside any run."""

import asyncio
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bernstein.agents.catalog import built_in
from bernstein.agents.failures import explain_hook
from bernstein.config.admission import check_host_hooks
from bernstein.config.hooks import read_hooks
from bernstein.config.job import read_settings_file
from bernstein.config.options import DEFAULT_SANDBOX, RunOptions, resolve_options
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.run_request import RunRequest
from bernstein.config.sections.hooks import RequestedHook
from bernstein.engine.control.signals import stop_signals
from bernstein.engine.effects.hooks import HookRunner, interpreter
from bernstein.engine.operator.config import read_operator_config
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.preflight.host import inspect_host
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.facts import hook_facts
from bernstein.evidence.records.actions import RunHook
from bernstein.evidence.records.events import HookFinished
from bernstein.evidence.records.hooks import SUPPORTED_EVENTS, UNSUPPORTED_EVENTS, VETO_EVENTS, Hook
from bernstein.evidence.records.spec import RunSpec
from bernstein.gateway.redaction import Redactor
from bernstein.git.repository import Repository
from bernstein.git.workspace import folders
from bernstein.git.workspace.work_trees import WorkTrees
from bernstein.log.store import Store
from bernstein.sandbox.backends import is_confining
from bernstein.system.programs import find_program
from bernstein.text.display import one_line, suggestion

__all__ = ["HookResult", "ProjectHooks", "RunRequest"]

_SAMPLE_DATA: Mapping[str, Any] = {
    "run_id": "by-hand",
    "attempt": 1,
    "title": "A sample task",
    "role": "backend",
    "job": "work",
    "files": [],
    "agent": "sample",
    "model": None,
}


@dataclass(frozen=True)
class HookResult:
    """How one hook ended, as `hooks run --json` prints it."""

    script: str
    status: str
    exit_code: int | None
    message: str
    output: str


class ProjectHooks:
    """The hooks of one repository, under the options that a run there would have."""

    def __init__(self, folder: Path, request: RunRequest) -> None:
        self._repo = Repository.open(folder)
        root = self._repo.root
        self.diagnostics = Diagnostics()
        """What is worth knowing about the hooks' files."""
        self._source = read_settings_file(folder, request.seed, built_in(), Diagnostics())
        self._hooks = read_hooks(root, self._source.settings.hooks, self.diagnostics, self._source.project_folder)
        self._operator_config = read_operator_config(root)
        self._options = resolve_options(request, root, self._source, self._operator_config)

    def list_hooks(self) -> list[dict[str, Any]]:
        """Return each hook, with whether it can veto and with the problem that would keep it from running."""
        return [
            entry.hook.as_json_data() | {"can_veto": entry.hook.event in VETO_EVENTS, "problem": self._problem(entry)}
            for entry in self._hooks.requested
        ]

    def _problem(self, entry: RequestedHook) -> str | None:
        if entry.why_unsupported:
            return entry.warning
        hook = entry.hook
        words = interpreter(hook.script, self._hooks.files[hook.script])
        program = words[0]
        if program.endswith("/env") and words[-1] != "-S":
            program = words[-1].removeprefix("-S").split()[0]
        is_in_tree = not hook.host and os.path.isfile(self._repo.root / program)
        if not (find_program(program) or is_in_tree):
            return f"{hook.script} needs {one_line(program)}, which was not found. Install it, or fix line 1"
        try:
            self._check_host_hooks([hook])
        except UsageError as error:
            return str(error)
        return None

    def _check_host_hooks(self, hooks: list[Hook]) -> None:
        check_host_hooks(self._source, hooks, self._hooks.digest, self._options, self._operator_config)

    def sample_payload(self, event: str, payload: Mapping[str, Any]) -> dict[str, Any]:
        """Return what a run would put in the event's `data`, with the keys of `payload` on top."""
        if event in UNSUPPORTED_EVENTS:
            raise UsageError(f'the event "{one_line(event)}" cannot fire: {UNSUPPORTED_EVENTS[event]}.')
        if event not in SUPPORTED_EVENTS:
            raise UsageError(f'the event "{one_line(event)}" is not known. {suggestion(event, SUPPORTED_EVENTS)}')
        merge = {"base": self._repo.head(), "changed": []}
        by_event: dict[str, Mapping[str, Any]] = {
            "pre_merge": merge,
            "post_merge": merge,
            "errorOccurred": {"cause": "agent_exit", "error": "the agent exited with code 1"},
            "post_task": {"status": "done"},
            "sessionEnd": {"exit_code": 0},
            "userPromptSubmitted": {"prompt": "A sample prompt"},
        }
        return {**_SAMPLE_DATA, **by_event.get(event, {}), **payload}

    def fire(self, event: str, data: Mapping[str, Any], *, dry: bool) -> list[HookResult]:
        """Run the event's hooks in order. A `dry` firing confines them all, so it needs no trust."""
        for entry in self._hooks.requested:
            if entry.why_unsupported and entry.hook.event == event:
                raise entry.node.error(f"{entry.warning}.")
        hooks = [hook for hook in self._hooks.supported if hook.event == event]
        options = self._options
        if dry:
            hooks = [hook.model_copy(update={"host": False}) for hook in hooks]
            if not is_confining(options.sandbox):
                options = replace(options, sandbox=DEFAULT_SANDBOX)
        else:
            self._check_host_hooks(hooks)
        return asyncio.run(self._fire(hooks, data, options)) if hooks else []

    async def _fire(self, hooks: list[Hook], data: Mapping[str, Any], options: RunOptions) -> list[HookResult]:
        store = Store(self._repo.root)
        blobs = store.blobs
        redactor = Redactor()
        spec = RunSpec(name="hooks", tasks=(), shared_dirs=self._source.settings.shared_dirs)
        host = await inspect_host(self._repo, self._repo.head(), spec, options)
        operator_gate = OperatorGate(checked_writer(store), rules=options.rules)
        folder = store.make_external_folder("trials") / f"hooks-{secrets.token_hex(4)}"
        work_trees = WorkTrees(self._repo, folder, host.untracked_files, redactor.prepare_untracked_file)
        hook_runner = HookRunner(work_trees, host.sandbox, blobs, redactor, self._hooks.files)
        stops = [asyncio.Event() for _ in hooks]
        interrupted = asyncio.Event()

        def interrupt() -> None:
            for event in (interrupted, *stops):
                event.set()

        # A hook on the host has a session of its own, so a signal that ends this process would not reach it.
        for number in stop_signals():
            asyncio.get_running_loop().add_signal_handler(number, interrupt)
        results = []
        try:
            for hook, stop in zip(hooks, stops, strict=True):
                action = RunHook(task="", attempt=0, hook=hook, commit=host.commit)
                permit = await operator_gate.permit(action, hook_facts(hook, host.sandbox.confinement))
                outcome = await hook_runner.run(permit, "by-hand", data, stop)
                if not isinstance(outcome, HookFinished):
                    outcome = HookFinished(permit=permit.seq, status="error", reason=blobs.put_text("it was stopped"))
                await operator_gate.record(outcome)
                message = explain_hook(action, outcome, blobs)
                results.append(
                    HookResult(hook.script, outcome.status, outcome.exit_code, message, blobs.text(outcome.output))
                )
                if interrupted.is_set():
                    raise BernsteinError(f"stopped at {hook.script}. No later hook was fired.")
                if action.can_veto and outcome.status != "allowed":
                    break
        finally:
            folders.discard(work_trees.folder)
        return results
