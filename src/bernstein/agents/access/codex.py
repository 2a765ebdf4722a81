"""How Codex reaches its models: by the provider in its `config.toml`, by a key, or by a login to ChatGPT."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from bernstein.agents.access.aws import BEARER_VARIABLE, aws_credential, aws_region
from bernstein.agents.access.subscriptions import ChatGptSubscription
from bernstein.agents.access.usual import azure_openai_access, gateway_env, openai_access, openai_api_at, openai_headers
from bernstein.agents.access.variables import (
    SYSTEM_SETTINGS,
    OtherProviderError,
    Variables,
    environment,
    load_settings,
    path_from_variable,
    table,
    texts,
    unsupported,
)
from bernstein.agents.logins import login_path, read_json_below
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Login, Manifest, Server
from bernstein.gateway.accounts.account import ModelAccess, account_at, checked_region
from bernstein.gateway.accounts.credentials import Credential, bearer, checked_key
from bernstein.gateway.accounts.programs import HelperCredential
from bernstein.gateway.providers.bedrock import BedrockResponses
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.text.display import one_line
from bernstein.text.toml import bounded_toml

_API = PROVIDERS["openai"]
_TLS = Server(authority_variable="CODEX_CA_CERTIFICATE")
_LOCAL_SERVERS = {"ollama": "http://localhost:11434/v1", "lmstudio": "http://localhost:1234/v1"}
_BEDROCK_ENDPOINTS = {
    "amazon-bedrock": ("bedrock-mantle", "https://bedrock-mantle.{}.api.aws/openai/v1", "openai."),
    "amazon-bedrock-runtime": ("bedrock", "https://bedrock-runtime.{}.amazonaws.com/openai/v1", "global.openai."),
}
"""For each of Codex's own providers: the service to sign for, its address, and what its models' names begin with."""


def own_config() -> dict[str, Any]:
    """Return the administrator's and the user's configuration for Codex as one, with its profile applied."""
    system = SYSTEM_SETTINGS[0] / "codex"
    home = path_from_variable("CODEX_HOME", Path.home() / ".codex")
    merged: dict[str, Any] = {}
    for path in (system / "config.toml", home / "config.toml", system / "managed_config.toml"):
        config = load_settings(path, bounded_toml)
        merged |= config | {key: table(merged, key) | table(config, key) for key in ("model_providers", "profiles")}
    profile = merged.get("profile")
    if profile and str(profile) not in merged["profiles"]:
        problem = f'Codex\'s config.toml selects the profile "{one_line(str(profile), 60)}", and does not define it'
        raise OtherProviderError(problem, "Define that profile, or remove `profile`.")
    return merged | table(merged, "profiles", profile)


def codex_access(manifest: Manifest) -> ModelAccess | None:
    """Return the access for Codex, or None if the user has set none up.

    Raises:
        UsageError: The configuration is malformed, or cannot be followed.
    """
    config, variables = own_config(), environment()
    name = str(config.get("model_provider") or "openai")
    provider = table(config, "model_providers", name)
    if name in _BEDROCK_ENDPOINTS:
        access = _bedrock_access(name, provider, variables, manifest)
    elif name != "openai":
        access = _provider_access(name, provider, variables, manifest.login)
    elif url := texts(config).get("openai_base_url"):
        provider = {"base_url": url, "requires_openai_auth": True, "http_headers": openai_headers(variables)}
        access = _provider_access(name, provider, variables, manifest.login)
    else:
        return _openai_access(config, variables, manifest.login)
    # Another server has its own names for models, such as those of Azure's deployments.
    return replace(access, default_model=texts(config).get("model", ""))


def _openai_credential(variables: Variables, login: Login | None) -> Credential | None:
    """Return the key in a variable, or else the one that `codex login --with-api-key` saved."""
    if credential := variables.credential(("CODEX_API_KEY", None), ("OPENAI_API_KEY", None)):
        return credential
    if login is None or not login.at_gateway or ChatGptSubscription.find(login):
        return None
    path = login_path(login)
    key = texts(read_json_below(path.parent, path.name) or {}).get("OPENAI_API_KEY")
    return Credential(str(path), bearer(checked_key(str(path), key))) if key else None


def _openai_access(config: dict[str, Any], variables: Variables, login: Login | None) -> ModelAccess | None:
    """Return the access when the configuration names no server. Codex itself reads none of Azure's variables."""
    credential = _openai_credential(variables, login)
    url, source = variables[_API.url_variable], _API.url_variable
    if url and not credential:
        return openai_access(variables)
    if not credential and login and (credential := ChatGptSubscription.find(login)):
        source = "chatgpt_base_url"
        url = texts(config).get(source, "https://chatgpt.com/backend-api").rstrip("/") + "/codex"
    if not credential:
        return azure_openai_access(variables)
    headers = openai_headers(variables)
    account = account_at(openai_api_at(url), url or _API.default_url, source, credential, headers=headers, tls=_TLS)
    return ModelAccess((account,), gateway_env(_API))


