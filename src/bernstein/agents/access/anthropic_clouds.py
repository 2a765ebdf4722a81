"""Anthropic's models on Amazon Bedrock, Google Vertex AI and Microsoft Foundry, chosen by Claude Code's variables.

The agent runs in its own mode for the cloud, so it picks the same model ids and sends the same bodies as without us.
"""

import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from bernstein.agents.access.aws import BEARER_VARIABLE, aws_credential, aws_region
from bernstein.agents.access.variables import Variables, load_settings, path_segment, unsupported
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Server
from bernstein.gateway.accounts.account import ModelAccess, account_at, checked_region
from bernstein.gateway.accounts.clouds import EntraToken, GoogleToken
from bernstein.gateway.accounts.credentials import Credential
from bernstein.gateway.providers.azure import Foundry
from bernstein.gateway.providers.bedrock import Bedrock, BedrockMessages, BedrockProfiles
from bernstein.gateway.providers.vertex import VertexClaude, vertex_origin

_VERTEX_MODEL_REGIONS = re.compile(r"VERTEX_REGION_CLAUDE_\w+")
_Headers = Mapping[str, str]


def _gateway_credential(variables: Variables, switch: str) -> Credential | None:
    """Return the credential for a company's gateway that signs for the cloud itself, if the switch says so."""
    if not variables.is_on(switch):
        return None
    return variables.credential(("ANTHROPIC_AUTH_TOKEN", None), (BEARER_VARIABLE, None)) or Credential()


def _bedrock(variables: Variables, headers: _Headers, tls: Server) -> ModelAccess:
    region = aws_region(variables)
    if variables["ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION"] not in ("", region):
        raise unsupported("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION, which sends some calls to a second region")
    skips = "CLAUDE_CODE_SKIP_BEDROCK_AUTH"
    credential = _gateway_credential(variables, skips) or aws_credential(variables, "bedrock", region)
    source = "ANTHROPIC_BEDROCK_BASE_URL"
    suffix = "-fips" if variables.is_on("AWS_USE_FIPS_ENDPOINT") else ""
    runtime_url = variables[source] or f"https://bedrock-runtime{suffix}.{region}.amazonaws.com"
    control_url = variables[source] or f"https://bedrock{suffix}.{region}.amazonaws.com"
    at = partial(account_at, url_source=source, credential=credential, headers=headers, tls=tls)
    env = {"CLAUDE_CODE_USE_BEDROCK": "1", source: "{gateway}", BEARER_VARIABLE: "{token}", "AWS_REGION": region}
    return ModelAccess((at(Bedrock(), runtime_url),), env, optional_accounts=(at(BedrockProfiles(), control_url),))


def _mantle(variables: Variables, headers: _Headers, tls: Server) -> ModelAccess:
    region = aws_region(variables)
    skips = "CLAUDE_CODE_SKIP_MANTLE_AUTH"
    credential = _gateway_credential(variables, skips) or aws_credential(variables, "bedrock-mantle", region)
    source = "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"
    url = variables[source] or f"https://bedrock-mantle.{region}.api.aws/anthropic"
    account = account_at(BedrockMessages(), url, source, credential, headers=headers, tls=tls)
    env = {"CLAUDE_CODE_USE_MANTLE": "1", source: "{gateway}", BEARER_VARIABLE: "{token}", "AWS_REGION": region}
    return ModelAccess((account,), env)


def _google_project(variables: Variables) -> str:
    """Return the project that a variable or the credentials' file names."""
    if source := variables.first_set("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT"):
        return path_segment(source, variables[source])
    gcloud = Path(variables["CLOUDSDK_CONFIG"] or Path.home() / ".config/gcloud")
    path = Path(variables["GOOGLE_APPLICATION_CREDENTIALS"] or gcloud / "application_default_credentials.json")
    file = load_settings(path, json.loads)
    if project := file.get("project_id") or file.get("quota_project_id"):
        return path_segment(f"the project in {path}", str(project))
    raise UsageError("Google Vertex AI needs a project. Set ANTHROPIC_VERTEX_PROJECT_ID.")


def _vertex(variables: Variables, headers: _Headers, tls: Server) -> ModelAccess:
    project = _google_project(variables)
    regions = {"CLOUD_ML_REGION": variables["CLOUD_ML_REGION"] or "us-east5"} | variables.matching(
        _VERTEX_MODEL_REGIONS
    )
    credential = _gateway_credential(variables, "CLAUDE_CODE_SKIP_VERTEX_AUTH") or GoogleToken(variables.values)
    source = "ANTHROPIC_VERTEX_BASE_URL"
    at = partial(account_at, url_source=source, credential=credential, headers=headers, tls=tls)
    accounts = tuple(
        at(VertexClaude(project, region), variables[source] or f"{vertex_origin(region)}/v1")
        for region in dict.fromkeys(checked_region(name, region) for name, region in regions.items())
    )
    env = {
        "CLAUDE_CODE_USE_VERTEX": "1",
        "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1",
        "ANTHROPIC_AUTH_TOKEN": "{token}",
        "ANTHROPIC_VERTEX_PROJECT_ID": project,
        source: "{gateway}/v1",
    }
    return ModelAccess(accounts, env | regions)


def _foundry(variables: Variables, headers: _Headers, tls: Server) -> ModelAccess:
    source = variables.first_set("ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_RESOURCE")
    if not source:
        raise UsageError("Microsoft Foundry needs a resource. Set ANTHROPIC_FOUNDRY_RESOURCE.")
    url = variables[source]
    if source == "ANTHROPIC_FOUNDRY_RESOURCE":
        url = f"https://{path_segment(source, url)}.services.ai.azure.com/anthropic"
    credential = (
        variables.credential(("ANTHROPIC_FOUNDRY_AUTH_TOKEN", None), ("ANTHROPIC_FOUNDRY_API_KEY", "x-api-key"))
        or _gateway_credential(variables, "CLAUDE_CODE_SKIP_FOUNDRY_AUTH")
        or EntraToken(variables.values)
    )
    account = account_at(Foundry(), url, source, credential, headers=headers, tls=tls)
    env = {
        "CLAUDE_CODE_USE_FOUNDRY": "1",
        "ANTHROPIC_FOUNDRY_BASE_URL": "{gateway}",
        "ANTHROPIC_FOUNDRY_API_KEY": "{token}",
    }
    return ModelAccess((account,), env)


CLOUDS: dict[str, Callable[[Variables, _Headers, Server], ModelAccess]] = {
    "CLAUDE_CODE_USE_BEDROCK": _bedrock,
    "CLAUDE_CODE_USE_FOUNDRY": _foundry,
    "CLAUDE_CODE_USE_MANTLE": _mantle,
    "CLAUDE_CODE_USE_VERTEX": _vertex,
}
"""The variable that switches each cloud on, and the function that gives the access to it."""
