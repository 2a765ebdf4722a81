"""The commands `run` and `resume`."""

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

from bernstein.api.launcher import report_started, report_summary, report_warning
from bernstein.api.project import (
    Job,
    Project,
    ResolvedPolicy,
    RunCallbacks,
    RunOptions,
    RunRequest,
    RunSpec,
    Summary,
    TerminalNeededError,
    needs_pull_request,
)
from bernstein.api.runs.plan_graph import graph_fields, show_graph
from bernstein.api.runs.witnessing import witness_run
from bernstein.api.serving.restrictions import laxer_than_request
from bernstein.cli import options
from bernstein.cli.runs.evolve_flags import with_evolve_flags
from bernstein.cli.runs.flags import (
    DRY_RUN_FLAGS,
    allow_trifecta,
    check_forge,
    request_from_flags,
    run_flags,
    trifecta_reason,
)
from bernstein.cli.runs.plan_confirmation import confirm_plan, with_cached_plan
from bernstein.cli.runs.progress import Progress
from bernstein.cli.runs.summary import show_summary
from bernstein.cli.terminal import show, show_json, show_on_stderr, warn
from bernstein.errors import BernsteinError, UsageError
from bernstein.features.evolve.project import TunedProject

_auto_approve = click.option(
    "--auto-approve", is_flag=True, help="Run a goal's plan without asking. It approves no change."
)
_served = click.option("--served", type=click.Choice(["tethered", "alone"]), hidden=True)
"""The flag with which a server starts the engine for its tasks."""
_ONLY_AT_THE_START = (
    "cli",
    "model",
    "image",
    "max_agents",
    "land",
    "mount",
    "skip_gate",
    "public_repository",
    "personal_instructions",
)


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
@click.option("--tethered", is_flag=True, hidden=True)  # `run_plan` has the run pause when its caller ends
@click.option("--ticket", default="", hidden=True, help="How `from-ticket` runs one ticket of the backlog.")
@click.option("--run-id", default="", hidden=True)  # a schedule logs the name before it starts the run
@click.option("--dry-run", is_flag=True, help="Check the input and print the graph. Writes nothing.")
@options.headless
@options.as_json
@options.quiet
# The original's flags for things that are always on here.
@click.option("--audit", "-v", "--verbose", is_flag=True, hidden=True, expose_value=False)
@with_evolve_flags
def run(**flags: Any) -> None:
    """Run the steps of PLAN in parallel, and land the work that passes its checks.

    With -g, plan a goal first. With neither, work through .sdd/backlog/open/, or else the settings' goal.
    """
    work = _work_from_flags(flags)
    project = TunedProject(Path.cwd())
    request = replace(request_from_flags(flags), api=_api_mode(flags), ticket=flags["ticket"])
    preview = flags["dry_run"] or (flags["plan_only"] and isinstance(work, Path))
    bare = work is None and not (flags["plan_only"] or flags["served"])
    if bare and not preview:
        _resume_unfinished_backlog_run(project, request, flags)

    job, run_options = project.read(work, request, preview=preview)
    if flags["plan_only"] and job.spec.backlog:
        raise UsageError("--plan-only plans a goal, and the backlog has tickets. Give -g, or use --dry-run.")
    for warning in job.warnings:
        _warn(warning)
    if preview:
        project.check_policy(job, run_options)
        return _show_plan(project.adjust_job(job, run_options, DRY_RUN_FLAGS).spec, None, flags)

    accepted = _accept_plan(project, job, run_options, str(work), flags)
    if accepted is None:
        return None
    job = replace(accepted, bare=bare, run_id=flags["run_id"])
    summary = _follow(project, partial(project.run, job, run_options), flags, run_options)
    if not (job.spec.plan_only and summary.plan_file):
        return finish(summary, flags)
    planned, _ = project.read(project.store.root / summary.plan_file, replace(request, plan_only=False))
    show_on_stderr("\n".join([f"Planning cost: {summary.total}", *summary.planning()[:-1]]))
    return _show_plan(planned.spec, summary.plan_file, flags, summary.fields())


