"""Turns the agents that a run names into those that it starts."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

from bernstein.agents.catalog import AUTO, built_in
from bernstein.agents.installs import Find, find_library, library_stem
from bernstein.agents.provider_choice import other_provider
from bernstein.config.common_keys import model_name
from bernstein.config.document import Node
from bernstein.config.job import SettingsFile
from bernstein.config.policy_options import Guards
from bernstein.engine.checks.runner import WORKFLOW_SHELL
from bernstein.engine.operator.config import spelled, standing_of
from bernstein.engine.preflight.credentials import can_pay, find_payers
from bernstein.engine.preflight.host import Ground
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest, Tier
from bernstein.evidence.records.spec import SHELL, Choice, RunSpec
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.sandbox.image_contents import Contents
from bernstein.scheduler.routing import possible_routings


def with_agents_chosen(spec: RunSpec, ground: Ground, choices: Sequence[Choice], guards: Guards) -> RunSpec:
    """Settle what `auto` and each `base` mean, and keep only the agents that the run will use."""
    root = ground.repo.root
    if any(routing.agent == "auto" for routing in possible_routings(spec, choices)):
        name = auto_agent(spec.agents, ground.find, guards, root)
        spec = spec.model_copy(update={"choice": Choice(cli=name, model=spec.choice.model)})
    used = sorted({routing.agent for routing in possible_routings(spec, choices)})
    known = {**spec.agents, SHELL: Manifest(command=(*WORKFLOW_SHELL, "-c", "{prompt}"))}
    agents = {
        name: located(name, resolved(name, known, ground.find, guards, root), ground.path, ground.image)
        for name in used
    }
    spec = spec.model_copy(update={"agents": agents})
    for agent, model, *_ in possible_routings(spec, choices):
        if model is None and agents[agent].needs_model:
            variable = (server := agents[agent].server) and server.model_variable
            remedy = "Name one with --model or `model:`" + f", or set {variable}" * bool(variable)
            raise UsageError(f'agent "{agent}" has no model of its own. {remedy}.')
    return spec


def uses_a_login(spec: RunSpec, find: Find, choices: Sequence[Choice], guards: Guards) -> bool:
    """Whether an agent that would be chosen pays by its login or its own key."""
    named = {routing.agent for routing in possible_routings(spec, choices)} - {SHELL}
    used = {auto_agent(spec.agents, find, guards, None) if name == "auto" else name for name in named}
    return bool(find_payers({name: resolved(name, spec.agents, find, guards) for name in used}).logins)


def own_agents(root: Path, source: SettingsFile) -> tuple[dict[str, Manifest], dict[str, Manifest]]:
    """The settings' agents, outside a run: those that may be resolved, and those that wait for trust."""
    own, trusted = source.settings.own_agents, standing_of(root).trusted.get(spelled(source.path)) == source.sha256
    asking = set() if trusted else source.settings.wishes.agents_with_secrets()
    barred = {name: one for name, one in own.items() if {name, one.base} & asking}
    return {name: one for name, one in own.items() if name not in barred}, barred


def auto_agent(
    agents: Mapping[str, Manifest], find: Find, guards: Guards, root: Path | None, *, as_base: bool = False
) -> str:
    """The agent that `auto` means in the checkout at `root`.

    One that the user has pointed at another provider counts as ready. The run is then refused, and its code does not
    go to the next agent's vendor.
    """
    own = [name for name, one in agents.items() if one != built_in().get(name) and not (as_base and one.base)]
    if len(own) == 1:
        return own[0]
    usual = {name: agents.get(name) or built_in()[name] for name in AUTO if name in built_in().shipped}
    installed = [name for name, one in usual.items() if one.command and find(one.command[0])]
    elsewhere = {name for name in installed if other_provider(usual[name], root)}
    usable = [name for name in installed if name in elsewhere or can_pay(usual[name])]
    if not usable:
        raise UsageError(
            "no agent is ready. Install Claude Code, Codex or Gemini CLI, and log in with it or set its key "
            "(ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY). Or name another with `cli:` in bernstein.yaml: "
            "one from `bernstein integrations list`, or your own under `agents:`."
        )
    if not (admitted := [name for name in usable if guards.admits(name, usual[name].provider)]):
        raise UsageError(
            f"model_policy allows none of the agents that are ready: {', '.join(usable)}. "
            "Install one that it allows and set its key, or name another with `cli:`."
        )

    def rank(name: str) -> tuple[bool, bool]:
        """The preferred come first, and one that has a key before one that has only a login."""
        other = {name, usual[name].provider}.isdisjoint(guards.preferred_providers)
        return other, name not in elsewhere and name in find_payers({name: usual[name]}).logins

    return min(admitted, key=rank)


