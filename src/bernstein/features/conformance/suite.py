"""Finds the agent, and runs the cases on it side by side."""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bernstein.agents.catalog import built_in
from bernstein.config.fields import Remarks
from bernstein.config.job import read_settings_file
from bernstein.engine.operator.config import standing_of
from bernstein.engine.preflight.agent_choice import own_agents, resolved
from bernstein.engine.preflight.credentials import redactor_for
from bernstein.engine.preflight.host import guard
from bernstein.engine.preflight.untracked import vet_settings
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.features.conformance.cases import CASES, FIRST, Findings, Result
from bernstein.features.conformance.hints import read_hints, shipped_hints
from bernstein.features.conformance.trial import MODEL, Subject
from bernstein.git.repository import Repository, find_root
from bernstein.git.untracked_files import Extras
from bernstein.system.programs import host_path

# What finds programs. No key, proxy or setting of the user's goes along.
_KEPT = ("HOME", "TMPDIR", "PYTHONPATH", "PYENV_VERSION", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "JAVA_HOME")


def find_subject(
    folder: Path, name: str, hints: Path | None, model: str | None, mounts: Sequence[str], timeout_s: int
) -> Subject:
    try:
        root = find_root(folder)
    except UsageError:
        root = folder
    source = read_settings_file(root, None, built_in(), Remarks())
    settings = source.settings
    if name not in settings.agents:
        raise UsageError(f'agent "{one_line(name)}" is not known. {suggestion(name, settings.agents)}')
    usable, barred = own_agents(root, source)
    if name in barred:
        raise UsageError(f'agent "{name}" reads a file or a variable of yours. Read it, then: bernstein trust')
    manifest = resolved(name, usable, shutil.which, settings.guards)
    if manifest.provider is None:
        raise UsageError(
            f'agent "{name}" has no `provider`, so the scripted model cannot stand in for its own and no case applies. '
            "If it can take a base URL, add `provider: openai`, anthropic or gemini."
        )
    shown = [*map(os.path.abspath, mounts)]
    if standing_of(root).trusts(source):
        shown += [os.path.normpath(root / os.path.expanduser(mount)) for mount in settings.wishes.mounts]
    subject = Subject(
        name=name,
        # The scripted model stands in for whatever would be paid, and a check of the work is no part of the agent.
        manifest=manifest.model_copy(update={"login": None, "own_key": None, "server": None, "base": "", "check": ""}),
        hints=read_hints(hints) if hints else shipped_hints(manifest.base or name),
        model=model or (MODEL if (manifest.model_args or manifest.needs_model) and not manifest.models else None),
        mounts=tuple(dict.fromkeys(shown)),
        timeout_s=timeout_s,
    )
    if {name, manifest.base} & usable.keys():
        repo = Repository.open(root)
        tracked = {*repo.entries(repo.head()), *repo.indexed()}
        vet_settings(root, tracked, source)
        extras = Extras.find(repo, tracked, settings.shared_dirs, settings.copy_files)
        # A trial has none of the user's keys, and so could not take them out.
        keys = redactor_for(RunSpec(name=name, tasks=(), agents={name: manifest}))
        copied = [file for file in extras.copy_files if keys.without_keys(data := (root / file).read_bytes()) == data]
        own = {"repository": str(repo.root), "shared_dirs": extras.shared_dirs, "copy_files": tuple(copied)}
        subject = subject.model_copy(update=own)
    # A trial has a state folder of its own, and so cannot tell where the user's keys are.
    guard(root, [*subject.mounts, *subject.shared_dirs, *subject.copy_files])
    return subject


def _apart(case: str, subject: Subject, folder: Path, seconds_to_call: float = 0) -> Findings:
    done = subprocess.run(
        [sys.executable, "-P", "-m", "bernstein.features.conformance", case, str(folder / case), str(seconds_to_call)],
        input=subject.model_dump_json().encode(),
        env={name: os.environ[name] for name in _KEPT if name in os.environ}
        # A trial would take a folder of the user's repository for a toolchain, and show wherever it leads.
        | {"PATH": host_path()}
        | {"PYTHONUTF8": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"},
        capture_output=True,
        check=False,
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip() or f"the case {case} was interrupted."
        raise (UsageError if done.returncode == UsageError.exit_code else BernsteinError)(said)
    return Findings.model_validate_json(done.stdout)


def run_cases(subject: Subject, wanted: Collection[str], folder: Path, jobs: int) -> Generator[Result, None, None]:
    """In the order of `CASES`. With none wanted, all are."""
    rest = [case for case in CASES if case in (wanted or CASES) and case not in FIRST]
    seconds_to_call = 0.0
    if len(rest) != len(set(wanted)) or not wanted:
        first = _apart(FIRST[0], subject, folder)
        yield from (result for result in first.results if result.case in (wanted or CASES))
        if first.seconds_to_call is None:
            yield from (Result(case=case, status="failed", detail="not tried: it calls no model") for case in rest)
            return
        seconds_to_call = first.seconds_to_call
    pool = ThreadPoolExecutor(jobs)
    try:
        for findings in pool.map(lambda case: _apart(case, subject, folder, seconds_to_call), rest):
            yield from findings.results
    finally:
        pool.shutdown(cancel_futures=True)
