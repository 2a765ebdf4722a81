"""The list of model providers, and look-ups across all of them."""

from collections.abc import Mapping

from bernstein.evidence.records.manifest import Provider
from bernstein.gateway.providers.anthropic import Anthropic
from bernstein.gateway.providers.gemini import Gemini
from bernstein.gateway.providers.openai import OpenAI
from bernstein.gateway.providers.protocol import ModelProvider

PROVIDERS: Mapping[Provider, ModelProvider] = {
    provider.name: provider for provider in (Anthropic(), OpenAI(), Gemini())
}

VOCABULARIES = tuple(provider.vocabulary for provider in PROVIDERS.values())
"""Every provider's vocabulary. `Vocabulary` says why they all apply to every call."""

KEY_VARIABLES = tuple(
    name
    for provider in PROVIDERS.values()
    for name in (provider.key_variable, provider.subscription_variable, provider.bearer_token_variable)
    if name
)
"""Every variable that can hold a provider's key or token."""
