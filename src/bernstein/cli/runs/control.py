"""`stop`, `diff`, `approve`, `reject` and `clean`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import click

from bernstein.api.run_control import Steering
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, tell, warn
from bernstein.engine.control.socket import Request
from bernstein.engine.operator.signing import user_name
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.text import short_ref, visible
from bernstein.identity.ssh import MAX_SIGNATURE_BYTES
from bernstein.system.text import read_text

_WAIT_S = 30
_run = click.option("--run", metavar="RUN", help="The run (default: the latest in which TASK waits).")


@click.command()
@click.argument("run", required=False)
@click.option("--force", is_flag=True, help="End every agent at once.")
@click.option(
    "--timeout", type=click.FloatRange(0, 10**6), metavar="SECONDS", help="End the agents that are left after this."
)
@options.as_json
def stop(run: str | None, force: bool, timeout: float | None, as_json: bool) -> None:
    """Let the agents of RUN (default: every run here) finish and land, start no others, and pause."""
    steering = Steering(Path.cwd())
    told = steering.stop(run, force=force)
    going = steering.wait(told, _WAIT_S if timeout is None else timeout)
    if force or timeout is not None:
        for run_id in going:
            steering.stop(run_id, force=True)
        if going := steering.wait(going, 4 * _WAIT_S):
            raise BernsteinError(f"run {going[0]} has not ended yet. Try again, or end its process.")
    if as_json:
        show_json({"stopped": [run_id for run_id in told if run_id not in going], "draining": going})
        return
    for run_id in told:
        draining = "is draining, and pauses when its agents have finished. `stop --force` ends them now."
        show(f"Run {run_id} {draining if run_id in going else 'has stopped. `bernstein status` shows where.'}")
    if not told:
        show("No run is going.")


@click.command()
@click.argument("task")
@_run
@options.as_json
def diff(task: str, run: str | None, as_json: bool) -> None:
    """Show the latest change of TASK."""
    steering = Steering(Path.cwd())
    digest, patch = steering.patch(steering.run_with(task, run), task)
    if as_json:
        show_json({"task": task, "patch_sha256": digest, "patch": patch})
    else:
        tell(f"Patch {digest}")
        show(visible(patch.removesuffix("\n")))


def _judging(command: Callable[..., None]) -> click.Command:
    patch = click.option("--patch", default="", metavar="SHA256", help="Only if this is the patch that `diff` names.")
    reason = click.option("--reason", default="", metavar="TEXT", help="Why, for the log.")
    return click.command()(click.argument("task")(_run(patch(reason(options.as_json(command))))))


def _judge(command: Literal["approve", "reject"], given: dict[str, Any], signature: str = "") -> None:
    steering, task, verdict = (
        Steering(Path.cwd()),
        given["task"],
        {"approve": "approved", "reject": "rejected"}[command],
    )
    run_id = steering.run_with(task, given["run"])
    request = Request(
        command=command,
        task=task,
        patch_sha256=given["patch"],
        by=user_name(),
        reason=given["reason"][:2000],
        signature=signature,
    )
    digest, going = steering.judge(run_id, request, given.get("key"))
    if given["as_json"]:
        show_json({"run_id": run_id, "task": task, "verdict": verdict, "patch_sha256": digest, "running": going})
    else:
        show(f"{task}: patch {digest[:12]} is {verdict}." + f" Go on with: bernstein resume {run_id}" * (not going))


@_judging
@options.key
@click.option("--request", is_flag=True, help="Only print the text to sign, for an approver who is elsewhere.")
@click.option("--signature", type=click.Path(path_type=Path), metavar="FILE", help="That approver's signature.")
def approve(request: bool, signature: Path | None, **given: Any) -> None:
    """Let the change of TASK land. It is merged and checked again first.

    In a run with allowed signers this signs the change with your SSH key. Someone elsewhere signs the text from
    --request: ssh-keygen -Y sign -n bernstein -f KEY FILE
    """
    if sum(map(bool, (request, signature, given["key"]))) > 1:
        raise UsageError("--key, --request and --signature are three ways to sign. Keep one.")
    if not request:
        armoured = read_text(signature, str(signature), 2**20, [])[:MAX_SIGNATURE_BYTES] or "-" if signature else ""
        return _judge("approve", given, armoured)
    steering = Steering(Path.cwd())
    text = steering.statement(steering.run_with(given["task"], given["run"]), given["task"], given["patch"])[0].decode()
    return show_json({"statement": text}) if given["as_json"] else show(text.removesuffix("\n"))


@_judging
def reject(**given: Any) -> None:
    """Refuse the change of TASK. The task fails, and is not tried again."""
    _judge("reject", given)


@click.command()
@click.option("--dry-run", is_flag=True, help="Only list it.")
@options.as_json
def clean(dry_run: bool, as_json: bool) -> None:
    """Remove old runs' work trees, containers and merged branches. Evidence stays, and runs can resume."""
    steering = Steering(Path.cwd())
    found, containers = steering.clean(warn, dry_run=dry_run)
    root, removed = steering.store.root, (path for left in found for path in left.paths)
    paths = [str(path.relative_to(root) if path.is_relative_to(root) else path) for path in removed]
    branches = [short_ref(left.branch[0]) for left in found if left.branch]
    if as_json:
        show_json({"removed": not dry_run, "paths": paths, "branches": branches, "containers": containers})
        return
    others = [f"the merged branch {name}" for name in branches] + [f"the container {name}" for name in containers]
    for name in (*paths, *others):
        show(f"{'Would remove' if dry_run else 'Removed'} {name}")
    if not (found or containers):
        show("There is nothing to remove.")
