"""Finds each agent's credential: one that the gateway holds, or a login or key with which it calls its vendor."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from bernstein.agents.access.resolve import find_access
from bernstein.agents.access.usual import missing_server_variables
from bernstein.agents.access.variables import environment
from bernstein.agents.catalog import AUTO_AGENTS, built_in
from bernstein.agents.logins import login_path, own_key_env, own_key_secret, read_user_login, variables_that_are_set
from bernstein.config.options import RunOptions
from bernstein.errors import UsageError
from bernstein.evidence.exposure import rules_beyond_providers
from bernstein.evidence.records.environment import Endpoint, HostPort, RecordedEnvironment
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.network import authority, host_and_port
from bernstein.evidence.records.spec import Choice, RunSpec
from bernstein.gateway.accounts.account import Account, ModelAccess
from bernstein.gateway.providers.registry import PROVIDERS, configured_servers
from bernstein.gateway.redaction import Redactor
from bernstein.net.outbound import configured_proxies
from bernstein.scheduler.routing import possible_routings

_NON_SECRET_VARIABLES = ("HOME", "PATH", "PWD", "USER")
_CLOUD_NAMES = {"bedrock": "Amazon Bedrock", "vertex": "Google Vertex AI", "azure": "Microsoft Azure"}


@dataclass(frozen=True)
class AgentCredentials:
    """How the agents of a run pay for their model calls."""

    access: dict[str, ModelAccess] = field(default_factory=dict)
    """The agents whose calls go through the gateway, which holds their credentials."""
    logins: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The agents that call their vendor with a login or their own key, each with the hosts that it may reach."""
    keys_at_proxy: list[str] = field(default_factory=list)
    """Those of `logins` whose key stays outside the sandbox."""
    notices: list[str] = field(default_factory=list)
    """Tells the user what pays, where that could be a surprise."""

    @property
    def endpoints(self) -> tuple[Endpoint, ...]:
        return tuple(dict.fromkeys(account.endpoint for each in self.access.values() for account in each.accounts))

    @property
    def main_endpoints(self) -> dict[str, int]:
        return {name: self.endpoints.index(access.main.endpoint) for name, access in self.access.items()}

    def uses_login_file(self, agent: str, manifest: Manifest) -> bool:
        """Return whether the agent is paid for by the user's login file, at the gateway or inside its sandbox."""
        if manifest.login is None:
            return False
        if access := self.access.get(agent):
            return access.main.credential.pays == "subscription" and access.main.credential.source.startswith("/")
        return agent in self.logins


def has_credentials(manifest: Manifest) -> bool:
    """Return whether this machine has anything that the agent could pay with.

    A configuration that cannot be used counts too. The run is then refused, and does not go to another vendor.
    """
    try:
        if find_access(manifest):
            return True
    except UsageError:
        return True
    has_login = manifest.login is not None and read_user_login(manifest.login) is not None
    return has_login or (manifest.own_key is not None and bool(own_key_env(manifest.own_key)))


def find_agent_credentials(agents: Mapping[str, Manifest]) -> AgentCredentials:
    """Return each agent's credential. One that the gateway can hold is preferred, since it never enters a sandbox.

    Raises:
        UsageError: An agent has none, or the user's configuration for it cannot be followed.
    """
    credentials = AgentCredentials()
    for name, manifest in agents.items():
        try:
            notice = _add_credential(credentials, name, manifest)
        except UsageError as error:
            error.args = (f'agent "{name}": {error}',)
            raise
        if notice:
            credentials.notices.append(f'agent "{name}": {notice}')
    return credentials


def _add_credential(credentials: AgentCredentials, name: str, manifest: Manifest) -> str:
    """Add one agent's credential, and return what the user should be told about it."""
    provider, login, key = manifest.provider, manifest.login, manifest.own_key
    logged_in = login is not None and read_user_login(login) is not None
    if access := find_access(manifest):
        credentials.access[name] = access
        has_token = provider and environment()[PROVIDERS[provider].subscription_variable or ""]
        return _describe_payment(access.main, has_subscription=logged_in or bool(login and has_token))
    if login and logged_in:
        credentials.logins[name] = hosts = (*login.hosts, login.refresh_host)
        return (
            f"your subscription pays. A copy of {login_path(login)} goes into its sandbox, "
            f"it can reach {', '.join(hosts)}, and the gateway cannot see or limit its usage"
        )
    if login:
        remedy = f"Set {PROVIDERS[provider].key_variable}, or log in with it." if provider else "Log in with it."
        raise UsageError(f"there is no key for it, and no login in {login_path(login)}. {remedy}")
    if key and (key_variable := own_key_env(key)):
        credentials.logins[name] = key.hosts
        own_key_secret(key)
        if key.at_proxy:
            credentials.keys_at_proxy.append(name)
        where = "is added outside its sandbox" if key.at_proxy else "goes into its sandbox"
        return (
            f"its own key pays. {''.join(key_variable)} {where}, "
            f"it can reach {', '.join(key.hosts)}, and the gateway cannot see or limit its usage"
        )
    if key:
        raise UsageError(f"there is no key for it. Set {' or '.join(key_variables(manifest))}.")
    if manifest.server:
        missing = missing_server_variables(manifest.server, environment())
        raise UsageError(f"its server is not set up. Set {' and '.join(missing)}.")
    if provider:
        api = PROVIDERS[provider]
        raise UsageError(
            f"no key for {provider}. Set {api.key_variable}, or {api.url_variable} for a server of your own."
        )
    return ""


