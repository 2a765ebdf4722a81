"""Each default model has a price, and each cloud's and region's names for models are priced as they are billed."""

import pytest

from bernstein.agents.catalog import built_in
from bernstein.evidence.records.model_aliases import ALIASES
from bernstein.evidence.records.money import Usage
from bernstein.gateway.accounts.account import account_at, list_price_account
from bernstein.gateway.accounts.credentials import Credential
from bernstein.gateway.pricing import Prices
from bernstein.gateway.providers.azure import AzureResource, Foundry
from bernstein.gateway.providers.bedrock import Bedrock, BedrockResponses
from bernstein.gateway.providers.bills import Bill, BillItem
from bernstein.gateway.providers.openai import OpenAI
from bernstein.gateway.providers.vertex import VertexClaude, VertexGemini

USAGE = Usage(input=1000, output=100)
SONNET = "claude-sonnet-4-6"
PROFILE = "arn:aws:bedrock:eu-west-1:123456789012"


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini"])
def test_each_default_model_has_a_price(agent):
    manifest = built_in()[agent]
    names = [ALIASES.get(name, name) for name in manifest.models.values()]
    account = list_price_account(manifest.provider)
    assert [name for name in names if not Prices({}).cost_of_usage(account, name, USAGE)] == []


@pytest.mark.parametrize(
    ("api", "host", "requested", "answered", "micro_usd"),
    [
        (Bedrock(), "a.example", f"global.anthropic.{SONNET}", SONNET, 4500),
        (Bedrock(), "a.example", f"eu.anthropic.{SONNET}", SONNET, 4950),
        (Bedrock(), "a.example", f"{PROFILE}:inference-profile/global.anthropic.{SONNET}", SONNET, 4500),
        (Bedrock(), "a.example", f"{PROFILE}:application-inference-profile/team1", SONNET, 4950),
        (Bedrock(), "a.example", "us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5", 1650),
        (BedrockResponses(), "a.example", "openai.gpt-6.2-sol", "openai.gpt-6.2-sol", 3300),
        (VertexClaude("p", "global"), "a.example", SONNET, SONNET, 4500),
        (VertexClaude("p", "eu"), "a.example", SONNET, SONNET, 4950),
        (VertexClaude("p", "eu"), "a.example", "claude-sonnet-4@20250514", "claude-sonnet-4-20250514", 4500),
        (VertexGemini("", "global"), "a.example", "gemini-2.5-flash", "gemini-2.5-flash", 550),
        (VertexGemini("p", "eu"), "a.example", "gemini-3.1-pro-preview", "gemini-3.1-pro-preview", 3520),
        (AzureResource(is_dated=False), "a.example", "team-gpt", "gpt-5.5-2026-04-23", 8000),
        (Foundry(), "a.example", "team-claude", SONNET, 4500),
        (OpenAI(), "api.openai.com", "gpt-5.5", "gpt-5.5", 8000),
        (OpenAI(), "eu.api.openai.com", "gpt-5.5", "gpt-5.5", 8800),
        (OpenAI(), "eu.api.openai.com", "gpt-4.1", "gpt-4.1", 2800),
    ],
)
def test_a_call_costs_what_its_cloud_and_region_charge(api, host, requested, answered, micro_usd):
    account = account_at(api, f"https://{host}", "a variable", Credential())
    assert Prices({}).cost(account, Bill((BillItem(answered, USAGE),)), requested) == micro_usd
