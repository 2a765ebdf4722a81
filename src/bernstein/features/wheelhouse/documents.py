"""The verifiers and the manual that a wheelhouse carries, for people at a site who install nothing.

They are taken from Bernstein's own wheel, so they are always those of the version that the wheelhouse installs.
"""

import re
import zipfile
import zlib
from io import BytesIO
from pathlib import Path, PurePosixPath

from bernstein.errors import UsageError
from bernstein.features.wheelhouse.manifest import MANUAL
from bernstein.text.display import one_line

MAX_BYTES = 64 * 2**20
_FOLDER_IN_WHEEL = "bernstein/reports/shipped/"
_ALSO_UNPACKED = re.compile(r"audit/(verify\.html|verify\.py|FORMAT\.md|schemas/[a-z-]+\.schema\.json)")


def documents_of(wheel: Path) -> dict[str, bytes]:
    """Return the files by their names in the wheelhouse. The wheel of a release before 0.2.0 has none.

    A wheelhouse is one flat folder, so the manual is an archive. That holds the other files too, for its links' sake.
    """
    files = _read(wheel)
    if not files:
        return {}
    unpacked = {PurePosixPath(path).name: data for path, data in files.items() if _ALSO_UNPACKED.fullmatch(path)}
    return unpacked | {MANUAL: _archive(files)}


def _read(wheel: Path) -> dict[str, bytes]:
    """Return the wheel's documents by their paths in the source folder."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            members = [one for one in archive.infolist() if one.filename.startswith(_FOLDER_IN_WHEEL)]
            members = [member for member in members if not member.is_dir()]
            if sum(member.file_size for member in members) > MAX_BYTES:
                raise ValueError(f"its documents are over the limit of {MAX_BYTES // 2**20} MiB")
            files = {one.filename.removeprefix(_FOLDER_IN_WHEEL): archive.read(one) for one in members}
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{wheel.name}: not a valid wheel ({one_line(str(error))}). Build it again.") from error
    return dict(sorted(files.items()))


def _archive(files: dict[str, bytes]) -> bytes:
    """Return a zip file that depends only on the paths and the contents, so that a build can be repeated."""
    packed = BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, data in files.items():
            member = zipfile.ZipInfo(f"bernstein-docs/{path}")
            member.external_attr = 0o100644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
