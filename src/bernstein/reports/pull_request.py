"""The title and the body of a pull request, in GitHub's Markdown."""

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

from bernstein.errors import BernsteinError
from bernstein.evidence.records.text import count, fenced, one_line
from bernstein.reports.costs import Total, all_attempts
from bernstein.reports.summary import Summary
from bernstein.verify.ci_gate import Requirements
from bernstein.verify.shortfalls import shortfalls

BEGIN, END = "<!-- bernstein:begin -->", "<!-- bernstein:end -->"
MAX_BODY = 65_536
MAX_TITLE = 256
_MAX_RESULTS = 40_000
"""The rest is left for what people write."""
_LIVE = re.compile(r"[@#<]|:(?=//)|\bGH-", re.IGNORECASE)


def defused(text: str, limit: int = 200) -> str:
    """An unseen word joiner breaks each mention, reference and tag, also when a squash copies it into a commit."""
    return one_line(_LIVE.sub("\\g<0>\u2060", one_line(text, limit)), limit).replace("`", "'")


def quoted(text: str, limit: int = 200) -> str:
    return f"`{defused(text, limit) or '-'}`"


def title_of(summary: Summary) -> str:
    landed = [task for task in summary.state.work if task.commit]
    return defused(landed[0].spec.title if len(landed) == 1 else summary.name, 120) or summary.state.run_id


def _results(summary: Summary) -> list[str]:
    state = summary.state
    why = f", a fix for CI on {state.spec.fixes.head[:12]}" if state.spec.fixes else ""
    landed = f"{len(state.commits) - 1} of {count(len(state.work), 'task')} landed"
    lines = [f"### Run `{state.run_id}`{why}", "", f"{summary.status.capitalize()}: {landed}."]
    lines += ["**Agents and checks ran unconfined.**"] * (not state.always_confined)
    lines += [f"**Red on the base and still red:** {quoted(name)}." for name in sorted(state.red)]
    lines += [f"**Skipped gate:** {quoted(name)}." for name in state.start.skipped_gates]
    lines += [
        f"**Trifecta exception:** {quoted(reason)}." for reason in filter(None, [state.conditions.trifecta_exception])
    ]
    lines.append("")
    # What did not land comes first, so that a list that is cut short hides no failure.
    for task in sorted(state.work, key=lambda task: task.phase == "done"):
        route, candidate = (task.last.route, task.last.candidate) if task.attempts else (None, None)
        by = f", by {quoted(' '.join(filter(None, [route.agent, task.last.model])))}" if route else ""
        status = summary.task_status(task).replace("_", " ")
        lines.append(f"- {quoted(task.spec.title)}: {status}{f' as {task.commit[:12]}' if task.commit else ''}{by}")
        targets = {check.name: check.target for check in state.checks_for(task)} if candidate else {}
        for one in candidate.results if candidate else ():
            lines.append(f"  - {quoted(one.name)}: {one.status} ({quoted(targets.get(one.name, ''), 120)})")
        # A failure's own words are not in the evidence, and may be private.
        cause = summary.task_fields(task)["cause"]
        notes = [flag.partition(". ")[0] for flag in summary.flags(task)] + [f"cause: {cause}"] * bool(cause)
        lines += [f"  - {quoted(note, 400)}" for note in notes]
    return [*lines, ""]


def section(runs: Sequence[Summary], branch: str, checkpoint: str, source: str = "origin") -> str:
    """Of the runs that one branch holds, oldest first, with the checkpoint of the last one's evidence."""
    results, room = [], _MAX_RESULTS
    for line in (line for summary in runs for line in _results(summary)):
        if (room := room - len(line.encode()) - 1) < 0:
            results += ["", "The list is cut short here. The evidence has all of it.", ""]
            break
        results.append(line)
    states = [summary.state for summary in runs]
    only_ours = all(later.start.base == earlier.tip for earlier, later in pairwise(states))
    landed = ((state, [task.last for task in state.work if task.commit]) for state in states)
    exceptions = sorted({name for state, attempts in landed for name in shortfalls(state, attempts)})
    flags = "".join(f" {flag}" for flag in Requirements(only_ours, tuple(exceptions)).as_flags())
    command = (
        f"git fetch {shlex.quote(source)} 'refs/bernstein/evidence/*:refs/bernstein/evidence/*' \\\n"
        f"  '+refs/heads/{branch}:refs/remotes/origin/{branch}' &&\n"
        f"bernstein lineage gate{flags} --public-key trust.json \\\n"
        f"  {states[0].start.base}..origin/{branch}"
    )
    others = "fails if one is from no run" if only_ours else "lists those that people added between the runs"
    if only_ours and exceptions:
        others += ". **Each `--allow` accepts an exception that this work has**"
    lines = [
        BEGIN,
        *results,
        f"**Cost:** {Total.of(attempt for state in states for attempt in all_attempts(state))}",
        "### Verify",
        "Get `trust.json` (the output of `bernstein keys export`) from the operator, and not from this page. In a "
        f"clone, this checks each commit after {states[0].start.base[:12]} against the signed evidence, and {others}:",
        fenced(command).replace("```", "```sh", 1),
        "The checkpoint of the audit log. Keep it, and `bernstein audit verify --since` holds the operator to it:",
        fenced(checkpoint),
        END,
    ]
    return "\n".join(lines)


def merged(body: str, ours: str) -> str:
    """What people wrote around our section stays."""
    before, begun, rest = body.rpartition(BEGIN)
    _, ended, after = rest.partition(END)
    whole = before + ours + after if begun and ended else f"{body}\n\n{ours}".lstrip("\n")
    if len(whole) > MAX_BODY:
        raise BernsteinError(f"the description would pass GitHub's limit of {MAX_BODY} characters. Shorten its text.")
    return whole
