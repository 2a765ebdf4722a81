"""Keeps a credential that an agent wrote out of git."""

import os
from pathlib import Path

from bernstein.evidence.records.credentials import find_credentials, without_credentials
from bernstein.git.repository import Repository
from bernstein.net.redaction import Redactor

_PART_BYTES = 8 * 2**20
_OVERLAP = 2**15
_MAX_KNOWN = 200


def scrub(
    name: str, path: Path, repo: Repository, base: str, redactor: Redactor, known: dict[bytes, bool]
) -> list[str]:
    """Replace the file if it holds a credential that the base does not. Returns the place and the kind of each."""

    def is_new(secret: bytes) -> bool:
        # Test fixtures that were there before may be edited and moved. Past the limit, each counts as new.
        if secret not in known and len(known) < _MAX_KNOWN:
            body = [line for line in secret.replace(b"\\n", b"\n").splitlines() if b"-----" not in line] or [secret]
            known[secret] = len(body) < 200 and all(
                repo.holds_text(base, line.strip()) for line in body if line.strip()
            )
        return not known.get(secret)

    spelled = name.encode() + b" " + (os.fsencode(os.readlink(path)) if path.is_symlink() else b"")
    if any(is_new(one.secret) for one in find_credentials(spelled)) or redactor.without_keys(spelled) != spelled:
        path.unlink()
        return ["the name of a file, or a link's target"]
    if path.is_symlink():
        return []
    found, lines = [], 0
    with path.open("rb") as file:
        data = file.read(_PART_BYTES)
        while True:
            found += [
                f"{name}:{lines + one.line} ({one.kind})" for one in find_credentials(data) if is_new(one.secret)
            ][:20]
            found += [f"{name} (a key, a login or an untracked file's secret)"] * (redactor.without_keys(data) != data)
            if found or not (more := file.read(_PART_BYTES)):
                break
            lines, data = lines + data.count(b"\n", 0, -_OVERLAP), data[-_OVERLAP:] + more
    if found:
        whole, mode = path.stat().st_size <= _PART_BYTES, path.stat().st_mode
        # It may be a hard link, and its twin is no business of this file's.
        path.unlink()
        path.write_bytes(without_credentials(redactor.without_keys(data)) if whole else b"[credential]\n")
        os.chmod(path, mode & 0o777)
    return found
