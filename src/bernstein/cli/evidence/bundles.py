"""`verify` and `replay`: one run's evidence, checked as a whole."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bernstein.api.review import Review
from bernstein.cli import options, verdict
from bernstein.cli.setup import wheelhouse
from bernstein.errors import UsageError
from bernstein.evidence.records.text import count
from bernstein.reports import caveats
from bernstein.reports.costs import Total, all_attempts
from bernstein.reports.lineage import lineage_rows


@click.command()
@click.argument("file", metavar="FILE|FOLDER", type=click.Path(path_type=Path))
@options.public_key
@options.allowed_signers
@wheelhouse.signature_options
@wheelhouse.refused("--wal-integrity", "The log is checked by `bernstein audit verify`.")
@wheelhouse.refused("--determinism", "A run's decisions are derived again by `bernstein replay`.")
@wheelhouse.refused("--memory-audit", "Agents keep no memory here. For the log, run `bernstein audit verify`.")
@wheelhouse.refused("--formal", "There is no formal checker. For a run's decisions, run `bernstein replay`.")
@options.as_json
def verify(
    file: Path, trust_files: tuple[Path, ...], allowed_signers: Path | None, as_json: bool, **signatures: Any
) -> None:
    """Check a FILE from `audit export`. It needs no repository, no secret and no network.

    A FOLDER is checked as by `wheelhouse verify`, and --public-key is then the vendor's PEM key.
    """
    if file.is_dir() or (any(signatures.values()) and not file.exists()):
        wheelhouse.judge(file, trust_files, as_json, **signatures)
    if any(signatures.values()):
        raise UsageError(f"{file} is a file, and these flags are for a wheelhouse folder. A bundle takes --public-key.")
    found = verdict.attempt(lambda: Review(Path.cwd(), trust_files).held_to(allowed_signers).bundle(file), as_json)
    run, bundle, state = found.run, found.bundle, found.history.state
    files = lineage_rows(found.history, everything=False)
    tasks = [
        {"id": name, "title": task.spec.title, "status": task.phase, "commit": task.commit}
        | {"checks": list(task.last.passed_checks) if task.commit else []}
        for name, task in state.tasks.items()
    ]
    lines = [
        f"run {run.run_id} ({run.status}) of log {bundle.checkpoint.origin}.",
        f"Its {count(len(bundle.records), 'record')} are whole from start to seal, as the trusted key signed them.",
        *caveats.key_notes(bundle.signers, bundle.anchor),
        f"Every effect has an earlier permit, every move is legal, and every card verifies ({found.cards}).",
        caveats.verdicts_hold(found.decisions),
        f"{count(run.landed, 'task')} landed, with {count(len(files), 'file change')}.",
        *caveats.signature_notes([run], own_list=bool(allowed_signers)),
        f"Cost: {Total.of(all_attempts(state))}.",
        *(
            f"  {task.phase:<10} {(task.commit or ''):10.10} {name}: {task.spec.title}"
            for name, task in state.tasks.items()
        ),
        *[f"Not included: {count(found.withheld, 'blob')} of prompts and output, named by digest."]
        * bool(found.withheld),
        caveats.GIT,
        *caveats.not_proved(own_list=bool(allowed_signers)),
        caveats.REWRITTEN,
        caveats.CLOCK,
        "Not proved: that the log still holds this run, or that its key was not revoked since your trust file.",
        *caveats.exceptions(run, bundle.signers),
    ]
    fields = {
        "log": bundle.checkpoint.origin,
        "run_id": run.run_id,
        "run": asdict(run),
        "records": len(bundle.records),
        "decisions": found.decisions,
        "cards": found.cards,
        "withheld_blobs": found.withheld,
        "tasks": tasks,
        "files": files,
    }
    verdict.conclude(3 if run.doubted(bundle.signers) else 0, fields, lines, as_json)


@click.command()
@options.run_argument
@options.reviewing
@options.as_json
def replay(review: Review, run_id: str, as_json: bool) -> None:
    """Derive every decision of RUN again from its records and its recorded policies. Nothing is run."""
    from bernstein.api.replay import replay

    found = verdict.attempt(lambda: replay(review.evidence_of(run_id)), as_json)
    if (difference := found.difference) is None:
        decisions = count(found.decisions, "decision")
        lines = [f"run {found.run_id}: the facts and verdicts of all {decisions} come out the same."]
        if found.order_left_out:
            lines.append(
                f"Left out: the order of {count(found.order_left_out, 'decision')}, which another scheduler made "
                f"(the run began under Bernstein {found.version}). Each is a legal move."
            )
        else:
            lines.append("The scheduler makes the same decisions again, in the same order.")
        lines += [caveats.GIT, *caveats.not_proved(own_list=False), caveats.REWRITTEN, caveats.CLOCK]
    else:
        lines = [
            f"{difference.where}: the first difference is in the {difference.what} of record {difference.seq}.",
            f"recorded: {json.dumps(difference.recorded)}",
            f"derived:  {json.dumps(difference.derived)}",
        ]
    if not (found.sealed or difference):
        lines.insert(0, "the run is not sealed, so more decisions may follow.")
    if found.key_revoked:
        lines.insert(0, "the run was recorded under a key that has been revoked for that time, so it is not proved.")
    unsearched = verdict.unsearched(review.git_problem)
    if difference:
        verdict.conclude(1, asdict(found), [*lines, *unsearched], as_json)
    undecided = unsearched or found.key_revoked or not found.sealed
    verdict.conclude(3 if undecided else 0, asdict(found), [*unsearched, *lines], as_json)
