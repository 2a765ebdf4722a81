"""What a run's MCP servers need from this machine, and what each attempt is given."""

import json
import os
from collections.abc import Callable, Collection, Mapping

from bernstein.config.options import Terms
from bernstein.engine.preflight.credentials import redactor_for
from bernstein.errors import UsageError
from bernstein.evidence.records.mcp import McpSettings
from bernstein.evidence.records.network import reach
from bernstein.evidence.records.spec import RunSpec
from bernstein.gateway.providers.registry import KEY_VARIABLES


def _settings(text: bytes) -> dict[str, McpSettings]:
    return {name: McpSettings.model_validate(entry) for name, entry in json.loads(text).items()}


def check_variables(spec: RunSpec, read: Callable[[str], bytes], terms: Terms) -> None:
    keys = redactor_for(spec, with_mcp=False)
    for server, settings in _settings(read(spec.mcp_settings) if spec.mcp_settings else b"{}").items():
        for match in settings.placeholders():
            name, value = match[1], os.fsencode(os.environ.get(match[1], ""))
            if not terms.trusted:
                raise UsageError(f'MCP server "{server}" reads ${name}. Read the settings, then: bernstein trust')
            if name in KEY_VARIABLES or name.startswith("BERNSTEIN_") or keys.without_keys(value) != value:
                raise UsageError(
                    f'MCP server "{server}" asks for ${name}, which never enters a sandbox. Give it a key of its own.'
                )
            if not value and match[2] is None:
                raise UsageError(
                    f'MCP server "{server}" needs ${name}. Set it, or write ${{{name}:-}} if it may be empty.'
                )


def mcp_warnings(spec: RunSpec, allow_network: Collection[str]) -> list[str]:
    found, allowed = [], reach(tuple(allow_network))
    if spec.mcp_servers and (deaf := [name for name, manifest in spec.real_agents.items() if not manifest.mcp]):
        found.append(f"these agents take no MCP servers, and run without them: {', '.join(deaf)}")
    for name, server in spec.mcp_servers.items():
        host, _, port = server.host.rpartition(":")
        if host and not allowed.names(host.strip("[]"), int(port)):
            found.append(f'MCP server "{name}" cannot be reached. To allow it: --allow-network {server.host}')
        if server.variables:
            found.append(f'MCP server "{name}" puts {", ".join(server.variables)} inside its agents\' sandboxes')
    return found


def servers_for(text: bytes, names: Collection[str], proxy: Mapping[str, str]) -> dict[str, McpSettings]:
    """Some agents start a server with a bare environment, so it is told of the proxy by its own settings."""
    filled = {name: one.filled(os.environ) for name, one in _settings(text).items() if name in names}
    return {name: one.model_copy(update={"env": {**proxy, **one.env}}) for name, one in filled.items()}
