"""The operator config: one repository's lasting choices, which `init`, `trust` and `audit` commands make.

This module has the model and the keys of its pins. `engine.operator.config` reads and changes the file.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from bernstein.evidence.records.base import Digest, FrozenModel
from bernstein.evidence.records.operator_actions import Sink
from bernstein.text.display import escape_path

if TYPE_CHECKING:  # the commands that only need the sinks or the retention period load no settings reader
    from bernstein.config.job import SettingsFile

DECRYPTION_PIN = "#decrypt"
"""The pin that holds the digest of the settings under which agents may see files that a git filter encrypts.

It is a pin of its own, so that trust which was given for something else decrypts nothing.
"""
AGENT_FILE_PIN = "#agent-file:"
"""How the key begins that pins a file of an agent's hooks, plugins or MCP servers. Its path in the commit follows."""


def path_key(path: Path) -> str:
    """Return a path as the operator config and the log spell it. A settings file's pin has this key."""
    return escape_path(os.fsencode(path))


def hooks_pin(settings_file: "SettingsFile") -> str:
    """Return the key of the pin that holds the digest of the hooks' files."""
    return f"{path_key(settings_file.path)}#hooks"


def plan_pin(plan: Path) -> str:
    """Return the key of a plan's pin. That pin grants nothing if the same file is used as settings."""
    return f"{path_key(plan.resolve())}#plan"


class OperatorConfig(FrozenModel):
    """What the operator has chosen for one repository. It is stored beside the keys, where no clone can bring one."""

    format: Literal[1] = 1
    root: str
    trusted: dict[str, Digest] = {}  # noqa: RUF012 - pydantic copies defaults
    """The pins: the digest of each file as the operator trusted it, by its key."""
    allow_index: tuple[str, ...] = ()
    sandbox: str | None = None
    image: str | None = None
    retention_days: int = 90
    sinks: tuple[Sink, ...] = ()

    def trusts(self, settings_file: "SettingsFile") -> bool:
        """Return whether `bernstein trust` has pinned these settings exactly as they were read."""
        return self.trusted.get(path_key(settings_file.path)) == settings_file.sha256

    @property
    def trusted_agent_files(self) -> dict[str, str]:
        """The digest of each pinned file of agents' hooks, plugins and MCP servers, by its path."""
        pins = self.trusted.items()
        return {key.removeprefix(AGENT_FILE_PIN): digest for key, digest in pins if key.startswith(AGENT_FILE_PIN)}

    def allows_decrypting(self, trusted_digest: str | None) -> bool:
        """Return whether agents may see decrypted files under the trusted settings that have this digest."""
        return trusted_digest is not None and self.trusted.get(DECRYPTION_PIN) == trusted_digest
