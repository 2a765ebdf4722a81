"""Finds the agent under test, and runs the conformance cases on it in parallel."""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bernstein.agents.catalog import built_in
from bernstein.config.job import read_settings_file
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.engine.operator.config import read_operator_config
from bernstein.engine.preflight.agent_choice import own_agents, resolve_manifest
from bernstein.engine.preflight.credentials import redactor_for
from bernstein.engine.preflight.host import refuse_secret_paths
from bernstein.engine.preflight.untracked import untracked_in_settings
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.spec import RunSpec
from bernstein.features.conformance.cases import CASES, FIRST, CaseReport, CaseResult
from bernstein.features.conformance.hints import read_hints, shipped_hints
from bernstein.features.conformance.trial import MODEL, AgentUnderTest
from bernstein.git.repository import Repository, find_root
from bernstein.git.workspace.untracked_files import UntrackedFiles
from bernstein.system.programs import host_path
from bernstein.text.display import one_line, suggestion

# A case inherits only the variables that locate programs, and none of the user's keys, proxies or settings.
_INHERITED_VARIABLES = ("HOME", "TMPDIR", "PYTHONPATH", "PYENV_VERSION", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "JAVA_HOME")


def find_subject(
    folder: Path, name: str, hints: Path | None, model: str | None, mounts: Sequence[str], timeout_s: int
) -> AgentUnderTest:
    """Return the agent called `name` with everything that a trial needs, without any of the user's credentials.

    Raises:
        UsageError: The agent is unknown, is not trusted yet, or cannot be pointed at the scripted model.
    """
    try:
        root = find_root(folder)
    except UsageError:
        root = folder
    source = read_settings_file(folder, None, built_in(), Diagnostics())
    settings = source.settings
    if name not in settings.agents:
        raise UsageError(f'agent "{one_line(name)}" is not known. {suggestion(name, settings.agents)}')
    usable, untrusted = own_agents(root, source)
    if name in untrusted:
        raise UsageError(f'agent "{name}" reads a file or a variable of yours. Read it, then: bernstein trust')
    manifest = resolve_manifest(name, usable, shutil.which, settings.policy_options)
    if manifest.provider is None:
        raise UsageError(
            f'agent "{name}" has no `provider`, so the scripted model cannot stand in for its own and no case applies. '
            "If it can take a base URL, add `provider: openai`, anthropic or gemini."
        )
    all_mounts = [*map(os.path.abspath, mounts)]
    if read_operator_config(root).trusts(source):
        all_mounts += [os.path.normpath(root / os.path.expanduser(mount)) for mount in settings.privileged.mounts]
    subject = AgentUnderTest(
        name=name,
        # The scripted model replaces any paid login or key, and the agent's own check of the work is not under test.
        manifest=manifest.model_copy(update={"login": None, "own_key": None, "server": None, "base": "", "check": ""}),
        hints=read_hints(hints) if hints else shipped_hints(manifest.base or name),
        model=model or (MODEL if (manifest.model_args or manifest.needs_model) and not manifest.models else None),
        mounts=tuple(dict.fromkeys(all_mounts)),
        timeout_s=timeout_s,
    )
    if {name, manifest.base} & usable.keys():
        repo = Repository.open(root)
        tracked = {*repo.entries(repo.head()), *repo.indexed()}
        untracked_in_settings(root, tracked, source)
        extras = UntrackedFiles.find(repo, tracked, settings.shared_dirs, settings.copy_files)
        # Leave out files that hold a key. A trial does not know the user's keys, so it could not redact them.
        redactor = redactor_for(RunSpec(name=name, tasks=(), agents={name: manifest}))
        contents = ((file, (root / file).read_bytes()) for file in extras.copy_files)
        copied = [file for file, data in contents if redactor.without_keys(data) == data]
        repository_fields = {
            "repository": str(repo.root),
            "shared_dirs": extras.shared_dirs,
            "copy_files": tuple(copied),
        }
        subject = subject.model_copy(update=repository_fields)
    # Check the mounts here, because a trial has its own state folder and cannot tell where the user's keys are.
    refuse_secret_paths(root, [*subject.mounts, *subject.shared_dirs, *subject.copy_files])
    return subject


def _run_in_subprocess(case: str, subject: AgentUnderTest, folder: Path, seconds_to_call: float = 0) -> CaseReport:
    """Run one case in a process of its own, since a trial sets environment variables and handles signals."""
    process = subprocess.run(
        [sys.executable, "-P", "-m", "bernstein.features.conformance", case, str(folder / case), str(seconds_to_call)],
        input=subject.model_dump_json().encode(),
        env={name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        # Drop PATH entries inside the user's repository. A trial would mount them as toolchains, following links.
        | {"PATH": host_path()}
        | {"PYTHONUTF8": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"},
        capture_output=True,
        check=False,
    )
    if process.returncode:
        message = process.stderr.decode(errors="replace").strip() or f"the case {case} was interrupted."
        if process.returncode == UsageError.exit_code:
            raise UsageError(message)
        raise BernsteinError(message)
    return CaseReport.model_validate_json(process.stdout)


def run_cases(
    subject: AgentUnderTest, requested: Collection[str], folder: Path, jobs: int
) -> Generator[CaseResult, None, None]:
    """Yield the result of each requested case, in the order of `CASES`. If none is requested, all are run."""
    selected = requested or CASES
    other_cases = [case for case in CASES if case in selected and case not in FIRST]
    seconds_to_call = 0.0
    if any(case in selected for case in FIRST):
        first = _run_in_subprocess(FIRST[0], subject, folder)
        yield from (result for result in first.results if result.case in selected)
        if first.seconds_to_call is None:
            yield from (
                CaseResult(case=case, status="failed", detail="not tried: it calls no model") for case in other_cases
            )
            return
        seconds_to_call = first.seconds_to_call
    pool = ThreadPoolExecutor(jobs)
    try:
        for findings in pool.map(lambda case: _run_in_subprocess(case, subject, folder, seconds_to_call), other_cases):
            yield from findings.results
    finally:
        pool.shutdown(cancel_futures=True)
