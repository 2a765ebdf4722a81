"""A git process filter that converts between LFS pointers and their content, using only local stores.

Git runs this file as a script, on the host and in sandboxes, so it may import only Python 3.9's standard library. It
follows git-lfs's `docs/spec.md`, and the long-running filter protocol in gitattributes(5).
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

MAX_POINTER_BYTES = 1023
_MAX_PACKET_BYTES = 65516
_EXTENSIONS = rb"(?:ext-\d-\S+ \S+[\r\n]+)*"
_POINTER = re.compile(
    rb"%bversion (?:https://(?:git-lfs|hawser)\.github\.com/spec/v1|http://git-media\.io/v/2)[\r\n]+"
    rb"%boid sha256:([0-9a-f]{64})[\r\n]+%bsize \+?(\d+)" % (_EXTENSIONS, _EXTENSIONS, _EXTENSIONS)
)


class Pointer(NamedTuple):
    """The SHA-256 and the size of an LFS object."""

    oid: str
    size: int

    @classmethod
    def parse(cls, data: bytes) -> Pointer | None:
        """Return the pointer that this content is, or None. Like git-lfs, this accepts old versions and blank lines."""
        if len(data) > MAX_POINTER_BYTES:
            return None
        found = _POINTER.fullmatch(data.decode(errors="replace").strip().encode())
        return cls(found[1].decode(), int(found[2])) if found else None

    def encode(self) -> bytes:
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{self.oid}\nsize {self.size}\n".encode()

    def path_in(self, store: Path) -> Path:
        return store / "objects" / self.oid[:2] / self.oid[2:4] / self.oid

    def is_in(self, store: Path) -> bool:
        """Return whether the store has the object, going by its name and size as git-lfs does."""
        path = self.path_in(store)
        return path.is_file() and path.stat().st_size == self.size


def clean(chunks: Iterable[bytes], store: Path | None) -> bytes:
    """Return what git stores for this content, and put the content into `store` if there is one.

    An empty file and a file that is already a pointer stay as they are.
    """
    chunks = iter(chunks)
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) > MAX_POINTER_BYTES:
            break
    if not start or Pointer.parse(start):
        return start
    if store is None:
        return _pointer_to(chain([start], chunks), None).encode()
    (store / "tmp").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store / "tmp") as folder, Path(folder, "object").open("wb") as copy:
        pointer = _pointer_to(chain([start], chunks), copy)
        if not pointer.is_in(store):
            copy.flush()
            os.fsync(copy.fileno())
            pointer.path_in(store).parent.mkdir(parents=True, exist_ok=True)
            os.replace(copy.name, pointer.path_in(store))
    return pointer.encode()


def _pointer_to(chunks: Iterable[bytes], copy: IO[bytes] | None) -> Pointer:
    digest, size = hashlib.sha256(), 0
    for chunk in chunks:
        digest.update(chunk)
        size += len(chunk)
        if copy:
            copy.write(chunk)
    return Pointer(digest.hexdigest(), size)


def smudge(data: bytes, stores: Iterable[Path], share_with: Path | None) -> Iterator[bytes]:
    """Yield the content for a stored blob. A pointer whose object is in none of the stores stays a pointer.

    `share_with` is a further store, which gets a hard link to the object, or else a copy.
    """
    pointer = Pointer.parse(data)
    source = pointer and next((pointer.path_in(store) for store in stores if pointer.is_in(store)), None)
    if not (pointer and source):
        yield from (data[start : start + _MAX_PACKET_BYTES] for start in range(0, len(data), _MAX_PACKET_BYTES))
        return
    if share_with and not pointer.is_in(share_with):
        pointer.path_in(share_with).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source, pointer.path_in(share_with))
        except OSError:
            shutil.copyfile(source, pointer.path_in(share_with))
    with source.open("rb") as file:
        yield from iter(lambda: file.read(_MAX_PACKET_BYTES), b"")


def _receive() -> Iterator[bytes]:
    """Yield the packets that git sends, up to the next flush packet."""
    while length := int(sys.stdin.buffer.read(4) or b"0", 16):
        yield sys.stdin.buffer.read(length - 4)


def _send(packets: Iterable[bytes]) -> None:
    """Send these packets to git, followed by a flush packet."""
    for packet in filter(None, packets):
        sys.stdout.buffer.write(b"%04x%b" % (len(packet) + 4, packet))
    sys.stdout.buffer.write(b"0000")
    sys.stdout.buffer.flush()


def serve(read_from: Path, write_to: Path | None, share_with: Path | None) -> None:
    """Answer git's requests until it closes the pipe. Any error ends the process, and git then fails too."""
    for reply in ([b"git-filter-server\n", b"version=2\n"], [b"capability=clean\n", b"capability=smudge\n"]):
        list(_receive())
        _send(reply)
    while request := list(_receive()):
        content: Iterable[bytes]
        if b"command=clean\n" in request:
            content = [clean(_receive(), write_to)]
        else:
            content = smudge(b"".join(_receive()), filter(None, (read_from, write_to)), share_with)
        _send([b"status=success\n"])
        _send(content)
        _send([])


if __name__ == "__main__":
    try:
        serve(Path(sys.argv[1]), *(Path(name) if name else None for name in sys.argv[2:]))
    except OSError as error:
        sys.exit(f"the Git LFS store cannot be used: {error}")
