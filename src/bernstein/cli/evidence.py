"""`audit` and `lineage`: what a reviewer runs."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, show_table, tell
from bernstein.errors import EvidenceError, UndecidedError
from bernstein.model.money import MICRO, dollars
from bernstein.model.text import count
from bernstein.reports.lineage import lineage_rows
from bernstein.service import Project
from bernstein.verify.log import RunNotes

T = TypeVar("T")
_STATUS = {0: "verified", 1: "failed", 3: "undecided"}


def _conclude(code: int, fields: dict[str, Any], lines: list[str], as_json: bool) -> NoReturn:
    if as_json:
        show_json({"status": _STATUS[code], "verified": code == 0, **fields})
    else:
        show("\n  ".join([f"{_STATUS[code].upper()}: {lines[0]}", *lines[1:]]))
    sys.exit(code)


def _attempt(verify: Callable[[], T], as_json: bool) -> T:
    try:
        return verify()
    except (EvidenceError, UndecidedError) as error:
        if as_json:
            _conclude(error.exit_code, {"error": str(error)}, [], as_json)
        tell(f"{_STATUS[error.exit_code].upper()}: {error}")
        sys.exit(error.exit_code)


def _exceptions(run: RunNotes) -> list[str]:
    notes = [
        "is not sealed, so more may follow" * (not run.sealed),
        "ran unconfined: its agents could reach the keys that sign this evidence" * run.unconfined,
        f"landed unchecked work: {', '.join(run.unchecked)}" * bool(run.unchecked),
        f"skipped gates: {', '.join(run.skipped_gates)}" * bool(run.skipped_gates),
    ]
    return [f"Note: run {run.run_id} {note}." for note in notes if note]


@click.group()
def audit() -> None:
    """Verify the audit log."""


@audit.command("verify")
@options.public_key
@options.as_json
def verify_log(trust_files: tuple[Path, ...], as_json: bool) -> None:
    """Check every record, card and blob against the signed checkpoint. Writes nothing."""
    found = _attempt(lambda: Project(Path.cwd()).verify_log(trust_files), as_json)
    proof, runs = found.proof, [run for run in found.runs if run.status != "refused"]
    lines = [
        f"{count(proof.checkpoint.size, 'record')} of log {proof.checkpoint.origin}, in {count(len(runs), 'run')}.",
        "They are exactly what the trusted key signed" + (", and every HMAC matches." if found.hmac_checked else "."),
        f"Every effect has an earlier permit and every move is legal. {count(found.cards, 'card')} and "
        f"{count(found.blobs, 'blob')} verify.",
        f"The log agrees with {' and '.join(proof.witnesses)}."
        if proof.witnesses
        else "Not proved: that this is the latest state of the log. An older copy would verify too.",
        *(note for run in runs for note in _exceptions(run)),
    ]
    if proof.unproved:
        lines.insert(0, f"{proof.unproved}: no checkpoint covers the log from here on, so that part proves nothing.")
        lines.append("A writer that was killed leaves this. The operator's next `run`, `resume` or `init` settles it.")
    fields = {
        "log": proof.checkpoint.origin,
        "records": proof.checkpoint.size,
        "hmac_checked": found.hmac_checked,
        "cards": found.cards,
        "blobs": found.blobs,
        "unproved_from": proof.unproved,
        "runs": [asdict(run) for run in runs],
    }
    _conclude(3 if proof.unproved else 0, fields, lines, as_json)


@click.group()
def lineage() -> None:
    """Show and verify who wrote each file."""


@lineage.command("verify")
@options.run_argument
@options.public_key
@click.option("--strict", is_flag=True, help="Fail if a file has changed since the run.")
@options.as_json
def verify_lineage(run_id: str, trust_files: tuple[Path, ...], strict: bool, as_json: bool) -> None:
    """Check the lineage of RUN against the log and against git. Writes nothing."""
    found = _attempt(lambda: Project(Path.cwd()).verify_lineage(run_id, trust_files), as_json)
    run, changed = found.run, found.changed_since
    lines = [
        f"run {run.run_id} ({run.status}): {count(found.files, 'file change')} in {count(found.commits, 'commit')}.",
        "Every record matches git, and every change in those commits has a record.",
        f"The same holds for {count(found.snapshots, 'snapshot')} of what the attempts left.",
        *_exceptions(run),
    ]
    if found.absent_snapshots:
        fetch = "git fetch origin 'refs/bernstein/*:refs/bernstein/*'"
        lines.append(
            f"Not checked: {count(found.absent_snapshots, 'snapshot')} that this copy lacks. Get them with: {fetch}"
        )
    if changed:
        lines += [f"Changed since the run, in {found.compared_with}:", *(f"  {path}" for path in changed)]
    if strict and changed:
        lines.insert(0, f"--strict: {count(len(changed), 'file')} changed since the run.")
    fields = {
        "run_id": run.run_id,
        "run": asdict(run),
        "commits": found.commits,
        "files": found.files,
        "snapshots": found.snapshots,
        "absent_snapshots": found.absent_snapshots,
        "changed_since": list(changed),
    }
    _conclude(1 if strict and changed else 0 if run.sealed else 3, fields, lines, as_json)


@lineage.command("show")
@options.run_argument
@click.option("--all", "everything", is_flag=True, help="Also list the files of attempts that did not land.")
@options.public_key
@options.as_json
def show_lineage(run_id: str, everything: bool, trust_files: tuple[Path, ...], as_json: bool) -> None:
    """List each file that RUN changed, with its task, agent, model, prompt and cost."""
    rows = lineage_rows(Project(Path.cwd()).history(run_id, trust_files), everything=everything)
    if as_json:
        show_json(rows)
        return
    table: list[list[object]] = [["CHANGE", "COMMIT", "TASK", "AGENT", "MODEL", "PROMPT", "ATTEMPT'S COST", "PATH"]]
    for row in rows:
        cost = dollars(None if row["cost_usd"] is None else round(row["cost_usd"] * MICRO))
        table.append(
            [
                row["change"] + " (not landed)" * (not row["landed"]),
                row["commit"][:10],
                f"{row['task']}/{row['attempt']}",
                row["agent"],
                row["model"] or "unknown",
                row["prompt_sha256"][:12],
                cost + " (reported)" * (row["usage_source"] == "reported"),
                row["path"],
            ]
        )
    if rows:
        show_table(table)
    else:
        show("The run landed no file." + " With --all, the attempts that failed are listed." * (not everything))