def _work_from_flags(flags: dict[str, Any]) -> Path | str | None:
    """Return the plan file or the goal, or None if neither was given."""
    named: list[Path | str] = [flags[name] for name in ("plan", "from_plan", "goal") if flags[name] is not None]
    if len(named) > 1:
        raise UsageError("a run takes one plan or one goal. Keep one, and put a goal of several words in quotes.")
    return named[0] if named else None


def _api_mode(flags: dict[str, Any]) -> str:
    if flags["served"]:
        return "served"
    return "" if flags["port"] is None else "port"


def _accept_plan(
    project: Project, job: Job, run_options: RunOptions, plan_file: str, flags: dict[str, Any]
) -> Job | None:
    """Offer a cached plan, save a plan that is not yet in a file, and ask whether to run it.

    Return the job to run, or None if the command is done.
    """
    if not flags["fresh"]:
        job = with_cached_plan(project, job, run_options, can_ask=_can_ask(flags) and not flags["plan_only"])
    if job.plan_text:
        job, plan_file = project.save_plan(job)
        if flags["plan_only"]:
            _show_plan(job.spec, plan_file, flags)
            return None
        show_on_stderr(f"The plan is in {plan_file}.")
    is_unread = job.plan_text or not all(task.vouched for task in job.spec.tasks)
    if not (is_unread and _can_ask(flags)):
        return job
    confirmed = confirm_plan(project, job, plan_file)
    if confirmed is None:
        show(f"Nothing was run. To run it: bernstein --from-plan {plan_file}")
    return confirmed


def _resume_unfinished_backlog_run(project: Project, request: RunRequest, flags: dict[str, Any]) -> None:
    """Resume the backlog's unfinished run, and exit. Return only if there is none, or if it has been given up."""
    from bernstein.features.backlog import Backlog  # a plan or a goal does not need it

    backlog = Backlog(Path.cwd())
    unfinished = backlog.unfinished_run()
    if unfinished is None:
        return
    if flags["fresh"] or unfinished.abandoned:
        backlog.abandon_run(unfinished)
        return
    run_id = unfinished.run_id
    if request.ticket and request.ticket not in (*unfinished.tasks, unfinished.spec.only_ticket):
        raise UsageError(f"the ticket waits in the backlog, since run {run_id} is unfinished. To continue: bernstein")
    if laxer := ", ".join(laxer_than_request(unfinished, request, project)):
        raise UsageError(
            f"run {run_id} is unfinished, and began with other flags ({laxer}). Leave them out, or use --fresh."
        )
    if request.cli and request.cli.lower() not in ("auto", *unfinished.spec.agents):
        # Going on would send the code to another agent, and perhaps another provider, than the one that was asked for.
        raise UsageError(f"run {run_id} is unfinished, and began with another agent. Leave out --cli, or use --fresh.")
    del unfinished  # the engine builds its own state, and a long run's is large
    warn(f"going on with run {run_id}, under the settings that it began with. --fresh gives it up")
    if ignored := [f"--{name.replace('_', '-')}" for name in _ONLY_AT_THE_START if flags[name]]:
        warn(f"ignored, since the run has begun: {', '.join(ignored)}")
    finish(_follow(project, partial(project.resume, run_id, request), flags, project.policy(request)), flags)


def _show_plan(
    spec: RunSpec, plan_file: str | None, flags: dict[str, Any], run_fields: dict[str, Any] | None = None
) -> None:
    """Print the plan's graph. In JSON, `run_fields` add the summary of the run that made the plan."""
    if flags["as_json"] or flags["headless"]:
        fields = (run_fields or {}) | graph_fields(spec)
        if plan_file:
            fields["plan_file"] = plan_file
        show_json(fields, compact=flags["headless"])
        return
    show_graph(spec, show)
    if plan_file:
        show(f"The plan is in {plan_file}. To run it: bernstein --from-plan {plan_file}")


