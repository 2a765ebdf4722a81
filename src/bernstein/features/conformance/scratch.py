"""Provides the folder that holds a conformance run's scratch repositories."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bernstein.git.workspace import folders


@contextlib.contextmanager
def scratch_folder(*, keep: bool) -> Iterator[Path]:
    """Yield a new temporary folder, and remove it afterwards unless `keep` is set."""
    folder = Path(tempfile.mkdtemp(prefix="bernstein-conformance-")).resolve()
    try:
        yield folder
    finally:
        if not keep:
            folders.discard(folder)
