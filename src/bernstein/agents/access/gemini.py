"""How Gemini CLI, or another client of Google's API, reaches its models."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from bernstein.agents.access.subscriptions import GoogleSubscription
from bernstein.agents.access.usual import gateway_env, usual_account
from bernstein.agents.access.variables import (
    SYSTEM_SETTINGS,
    OtherProviderError,
    Variables,
    environment,
    load_settings,
    parse_headers,
    path_from_variable,
    path_segment,
    unsupported,
)
from bernstein.agents.logins import value_at
from bernstein.agents.settings_files import read_settings_text
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Login
from bernstein.gateway.accounts.account import ModelAccess, account_at, checked_region
from bernstein.gateway.accounts.clouds import GoogleToken
from bernstein.gateway.providers.code_assist import CodeAssist
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.gateway.providers.vertex import VertexGemini, vertex_origin
from bernstein.text.display import one_line
from bernstein.text.jsonc import json_with_comments

ENV_FILES = (".gemini/.env", ".env")
UNSUPPORTED_AUTH_TYPES = ("compute-default-credentials", "cloud-shell")

_API = PROVIDERS["gemini"]
_AUTH_KEYS = ("security.auth.enforcedType", "security.auth.selectedType", "selectedAuthType")
_ASSIGNMENT = re.compile(
    r"""^[ \t]*+(?:export[ \t]++)?(\w++)[ \t]*+=[ \t]*+(?:"([^"\n]*+)"|'([^'\n]*+)'|([^#\n]*+))""", re.MULTILINE
)
_STEERING_VARIABLES = re.compile(r"GEMINI_MODEL|GOOGLE_GENAI_API_VERSION|GEMINI_API_HEADERS_TIMEOUT_MS")
_PROJECT_VARIABLES = ("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID")
_LOGIN = "oauth-personal"
_AUTH_TYPE = "GEMINI_DEFAULT_AUTH_TYPE"
"""The shipped manifest's settings take Gemini CLI's way of signing in from this variable."""


def gemini_home() -> Path:
    return path_from_variable("GEMINI_CLI_HOME", Path.home())


def read_env_file(path: Path) -> dict[str, str]:
    """Return the variables in a `.env` file."""
    return {name: "".join(value).strip() for name, *value in _ASSIGNMENT.findall(read_settings_text(path))}


def auth_type_in(files: Iterable[Path], keys: Iterable[str] = _AUTH_KEYS) -> str:
    """Return the way of signing in that these settings files choose, strongest first, or an empty string."""
    layers = [load_settings(path, json_with_comments) for path in files]
    values = (value_at(settings, key) for key in keys for settings in layers)
    return next((value for value in values if isinstance(value, str)), "")


def own_auth_type(keys: Iterable[str] = _AUTH_KEYS) -> str:
    """Return the way of signing in that the administrator's or the user's settings choose."""
    systems = (SYSTEM_SETTINGS[0] / "gemini-cli", SYSTEM_SETTINGS[1] / "GeminiCli")
    files = [path_from_variable("GEMINI_CLI_SYSTEM_SETTINGS_PATH", folder / "settings.json") for folder in systems]
    files.append(gemini_home() / ".gemini/settings.json")
    files += (path_from_variable("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", each / "system-defaults.json") for each in systems)
    return auth_type_in(files, keys)


def own_variables() -> Variables:
    """Return the variables that Gemini CLI would have: the environment's, and those of the user's own `.env` file."""
    file = next(filter(os.path.isfile, (gemini_home() / name for name in ENV_FILES)), None)
    return Variables({**(read_env_file(file) if file else {}), **os.environ})


def uses_vertex(variables: Variables, auth_type: str) -> bool:
    return auth_type == "vertex-ai" or variables.is_on("GOOGLE_GENAI_USE_VERTEXAI")