@click.command()
@options.run_argument
@options.budget
@options.token_budget
@options.allow_network
@options.allow_index
@allow_trifecta
@options.key
@_served
@options.headless
@options.as_json
@options.quiet
@_auto_approve
def resume(run_id: str, **flags: Any) -> None:
    """Carry on with RUN (default: latest), under the plan, settings and policies that it began with."""
    project = TunedProject(Path.cwd())
    request = RunRequest(
        budget=flags["budget"],
        token_budget=flags["token_budget"],
        allow_network=flags["allow_network"],
        allow_index=flags["allow_index"],
        trifecta_exception=trifecta_reason(flags),
        signing_key=flags["key"],
    )
    drive = partial(project.resume, run_id, request)
    try:
        finish(_follow(project, drive, flags), flags)
    except TerminalNeededError:
        if not sys.stdout.isatty():
            raise
        from bernstein.cli.runs.session import SessionConsole

        SessionConsole(project, asks=True).attend(drive)


def _is_attended(flags: dict[str, Any]) -> bool:
    """Return whether a person is at the terminal."""
    if flags["headless"] or flags["as_json"]:
        return False
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _can_ask(flags: dict[str, Any]) -> bool:
    """Return whether a plan is to be confirmed by a person before it runs."""
    return _is_attended(flags) and not flags["auto_approve"]


def _warn(message: str) -> None:
    report_warning(message)
    warn(message)


def _stop_with_the_parent() -> None:
    """Pause the run once the process that started it has ended. That process holds the other end of standard input."""
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def _follow(
    project: Project,
    drive: Callable[[RunCallbacks], Summary],
    flags: dict[str, Any],
    policy: ResolvedPolicy | None = None,
) -> Summary:
    """Show a run's progress while `drive` starts or resumes it, and then have it witnessed if it is sealed.

    `policy` is the one in force, if the caller has resolved it. With --port, the run is served under that policy.
    """
    summary = _show_progress(project, drive, flags, policy)
    witness_run(project.store, summary, _warn, policy.organisations if policy else None)
    return summary


def _show_progress(
    project: Project,
    drive: Callable[[RunCallbacks], Summary],
    flags: dict[str, Any],
    server_policy: ResolvedPolicy | None,
) -> Summary:
    has_live_server = flags["served"] == "tethered"
    if has_live_server or flags.get("tethered"):
        threading.Thread(target=_stop_with_the_parent, daemon=True).start()
    with closing(Progress(project, headless=flags["headless"], quiet=flags["quiet"])) as progress:
        callbacks = RunCallbacks(
            watch=progress.watch,
            warn=_warn,
            confirm=progress.confirm if _can_ask(flags) else None,
            attended=has_live_server or _is_attended(flags),
            check_forge=check_forge,
            started=report_started,
        )
        if server_policy is None or flags["port"] is None:
            return drive(callbacks)
        from bernstein.cli.servers.serve import serve_during_run  # few runs need a web framework

        with serve_during_run(flags["port"], server_policy, callbacks, headless=flags["headless"]) as serving_callbacks:
            return drive(serving_callbacks)


def finish(summary: Summary, flags: dict[str, Any]) -> None:
    """Open the run's pull request if it is to have one, print the summary, and exit with the run's code."""
    fields = summary.fields()
    exit_code = summary.exit_code
    pull = None
    if needs_pull_request(summary):
        from bernstein.features.forges.after_run import open_pull_request  # few runs need it

        try:
            pull = open_pull_request(Path.cwd(), summary)
        except BernsteinError as error:
            show_on_stderr(f"error: {error}")
            report_warning(str(error))
            exit_code = 1
        fields["pull_request"] = asdict(pull) if pull else None
    report_summary(fields)
    if flags["headless"] or flags["as_json"]:
        show_json(fields, compact=flags["headless"])
    else:
        show_summary(summary)
        if pull:
            show(str(pull))
    sys.exit(exit_code)
