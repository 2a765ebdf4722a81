"""Reads a wheel's metadata, without unpacking or running anything in it."""

import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from bernstein.errors import UsageError
from bernstein.features.wheelhouse.folder import describe
from bernstein.features.wheelhouse.manifest import NAME, ManifestEntry
from bernstein.features.wheelhouse.target import Target
from bernstein.text.display import one_line

PROJECT = "bernstein"
MAX_METADATA_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Wheel:
    """A wheel file, with its manifest entry and the metadata that resolving and the SBOM need."""

    path: Path
    entry: ManifestEntry
    name: str
    version: Version
    requires: tuple[Requirement, ...]
    extras: frozenset[str]
    license_expression: str | None
    license_name: str | None

    @classmethod
    def read(cls, path: Path, target: Target) -> Self:
        """Read a wheel, or raise UsageError if it is invalid or the target cannot install it."""
        try:
            name, version, _, tags = parse_wheel_filename(path.name)
            fields, _ = parse_email(_metadata(path))
            if (canonicalize_name(fields.get("name", "")), Version(fields.get("version", ""))) != (name, version):
                raise ValueError("its name and its metadata disagree")
            if not re.fullmatch(NAME, path.name):
                raise ValueError("its name has unusual characters")
            requires = tuple(map(Requirement, fields.get("requires_dist", [])))
            python_versions = SpecifierSet(fields.get("requires_python", ""))
        except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise UsageError(f"{path.name}: not a valid wheel ({one_line(str(error))}). Build it again.") from error
        if not (target.runs(tags) and target.full_version in python_versions):
            raise UsageError(
                f"{path.name} is not for Python {target.python} on {target.platform}. Choose another target."
            )
        license_classifiers = [
            line.rpartition(" :: ")[2] for line in fields.get("classifiers", []) if line.startswith("License ::")
        ]
        return cls(
            path=path,
            entry=describe(path),
            name=name,
            version=version,
            requires=requires,
            extras=frozenset(map(canonicalize_name, fields.get("provides_extra", []))),
            license_expression=fields.get("license_expression"),
            license_name=one_line(fields.get("license") or ", ".join(license_classifiers), 100) or None,
        )


def _metadata(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        metadata_files = [name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        if len(metadata_files) != 1:
            raise ValueError("it needs exactly one METADATA file")
        with archive.open(metadata_files[0]) as file:
            data = file.read(MAX_METADATA_BYTES + 1)
    if len(data) > MAX_METADATA_BYTES:
        raise ValueError(f"its METADATA is over the limit of {MAX_METADATA_BYTES // 2**20} MiB")
    return data
