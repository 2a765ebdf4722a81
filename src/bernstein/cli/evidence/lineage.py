"""`lineage`: who wrote what, and whether git agrees."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bernstein.api.review import Review
from bernstein.cli import options, verdict
from bernstein.cli.evidence.requirements import allowed_exceptions, requirements
from bernstein.cli.terminal import save, show, show_json, show_table, tell
from bernstein.errors import UndecidedError, UsageError
from bernstein.evidence.records.money import MICRO, dollars, usd
from bernstein.evidence.records.text import count
from bernstein.git.evidence_refs import FETCH
from bernstein.log.missing_text import withheld_doubt
from bernstein.reports import caveats
from bernstein.reports.ci_gate import HOW_MATCHED, gate_verdict
from bernstein.reports.lineage import affected_row, lineage_rows

_FILE = click.Path(path_type=Path)


@click.group()
def lineage() -> None:
    """Show and verify who wrote each file."""


@lineage.command()
@options.run_argument
@options.reviewing
@click.option("--strict", is_flag=True, help="Fail if a file has changed since the run.")
@options.as_json
def verify(review: Review, run_id: str, strict: bool, as_json: bool) -> None:
    """Check the lineage of RUN against the log and against git. Writes nothing."""
    found = verdict.attempt(lambda: review.lineage(run_id), as_json)
    run, changed, landed, signers = found.run, found.changed_since, found.history.landed, found.proof.signers
    files = sum(len(delivery.files) for delivery in landed)
    lines = [f"run {run.run_id} ({run.status}): {count(files, 'file change')} in {count(len(landed), 'commit')}."]
    if len(landed) > found.absent_commits:
        lines.append("In the run's own commits, every record matches git and every change has a record.")
    if found.snapshots:
        lines.append(f"What the attempts left matches its records too ({count(found.snapshots, 'snapshot')}).")
    if found.rewritten:
        lines.append("The work was squashed or rebased. Not proved: that the checks pass on these commits.")
        lines += [f"  {commit[:12]}: {HOW_MATCHED[how]}" for commit, how in found.rewritten.items()]
    if found.absent_commits or found.absent_snapshots:
        lacking = f"{count(found.absent_commits, 'commit')} and {count(found.absent_snapshots, 'snapshot')}"
        lines.append(f"Not checked: {lacking} that this copy lacks. For the snapshots: {FETCH}")
    lines.append("Every move is legal, every verdict is its recorded policy's, and every trailer is true.")
    lines += [*caveats.not_proved(own_list=False), caveats.REWRITTEN, caveats.CLOCK]
    lines += caveats.key_notes(signers, found.proof.anchor) + caveats.exceptions(run, signers)
    if changed:
        lines += [f"Changed since the run, in {found.compared_with}:", *(f"  {path}" for path in changed)]
    if gap := withheld_doubt(found.withheld, own_keys=bool(review.basis.chain_keys)):
        lines.insert(0, gap)
    elif found.withheld:
        lines.append(f"Not proved: {count(found.withheld, 'text')} that a restored backup did not hold.")
    lines[:0] = verdict.unsearched(review.git_problem)
    if strict and changed:
        lines.insert(0, f"--strict: {count(len(changed), 'file')} changed since the run.")
    fields = {
        "run_id": run.run_id,
        "run": asdict(run),
        "commits": len(landed),
        "files": files,
        "snapshots": found.snapshots,
        "absent_commits": found.absent_commits,
        "absent_snapshots": found.absent_snapshots,
        "rewritten": found.rewritten,
        "changed_since": list(changed),
    }
    undecided = gap or review.git_problem or run.doubted(signers) or not run.sealed
    verdict.conclude(1 if strict and changed else 3 if undecided else 0, fields, lines, as_json)


def _cost(row: dict[str, Any]) -> str:
    amount = dollars(None if row["cost_usd"] is None else round(row["cost_usd"] * MICRO))
    return f"{amount} (reported)" if row["usage_source"] == "reported" else amount


def _producer(row: dict[str, Any]) -> list[object]:
    return [
        f"{row['task']}/{row['attempt']}",
        row["agent"],
        row["model"] or "unknown",
        row["prompt_sha256"][:12],
        _cost(row),
    ]


def _place(one: dict[str, Any]) -> str:
    lines = ":{}-{}".format(*one["lines"]) if one.get("lines") else ""
    return f"{one['path'] or ''}{lines} ({one['sha256'][:12]})".lstrip()


_PRODUCER = ["TASK", "AGENT", "MODEL", "PROMPT", "ATTEMPT'S COST"]


@lineage.command("show")
@options.run_argument
@click.option("--all", "everything", is_flag=True, help="Also list the files of attempts that did not land.")
@options.reviewing
@options.as_json
def show_files(review: Review, run_id: str, everything: bool, as_json: bool) -> None:
    """List each file that RUN changed, with its task, agent, model, prompt and cost."""
    rows = lineage_rows(review.load(run_id).history(), everything=everything)
    if as_json:
        show_json(rows)
    elif rows:
        table = [
            [r["change"] + " (not landed)" * (not r["landed"]), r["commit"][:10], *_producer(r), r["path"]]
            for r in rows
        ]
        show_table([["CHANGE", "COMMIT", *_PRODUCER, "PATH"], *table])
    else:
        show("The run landed no file." + " With --all, the attempts that failed are listed." * (not everything))


@lineage.command()
@click.argument("path", type=_FILE)
@options.reviewing
@options.as_json
def blame(review: Review, path: Path, as_json: bool) -> None:
    """Show who wrote each line of PATH, as it is in the last commit."""
    rows: list[dict[str, Any]] = []
    for line, origin in review.blame(review.inner_path(path)):
        file = origin.file
        names = ("task", "attempt", "agent", "model", "prompt_sha256", "usage_source")
        producer = {name: getattr(file, name, None) for name in names} | {
            "cost_usd": usd(file.cost_micro_usd) if file else None
        }
        rows.append(
            {
                "line": line.number,
                "commit": line.commit,
                "run_id": origin.run_id,
                **producer,
                "note": origin.note,
                "text": line.text,
            }
        )
    if as_json:
        show_json(rows)
        return
    table = [
        [
            row["line"],
            row["commit"][:10],
            *(_producer(row) if row["task"] else [""] * 5),
            row["note"] or "",
            f"| {row['text'].rstrip()}",
        ]
        for row in rows
    ]
    show_table([["LINE", "COMMIT", *_PRODUCER, "", ""], *table])


@lineage.command()
@click.argument("path", type=_FILE)
@click.option("--run", "run_id", metavar="RUN", help="Only this run.")
@options.reviewing
@options.as_json
def walk(review: Review, path: Path, run_id: str | None, as_json: bool) -> None:
    """Show each attempt that changed PATH, oldest first, with what it worked from."""
    name = review.inner_path(path)
    histories = [review.load(run_id).history()] if run_id else review.touching(name)
    rows = [row for history in histories for row in lineage_rows(history, everything=True) if row["path"] == name]
    if not (rows or path.is_symlink() or path.exists()):
        raise UsageError(f"{path}: there is no such file, and no run has changed one of that name.")
    if as_json:
        show_json(rows)
        return
    for row in rows:
        (task, agent, model, _, cost), inputs = _producer(row), row["inputs"]
        ending = f"landed as {row['commit'][:10]}" if row["landed"] else "did not land"
        show(f"{row['timestamp'][:19]}Z  {row['change']}, {ending}: {row['title']}")
        show(f"    by:       {agent}, model {model}, in task {task} of run {row['run_id']}, at a cost of {cost}")
        show(f"    prompt:   {row['prompt_sha256']}\n    base:     {inputs['base_commit']}")
        if inputs["upstream_tasks"]:
            show(f"    upstream: {', '.join(inputs['upstream_tasks'])}")
        for one in inputs.get("iterations", ())[-1:]:
            show(f"    goes on:  from attempt {one['attempt']}, whose work it includes")
        plans = [inputs["plan"]] if inputs["plan"] else []
        named = {
            "plan": plans,
            "context": inputs["context_files"],
            **{kind: [one for one in inputs["files_read"] if one["kind"] == kind] for kind in ("settings", "role")},
            "skill": inputs["skills"],
            "chunk": inputs["chunks"],
        }
        for label, one in ((label, one) for label, listed in named.items() for one in listed):
            cached = f", cached from run {one['cached_from']}" if one.get("cached_from") else ""
            show(f"    {label + ':':<10}{_place(one)}{cached}")
    if not rows:
        show(f"{name}: not from a run.")


@lineage.command()
@click.argument("suspect", metavar="DIGEST_OR_PATH")
@options.reviewing
@options.as_json
def affected(review: Review, suspect: str, as_json: bool) -> None:
    """Trace a skill, chunk, context file, role, ticket or plan to every attempt and file that came of it."""
    from bernstein.api.affected import trace

    rows = [affected_row(one) for one in trace(review, suspect)]
    if as_json:
        show_json(rows)
        return
    for row in rows:
        show(f"run {row['run_id']}, task {row['task']}/{row['attempt']}: {row['title']}")
        for one in row["through"]:
            show(f"    {'given' if row['direct'] else 'through'}: {one['kind'].replace('_', ' ')} {_place(one)}")
        for file in row["files"]:
            ending = f"landed as {file['commit'][:10]}" if file["landed"] else "did not land"
            show(f"    {file['change']}: {file['path']}, {ending}")
    landed = {file["path"] for row in rows for file in row["files"] if file["landed"]}
    runs = count(len({row["run_id"] for row in rows}), "run")
    total = f"{count(len(rows), 'attempt')} in {runs}; {count(len(landed), 'file')} landed."
    show(total if rows else "No prompt in this log drew on that. Agents can also read files that no prompt names.")


@lineage.command()
@click.argument("commits", metavar="BASE..HEAD")
@click.option("--require", is_flag=True, help="Also fail a commit that is not from a run, or that has an exception.")
@allowed_exceptions("--allow")
@options.reviewing
@options.as_json
def gate(review: Review, commits: str, require: bool, allowed_exceptions: tuple[str, ...], as_json: bool) -> None:
    """For CI: check each commit that claims a run against that run's bundle in git. Needs no .sdd/."""
    judged = review.gate(commits, requirements(require, allowed_exceptions))
    code, lines = gate_verdict(judged, require=require)
    verdict.conclude(code, {"commits": [asdict(one) for one in judged]}, lines, as_json)


