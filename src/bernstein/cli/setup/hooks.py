"""`hooks list`, `check`, `run` and `dry-run`."""

import functools
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bernstein.api.hooks import Hooking
from bernstein.api.options import RunRequest
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, show_table, warn
from bernstein.errors import UsageError
from bernstein.evidence.records.hooks import FIRING, NO_MUTATING, SILENT
from bernstein.system.text import read_text

MAX_PAYLOAD_BYTES = 2**20
_NONE = "There is no hook. Name one under `hooks:` in the settings, or add .bernstein/hooks/EVENT.sh."


@click.group()
def hooks() -> None:
    """List, check and try the scripts that runs call at each step of a task."""


def _command(name: str) -> Callable[[Callable[..., None]], click.Command]:
    def decorate(command: Callable[..., None]) -> click.Command:
        @hooks.command(name)
        @click.option("--config", "--seed", "seed", type=click.Path(path_type=Path), help="The settings file.")
        @options.profile
        @options.policy
        @options.sandbox
        @options.as_json
        @functools.wraps(command)
        def wrapped(
            seed: Path | None, profile: tuple[str, ...], policy: tuple[Path, ...], sandbox: str | None, **given: Any
        ) -> None:
            found = Hooking(Path.cwd(), RunRequest(seed=seed, profiles=profile, sandbox=sandbox, policy_files=policy))
            for note in found.remarks.notes:
                warn(note)
            command(found, **given)

        return wrapped

    return decorate


@_command("list")
def list_hooks(found: Hooking, as_json: bool) -> None:
    """Show each hook. Those of one event fire in this order."""
    listed = found.listed()
    if as_json:
        return show_json(listed)
    rows = [
        (one["event"], one["script"], f"{one['timeout_s']} s", "host" if one["host"] else "sandbox", _power(one))
        for one in listed
    ]
    return show_table([("EVENT", "SCRIPT", "TIMEOUT", "RUNS IN", ""), *rows]) if rows else show(_NONE)


def _power(one: dict[str, Any]) -> str:
    return "does not fire: see `hooks check`" if one["problem"] else "can veto" * one["can_veto"]


@_command("check")
def check(found: Hooking, as_json: bool) -> None:
    """Tell whether each hook can fire, and what of the original's never can. It runs none. Exits 1 on a problem."""
    listed = found.listed()
    problems = [one["problem"] for one in listed if one["problem"]]
    if as_json:
        never = SILENT | {"mutate": NO_MUTATING}
        show_json({"hooks": listed, "problems": problems, "events": FIRING, "unsupported": never})
    else:
        for one in listed:
            fine = f"ok: {one['script']} fires {FIRING.get(one['event'])}" + ", and can veto" * one["can_veto"]
            show(f"problem: {one['problem']}" if one["problem"] else fine)
        show(f"{_NONE}\n" * (not listed) + "\nThese events of the original never fire:")
        show_table([(f"  {event}", why) for event, why in SILENT.items()])
        show(f"The decision {NO_MUTATING}. It counts as a refusal. Plugins are not loaded.")
    sys.exit(1 if problems else 0)


def _payload(written: str | None) -> dict[str, Any]:
    if written and not written.lstrip().startswith(("{", "[")):
        written = read_text(Path("/dev/stdin" if written == "-" else written), written, MAX_PAYLOAD_BYTES, [])
    try:
        payload = json.loads(written or "{}")
        json.dumps(payload, allow_nan=False)  # Python reads NaN and 1e999, and a hook's parser would not.
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--payload is not JSON ({error}). Give an object, or a file that holds one.") from None
    if not isinstance(payload, dict):
        raise UsageError('--payload must be a JSON object, such as {"title": "Fix the login"}.')
    return payload


def _fire(found: Hooking, event: str, payload: str | None, as_json: bool, *, dry: bool) -> None:
    data = found.sample(event, _payload(payload))
    fired = found.fire(event, data, dry=dry)
    refused = any(one.status != "allowed" for one in fired)
    if as_json:
        show_json({"event": event, "data": data, "refused": refused, "hooks": [*map(asdict, fired)]})
    else:
        show(f"data: {json.dumps(data)}" if fired else f"There is no {event} hook.")
        for one in fired:
            show("\n".join([one.message, *(f"| {line}" for line in one.output.splitlines()[-40:])]))
    sys.exit(int(refused))


_payload_option = click.option("--payload", metavar="JSON|FILE", help="An object whose keys go into the hook's `data`.")


@_command("run")
@click.argument("event")
@_payload_option
def run(found: Hooking, event: str, payload: str | None, as_json: bool) -> None:
    """Fire EVENT's hooks on the last commit, as a run would, with sample data. Exits 1 if one refuses."""
    _fire(found, event, payload, as_json, dry=False)


@_command("dry-run")
@click.argument("event")
@_payload_option
def dry_run(found: Hooking, event: str, payload: str | None, as_json: bool) -> None:
    """Like `run`, with every hook in the sandbox, so that none can change anything or needs trust."""
    _fire(found, event, payload, as_json, dry=True)
