"""Defines what every kind of sink offers. No sink can replace an object, and only erased text is ever deleted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from bernstein.errors import EvidenceError


class SinkError(EvidenceError):
    """A sink failed or refused a request.

    The message is always Bernstein's own and never the service's, so it holds no credential. It calls the sink "it",
    because callers put the sink's URL before it.
    """


@dataclass(frozen=True)
class StoredObject:
    """One object in a sink, or one version of that object."""

    name: str
    version: str | None = None
    hidden: bool = False
    """Whether the object was deleted or replaced, and the service has kept this version."""


class ObjectStore(Protocol):
    """Named objects that can be created once and read back. Any method may raise `SinkError`."""

    def create(self, name: str, data: bytes) -> StoredObject | None:
        """Create an object, or return None if the name is taken."""

    def get(self, entry: StoredObject, limit: int) -> bytes:
        """Return the object's content, cut at one byte past `limit` so that the caller can tell if it is too long."""

    def try_to_delete(self, entry: StoredObject) -> None:
        """Delete that version for good. A sink may refuse, which is not an error: list the sink again to find out."""

    def entries(self, folder: str) -> Iterator[StoredObject]:
        """Yield every object below one top-level folder."""

    def folders(self) -> list[str]:
        """Return the top-level folders. Each log has one."""


def put_once(objects: ObjectStore, name: str, data: bytes) -> StoredObject:
    """Store an object, or accept that the sink holds the same bytes already.

    An upload whose outcome was lost can therefore be repeated.

    Raises:
        SinkError: The name is taken by other bytes.
    """
    if entry := objects.create(name, data):
        return entry
    if objects.get(StoredObject(name), len(data)) != data:
        raise SinkError(f"it holds other bytes under {name}, and nothing is ever overwritten. Move that object away")
    return StoredObject(name)
