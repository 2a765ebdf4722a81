"""The list of model providers, and look-ups across all of them."""

import contextlib
import os
from collections.abc import Mapping

from bernstein.evidence.records.environment import HostPort
from bernstein.evidence.records.manifest import Provider
from bernstein.evidence.records.network import host_and_port
from bernstein.gateway.providers.anthropic import Anthropic
from bernstein.gateway.providers.gemini import Gemini
from bernstein.gateway.providers.openai import OpenAI
from bernstein.gateway.providers.protocol import ModelProvider

PROVIDERS: Mapping[Provider, ModelProvider] = {
    provider.name: provider for provider in (Anthropic(), OpenAI(), Gemini())
}

VOCABULARIES = tuple(provider.vocabulary for provider in PROVIDERS.values())
"""Every provider's vocabulary. `Vocabulary` says why they all apply to every call."""

_CLOUD_KEY_VARIABLES = """
    ANTHROPIC_FOUNDRY_API_KEY ANTHROPIC_FOUNDRY_AUTH_TOKEN AWS_BEARER_TOKEN_BEDROCK AZURE_AD_TOKEN AZURE_API_KEY
    AZURE_OPENAI_AD_TOKEN AZURE_OPENAI_API_KEY CODEX_API_KEY
"""
KEY_VARIABLES = (
    *(
        name
        for provider in PROVIDERS.values()
        for name in (provider.key_variable, provider.subscription_variable, provider.bearer_token_variable)
        if name
    ),
    *_CLOUD_KEY_VARIABLES.split(),
)
"""Every variable that can hold a provider's key or token."""


def configured_servers() -> list[HostPort]:
    """Return the host and port in each provider's base URL variable that is set."""
    servers = []
    for provider in PROVIDERS.values():
        with contextlib.suppress(ValueError):
            host, port = host_and_port(os.environ.get(provider.url_variable, "").strip())
            servers.append(HostPort(host=host, port=port))
    return servers
