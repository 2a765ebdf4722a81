"""Runs one check on one exact tree, in a fresh sandbox with no network and no credential. Its writes are discarded."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bernstein.config.indexes import index_settings
from bernstein.engine.caches.layers import Caches
from bernstein.engine.checks.junit_reports import read_reports
from bernstein.engine.checks.runner_output import RunnerOutput, TestTally, stops_early
from bernstein.engine.checks.scripts import text_behind
from bernstein.engine.checks.staged import needs_staged_change
from bernstein.engine.environments.cache import InstalledDependencies
from bernstein.engine.project_environment.environment import ProjectEnvironment
from bernstein.evidence.records.actions import RunCheck
from bernstein.evidence.records.environment import Placement
from bernstein.evidence.records.events import Checked, CheckStatus, Voided
from bernstein.evidence.records.paths import covers
from bernstein.evidence.records.spec import Check
from bernstein.gateway.redaction import Redactor
from bernstein.git.command import GitError
from bernstein.git.workspace import folders
from bernstein.git.workspace.work_trees import WorkTree, WorkTrees
from bernstein.log.blobs import Blobs
from bernstein.policy.gate import Permit
from bernstein.sandbox.protocol import Command, LostError, Result, Sandbox, SandboxError
from bernstein.sandbox.toolchains import no_reinstall_env
from bernstein.text.display import escape_path

# Several runners exit 0 when they find nothing to run: unittest before 3.12, go, cargo, node and mocha.
_RAN_NOTHING = re.compile(
    rb"^Ran 0 tests|\bno tests ran in|^=* ?\d+ deselected in|^No tests? (files )?found|^running 0 tests"
    rb"|\[no test files\]|^\S+ tests 0$|^ +0 passing|^=* ?\d+ (tests? collected|warnings?) in",
    re.MULTILINE,
)
_RAN_SOMETHING = re.compile(
    rb"^Ran [1-9]|\b[1-9]\d{0,9} (passed|passing|failed|errors?)\b|^running [1-9]|^ok\s|^\S+ tests [1-9]", re.MULTILINE
)
# A line in a build file turns off Maven's or Gradle's tests. A check that is no suite may well do that on purpose.
_BUILD_RAN_NO_TESTS = re.compile(
    rb"^\[INFO\] (Tests are skipped|No tests to run)|^> Task \S*:test (SKIPPED|NO-SOURCE)", re.MULTILINE
)
_BUILD_RAN_TESTS = re.compile(rb"Tests( run:|: succeeded) [1-9]|^> Task \S*[tT]est$", re.MULTILINE)
_NO_MODULE = re.compile(rb"\A\S*python[0-9.]*: No module named ")
# Without pipefail, `pytest | tee log` would pass whatever the tests did.
SHELL = ("/bin/bash", "-o", "pipefail") if os.path.exists("/bin/bash") else ("/bin/sh",)
WORKFLOW_SHELL = ("/bin/sh",)
"""Workflow commands are written for a plain shell, and are judged by their exit code alone."""
_GO_PROGRESS = re.compile(rb"^(?:=== (?:RUN|PAUSE|CONT|NAME) | *--- PASS: ).*\n", re.MULTILINE)
"""Go's progress lines. They would push the failures out of the output's end, which is all that the next agent sees."""
_WRITES_REPORTS = re.compile(r"\b(?:mvnw?|gradlew?)\b|junit", re.IGNORECASE)
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")


def _check_status(result: Result) -> CheckStatus:
    """Return a check's status from how its command ended and what it printed."""
    output = _COLOUR.sub(b"", result.output)
    if result.ending == "timeout":
        return "timeout"
    if result.exit_code in (126, 127) or (result.exit_code and _NO_MODULE.match(output)):
        return "missing"
    if _RAN_NOTHING.search(output) and not _RAN_SOMETHING.search(output):
        return "no_tests"
    return "passed" if result.exit_code == 0 else "failed"


def _skipped_tests(result: Result, tally: TestTally) -> bool:
    """Return whether Maven or Gradle said that it left out the tests, and nothing shows that any ran."""
    output = _COLOUR.sub(b"", result.output)
    ran = tally.passed or _BUILD_RAN_TESTS.search(output) or _RAN_SOMETHING.search(output)
    return bool(_BUILD_RAN_NO_TESTS.search(output)) and not ran


def _reporting_skips(command: Command, script: str) -> Command:
    """Return the command with what makes its test runner report skipped tests. Go does so only in verbose mode."""
    if not re.search(r"(?:\bgo|\$[({]GO[)}]) test\b", script):
        return command
    return replace(command, env={**command.env, "GOFLAGS": f"{command.env.get('GOFLAGS', '')} -v".strip()})


def check_tree(work_trees: WorkTrees, permit: int) -> WorkTree:
    """Return the work tree for the check with this permit.

    Each check has its own, or a check that rewrites files would change what the next one sees.
    """
    return work_trees.tree(f"@check.{permit}")


