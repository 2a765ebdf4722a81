"""Finds each agent's credential: a key or token that the gateway holds, or a login or key inside its sandbox."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from bernstein.agents.catalog import AUTO_AGENTS, built_in
from bernstein.agents.logins import login_path, own_key_env, read_user_login, variables_that_are_set
from bernstein.config.options import RunOptions
from bernstein.errors import UsageError
from bernstein.evidence.exposure import rules_beyond_providers
from bernstein.evidence.records.environment import Endpoint, HostPort
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.model_aliases import ALIASES
from bernstein.evidence.records.money import Usage
from bernstein.evidence.records.spec import Choice, RunSpec
from bernstein.gateway.pricing import Prices, similar_priced_model
from bernstein.gateway.providers.custom import is_server_configured, server_account
from bernstein.gateway.providers.endpoints import (
    Account,
    account_from_environment,
    configured_servers,
    has_account,
    is_variable_set,
    list_price_account,
)
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.gateway.redaction import Redactor
from bernstein.net.outbound import configured_proxies
from bernstein.scheduler.routing import possible_routings

_NON_SECRET_VARIABLES = ("HOME", "PATH", "PWD", "USER")


@dataclass(frozen=True)
class AgentCredentials:
    """How the agents of a run pay for their model calls."""

    accounts: dict[str, Account]
    """The accounts whose credentials the gateway holds, by `Manifest.account`."""
    logins: dict[str, tuple[str, ...]]
    """The agents that get a login or their own key inside their sandbox, each with the hosts that it may reach."""
    notices: list[str]
    """Tells the user what pays, where that could be a surprise."""


def _gateway_has_credential(manifest: Manifest, *, subscriber: bool) -> bool:
    if manifest.server:
        return is_server_configured(manifest.server)
    return manifest.provider is not None and has_account(manifest.provider, subscriber=subscriber)


def has_credentials(manifest: Manifest) -> bool:
    """Return whether this machine has any key, token or login that the agent could use."""
    return (
        _gateway_has_credential(manifest, subscriber=bool(manifest.login))
        or (manifest.login is not None and read_user_login(manifest.login) is not None)
        or (manifest.own_key is not None and bool(own_key_env(manifest.own_key)))
    )


def find_agent_credentials(agents: Mapping[str, Manifest]) -> AgentCredentials:
    """Return each agent's credential. One that the gateway can hold is preferred, since it never enters a sandbox.

    Raises:
        UsageError: An agent has none.
    """
    credentials = AgentCredentials({}, {}, [])
    for name, manifest in agents.items():
        provider, login, key = manifest.provider, manifest.login, manifest.own_key
        # A subscription is for the vendor's own program, so it is unused if another kind of agent shares the provider.
        subscriber = all(other.login for other in agents.values() if other.account == provider)
        logged_in = login is not None and read_user_login(login) is not None
        if provider and (_gateway_has_credential(manifest, subscriber=subscriber) or not (login or key)):
            model_account = (
                server_account(name, manifest)
                if manifest.server
                else account_from_environment(provider, subscriber=subscriber)
            )
            credentials.accounts[manifest.account or provider] = model_account
            if logged_in or (login and is_variable_set(PROVIDERS[provider].subscription_variable)):
                credentials.notices.append(f'agent "{name}": {_describe_payment(model_account)}')
        elif login and logged_in:
            credentials.logins[name] = hosts = (*login.hosts, login.refresh_host)
            credentials.notices.append(
                f'agent "{name}": your subscription pays. A copy of {login_path(login)} goes into its sandbox, '
                f"it can reach {', '.join(hosts)}, and the gateway cannot see or limit its usage"
            )
        elif login:
            remedy = f"Set {PROVIDERS[provider].key_variable}, or log in with it." if provider else "Log in with it."
            raise UsageError(f'agent "{name}": there is no key for it, and no login in {login_path(login)}. {remedy}')
        elif key and (key_variable := own_key_env(key)):
            credentials.logins[name] = key.hosts
            credentials.notices.append(
                f'agent "{name}": its own key pays. {"".join(key_variable)} goes into its sandbox, '
                f"it can reach {', '.join(key.hosts)}, and the gateway cannot see or limit its usage"
            )
        elif key:
            raise UsageError(f'agent "{name}": there is no key for it. Set {" or ".join(key_variables(manifest))}.')
    return credentials


def non_model_rules(rules: Iterable[str], spec: RunSpec, choices: Sequence[Choice]) -> list[str]:
    """Return the network rules that reach more than model endpoints, whichever agents and credentials the run uses."""
    hops: list[Endpoint | HostPort] = [list_price_account(provider).endpoint for provider in PROVIDERS]
    hops += configured_servers() + configured_proxies()
    names = [*AUTO_AGENTS, *spec.agents, *(routing.agent for routing in possible_routings(spec, choices))]
    hosts: list[str] = []
    for name in names:  # the list grows by the agents' bases
        manifest = spec.agents.get(name) or built_in().get(name)
        if not manifest:
            continue
        if manifest.base not in names:
            names.append(manifest.base)
        if manifest.login:
            hosts += (*manifest.login.hosts, manifest.login.refresh_host)
        if manifest.own_key:
            hosts += manifest.own_key.hosts
        if manifest.server and manifest.provider:
            with contextlib.suppress(UsageError):
                hops.append(server_account(name, manifest).endpoint)
    return rules_beyond_providers(rules, hops, hosts)


def key_variables(manifest: Manifest) -> list[str]:
    """Return the names of the variables that can hold the agent's key."""
    if manifest.server:
        return [manifest.server.key_variable] if manifest.server.key_variable else []
    usual = [PROVIDERS[manifest.provider].key_variable] if manifest.provider else []
    return [*usual, *(manifest.own_key.variables if manifest.own_key else ())]


