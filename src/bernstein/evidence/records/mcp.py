"""The MCP servers that agents get. Their settings may hold a secret, so only a summary is stored permanently."""

import re
from collections.abc import Mapping
from typing import Self

from bernstein.evidence.records.base import FrozenModel

PLACEHOLDER = re.compile(r"\$\{(?:env:)?([A-Za-z_][A-Za-z0-9_]*)(?::-([^{}]{0,4096}))?\}")
"""Matches `${NAME}` or `${NAME:-default}`, which refers to an environment variable of the host."""


class McpServer(FrozenModel):
    """What is stored permanently about an MCP server: its host, and the names of the variables that it is given."""

    host: str = ""
    """The host and port. It is empty for a server that runs inside the sandbox."""
    variables: tuple[str, ...] = ()


class McpSettings(FrozenModel):
    """How to start or reach an MCP server. These settings are stored in an erasable blob."""

    command: tuple[str, ...] = ()
    env: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    url: str = ""
    host: str = ""
    headers: dict[str, str] = {}  # noqa: RUF012
    sse: bool = False

    def placeholders(self) -> list[re.Match[str]]:
        """Return every reference to a variable of the host."""
        texts = (*self.command, self.url, *self.env.values(), *self.headers.values())
        return [match for text in texts for match in PLACEHOLDER.finditer(text)]

    def summary(self) -> McpServer:
        """Return the summary that is stored permanently."""
        return McpServer(host=self.host, variables=tuple(sorted({match[1] for match in self.placeholders()})))

    def with_variables(self, values: Mapping[str, str]) -> Self:
        """Return the settings with each placeholder replaced by its variable's value, or else by its default."""

        def fill(text: str) -> str:
            return PLACEHOLDER.sub(lambda match: values.get(match[1]) or match[2] or "", text)

        return self.model_copy(
            update={
                "command": tuple(map(fill, self.command)),
                "url": fill(self.url),
                "env": {name: fill(text) for name, text in self.env.items()},
                "headers": {name: fill(text) for name, text in self.headers.items()},
            }
        )
