"""Prepares a session: a run of one task, whose agent works with a person on a terminal."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bernstein.agents.failures import explain
from bernstein.api.project import Project
from bernstein.api.runs.queries import last_lines
from bernstein.config.job import Job, SessionWork
from bernstein.config.options import RunOptions
from bernstein.config.run_request import RunRequest
from bernstein.crypto.canonical import sha256
from bernstein.engine.control.ownership import run_folder, run_folders
from bernstein.engine.interactive.folders import WORK_TREE_LINK, uncollected_folder
from bernstein.engine.interactive.person import NextStep
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.spec import SESSION_TASK_ID, Session
from bernstein.evidence.state import RunState
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.landing.own_edits import commit_edits
from bernstein.git.repository import Repository
from bernstein.reports.summary import Summary

__all__ = ["NextStep", "has_collected", "latest_patch", "read_session", "verdict", "work_trees"]

SESSION_LIFETIME_S = 30 * 24 * 3600
"""How long an agent may stay open. Its card and its token must have some end."""
MAX_SHOWN_PATCH_BYTES = 40_000


def read_session(
    project: Project, request: RunRequest, args: Sequence[str], *, title: str, with_edits: bool
) -> tuple[Job, RunOptions]:
    """Return the job for a session, and its options. `args` go to the agent.

    Raises:
        UsageError: The settings or the request is invalid, or the edits cannot be committed.
    """
    job, options = project.read(SessionWork(title), request)
    edits = commit_edits(UserConfig.read(Repository.open(project.store.root))) if with_edits else None
    warnings = list(job.warnings)
    if job.spec.constraints or job.spec.context_files:
        warnings.append("a session has no task prompt, so its agent is not given `constraints` or `context_files`")
    arguments = json.dumps(list(args)).encode()
    session = Session(args=sha256(arguments), from_edits=edits is not None)
    job = job.with_spec(session=session, task_timeout_s=SESSION_LIFETIME_S)
    return replace(job, texts=(*job.texts, arguments), base=edits, warnings=warnings), options


def has_collected(record: Record, state: RunState) -> bool:
    """Return whether this record says that the files are collected of an agent which the person has left."""
    if not isinstance(record.event, ev.Collected):
        return False
    failure = state.tasks[SESSION_TASK_ID].last_attempt.failure
    return failure is None or failure.cause != "interrupted"


def latest_patch(project: Project, state: RunState) -> str:
    """Return the start of the latest attempt's change, which includes the work of the attempts before it."""
    attempt = state.tasks[SESSION_TASK_ID].last_attempt
    if not (attempt.collected and attempt.collected.commit and attempt.collected.files):
        return ""
    repo = Repository.open(project.store.root)
    return repo.patch(attempt.route.base, attempt.collected.commit, MAX_SHOWN_PATCH_BYTES)


def verdict(project: Project, state: RunState) -> str:
    """Say which checks the session's work passed, or why it cannot land as it is."""
    task = state.tasks[SESSION_TASK_ID]
    attempt = task.last_attempt
    if not attempt.failure:
        passed = ", ".join(attempt.passed_checks)
        return f"The work passed: {passed}." if passed else "No check has verified this work."
    summary = Summary(state, project.store.blobs)
    explanation = explain(state, task, attempt, summary.blobs, summary.rules)
    lines = [f"The work cannot land, because {explanation.headline.rstrip('.')}."]
    lines += [f"| {line}" for line in last_lines(explanation.output)]
    if attempt.collected and not attempt.collected.commit:
        if attempt.failure.cause == "interrupted" and attempt.collected.detail:
            lines += last_lines((summary.blobs.unless_erased(attempt.collected.detail) or b"").decode(errors="replace"))
        folder = uncollected_folder(run_folder(project.store, state.run_id)) / str(attempt.route.attempt)
        lines.append(f"Those files are in {folder}. The agent would go on without them, so copy in what it needs.")
    return "\n".join(lines)


def uncollected_work(project: Project, run_id: str) -> list[Path]:
    """Return the folders that hold the only copy of some of a session's work."""
    return sorted(uncollected_folder(run_folder(project.store, run_id)).glob("*"))


def work_trees(project: Project) -> list[Path]:
    """Return the work tree of each session whose agent is open, or was when it was cut off."""
    links = (folder / WORK_TREE_LINK for folder in sorted(run_folders(project.store)))
    return [link for link in links if link.is_dir()]
