"""Reads a run's summary, outputs and costs from records that verify."""

from typing import TYPE_CHECKING

from bernstein.engine.control.ownership import is_live
from bernstein.reports.costs import cost_report
from bernstein.reports.outputs import outputs
from bernstein.reports.summary import Summary, last_lines

if TYPE_CHECKING:
    from bernstein.api.evidence.reader import (
        EvidenceReader,  # `run` prints a summary too, and must not pay for loading the verifier
    )

__all__ = ["Summary", "cost_report", "last_lines", "load_summary", "outputs"]


def load_summary(reader: "EvidenceReader", run_id: str) -> Summary:
    """Return the summary of the run with that id, or of the latest run for `latest`."""
    loaded = reader.load(run_id)
    state = loaded.history().state
    live = is_live(reader.store, state.run_id)
    if not live and state.status == "running":
        # The engine may have ended properly since the log was read, so read again before calling it interrupted.
        loaded = reader.load(state.run_id)
        state = loaded.history().state
    return Summary(state, loaded.blobs, live)
