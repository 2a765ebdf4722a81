"""Prompts, output, cards and policies: files named by the SHA-256 of their bytes."""

from collections.abc import Collection
from pathlib import Path
from typing import Protocol

from bernstein.audit import files
from bernstein.crypto.canonical import sha256
from bernstein.errors import EvidenceError

MAX_BLOB_BYTES = 256 * 2**20


class MissingBlobError(EvidenceError):
    pass


class BlobSource(Protocol):
    def get(self, digest: str) -> bytes:
        """Bytes with that digest. Raises MissingBlobError if there are none."""


class Blobs:
    def __init__(self, audit_dir: Path, erased: Collection[str] = ()) -> None:
        """`erased` are those that the log says may be gone."""
        self.directory, self.erased = audit_dir / "blobs", erased

    def put(self, data: bytes) -> str:
        """The blob is on disk before any record can name it."""
        digest = sha256(data)
        if files.read_if_present(self.directory / digest, len(data)) != data:
            self.directory.mkdir(exist_ok=True)
            files.replace(self.directory / digest, data)
            files.sync_directory(self.directory)
        return digest

    def remove(self, digest: str) -> None:
        """Delete a blob from every copy that is kept on this machine. One that is gone already is no error."""
        (self.directory / digest).unlink(missing_ok=True)
        files.sync_directory(self.directory)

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