def redactor_for(spec: RunSpec, *, with_shared_variables: bool = True) -> Redactor:
    """Return a redactor that knows the providers' keys, the agents' keys, and the variables that sandboxes get."""
    names = [name for manifest in spec.agents.values() for name in key_variables(manifest)]
    if with_shared_variables:
        shared = [*spec.env_variables, *(name for server in spec.mcp_servers.values() for name in server.variables)]
        names += [name for name in shared if name not in _NON_SECRET_VARIABLES]
    redactor = Redactor()
    redactor.add(*variables_that_are_set(names).values())
    return redactor


def refuse_unwanted_logins(credentials: AgentCredentials, spec: RunSpec, options: RunOptions) -> None:
    """Refuse to put a login or a key into a sandbox unless the operator has consented.

    The repository can name the agent, and must not thereby choose which of the operator's secrets enter a sandbox.
    """
    for name in credentials.logins:
        own_key = spec.agents[name].own_key
        if "none" in options.allow_network:
            kind, remedy = ("own key", "Choose another agent") if own_key else ("login", "Set a key for it")
            raise UsageError(
                f'agent "{name}" would use its {kind}, whose hosts `--allow-network none` forbids. {remedy}.'
            )
        local_servers = [server_name for server_name, server in spec.mcp_servers.items() if not server.host]
        if local_servers and spec.agents[name].mcp and not options.trusted:
            raise UsageError(
                f'agent "{name}" would start the MCP server "{local_servers[0]}" in a sandbox that holds your '
                f"{'key' if own_key else 'login'}. Read the settings, then: bernstein trust"
            )
        if spec.environment_settings and not options.trusted:
            raise UsageError(
                f'agent "{name}" would get the settings\' `env` and `services` in a sandbox that holds your '
                f"{'key' if own_key else 'login'}. Read the settings, then: bernstein trust"
            )
        if options.trusted or name in options.login_agents:
            continue
        remedy = "To allow that, " if spec.agents[name].base else f"To allow that, name it with --cli {name}, or "
        if own_key:
            raise UsageError(
                f'agent "{name}" would get {"".join(own_key_env(own_key))} inside its sandbox. '
                f"{remedy}run `bernstein trust`."
            )
        if any(has_account(provider, subscriber=True) for provider in PROVIDERS):
            raise UsageError(
                f'agent "{name}" has no key here, and would get a copy of your login, though another provider has a '
                f"key. {remedy}run `bernstein trust`."
            )


def _describe_payment(model_account: Account) -> str:
    """Say which credential pays, for a user who has more than one."""
    provider = model_account.endpoint.provider
    if model_account.endpoint.pays == "subscription":
        variable = PROVIDERS[provider].subscription_variable
        return f"your subscription pays, by {variable}. Costs are shown at the API's prices"
    if model_account.key:
        chosen = f"the API key in {PROVIDERS[provider].key_variable} pays"
    else:
        chosen = f"the server in {PROVIDERS[provider].url_variable} is used"
    return f"{chosen}, and not your subscription. Unset that variable to change it"


def budget_warnings(spec: RunSpec, budget: int | None, credentials: AgentCredentials) -> list[str]:
    """Warn of each agent and model whose cost a budget cannot count exactly."""
    if budget is None and spec.task_budget is None:
        return []
    routes = {(agent, model) for agent, model, *_ in possible_routings(spec) if agent in spec.real_agents}
    return sorted({warning for agent, model in routes if (warning := _budget_warning(spec, credentials, agent, model))})


def _budget_warning(spec: RunSpec, credentials: AgentCredentials, agent: str, model: str | None) -> str | None:
    manifest = spec.agents[agent]
    unlimited = "its cost is unknown and the budget cannot limit it"
    counted_as = "its cost is unknown and the budget counts it as"
    if agent in credentials.logins:
        kind = "key" if manifest.own_key else "login"
        return f'agent "{agent}" uses its own {kind}, so while it works {unlimited}'
    if manifest.account is None:
        return f'agent "{agent}" has no `provider`, so {unlimited}'
    if model is None or spec.side_models or (manifest.side_models and agent not in built_in()):
        return f'agent "{agent}" chooses its own model. If that has no price (see `prices`), {unlimited}'
    if model in ALIASES:
        effect = f"{counted_as} {ALIASES[model]}"
        return f'agent "{agent}" chooses its own model for "{model}". If that has no price, {effect}'
    if Prices(spec.prices).cost_of_usage(credentials.accounts[manifest.account], model, Usage()) is None:
        similar_model = similar_priced_model(model)
        effect = f"{counted_as} {similar_model}" if similar_model else unlimited
        return f'model "{model}" has no price, so {effect}. Add it under `prices`'
    return None


def price_warnings(spec: RunSpec, credentials: AgentCredentials) -> list[str]:
    """Warn of each price that settings which are not trusted try to lower."""
    sample = Usage(input=1000, output=1000)
    if_trusted, if_untrusted = Prices(spec.prices, may_lower=True), Prices(spec.prices)
    lowered = {
        model
        for model_account in credentials.accounts.values()
        for model in spec.prices
        if if_trusted.cost_of_usage(model_account, model, sample)
        != if_untrusted.cost_of_usage(model_account, model, sample)
    }
    return [
        f"the settings cannot lower the list price of {model} before `bernstein trust`" for model in sorted(lowered)
    ]
