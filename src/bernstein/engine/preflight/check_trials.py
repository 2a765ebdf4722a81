"""Tries checks on a commit outside any run. They are the repository's code, so each takes a permit and a sandbox."""

import asyncio
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from bernstein.engine.checks.runner import CheckRunner, check_tree
from bernstein.engine.environments.cache import InstalledDependencies
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.preflight.credentials import redactor_for
from bernstein.engine.preflight.host import HostResources
from bernstein.engine.preflight.untracked import UntrackedSecrets
from bernstein.engine.project_environment.errors import ServiceError
from bernstein.evidence.records.actions import RunCheck
from bernstein.evidence.records.events import Checked, CheckStatus, Voided
from bernstein.evidence.records.spec import Check, RunSpec
from bernstein.git.workspace import folders
from bernstein.git.workspace.sandbox_history import RunStart
from bernstein.git.workspace.work_trees import WorkTrees
from bernstein.log.store import Store

if TYPE_CHECKING:
    from bernstein.engine.preflight.start_failures import StartFailure

MAX_AT_ONCE = 4
FIRST_BUILD_S = 600
"""How long a run's agents may wait for the build caches to be filled."""
SERVICES_CHECK = Check(name="services", kind="command", target="true")
"""The trial that shows whether the services become ready. In any other trial, the check starts even if they do not."""

# The first line that shows a test to have begun, as cargo, go, Maven, Gradle, TAP and jest print it.
_FIRST_TEST = re.compile(
    rb"running [1-9]\d* tests?$|=== RUN |ok  \t(?!.*\[no tests to run\])|(\[INFO\] )?Running [\w.$]+$|> Task \S*:test$"
    rb"| *(ok \d+ - |PASS )"
)


@dataclass(frozen=True)
class TrialRequest:
    """One check to try, with its time limit."""

    check: Check
    limit_s: int
    only_start: bool = False
    """Whether to end the check as soon as a test has begun. pytest then only collects its tests."""
    builds: bool = False
    """Whether the trial is to fill the build caches. Go then builds every package's tests, and runs none."""


@dataclass(frozen=True)
class TrialResult:
    """What came of trying one check."""

    check: Check
    status: CheckStatus
    """`timeout` also stands for a check that was ended once it had started."""
    output: str
    failure: "StartFailure | None"
    """Why the check could not start, if it could not."""
    is_empty: bool = False
    """Whether the check has no tests at all, not even skipped ones."""


