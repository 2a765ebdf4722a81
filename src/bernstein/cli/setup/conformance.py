"""The `integrations test` command, which puts an agent through the conformance run."""

import contextlib
import os
import sys
from pathlib import Path

import click

from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, show_on_stderr

# The cases are named here as well as in the feature, so that `integrations list` need not load the engine.
_CASES = (
    "edit",
    "billing",
    "401",
    "429",
    "cut-stream",
    "timeout",
    "large-prompt",
    "hooks",
    "instructions",
    "restriction",
    "variables",
)


@click.command()
@click.argument("name")
@click.option("--case", "cases", multiple=True, type=click.Choice(_CASES), help="Run only this case. Repeatable.")
@click.option(
    "--hints",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A YAML file of how the agent edits, and its hooks.",
)
@click.option("--model", metavar="NAME", help="The model to name to the agent. The scripted one answers anyway.")
@click.option("--mount", "mounts", multiple=True, metavar="PATH", help="Show this in the sandbox. Repeatable.")
@click.option(
    "--timeout", type=click.IntRange(1, 3600), default=300, metavar="SECONDS", show_default=True, help="For each run."
)
@click.option("--jobs", type=click.IntRange(1, 8), metavar="N", help="Cases at once. By default, one for each core.")
@click.option("--keep", is_flag=True, help="Keep the scratch repositories, with their logs.")
@options.as_json
def test(
    name: str,
    cases: tuple[str, ...],
    hints: Path | None,
    model: str | None,
    mounts: tuple[str, ...],
    timeout: int,
    jobs: int | None,
    keep: bool,
    as_json: bool,
) -> None:
    """Put an agent through the conformance run.

    NAME is a built-in agent, or one in bernstein.yaml. The real program runs confined, through the gateway, against a
    scripted model, in scratch repositories. It needs no key and no network, and exits 1 if a case fails.
    """
    from bernstein.features.conformance.scratch import scratch_folder
    from bernstein.features.conformance.suite import find_subject, run_cases

    subject = find_subject(Path.cwd(), name, hints, model, mounts, timeout)
    results = []
    show_result = show_on_stderr if as_json else show
    if subject.repository:
        show_on_stderr(
            f"Trying {name} on a copy of your last commit. A script or an edit that is not committed is left out."
        )
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(scratch_folder(keep=keep))
        if keep:
            stack.callback(show_on_stderr, f"Kept in {folder}. Each run's keys are in `state`, beside its repository.")
        running = run_cases(subject, cases, folder, jobs or os.cpu_count() or 1)
        for result in stack.enter_context(contextlib.closing(running)):
            results.append(result)
            detail = result.detail.replace("\n", "\n" + " " * 30)
            show_result(f"{result.status:<14}  {result.case:<12}  {detail}")
    failed = [result.case for result in results if result.status == "failed"]
    passed_all = not failed and len(results) == len(_CASES)
    if as_json:
        show_json({"agent": name, "end_to_end": passed_all, "cases": [result.model_dump() for result in results]})
    elif passed_all:
        show(f"{name} is end-to-end.")
    elif failed:
        show(f"{name} failed: {', '.join(failed)}.")
    else:
        show("No case failed.")
    sys.exit(1 if failed else 0)
