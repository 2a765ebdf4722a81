"""Stops runs, approves or rejects the changes that wait in them, and cleans up after them."""

import asyncio
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bernstein.admin import cleaning
from bernstein.engine.control import socket as control
from bernstein.engine.control.ownership import is_live, live_runs, run_folder
from bernstein.engine.control.socket import ControlRequest
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.operator.signing import user_name
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.statements import TOOL_APPROVAL
from bernstein.evidence.tool_calls import CallText
from bernstein.git.repository import Repository
from bernstein.identity import ssh
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.identity.keyring import origin
from bernstein.identity.ssh_signature import MAX_SIGNATURE_BYTES
from bernstein.lineage import loading
from bernstein.log.store import Store
from bernstein.system.text import read_text
from bernstein.text.display import short_ref
from bernstein.verify.approvals import recorded_allowed_signers

MAX_PATCH_BYTES = 16 * 2**20
_ENGINE_ANSWER_TIMEOUT_S = 60

_STOP_WAIT_S = 30
_KILL_WAIT_S = 120
_MAX_REASON_CHARS = 2000


@dataclass(frozen=True)
class CleanResult:
    """What `clean` removed, or would remove. Paths inside the repository are relative to its root."""

    paths: list[str]
    branches: list[str]
    containers: list[str]


def read_signature(path: Path) -> str:
    """Return the armoured SSH signature in a file. An empty file gives an invalid signature, and not a missing one."""
    return read_text(path, str(path), 2**20, [])[:MAX_SIGNATURE_BYTES] or "-"


