"""Writes MCP servers into an agent's configuration, in that program's own format."""

import json
from collections.abc import Mapping
from typing import Any

from bernstein.agents.customization.settings import inline_toml
from bernstein.errors import BernsteinError
from bernstein.evidence.records.manifest import Mcp, McpStyle
from bernstein.evidence.records.mcp import McpSettings


def _server_entry(style: McpStyle, server: McpSettings) -> dict[str, Any]:
    """Return one server's entry in the format of the agent's program."""
    if server.command and style == "opencode":
        return {"type": "local", "command": server.command, "environment": server.env}
    if server.command:
        return {"command": server.command[0], "args": server.command[1:], "env": server.env}
    entries: dict[McpStyle, dict[str, Any]] = {
        "claude": {"type": "sse" if server.sse else "http", "url": server.url, "headers": server.headers},
        "codex": {"url": server.url, "http_headers": server.headers},
        "gemini": {"url" if server.sse else "httpUrl": server.url, "headers": server.headers},
        "opencode": {"type": "remote", "url": server.url, "headers": server.headers, "oauth": False},
    }
    return entries[style]


def render_mcp_config(mcp: Mcp, servers: Mapping[str, McpSettings], existing: bytes) -> bytes:
    """Return the agent's configuration file with the servers added to what the manifest's `home_files` put there."""
    entries = {name: _server_entry(mcp.style, server) for name, server in servers.items()}
    if mcp.style == "codex":
        # Otherwise Codex starts without waiting for the servers, and the model is never told of their tools.
        wait_options = {"required": True, "startup_timeout_sec": 60}
        lines = [f"{name} = {inline_toml(entry | wait_options)}" for name, entry in entries.items()]
        return existing + "\n".join(["", "[mcp_servers]", *lines, ""]).encode(errors="replace")
    try:
        document = json.loads(existing or "{}") | {"mcp" if mcp.style == "opencode" else "mcpServers": entries}
    except (ValueError, TypeError, RecursionError):
        raise BernsteinError(f"{mcp.file} in home_files is not a JSON object, so it cannot take MCP servers.") from None
    return json.dumps(document).encode()
