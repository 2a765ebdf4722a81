"""The flags that say how work is run. `run` shares them with every command that starts runs, such as `serve`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from bernstein.api.formatting import one_line
from bernstein.api.project import (
    MAX_AGENTS,
    PERMISSIONS,
    PRESETS,
    Origin,
    RunCallbacks,
    RunOptions,
    RunRequest,
    RunSpec,
    blast_radius,
)
from bernstein.cli import options
from bernstein.cli.terminal import warn
from bernstein.errors import UsageError

F = TypeVar("F", bound=Callable[..., None])

allow_trifecta = click.option(
    "--allow-trifecta", metavar="REASON", help="Let private data, untrusted input and a way out meet. It is logged."
)
_FLAGS = (
    click.option(
        "--approval",
        type=click.Choice(["auto", "review", "pr"], False),
        help="review: each change waits for you. pr: the same as --merge pr.",
    ),
    click.option(
        "--merge",
        type=click.Choice(["direct", "pr"], False),
        help="pr: open a pull request, and leave your branch alone.",
    ),
    click.option("--auto-pr", is_flag=True, help="Open a pull request too, once the run is sealed."),
    click.option(
        "--land", type=click.Choice(["plan", "ready"], False), help="Land in the plan's order, or as work arrives."
    ),
    options.profile,
    options.policy,
    click.option("--compliance", type=click.Choice(list(PRESETS), False), help="regulated: the profile of that name."),
    click.option("--permission-profile", type=click.Choice(PERMISSIONS, False), help="What agents may do at all."),
    click.option("--max-blast-radius", metavar="0..1", help="Land no change that is larger or riskier than this."),
    click.option(
        "--allowed-signers",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="The SSH keys of those who may start and approve.",
    ),
    options.key,
    click.option(
        "--origin",
        multiple=True,
        type=click.Choice(get_args(Origin), False),
        help="The tasks' text came from there, and so is untrusted input.",
    ),
    allow_trifecta,
    click.option("--public-repository", is_flag=True, help="Do not count the repository's files as private data."),
    click.option(
        "--personal-instructions", is_flag=True, help="Give agents your own instructions, skills and preferences."
    ),
    options.allow_network,
    options.allow_index,
    options.sandbox,
    options.image,
    click.option(
        "--mount", multiple=True, metavar="PATH", help="Let agents and checks read this too. Can be repeated."
    ),
    options.seed,
    click.option("--cli", metavar="AGENT", help="The agent for steps that name none."),
    click.option("--model", metavar="NAME", help="The model for steps that name none."),
    click.option("--max-agents", type=click.IntRange(1, MAX_AGENTS), metavar="N", help="How many agents work at once."),
    options.budget,
    options.token_budget,
    click.option("--skip-gate", multiple=True, metavar="NAME", help="Leave out one check. The log records it."),
    click.option(
        "--skip-gate-reason", default="no reason given", metavar="TEXT", help="Why the check is left out, for the log."
    ),
)


def run_flags(command: F) -> F:
    """Add the flags of a run to a click command."""
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def as_arguments(flags: dict[str, Any]) -> list[str]:
    """Return the flags of a run as arguments for another process. The caller adds the budget itself."""
    arguments = []
    for option in click.command()(run_flags(lambda: None)).params:
        value = flags[option.name or ""]
        if value is True:
            arguments.append(option.opts[0])
        elif value is not None and value is not False and option.name != "budget":
            values = value if isinstance(value, tuple) else [value]
            arguments += [f"{option.opts[0]}={item}" for item in values]
    return arguments


def request_from_flags(flags: dict[str, Any]) -> RunRequest:
    """Check the values that click parsed for `run_flags`, and return them as a request."""
    if flags["model"] and one_line(flags["model"]).lstrip("-") != flags["model"]:
        raise UsageError("--model: this is not a model's name. Write one such as sonnet or gpt-5.5.")
    if flags["approval"] == "pr" and flags["merge"] == "direct":
        raise UsageError("--approval pr leaves your branch alone, and --merge direct moves it. Keep one.")
    try:
        max_blast_radius = None if flags["max_blast_radius"] is None else blast_radius(flags["max_blast_radius"])
    except ValueError as error:
        raise UsageError(f"--max-blast-radius: {error}") from error
    return RunRequest(
        seed=flags["seed"],
        cli=flags["cli"],
        model=flags["model"],
        max_agents=flags["max_agents"],
        budget=flags["budget"],
        token_budget=flags["token_budget"],
        skipped_checks=tuple(dict.fromkeys(flags["skip_gate"])),
        skip_reason=flags["skip_gate_reason"] if flags["skip_gate"] else "",
        approval=flags["approval"] == "review",
        merge="pr" if flags["approval"] == "pr" else flags["merge"],
        auto_pr=flags["auto_pr"],
        land=flags["land"],
        plan_only=flags.get("plan_only", False),
        origins=tuple(sorted(set(flags["origin"]))),
        profiles=(*flags["profile"], PRESETS[flags["compliance"] or "none"]),
        policy_files=flags["policy"],
        permission_profile=flags["permission_profile"],
        max_blast_radius=max_blast_radius,
        allowed_signers=flags["allowed_signers"],
        signing_key=flags["key"],
        sandbox=flags["sandbox"],
        image=flags["image"],
        allow_network=flags["allow_network"],
        allow_index=flags["allow_index"],
        mounts=flags["mount"],
        trifecta_exception=trifecta_reason(flags),
        public_repository=flags["public_repository"],
        personal_instructions=flags["personal_instructions"],
    )


def trifecta_reason(flags: dict[str, Any]) -> str:
    """Return the reason that --allow-trifecta gives, or an empty string if the flag is absent."""
    reason = flags["allow_trifecta"]
    if reason is not None and (not reason.strip() or reason.startswith("-")):
        raise UsageError('--allow-trifecta needs a reason for the log, such as: "our own team writes every ticket"')
    return one_line(reason or "")


async def check_forge(spec: RunSpec, run_options: RunOptions) -> None:
    """Check that the run's pull request could be opened."""
    from bernstein.features.forges import after_run  # few runs need it

    await after_run.check_forge(Path.cwd(), spec, run_options)


DRY_RUN_FLAGS = RunCallbacks(lambda *_: None, warn, check_forge=check_forge)
"""The callbacks for finding out whether a run could start."""
