"""Reads `mcp_servers` and `mcp_allowlist`."""

import re

from bernstein.config.fields import Fields
from bernstein.config.manifests import VARIABLE, read_command, read_strings, read_words
from bernstein.evidence.records.mcp import PLACEHOLDER, McpSettings
from bernstein.evidence.records.network import NetworkRule, authority, host_and_port
from bernstein.evidence.records.text import one_line, suggestion

MAX_SERVERS = 100
_KINDS = ("stdio", "http", "streamable-http", "sse")


def read_mcp(fields: Fields) -> dict[str, McpSettings]:
    """The servers that are switched on and allowed."""
    entries, listed = fields.named("mcp_servers"), fields.peek("mcp_allowlist")
    allowed = [name.strip() for entry in fields.texts("mcp_allowlist") for name in entry.split(",") if name.strip()]
    if len(entries) > MAX_SERVERS:
        raise fields.node.error(f"mcp_servers has more than the limit of {MAX_SERVERS}. Name fewer.")
    for name in (name for name in allowed if listed and name not in entries):
        assert listed
        remedy = suggestion(name, entries)
        fields.remarks.notes.append(f'{listed.file}:{listed.line}: "{one_line(name)}" is not in mcp_servers. {remedy}')
    servers = {name: _server(name, entry) for name, entry in entries.items()}
    return {name: server for name, server in servers.items() if server and (listed is None or name in allowed)}


def _server(name: str, fields: Fields) -> McpSettings | None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise fields.node.error(f'"{one_line(name)}" cannot name an MCP server. Use up to 64 letters, digits, - and _.')
    for key, node in fields.node.value.items() if isinstance(fields.node.value, dict) else ():
        if "tools" in key.lower() and node.value:
            raise node.error(f'"{one_line(key)}" would restrict its tools, and Bernstein cannot enforce it. Remove it.')
    kind, program = fields.option("type", _KINDS) or fields.option("transport", _KINDS), fields.take("command")
    args = read_words(fields, "args") if program else ()
    # Beside `args`, a command is the program alone, whose path may hold a space.
    command = (program.value.strip(),) if args and program and isinstance(program.value, str) else read_command(program)
    url = (fields.text("url", "httpurl", "serverurl") or "").strip()
    if bool(command) == bool(url) or (kind and (kind == "stdio") != bool(command)):
        raise fields.node.error(f"{fields.what} needs either a `command` or a `url`, and a `type` that fits, if any.")
    server = McpSettings(
        command=(*command, *args) if command else (),
        env=read_strings(fields, "env", VARIABLE) if command else {},
        url=url,
        host=_host(fields, url) if url else "",
        headers=read_strings(fields, "headers", r"[\w-]+") if url else {},
        sse=kind == "sse",
    )
    off = [fields.flag("disabled"), fields.flag("enabled") is False]
    fields.finish()
    return None if any(off) else server


def _host(fields: Fields, url: str) -> str:
    try:
        # Where a secret is sent must be plain to whoever trusts the file.
        if PLACEHOLDER.search("/".join(url.split("/")[:3])):
            raise ValueError
        NetworkRule.parse(host := authority(*host_and_port(url)))
    except ValueError:
        raise fields.node.error(
            f"the url of {fields.what} must begin with a plain host, like https://mcp.example/, and no variable."
        ) from None
    return host