def _describe_payment(account: Account, *, has_subscription: bool) -> str:
    """Say where the calls go and what pays, unless that is simply the provider's usual key."""
    endpoint, source = account.endpoint, account.credential.source
    if endpoint.cloud:
        place = f" in {endpoint.region}" if endpoint.region else ""
        payment = f", with {source}" if source else ""
        return f"its calls go to {_CLOUD_NAMES[endpoint.cloud]}{place}, at {endpoint.host}{payment}"
    if endpoint.pays == "subscription":
        return f"your subscription pays, by {source}, at {endpoint.host}. Costs are shown at the API's prices"
    if not has_subscription:
        return ""
    chosen = f"the API key in {source} pays" if source else f"the server in {account.url_source} is used"
    return f"{chosen}, and not your subscription. Unset that to change it"


def refuse_change_of_provider(earlier: RecordedEnvironment, credentials: AgentCredentials) -> None:
    """Refuse to resume a run on a vendor's own API, on another cloud or in another region, if it began somewhere else.

    Otherwise a shell that lacks one variable would send the code to a provider that the team had ruled out.
    """
    for name, access in credentials.access.items():
        account = access.main
        now = account.endpoint
        before = [endpoint for endpoint in earlier.endpoints if endpoint.provider == now.provider]
        if (position := earlier.main_endpoints.get(name)) is not None:
            before = list(earlier.endpoints[position : position + 1])
        if not before or any((endpoint.host, endpoint.port) == (now.host, now.port) for endpoint in before):
            continue
        vendor_hosts = {host_and_port(PROVIDERS[now.provider].default_url)[0], *_login_hosts(now)}
        fell_to_vendor = now.host in vendor_hosts and not environment()[account.url_source]
        began_at_vendor = any(endpoint.host in vendor_hosts for endpoint in before)
        has_moved = (now.cloud, now.region) not in {(endpoint.cloud, endpoint.region) for endpoint in before}
        if has_moved or (fell_to_vendor and not began_at_vendor):
            raise UsageError(
                f'agent "{name}" began this run with {authority(before[0].host, before[0].port)}, and would now call '
                f"{now.host}. Nothing was sent there. Set the variables that the run began with, or start a new run."
            )


def _login_hosts(endpoint: Endpoint) -> list[str]:
    """Return the hosts at which the endpoint's provider serves its subscribers."""
    manifests = (built_in()[name] for name in ("claude", "codex", "gemini"))
    logins = (manifest.login for manifest in manifests if manifest.provider == endpoint.provider)
    return [host.rpartition(":")[0] for login in logins if login for host in login.hosts]


def non_model_rules(rules: Iterable[str], spec: RunSpec, choices: Sequence[Choice]) -> list[str]:
    """Return the network rules that reach more than model endpoints, whichever agents and credentials the run uses."""
    hops: list[Endpoint | HostPort] = [*configured_servers(), *configured_proxies()]
    names = [*AUTO_AGENTS, *spec.agents, *(routing.agent for routing in possible_routings(spec, choices))]
    hosts = [authority(*host_and_port(api.default_url)) for api in PROVIDERS.values()]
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
        with contextlib.suppress(UsageError):
            if access := find_access(manifest):
                hops += [account.endpoint for account in access.accounts]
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
                f'agent "{name}" would start the MCP server "{local_servers[0]}" in a sandbox that can use your '
                f"{'key' if own_key else 'login'}. Read the settings, then: bernstein trust"
            )
        if spec.environment_settings and not options.trusted:
            raise UsageError(
                f'agent "{name}" would get the settings\' `env` and `services` in a sandbox that can use your '
                f"{'key' if own_key else 'login'}. Read the settings, then: bernstein trust"
            )
        if options.trusted or name in options.login_agents:
            continue
        remedy = "To allow that, " if spec.agents[name].base else f"To allow that, name it with --cli {name}, or "
        if own_key:
            raise UsageError(
                f'agent "{name}" would use {"".join(own_key_env(own_key))} at its vendor, where no budget limits it. '
                f"{remedy}run `bernstein trust`."
            )
    for name, manifest in spec.agents.items():
        others = (api for api in PROVIDERS.values() if api.name != manifest.provider)
        has_other_key = any(environment().first_set(api.key_variable, api.url_variable) for api in others)
        is_chosen = options.trusted or name in options.login_agents
        if has_other_key and not is_chosen and credentials.uses_login_file(name, manifest):
            remedy = "" if manifest.base else f"name it with --cli {name}, or "
            raise UsageError(
                f'agent "{name}" has no key here, and would use your login, though another provider has a key. '
                f"To allow that, {remedy}run `bernstein trust`."
            )