@lineage.command()
@options.run_argument
@click.option(
    "--format",
    "form",
    default="csv",
    show_default=True,
    type=click.Choice(["csv", "html", "in-toto", "agent-trace"], case_sensitive=False),
    help="The format to write.",
)
@options.output
@options.reviewing
@options.as_json
def export(review: Review, run_id: str, form: str, output: Path, as_json: bool) -> None:
    """Verify the lineage of RUN, and write what landed in another format. in-toto is signed, and needs the keys."""
    from bernstein.reports import attestations, tables

    found = review.lineage(run_id)
    run, history, signers = found.run, found.history, found.proof.signers
    notes = caveats.exceptions(run, signers)
    if not run.sealed or run.doubted(signers):
        raise UndecidedError(f"nothing was exported. {notes[0]}")
    for doubt in verdict.unsearched(review.git_problem):
        raise UndecidedError(f"nothing was exported, since {doubt}")
    rows = lineage_rows(history, everything=False)
    if form == "in-toto":
        data = attestations.as_in_toto(history, signers.private_keys())
    elif form == "agent-trace":
        data = attestations.as_agent_trace(history, review.repo)
    else:
        data = tables.as_csv(rows) if form == "csv" else tables.as_html(run.run_id, rows, notes)
    save(output, data)
    if as_json and str(output) != "-":
        show_json({"run_id": run.run_id, "file": str(output), "format": form, "files": len(rows)})
    tell(f"Exported {count(len(rows), 'file change')} of run {run.run_id}.")
