"""A run's summary, for people."""

from bernstein.cli.terminal import show
from bernstein.evidence.records.text import count
from bernstein.reports.summary import Summary, last_lines

_MAX_DENIALS = 20


def show_summary(summary: Summary) -> None:
    state = summary.state
    landed = sum(task.phase == "done" for task in state.work)
    tally = f"{landed} of {count(len(state.work), 'task')} landed"
    if any(task.spec.node for task in state.work):
        fine = landed + sum(task.phase == "no_changes" for task in state.work)
        tally = f"{fine} of {count(len(state.work), 'node')} succeeded"
    show(f"Run {state.run_id}: {summary.status}, {tally}")
    show()
    width = max((len(task.spec.id) for task in state.work), default=0)
    for task in state.work:
        name = task.spec.id
        fields, why = summary.task_fields(task), summary.why(task)
        show(
            f"  {fields['status'].removesuffix('_approval').replace('_', ' '):<11}  {name:<{width}}  {task.spec.title}"
        )
        facts = [
            (task.commit or "")[:10],
            fields["agent"] and fields["agent"] + (f" ({fields['model']})" if fields["model"] else ""),
            count(fields["attempts"], "attempt") * (fields["attempts"] > 1),
            f"passed: {', '.join(fields['checks'])}" * bool(fields["checks"]),
        ]
        details = [", ".join(filter(None, facts)), *(f"! {flag}" for flag in fields["flags"])]
        if why:
            details += [why.headline, *(f"| {line}" for line in last_lines(why.output))]
        if fields["ref"]:
            details.append(f"its files: {fields['ref']}; its output: bernstein logs {state.run_id} --task {name}")
        for detail in filter(None, details):
            show(f"{'':15}{detail}")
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
    show("Verify: bernstein audit verify" + f" && bernstein lineage verify {state.run_id}" * state.sealed)
