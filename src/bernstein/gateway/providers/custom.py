"""A model server that one agent's manifest names, such as Ollama or a company's own."""

from dataclasses import replace
from urllib.parse import urlsplit

from bernstein.agents.launch import PROVIDER_VARIABLES
from bernstein.agents.logins import set_variables
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest, Server
from bernstein.gateway.providers.endpoints import Account, account_at, is_set, key_in


def _missing(server: Server) -> list[str]:
    no_url = not (server.url or set_variables(server.url_variables))
    no_key = bool(server.key_variable) and not is_set(server.key_variable)
    return [*server.url_variables[:no_url], *[server.key_variable] * no_key]


def has_server(server: Server) -> bool:
    return not _missing(server)


def _base_url(written: str, default: str, path: str) -> str:
    """A host alone takes the default's scheme and port, as Ollama's own variable does."""
    if "://" not in written:
        usual = urlsplit(default or "https://")
        host, slash, rest = written.partition("/")
        port = f":{usual.port}" if usual.port and not urlsplit(f"//{host}").port else ""
        written = f"{usual.scheme}://{host}{port}{slash}{rest}"
    return written.rstrip("/") + ("" if urlsplit(written).path.strip("/") else path)


def server_account(agent: str, manifest: Manifest) -> Account:
    server, provider = manifest.server, manifest.provider
    assert server
    assert provider
    if missing := _missing(server):
        raise UsageError(f'agent "{agent}": its server is not set up. Set {" and ".join(missing)}.')
    source, written = next(iter(set_variables(server.url_variables).items()), ("server.url", server.url))
    try:
        url = _base_url(written, server.url, PROVIDER_VARIABLES[provider][1])
        found = account_at(provider, url, key_in(server.key_variable), name=manifest.account or "")
    except ValueError:
        # The value is not shown, since it may hold a password.
        raise UsageError(f'agent "{agent}": {source} is not a plain URL. Write one like https://host/v1') from None
    return replace(found, server=server)
