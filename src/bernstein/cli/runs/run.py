"""`run` and `resume`."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from bernstein.api.project import Project
from bernstein.api.restrictions import laxer_than_flags
from bernstein.cli import options
from bernstein.cli.runs.cycles import evolving
from bernstein.cli.runs.earlier_plan import vouched, with_earlier_plan
from bernstein.cli.runs.flags import allow_trifecta, exception, run_flags, vet, wishes
from bernstein.cli.runs.graph import graph_fields, show_graph
from bernstein.cli.runs.progress import Progress
from bernstein.cli.runs.summary import show_summary
from bernstein.cli.terminal import show, show_json, tell, warn
from bernstein.config.job import Overrides
from bernstein.config.options import Terms
from bernstein.engine.runs import Audience
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import RunSpec
from bernstein.features.backlog import Backlog
from bernstein.features.evolve.tuning import tuned
from bernstein.reports.summary import Summary

_auto_approve = click.option(
    "--auto-approve", is_flag=True, help="Run a goal's plan without asking. It approves no change."
)
_served = click.option("--served", type=click.Choice(["tethered", "alone"]), hidden=True)
"""How a server starts the engine for its tasks."""
_ONLY_AT_THE_START = ("cli", "model", "image", "max_agents", "land", "mount", "skip_gate", "public_repository")


@click.command()
@click.argument("plan", required=False, type=click.Path(path_type=Path))
@click.option("-g", "--goal", metavar="TEXT", help="Plan this, and run the plan.")
@click.option("--from-plan", type=click.Path(path_type=Path), metavar="FILE", help="The same as PLAN.")
@click.option("--plan-only", is_flag=True, help="Save the goal's plan, and run nothing of it.")
@_auto_approve
@click.option("--fresh", is_flag=True, help="Take no earlier plan, and give up the backlog's unfinished run.")
@run_flags
@click.option(
    "--port", type=click.IntRange(0, 65535), help="Offer the task server on this port of 127.0.0.1 meanwhile."
)
@_served
@click.option("--ticket", default="", hidden=True, help="How `from-ticket` runs one ticket of the backlog.")
@click.option("--run-id", default="", hidden=True)  # a schedule logs the name before it starts the run
@click.option("--dry-run", is_flag=True, help="Check the input and print the graph. Writes nothing.")
@options.headless
@options.as_json
@options.quiet
# The original's flags for what is always so here.
@click.option("--audit", "-v", "--verbose", is_flag=True, hidden=True, expose_value=False)
@evolving
def run(**given: Any) -> None:
    """Run the steps of PLAN in parallel, and land the work that passes its checks.

    With -g, plan a goal first. With neither, work through .sdd/backlog/open/, or else the settings' goal.
    """
    named = [given[name] for name in ("plan", "from_plan", "goal") if given[name] is not None]
    if len(named) > 1:
        raise UsageError("a run takes one plan or one goal. Keep one, and put a goal of several words in quotes.")
    project, (overrides, terms), work = Project(Path.cwd()), wishes(given), next(iter(named), None)
    looking = given["dry_run"] or (given["plan_only"] and isinstance(work, Path))
    overrides = replace(overrides, api="served" if given["served"] else "port" * (given["port"] is not None))
    overrides = replace(overrides, ticket=given["ticket"])
    bare = work is None and not (given["plan_only"] or given["served"])
    if bare and not looking:
        _resume_backlog(project, overrides, terms, given)
    job, terms = project.read(work, overrides, terms, preview=looking)
    if given["plan_only"] and job.spec.backlog:
        raise UsageError("--plan-only plans a goal, and the backlog has tickets. Give -g, or use --dry-run.")
    for warning in job.warnings:
        warn(warning)
    if looking:
        project.foresee_denial(job, terms)
        return _show_plan(tuned(project.store, job, terms, warn).spec, None, given)
    if not given["fresh"]:
        job = with_earlier_plan(project, job, terms, asks=_asks(given) and not given["plan_only"])
    job, name = project.save_plan(job) if job.plan_text else (job, str(work))
    if job.plan_text:
        if given["plan_only"]:
            return _show_plan(job.spec, name, given)
        tell(f"The plan is in {name}.")
    if _asks(given) and (job.plan_text or not all(task.vouched for task in job.spec.tasks)):
        if not asyncio.run(Progress(project, headless=False, quiet=True).confirm(job.spec, name, asyncio.Event())):
            return show(f"Nothing was run. To run it: bernstein --from-plan {name}")
        job = vouched(job)
    job = replace(job, bare=bare, run_id=given["run_id"])
    summary = _follow(project, lambda audience: project.run(job, terms, audience), given, terms)
    if not (job.spec.plan_only and summary.plan_file):
        return _end(summary, given)
    planned, _ = project.read(project.store.root / summary.plan_file, replace(overrides, plan_only=False), terms)
    tell("\n".join([f"Planning cost: {summary.total}", *summary.planning()[:-1]]))
    return _show_plan(planned.spec, summary.plan_file, given, summary.fields())


def _resume_backlog(project: Project, overrides: Overrides, terms: Terms, given: dict[str, Any]) -> None:
    """Exits, if there is a run to go on with."""
    backlog = Backlog(Path.cwd())
    if (earlier := backlog.unfinished_run()) is None:
        return
    if given["fresh"] or earlier.abandoned:
        backlog.give_up(earlier)
        return
    run_id = earlier.run_id
    if overrides.ticket and overrides.ticket not in (*earlier.tasks, earlier.spec.only_ticket):
        raise UsageError(f"the ticket waits in the backlog, since run {run_id} is unfinished. Go on with: bernstein")
    if laxer := ", ".join(laxer_than_flags(earlier, overrides, terms, project)):
        raise UsageError(
            f"run {run_id} is unfinished, and began with other flags ({laxer}). Leave them out, or use --fresh."
        )
    if given["cli"] and given["cli"].lower() not in ("auto", *earlier.spec.agents):
        # Going on would send the code to another agent, and perhaps another provider, than the one that was asked for.
        raise UsageError(f"run {run_id} is unfinished, and began with another agent. Leave out --cli, or use --fresh.")
    del earlier
    warn(f"going on with run {run_id}, under the settings that it began with. --fresh gives it up")
    if ignored := [f"--{name.replace('_', '-')}" for name in _ONLY_AT_THE_START if given[name]]:
        warn(f"ignored, since the run has begun: {', '.join(ignored)}")
    go, ruled = partial(project.resume, run_id, overrides.budget, terms), project.policy(overrides.seed, terms)
    _end(_follow(project, go, given, ruled), given)


def _show_plan(
    spec: RunSpec, name: str | None, given: dict[str, Any], run_fields: dict[str, Any] | None = None
) -> None:
    if given["as_json"] or given["headless"]:
        show_json(
            (run_fields or {}) | graph_fields(spec) | ({"plan_file": name} if name else {}), compact=given["headless"]
        )
        return
    show_graph(spec, show)
    if name:
        show(f"The plan is in {name}. To run it: bernstein --from-plan {name}")


@click.command()
@options.run_argument
@options.budget
@options.allow_network
@options.allow_index
@allow_trifecta
@_served
@options.headless
@options.as_json
@options.quiet
@_auto_approve
def resume(run_id: str, budget: int | None, **given: Any) -> None:
    """Carry on with RUN (default: latest), under the plan, settings and policies that it began with."""
    wider = {name: given[name] for name in ("allow_network", "allow_index")}
    project, more = Project(Path.cwd()), Terms(**wider, trifecta_exception=exception(given))
    _end(_follow(project, partial(project.resume, run_id, budget, more), given, more), given)


def _attended(given: dict[str, Any]) -> bool:
    return not (given["headless"] or given["as_json"]) and all(
        stream and stream.isatty() for stream in (sys.stdin, sys.stderr)
    )


def _asks(given: dict[str, Any]) -> bool:
    return _attended(given) and not given["auto_approve"]


def _stop_with_the_server() -> None:
    """It holds the other end of standard input."""
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def _follow(project: Project, go: Callable[[Audience], Summary], given: dict[str, Any], terms: Terms) -> Summary:
    if tethered := given["served"] == "tethered":
        threading.Thread(target=_stop_with_the_server, daemon=True).start()
    with closing(Progress(project, headless=given["headless"], quiet=given["quiet"])) as progress:
        confirm = progress.confirm if _asks(given) else None
        audience = Audience(progress.watch, warn, confirm, tethered or _attended(given), vet)
        if given.get("port") is None:
            return go(audience)
        from bernstein.cli.servers.serve import beside_run  # few runs need a web framework

        with beside_run(given["port"], terms, audience, headless=given["headless"]) as watched:
            return go(watched)


def _end(summary: Summary, given: dict[str, Any]) -> None:
    state, fields, code, opened = summary.state, summary.fields(), summary.exit_code, None
    fit = state.status == "done" if state.spec.fixes else state.sealed
    if state.spec.pull_request and fit and len(state.commits) > 1:
        from bernstein.cli.forges.pulls import publish  # few runs need it

        opened = publish(summary)
        fields, code = fields | {"pull_request": opened and asdict(opened)}, code if opened else 1
    if given["headless"] or given["as_json"]:
        show_json(fields, compact=given["headless"])
    else:
        show_summary(summary)
        if opened:
            show(str(opened))
    sys.exit(code)