@dataclass(frozen=True)
class CheckRunner:
    """Runs checks, and turns their output into a `Checked` event."""

    work_trees: WorkTrees
    sandbox: Sandbox
    blobs: Blobs
    redactor: Redactor
    timeout_s: int
    environment: ProjectEnvironment
    caches: Caches
    on_placed: Callable[[Placement], Awaitable[None]] | None = None
    on_line: Callable[[bytes], None] | None = None

    async def run(
        self, permit: Permit[RunCheck], check: Check, installed: InstalledDependencies, stop: asyncio.Event
    ) -> Checked | Voided:
        """Run the check on the permit's commit, with the `installed` dependencies.

        Return `Voided` if `stop` was set first. The caller records the outcome and removes the `check_tree`.

        Raises:
            ServiceError: A service did not become ready, so the check did not start.
        """
        if not check.runs_command:
            is_met = await asyncio.to_thread(self._meets_file_check, permit.redeem().commit, check)
            return Checked(permit=permit.seq, name=check.name, status="passed" if is_met else "failed")
        tree = check_tree(self.work_trees, permit.seq)
        runner_output = RunnerOutput()

        def on_line(line: bytes) -> None:
            runner_output.add(line)
            if self.on_line:
                self.on_line(line)

        try:
            result = await self._run_command(permit, check, installed, stop, on_line, runner_output.add)
        except (GitError, SandboxError) as error:
            # In a run, the loop records a lost container and has the check tried again.
            if isinstance(error, LostError) and self.on_placed:
                raise
            output = await asyncio.to_thread(self.blobs.put_text, str(error))
            return Checked(permit=permit.seq, name=check.name, status="error", output=output)
        if result.ending == "stopped":
            return Voided(permit=permit.seq)
        return await asyncio.to_thread(self._outcome, permit.seq, check, result, runner_output.tally(), tree)

    async def _run_command(
        self,
        permit: Permit[RunCheck],
        check: Check,
        installed: InstalledDependencies,
        stop: asyncio.Event,
        on_line: Callable[[bytes], None],
        on_error_line: Callable[[bytes], None],
    ) -> Result:
        """Make the check's work tree, and run its command there with the run's caches, variables and services."""
        action = permit.action
        tree = check_tree(self.work_trees, permit.seq)
        read = partial(self.work_trees.repo.read, action.commit)
        script = await asyncio.to_thread(text_behind, check.target, read, self.environment.folder)
        # Offline, Maven and Cargo accept a cached package only if the index that it came from is still configured.
        index_env, index_files = index_settings(lambda *_: False) if self.caches.used else ({}, {})
        on_base = action.purpose in ("base", "base_again")
        async with self.caches.open("check", installed.downloads, on_base=on_base) as caches:
            shared_dirs = await asyncio.to_thread(self._check_out, tree, action, script, installed.folders)
            command = Command(
                argv=[*(WORKFLOW_SHELL if check.kind == "until" else SHELL), "-c", check.target],
                tree=tree.files,
                scratch=tree.folder,
                shared_dirs=shared_dirs,
                timeout_s=self.timeout_s,
                stop=stop,
                env={"CI": "true", **no_reinstall_env(shared_dirs), **index_env},
                home_files=index_files,
                on_line=on_line,
                on_error_line=on_error_line,
                keeps_writes=False,
                history=tree.history,
                on_placed=self.on_placed,
            )
            command = self.environment.variables.apply(_reporting_skips(caches.add_to(command, script), script))
            result = await self.environment.run(self.sandbox, permit, command)
        await caches.keep()
        return result

    def _check_out(
        self, tree: WorkTree, action: RunCheck, script: str, installed: Mapping[str, Path]
    ) -> dict[str, Path]:
        """Make the check's work tree, and return the dependency folders to show in it."""
        checks_a_change = action.purpose not in ("base", "base_again", "tip")
        staged = checks_a_change and needs_staged_change(script)
        objects = self.sandbox.objects_path
        return self.work_trees.check_out(
            tree, action.commit, objects, "Bernstein", installed, staged=staged, shows_hidden=True
        )

    def _outcome(self, permit: int, check: Check, result: Result, tally: TestTally, tree: WorkTree) -> Checked:
        """Judge the finished command, and store its output. A suite that skipped every test has not passed."""
        status = _check_status(result)
        unnamed_failures = status == "failed" and not tally.every_failure()
        if check.kind == "tests" and (unnamed_failures or _WRITES_REPORTS.search(check.target)):
            tally = self._tally_from_reports(tree, tally)
        if check.kind == "until" and (result.ending, result.exit_code) == ("exited", 0):
            status = "passed"
        elif status == "passed" and (tally.all_skipped or (check.kind == "tests" and _skipped_tests(result, tally))):
            status = "no_tests"
        failed_tests = tally.every_failure() if status == "failed" and not stops_early(check.target) else ()
        output = _GO_PROGRESS.sub(b"", result.output)
        return Checked(
            permit=permit,
            name=check.name,
            status=status,
            exit_code=result.exit_code,
            output=self.blobs.put(self.redactor.for_storage(output)) if output else None,
            skipped=tally.skipped,
            failures=tuple(self.redactor.for_storage(name.encode()).decode(errors="replace") for name in failed_tests),
        )

    def _tally_from_reports(self, tree: WorkTree, printed: TestTally) -> TestTally:
        """Return the tally from the JUnit reports that the check wrote, or `printed` if it wrote none."""
        try:
            # Git would block for ever if the check had put a named pipe in place of a file that git reads.
            folders.sanitize(tree.files)
            reported = read_reports(self.work_trees.files_made(tree, "*.xml"))
        except (GitError, OSError):
            return printed
        reported.cut_short = printed.cut_short
        return reported if reported.passed or reported.failed or reported.skipped else printed

    def _meets_file_check(self, commit: str, check: Check) -> bool:
        """Return whether the commit meets a check that runs no command.

        The files are read from git's objects, so that no symbolic link is followed.
        """
        entries = self.work_trees.repo.entries(commit)
        target = escape_path(check.target.encode())
        if check.kind == "file_contains":
            entry = entries.get(target)
            if entry is None or not entry.mode.startswith("100"):
                return False
            return self.work_trees.content.contains(entry.oid, check.text.encode())
        if check.kind == "path_exists":
            return any(path == target or path.startswith(f"{target}/") for path in entries)
        return any(covers(target, path) for path in entries)
