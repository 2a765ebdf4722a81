"""A model server with its credential, and what one agent is given in order to reach such servers."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from bernstein.config.regions import REGION_NAME
from bernstein.errors import UsageError
from bernstein.evidence.records.environment import Endpoint
from bernstein.evidence.records.manifest import Provider, Server, Tier
from bernstein.evidence.records.network import host_and_port
from bernstein.gateway.accounts.credentials import Credential, is_secret_name
from bernstein.gateway.providers.protocol import ModelProvider
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.net.outbound import Proxy, proxy_for

REGION_VARIABLE = "BERNSTEIN_MODEL_REGION"
"""Holds the operator's word for where a server is, if its address does not show that."""


@dataclass(frozen=True, eq=False)
class Account:
    """A model server, and what the gateway adds to each request for it."""

    endpoint: Endpoint
    api: ModelProvider
    base_url: str
    query: str = field(repr=False)
    """The base URL's query, such as `api-version=1`."""
    credential: Credential
    headers: Mapping[str, str] = field(repr=False)
    """The user's own headers, with their names in lower case. They outrank the agent's and the credential's."""
    url_source: str
    """The variable or setting that gives the address, for messages."""
    proxy: Proxy | None
    tls: Server | None
    """Names the variables of a client certificate and an authority that are for this server alone."""

    def url(self, path: str, query: str) -> str:
        """Return the server's URL for a path and an agent's query, whose parameters yield to the base URL's."""
        own_names = {pair.partition("=")[0] for pair in self.query.split("&")}
        pairs = [self.query, *(pair for pair in query.split("&") if pair.partition("=")[0] not in own_names)]
        joined = "&".join(filter(None, pairs))
        return self.base_url + path + (f"?{joined}" if joined else "")

    @property
    def secrets(self) -> list[str]:
        """The values to mask in replies and in evidence."""
        named = [*self.headers.items(), *parse_qsl(self.query)]
        own = [value.removeprefix("Bearer ") for name, value in named if is_secret_name(name)]
        return [*self.credential.secrets, *own]


@dataclass(frozen=True)
class ModelAccess:
    """How one agent reaches its models. `{gateway}` and `{token}` are filled in for each attempt."""

    accounts: tuple[Account, ...]
    """A call goes to the first account that has its route. Several are needed where a cloud has several hosts."""
    env: Mapping[str, str]
    """The variables that point the agent at the gateway."""
    steering: Mapping[str, str] = field(default_factory=dict)
    """The user's own variables that steer the agent's calls and hold no secret. They are passed on as they are."""
    args: tuple[str, ...] = ()
    home_files: Mapping[str, bytes] = field(default_factory=dict)
    default_model: str = ""
    """The model that the user's own configuration names, for a task that names none."""
    models: Mapping[Tier, str] = field(default_factory=dict)
    """Replaces the manifest's models, where a cloud has other names for them."""
    side_models: tuple[str, ...] = ()
    """Globs of the further models that the user's own configuration names."""
    optional_accounts: tuple[Account, ...] = ()
    """Servers that only answer questions, and without which the agent works too. An air gap need not name them."""
    unneeded_hosts: tuple[str, ...] = ()
    """Hosts that the agent always tries and does without. They bypass the proxy, so that no denial is reported."""

    @property
    def main(self) -> Account:
        return self.accounts[0]


def account_at(
    api: ModelProvider,
    url: str,
    url_source: str,
    credential: Credential,
    *,
    headers: Mapping[str, str] | None = None,
    name: str = "",
    tls: Server | None = None,
) -> Account:
    """Return an account at this base URL. `name` tells its credential apart from the provider's usual one.

    Raises:
        UsageError: The URL is malformed or has a user name or a fragment, or a header cannot be sent.
    """
    base_url, _, query = url.strip().partition("?")
    try:
        host, port = host_and_port(base_url)
        if "@" in base_url or not re.fullmatch(r"[!\"$-~]+", url.strip()):
            raise ValueError
    except ValueError:
        # The value is not shown, since it may hold a password.
        raise UsageError(f"{url_source} is not a plain URL. Write one like {api.default_url}") from None
    for header, value in (headers or {}).items():
        if not (re.fullmatch(r"[\w.!#$%&'*+^`|~-]+", header, re.ASCII) and value.isascii() and value.isprintable()):
            raise UsageError(f"a custom header for {host} has a character that HTTP does not allow there. Remove it.")
    proxy = proxy_for(host, port, secure=base_url.lower().startswith("https:"))
    endpoint = Endpoint(
        provider=api.name,
        host=host,
        port=port,
        proxy=proxy.hop if proxy else None,
        pays=credential.pays,
        account=name,
        cloud=api.cloud,
        region=api.region_of(host) or _declared_region(),
    )
    own_headers = {header.lower(): value.strip() for header, value in (headers or {}).items()}
    return Account(endpoint, api, base_url.rstrip("/"), query, credential, own_headers, url_source, proxy, tls)


def list_price_account(name: Provider) -> Account:
    """Return an account with no key at the provider's own address, for looking up list prices."""
    api = PROVIDERS[name]
    host, port = host_and_port(api.default_url)
    endpoint = Endpoint(provider=name, host=host, port=port)
    return Account(endpoint, api, api.default_url, "", Credential(), {}, api.url_variable, None, None)


def _declared_region() -> str:
    region = os.environ.get(REGION_VARIABLE, "").strip().lower()
    return checked_region(REGION_VARIABLE, region) if region else ""


def checked_region(source: str, region: str) -> str:
    """Return a region's name, which becomes part of host names and paths.

    Raises:
        UsageError: The name is malformed. `source` says in the message where it comes from.
    """
    if not re.fullmatch(REGION_NAME, region):
        raise UsageError(f"{source} does not hold the name of a region. Write one like eu-west-1 or europe-west1.")
    return region
