"""Makes text safe and readable for people, and parses the times that people type.

Every error message passes through here, so this module must stay quick to import. Amounts of money are in `api.money`.
"""

import re
from datetime import UTC, datetime, timedelta

from bernstein.text.display import count, one_line, printable, suggestion, visible

__all__ = ["count", "one_line", "parse_duration", "parse_log_time", "printable", "suggestion", "visible"]


_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> int:
    """Return the seconds in a duration such as `90`, `30m` or `2h`.

    Raises:
        ValueError: The text is not a duration.
    """
    match = re.fullmatch(r"([0-9]{1,6})([smhd]?)", text.strip().lower())
    if match is None:
        raise ValueError("write a length of time such as 90s, 30m or 2h.")
    return int(match[1]) * _SECONDS_PER_UNIT[match[2]]


def parse_log_time(text: str, *, end_of_day: bool = False) -> str:
    """Convert a date, a time or an age such as `2h` to the log's timestamp format.

    A time without an offset is in UTC. With `end_of_day`, a bare date means the first moment after that day.

    Raises:
        ValueError: The text is none of these, or is out of range.
    """
    try:
        if re.fullmatch(r"[0-9]{1,6}[smhd]", text):
            moment = datetime.now(UTC) - timedelta(seconds=parse_duration(text))
        else:
            moment = datetime.fromisoformat(text)
            if end_of_day and len(text) <= len("2026-03-01"):
                moment += timedelta(days=1)
        if moment.tzinfo:
            moment = moment.astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(
            "write a date such as 2026-03-01, a time such as 2026-03-01T14:30Z, or an age such as 2h."
        ) from None
    return moment.replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"
