"""Checks what a run's MCP servers need from this machine, and fills in their settings for each attempt."""

import json
import os
from collections.abc import Callable, Collection, Mapping

from bernstein.config.options import RunOptions
from bernstein.engine.preflight.credentials import redactor_for
from bernstein.errors import UsageError
from bernstein.evidence.records.mcp import McpSettings
from bernstein.evidence.records.network import parse_allowlist
from bernstein.evidence.records.spec import RunSpec
from bernstein.gateway.providers.registry import KEY_VARIABLES


def _parse_settings(text: bytes) -> dict[str, McpSettings]:
    return {name: McpSettings.model_validate(entry) for name, entry in json.loads(text).items()}


def check_variables(spec: RunSpec, read_blob: Callable[[str], bytes], options: RunOptions) -> None:
    """Check each variable that an MCP server reads: it needs trust, must be set, and may hold no model key."""
    key_redactor = redactor_for(spec, with_shared_variables=False)
    for server, settings in _parse_settings(read_blob(spec.mcp_settings) if spec.mcp_settings else b"{}").items():
        for match in settings.placeholders():
            name, default = match[1], match[2]
            value = os.fsencode(os.environ.get(name, ""))
            if not options.trusted:
                raise UsageError(f'MCP server "{server}" reads ${name}. Read the settings, then: bernstein trust')
            if name in KEY_VARIABLES or name.startswith("BERNSTEIN_") or key_redactor.without_keys(value) != value:
                raise UsageError(
                    f'MCP server "{server}" asks for ${name}, which never enters a sandbox. Give it a key of its own.'
                )
            if not value and default is None:
                raise UsageError(
                    f'MCP server "{server}" needs ${name}. Set it, or write ${{{name}:-}} if it may be empty.'
                )


def mcp_warnings(spec: RunSpec, allow_network: Collection[str]) -> list[str]:
    """Warn of servers that will not work, and of the variables that servers put inside sandboxes."""
    warnings = []
    allowed = parse_allowlist(tuple(allow_network))
    if spec.mcp_servers and (without_mcp := [name for name, manifest in spec.real_agents.items() if not manifest.mcp]):
        warnings.append(f"these agents take no MCP servers, and run without them: {', '.join(without_mcp)}")
    for name, server in spec.mcp_servers.items():
        host, _, port = server.host.rpartition(":")
        if host and not allowed.allows_host(host.strip("[]"), int(port)):
            warnings.append(f'MCP server "{name}" cannot be reached. To allow it: --allow-network {server.host}')
        if server.variables:
            warnings.append(f'MCP server "{name}" puts {", ".join(server.variables)} inside its agents\' sandboxes')
    return warnings


def servers_for(text: bytes, names: Collection[str], proxy: Mapping[str, str]) -> dict[str, McpSettings]:
    """Return the named servers' settings, with their variables filled in and the proxy's variables added.

    The proxy goes into the settings because some agents start a server with an empty environment.
    """
    filled = {
        name: server.with_variables(os.environ) for name, server in _parse_settings(text).items() if name in names
    }
    return {name: server.model_copy(update={"env": {**proxy, **server.env}}) for name, server in filled.items()}
