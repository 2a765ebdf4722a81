"""The `hooks` commands, which list, check and try the lifecycle hooks."""

import functools
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bernstein.api.setup.hook_payloads import NO_MUTATING, SUPPORTED_EVENTS, UNSUPPORTED_EVENTS, read_payload
from bernstein.api.setup.hooks import ProjectHooks, RunRequest
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, show_table, warn

_NO_HOOKS_MESSAGE = "There is no hook. Name one under `hooks:` in the settings, or add .bernstein/hooks/EVENT.sh."


@click.group()
def hooks() -> None:
    """List, check and try the scripts that runs call at each step of a task."""


def _hooks_command(name: str) -> Callable[[Callable[..., None]], click.Command]:
    """Return a decorator that adds a subcommand with the shared flags, and passes it the project's hooks."""

    def decorate(command: Callable[..., None]) -> click.Command:
        @hooks.command(name)
        @click.option("--config", "--seed", "seed", type=click.Path(path_type=Path), help="The settings file.")
        @options.profile
        @options.policy
        @options.sandbox
        @options.as_json
        @functools.wraps(command)
        def wrapped(
            seed: Path | None, profile: tuple[str, ...], policy: tuple[Path, ...], sandbox: str | None, **flags: Any
        ) -> None:
            project_hooks = ProjectHooks(
                Path.cwd(), RunRequest(seed=seed, profiles=profile, sandbox=sandbox, policy_files=policy)
            )
            for note in project_hooks.diagnostics.notes:
                warn(note)
            command(project_hooks, **flags)

        return wrapped

    return decorate


@_hooks_command("list")
def list_hooks(project_hooks: ProjectHooks, as_json: bool) -> None:
    """Show each hook. Those of one event fire in this order."""
    listed = project_hooks.list_hooks()
    if as_json:
        return show_json(listed)
    rows = [
        (
            hook["event"],
            hook["script"],
            f"{hook['timeout_s']} s",
            "host" if hook["host"] else "sandbox",
            _describe_effect(hook),
        )
        for hook in listed
    ]
    return show_table([("EVENT", "SCRIPT", "TIMEOUT", "RUNS IN", ""), *rows]) if rows else show(_NO_HOOKS_MESSAGE)


def _describe_effect(hook: dict[str, Any]) -> str:
    if hook["problem"]:
        return "does not fire: see `hooks check`"
    return "can veto" if hook["can_veto"] else ""


@_hooks_command("check")
def check(project_hooks: ProjectHooks, as_json: bool) -> None:
    """Say whether each hook can fire, and which of the original's events never do. Runs none. Exits 1 on a problem."""
    listed = project_hooks.list_hooks()
    problems = [hook["problem"] for hook in listed if hook["problem"]]
    if as_json:
        unsupported = UNSUPPORTED_EVENTS | {"mutate": NO_MUTATING}
        show_json({"hooks": listed, "problems": problems, "events": SUPPORTED_EVENTS, "unsupported": unsupported})
    else:
        for hook in listed:
            if hook["problem"]:
                show(f"problem: {hook['problem']}")
            else:
                veto_note = ", and can veto" if hook["can_veto"] else ""
                show(f"ok: {hook['script']} fires {SUPPORTED_EVENTS.get(hook['event'])}{veto_note}")
        if not listed:
            show(_NO_HOOKS_MESSAGE)
        show("\nThese events of the original never fire:")
        show_table([(f"  {event}", reason) for event, reason in UNSUPPORTED_EVENTS.items()])
        show(f"The decision {NO_MUTATING}. It counts as a refusal. Plugins are not loaded.")
    sys.exit(1 if problems else 0)


def _fire_and_exit(project_hooks: ProjectHooks, event: str, payload: str | None, as_json: bool, *, dry: bool) -> None:
    """Run the event's hooks with sample data, print what each did, and exit with 1 if any refused."""
    data = project_hooks.sample_payload(event, read_payload(payload))
    fired = project_hooks.fire(event, data, dry=dry)
    refused = any(result.status != "allowed" for result in fired)
    if as_json:
        show_json({"event": event, "data": data, "refused": refused, "hooks": [*map(asdict, fired)]})
    else:
        show(f"data: {json.dumps(data)}" if fired else f"There is no {event} hook.")
        for result in fired:
            show("\n".join([result.message, *(f"| {line}" for line in result.output.splitlines()[-40:])]))
    sys.exit(1 if refused else 0)


_payload_option = click.option("--payload", metavar="JSON|FILE", help="An object whose keys go into the hook's `data`.")


@_hooks_command("run")
@click.argument("event")
@_payload_option
def run(project_hooks: ProjectHooks, event: str, payload: str | None, as_json: bool) -> None:
    """Fire EVENT's hooks on the last commit, as a run would, with sample data. Exits 1 if one refuses."""
    _fire_and_exit(project_hooks, event, payload, as_json, dry=False)


@_hooks_command("dry-run")
@click.argument("event")
@_payload_option
def dry_run(project_hooks: ProjectHooks, event: str, payload: str | None, as_json: bool) -> None:
    """Like `run`, with every hook in the sandbox, so that none can change anything or needs trust."""
    _fire_and_exit(project_hooks, event, payload, as_json, dry=True)