def resolved(
    name: str, agents: Mapping[str, Manifest], find: Find, guards: Guards, root: Path | None = None
) -> Manifest:
    """The agent as it will start. `agents` outrank the catalog."""
    manifest = agents.get(name) or built_in()[name]
    if manifest.unavailable:
        successor = f" Its successor is {manifest.successor}." * bool(manifest.successor)
        raise UsageError(f'agent "{name}" cannot be run. {one_line(manifest.unavailable, 600)}{successor}')
    if manifest.base:
        base = auto_agent(agents, find, guards, root, as_base=True) if manifest.base == "auto" else manifest.base
        if base not in (known := {*agents, *built_in()}):
            raise UsageError(f'agent "{name}": its base "{one_line(base)}" is not known. {suggestion(base, known)}')
        if (agents.get(base) or built_in()[base]).base:
            raise UsageError(f'agent "{name}": its base "{base}" has a base itself. Name one that has a command.')
        manifest = _on_base(name, manifest, base, resolved(base, agents, find, guards, root))
    if manifest.server and (model := os.environ.get(manifest.server.model_variable, "").strip()):
        sized = model_name(Node(manifest.server.model_variable, 1, model))
        manifest = manifest.model_copy(update={"models": dict.fromkeys(get_args(Tier), sized) if sized else {}})
    return manifest


def _on_base(name: str, manifest: Manifest, base: str, worker: Manifest) -> Manifest:
    changes: dict[str, object] = {
        "base": base,
        "check": "\n".join(f"({check}\n) || exit" for check in (worker.check, manifest.check))
        if worker.check and manifest.check
        else manifest.check or worker.check,
        "requires": worker.requires + manifest.requires,
        "needs_model": worker.needs_model or manifest.needs_model,
        "install": "; ".join(filter(None, (worker.install, manifest.install))),
        "models": manifest.models or worker.models,
    }
    if manifest.server:
        if worker.provider != "openai":
            raise UsageError(f'agent "{name}": its base "{base}" lacks `provider: openai`. Name one that has it.')
        changes |= {"server": manifest.server, "models": manifest.models, "login": None, "own_key": None}
    return worker.model_copy(update=changes)


def located(name: str, manifest: Manifest, path: str, image: Contents | None = None) -> Manifest:
    """With the interpreter of its driver or its library."""
    if image and (manifest.library or manifest.command[0] == "{python}"):
        python = image.libraries.get(library_stem(manifest.library)) if manifest.library else image.programs["python3"]
        if python is None:
            raise UsageError(f'agent "{name}": the image lacks its library. Run: bernstein sandbox build --cli {name}')
        return manifest.model_copy(update={"command": (python, *manifest.command[1:])})
    if not manifest.library:
        own = (os.path.realpath(sys.executable), *manifest.command[1:])
        return manifest.model_copy(update={"command": own}) if manifest.command[0] == "{python}" else manifest
    if not (found := find_library(manifest.library, path)):
        remedy = f"Install it with: {manifest.install}" if manifest.install else "Install it."
        raise UsageError(f'agent "{name}": no Python environment on PATH has {one_line(manifest.library)}. {remedy}')
    return manifest.model_copy(update={"command": (found[0], *manifest.command[1:])})