def _url_and_headers(provider: dict[str, Any], default_url: str, variables: Variables) -> tuple[str, dict[str, str]]:
    url = texts(provider).get("base_url") or default_url
    if url and (query := urlencode(texts(table(provider, "query_params")))):
        url += ("&" if "?" in url else "?") + query
    from_variables = texts(table(provider, "env_http_headers"))
    headers = {header: variables[variable] for header, variable in from_variables.items() if variables[variable]}
    return url, texts(table(provider, "http_headers")) | headers


def _provider_access(name: str, provider: dict[str, Any], variables: Variables, login: Login | None) -> ModelAccess:
    """Return the access to a provider that the configuration defines, or to a local server that Codex knows."""
    setting = f"model_providers.{one_line(name, 60)} in Codex's config.toml"
    default_url = (variables["CODEX_OSS_BASE_URL"] or _LOCAL_SERVERS[name]) if name in _LOCAL_SERVERS else ""
    url, headers = _url_and_headers(provider, default_url, variables)
    if not url:
        raise unsupported(f"{setting}, which has no base_url")
    values, helper = texts(provider), table(provider, "auth")
    if key_variable := values.get("env_key"):
        credential = variables.credential((key_variable, None))
        if credential is None:
            raise UsageError(f"{setting} takes its key from {one_line(key_variable, 60)}. Set that variable.")
    elif token := values.get("experimental_bearer_token"):
        credential = Credential(setting, bearer(checked_key(setting, token)))
    elif helper:
        if not texts(helper).get("command"):
            raise UsageError(f"{setting} has an `auth` table with no `command`. Add the command that prints a token.")
        arguments, interval_ms = helper.get("args"), helper.get("refresh_interval_ms", 300_000)
        argv = [str(word) for word in (helper.get("command"), *(arguments if isinstance(arguments, list) else ()))]
        lifetime_s = interval_ms / 1000 if isinstance(interval_ms, int) and interval_ms > 0 else math.inf
        credential = HelperCredential(f"the command of {setting}", argv, variables.values, lifetime_s)
    elif provider.get("requires_openai_auth"):
        credential = _openai_credential(variables, login) or (ChatGptSubscription.find(login) if login else None)
    else:
        credential = None
    account = account_at(openai_api_at(url), url, setting, credential or Credential(), headers=headers, tls=_TLS)
    return ModelAccess((account,), gateway_env(_API))


def _bedrock_access(name: str, provider: dict[str, Any], variables: Variables, manifest: Manifest) -> ModelAccess:
    setting = f"model_providers.{name} in Codex's config.toml"
    aws = table(provider, "aws")
    if "credential_export" in aws:
        raise unsupported(f"aws.credential_export of {setting}")
    if profile := texts(aws).get("profile"):
        variables = Variables({**variables.values, "AWS_PROFILE": profile})
    region = aws_region(variables)
    if "region" in aws:
        region = checked_region(f"aws.region of {setting}", str(aws["region"]))
    service, default_url, model_prefix = _BEDROCK_ENDPOINTS[name]
    url, headers = _url_and_headers(provider, default_url.format(region), variables)
    credential = aws_credential(variables, service, region)
    account = account_at(BedrockResponses(), url, setting, credential, headers=headers, tls=_TLS)
    return ModelAccess(
        (account,),
        {BEARER_VARIABLE: "{token}", "AWS_REGION": region},
        args=(f'--config=model_provider="{name}"', f'--config=model_providers.{name}.base_url="{{gateway}}/v1"'),
        models={size: model_prefix + model for size, model in manifest.models.items()},
    )
