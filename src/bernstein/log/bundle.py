"""Writes and opens bundles. A bundle is one sealed run as one file, and `audit/FORMAT.md` specifies it.

Its lines are a header, the run's records, the blobs, and a signature over all the other lines. A bundle is not
compressed and names no path, so a verifier has nothing to unpack.
"""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import TypeVar

from pydantic import ConfigDict, Field, ValidationError

from bernstein.crypto.canonical import sha256
from bernstein.crypto.merkle import check_inclusion, leaf_hash, root_ending_in
from bernstein.crypto.note import Checkpoint, decode_base64, open_note, sign_note
from bernstein.errors import EvidenceError, NewerEvidenceError, UsageError
from bernstein.evidence.records.base import Digest, FrozenModel
from bernstein.evidence.records.events import Sealed
from bernstein.evidence.records.record import Record
from bernstein.identity.key_history import KeyGeneration, KeyHistory
from bernstein.identity.keyring import Keyring
from bernstein.identity.trust import TrustedKeys
from bernstein.log.blobs import MissingBlobError
from bernstein.log.chain import key_history_from
from bernstein.log.lines import MAX_LINE_BYTES, decode, link_fields, malformed

MAX_BUNDLE_BYTES = 512 * 2**20
_MAX_HEADER_BYTES = 16 * 2**20
_ARCHIVE_MAGIC = (b"\x1f\x8b", b"PK\x03\x04", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_Part = TypeVar("_Part", bound=FrozenModel)


class BundleHeader(FrozenModel):
    """A bundle's first line."""

    # Later formats keep these fields, so a verifier can check the signature before it reports a bundle as newer.
    model_config = ConfigDict(extra="allow")

    bundle: int = Field(ge=1)
    checkpoint: str
    erased: tuple[Digest, ...]
    keys: tuple[str, ...]
    """The log's records about its keys, from which a verifier derives each generation."""
    proof: tuple[str, ...]
    """The seal's inclusion proof in the checkpoint."""
    run_id: str
    text: bool
    """Whether prompts and output are included."""


class BlobLine(FrozenModel):
    """A bundle line that holds one blob in base64."""

    blob: str


class SignatureLine(FrozenModel):
    """A bundle's last line: a signed note over the digest of all the other lines."""

    signature: str


@dataclass(frozen=True)
class Bundle:
    """A bundle whose signature and record links have been verified against a trusted key."""

    header: BundleHeader
    checkpoint: Checkpoint
    key_history: KeyHistory
    anchor: KeyGeneration
    """The generation of keys that the reviewer trusts, from which the other generations follow."""
    records: tuple[Record, ...]
    blobs: Mapping[str, bytes]

    def get(self, digest: str) -> bytes:
        if digest not in self.blobs:
            raise MissingBlobError(f"the blob {digest} is missing.")
        return self.blobs[digest]


def _signed_text(origin: str, body: memoryview) -> str:
    """Return the text that a bundle's last line signs. `body` is all the lines before it."""
    return f"bernstein bundle v1\n{origin}\n{sha256(body)}\n"


def make_bundle(
    lines: Sequence[bytes],
    seal: Record,
    blobs: Mapping[str, bytes],
    erased: Sequence[str],
    key_history: KeyHistory,
    keys: Keyring,
    *,
    text: bool,
) -> bytes:
    """Build and sign the bundle of a sealed run. `lines` are the run's lines from the log.

    The checkpoint is the log's at the moment of the seal, so the bundle reveals nothing about later records.
    """
    assert seal.run_id
    checkpoint = Checkpoint(keys.origin, seal.seq + 1, root_ending_in(leaf_hash(seal.line[:-1]), seal.siblings))
    header = BundleHeader(
        bundle=1,
        checkpoint=checkpoint.sign(keys.checkpoint).decode(),
        erased=tuple(sorted(erased)),
        keys=tuple(line.decode() for line in key_history.lines),
        proof=tuple(b64encode(sibling).decode() for sibling in seal.siblings),
        run_id=seal.run_id,
        text=text,
    )
    # Use one buffer, because further copies of a long run would raise the engine's peak memory.
    out = BytesIO()
    out.writelines([header.canonical() + b"\n", *lines])
    out.writelines(b'{"blob":"%s"}\n' % b64encode(blobs[digest]) for digest in sorted(blobs))
    with out.getbuffer() as body:
        note = sign_note(_signed_text(keys.origin, body), keys.origin, keys.checkpoint)
    if out.tell() + 2 * len(note) > MAX_BUNDLE_BYTES:
        raise EvidenceError(
            f"the bundle would be over the limit of {MAX_BUNDLE_BYTES // 2**20} MiB. Leave out the text."
        )
    out.write(SignatureLine(signature=note.decode()).canonical() + b"\n")
    return out.getvalue()


def read_file(path: Path) -> bytes:
    """Read a bundle's bytes, up to `MAX_BUNDLE_BYTES`. Nothing is verified."""
    if path.is_dir():
        raise UsageError(
            f"{path} is a folder, not a bundle. For a log, name it .sdd/audit and run `audit verify` beside .sdd."
        )
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            # A pipe reports no size, so the read has a limit too.
            data = b"" if size > MAX_BUNDLE_BYTES else file.read((size or MAX_BUNDLE_BYTES) + 1)
    except OSError as error:
        raise EvidenceError(f"{path}: cannot be read ({error.strerror}).") from error
    if max(size, len(data)) > MAX_BUNDLE_BYTES:
        raise EvidenceError(f"{path}: larger than the limit of {MAX_BUNDLE_BYTES // 2**20} MiB.")
    return data


_PART_NAMES = {BundleHeader: "header", BlobLine: "blob", SignatureLine: "signature"}


def _parse_line(kind: type[_Part], line: bytes, where: str) -> _Part:
    """Parse a header, blob or signature line. A header and a signature must be canonical JSON."""
    if len(line) > _MAX_HEADER_BYTES and kind is not BlobLine:
        raise EvidenceError(f"{where}: the line is longer than the limit of {_MAX_HEADER_BYTES} bytes.")
    try:
        part = kind.model_validate_json(line, strict=True)
        if kind is BlobLine or part.canonical() + b"\n" == line:
            return part
    except ValidationError as error:
        if "recursion" in error.errors()[0]["msg"]:
            raise EvidenceError(f"{where}: nested deeper than the limit of 200 levels.") from error
    hint = " Its line endings were changed to CRLF; copy evidence as binary." if line.endswith(b"\r\n") else ""
    raise EvidenceError(
        f"{where}: this is not a bundle's {_PART_NAMES[kind]} in format 1. It was altered or cut short.{hint}"
    )


def read_header(data: bytes, name: str) -> BundleHeader:
    """Parse a bundle's header without verifying it. Use the result only to choose which keys to try."""
    if data.startswith(_ARCHIVE_MAGIC):
        raise EvidenceError(f"{name}: an archive. Bundles are never compressed, so the limit on unpacking is 0 bytes.")
    # With no newline within the limit, pass one byte too many, so that the error names the limit.
    end = data.find(b"\n", 0, _MAX_HEADER_BYTES) + 1 or _MAX_HEADER_BYTES + 1
    return _parse_line(BundleHeader, data[:end], f"{name}:1")


def key_history_of(header: BundleHeader, name: str) -> KeyHistory:
    """Return the generations of keys that a header lists. They are not yet tied to a trusted key."""
    return key_history_from(header.keys, f"{name}:1")


def open_bundle(data: bytes, name: str, trust: TrustedKeys) -> Bundle:
    """Verify a bundle's signatures and links, and parse it. `name` is the file's name for error messages.

    This does not check that the records are a legal run. `verify.bundle` does that.

    Raises:
        EvidenceError: The bundle was altered, or no trusted key signed it.
        NewerEvidenceError: The bundle is well signed, but a newer release wrote it.
    """
    header = read_header(data, name)
    key_history = key_history_of(header, name).with_revocations(trust)
    try:
        anchor = key_history.latest_trusted([*trust.checkpoint_keys, *trust.retired_keys], trust)
        checkpoint = Checkpoint.from_verified_note(header.checkpoint.encode(), [key_history.current.key])
    except EvidenceError as error:
        raise EvidenceError(f"{name}:1: {str(error).rstrip('.')}.") from error
    # Check the links first, because they show which line is wrong. No record is parsed until the signature holds.
    records_start = data.index(b"\n") + 1
    signature_start = data.rfind(b"\n", 0, -1) + 1
    records_end = _check_record_lines(data, records_start, name, header, checkpoint)
    signature_line = data.count(b"\n", 0, signature_start) + 1
    where = f"{name}:{signature_line}"
    note = _parse_line(SignatureLine, data[signature_start:], where).signature.encode()
    try:
        signed, _ = open_note(note, [key_history.current.key])
    except EvidenceError as error:
        raise EvidenceError(f"{where}: {error}.") from error
    if signed != _signed_text(checkpoint.origin, memoryview(data)[:signature_start]) or note.count(b"\n") != 5:
        raise EvidenceError(f"{where}: the header or a blob is not what this line signed.")
    if header.bundle != 1 or header.model_extra:
        raise NewerEvidenceError(f"{name}:1", "the bundle's header is of a form that this release does not know")
    for key_line in header.keys:
        decode(key_line.encode(), f"{name}:1")
    lines = enumerate(data[records_start:records_end].split(b"\n")[:-1], 2)
    records = tuple(decode(line + b"\n", f"{name}:{number}") for number, line in lines)
    blobs = [
        decode_base64(_parse_line(BlobLine, line, name).blob)
        for line in data[records_end:signature_start].splitlines(keepends=True)
    ]
    return Bundle(header, checkpoint, key_history, anchor, records, {sha256(blob): blob for blob in blobs})


def _check_record_lines(data: bytes, start: int, name: str, header: BundleHeader, checkpoint: Checkpoint) -> int:
    """Check that the record lines are one whole run that the checkpoint covers. Return the offset after the last one.

    Each record holds the hash of the run's previous record, so an inclusion proof of the seal covers all of them.
    """
    number = 1
    leaf = bytes(32)
    fields = None
    while data.startswith(b'{"hmac":', start):
        number += 1
        end = data.find(b"\n", start, start + MAX_LINE_BYTES) + 1 or start + MAX_LINE_BYTES + 1
        line = data[start:end]
        if (fields := link_fields(line)) is None:
            raise malformed(line, f"{name}:{number}")
        _, _, _, run_id, run_prev, _, _ = fields
        if run_id.decode() != header.run_id or run_prev != leaf.hex().encode():
            raise EvidenceError(
                f"{name}:{number}: this record or the line before was altered, or one is missing between."
            )
        start = end
        leaf = leaf_hash(line[:-1])
    if fields is None or fields[0].decode() != Sealed.TYPE:
        raise EvidenceError(f"{name}:{number + 1}: the run's records end here, before their seal.")
    seal_seq = int(fields[5])
    try:
        check_inclusion(
            leaf, seal_seq, checkpoint.size, [decode_base64(step) for step in header.proof], checkpoint.root
        )
    except EvidenceError as error:
        raise EvidenceError(f"{name}:{number}: the seal is not in the signed checkpoint: {error}.") from error
    return start