def gemini_access(login: Login | None, *, is_gemini_cli: bool) -> ModelAccess | None:
    """Return the access for an agent of Gemini's protocol, or None if the user has set none up.

    Raises:
        UsageError: The configuration is malformed, or cannot be followed.
    """
    variables, auth_type = (own_variables(), own_auth_type()) if is_gemini_cli else (environment(), "")
    if auth_type in UNSUPPORTED_AUTH_TYPES:
        raise unsupported(f'the sign-in "{auth_type}" in Gemini CLI\'s settings')
    if variables.is_on("GEMINI_CLI_USE_COMPUTE_ADC"):
        raise unsupported("GEMINI_CLI_USE_COMPUTE_ADC")
    # A comma separates two headers only if a name follows it.
    headers = parse_headers("GEMINI_CLI_CUSTOM_HEADERS", variables["GEMINI_CLI_CUSTOM_HEADERS"], r",(?=\s*[^,:]+:)")
    key_header = None if variables["GEMINI_API_KEY_AUTH_MECHANISM"] == "bearer" else _API.key_header
    enforced = own_auth_type(_AUTH_KEYS[:1]) if is_gemini_cli else ""
    subscription = GoogleSubscription.find(login) if login else None
    # A selected login outranks a key, as in Gemini CLI. It outranks a server of the user's own only if it is enforced.
    names_server = uses_vertex(variables, auth_type) or variables[_API.url_variable]
    if subscription and auth_type == _LOGIN and (enforced or not names_server):
        access = _code_assist_access(variables, headers, subscription)
    elif uses_vertex(variables, auth_type):
        access = _vertex_access(variables, headers, key_header)
    elif account := usual_account(_API, variables, variables.credential((_API.key_variable, key_header)), headers):
        access = ModelAccess((account,), gateway_env(_API))
    elif subscription:
        access = _code_assist_access(variables, headers, subscription)
    else:
        return None
    if enforced not in ("", access.env.get(_AUTH_TYPE, "gemini-api-key")):
        problem = f'Gemini CLI\'s settings enforce the sign-in "{one_line(enforced, 60)}", and another one is set up'
        raise OtherProviderError(problem, "Sign in that way.")
    default_model = variables["GEMINI_MODEL"] if is_gemini_cli else ""
    steering = {**access.steering, **variables.matching(_STEERING_VARIABLES)}
    return replace(access, steering=steering, default_model=default_model)


def _code_assist_access(variables: Variables, headers: dict[str, str], subscription: GoogleSubscription) -> ModelAccess:
    source = "CODE_ASSIST_ENDPOINT"
    url = variables[source] or CodeAssist.default_url
    env = {source: "{gateway}", "GOOGLE_GENAI_USE_GCA": "true", "GOOGLE_CLOUD_ACCESS_TOKEN": "{token}"}
    project = {name: variables[name] for name in _PROJECT_VARIABLES if variables[name]}
    account = account_at(CodeAssist(), url, source, subscription, headers=headers)
    return ModelAccess((account,), env | {_AUTH_TYPE: _LOGIN}, project, unneeded_hosts=("www.googleapis.com",))


def _vertex_access(variables: Variables, headers: dict[str, str], key_header: str | None) -> ModelAccess:
    """Return the access to Vertex AI. An API key outranks a project and a location there, and is always global."""
    credential = variables.credential(("GOOGLE_API_KEY", key_header))
    project, location = "", "global"
    if credential is None:
        source = variables.first_set(*_PROJECT_VARIABLES)
        if not (source and variables["GOOGLE_CLOUD_LOCATION"]):
            raise UsageError(
                "Google Vertex AI needs GOOGLE_CLOUD_PROJECT and GOOGLE_CLOUD_LOCATION, or GOOGLE_API_KEY."
            )
        project = path_segment(source, variables[source])
        location = checked_region("GOOGLE_CLOUD_LOCATION", variables["GOOGLE_CLOUD_LOCATION"])
        credential = GoogleToken(variables.values)
    source = "GOOGLE_VERTEX_BASE_URL"
    url = variables[source] or vertex_origin(location)
    account = account_at(VertexGemini(project, location), url, source, credential, headers=headers)
    env = {source: "{gateway}", "GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_API_KEY": "{token}"}
    return ModelAccess((account,), env | {_AUTH_TYPE: "vertex-ai"})
