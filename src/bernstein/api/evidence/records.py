"""Searches the verified log's records, and exports them for a SIEM."""

from pathlib import Path
from typing import IO

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.evidence.records.record import Record
from bernstein.reports import siem
from bernstein.reports.query import Query, search
from bernstein.reports.records import gist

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


def export_for_siem(reader: EvidenceReader, destination: Path | IO[bytes], after_seq: int) -> siem.ExportResult:
    """Write a JSON line for each record after `after_seq`. A file is appended to, going on from its last event."""
    if isinstance(destination, Path):
        return siem.append(reader.store, reader.trust_root, destination, after_seq)
    return siem.export(reader.store, reader.trust_root, destination, after_seq)
