"""The flags that say how work is run, which `run`, `serve`, `gui serve` and `mcp` share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from bernstein.cli import options
from bernstein.cli.terminal import warn
from bernstein.config.common_keys import MAX_AGENTS
from bernstein.config.job import Overrides
from bernstein.config.options import Terms
from bernstein.config.policy_options import PERMISSIONS, PRESETS, Guards, blast_radius
from bernstein.engine.runs import Audience
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import Origin, RunSpec
from bernstein.evidence.records.text import one_line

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
    click.option("--skip-gate", multiple=True, metavar="NAME", help="Leave out one gate. The log records it."),
    click.option(
        "--skip-gate-reason", default="no reason given", metavar="TEXT", help="Why the gate is left out, for the log."
    ),
)


def run_flags(command: F) -> F:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def as_words(given: dict[str, Any]) -> list[str]:
    """The flags again, for another process, without the budget."""
    words = []
    for option in click.command()(run_flags(lambda: None)).params:
        value = given[option.name or ""]
        if isinstance(value, bool):
            words += option.opts[:1] * value
        elif value is not None and option.name != "budget":
            words += [f"{option.opts[0]}={one}" for one in (value if isinstance(value, tuple) else [value])]
    return words


def wishes(given: dict[str, Any]) -> tuple[Overrides, Terms]:
    skipped = tuple(dict.fromkeys(given["skip_gate"]))
    if given["model"] and one_line(given["model"]).lstrip("-") != given["model"]:
        raise UsageError("--model: this is not a model's name. Write one such as sonnet or gpt-5.5.")
    same = {name: given[name] for name in ("seed", "cli", "model", "max_agents", "budget", "land")}
    same["plan_only"] = given.get("plan_only", False)
    if given["approval"] == "pr" and given["merge"] == "direct":
        raise UsageError("--approval pr leaves your branch alone, and --merge direct moves it. Keep one.")
    same |= {"merge": "pr" if given["approval"] == "pr" else given["merge"], "auto_pr": given["auto_pr"]}
    try:
        radii = () if given["max_blast_radius"] is None else (blast_radius(given["max_blast_radius"]),)
    except ValueError as error:
        raise UsageError(f"--max-blast-radius: {error}") from error
    guards = Guards(
        policies=given["policy"],
        blast_radii=radii,
        permissions=tuple(filter(None, [given["permission_profile"]])),
        allowed_signers=tuple(filter(None, [given["allowed_signers"]])),
    )
    terms = Terms(
        profiles=(*given["profile"], PRESETS[given["compliance"] or "none"]),
        guards=guards,
        key=given["key"],
        trifecta_exception=exception(given),
        public=given["public_repository"],
        allow_network=given["allow_network"],
        allow_index=given["allow_index"],
        sandbox=given["sandbox"],
        image=given["image"],
        mounts=given["mount"],
        logins=tuple(filter(None, [given["cli"]])),
        skipped_gates=skipped,
        skip_reason=given["skip_gate_reason"] if skipped else "",
    )
    origins = tuple(sorted(set(given["origin"])))
    return Overrides(**same, skip_gates=skipped, approval=given["approval"] == "review", origins=origins), terms


async def vet(spec: RunSpec, terms: Terms) -> None:
    """For `Audience`."""
    from bernstein.cli.forges import pulls  # few runs need it

    await pulls.vet(spec, terms)


REHEARSAL = Audience(lambda *_: None, warn, vet=vet)
"""For finding out whether a run could start."""


def exception(given: dict[str, Any]) -> str:
    reason = given["allow_trifecta"]
    if reason is not None and (not reason.strip() or reason.startswith("-")):
        raise UsageError('--allow-trifecta needs a reason for the log, such as: "our own team writes every ticket"')
    return one_line(reason or "")
