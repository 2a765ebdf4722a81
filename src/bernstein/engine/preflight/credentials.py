"""What pays for each agent: a key or a token that stays at the gateway, or else its own login or key."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from bernstein.agents.catalog import AUTO, built_in
from bernstein.agents.logins import given_key, login_path, set_variables, users_login
from bernstein.config.options import Terms
from bernstein.errors import UsageError
from bernstein.evidence.exposure import beyond
from bernstein.evidence.records.aliases import ALIASES
from bernstein.evidence.records.environment import Endpoint, Hop
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.money import Usage
from bernstein.evidence.records.spec import Choice, RunSpec
from bernstein.gateway.pricing import Prices, relative
from bernstein.gateway.providers.custom import has_server, server_account
from bernstein.gateway.providers.endpoints import Account, account, has_account, is_set, listed_account, named_servers
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.net.outbound import proxies
from bernstein.net.redaction import Redactor
from bernstein.scheduler.routing import possible_routings

_PLAIN = ("HOME", "PATH", "PWD", "USER")


@dataclass(frozen=True)
class Payers:
    accounts: dict[str, Account]
    """By `Manifest.account`."""
    logins: dict[str, tuple[str, ...]]
    """The hosts of each agent that pays by its login or its own key."""
    notices: list[str]


def _by_gateway(manifest: Manifest, *, subscriber: bool) -> bool:
    if manifest.server:
        return has_server(manifest.server)
    return manifest.provider is not None and has_account(manifest.provider, subscriber=subscriber)


def can_pay(manifest: Manifest) -> bool:
    return (
        _by_gateway(manifest, subscriber=bool(manifest.login))
        or (manifest.login is not None and users_login(manifest.login) is not None)
        or (manifest.own_key is not None and bool(given_key(manifest.own_key)))
    )


def find_payers(agents: Mapping[str, Manifest]) -> Payers:
    found = Payers({}, {}, [])
    for name, manifest in agents.items():
        provider, login, key = manifest.provider, manifest.login, manifest.own_key
        # A subscription is for the vendor's own program, so it pays for no agent that shares the provider with another.
        subscriber = all(other.login for other in agents.values() if other.account == provider)
        logged_in = login is not None and users_login(login) is not None
        if provider and (_by_gateway(manifest, subscriber=subscriber) or not (login or key)):
            paying = server_account(name, manifest) if manifest.server else account(provider, subscriber=subscriber)
            found.accounts[manifest.account or provider] = paying
            if logged_in or (login and is_set(PROVIDERS[provider].subscription_variable)):
                found.notices.append(f'agent "{name}": {_which_pays(paying)}')
        elif login and logged_in:
            found.logins[name] = hosts = (*login.hosts, login.refresh_host)
            found.notices.append(
                f'agent "{name}": your subscription pays. A copy of {login_path(login)} goes into its sandbox, '
                f"it can reach {', '.join(hosts)}, and the gateway cannot see or limit its usage"
            )
        elif login:
            keys = f"Set {PROVIDERS[provider].key_variable}, or log" if provider else "Log"
            raise UsageError(
                f'agent "{name}": there is no key for it, and no login in {login_path(login)}. {keys} in with it.'
            )
        elif key and (given := given_key(key)):
            found.logins[name] = key.hosts
            found.notices.append(
                f'agent "{name}": its own key pays. {"".join(given)} goes into its sandbox, '
                f"it can reach {', '.join(key.hosts)}, and the gateway cannot see or limit its usage"
            )
        elif key:
            raise UsageError(f'agent "{name}": there is no key for it. Set {" or ".join(key_variables(manifest))}.')
    return found


def not_for_a_model(rules: Iterable[str], spec: RunSpec, choices: Sequence[Choice]) -> list[str]:
    """The network rules that are a way out whichever of its agents the run takes, and however they pay."""
    hops: list[Endpoint | Hop] = [listed_account(provider).endpoint for provider in PROVIDERS]
    hops += named_servers() + proxies()
    names, hosts = [*AUTO, *spec.agents, *(routing.agent for routing in possible_routings(spec, choices))], list[str]()
    for name in names:
        if manifest := spec.agents.get(name) or built_in().get(name):
            names += {manifest.base} - {*names}
            hosts += (*manifest.login.hosts, manifest.login.refresh_host) if manifest.login else ()
            hosts += manifest.own_key.hosts if manifest.own_key else ()
            with contextlib.suppress(UsageError):
                hops += [server_account(name, manifest).endpoint] if manifest.server and manifest.provider else []
    return beyond(rules, hops, hosts)


def key_variables(manifest: Manifest) -> list[str]:
    """Each of these could pay for it."""
    if manifest.server:
        return [manifest.server.key_variable] * bool(manifest.server.key_variable)
    usual = [PROVIDERS[manifest.provider].key_variable] if manifest.provider else []
    return [*usual, *(manifest.own_key.variables if manifest.own_key else ())]


def redactor_for(spec: RunSpec, *, with_mcp: bool = True) -> Redactor:
    """It knows the keys of this run's agents and the variables of its MCP servers, besides the providers' keys."""
    redactor, names = Redactor(), [name for manifest in spec.agents.values() for name in key_variables(manifest)]
    names += [name for one in spec.mcp_servers.values() for name in one.variables if with_mcp and name not in _PLAIN]
    redactor.add(*set_variables(names).values())
    return redactor


def refuse_unwanted_logins(payers: Payers, spec: RunSpec, terms: Terms) -> None:
    """The repository names the agent, so it must not be able to choose which of the operator's secrets go inside."""
    for name in payers.logins:
        own_key = spec.agents[name].own_key
        if "none" in terms.allow_network:
            what, remedy = ("own key", "Choose another agent") if own_key else ("login", "Set a key for it")
            raise UsageError(
                f'agent "{name}" would use its {what}, whose hosts `--allow-network none` forbids. {remedy}.'
            )
        local = [server for server, one in spec.mcp_servers.items() if not one.host and spec.agents[name].mcp]
        if local and not terms.trusted:
            raise UsageError(
                f'agent "{name}" would start the MCP server "{local[0]}" in a sandbox that holds your '
                f"{'key' if own_key else 'login'}. Read the settings, then: bernstein trust"
            )
        if terms.trusted or name in terms.logins:
            continue
        remedy = "To allow that, " + f"name it with --cli {name}, or " * (not spec.agents[name].base)
        if own_key:
            raise UsageError(
                f'agent "{name}" would get {"".join(given_key(own_key))} inside its sandbox. '
                f"{remedy}run `bernstein trust`."
            )
        if any(has_account(provider, subscriber=True) for provider in PROVIDERS):
            raise UsageError(
                f'agent "{name}" has no key here, and would get a copy of your login, though another provider has a '
                f"key. {remedy}run `bernstein trust`."
            )


