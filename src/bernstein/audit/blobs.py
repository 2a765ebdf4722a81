"""Prompts, output, cards and policies: files named by the SHA-256 of their bytes."""

from pathlib import Path

from bernstein.audit import files
from bernstein.crypto.canonical import sha256
from bernstein.errors import EvidenceError

MAX_BLOB_BYTES = 256 * 2**20


class Blobs:
    def __init__(self, audit_dir: Path) -> None:
        self._directory = audit_dir / "blobs"

    def put(self, data: bytes) -> str:
        """The blob is on disk before any record can name it."""
        digest = sha256(data)
        if files.read_if_present(self._directory / digest, len(data)) != data:
            self._directory.mkdir(exist_ok=True)
            files.replace(self._directory / digest, data)
            files.sync_directory(self._directory)
        return digest

    def put_text(self, text: str) -> str:
        return self.put(text.encode(errors="backslashreplace"))

    def get(self, digest: str) -> bytes:
        data = files.read_if_present(self._directory / digest, MAX_BLOB_BYTES)
        if data is None:
            raise EvidenceError(f"blobs/{digest} is missing.")
        if sha256(data) != digest:
            raise EvidenceError(f"blobs/{digest} was altered: its bytes have another digest.")
        return data

    def text(self, digest: str | None) -> str:
        return self.get(digest).decode(errors="replace") if digest else ""
