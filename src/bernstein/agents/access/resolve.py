"""Finds the access of any agent, by its manifest."""

from pathlib import Path
from typing import assert_never

from bernstein.agents.access.variables import environment
from bernstein.evidence.records.manifest import Manifest, Provider
from bernstein.gateway.accounts.account import ModelAccess

_VENDORS_PROGRAM: dict[Provider, str] = {"anthropic": "claude", "openai": "codex", "gemini": "gemini"}


def runs_vendors_program(manifest: Manifest) -> bool:
    """Return whether the agent is its provider's own program, or a wrapper around it, and so reads its settings."""
    programs = {*(Path(word).name for word in manifest.command[:1]), *manifest.requires, manifest.reader}
    return manifest.provider is not None and _VENDORS_PROGRAM[manifest.provider] in programs


def find_access(manifest: Manifest) -> ModelAccess | None:
    """Return how the gateway reaches the agent's models, or None if the user has set up no way.

    Raises:
        UsageError: The user's configuration is malformed, or cannot be followed.
    """
    if manifest.provider is None:
        return None
    # Each agent's module is imported only for a run that uses it.
    from bernstein.agents.access import usual

    if manifest.server:
        return usual.server_access(manifest, environment())
    is_vendors = runs_vendors_program(manifest)
    match manifest.provider:
        case "anthropic":
            from bernstein.agents.access.claude import anthropic_access

            return anthropic_access(manifest.login, is_claude_code=is_vendors)
        case "openai":
            from bernstein.agents.access.codex import codex_access

            return codex_access(manifest) if is_vendors else usual.openai_access(environment())
        case "gemini":
            from bernstein.agents.access.gemini import gemini_access

            return gemini_access(manifest.login, is_gemini_cli=is_vendors)
        case _:
            assert_never(manifest.provider)
