"""Where each provider is and what pays for it, from Bernstein's own environment."""

import contextlib
import os
from dataclasses import dataclass, field, replace

from bernstein.agents.launch import PROVIDER_VARIABLES, TOKEN_VARIABLES
from bernstein.errors import UsageError
from bernstein.evidence.records.environment import Endpoint, Hop
from bernstein.evidence.records.manifest import Provider, Server
from bernstein.evidence.records.network import host_and_port
from bernstein.net.outbound import Proxy, proxy_for

_DEFAULT_URLS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "gemini": "https://generativelanguage.googleapis.com",
}
_KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}


@dataclass(frozen=True)
class Account:
    endpoint: Endpoint
    base_url: str
    key: str = field(repr=False)
    proxy: Proxy | None = None
    bearer: bool = False
    server: Server | None = None
    """The manifest's, if it is not the provider's usual one."""

    def url(self, route: str) -> str:
        return self.base_url + route.removeprefix(PROVIDER_VARIABLES[self.endpoint.provider][1])

    def credential(self) -> dict[str, str]:
        header = None if self.bearer else _KEY_HEADERS.get(self.endpoint.provider)
        return {} if not self.key else {header: self.key} if header else {"authorization": f"Bearer {self.key}"}


def is_set(name: str | None) -> bool:
    return bool(name and os.environ.get(name, "").strip())


def has_account(provider: Provider, *, subscriber: bool = False) -> bool:
    """A key, a server of one's own, which may need none, or for a `subscriber` the token of a subscription."""
    url_variable, _, key_variable = PROVIDER_VARIABLES[provider]
    return is_set(url_variable) or is_set(key_variable) or (subscriber and is_set(TOKEN_VARIABLES.get(provider)))


def named_servers() -> list[Hop]:
    found = []
    for url_variable, _, _ in PROVIDER_VARIABLES.values():
        with contextlib.suppress(ValueError):
            host, port = host_and_port(os.environ.get(url_variable, "").strip())
            found.append(Hop(host=host, port=port))
    return found


def listed_account(provider: Provider) -> Account:
    """The provider's own, for looking prices up."""
    host, port = host_and_port(_DEFAULT_URLS[provider])
    return Account(Endpoint(provider=provider, host=host, port=port), _DEFAULT_URLS[provider], "")


def key_in(variable: str) -> str:
    """Empty if it is not set."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{variable} holds a character that no key has. Copy the key again.")
    return key


def account(provider: Provider, *, subscriber: bool = False) -> Account:
    url_variable, _, key_variable = PROVIDER_VARIABLES[provider]
    if not has_account(provider, subscriber=subscriber):
        raise UsageError(f"no key for {provider}. Set {key_variable}, or {url_variable} for a server of your own.")
    by_token = subscriber and not is_set(key_variable) and is_set(TOKEN_VARIABLES.get(provider))
    key_variable = TOKEN_VARIABLES[provider] if by_token else key_variable
    # What companies' gateways for Anthropic's protocol take in place of a key.
    if provider == "anthropic" and not is_set(key_variable) and is_set("ANTHROPIC_AUTH_TOKEN"):
        key_variable = "ANTHROPIC_AUTH_TOKEN"
    url = os.environ.get(url_variable, "").strip().rstrip("/") or _DEFAULT_URLS[provider]
    try:
        found = account_at(provider, url, key_in(key_variable), subscription=by_token)
    except ValueError:
        # The value is not shown, since it may hold a password.
        raise UsageError(f"{url_variable} is not a plain URL. Write one like {_DEFAULT_URLS[provider]}") from None
    return replace(found, bearer=key_variable.endswith("TOKEN"))


def account_at(provider: Provider, url: str, key: str, *, name: str = "", subscription: bool = False) -> Account:
    """Raises ValueError unless the URL is plain."""
    host, port = host_and_port(url)
    if any(mark in url for mark in "@?# "):
        raise ValueError
    proxy = proxy_for(host, port, secure=url.lower().startswith("https:"))
    endpoint = Endpoint(
        provider=provider,
        host=host,
        port=port,
        proxy=proxy.hop if proxy else None,
        pays="subscription" if subscription else "api_key" if key else "nothing",
        account=name,
    )
    return Account(endpoint, url, key, proxy)
