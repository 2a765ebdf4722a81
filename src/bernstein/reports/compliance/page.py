"""The report as one page that needs nothing else, runs nothing, and prints well."""

import hashlib
import re
import unicodedata
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator
from importlib.resources import files
from itertools import chain, groupby
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup, escape

from bernstein.evidence.records.text import count
from bernstein.reports.compliance.controls import STATUSES
from bernstein.reports.compliance.exceptions import ALWAYS_SHOWN

MAX_TEXT = 500
MAX_ROWS = 200
"""Of the denials, and of each kind of exception. An agent can cause any number. The JSON holds them all."""
_UNFOLDED = 30
_MAX_MARKS = 4
_JOINERS = "\u200c\u200d"

Row = dict[str, Any]


def visible(value: object, limit: int = MAX_TEXT) -> str:
    """Spells out what would hide, reorder or overprint text, and keeps what is left within `limit`."""
    text, shown, marks = str(value), [], 0
    for char in text[: limit + 1]:
        category = unicodedata.category(char)
        marks = marks + 1 if category in ("Mn", "Me") else 0
        hidden = category in ("Cc", "Cf", "Cs", "Zl", "Zp") and char not in _JOINERS
        shown.append(char.encode("unicode_escape").decode() if hidden or marks > _MAX_MARKS else char)
    text = "".join(shown)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _finalize(value: object) -> object:
    return value if isinstance(value, Markup) else visible(value)


def _theirs(value: object, limit: int = MAX_TEXT) -> Markup:
    """Text from the records. It is isolated, so that right-to-left letters cannot move what stands beside it."""
    return Markup("<bdi>{}</bdi>").format(visible(value, limit))


def _ours(text: str) -> Markup:
    """Text from the table of controls, where backticks mark commands."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))  # noqa: S704 - it was escaped first


def _moment(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")


def _folded(timeline: list[Row]) -> Iterator[Row]:
    """A long stretch of tasks' events becomes one row of counts. What happened to a run is never folded."""
    for of_tasks, group in groupby(timeline, key=lambda row: row["task"] is not None or row["event"] == "denied"):
        rows = list(group)
        if of_tasks and len(rows) > _UNFOLDED:
            yield {**rows[0], "last": rows[-1], "counts": Counter(row["event"] for row in rows).most_common()}
        else:
            yield from rows


def _tallies(changes: list[Row]) -> dict[str, list[tuple[Any, int]]]:
    """How many changes each agent, check and approver had a part in."""
    checks = (
        {(check["name"], check["kind"], check["target"]): None for check in change["checks"]} for change in changes
    )
    return {
        "makers": Counter((one["agent"], one["model"], one["model_observed"]) for one in changes).most_common(),
        "checks": Counter(check for passed in checks for check in passed).most_common(),
        "approvers": Counter((it["by"], it["signed"]) for one in changes for it in one["approvals"]).most_common(),
    }


def as_page(report: dict[str, Any]) -> bytes:
    here = files(__package__)
    style = here.joinpath("page.css").read_text(encoding="utf-8")
    pages = Environment(
        autoescape=True, undefined=StrictUndefined, finalize=_finalize, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters |= {"theirs": _theirs, "ours": _ours, "moment": _moment, "count": count, "flat": chain.from_iterable}
    people = [run["started"] for run in report["runs"]] + [it for one in report["changes"] for it in one["approvals"]]
    page = pages.from_string(here.joinpath("page.html").read_text(encoding="utf-8")).render(
        report,
        **_tallies(report["changes"]),
        signers=sorted({(one["by"], one["key"]) for one in people if one["signed"]}),
        folded=list(_folded(report["timeline"])),
        statuses=STATUSES,
        always_shown=ALWAYS_SHOWN,
        max_rows=MAX_ROWS,
        style=Markup(style),  # noqa: S704 - our own file
        style_hash=b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )
    return page.encode()
