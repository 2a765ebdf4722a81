"""Prompts, output, cards and policies: files named by the SHA-256 of their bytes."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Protocol

from bernstein.crypto.canonical import sha256
from bernstein.errors import EvidenceError
from bernstein.log import files
from bernstein.log.second_copy import SecondCopy
from bernstein.system import disk

MAX_BLOB_BYTES = 256 * 2**20


class MissingBlobError(EvidenceError):
    pass


class BlobSource(Protocol):
    def get(self, digest: str) -> bytes:
        """Bytes with that digest. Raises MissingBlobError if there are none."""


class Blobs:
    def __init__(self, audit_dir: Path, erased: Collection[str] = (), second: SecondCopy | None = None) -> None:
        """`erased` are those that the log says may be gone. The second copy is looked for if none is given."""
        self.directory, self.erased, self._given = audit_dir / "blobs", erased, second

    @cached_property
    def _second(self) -> SecondCopy | None:
        return self._given or SecondCopy.of(self.directory.parent)

    def put(self, data: bytes) -> str:
        """The blob is on disk before any record can name it."""
        digest = sha256(data)
        if self._second is None:
            self._write(digest, data)
            return digest
        self._second.allow_blob(digest)
        for tries_left in reversed(range(files.TRIES)):
            if not self.directory.exists():
                self._second.restore(complete=True)
            try:
                self._write(digest, data)
                break
            except FileNotFoundError:
                if not tries_left:
                    raise
        self._second.put_blob(digest, data)
        return digest

    def put_under_lock(self, data: bytes) -> str:
        """For a writer that holds the log's locks, and brings the second copy up to date itself."""
        self._write(digest := sha256(data), data)
        return digest

    def _write(self, digest: str, data: bytes) -> None:
        if files.read_if_present(self.directory / digest, len(data)) != data:
            self.directory.mkdir(exist_ok=True)
            files.replace(self.directory / digest, data)
            disk.sync_directory(self.directory)

    def remove(self, digest: str) -> None:
        """Delete a blob from both copies of the log, so that restoring never brings it back. It may be gone already."""
        if self._second:
            self._second.remove_blob(digest)
        files.remove_with_drafts(self.directory / digest)

    def put_text(self, text: str) -> str:
        return self.put(text.encode(errors="backslashreplace"))

    def get(self, digest: str) -> bytes:
        data = files.read_if_present(self.directory / digest, MAX_BLOB_BYTES)
        if data is None:
            raise MissingBlobError(f"blobs/{digest} is missing.")
        if sha256(data) != digest:
            raise EvidenceError(f"blobs/{digest} was altered: its bytes have another digest.")
        return data

    def unless_erased(self, digest: str) -> bytes | None:
        try:
            return self.get(digest)
        except MissingBlobError:
            if digest in self.erased:
                return None
            raise

    def text(self, digest: str | None) -> str:
        data = self.unless_erased(digest) if digest else b""
        return "[erased]" if data is None else data.decode(errors="replace")


class WriterBlobs(Blobs):
    """For work in progress, which must outlast a `git clean`. A verifier reads only what is in the folder it judges."""

    def get(self, digest: str) -> bytes:
        try:
            return super().get(digest)
        except MissingBlobError:
            if self._second is None:
                raise
            return Blobs(self._second.directory).get(digest)
