"""The commands `stop`, `diff`, `approve`, `reject` and `clean`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import click

from bernstein.api.formatting import visible
from bernstein.api.runs.control import RunControl, read_signature
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, show_on_stderr, warn
from bernstein.errors import UsageError

_run_option = click.option("--run", metavar="RUN", help="The run (default: the latest in which TASK waits).")


@click.command()
@click.argument("run", required=False)
@click.option("--force", is_flag=True, help="End every agent at once.")
@click.option(
    "--timeout", type=click.FloatRange(0, 10**6), metavar="SECONDS", help="End the agents that are left after this."
)
@options.as_json
def stop(run: str | None, force: bool, timeout: float | None, as_json: bool) -> None:
    """Let the agents of RUN (default: every run here) finish and land, start no others, and pause."""
    was_going, draining = RunControl(Path.cwd()).stop_and_wait(run, force=force, timeout_s=timeout)
    if as_json:
        show_json({"stopped": [run_id for run_id in was_going if run_id not in draining], "draining": draining})
        return
    for run_id in was_going:
        if run_id in draining:
            show(f"Run {run_id} is draining, and pauses when its agents have finished. `stop --force` ends them now.")
        else:
            show(f"Run {run_id} has stopped. `bernstein status` shows where.")
    if not was_going:
        show("No run is going.")


@click.command()
@click.argument("task")
@_run_option
@options.as_json
def diff(task: str, run: str | None, as_json: bool) -> None:
    """Show the latest change of TASK."""
    control = RunControl(Path.cwd())
    digest, patch = control.patch(control.run_for_task(task, run), task)
    if as_json:
        show_json({"task": task, "patch_sha256": digest, "patch": patch})
    else:
        show_on_stderr(f"Patch {digest}")
        show(visible(patch.removesuffix("\n")))


def _review_command(command: Callable[..., None]) -> click.Command:
    """Make a command that takes the arguments that `approve` and `reject` share."""
    patch = click.option("--patch", default="", metavar="SHA256", help="Only if this is the patch that `diff` names.")
    reason = click.option("--reason", default="", metavar="TEXT", help="Why, for the log.")
    return click.command()(click.argument("task")(_run_option(patch(reason(options.as_json(command))))))


def _judge(command: Literal["approve", "reject"], flags: dict[str, Any], signature: str = "") -> None:
    control = RunControl(Path.cwd())
    task = flags["task"]
    run_id = control.run_for_task(task, flags["run"])
    digest, running = control.review_change(
        run_id,
        task,
        command,
        patch_sha256=flags["patch"],
        reason=flags["reason"],
        signature=signature,
        key=flags.get("key"),
    )
    verdict = "approved" if command == "approve" else "rejected"
    if flags["as_json"]:
        show_json({"run_id": run_id, "task": task, "verdict": verdict, "patch_sha256": digest, "running": running})
    else:
        resume_hint = "" if running else f" To continue: bernstein resume {run_id}"
        show(f"{task}: patch {digest[:12]} is {verdict}.{resume_hint}")


@_review_command
@options.key
@click.option("--request", is_flag=True, help="Only print the text to sign, for an approver who is elsewhere.")
@click.option("--signature", type=click.Path(path_type=Path), metavar="FILE", help="That approver's signature.")
def approve(request: bool, signature: Path | None, **flags: Any) -> None:
    """Let the change of TASK land. It is merged and checked again first.

    In a run with allowed signers this signs the change with your SSH key. Someone elsewhere signs the text from
    --request: ssh-keygen -Y sign -n bernstein -f KEY FILE
    """
    if sum(map(bool, (request, signature, flags["key"]))) > 1:
        raise UsageError("--key, --request and --signature are three ways to sign. Keep one.")
    if not request:
        _judge("approve", flags, read_signature(signature) if signature else "")
        return
    control = RunControl(Path.cwd())
    run_id = control.run_for_task(flags["task"], flags["run"])
    statement, _ = control.approval_statement(run_id, flags["task"], flags["patch"])
    if flags["as_json"]:
        show_json({"statement": statement.decode()})
    else:
        show(statement.decode().removesuffix("\n"))


@_review_command
def reject(**flags: Any) -> None:
    """Reject the change of TASK. The task fails, and is not tried again."""
    _judge("reject", flags)


@click.command()
@click.option("--dry-run", is_flag=True, help="List what would be removed, and remove nothing.")
@options.as_json
def clean(dry_run: bool, as_json: bool) -> None:
    """Remove old runs' work trees, containers and merged branches. Evidence stays, and runs can resume."""
    cleanup = RunControl(Path.cwd()).clean(warn, dry_run=dry_run)
    if as_json:
        show_json(
            {
                "removed": not dry_run,
                "paths": cleanup.paths,
                "branches": cleanup.branches,
                "containers": cleanup.containers,
            }
        )
        return
    names = [
        *cleanup.paths,
        *(f"the merged branch {name}" for name in cleanup.branches),
        *(f"the container {name}" for name in cleanup.containers),
    ]
    for name in names:
        show(f"{'Would remove' if dry_run else 'Removed'} {name}")
    if not names:
        show("There is nothing to remove.")