class CheckTrials:
    """Tries checks on one commit, each in a work tree and a sandbox of its own."""

    def __init__(
        self,
        open_operator_gate: Callable[[], OperatorGate],
        host: HostResources,
        spec: RunSpec,
        start: RunStart,
        *,
        decrypts: bool,
    ) -> None:
        """The operator gate is opened only once a check is tried, because opening it writes to the log's folder."""
        self._open_operator_gate = open_operator_gate
        self._host = host
        self._spec = spec
        self._start = start
        self._decrypts = decrypts
        self._commit = start.base
        self.tree = host.tree
        """The files of the commit that the checks are tried on."""
        self.project_folder = spec.project_folder
        self._redactor = redactor_for(spec)
        # Unconfined checks share the machine's ports and temporary files.
        self._at_once = min(spec.max_checks, MAX_AT_ONCE) if host.sandbox.confinement.is_complete else 1

    @cached_property
    def _operator_gate(self) -> OperatorGate:
        return self._open_operator_gate()

    async def fill_build_caches(self, checks: Sequence[Check], warn: Callable[[str], None]) -> None:
        """Let each suite that has never built the base do so, or else every agent would compile everything itself."""
        suites = [check for check in checks if check.kind == "tests"]
        if not (suites and self._host.caches.used and self._host.sandbox.capabilities.mounts_tree):
            return
        if cold := [check for check in suites if await asyncio.to_thread(self._host.caches.is_cold, check.target)]:
            warn("the build cache is not filled yet, so the tests are built once before any agent starts")
            limit_s = min(FIRST_BUILD_S, self._spec.check_timeout_s)
            await self.run([TrialRequest(check, limit_s, only_start=True, builds=True) for check in cold])
            for check in cold:
                await asyncio.to_thread(self._host.caches.mark_warm, check.target)

    async def service_problem(self, installed: InstalledDependencies | None = None) -> str | None:
        """Start the services in one sandbox, and return what went wrong, if anything did."""
        if not self._host.environment.services:
            return None
        try:
            [trial] = await self.run([TrialRequest(SERVICES_CHECK, self._spec.check_timeout_s)], installed)
        except ServiceError as error:
            redacted = await asyncio.to_thread(self._redactor.for_storage, str(error).encode(errors="replace"))
            return redacted.decode(errors="replace")
        return None if trial.status == "passed" else f"the services could not be tried.\n{trial.output}"

    async def run(
        self, requests: Sequence[TrialRequest], installed: InstalledDependencies | None = None
    ) -> list[TrialResult]:
        """Try the checks, several at once. `installed` is what a set-up step made."""
        if not requests:
            return []
        repo = self._host.repo
        slots = asyncio.Semaphore(self._at_once)
        folder = Store(repo.root).make_external_folder("trials") / secrets.token_hex(4)

        async def try_when_free(request: TrialRequest) -> TrialResult:
            async with slots:
                return await self._try(work_trees, request, installed or InstalledDependencies())

        tasks: list[asyncio.Task[TrialResult]] = []
        try:
            untracked = UntrackedSecrets(repo, self._commit, self._redactor)
            untracked.learn_shown(self._spec, self._host.untracked_files, self._host.tracked)
            untracked.learn(self._host.environment.variables.from_operator)
            work_trees = WorkTrees(repo, folder, self._host.untracked_files, untracked.copied_file, self._start)
            if self._decrypts:
                work_trees.content.on_decrypted = self._redactor.decrypted_text.learn
            tasks = [asyncio.create_task(try_when_free(request)) for request in requests]
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await asyncio.to_thread(folders.discard, folder)

    async def _try(self, work_trees: WorkTrees, request: TrialRequest, installed: InstalledDependencies) -> TrialResult:
        check = request.check
        sandbox = self._host.sandbox
        blobs = self._operator_gate.writer.blobs
        stop = asyncio.Event()

        def stop_at_first_test(line: bytes) -> None:
            if request.only_start and _FIRST_TEST.match(line):
                stop.set()

        command = check.target
        if request.only_start:
            command = f'export PYTEST_ADDOPTS="${{PYTEST_ADDOPTS-}} --collect-only"\n{command}'
        if request.builds:
            command = f'export GOFLAGS="${{GOFLAGS-}} -run=^$"\n{command}'
        environment = replace(self._host.environment, requires_services=check is SERVICES_CHECK)
        check_runner = CheckRunner(
            work_trees,
            sandbox,
            blobs,
            self._redactor,
            request.limit_s,
            environment,
            self._host.caches,
            on_line=stop_at_first_test,
        )
        action = RunCheck(purpose="base", name=check.name, commit=self._commit)
        permit = await self._operator_gate.permit(
            action, {"check": check.name, "confined": sandbox.confinement.is_complete}
        )
        result: Checked | Voided = Voided(permit=permit.seq)
        try:
            result = await check_runner.run(permit, check.model_copy(update={"target": command}), installed, stop)
        finally:
            await self._operator_gate.record(result)
        await asyncio.to_thread(folders.discard, check_tree(work_trees, permit.seq).folder)
        if isinstance(result, Voided):
            return TrialResult(check, "timeout", "", None)
        output = blobs.text(result.output)
        failure = None
        if result.status != "passed":
            from bernstein.engine.preflight.start_failures import start_failure  # its many patterns are slow to compile

            failure = await asyncio.to_thread(
                start_failure, result.status, output, lambda: self.tree, in_image=sandbox.capabilities.runs_image
            )
        if failure is None and result.status != "timeout":
            await asyncio.to_thread(self._host.caches.mark_warm, check.target)
        # Collecting runs no test, and does not show whether a module skips itself.
        only_collected = request.only_start and re.search(r"\btests? collected\b|\bwarnings? in\b", output)
        is_empty = result.status == "no_tests" and not (result.skipped or only_collected)
        return TrialResult(check, result.status, output, failure, is_empty)
