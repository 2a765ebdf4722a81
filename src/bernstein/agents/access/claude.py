"""How Claude Code, or another client of Anthropic's API, reaches its models."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from bernstein.agents.access.anthropic_clouds import CLOUDS
from bernstein.agents.access.subscriptions import ClaudeSubscription
from bernstein.agents.access.usual import gateway_env, usual_account
from bernstein.agents.access.variables import (
    SYSTEM_SETTINGS,
    OtherProviderError,
    Variables,
    load_settings,
    parse_headers,
    path_from_variable,
    table,
    texts,
    unsupported,
)
from bernstein.evidence.records.manifest import Login, Server
from bernstein.gateway.accounts.account import ModelAccess
from bernstein.gateway.accounts.credentials import Credential, bearer
from bernstein.gateway.accounts.programs import HelperCredential
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.text.jsonc import json_with_comments

UNSUPPORTED_SWITCHES = (
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_GATEWAY",
    "ANTHROPIC_UNIX_SOCKET",
    "ANTHROPIC_FEDERATION_RULE_ID",
    "ANTHROPIC_PROFILE",
)
_UNSUPPORTED_KEYS = ("customHeadersHelper", "proxyAuthHelper")
_PROCESS_VARIABLES = re.compile(r"(?i:https?_proxy|no_proxy)|NODE_EXTRA_CA_CERTS|CLAUDE_CODE_CLIENT_(CERT|KEY)")
"""The variables that the gateway takes only from its own environment."""
_MODEL_VARIABLES = re.compile(
    r"ANTHROPIC_(DEFAULT_([A-Z]+_)?|SMALL_FAST_)?MODEL|ANTHROPIC_CUSTOM_MODEL_OPTION|CLAUDE_CODE_\w+_MODEL"
)
STEERING_VARIABLES = re.compile(
    _MODEL_VARIABLES.pattern
    + r"""|ANTHROPIC_(DEFAULT_[A-Z]+_MODEL_\w+|CUSTOM_MODEL_OPTION_\w+|BETAS|BEDROCK_REGION_PREFIX|BEDROCK_SERVICE_TIER)
    |API_TIMEOUT_MS|MAX_(THINKING|MCP_OUTPUT)_TOKENS|FALLBACK_FOR_ALL_PRIMARY_MODELS|ENABLE_TOOL_SEARCH
    |(DISABLE|ENABLE|FORCE)_PROMPT_CACHING\w*|DISABLE_(INTERLEAVED_THINKING|COMPACT|AUTO_COMPACT)
    |BASH_(DEFAULT_TIMEOUT_MS|MAX_TIMEOUT_MS|MAX_OUTPUT_LENGTH)|CLAUDE_AUTOCOMPACT_PCT_OVERRIDE
    |CLAUDE_(BYTE_)?STREAM_IDLE_TIMEOUT_MS
    |CLAUDE_CODE_(DISABLE_\w+|MAX_\w+|SUBAGENT_\w+|\w*EFFORT\w*|\w*PROMPT_CACHE_TTL|EXTRA_BODY|EXTRA_METADATA
        |ATTRIBUTION_HEADER|AUTO_COMPACT_WINDOW|NO_MODEL_FALLBACK|FILE_READ_MAX_OUTPUT_TOKENS|GATEWAY_HINT_HEADERS
        |ENABLE_FINE_GRAINED_TOOL_STREAMING|ENABLE_GATEWAY_MODEL_DISCOVERY|OVERLOADED_RETRY_\w+)""",
    re.VERBOSE,
)
"""The variables that shape Claude Code's requests, and hold no secret."""
_MODEL_KEYS = ("availableModels", "fallbackModel", "modelOverrides")
"""The keys of the user's settings that say which of an account's models the agent calls."""
_API = PROVIDERS["anthropic"]
_TLS = Server(certificate_variable="CLAUDE_CODE_CLIENT_CERT", certificate_key_variable="CLAUDE_CODE_CLIENT_KEY")


def managed_files() -> list[Path]:
    """Return the administrator's settings files, weakest first."""
    folders = (SYSTEM_SETTINGS[0] / "claude-code", SYSTEM_SETTINGS[1] / "ClaudeCode")
    patterns = ("managed-settings.json", "managed-settings.d/*.json")
    return [path for folder in folders for pattern in patterns for path in sorted(folder.glob(pattern))]


def merged_settings(files: Iterable[Path]) -> dict[str, Any]:
    """Return these settings files as one, each laid over those before it."""
    merged: dict[str, Any] = {"env": {}}
    for settings in (load_settings(path, json_with_comments) for path in files):
        merged |= settings | {"env": merged["env"] | table(settings, "env")}
    return merged


