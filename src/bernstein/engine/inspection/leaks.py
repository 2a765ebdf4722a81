"""Keeps a credential that an agent wrote out of git."""

import os
from pathlib import Path

from bernstein.gateway.redaction import Redactor
from bernstein.git.repository import Repository
from bernstein.text.credentials import find_credentials, without_credentials

_CHUNK_BYTES = 8 * 2**20
_CHUNK_OVERLAP_BYTES = 2**15
"""Each chunk repeats this much of the one before, so that a credential on the boundary is seen whole."""
_MAX_BASE_LOOKUPS = 200
_MAX_FINDINGS_PER_FILE = 20


class CredentialScrubber:
    """Removes from an agent's files each credential that the base commit does not already hold."""

    def __init__(self, repo: Repository, base: str, redactor: Redactor) -> None:
        self._repo = repo
        self._base = base
        self._redactor = redactor
        self._is_in_base: dict[bytes, bool] = {}

    def scrub(self, name: str, path: Path) -> list[str]:
        """Replace or delete the file if it holds a new credential, and return the place and the kind of each."""
        if self._is_named_with_credential(name, path):
            path.unlink()
            return ["the name of a file, or a link's target"]
        if path.is_symlink():
            return []
        findings, last_chunk = self._scan(name, path)
        if findings:
            self._replace(path, last_chunk)
        return findings

    def _is_new(self, secret: bytes) -> bool:
        """Return whether the base lacks this secret. Past the limit of look-ups, every secret counts as new.

        A test fixture that was there before may be edited and moved, so a key is looked up line by line.
        """
        if secret not in self._is_in_base and len(self._is_in_base) < _MAX_BASE_LOOKUPS:
            body = [line for line in secret.replace(b"\\n", b"\n").splitlines() if b"-----" not in line] or [secret]
            lines_in_base = (self._repo.holds_text(self._base, line.strip()) for line in body if line.strip())
            self._is_in_base[secret] = len(body) < 200 and all(lines_in_base)
        return not self._is_in_base.get(secret)

    def _is_named_with_credential(self, name: str, path: Path) -> bool:
        link_target = os.fsencode(os.readlink(path)) if path.is_symlink() else b""
        text = name.encode() + b" " + link_target
        has_new_credential = any(self._is_new(credential.secret) for credential in find_credentials(text))
        return has_new_credential or self._redactor.without_keys(text) != text

    def _scan(self, name: str, path: Path) -> tuple[list[str], bytes]:
        """Read up to the first chunk that holds a credential, and return that chunk's findings with the chunk."""
        lines_before = 0
        with path.open("rb") as file:
            chunk = file.read(_CHUNK_BYTES)
            while True:
                findings = [
                    f"{name}:{lines_before + credential.line} ({credential.kind})"
                    for credential in find_credentials(chunk)
                    if self._is_new(credential.secret)
                ][:_MAX_FINDINGS_PER_FILE]
                if self._redactor.without_keys(chunk) != chunk:
                    findings.append(f"{name} (a key, a login or an untracked file's secret)")
                if findings or not (more := file.read(_CHUNK_BYTES)):
                    return findings, chunk
                lines_before += chunk.count(b"\n", 0, -_CHUNK_OVERLAP_BYTES)
                chunk = chunk[-_CHUNK_OVERLAP_BYTES:] + more

    def _replace(self, path: Path, chunk: bytes) -> None:
        """Write the file again without its credentials. A file of several chunks loses all of its content."""
        status = path.stat()
        # Writing in place would also change any other file that is a hard link to this one.
        path.unlink()
        if status.st_size <= _CHUNK_BYTES:
            path.write_bytes(without_credentials(self._redactor.without_keys(chunk)))
        else:
            path.write_bytes(b"[credential]\n")
        os.chmod(path, status.st_mode & 0o777)
