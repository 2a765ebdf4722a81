"""The agents that ship with Bernstein or come by an entry point. Each is read only when it is asked for."""

import json
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from importlib import metadata, resources
from pathlib import Path

from bernstein.config import document
from bernstein.config.common_keys import NAME
from bernstein.config.manifests import read_manifest
from bernstein.crypto.canonical import jcs, sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Login, Manifest, Server

ENTRY_POINTS = "bernstein.agents"
AUTO = ("claude", "codex", "gemini", "qwen", "opencode", "aider")
"""What `auto` tries, in order. Programs named `forge`, `goose` or `q` are often no agents at all."""
_PROSE = {"about", "install", "note", "successor"}


class Catalog(Mapping[str, Manifest]):
    def __init__(self) -> None:
        self.shipped = {path.stem: path for path in sorted(Path(__file__).with_name("manifests").glob("*.yaml"))}
        self._read: dict[str, Manifest] = {}

    @cached_property
    def _added(self) -> dict[str, metadata.EntryPoint]:
        """A package cannot replace a shipped agent."""
        points, taken = metadata.entry_points(group=ENTRY_POINTS), {*self.shipped, "auto"}
        return {point.name: point for point in points if NAME.fullmatch(point.name) and point.name not in taken}

    def __iter__(self) -> Iterator[str]:
        return iter((*self.shipped, *sorted(self._added)))

    def __len__(self) -> int:
        return len(self.shipped) + len(self._added)

    def __contains__(self, name: object) -> bool:
        return name in self.shipped or name in self._added

    def __getitem__(self, name: str) -> Manifest:
        if name not in self._read:
            path = self.shipped.get(name) or _file_of(self._added[name])
            self._read[name] = read_manifest(document.load(path, str(path), []), path.name)
        return self._read[name]

    def _mentioning(self, text: bytes) -> list[Manifest]:
        return [self[name] for name, path in self.shipped.items() if text in path.read_bytes()]

    def logins(self) -> list[Login]:
        """Every run hides their files, so only the manifests that have one are parsed."""
        return [manifest.login for manifest in self._mentioning(b"\nlogin:") if manifest.login]

    def certified_servers(self) -> list[Server]:
        return [manifest.server for manifest in self._mentioning(b"certificate_variable:") if manifest.server]


def _file_of(point: metadata.EntryPoint) -> Path:
    package, _, file = (part.strip() for part in point.value.partition(":"))
    try:
        return Path(str(resources.files(package) / file))
    except Exception as error:  # It imports another party's package, which can raise anything.
        raise UsageError(
            f'agent "{point.name}": its entry point {point.value} cannot be loaded ({error}). '
            "It must read `package:manifest.yaml`. Mend or uninstall that package."
        ) from error


def fingerprint(name: str) -> str:
    """Of what decides how a shipped agent starts, its base included."""
    manifests = (built_in()[one] for one in (name, built_in()[name].base) if one in built_in().shipped)
    return sha256(jcs([one.model_dump(mode="json", exclude=_PROSE, exclude_defaults=True) for one in manifests]))


def tested(name: str) -> tuple[str, str | None]:
    """How well a shipped agent is tested, and at which version. A result holds only for the manifest that was tried."""
    path = Path(__file__).with_name("tested") / f"{name}.json"
    result = json.loads(path.read_bytes()) if path.exists() else {}
    if result.get("manifest_sha256") != fingerprint(name):
        return "docs", None
    return result["tested"], result["version"]


@cache
def built_in() -> Catalog:
    return Catalog()
