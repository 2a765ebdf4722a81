"""Builds a wheelhouse from Bernstein's source and the wheels that it depends on."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bernstein.crypto.signer import Signer
from bernstein.errors import UsageError
from bernstein.features.wheelhouse.collect import collect
from bernstein.features.wheelhouse.documents import documents_of
from bernstein.features.wheelhouse.folder import describe, new_folder
from bernstein.features.wheelhouse.lock import pin_line, read_lock
from bernstein.features.wheelhouse.manifest import (
    MANIFEST,
    MAX_FILES,
    NAME,
    REQUIREMENTS,
    RESERVED,
    SBOM,
    SUMS,
    Manifest,
    sha256sums,
)
from bernstein.features.wheelhouse.sbom import sbom
from bernstein.features.wheelhouse.sign import sign
from bernstein.features.wheelhouse.source import own_lock, own_wheel
from bernstein.features.wheelhouse.target import Target
from bernstein.features.wheelhouse.verify import IntactFolder, check_files
from bernstein.features.wheelhouse.wheel import PROJECT, Wheel
from bernstein.text.display import one_line, suggestion


@dataclass(frozen=True)
class BuildOptions:
    """The flags of `wheelhouse build`."""

    source: Path
    target: Target
    lock: Path | None
    include: Sequence[Path]
    version: str | None
    skip_project: bool
    extras: Sequence[str] = ()


def build(options: BuildOptions, output: Path, key: Signer | None) -> IntactFolder:
    """Write a wheelhouse to a new or empty folder, and sign it if a key is given.

    Nothing is left in the folder if the build fails.
    """
    _check_included(options.include, ())
    target = options.target
    lock = options.lock or own_lock(options.source, with_extras=bool(options.extras))
    pins = read_lock(lock, target) if lock else None
    with new_folder(output) as draft, tempfile.TemporaryDirectory() as scratch:
        project_wheel = own_wheel(options.source, target, lock, Path(scratch))
        if options.version not in (None, str(project_wheel.version), project_wheel.version.public):
            raise UsageError(
                f"--version {options.version}: the source is version {project_wheel.version}, and Bernstein is never "
                "taken from an index. Give --source that version's folder or wheel."
            )
        documents = documents_of(project_wheel.path)
        _check_included(options.include, documents)
        collected = collect([_with_extras(project_wheel, options.extras)], project_wheel, target, pins, Path(scratch))
        wheels = [wheel for wheel in collected.wheels.values() if not (options.skip_project and wheel is project_wheel)]
        # The requirements file and the SBOM count towards the limit too.
        if not 0 < len(wheels) <= MAX_FILES - len(options.include) - len(documents) - 2:
            raise UsageError(f"a wheelhouse holds at least one wheel and at most {MAX_FILES} files. Change the flags.")
        for path in (*(wheel.path for wheel in wheels), *options.include):
            shutil.copyfile(path, draft / path.name)
        for name, content in documents.items():
            (draft / name).write_bytes(content)
        (draft / SBOM).write_bytes(sbom(collected, target))
        pin_lines = [pin_line(wheel.name, wheel.version, [wheel.entry.sha256]) + "\n" for wheel in wheels]
        (draft / REQUIREMENTS).write_text("".join(pin_lines))
        entries = tuple(wheel.entry for wheel in wheels)
        names = (REQUIREMENTS, SBOM, *documents, *(path.name for path in options.include))
        files = tuple(describe(draft / name) for name in names)
        checksums = sha256sums(entries + files)
        (draft / SUMS).write_bytes(checksums)
        manifest = Manifest(
            format=1,
            version=str(project_wheel.version),
            python=target.python,
            platform=target.platform,
            locked=lock is not None,
            sha256sums=hashlib.sha256(checksums).hexdigest(),
            wheels=entries,
            files=files,
        )
        (draft / MANIFEST).write_bytes(manifest.encode())
        return sign(draft, key) if key else check_files(draft)


def _with_extras(project_wheel: Wheel, extra_flags: Sequence[str]) -> Requirement:
    """Return the requirement for Bernstein with the extras that `--extra` names."""
    names = {canonicalize_name(name.strip()) for entry in extra_flags for name in entry.split(",")}
    if unknown := names - project_wheel.extras:
        name = min(unknown)
        raise UsageError(f'--extra: there is no extra "{one_line(name)}". {suggestion(name, project_wheel.extras)}')
    return Requirement(f"{PROJECT}[{','.join(names)}]")


def _check_included(paths: Sequence[Path], documents: Iterable[str]) -> None:
    """Check the files of `--include`: before anything is downloaded, and again once the documents are known."""
    taken = {*RESERVED, REQUIREMENTS, SBOM, *documents}
    for path in paths:
        if not path.is_file():
            raise UsageError(f"--include {path}: not a file. Pack a folder with tar first.")
        if not re.fullmatch(NAME, path.name) or path.name in taken:
            raise UsageError(f"--include {path}: that name is taken or unusual. Rename it with letters, digits and ._-")
        if path.suffix in (".whl", ".html", ".htm"):
            raise UsageError(f"--include {path}: pip could install unlisted packages from it. Pack it with tar.")
        describe(path)  # raises if the file is too large
        taken.add(path.name)
