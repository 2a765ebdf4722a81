"""The accounts that each provider's usual variables give, and the one that an agent's manifest names."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from bernstein.agents.access.variables import Variables, parse_headers, path_segment
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest, Server
from bernstein.gateway.accounts.account import Account, ModelAccess, account_at
from bernstein.gateway.accounts.clouds import EntraToken
from bernstein.gateway.accounts.credentials import Credential
from bernstein.gateway.providers.azure import AzureBaseUrl, AzureResource, is_azure_host
from bernstein.gateway.providers.protocol import ModelProvider
from bernstein.gateway.providers.registry import PROVIDERS

OPENAI_URL_VARIABLES = ("OPENAI_BASE_URL", "AIDER_OPENAI_API_BASE", "OPENAI_API_BASE")
"""How OpenAI's SDK, Aider and LiteLLM are each pointed at another server."""
AZURE_VARIABLES = ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE", "AZURE_RESOURCE_NAME")
"""How OpenAI's SDK, LiteLLM and the AI SDK are each pointed at Azure OpenAI."""


def gateway_env(api: ModelProvider, key_variable: str = "") -> dict[str, str]:
    """Return the variables that point a client of this provider at the gateway."""
    return {api.url_variable: "{gateway}" + api.base_path, key_variable or api.key_variable: "{token}"}


def usual_account(
    api: ModelProvider,
    variables: Variables,
    credential: Credential | None,
    headers: Mapping[str, str],
    tls: Server | None = None,
    source: str = "",
) -> Account | None:
    """Return the account at the provider's base URL variable, or else at its own API. A server may need no key."""
    source = source or api.url_variable
    url = variables[source]
    if not (url or credential):
        return None
    return account_at(api, url or api.default_url, source, credential or Credential(), headers=headers, tls=tls)


def openai_headers(variables: Variables) -> dict[str, str]:
    """Return the headers that OpenAI's SDKs and Codex take from variables."""
    named = {
        "openai-organization": variables.first_value("OPENAI_ORG_ID", "OPENAI_ORGANIZATION"),
        "openai-project": variables.first_value("OPENAI_PROJECT_ID", "OPENAI_PROJECT"),
    }
    custom = parse_headers("OPENAI_CUSTOM_HEADERS", variables["OPENAI_CUSTOM_HEADERS"])
    return {name: value for name, value in named.items() if value} | custom


def openai_api_at(url: str) -> ModelProvider:
    """Return the API of the server at a base URL that speaks OpenAI's protocol."""
    try:
        host = urlsplit(url).hostname
    except ValueError:
        host = None
    return AzureBaseUrl() if is_azure_host(host or "") else PROVIDERS["openai"]


def _azure_credential(variables: Variables) -> Credential | None:
    tokens = (("AZURE_OPENAI_AD_TOKEN", None), ("AZURE_AD_TOKEN", None))
    return variables.credential(*tokens, ("AZURE_OPENAI_API_KEY", "api-key"), ("AZURE_API_KEY", "api-key"))


def openai_access(variables: Variables) -> ModelAccess | None:
    """Return the access that OPENAI_BASE_URL gives, or else that of Azure OpenAI, or else that of OPENAI_API_KEY."""
    if not variables["OPENAI_BASE_URL"] and (azure := azure_openai_access(variables)):
        return azure
    source = variables.first_set(*OPENAI_URL_VARIABLES)
    api = openai_api_at(variables[source])
    credential = variables.credential((api.key_variable, None))
    if api.cloud and not credential:
        credential = _azure_credential(variables) or EntraToken(variables.values)
    account = usual_account(api, variables, credential, openai_headers(variables), source=source)
    return ModelAccess((account,), gateway_env(api)) if account else None


def azure_openai_access(variables: Variables) -> ModelAccess | None:
    """Return the access to Azure OpenAI, if the variables name a resource. With no key, Entra ID is asked."""
    source = variables.first_set(*AZURE_VARIABLES)
    if not source:
        return None
    origin = variables[source].rstrip("/").removesuffix("/v1").removesuffix("/openai")
    if source == "AZURE_RESOURCE_NAME":
        origin = f"https://{path_segment(source, origin)}.openai.azure.com"
    version = variables.first_value("OPENAI_API_VERSION", "AZURE_OPENAI_API_VERSION", "AZURE_API_VERSION")
    api = AzureResource(is_dated=version[:1].isdigit())
    url = f"{origin}?api-version={version}" if version[:1].isdigit() else origin
    account = account_at(api, url, source, _azure_credential(variables) or EntraToken(variables.values))
    # A program that was written for Azure's client finds its own variables too.
    env = gateway_env(api) | {"AZURE_OPENAI_ENDPOINT": "{gateway}", "AZURE_OPENAI_API_KEY": "{token}"}
    return ModelAccess((account,), env, steering={"OPENAI_API_VERSION": version} if version else {})


def missing_server_variables(server: Server, variables: Variables) -> list[str]:
    """Return the variables that a manifest's server needs, and that are not set."""
    missing: list[str] = []
    if not (server.url or variables.first_set(*server.url_variables)):
        missing += server.url_variables[:1]
    if server.key_variable and not variables[server.key_variable]:
        missing.append(server.key_variable)
    return missing


def server_access(manifest: Manifest, variables: Variables) -> ModelAccess | None:
    """Return the access to the server that an agent's manifest names, or None if that is not set up."""
    server = manifest.server
    assert server
    assert manifest.provider
    if missing_server_variables(server, variables):
        return None
    api = PROVIDERS[manifest.provider]
    source = variables.first_set(*server.url_variables)
    try:
        url = _completed_url(variables[source] or server.url, server.url, api.base_path)
    except ValueError:
        raise UsageError(f"{source or 'server.url'} is not a plain URL. Write one like https://host/v1") from None
    credential = variables.credential((server.key_variable, api.key_header)) or Credential()
    account = account_at(api, url, source or "server.url", credential, name=manifest.account or "", tls=server)
    return ModelAccess((account,), gateway_env(api))


def _completed_url(url: str, default_url: str, default_path: str) -> str:
    """Complete a URL. A bare host takes the default's scheme and port, as it does in Ollama's own variable."""
    url, mark, query = url.partition("?")
    if "://" not in url:
        default = urlsplit(default_url or "https://")
        host, slash, path = url.partition("/")
        port = f":{default.port}" if default.port and not urlsplit(f"//{host}").port else ""
        url = f"{default.scheme}://{host}{port}{slash}{path}"
    return url.rstrip("/") + ("" if urlsplit(url).path.strip("/") else default_path) + mark + query
