"""Prints a run's summary for people."""

from bernstein.api.formatting import count
from bernstein.api.runs.queries import Summary, last_lines
from bernstein.cli.terminal import show

_MAX_DENIALS = 20


def show_summary(summary: Summary) -> None:
    """Print the run's status, each task with its outcome, what the policy denied, and the cost."""
    state = summary.state
    show(f"Run {state.run_id}: {summary.status}, {_count_successes(summary)}")
    show()
    id_width = max((len(task.spec.id) for task in state.work_tasks), default=0)
    for task in state.work_tasks:
        _show_task(summary, task.spec.id, id_width)
    show()
    denials = summary.denials()
    if denials:
        show(f"The policy denied {count(summary.denial_count, 'request')}.")
    for denial in denials[:_MAX_DENIALS]:
        show(f"Denied: {denial}")
    if len(denials) > _MAX_DENIALS:
        show(f"Denied: {len(denials) - _MAX_DENIALS} more; `bernstein status --json` lists them all")
    for note in summary.notes():
        show(note)
    show(f"Cost: {summary.total}")
    verify_lineage = f" && bernstein lineage verify {state.run_id}" if state.sealed else ""
    show(f"Verify: bernstein audit verify{verify_lineage}")


def _count_successes(summary: Summary) -> str:
    """Say how many tasks landed. A workflow's node also succeeds if it changes nothing."""
    tasks = summary.state.work_tasks
    if any(task.spec.node for task in tasks):
        succeeded = sum(task.phase in ("done", "no_changes") for task in tasks)
        return f"{succeeded} of {count(len(tasks), 'node')} succeeded"
    landed = sum(task.phase == "done" for task in tasks)
    return f"{landed} of {count(len(tasks), 'task')} landed"


def _show_task(summary: Summary, task_id: str, id_width: int) -> None:
    task = summary.state.tasks[task_id]
    fields = summary.task_fields(task)
    status = fields["status"].removesuffix("_approval").replace("_", " ")
    show(f"  {status:<11}  {task_id:<{id_width}}  {task.spec.title}")

    facts = []
    if task.commit:
        facts.append(task.commit[:10])
    if fields["agent"]:
        facts.append(f"{fields['agent']} ({fields['model']})" if fields["model"] else fields["agent"])
    if fields["attempts"] > 1:
        facts.append(count(fields["attempts"], "attempt"))
    if fields["checks"]:
        facts.append(f"passed: {', '.join(fields['checks'])}")

    details = [", ".join(facts), *(f"! {flag}" for flag in fields["flags"])]
    if explanation := summary.why(task):
        details += [explanation.headline, *(f"| {line}" for line in last_lines(explanation.output))]
    if fields["ref"]:
        details.append(
            f"its files: {fields['ref']}; its output: bernstein logs {summary.state.run_id} --task {task_id}"
        )
    for detail in filter(None, details):
        show(f"{'':15}{detail}")
