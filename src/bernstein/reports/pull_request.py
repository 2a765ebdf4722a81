"""The title and the description of a run's pull request, in GitHub's Markdown."""

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

from bernstein.errors import BernsteinError
from bernstein.evidence.state import TaskState
from bernstein.git.messages import squash_subject
from bernstein.reports.costs import CostTotal, all_attempts
from bernstein.reports.summary import Summary
from bernstein.text.display import count, fenced, one_line
from bernstein.verify.requirements import Requirements
from bernstein.verify.shortfalls import shortfalls

BEGIN = "<!-- bernstein:begin -->"
END = "<!-- bernstein:end -->"
"""These markers enclose the part of a description that Bernstein writes. The rest belongs to people."""
MAX_BODY = 65_536
MAX_TITLE = 256
_MAX_RESULT_BYTES = 40_000
"""The rest of the description's size limit is left for what people write."""
_ACTIVE_MARKUP = re.compile(r"[@#<]|:(?=//)|\bGH-", re.IGNORECASE)


def _neutralise(text: str, limit: int = 200) -> str:
    """Return untrusted text on one line, unable to mention a person, close an issue, or form a link or a tag.

    An invisible word joiner breaks each of those. Unlike a code span, it still works when a squash merge copies the
    text into a commit message.
    """
    return one_line(_ACTIVE_MARKUP.sub("\\g<0>\u2060", one_line(text, limit)), limit).replace("`", "'")


def code_span(text: str, limit: int = 200) -> str:
    """Return untrusted text as a harmless code span."""
    return f"`{_neutralise(text, limit) or '-'}`"


def title_of(summary: Summary) -> str:
    """Return the subject of the only task that landed, or else the run's name in the form of a subject.

    A squash merge makes this title the subject of its commit.
    """
    return _neutralise(squash_subject(summary.state, summary.name), 120) or summary.state.run_id


def _result_lines(summary: Summary) -> list[str]:
    """Return the heading, the warnings and the list of tasks for one run."""
    state = summary.state
    purpose = f", a fix for CI on {state.spec.fixes.head[:12]}" if state.spec.fixes else ""
    landed = f"{len(state.commits) - 1} of {count(len(state.work_tasks), 'task')} landed"
    lines = [f"### Run `{state.run_id}`{purpose}", "", f"{summary.status.capitalize()}: {landed}."]
    if not state.always_confined:
        lines.append("**Agents and checks ran unconfined.**")
    lines += [f"**Red on the base and still red:** {code_span(name)}." for name in sorted(state.red_checks)]
    lines += [f"**Skipped check:** {code_span(name)}." for name in state.start.skipped_gates]
    if reason := state.environment.trifecta_exception:
        lines.append(f"**Trifecta exception:** {code_span(reason)}.")
    lines.append("")
    # Tasks that did not land come first, so that cutting the list short hides no failure.
    for task in sorted(state.work_tasks, key=lambda task: task.phase == "done"):
        lines += _task_lines(summary, task)
    return [*lines, ""]


def _task_lines(summary: Summary, task: TaskState) -> list[str]:
    """Return a list item for the task, with its checks and flags nested under it."""
    heading = f"- {code_span(task.spec.title)}: {summary.task_status(task).replace('_', ' ')}"
    if task.commit:
        heading += f" as {task.commit[:12]}"
    if task.attempts:
        heading += f", by {code_span(' '.join(filter(None, [task.last_attempt.route.agent, task.last_attempt.model])))}"
    lines = [heading]
    if task.attempts and task.last_attempt.candidate:
        targets = {check.name: check.target for check in summary.state.checks_for(task)}
        for result in task.last_attempt.candidate.results:
            lines.append(
                f"  - {code_span(result.name)}: {result.status} ({code_span(targets.get(result.name, ''), 120)})"
            )
    # Only a flag's first sentence and a failure's cause are shown. The details may be private, and are not in the
    # evidence that is pushed.
    notes = [flag.partition(". ")[0] for flag in summary.flags(task)]
    if cause := summary.task_fields(task)["cause"]:
        notes.append(f"cause: {cause}")
    return lines + [f"  - {code_span(note, 400)}" for note in notes]


def section(runs: Sequence[Summary], branch: str, checkpoint: str, source: str = "origin") -> str:
    """Return our section of the description: the results, the cost, and a command that verifies the branch.

    `runs` are the runs that the branch holds, oldest first, and `checkpoint` is from the last one's evidence. `source`
    is the remote or the URL that a reviewer fetches from.
    """
    results = []
    bytes_left = _MAX_RESULT_BYTES
    for line in (line for summary in runs for line in _result_lines(summary)):
        bytes_left -= len(line.encode()) + 1
        if bytes_left < 0:
            results += ["", "The list is cut short here. The evidence has all of it.", ""]
            break
        results.append(line)
    states = [summary.state for summary in runs]
    only_our_commits = all(later.start.base == earlier.tip for earlier, later in pairwise(states))
    landed = ((state, [task.last_attempt for task in state.work_tasks if task.commit]) for state in states)
    exceptions = sorted({name for state, attempts in landed for name in shortfalls(state, attempts)})
    flags = " ".join(Requirements(only_our_commits, tuple(exceptions)).as_flags("trust.json"))
    command = (
        f"git fetch {shlex.quote(source)} 'refs/bernstein/evidence/*:refs/bernstein/evidence/*' \\\n"
        f"  '+refs/heads/{branch}:refs/remotes/origin/{branch}' &&\n"
        f"bernstein lineage gate {flags} \\\n"
        f"  {states[0].start.base}..origin/{branch}"
    )
    if only_our_commits:
        about_other_commits = "fails if one is from no run"
    else:
        about_other_commits = "lists those that people added between the runs"
    if only_our_commits and exceptions:
        about_other_commits += ". **Each `--allow` accepts an exception that this work has**"
    lines = [
        BEGIN,
        *results,
        f"**Cost:** {CostTotal.of(attempt for state in states for attempt in all_attempts(state))}",
        "### Verify",
        "Get `trust.json` (the output of `bernstein keys export`) from the operator, and not from this page. In a "
        f"clone, this checks each commit after {states[0].start.base[:12]} against the signed evidence, and "
        f"{about_other_commits}:",
        fenced(command).replace("```", "```sh", 1),
        "The checkpoint of the audit log. Keep it, and `bernstein audit verify --since` holds the operator to it:",
        fenced(checkpoint),
        END,
    ]
    return "\n".join(lines)


def with_our_section(body: str, our_section: str) -> str:
    """Return the description with our section replaced, or appended if it has none. What people wrote is kept.

    Raises:
        BernsteinError: The result would be too long for GitHub.
    """
    before, begin_marker, rest = body.rpartition(BEGIN)
    _, end_marker, after = rest.partition(END)
    result = before + our_section + after if begin_marker and end_marker else f"{body}\n\n{our_section}".lstrip("\n")
    if len(result) > MAX_BODY:
        raise BernsteinError(f"the description would exceed GitHub's limit of {MAX_BODY} characters. Shorten its text.")
    return result
