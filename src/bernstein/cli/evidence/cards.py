"""The `cards` commands, which show and verify the signed card of each attempt."""

import click

from bernstein.api.evidence.cards import find_card, summarise_cards, verify_run_cards
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.cli import options, verdict
from bernstein.cli.terminal import show_json, show_table


@click.group()
def cards() -> None:
    """Show and verify agent cards."""


@cards.command("list")
@options.run_argument
@options.with_evidence_reader
@options.as_json
def list_cards(reader: EvidenceReader, run_id: str, as_json: bool) -> None:
    """List the card of each attempt of RUN (default: latest)."""
    rows = summarise_cards(reader, run_id)
    if as_json:
        show_json(rows)
        return
    table = [
        [
            row["sha256"][:12],
            f"{row['task']}/{row['attempt']}",
            row["agent"],
            row["model"],
            row["role"],
            row["expires_at"],
        ]
        for row in rows
    ]
    show_table([["CARD", "TASK", "AGENT", "MODEL", "ROLE", "EXPIRES"], *table])


@cards.command("show")
@click.argument("card")
@click.option("--run", "run_id", default="latest", metavar="RUN", help="The task's run (default: latest).")
@options.with_evidence_reader
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def show_card(reader: EvidenceReader, card: str, run_id: str) -> None:
    """Print one signed CARD: a digest, TASK for its last attempt, or TASK/ATTEMPT."""
    show_json(find_card(reader, card, run_id))


@cards.command("verify")
@options.run_argument
@options.with_evidence_reader
@options.as_json
def verify_cards(reader: EvidenceReader, run_id: str, as_json: bool) -> None:
    """Check each card of RUN (default: latest) against the key of its time and the attempt that it was for."""
    result = verdict.verify_or_exit(lambda: verify_run_cards(reader, run_id), as_json)
    verdict.exit_with(result, as_json)
