"""Turns the agents that a run names, `auto` and those with a `base` among them, into the commands that it starts."""

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

from bernstein.agents.access.project_choices import find_project_choice
from bernstein.agents.access.resolve import find_access
from bernstein.agents.catalog import AUTO_AGENTS, built_in
from bernstein.agents.installs import ProgramFinder, find_library, library_stem
from bernstein.config.job import SettingsFile
from bernstein.config.reading.document import Node
from bernstein.config.reading.types import model_name, parse_model_name
from bernstein.config.sections.policy_options import PolicyOptions
from bernstein.engine.checks.runner import WORKFLOW_SHELL
from bernstein.engine.operator.config import read_operator_config
from bernstein.engine.preflight.credentials import find_agent_credentials, has_credentials
from bernstein.engine.preflight.host import HostResources
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest, Tier
from bernstein.evidence.records.spec import SHELL_AGENT, Choice, RunSpec
from bernstein.gateway.accounts.account import ModelAccess
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.sandbox.image_contents import ImageContents
from bernstein.scheduler.routing import possible_routings
from bernstein.text.display import one_line, suggestion


def with_agents_chosen(
    spec: RunSpec, host: HostResources, choices: Sequence[Choice], policy_options: PolicyOptions
) -> RunSpec:
    """Return the specification with `auto` and each `base` resolved, and with only the agents that the run may use.

    Raises:
        UsageError: No agent is ready, or one cannot be run or lacks a model.
    """
    root = host.repo.root / spec.project_folder
    if any(routing.agent == "auto" for routing in possible_routings(spec, choices)):
        name = choose_auto_agent(spec.agents, host.find_program, policy_options, root)
        spec = spec.model_copy(update={"choice": Choice(cli=name, model=spec.choice.model)})
    known = {**spec.agents, SHELL_AGENT: Manifest(command=(*WORKFLOW_SHELL, "-c", "{prompt}"))}
    agents = {}
    for name in sorted({routing.agent for routing in possible_routings(spec, choices)}):
        manifest = resolve_manifest(name, known, host.find_program, policy_options, root)
        agents[name] = with_interpreter(name, _with_users_models(manifest), host.search_path, host.image)
    spec = spec.model_copy(update={"agents": agents})
    for agent, model in dict.fromkeys((agent, model) for agent, model, *_ in possible_routings(spec, choices)):
        if model and "/" in model:
            _refuse_other_providers_model(agent, agents[agent], model)
        if model is None and agents[agent].needs_model:
            remedy = "Name one with --model or `model:`"
            server = agents[agent].server
            if server and server.model_variable:
                remedy += f", or set {server.model_variable}"
            raise UsageError(f'agent "{agent}" has no model of its own. {remedy}.')
    return spec


def _refuse_other_providers_model(agent: str, manifest: Manifest, model: str) -> None:
    """Refuse a name such as `bedrock/…`, with which some agents choose a provider, if the calls would go elsewhere.

    A company's gateway or a reseller may well know such names, so only the vendors' own APIs and Azure count.
    """
    access = _usable_access(manifest)
    if access is None:
        return
    account = access.main
    is_vendor = account.base_url == PROVIDERS[account.api.name].default_url
    is_own_prefix = model.partition("/")[0].lower() in (
        account.api.name,
        account.api.price_table_id,
        "models",
        "openai",
    )
    if (is_vendor or account.endpoint.cloud == "azure") and not is_own_prefix:
        raise UsageError(
            f'agent "{agent}": the model "{one_line(model)}" names another provider than {account.endpoint.host}, '
            "where its calls would go. Nothing was sent there. Set that provider's variables, or name another model."
        )


def _usable_access(manifest: Manifest) -> ModelAccess | None:
    try:
        return find_access(manifest)
    except UsageError:
        return None  # the search for its credential reports this, with the agent's name


def _with_users_models(manifest: Manifest) -> Manifest:
    """Return the manifest with the models that the user's own configuration of the agent names."""
    if (access := _usable_access(manifest)) is None:
        return manifest
    try:
        default_model = parse_model_name(access.default_model) or ""
    except ValueError as error:
        source = "ANTHROPIC_MODEL, GEMINI_MODEL or `model` in the agent's own settings"
        raise UsageError(f"{source}: {error}") from error
    return manifest.model_copy(update={"models": {**manifest.models, **access.models}, "default_model": default_model})


def uses_a_login(spec: RunSpec, find: ProgramFinder, choices: Sequence[Choice], policy_options: PolicyOptions) -> bool:
    """Return whether an agent that would be chosen gets a login or its own key inside its sandbox."""
    named = {routing.agent for routing in possible_routings(spec, choices)} - {SHELL_AGENT}
    used = {choose_auto_agent(spec.agents, find, policy_options, None) if name == "auto" else name for name in named}
    manifests = {name: resolve_manifest(name, spec.agents, find, policy_options) for name in used}
    return bool(find_agent_credentials(manifests).logins)


def own_agents(root: Path, source: SettingsFile) -> tuple[dict[str, Manifest], dict[str, Manifest]]:
    """Return the agents that the settings define, for use outside a run: the usable ones, and those that need trust."""
    defined = source.settings.own_agents
    read_secrets = (
        set() if read_operator_config(root).trusts(source) else source.settings.privileged.agents_with_secrets()
    )
    untrusted = {name: manifest for name, manifest in defined.items() if {name, manifest.base} & read_secrets}
    return {name: manifest for name, manifest in defined.items() if name not in untrusted}, untrusted


