"""An entry under `mcp_servers` in the settings: an MCP server that agents may use."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Literal, Self

from pydantic import AliasChoices, Field, model_validator

from bernstein.config.reading.document import Node
from bernstein.config.reading.model import YamlModel
from bernstein.config.reading.types import Environment, RawNode, Stripped, Words, as_command, names_matching
from bernstein.evidence.records.mcp import PLACEHOLDER, McpSettings
from bernstein.evidence.records.network import NetworkRule, authority, host_and_port
from bernstein.text.display import one_line

MAX_SERVERS = 100
_SERVER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_Transport = Literal["stdio", "http", "streamable-http", "sse"]


class McpServerEntry(YamlModel):
    """One server, in any of the spellings that the agents' own configuration files use."""

    type: _Transport | None = Field(None, description="The transport. It must fit `command` or `url`.")
    transport: _Transport | None = Field(None, description="The same as `type`.")
    command: RawNode | None = Field(None, description="The command of a server that runs inside the sandbox.")
    args: Words = Field((), description="The command's arguments.")
    env: Environment = Field({}, description="Variables for the command.")
    url: Stripped = Field(
        "", validation_alias=AliasChoices("url", "httpurl", "serverurl"), description="The URL of a remote server."
    )
    headers: Annotated[dict[str, str], names_matching(r"[\w-]+")] = Field({}, description="Headers for the URL.")
    disabled: bool = Field(False, description="With `true`, the server is left out.")
    enabled: bool = Field(True, description="With `false`, the server is left out.")

    @classmethod
    def inapplicable_keys(cls, values: Mapping[str, Node]) -> Collection[str]:
        given = {key for key, node in values.items() if node.value is not None}
        inapplicable = ["headers"] if "command" in given else ["args", "env"]
        return [*inapplicable, "transport"] if "type" in given else inapplicable

    @property
    def is_enabled(self) -> bool:
        return self.enabled and not self.disabled

    @model_validator(mode="after")
    def _check_server(self) -> Self:
        self._refuse_tool_filters()
        has_command = bool(self._command_words())
        transport = self.type or self.transport
        if has_command == bool(self.url) or (transport and (transport == "stdio") != has_command):
            raise ValueError(
                f"{self.source.subject} needs either a `command` or a `url`, and a `type` that fits, if any."
            )
        self._host()
        return self

    def build(self) -> McpSettings:
        return McpSettings(
            command=self._command_words(),
            env=self.env,
            url=self.url,
            host=self._host(),
            headers=self.headers,
            sse=(self.type or self.transport) == "sse",
        )

    def _refuse_tool_filters(self) -> None:
        written = self.source.node.value
        for key, node in written.items() if isinstance(written, dict) else ():
            if "tools" in key.lower() and node.value:
                raise node.error(
                    f'"{one_line(key)}" would restrict the server\'s tools, which Bernstein cannot enforce. Remove it.'
                )

    def _command_words(self) -> tuple[str, ...]:
        if self.command is None:
            return ()
        # Beside `args`, a command is the program alone, whose path may hold a space.
        if self.args and isinstance(self.command.value, str):
            return (self.command.value.strip(), *self.args)
        return (*as_command(self.command), *self.args)

    def _host(self) -> str:
        """Return the URL's host and port. They hold no variable, so whoever trusts the file sees where secrets go."""
        if not self.url:
            return ""
        problem = f"the url of {self.source.subject} must begin with a plain host, like https://mcp.example/"
        refusal = ValueError(f"{problem}, and no variable.")
        if PLACEHOLDER.search("/".join(self.url.split("/")[:3])):
            raise refusal
        try:
            host = authority(*host_and_port(self.url))
            NetworkRule.parse(host)
        except ValueError:
            raise refusal from None
        return host


def check_server_name(name: str, node: Node) -> None:
    if not _SERVER_NAME.fullmatch(name):
        raise node.error(f'"{one_line(name)}" cannot name an MCP server. Use up to 64 letters, digits, - and _.')
