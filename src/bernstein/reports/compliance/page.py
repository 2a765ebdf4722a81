"""Renders the report as one self-contained HTML page that runs no script and prints well."""

import hashlib
import re
import unicodedata
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator
from importlib.resources import files
from itertools import chain, groupby
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup, escape

from bernstein.reports.compliance.controls import STATUSES
from bernstein.reports.compliance.exceptions import ALWAYS_SHOWN
from bernstein.text.display import count

MAX_TEXT = 500
MAX_ROWS = 200
"""The limit for denials and for each kind of exception, since an agent can cause any number. The JSON has them all."""
MAX_COMMITS = 2000
_MAX_UNFOLDED_ROWS = 30
_MAX_COMBINING_MARKS = 4
_JOINERS = "\u200c\u200d"

Row = dict[str, Any]


def visible(value: object, limit: int = MAX_TEXT) -> str:
    """Return the text, cut to `limit`, with escapes for characters that would hide, reorder or overprint other text."""
    text = str(value)
    if text.isascii() and text.isprintable() and len(text) <= limit:
        return text
    shown = []
    combining_marks = 0
    for char in text[: limit + 1]:
        category = unicodedata.category(char)
        combining_marks = combining_marks + 1 if category in ("Mn", "Me") else 0
        hidden = category in ("Cc", "Cf", "Cs", "Zl", "Zp") and char not in _JOINERS
        shown.append(
            char.encode("unicode_escape").decode() if hidden or combining_marks > _MAX_COMBINING_MARKS else char
        )
    text = "".join(shown)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _finalize(value: object) -> object:
    """Make every value that the template prints visible, unless a filter has already marked it as safe."""
    return value if isinstance(value, Markup) else visible(value)


def _untrusted(value: object, limit: int = MAX_TEXT) -> Markup:
    """Escape text from the records, and isolate it so that right-to-left letters cannot move the text beside it."""
    return Markup("<bdi>{}</bdi>").format(visible(value, limit))


def _with_code_spans(text: str) -> Markup:
    """Escape our own text, and turn its backticks into code elements."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))  # noqa: S704 - it was escaped first


def _date_and_time(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")


def _fold_timeline(timeline: list[Row]) -> Iterator[Row]:
    """Replace each long stretch of task events with one row of counts. Events of a whole run are never folded."""
    for is_task_event, group in groupby(timeline, key=lambda row: row["task"] is not None or row["event"] == "denied"):
        rows = list(group)
        if is_task_event and len(rows) > _MAX_UNFOLDED_ROWS:
            yield {**rows[0], "last": rows[-1], "counts": Counter(row["event"] for row in rows).most_common()}
        else:
            yield from rows


def _change_counts(changes: list[Row]) -> dict[str, list[tuple[Any, int]]]:
    """Return how many changes each agent, check and approver had a part in."""
    checks = (
        {(check["name"], check["kind"], check["target"]): None for check in change["checks"]} for change in changes
    )
    return {
        "producers": Counter(
            (change["agent"], change["model"], change["model_observed"]) for change in changes
        ).most_common(),
        "checks": Counter(check for passed in checks for check in passed).most_common(),
        "approvers": Counter(
            (approval["by"], approval["signed"]) for change in changes for approval in change["approvals"]
        ).most_common(),
    }


def _render(template: str, report: dict[str, Any], **more: object) -> bytes:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    environment = Environment(
        loader=FunctionLoader(lambda name: files(__package__).joinpath(name).read_text(encoding="utf-8")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "untrusted": _untrusted,
        "code_spans": _with_code_spans,
        "date_and_time": _date_and_time,
        "count": count,
        "flat": chain.from_iterable,
    }
    page = environment.get_template(template).render(
        report,
        **more,
        statuses=STATUSES,
        max_rows=MAX_ROWS,
        max_commits=MAX_COMMITS,
        several_repositories=len(report.get("repositories", ())) > 1,
        style=Markup(style),  # noqa: S704 - our own file
        style_hash=b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )
    return page.encode()


def as_page(report: dict[str, Any]) -> bytes:
    """Render the result of `compile_report` as HTML."""
    people = [run["started"] for run in report["runs"]] + [
        approval for change in report["changes"] for approval in change["approvals"]
    ]
    return _render(
        "runs.html",
        report,
        **_change_counts(report["changes"]),
        signers=sorted({(person["by"], person["key"]) for person in people if person["signed"]}),
        folded=list(_fold_timeline(report["timeline"])),
        always_shown=ALWAYS_SHOWN,
    )


def as_population_page(report: dict[str, Any]) -> bytes:
    """Render the result of `compile_population_report` as HTML."""
    return _render("population.html", report)
