"""The wheelhouse's format. A wheelhouse is one flat folder:

    *.whl, requirements.txt, sbom.cdx.json, ...   the content, with the verifiers and the manual of `documents`
    SHA256SUMS              what `sha256sum` prints for the content, in the byte order of the names
    MANIFEST.json           the size and SHA-256 of each file of the content, and the SHA-256 of SHA256SUMS
    MANIFEST.sig            the vendor's Ed25519 signature of MANIFEST.json, as 64 raw bytes
    MANIFEST.customer.sig   optional: the customer's, in the same form

SHA256SUMS repeats the manifest so that a shell can check the folder without parsing JSON.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from bernstein.errors import EvidenceError
from bernstein.text.display import one_line

MANIFEST = "MANIFEST.json"
SUMS = "SHA256SUMS"
VENDOR_SIGNATURE = "MANIFEST.sig"
CUSTOMER_SIGNATURE = "MANIFEST.customer.sig"
REQUIREMENTS = "requirements.txt"
SBOM = "sbom.cdx.json"
MANUAL = "docs.zip"
VERIFY_PAGE = "verify.html"
RESERVED = frozenset({MANIFEST, SUMS, VENDOR_SIGNATURE, CUSTOMER_SIGNATURE})

MAX_FILES = 1000
MAX_FILE_BYTES = 2 * 2**30
MAX_MANIFEST_BYTES = 2**20
NAME = r"^[A-Za-z0-9][A-Za-z0-9._+!%~-]{0,199}$"

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Label = Annotated[str, Field(pattern=NAME)]


class _Strict(BaseModel):
    """A frozen model that refuses unknown fields and converts no types."""

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid")


class ManifestEntry(_Strict):
    """One file that the manifest lists."""

    name: Label
    sha256: Digest
    size: int = Field(ge=0, le=MAX_FILE_BYTES)


class Manifest(_Strict):
    """The contents of MANIFEST.json, which is what the vendor and the customer sign."""

    format: Literal[1]
    version: Label
    """The version of Bernstein that the wheels are for."""
    python: Label
    platform: Label
    locked: bool
    """True if the dependencies matched a lock's hashes. Otherwise they are whatever the index served."""
    sha256sums: Digest
    wheels: tuple[ManifestEntry, ...] = Field(min_length=1)
    files: tuple[ManifestEntry, ...]

    @property
    def entries(self) -> tuple[ManifestEntry, ...]:
        return self.wheels + self.files

    @property
    def has_documents(self) -> bool:
        """Whether it carries the verifiers and the manual. `--include` never accepted an HTML file."""
        return any(entry.name == VERIFY_PAGE for entry in self.files)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        names = {entry.name for entry in self.entries}
        if len(names - RESERVED) != len(self.entries) or len(names) > MAX_FILES:
            raise ValueError(f"a name is repeated or reserved, or there are more than {MAX_FILES}")
        if hashlib.sha256(sha256sums(self.entries)).hexdigest() != self.sha256sums:
            raise ValueError(f"it describes other files than its {SUMS} does")
        return self

    def encode(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"


def sha256sums(entries: Iterable[ManifestEntry]) -> bytes:
    """Return the contents of SHA256SUMS for these files."""
    ordered = sorted(entries, key=lambda entry: entry.name)
    return "".join(f"{entry.sha256}  {entry.name}\n" for entry in ordered).encode()


def decode(data: bytes) -> Manifest:
    """Parse MANIFEST.json.

    Raises:
        EvidenceError: The manifest is malformed, has an unknown format, or is from the original Bernstein.
    """
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise EvidenceError(f"{MANIFEST}: not JSON. Get a new copy of the wheelhouse.") from error
    if isinstance(document, dict) and "wheels" in document and "format" not in document:
        raise EvidenceError(
            f"{MANIFEST}: it has no format version, as in a wheelhouse of the original Bernstein. "
            "Verify it with the original, or make a new one with `bernstein wheelhouse build`."
        )
    if isinstance(document, dict) and (version := document.get("format", 1)) != 1:
        raise EvidenceError(f"{MANIFEST}: format {one_line(repr(version), 20)} is unknown. Use a newer Bernstein.")
    try:
        return Manifest.model_validate_json(data)
    except ValidationError as error:
        first_error = error.errors()[0]
        problem = one_line(f"{'.'.join(map(str, first_error['loc']))} {first_error['msg']}")
        raise EvidenceError(f"{MANIFEST}: not valid ({problem}). Get a new copy of the wheelhouse.") from error
