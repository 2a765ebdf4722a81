"""`cards`: the signed card of each attempt."""

from typing import Any

import click

from bernstein.api.review import Review
from bernstein.cli import options, verdict
from bernstein.cli.terminal import show_json, show_table
from bernstein.errors import EvidenceError, UsageError
from bernstein.evidence.records.text import count, one_line
from bernstein.lineage.history import load_runs
from bernstein.reports.cards import card_rows
from bernstein.verify.run_rules import RunNotes


@click.group()
def cards() -> None:
    """Show and verify agent cards."""


@cards.command("list")
@options.run_argument
@options.reviewing
@options.as_json
def list_cards(review: Review, run_id: str, as_json: bool) -> None:
    """List the card of each attempt of RUN (default: latest)."""
    rows = [
        {name: row[name] for name in row if name not in ("card", "first_sha256")}
        for row in card_rows(review.load(run_id))
    ]
    if as_json:
        show_json(rows)
        return
    table = [
        [r["sha256"][:12], f"{r['task']}/{r['attempt']}", r["agent"], r["model"], r["role"], r["expires_at"]]
        for r in rows
    ]
    show_table([["CARD", "TASK", "AGENT", "MODEL", "ROLE", "EXPIRES"], *table])


def _named(review: Review, name: str, run_id: str) -> dict[str, Any]:
    found = [row for row in card_rows(review.load(run_id)) if name in (row["task"], f"{row['task']}/{row['attempt']}")]
    if not found and len(name) >= 8:
        found = [
            row
            for row in card_rows(load_runs(review.store, review.basis, None)[0])
            if row["sha256"].startswith(name) or row["first_sha256"].startswith(name)
        ]
    if not found:
        raise UsageError(f'there is no card "{one_line(name)}". Give a digest, TASK or TASK/ATTEMPT from `cards list`.')
    return found[-1]


@cards.command("show")
@click.argument("card")
@click.option("--run", "run_id", default="latest", metavar="RUN", help="The task's run (default: latest).")
@options.reviewing
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def show_card(review: Review, card: str, run_id: str) -> None:
    """Print one signed CARD: a digest, TASK for its last attempt, or TASK/ATTEMPT."""
    show_json(_named(review, card, run_id)["card"])


@cards.command("verify")
@options.run_argument
@options.reviewing
@options.as_json
def verify_cards(review: Review, run_id: str, as_json: bool) -> None:
    """Check each card of RUN (default: latest) against the key of its time and the attempt that it was for."""

    def verify() -> tuple[int, RunNotes, bool]:
        loaded = review.evidence_of(run_id)
        run = RunNotes.of(loaded.history())
        if not (rows := card_rows(loaded)):
            raise EvidenceError(f"run {run.run_id} started no agent, so it has no card.")
        return len(rows), run, run.doubted(loaded.proof.signers)

    number, run, doubted = verdict.attempt(verify, as_json)
    lines = [
        *verdict.unsearched(review.git_problem),
        *["the key that signed them has been revoked for that time."] * doubted,
        f"{count(number, 'card')} of run {run.run_id}.",
        "Each is signed, names its attempt, prompt and base commit, and had not expired when its agent started.",
    ]
    verdict.conclude(3 if doubted or review.git_problem else 0, {"run_id": run.run_id, "cards": number}, lines, as_json)
