"""MCP servers for agents: the settings, which may hold a secret and can be erased, and what is kept for good."""

import re
from collections.abc import Mapping
from typing import Self

from bernstein.evidence.records.base import Frozen

PLACEHOLDER = re.compile(r"\$\{(?:env:)?([A-Za-z_][A-Za-z0-9_]*)(?::-([^{}]{0,4096}))?\}")
"""`${NAME}` or `${NAME:-default}`: a variable of the host's."""


class McpServer(Frozen):
    host: str = ""
    """With its port. Empty for one that runs inside the sandbox."""
    variables: tuple[str, ...] = ()


class McpSettings(Frozen):
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    url: str = ""
    host: str = ""
    headers: dict[str, str] = {}  # noqa: RUF012
    sse: bool = False

    def placeholders(self) -> list[re.Match[str]]:
        texts = (*self.command, self.url, *self.env.values(), *self.headers.values())
        return [match for text in texts for match in PLACEHOLDER.finditer(text)]

    def for_the_record(self) -> McpServer:
        return McpServer(host=self.host, variables=tuple(sorted({match[1] for match in self.placeholders()})))

    def filled(self, values: Mapping[str, str]) -> Self:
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
