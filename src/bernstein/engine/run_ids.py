"""The names of runs."""

import re
import secrets
from datetime import UTC, datetime

from bernstein.errors import UsageError
from bernstein.log.store import Store

BACKLOG_RUN = "backlog-run"
"""The file that names the latest run of a bare `bernstein`. That run's tickets stay claimed until it is sealed."""


def new_run_id() -> str:
    """Return a name that sorts by the time of the start."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def check_unused(store: Store, run_id: str) -> None:
    """Check that a name which was chosen in advance is well formed, and that no run in the log has it."""
    if not re.fullmatch(r"[0-9]{8}-[0-9]{6}-[0-9a-f]{6}", run_id) or run_id in store.index().named:
        raise UsageError("--run-id: this is taken, or is not a run's name. Leave the flag out.")