def choose_auto_agent(
    agents: Mapping[str, Manifest],
    find: ProgramFinder,
    policy_options: PolicyOptions,
    root: Path | None,
    *,
    as_base: bool = False,
) -> str:
    """Return the agent that `auto` means in the checkout at `root`.

    If the settings define exactly one agent, that is the one. Otherwise it is the best of the usual agents that are
    ready. An agent that the user has pointed at another provider counts as ready: the run is then refused, and its code
    does not go to the next agent's vendor.

    Raises:
        UsageError: No agent is ready, or `model_policy` allows none that is.
    """
    defined = [name for name, manifest in agents.items() if manifest != built_in().get(name)]
    if as_base:
        defined = [name for name in defined if not agents[name].base]
    if len(defined) == 1:
        return defined[0]
    usual = {name: agents.get(name) or built_in()[name] for name in AUTO_AGENTS if name in built_in().shipped}
    installed = [name for name, manifest in usual.items() if manifest.command and find(manifest.command[0])]
    redirected = {name for name in installed if find_project_choice(usual[name], root)}
    ready = [name for name in installed if name in redirected or has_credentials(usual[name])]
    if not ready:
        raise UsageError(
            "no agent is ready. Install Claude Code, Codex or Gemini CLI, and log in with it or set its key "
            "(ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY). Or name another with `cli:` in bernstein.yaml: "
            "one from `bernstein integrations list`, or your own under `agents:`."
        )
    allowed = [name for name in ready if policy_options.allows_provider(name, usual[name].provider)]
    if not allowed:
        raise UsageError(
            f"model_policy allows none of the agents that are ready: {', '.join(ready)}. "
            "Install one that it allows and set its key, or name another with `cli:`."
        )

    def rank(name: str) -> tuple[bool, bool]:
        """Sort preferred agents first, and an agent with a key before one that has only a login."""
        is_not_preferred = {name, usual[name].provider}.isdisjoint(policy_options.preferred_providers)
        has_only_login = False
        with contextlib.suppress(UsageError):  # the run is then refused, and does not go to the next vendor
            has_only_login = find_agent_credentials({name: usual[name]}).uses_login_file(name, usual[name])
        return is_not_preferred, has_only_login and name not in redirected

    return min(allowed, key=rank)


def resolve_manifest(
    name: str,
    agents: Mapping[str, Manifest],
    find: ProgramFinder,
    policy_options: PolicyOptions,
    root: Path | None = None,
) -> Manifest:
    """Return an agent's manifest, merged with its base and with the model that its server's variable names.

    A manifest in `agents` outranks the catalog's.

    Raises:
        UsageError: The agent is unavailable, or its base cannot be used.
    """
    manifest = agents.get(name) or built_in()[name]
    if manifest.unavailable:
        successor = f" Its successor is {manifest.successor}." if manifest.successor else ""
        raise UsageError(f'agent "{name}" cannot be run. {one_line(manifest.unavailable, 600)}{successor}')
    if base := manifest.base:
        if base == "auto":
            base = choose_auto_agent(agents, find, policy_options, root, as_base=True)
        known = {*agents, *built_in()}
        if base not in known:
            raise UsageError(f'agent "{name}": its base "{one_line(base)}" is not known. {suggestion(base, known)}')
        if (agents.get(base) or built_in()[base]).base:
            raise UsageError(f'agent "{name}": its base "{base}" has a base itself. Name one that has a command.')
        manifest = _merge_with_base(name, manifest, base, resolve_manifest(base, agents, find, policy_options, root))
    if manifest.server and (written := os.environ.get(manifest.server.model_variable, "").strip()):
        model = model_name(Node(manifest.server.model_variable, 1, written))
        manifest = manifest.model_copy(update={"models": dict.fromkeys(get_args(Tier), model) if model else {}})
    return manifest


def _merge_with_base(name: str, manifest: Manifest, base_name: str, base: Manifest) -> Manifest:
    """Return the base's manifest with the agent's own check, requirements, models and server added."""
    if base.check and manifest.check:
        check = "\n".join(f"({script}\n) || exit" for script in (base.check, manifest.check))
    else:
        check = manifest.check or base.check
    changes: dict[str, object] = {
        "base": base_name,
        "check": check,
        "requires": base.requires + manifest.requires,
        "needs_model": base.needs_model or manifest.needs_model,
        "install": "; ".join(filter(None, (base.install, manifest.install))),
        "models": manifest.models or base.models,
    }
    if manifest.server:
        if base.provider != "openai":
            raise UsageError(f'agent "{name}": its base "{base_name}" lacks `provider: openai`. Name one that has it.')
        changes |= {"server": manifest.server, "models": manifest.models, "login": None, "own_key": None}
    return base.model_copy(update=changes)


def with_interpreter(name: str, manifest: Manifest, path: str, image: ImageContents | None = None) -> Manifest:
    """Return the manifest with the Python that runs its driver: the one that has its library, if it needs a library.

    Raises:
        UsageError: No Python on `path`, or in the image, has the library.
    """
    if not (manifest.library or manifest.command[0] == "{python}"):
        return manifest
    if image:
        python = image.libraries.get(library_stem(manifest.library)) if manifest.library else image.programs["python3"]
        if python is None:
            raise UsageError(f'agent "{name}": the image lacks its library. Run: bernstein sandbox build --cli {name}')
    elif not manifest.library:
        python = os.path.realpath(sys.executable)
    elif found := find_library(manifest.library, path):
        python, _version = found
    else:
        remedy = f"Install it with: {manifest.install}" if manifest.install else "Install it."
        raise UsageError(f'agent "{name}": no Python environment on PATH has {one_line(manifest.library)}. {remedy}')
    return manifest.model_copy(update={"command": (python, *manifest.command[1:])})
