"""Builds the account for a model server that an agent's manifest names, such as Ollama or a company's own."""

import os
from dataclasses import replace
from urllib.parse import urlsplit

from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest, Server
from bernstein.gateway.providers.endpoints import Account, account_at, is_variable_set, read_key
from bernstein.gateway.providers.registry import PROVIDERS


def is_server_configured(server: Server) -> bool:
    """Return whether the environment has everything that is needed to call this server."""
    return not _missing_variables(server)


def server_account(agent: str, manifest: Manifest) -> Account:
    """Return the account at the server that this agent's manifest names.

    Raises:
        UsageError: A variable that the server needs is not set, or the URL is malformed.
    """
    server, provider = manifest.server, manifest.provider
    assert server
    assert provider
    if missing := _missing_variables(server):
        raise UsageError(f'agent "{agent}": its server is not set up. Set {" and ".join(missing)}.')
    url_variable = next(filter(is_variable_set, server.url_variables), None)
    given_url = os.environ[url_variable].strip() if url_variable else server.url
    try:
        url = _base_url(given_url, server.url, PROVIDERS[provider].base_path)
        account = account_at(provider, url, read_key(server.key_variable), name=manifest.account or "")
    except ValueError:
        # The value is not shown, since it may hold a password.
        source = url_variable or "server.url"
        raise UsageError(f'agent "{agent}": {source} is not a plain URL. Write one like https://host/v1') from None
    return replace(account, server=server)


def _missing_variables(server: Server) -> list[str]:
    missing: list[str] = []
    if not (server.url or any(map(is_variable_set, server.url_variables))):
        missing += server.url_variables[:1]
    if server.key_variable and not is_variable_set(server.key_variable):
        missing.append(server.key_variable)
    return missing


def _base_url(url: str, default_url: str, default_path: str) -> str:
    """Complete a URL. A bare host takes the default's scheme and port, as it does in Ollama's own variable."""
    if "://" not in url:
        default = urlsplit(default_url or "https://")
        host, slash, path = url.partition("/")
        port = f":{default.port}" if default.port and not urlsplit(f"//{host}").port else ""
        url = f"{default.scheme}://{host}{port}{slash}{path}"
    return url.rstrip("/") + ("" if urlsplit(url).path.strip("/") else default_path)
