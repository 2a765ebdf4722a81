"""Stores prompts, output, cards and policies as blobs: files that are named by the SHA-256 of their bytes."""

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
    """A blob is not there. The caller decides whether the log allows it to be absent."""


class BlobSource(Protocol):
    """Anything that provides blobs by digest: a log's folder or a bundle."""

    def get(self, digest: str) -> bytes:
        """Return the bytes that have this digest.

        Raises:
            MissingBlobError: There is no such blob.
        """


class Blobs:
    """The blobs of one log. Each write also goes to the log's second copy, and each read checks the digest."""

    def __init__(self, audit_dir: Path, erased: Collection[str] = (), second: SecondCopy | None = None) -> None:
        """`erased` lists the blobs that the log allows to be absent. Without `second`, the second copy is looked up."""
        self.directory = audit_dir / "blobs"
        self.erased = erased
        self._given_second_copy = second

    @cached_property
    def _second_copy(self) -> SecondCopy | None:
        return self._given_second_copy or SecondCopy.of(self.directory.parent)

    def put(self, data: bytes) -> str:
        """Store a blob and return its digest. The blob is synced to disk first, so no record can name a lost blob."""
        digest = sha256(data)
        if self._second_copy is None:
            self._write(digest, data)
            return digest
        self._second_copy.allow_blob(digest)
        for tries_left in reversed(range(files.TRIES)):
            if not self.directory.exists():
                self._second_copy.restore(complete=True)
            try:
                self._write(digest, data)
                break
            except FileNotFoundError:
                if not tries_left:
                    raise
        self._second_copy.put_blob(digest, data)
        return digest

    def put_under_lock(self, data: bytes) -> str:
        """Store a blob for a writer that holds the log's locks, and that updates the second copy itself."""
        digest = sha256(data)
        self._write(digest, data)
        return digest

    def _write(self, digest: str, data: bytes) -> None:
        if files.read_if_present(self.directory / digest, len(data)) != data:
            self.directory.mkdir(exist_ok=True)
            files.replace(self.directory / digest, data)
            disk.sync_directory(self.directory)

    def remove(self, digest: str) -> None:
        """Delete a blob from both copies of the log, so that restoring never brings it back. It may be gone already."""
        if self._second_copy:
            self._second_copy.remove_blob(digest)
        files.remove_with_drafts(self.directory / digest)

    def put_text(self, text: str) -> str:
        """Store text as UTF-8, and return its digest. A lone surrogate is stored as a backslash escape."""
        return self.put(text.encode(errors="backslashreplace"))

    def get(self, digest: str) -> bytes:
        """Return a blob's bytes.

        Raises:
            MissingBlobError: There is no such blob.
            EvidenceError: The file does not match its digest.
        """
        data = files.read_if_present(self.directory / digest, MAX_BLOB_BYTES)
        if data is None:
            raise MissingBlobError(f"blobs/{digest} is missing.")
        if sha256(data) != digest:
            raise EvidenceError(f"blobs/{digest} was altered: its bytes have another digest.")
        return data

    def unless_erased(self, digest: str) -> bytes | None:
        """Return a blob's bytes like `get`, or None if the blob is absent and the log allows that."""
        try:
            return self.get(digest)
        except MissingBlobError:
            if digest in self.erased:
                return None
            raise

    def text(self, digest: str | None) -> str:
        """Return a blob as text for display: "[erased]" for an erased blob, and "" if there is no digest."""
        data = self.unless_erased(digest) if digest else b""
        return "[erased]" if data is None else data.decode(errors="replace")


class WriterBlobs(Blobs):
    """Blobs that fall back on the second copy, so that a run in progress survives a `git clean`.

    Verifiers use plain `Blobs`, because they must read only the folder that they judge.
    """

    def get(self, digest: str) -> bytes:
        try:
            return super().get(digest)
        except MissingBlobError:
            if self._second_copy is None:
                raise
            return Blobs(self._second_copy.directory).get(digest)
