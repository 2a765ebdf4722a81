"""Exports a run's lineage in the formats of other tools."""

from dataclasses import dataclass

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.evidence.result import rollback_doubts
from bernstein.errors import UndecidedError
from bernstein.reports import caveats
from bernstein.reports.lineage import lineage_rows


@dataclass(frozen=True)
class LineageExport:
    """A run's landed file changes, encoded in an export format."""

    run_id: str
    data: bytes
    file_count: int


def export_lineage(reader: EvidenceReader, run_id: str, format_name: str) -> LineageExport:
    """Verify a run's lineage, and encode what landed as `csv`, `html`, `in-toto` or `agent-trace`.

    Raises:
        UndecidedError: The run is not sealed, its key has been revoked, or git could not be searched for a rollback.
    """
    from bernstein.reports import attestations, tables  # only an export needs these

    verified = reader.verify_lineage(run_id)
    run = verified.run
    key_history = verified.verified_head.key_history
    notes = caveats.exception_notes(run, key_history)
    if not run.sealed or run.has_revoked_key(key_history):
        raise UndecidedError(f"nothing was exported. {notes[0]}")
    if doubts := rollback_doubts(reader.git_problem):
        raise UndecidedError(f"nothing was exported, since {doubts[0]}")
    rows = lineage_rows(verified.history, everything=False)
    if format_name == "in-toto":
        data = attestations.as_in_toto(verified.history, key_history.private_keys())
    elif format_name == "agent-trace":
        data = attestations.as_agent_trace(verified.history, reader.repo)
    elif format_name == "csv":
        data = tables.as_csv(rows)
    else:
        data = tables.as_html(run.run_id, rows, notes)
    return LineageExport(run.run_id, data, len(rows))
