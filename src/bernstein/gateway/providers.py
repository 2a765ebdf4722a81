"""Where each provider is and what key pays for it, from Bernstein's own environment."""

import os
from dataclasses import dataclass, field

from bernstein.agents.launch import PROVIDER_VARIABLES
from bernstein.errors import UsageError
from bernstein.model.actions import Endpoint
from bernstein.model.network import host_and_port
from bernstein.model.spec import Provider

_DEFAULT_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}


@dataclass(frozen=True)
class Account:
    endpoint: Endpoint
    base_url: str
    key: str = field(repr=False)

    def url(self, route: str) -> str:
        return self.base_url + route.removeprefix(PROVIDER_VARIABLES[self.endpoint.provider][1])

    def credential(self) -> dict[str, str]:
        if not self.key:
            return {}
        return (
            {"x-api-key": self.key}
            if self.endpoint.provider == "anthropic"
            else {"authorization": f"Bearer {self.key}"}
        )


def has_account(provider: Provider) -> bool:
    """A key, or a server of one's own, which may need none."""
    url_variable, _, key_variable = PROVIDER_VARIABLES[provider]
    return bool(os.environ.get(url_variable, "").strip() or os.environ.get(key_variable, "").strip())


def account(provider: Provider) -> Account:
    url_variable, _, key_variable = PROVIDER_VARIABLES[provider]
    if not has_account(provider):
        raise UsageError(
            f"no key for {provider}. Set {key_variable}, or {url_variable} for a server of your own. "
            "An agent's own login cannot be used, because no credential enters the sandbox."
        )
    url = os.environ.get(url_variable, "").strip().rstrip("/") or _DEFAULT_URLS[provider]
    key = os.environ.get(key_variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{key_variable} holds a character that no key has. Copy the key again.")
    try:
        host, port = host_and_port(url)
        if any(mark in url for mark in "@?# "):
            raise ValueError
    except ValueError:
        # The value is not shown, since it may hold a password.
        raise UsageError(f"{url_variable} is not a plain URL. Write one like {_DEFAULT_URLS[provider]}") from None
    return Account(Endpoint(provider=provider, host=host, port=port), url, key)