def _which_pays(paying: Account) -> str:
    provider = paying.endpoint.provider
    url_variable, key_variable = PROVIDERS[provider].url_variable, PROVIDERS[provider].key_variable
    if paying.endpoint.pays == "subscription":
        variable = PROVIDERS[provider].subscription_variable
        return f"your subscription pays, by {variable}. Costs are shown at the API's prices"
    chosen = f"the API key in {key_variable} pays" if paying.key else f"the server in {url_variable} is used"
    return f"{chosen}, and not your subscription. Unset that variable to change it"


def budget_warnings(spec: RunSpec, budget: int | None, payers: Payers) -> list[str]:
    if budget is None and spec.task_budget is None:
        return []
    found, blind, remedy = set(), "its cost is unknown and the budget cannot limit it", "Add it under `prices`"
    for agent, model in {routing[:2] for routing in possible_routings(spec) if routing.agent in spec.real_agents}:
        manifest = spec.agents[agent]
        if agent in payers.logins:
            own = "key" if manifest.own_key else "login"
            found.add(f'agent "{agent}" uses its own {own}, so while it works {blind}')
        elif manifest.account is None:
            found.add(f'agent "{agent}" has no `provider`, so {blind}')
        elif model is None or spec.side_models or (manifest.side_models and agent not in built_in()):
            found.add(f'agent "{agent}" chooses its own model. If that has no price (see `prices`), {blind}')
        elif model in ALIASES:
            effect = f"its cost is unknown and the budget counts it as {ALIASES[model]}"
            found.add(f'agent "{agent}" chooses its own model for "{model}". If that has no price, {effect}')
        elif Prices(spec.prices).of(payers.accounts[manifest.account], model, Usage()) is None:
            effect = f"its cost is unknown and the budget counts it as {kin}" if (kin := relative(model)) else blind
            found.add(f'model "{model}" has no price, so {effect}. {remedy}')
    return sorted(found)


def price_warnings(spec: RunSpec, payers: Payers) -> list[str]:
    """For settings that are not trusted."""
    sample, lowered = Usage(input=1000, output=1000), set()
    for paying in payers.accounts.values():
        for model in spec.prices:
            if Prices(spec.prices, may_lower=True).of(paying, model, sample) != Prices(spec.prices).of(
                paying, model, sample
            ):
                lowered.add(model)
    return [
        f"the settings cannot lower the list price of {model} before `bernstein trust`" for model in sorted(lowered)
    ]