class RunControl:
    """Controls one repository's runs from outside their engines."""

    def __init__(self, folder: Path) -> None:
        self.repo = Repository.open(folder)
        self.store = Store(self.repo.root)

    def run_id(self, run: str) -> str:
        """Return the id of the run that `run` names, which may be `latest`."""
        if not self.store.has_log():
            raise UsageError("there has been no run here. Start one with `bernstein run plan.yaml`.")
        return loading.find_run(self.store, self.store.own_trust_root(), run)[0]

    def run_for_task(self, task: str, run: str | None) -> str:
        """Return the named run, or else the latest in which the task waits for approval, or else the latest run."""
        if run:
            return self.run_id(run)
        latest = self.run_id("latest")
        log = self.store.index()
        for run_id in reversed(log.runs):
            # Only an unfinished run keeps its scratch folder.
            if run_folder(self.store, run_id).is_dir():
                state = loading.load_for_resume_from(log, run_id).state
                found = state.tasks.get(task)
                if found and (found.is_reviewable or found.waiting_call) and not state.abandoned:
                    return run_id
        return latest

    def send_to_engine(self, run_id: str, request: ControlRequest) -> str | None:
        """Send a request to the run's engine and return its answer, or None if no engine owns the run.

        An engine does not listen while it starts or ends, so this waits for it.
        """
        deadline = time.monotonic() + _ENGINE_ANSWER_TIMEOUT_S
        while is_live(self.store, run_id):
            if (answer := control.send_to_engine(run_folder(self.store, run_id), request)) is not None:
                return answer
            if time.monotonic() > deadline:
                raise BernsteinError(f"the engine of run {run_id} does not answer. End its process with SIGTERM.")
            time.sleep(0.05)
        return None

    def stop(self, run: str | None, *, force: bool, by: str = "") -> list[str]:
        """Ask a run, or every live run, to drain or with `force` to end its agents. Return the runs that were going.

        It reads no log unless a run that is not live is named, so it works when the log is damaged.
        """
        live = live_runs(self.store)
        chosen = live
        if run is not None:
            chosen = [run if run in live else self.run_id(run)]
        return [
            run_id
            for run_id in chosen
            if self.send_to_engine(run_id, ControlRequest(command="kill" if force else "drain", by=by))
        ]

    def wait(self, runs: list[str], seconds: float) -> list[str]:
        """Wait up to `seconds` for the runs' engines to end, and return the runs that are still going."""
        deadline = time.monotonic() + seconds
        while (
            still_going := [run_id for run_id in runs if is_live(self.store, run_id)]
        ) and time.monotonic() < deadline:
            time.sleep(0.05)
        return still_going

    def stop_and_wait(self, run: str | None, *, force: bool, timeout_s: float | None) -> tuple[list[str], list[str]]:
        """Stop runs, and return those that were going and those that are still draining.

        With `force` or a timeout, the agents that are left after the wait are ended, so that none is still draining.
        """
        was_going = self.stop(run, force=force)
        still_going = self.wait(was_going, _STOP_WAIT_S if timeout_s is None else timeout_s)
        if force or timeout_s is not None:
            for run_id in still_going:
                self.stop(run_id, force=True)
            if still_going := self.wait(still_going, _KILL_WAIT_S):
                raise BernsteinError(f"run {still_going[0]} has not ended yet. Try again, or end its process.")
        return was_going, still_going

    def approval_statement(self, run_id: str, task: str, patch: str) -> tuple[bytes, AllowedSigners | None]:
        """Return the text that an approver signs for the task's waiting change, and the people who may sign it."""
        state = loading.load_for_resume(self.store, self.store.own_trust_root(), run_id).state
        waiting = control.require_waiting_task(state, task)
        control.waiting_patch(waiting, patch)
        return state.approval_statement(self._log_origin, waiting), recorded_allowed_signers(
            self.store.blobs.get(state.policy or "")
        )

    @property
    def _log_origin(self) -> str:
        return origin(self.store.log_id() or "")

    def review_change(
        self,
        run_id: str,
        task: str,
        decision: Literal["approve", "reject"],
        *,
        patch_sha256: str = "",
        reason: str = "",
        signature: str = "",
        key: Path | None = None,
        via: str = "",
    ) -> tuple[str, bool]:
        """Approve or reject a waiting change as this process's user. Return its digest and whether an engine is alive.

        If the run has allowed signers and no `signature` is given, an approval is signed here with the user's SSH key.
        """
        self.store.index(whole=True)  # no verdict joins a log in which an old record was altered
        request = ControlRequest(
            command=decision,
            task=task,
            patch_sha256=patch_sha256,
            by=user_name(),
            via=via,
            reason=reason[:_MAX_REASON_CHARS],
            signature=signature,
        )
        message, signers = self.approval_statement(run_id, task, patch_sha256)
        if (key or request.signature) and not signers:
            raise UsageError(f"run {run_id} has no allowed signers to check a signature by. Approve it unsigned.")
        if signers and request.command == "approve" and not request.signature:
            request = request.model_copy(update={"signature": ssh.sign(message, signers, key)})
        if (patch := self.send_to_engine(run_id, request)) is not None:
            return patch, True
        if message.startswith(TOOL_APPROVAL):
            raise UsageError(f"the agent that made this tool call has ended. To go on: bernstein resume {run_id}")
        with control.without_engine(self.store, run_id) as journal:
            return asyncio.run(control.record_review(journal, request, self._log_origin, signers)), False

    def patch(self, run_id: str, name: str) -> tuple[str | None, str]:
        """Return the digest and the text of the task's latest change, or of the tool call that it waits on."""
        state = loading.load_for_resume(self.store, self.store.own_trust_root(), run_id).state
        if held := state.task_named(name).waiting_call:
            text = CallText.decode(self.store.blobs.get(held.action.arguments))
            parts = (f"Tool: {held.action.tool}", text.command and f"Command: {text.command}", text.arguments)
            return held.digest, "".join(f"{part}\n" for part in parts if part)
        for attempt in reversed(state.task_named(name).attempts):
            if (collected := attempt.collected) and collected.commit and collected.files:
                return collected.patch_sha256, self.repo.patch(attempt.route.base, collected.commit, MAX_PATCH_BYTES)
        raise UsageError(f"task {name} has changed nothing so far. `bernstein status` shows where it stands.")

    def clean(self, warn: Callable[[str], None], *, dry_run: bool) -> CleanResult:
        """Remove old runs' work trees, merged branches and containers, or with `dry_run` only list them."""
        if not self.store.has_log():
            return CleanResult([], [], [])
        leftovers = cleaning.find_leftovers(self.store, self.repo)
        # The writer is opened only if there turns out to be something to remove.
        open_gate = None if dry_run else functools.cache(lambda: OperatorGate(checked_writer(self.store)))
        containers = asyncio.run(cleaning.clean_containers(open_gate, self.store, leftovers, warn))
        if open_gate:
            for leftover in leftovers:
                asyncio.run(cleaning.clean(open_gate(), self.store, self.repo, leftover))
        root = self.store.root
        paths = [path for leftover in leftovers for path in leftover.paths]
        return CleanResult(
            [str(path.relative_to(root) if path.is_relative_to(root) else path) for path in paths],
            [short_ref(leftover.branch[0]) for leftover in leftovers if leftover.branch],
            containers,
        )