def own_settings() -> dict[str, Any]:
    """Return the user's settings for Claude Code, with the administrator's laid over them."""
    legacy = load_settings(path_from_variable("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json", json_with_comments)
    own = path_from_variable("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json"
    merged = merged_settings((own, *managed_files()))
    return merged | {"env": table(legacy, "env") | merged["env"]}


def variables_with(settings: dict[str, Any]) -> Variables:
    """Return the variables that Claude Code would have. Those in its settings outrank the environment."""
    return Variables({**os.environ, **texts(table(settings, "env"))})


def anthropic_access(login: Login | None, *, is_claude_code: bool) -> ModelAccess | None:
    """Return the access for an agent of Anthropic's protocol, or None if the user has set none up.

    The variables count for every such agent, since any command may be a wrapper around Claude Code.

    Raises:
        UsageError: The configuration is malformed, or cannot be followed.
    """
    settings = own_settings() if is_claude_code else {}
    variables = variables_with(settings)
    _refuse_unsupported(settings, variables)
    headers = parse_headers("ANTHROPIC_CUSTOM_HEADERS", variables["ANTHROPIC_CUSTOM_HEADERS"])
    if switch := next(filter(variables.is_on, CLOUDS), None):
        access: ModelAccess | None = CLOUDS[switch](variables, headers, _TLS)
    else:
        access = _direct_access(settings, variables, headers, login)
    if access is None:
        return None
    # The user's usual `model` is a matter of taste, unless it is another server's own name for one.
    has_other_names = switch or variables[_API.url_variable]
    default_model = variables["ANTHROPIC_MODEL"] or (texts(settings).get("model", "") if has_other_names else "")
    model_settings = {key: settings[key] for key in _MODEL_KEYS if key in settings}
    fallbacks = settings.get("fallbackModel") or []
    named = [*variables.matching(_MODEL_VARIABLES).values(), *table(settings, "modelOverrides").values()]
    named += fallbacks if isinstance(fallbacks, list) else [fallbacks]
    return replace(
        access,
        steering={**access.steering, **variables.matching(STEERING_VARIABLES)},
        home_files={".claude/settings.json": json.dumps(model_settings).encode()} if model_settings else {},
        default_model=default_model if is_claude_code else "",
        side_models=tuple(re.sub(r"\[\w+\]$", "", str(name)) for name in named),
    )


def _refuse_unsupported(settings: dict[str, Any], variables: Variables) -> None:
    keys = [*_UNSUPPORTED_KEYS, *(["awsCredentialExport"] if variables.is_on("CLAUDE_CODE_USE_BEDROCK") else [])]
    if key := next(filter(settings.get, keys), None):
        raise unsupported(f"{key} in Claude Code's settings")
    if switch := next(filter(variables.is_on, UNSUPPORTED_SWITCHES), None):
        raise unsupported(switch)
    if len(switches := list(filter(variables.is_on, CLOUDS))) > 1:
        raise OtherProviderError(f"{' and '.join(switches)} are both set", "Unset one.")
    for name, value in variables.matching(_PROCESS_VARIABLES).items():
        if os.environ.get(name, "").strip() != value:
            problem = f"{name} is in Claude Code's settings, and the gateway takes it only from the environment"
            raise OtherProviderError(problem, "Export it with the same value.")


def _direct_access(
    settings: dict[str, Any], variables: Variables, headers: dict[str, str], login: Login | None
) -> ModelAccess | None:
    """Return the access to Anthropic itself, or to the server in ANTHROPIC_BASE_URL."""
    credential = _key(settings, variables)
    steering = {}
    if login and not credential:
        if variables["CLAUDE_CODE_OAUTH_TOKEN"]:
            token = bearer(variables.key("CLAUDE_CODE_OAUTH_TOKEN"))
            credential = Credential("CLAUDE_CODE_OAUTH_TOKEN", token, "subscription")
        # A server without TLS is usually a local model, which must not get the login or depend on its refresh.
        elif not variables[_API.url_variable].startswith("http:") and (subscription := ClaudeSubscription.find(login)):
            credential, steering = subscription, subscription.plan_variables
    account = usual_account(_API, variables, credential, headers, _TLS)
    if account is None:
        return None
    key_variable = _API.subscription_variable if account.endpoint.pays == "subscription" else None
    return ModelAccess((account,), gateway_env(_API, key_variable or ""), steering)


def _key(settings: dict[str, Any], variables: Variables) -> Credential | None:
    """Return the API key, the bearer token or both, as Claude Code sends them, or else the settings' helper."""
    headers = {"x-api-key": variables.key("ANTHROPIC_API_KEY")} if variables["ANTHROPIC_API_KEY"] else {}
    if variables["ANTHROPIC_AUTH_TOKEN"]:
        headers |= bearer(variables.key("ANTHROPIC_AUTH_TOKEN"))
    if headers:
        return Credential(variables.first_set("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), headers)
    if helper := texts(settings).get("apiKeyHelper"):
        lifetime_ms = variables["CLAUDE_CODE_API_KEY_HELPER_TTL_MS"]
        lifetime_s = int(lifetime_ms) / 1000 if lifetime_ms.isdecimal() else 300
        return HelperCredential("apiKeyHelper", ("/bin/sh", "-c", helper), variables.values, lifetime_s, "x-api-key")
    return None
