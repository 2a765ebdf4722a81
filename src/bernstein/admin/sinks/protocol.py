"""What every kind of sink offers. None can replace an object, and only erased text is ever deleted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from bernstein.errors import EvidenceError


class SinkError(EvidenceError):
    """Its text is our own, and so holds no credential."""


@dataclass(frozen=True)
class Entry:
    name: str
    version: str | None = None
    hidden: bool = False
    """It was deleted or replaced, and the service has kept it."""


class Shelf(Protocol):
    def create(self, name: str, data: bytes) -> Entry | None:
        """None if the name is taken."""

    def get(self, entry: Entry, limit: int) -> bytes:
        """Up to one byte more than `limit`."""

    def try_to_delete(self, entry: Entry) -> None:
        """Delete that version for good. A sink may refuse, which is no error: list it again to see."""

    def entries(self, folder: str) -> Iterator[Entry]: ...

    def folders(self) -> list[str]:
        """Those at the top. Each log has one."""


def put_once(shelf: Shelf, name: str, data: bytes) -> Entry:
    """Sending the same bytes again is harmless, so an upload whose outcome was lost is simply repeated."""
    if entry := shelf.create(name, data):
        return entry
    if shelf.get(Entry(name), len(data)) != data:
        raise SinkError(f"it holds other bytes under {name}, and nothing is ever overwritten. Move that object away")
    return Entry(name)
