"""Reads `bernstein.yaml`."""

import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from bernstein.config.autofix import Autofix, read_autofix
from bernstein.config.common_keys import MAX_AGENTS, Shared, read_choice, read_shared
from bernstein.config.context import read_context_options
from bernstein.config.document import Node
from bernstein.config.fields import Fields, Remarks
from bernstein.config.hooks import Wanted, read_named_hooks
from bernstein.config.manifests import read_manifest
from bernstein.config.mcp import read_mcp
from bernstein.config.policy_options import Guards, read_guards
from bernstein.config.privileged import Wishes, read_wishes
from bernstein.config.quality_gates import Gates, read_gates
from bernstein.config.strategy import Strategy, read_strategy
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.mcp import McpSettings
from bernstein.evidence.records.money import Price
from bernstein.evidence.records.sources import ContextOptions
from bernstein.evidence.records.spec import Choice
from bernstein.evidence.records.text import one_line

NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_-]|\.(?!\.|lock$|$)){0,63}")
"""Names of tasks, agents and gates. They become parts of git refs, file names and commit trailers."""

_WEEK = 7 * 86400

# These limit a server, a planner or an integration that a plan run does not start.
_HARMLESS = ("rate_limit",)


@dataclass(frozen=True)
class Settings:
    shared: Shared
    agents: Mapping[str, Manifest]
    """All that can be named. A shipped one is read when it is looked up."""
    own_agents: dict[str, Manifest]
    role_choices: dict[str, Choice]
    gates: Gates
    may_skip_gates: bool
    prices: dict[str, Price]
    limits: dict[str, int]
    """The numeric fields of a `RunSpec` that the file sets."""
    shared_dirs: tuple[str, ...]
    copy_files: tuple[str, ...]
    setup_command: str | None
    side_models: tuple[str, ...]
    pause_on_rate_limit: bool
    mcp: dict[str, McpSettings]
    wishes: Wishes
    strategy: Strategy
    autofix: Autofix
    guards: Guards
    context: ContextOptions
    hooks: tuple[Wanted, ...]


def checked_name(node: Node, what: str, name: str) -> str:
    if not NAME.fullmatch(name):
        raise node.error(f'"{one_line(name)}" cannot be {what}. Use up to 64 letters, digits, "-", "_" and inner dots.')
    return name


def read_settings(node: Node, root: Path, built_in: Mapping[str, Manifest], remarks: Remarks) -> Settings:
    fields = Fields(node, "the settings", remarks)
    own: dict[str, Manifest] = {}
    for name, entry in fields.named("agents").items():
        if name.lower() == "auto":
            raise entry.node.error('"auto" means any installed agent. Give this one another name.')
        template = shipped if (shipped := built_in.get(name)) and not shipped.command else None
        own[checked_name(entry.node, "an agent's name", name)] = read_manifest(entry, template)
    agents = ChainMap(own, cast(dict[str, Manifest], built_in))
    gates, setup = fields.section("quality_gates"), fields.section("worktree_setup")
    limits = {
        "max_retries": fields.integer("max_retries", 0, 100),
        "task_timeout_s": fields.integer("task_timeout_s", 1, _WEEK),
        "check_timeout_s": gates.integer("timeout_s", 1, _WEEK),
        "max_checks": gates.integer("parallel", 1, MAX_AGENTS),
        "setup_timeout_s": setup.integer("timeout_s", 1, _WEEK),
        "task_budget": fields.money("max_cost_per_agent") or None,
    }
    settings = Settings(
        shared=read_shared(fields, agents),
        agents=agents,
        own_agents=own,
        role_choices=_role_choices(fields, agents),
        may_skip_gates=gates.flag("allow_bypass") is not False,
        gates=read_gates(gates, checked_name),
        prices={model: _price(entry) for model, entry in fields.named("prices").items()},
        limits={name: value for name, value in limits.items() if value is not None},
        shared_dirs=_private_paths(setup, "symlink_dirs"),
        copy_files=_private_paths(setup, "copy_files"),
        setup_command=setup.text("setup_command"),
        side_models=tuple(fields.texts("side_models")),
        pause_on_rate_limit=fields.flag("pause_on_rate_limit") is not False,
        guards=read_guards(fields, root, agents),
        strategy=(strategy := read_strategy(fields, agents, own_agents=bool(own))),
        autofix=read_autofix(fields.section("autofix")),
        context=read_context_options(fields),
        hooks=read_named_hooks(fields),
        mcp=(mcp := read_mcp(fields)),
        wishes=read_wishes(fields, own, built_in, mcp, by_pull_request=strategy.by_pull_request),
    )
    setup.finish()
    fields.finish(_HARMLESS)
    return settings


def _role_choices(settings: Fields, agents: Mapping[str, Manifest]) -> dict[str, Choice]:
    choices = {}
    for written, fields in settings.named("role_model_policy").items():
        if (role := written.strip().lower()) in choices:
            raise fields.node.error(f'the role "{one_line(written)}" was already given. Keep only one.')
        choices[role] = read_choice(fields, agents, fields.take("provider"))
        fields.finish()
    return choices


def _price(fields: Fields) -> Price:
    rates = {name: fields.money(name) for name in ("input", "output", "cache_read", "cache_write")}
    for name in ("input", "output"):
        if rates[name] is None:
            raise fields.missing(name, f"`{name}: 3`, in US dollars for a million tokens")
    fields.finish()
    return Price.model_validate(rates)


def _private_paths(fields: Fields, name: str) -> tuple[str, ...]:
    found = fields.paths(name)
    for path in found:
        if path == "." or {".git", ".sdd"} & set(path.lower().split("/")):
            raise fields.node.error(f"{name} names \"{path}\", which holds git's or Bernstein's own state. Remove it.")
    return found
