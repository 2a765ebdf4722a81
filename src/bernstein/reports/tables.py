"""Exports lineage rows as CSV and as HTML, escaped so that an agent's text cannot run as a formula or a script."""

import csv
import html
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

COLUMNS = (
    "run_id", "path", "change", "sha256", "commit", "task", "title", "attempt", "agent", "model", "prompt_sha256",
    "cost_usd", "usage_source", "checks",
)  # fmt: skip

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Lineage of run {run}</title>
<style>
:root {{ color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif; }}
body {{ max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }}
h2 {{ margin: 2rem 0 .5rem; font-size: 1.15rem; }}
h2, p, dd, td {{ overflow-wrap: anywhere; }}
dl {{ display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1rem; margin: 0 0 .7rem; }}
dd {{ margin: 0; }}
table {{ width: 100%; border-collapse: collapse; table-layout: fixed; }}
th, td {{ padding: .25rem .6rem .25rem 0; border-top: 1px solid #8885; text-align: left; vertical-align: top; }}
th:first-child {{ width: 5.5rem; }}
code {{ font-size: .85em; }}
</style>
<h1>Lineage of run {run}</h1>
<p>The records were verified against the log and git when this page was made. The page itself is not evidence:
check it with <code>bernstein lineage verify {run}</code>.</p>
{body}
</html>
"""


def _cell(value: object) -> str:
    """Return a value as the text of a CSV cell, with formulas disabled."""
    if isinstance(value, list):
        value = " ".join(value)
    if isinstance(value, float):
        return f"{value:.6f}"
    text = "" if value is None else str(value)
    # A spreadsheet evaluates a cell that starts with -, =, + or @, and a leading quote prevents that. In some locales
    # it splits at semicolons or tabs, so a cell can also start after either of those.
    return re.sub(r"(^|[;\t])(?=[\s\"]*[-=+@\uff0b\uff0d\uff1d\uff20])", r"\1'", text)


def as_csv(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = COLUMNS) -> bytes:
    """Return the rows as CSV with a header line."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(
        [columns, *([_cell(row[name]) for name in columns] for row in rows)]
    )
    # Without the byte order mark, Excel reads the file in the system's code page.
    return text.getvalue().encode("utf-8-sig")


def as_html(run_id: str, rows: list[dict[str, Any]], notes: list[str]) -> bytes:
    """Return the rows as a self-contained page, with the notes at the top and a section for each task."""

    def escaped(value: object) -> str:
        return html.escape("unknown" if value is None else str(value))

    by_task: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        by_task.setdefault(row["task"], []).append(row)
    parts = [f"<p><strong>{escaped(note)}</strong></p>" for note in notes]
    for task, files in by_task.items():
        first = files[0]
        facts = {
            "Task": f"{escaped(task)}, attempt {escaped(first['attempt'])}",
            "Agent and model": f"{escaped(first['agent'])}, {escaped(first['model'])}",
            "Checks passed": escaped(", ".join(first["checks"]) or "none: this work is unchecked"),
            "Cost": "unknown"
            if first["cost_usd"] is None
            else f"${first['cost_usd']:.6f} ({escaped(first['usage_source'])})",
            "Commit": f"<code>{escaped(first['commit'])}</code>",
            "Prompt SHA-256": f"<code>{escaped(first['prompt_sha256'])}</code>",
        }
        parts += [
            f"<h2>{escaped(first['title'])}</h2>",
            "<dl>",
            *(f"<dt>{name}</dt><dd>{value}</dd>" for name, value in facts.items()),
            "</dl>",
        ]
        parts.append("<table><tr><th>Change</th><th>File</th><th>SHA-256</th></tr>")
        for file in files:
            cells = (escaped(file["change"]), escaped(file["path"]), f"<code>{escaped(file['sha256'] or '')}</code>")
            parts.append("<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>")
        parts.append("</table>")
    if not rows:
        parts.append("<p>The run landed no file.</p>")
    return _PAGE.format(run=escaped(run_id), body="\n".join(parts)).encode()
