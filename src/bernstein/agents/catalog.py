"""The catalog of agents: the manifests that ship with Bernstein, and those that packages add by an entry point."""

import json
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from importlib import metadata, resources
from pathlib import Path

from bernstein.config.common_keys import NAME
from bernstein.config.reading import document
from bernstein.config.sections.agents import read_manifest
from bernstein.crypto.canonical import jcs, sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Login, Manifest, Server

ENTRY_POINTS = "bernstein.agents"
AUTO_AGENTS = ("claude", "codex", "gemini", "qwen", "opencode", "aider")
"""The agents that `auto` tries, in order. Others are left out because a `forge`, `goose` or `q` is often no agent."""
_PROSE_FIELDS = {"about", "install", "note", "successor"}
_OPT_IN_FIELDS = {"instructions", "personal", "when_trusted", "tools", "without_scripts"}
"""The fields that decide what is recorded, or what a user can opt in to, and not how the agent starts by default."""


class AgentCatalog(Mapping[str, Manifest]):
    """Maps each agent's name to its manifest. A manifest is parsed only when it is asked for."""

    def __init__(self) -> None:
        self.shipped = {path.stem: path for path in sorted(Path(__file__).with_name("manifests").glob("*.yaml"))}
        self._cache: dict[str, Manifest] = {}

    @cached_property
    def _plug_ins(self) -> dict[str, metadata.EntryPoint]:
        """The agents that installed packages add. A package cannot replace a shipped agent."""
        entry_points = metadata.entry_points(group=ENTRY_POINTS)
        reserved = {*self.shipped, "auto"}
        return {
            entry_point.name: entry_point
            for entry_point in entry_points
            if NAME.fullmatch(entry_point.name) and entry_point.name not in reserved
        }

    def __iter__(self) -> Iterator[str]:
        return iter((*self.shipped, *sorted(self._plug_ins)))

    def __len__(self) -> int:
        return len(self.shipped) + len(self._plug_ins)

    def __contains__(self, name: object) -> bool:
        return name in self.shipped or name in self._plug_ins

    def __getitem__(self, name: str) -> Manifest:
        if name not in self._cache:
            path = self.shipped.get(name) or _manifest_path(self._plug_ins[name])
            self._cache[name] = read_manifest(document.load(path, str(path), []), path.name)
        return self._cache[name]

    def _shipped_containing(self, text: bytes) -> list[Manifest]:
        """Return the shipped manifests whose files contain this text, without parsing the others."""
        return [self[name] for name, path in self.shipped.items() if text in path.read_bytes()]

    def logins(self) -> list[Login]:
        """Return the login of each shipped agent that has one. Every run needs these, to hide their files."""
        return [manifest.login for manifest in self._shipped_containing(b"\nlogin:") if manifest.login]

    def servers_with_certificates(self) -> list[Server]:
        """Return each shipped agent's model server that can take a client certificate."""
        return [manifest.server for manifest in self._shipped_containing(b"certificate_variable:") if manifest.server]


def _manifest_path(entry_point: metadata.EntryPoint) -> Path:
    package, _, file = (part.strip() for part in entry_point.value.partition(":"))
    try:
        return Path(str(resources.files(package) / file))
    except Exception as error:  # This imports a third party's package, which can raise anything.
        raise UsageError(
            f'agent "{entry_point.name}": its entry point {entry_point.value} cannot be loaded ({error}). '
            "It must read `package:manifest.yaml`. Fix or uninstall that package."
        ) from error


def manifest_fingerprint(name: str) -> str:
    """Return a digest of the fields that decide how a shipped agent starts, including those of its base."""
    manifests = (built_in()[agent] for agent in (name, built_in()[name].base) if agent in built_in().shipped)
    excluded = _PROSE_FIELDS | _OPT_IN_FIELDS
    return sha256(
        jcs([manifest.model_dump(mode="json", exclude=excluded, exclude_defaults=True) for manifest in manifests])
    )


def tested_level(name: str) -> tuple[str, str | None]:
    """Return how well a shipped agent has been tested, and with which version of its program.

    A result counts only if the manifest has not changed since the test.
    """
    path = Path(__file__).with_name("tested") / f"{name}.json"
    result = json.loads(path.read_bytes()) if path.exists() else {}
    if result.get("manifest_sha256") != manifest_fingerprint(name):
        return "docs", None
    return result["tested"], result["version"]


@cache
def built_in() -> AgentCatalog:
    """Return this process's catalog."""
    return AgentCatalog()
