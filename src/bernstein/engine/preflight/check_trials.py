"""Tries checks on a commit outside any run. They are the repository's code, so each takes a permit and a sandbox."""

import asyncio
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bernstein.config.detect.tree import Tree
from bernstein.engine.checks.runner import Janitor, check_tree
from bernstein.engine.operator.gate import Desk
from bernstein.engine.preflight import decryption
from bernstein.engine.preflight.credentials import redactor_for
from bernstein.engine.preflight.detected_checks import committed_tree
from bernstein.engine.preflight.host import Ground
from bernstein.engine.preflight.start_failures import StartFailure, start_failure
from bernstein.engine.preflight.untracked import UntrackedSecrets
from bernstein.evidence.records.actions import RunCheck
from bernstein.evidence.records.events import Checked, CheckStatus, Voided
from bernstein.evidence.records.spec import Check, RunSpec
from bernstein.git import folders
from bernstein.git.sandbox_history import Start
from bernstein.git.work_trees import Workshop
from bernstein.log.store import Store

MAX_AT_ONCE = 4

_FIRST_TEST = re.compile(
    rb"running [1-9]\d* tests?$|=== RUN |ok  \t|(\[INFO\] )?Running [\w.$]+$|> Task \S*:test$| *(ok \d+ - |PASS )"
)


@dataclass(frozen=True)
class Request:
    check: Check
    limit_s: int
    only_start: bool = False
    """It is ended as soon as a test has begun, and pytest only collects its tests."""


@dataclass(frozen=True)
class Trial:
    check: Check
    status: CheckStatus
    """`timeout` also stands for a check that was ended once it had started."""
    output: str
    failure: StartFailure | None
    is_empty: bool = False
    """It has no tests at all, not even skipped ones."""


class Trials:
    def __init__(
        self, open_desk: Callable[[], Desk], ground: Ground, spec: RunSpec, start: Start, trusted: str | None
    ) -> None:
        """`trusted` is the digest of the settings, if they are pinned."""
        self._decrypts = bool(decryption.private_data(ground.repo.root, trusted))
        self._open_desk, self._ground, self._spec, self._start = open_desk, ground, spec, start
        self._commit, self._redactor = start.base, redactor_for(spec)
        # Unconfined checks share the machine's ports and temporary files.
        self._at_once = min(spec.max_checks, MAX_AT_ONCE) if ground.sandbox.confinement.complete else 1

    @cached_property
    def _desk(self) -> Desk:
        return self._open_desk()

    @cached_property
    def tree(self) -> Tree:
        return committed_tree(self._ground.repo, self._commit)

    async def run(self, requests: Sequence[Request], installed: Mapping[str, Path] | None = None) -> list[Trial]:
        """`installed` are the dependency folders that a set-up step made."""
        if not requests:
            return []
        repo, turns = self._ground.repo, asyncio.Semaphore(self._at_once)
        folder = Store(repo.root).make_outside("trials") / secrets.token_hex(4)

        async def in_turn(request: Request) -> Trial:
            async with turns:
                return await self._try(workshop, request, installed or {})

        tasks: list[asyncio.Task[Trial]] = []
        try:
            untracked = UntrackedSecrets(repo, self._commit, self._redactor)
            untracked.learn_shown(self._spec, self._ground.extras, self._ground.tracked)
            workshop = Workshop(repo, folder, self._ground.extras, untracked.copied_file, self._start)
            if self._decrypts:
                workshop.content.on_decrypted = self._redactor.clear_text.learn
            tasks = [asyncio.create_task(in_turn(request)) for request in requests]
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await asyncio.to_thread(folders.discard, folder)

    async def _try(self, workshop: Workshop, request: Request, installed: Mapping[str, Path]) -> Trial:
        check, sandbox, blobs, stop = request.check, self._ground.sandbox, self._desk.writer.blobs, asyncio.Event()

        def watch(line: bytes) -> None:
            if request.only_start and _FIRST_TEST.match(line):
                stop.set()

        command = check.target
        if request.only_start:
            command = f'export PYTEST_ADDOPTS="${{PYTEST_ADDOPTS-}} --collect-only"\n{command}'
        janitor = Janitor(workshop, sandbox, blobs, self._redactor, request.limit_s, on_line=watch)
        action = RunCheck(purpose="base", name=check.name, commit=self._commit)
        permit = await self._desk.permit(action, {"check": check.name, "confined": sandbox.confinement.complete})
        result: Checked | Voided = Voided(permit=permit.seq)
        try:
            result = await janitor.run(permit, check.model_copy(update={"target": command}), installed, stop)
        finally:
            await self._desk.record(result)
        await asyncio.to_thread(folders.discard, check_tree(workshop, permit.seq).folder)
        if isinstance(result, Voided):
            return Trial(check, "timeout", "", None)
        output = blobs.text(result.output)
        failure = await asyncio.to_thread(start_failure, result.status, output, lambda: self.tree)
        # Collecting runs no test, and does not show whether a module skips itself.
        only_collected = request.only_start and re.search(r"\btests? collected\b|\bwarnings? in\b", output)
        is_empty = result.status == "no_tests" and not (result.skipped or only_collected)
        return Trial(check, result.status, output, failure, is_empty)
