"""Finds each provider's address and key in Bernstein's own environment."""

import contextlib
import os
from dataclasses import dataclass, field, replace
from typing import Literal

from bernstein.errors import UsageError
from bernstein.evidence.records.environment import Endpoint, HostPort
from bernstein.evidence.records.manifest import Provider, Server
from bernstein.evidence.records.network import host_and_port
from bernstein.gateway.providers.protocol import ModelProvider
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.net.outbound import Proxy, proxy_for


@dataclass(frozen=True)
class Account:
    """A model server, and the credential that the gateway sends to it. The credential never enters a sandbox."""

    endpoint: Endpoint
    base_url: str
    key: str = field(repr=False)
    proxy: Proxy | None = None
    key_is_bearer_token: bool = False
    """Whether the key goes in `Authorization` even if the provider has a header of its own for keys."""
    server: Server | None = None
    """The server that an agent's manifest names, if it replaces the provider's usual one."""

    @property
    def provider(self) -> ModelProvider:
        """The provider whose protocol the server speaks."""
        return PROVIDERS[self.endpoint.provider]

    def url(self, target: str) -> str:
        """Return the server's URL for a route and query."""
        return self.base_url + target.removeprefix(self.provider.base_path)

    def credential_headers(self) -> dict[str, str]:
        """Return the header that carries the key, or no header if the server needs no key."""
        if not self.key:
            return {}
        if self.provider.key_header and not self.key_is_bearer_token:
            return {self.provider.key_header: self.key}
        return {"authorization": f"Bearer {self.key}"}


def is_variable_set(variable: str | None) -> bool:
    """Return whether this environment variable holds more than white space."""
    return bool(variable and os.environ.get(variable, "").strip())


def has_account(name: Provider, *, subscriber: bool = False) -> bool:
    """Return whether the environment has a key for the provider, or the URL of a server, which may need no key.

    A subscription's token counts only for an agent that can use one, which `subscriber` says.
    """
    provider = PROVIDERS[name]
    has_subscription = subscriber and is_variable_set(provider.subscription_variable)
    return is_variable_set(provider.url_variable) or is_variable_set(provider.key_variable) or has_subscription


def configured_servers() -> list[HostPort]:
    """Return the host and port in each provider's base URL variable that is set."""
    servers = []
    for provider in PROVIDERS.values():
        with contextlib.suppress(ValueError):
            host, port = host_and_port(os.environ.get(provider.url_variable, "").strip())
            servers.append(HostPort(host=host, port=port))
    return servers


def list_price_account(name: Provider) -> Account:
    """Return an account with no key at the provider's own address, for looking up list prices."""
    url = PROVIDERS[name].default_url
    host, port = host_and_port(url)
    return Account(Endpoint(provider=name, host=host, port=port), url, "")


def read_key(variable: str) -> str:
    """Return the key in this environment variable, or an empty string if the variable is not set.

    Raises:
        UsageError: The value could not be sent in a header.
    """
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{variable} holds a character that no key has. Copy the key again.")
    return key


def account_from_environment(name: Provider, *, subscriber: bool = False) -> Account:
    """Return the account that the environment configures for the provider.

    Raises:
        UsageError: There is no account, or its URL or key is malformed.
    """
    provider = PROVIDERS[name]
    if not has_account(name, subscriber=subscriber):
        remedy = f"Set {provider.key_variable}, or {provider.url_variable} for a server of your own."
        raise UsageError(f"no key for {name}. {remedy}")
    # The first of these variables that is set pays.
    candidates = (
        provider.key_variable,
        provider.subscription_variable if subscriber else None,
        provider.bearer_token_variable,
    )
    key_variable = next(filter(is_variable_set, candidates), None) or provider.key_variable
    url = os.environ.get(provider.url_variable, "").strip().rstrip("/") or provider.default_url
    is_subscription = key_variable == provider.subscription_variable
    try:
        configured = account_at(name, url, read_key(key_variable), subscription=is_subscription)
    except ValueError:
        # The value is not shown, since it may hold a password.
        raise UsageError(f"{provider.url_variable} is not a plain URL. Write one like {provider.default_url}") from None
    return replace(configured, key_is_bearer_token=key_variable != provider.key_variable)


def account_at(provider: Provider, url: str, key: str, *, name: str = "", subscription: bool = False) -> Account:
    """Return an account at this base URL. `name` tells it apart from the provider's usual account.

    Raises:
        ValueError: The URL is malformed, or has a user name, a query or a fragment.
    """
    host, port = host_and_port(url)
    if any(character in url for character in "@?# "):
        raise ValueError
    proxy = proxy_for(host, port, secure=url.lower().startswith("https:"))
    pays: Literal["subscription", "api_key", "nothing"] = "api_key" if key else "nothing"
    if subscription:
        pays = "subscription"
    endpoint = Endpoint(
        provider=provider, host=host, port=port, proxy=proxy.hop if proxy else None, pays=pays, account=name
    )
    return Account(endpoint, url, key, proxy)
