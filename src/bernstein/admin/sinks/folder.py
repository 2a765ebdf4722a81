"""Uses a folder as a sink, such as a mounted share that someone else administers."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bernstein.admin.sinks.protocol import SinkError, StoredObject
from bernstein.log import files
from bernstein.system import disk


class FolderStore:
    """An `ObjectStore` whose objects are read-only files."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @contextmanager
    def _accessing(self) -> Iterator[None]:
        """Check that the folder is there, and turn any failure of the file system into a `SinkError`."""
        try:
            # A share that is not mounted is an outage. Making the folder again would put the copies on this disk.
            os.stat(self._root)
            yield
        except OSError as error:
            raise SinkError(f"{error.strerror}. Check that the folder is mounted, and its permissions") from error

    def create(self, name: str, data: bytes) -> StoredObject | None:
        path = self._root / name
        draft = path.with_name(f".{secrets.token_hex(8)}")
        folders = Path(name).parents
        with self._accessing():
            if os.path.lexists(path):
                return None
            for folder in reversed(folders[:-1]):
                (self._root / folder).mkdir(exist_ok=True)
            try:
                with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o444)) as file:
                    file.write(data)
                    file.flush()
                    disk.sync(file.fileno())
                os.link(draft, path)  # unlike a rename, a link never replaces a file
            except FileExistsError:
                return None
            finally:
                draft.unlink(missing_ok=True)
            for folder in folders:
                disk.sync_directory(self._root / folder)
        return StoredObject(name)

    def get(self, entry: StoredObject, limit: int) -> bytes:
        with self._accessing(), files.open_regular_file(self._root / entry.name) as file:
            return file.read(min(limit, os.fstat(file.fileno()).st_size) + 1)

    def try_to_delete(self, entry: StoredObject) -> None:
        with suppress(OSError):
            (self._root / entry.name).unlink()
            disk.sync_directory((self._root / entry.name).parent)

    def entries(self, folder: str) -> Iterator[StoredObject]:
        with self._accessing():
            if not (self._root / folder).exists():
                return
            for kind in (self._root / folder).iterdir():
                if kind.is_dir():
                    yield from (StoredObject(f"{folder}/{kind.name}/{name}") for name in os.listdir(kind))

    def folders(self) -> list[str]:
        with self._accessing():
            return os.listdir(self._root)
