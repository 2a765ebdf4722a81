"""Stopping a run, judging the changes that wait in it, and cleaning up after it."""

import asyncio
import functools
import time
from collections.abc import Callable
from pathlib import Path

from bernstein.admin import cleaning
from bernstein.engine.control import socket as control
from bernstein.engine.control.ownership import is_live, live_runs, run_folder
from bernstein.engine.control.socket import Request
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import Desk
from bernstein.errors import BernsteinError, UsageError
from bernstein.git.repository import Repository
from bernstein.identity import ssh
from bernstein.identity.allowed_signers import People
from bernstein.identity.keyring import origin
from bernstein.lineage import history
from bernstein.log.store import Store
from bernstein.verify.approvals import listed_in

MAX_PATCH_BYTES = 16 * 2**20
_PATIENCE_S = 60


class Steering:
    def __init__(self, folder: Path) -> None:
        self.repo = Repository.open(folder)
        self.store = Store(self.repo.root)

    def run_id(self, run: str) -> str:
        if not self.store.has_log():
            raise UsageError("there has been no run here. Start one with `bernstein run plan.yaml`.")
        return history.find_run(self.store, self.store.own_basis(), run)[0]

    def run_with(self, task: str, run: str | None) -> str:
        """Unless one is named, the latest run in which that task waits for an approval, or else the latest run."""
        latest, log = self.run_id(run or "latest"), self.store.index()
        for run_id in () if run else reversed(log.runs):
            # Only an unfinished run keeps its scratch folder.
            if run_folder(self.store, run_id).is_dir():
                state = history.fold_from(log, run_id).state
                if task in state.tasks and state.tasks[task].judgeable and not state.abandoned:
                    return run_id
        return latest

    def tell(self, run_id: str, request: Request) -> str | None:
        """None if no engine owns the run. One that is starting or ending does not listen, and is waited for."""
        deadline = time.monotonic() + _PATIENCE_S
        while is_live(self.store, run_id):
            if (answer := control.tell_engine(run_folder(self.store, run_id), request)) is not None:
                return answer
            if time.monotonic() > deadline:
                raise BernsteinError(f"the engine of run {run_id} does not answer. End its process with SIGTERM.")
            time.sleep(0.05)
        return None

    def stop(self, run: str | None, *, force: bool, by: str = "") -> list[str]:
        """Returns the runs that were going. It reads no log unless a run is named, so it works when that is damaged."""
        live = live_runs(self.store)
        chosen = live if run is None else [run if run in live else self.run_id(run)]
        return [run_id for run_id in chosen if self.tell(run_id, Request(command="kill" if force else "drain", by=by))]

    def wait(self, runs: list[str], seconds: float) -> list[str]:
        """Returns those that are still going."""
        deadline = time.monotonic() + seconds
        while (going := [run_id for run_id in runs if is_live(self.store, run_id)]) and time.monotonic() < deadline:
            time.sleep(0.05)
        return going

    def statement(self, run_id: str, task: str, patch: str) -> tuple[bytes, People | None]:
        """What an approver of the change that waits signs, and who may."""
        state = history.fold(self.store, self.store.own_basis(), run_id).state
        control.waiting_patch(waiting := control.awaiting(state, task), patch)
        return state.approval_statement(self._log, waiting), listed_in(self.store.blobs.get(state.policy or ""))

    @property
    def _log(self) -> str:
        return origin(self.store.log_id() or "")

    def judge(self, run_id: str, request: Request, key: Path | None = None) -> tuple[str, bool]:
        """The patch's digest, and whether an engine is there to go on."""
        self.store.index(whole=True)  # no verdict joins a log in which an old record was altered
        message, people = self.statement(run_id, request.task, request.patch_sha256)
        if (key or request.signature) and not people:
            raise UsageError(f"run {run_id} has no allowed signers to check a signature by. Approve it unsigned.")
        if people and request.command == "approve" and not request.signature:
            request = request.model_copy(update={"signature": ssh.sign(message, people, key)})
        if (patch := self.tell(run_id, request)) is not None:
            return patch, True
        with control.without_engine(self.store, run_id) as journal:
            return asyncio.run(control.judge(journal, request, self._log, people)), False

    def patch(self, run_id: str, name: str) -> tuple[str | None, str]:
        """The digest and the text of the task's latest change."""
        state = history.fold(self.store, self.store.own_basis(), run_id).state
        for attempt in reversed(state.task_named(name).attempts):
            if (collected := attempt.collected) and collected.commit and collected.files:
                return collected.patch_sha256, self.repo.patch(attempt.route.base, collected.commit, MAX_PATCH_BYTES)
        raise UsageError(f"task {name} has changed nothing so far. `bernstein status` shows where it stands.")

    def clean(self, warn: Callable[[str], None], *, dry_run: bool) -> tuple[list[cleaning.Leftovers], list[str]]:
        """Also returns the containers' names."""
        if not self.store.has_log():
            return [], []
        found = cleaning.leftovers(self.store, self.repo)
        desk = None if dry_run else functools.cache(lambda: Desk(checked_writer(self.store)))
        containers = asyncio.run(cleaning.clean_containers(desk, self.store, found, warn))
        for left in found:
            if desk:
                asyncio.run(cleaning.clean(desk(), self.store, self.repo, left))
        return found, containers
