"""Searches the verified log's records, and exports them for a SIEM."""

from pathlib import Path
from typing import IO, TYPE_CHECKING

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.evidence.records.record import Record
from bernstein.reports.query import Query, search
from bernstein.reports.records import gist

if TYPE_CHECKING:
    from bernstein.reports.siem.export import ExportResult

__all__ = ["Query", "export_for_siem", "gist", "search_records"]


def search_records(reader: EvidenceReader, query: Query) -> list[tuple[Record, str | None]]:
    """Return each record that matches the query, with the id of its task.

    Raises:
        UsageError: The query names a run that the log does not hold.
    """
    matches = search(reader.store, reader.trust_root, query)
    if query.run and not matches:
        reader.load(query.run)  # raises if there is no such run
    return matches


def export_for_siem(
    reader: EvidenceReader, format_name: str, destination: Path | IO[bytes], after_seq: int
) -> "ExportResult":
    """Write the events of the records after `after_seq`. A file is appended to, going on from its last event."""
    from bernstein.reports.siem.export import append, export  # a search needs none of the formats

    if isinstance(destination, Path):
        return append(reader.store, reader.trust_root_for_export(), format_name, destination, after_seq)
    return export(reader.store, reader.trust_root_for_export(), format_name, destination, after_seq)
