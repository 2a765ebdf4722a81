"""Creates a wheelhouse's folder without overwriting anything, and describes its files."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bernstein.errors import UsageError
from bernstein.features.wheelhouse.manifest import MANIFEST, MAX_FILE_BYTES, ManifestEntry


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a draft folder whose files are moved to `path` if the block succeeds.

    The manifest is moved last, so an interrupted move cannot leave something that looks like a wheelhouse.
    """
    try:
        created = not path.exists()
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise UsageError(f"{path} is not empty, and nothing is overwritten. Move it away, or name a new folder.")
        draft = tempfile.TemporaryDirectory(prefix=".draft-", dir=path)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written ({error.strerror}). Name a new folder.") from error
    try:
        with draft:
            yield Path(draft.name)
            for file in sorted(Path(draft.name).iterdir(), key=lambda file: file.name == MANIFEST):
                file.rename(path / file.name)
    finally:
        if created and not any(path.iterdir()):
            path.rmdir()


def describe(path: Path) -> ManifestEntry:
    """Return the file's entry for the manifest, or raise UsageError if the file is too large."""
    size = path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise UsageError(f"{path.name}: larger than the limit of {MAX_FILE_BYTES // 2**30} GiB. Carry it separately.")
    with path.open("rb") as file:
        return ManifestEntry(name=path.name, sha256=hashlib.file_digest(file, "sha256").hexdigest(), size=size)
