"""A bundle: one sealed run as one file. `audit/FORMAT.md` is the specification.

It is not compressed and names no path, so there is nothing in it to unpack. Its last line signs all the others.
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
from bernstein.crypto.note import Checkpoint, open_note, sign_note, unbase64
from bernstein.errors import EvidenceError, NewerEvidenceError, UsageError
from bernstein.evidence.records.base import Digest, Frozen
from bernstein.evidence.records.events import Sealed
from bernstein.evidence.records.record import Record
from bernstein.identity.key_history import Generation, Signers
from bernstein.identity.keyring import Keyring
from bernstein.identity.trust import Trust
from bernstein.log.blobs import MissingBlobError
from bernstein.log.chain import signers_from
from bernstein.log.lines import MAX_LINE_BYTES, decode, links, malformed

MAX_BUNDLE_BYTES = 512 * 2**20
_MAX_HEADER_BYTES = 16 * 2**20
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_Part = TypeVar("_Part", bound=Frozen)


class Header(Frozen):
    # A later format keeps these fields, so that its signature can be checked before it is called newer.
    model_config = ConfigDict(extra="allow")

    bundle: int = Field(ge=1)
    checkpoint: str
    erased: tuple[Digest, ...]
    keys: tuple[str, ...]
    """The log's records of its keys."""
    proof: tuple[str, ...]
    """The seal's inclusion proof in the checkpoint."""
    run_id: str
    text: bool
    """Whether prompts and output are included."""


class Blob(Frozen):
    blob: str


class Signature(Frozen):
    signature: str


@dataclass(frozen=True)
class Bundle:
    """One that has been opened, and so is what the trusted key signed."""

    header: Header
    checkpoint: Checkpoint
    signers: Signers
    anchor: Generation
    records: tuple[Record, ...]
    blobs: Mapping[str, bytes]

    def get(self, digest: str) -> bytes:
        if digest not in self.blobs:
            raise MissingBlobError(f"the blob {digest} is missing.")
        return self.blobs[digest]


def _statement(origin: str, body: memoryview) -> str:
    return f"bernstein bundle v1\n{origin}\n{sha256(body)}\n"


def make_bundle(
    lines: Sequence[bytes],
    seal: Record,
    blobs: Mapping[str, bytes],
    erased: Sequence[str],
    signers: Signers,
    keys: Keyring,
    *,
    text: bool,
) -> bytes:
    """The checkpoint is the log's at the moment of the seal, so the bundle tells nothing of what came later."""
    assert seal.run_id
    checkpoint = Checkpoint(keys.origin, seal.seq + 1, root_ending_in(leaf_hash(seal.line[:-1]), seal.siblings))
    header = Header(
        bundle=1,
        checkpoint=checkpoint.sign(keys.checkpoint).decode(),
        erased=tuple(sorted(erased)),
        keys=tuple(line.decode() for line in signers.lines),
        proof=tuple(b64encode(sibling).decode() for sibling in seal.siblings),
        run_id=seal.run_id,
        text=text,
    )
    # One buffer, since further copies of a long run would be the engine's peak of memory.
    out = BytesIO()
    out.writelines([header.canonical() + b"\n", *lines])
    out.writelines(b'{"blob":"%s"}\n' % b64encode(blobs[digest]) for digest in sorted(blobs))
    with out.getbuffer() as body:
        note = sign_note(_statement(keys.origin, body), keys.origin, keys.checkpoint)
    if out.tell() + 2 * len(note) > MAX_BUNDLE_BYTES:
        raise EvidenceError(
            f"the bundle would be over the limit of {MAX_BUNDLE_BYTES // 2**20} MiB. Leave out the text."
        )
    out.write(Signature(signature=note.decode()).canonical() + b"\n")
    return out.getvalue()


def read_file(path: Path) -> bytes:
    if path.is_dir():
        raise UsageError(
            f"{path} is a folder, and no bundle. For a log, name it .sdd/audit and run `audit verify` beside .sdd."
        )
    try:
        with path.open("rb") as file:
            # A pipe has no size, so the read is bounded too.
            data = (
                b"" if (size := path.stat().st_size) > MAX_BUNDLE_BYTES else file.read((size or MAX_BUNDLE_BYTES) + 1)
            )
    except OSError as error:
        raise EvidenceError(f"{path}: cannot be read ({error.strerror}).") from error
    if max(size, len(data)) > MAX_BUNDLE_BYTES:
        raise EvidenceError(f"{path}: larger than the limit of {MAX_BUNDLE_BYTES // 2**20} MiB.")
    return data


def _part(kind: type[_Part], line: bytes, where: str) -> _Part:
    if len(line) > _MAX_HEADER_BYTES and kind is not Blob:
        raise EvidenceError(f"{where}: the line is longer than the limit of {_MAX_HEADER_BYTES} bytes.")
    try:
        part = kind.model_validate_json(line, strict=True)
        if kind is Blob or part.canonical() + b"\n" == line:
            return part
    except ValidationError as error:
        if "recursion" in error.errors()[0]["msg"]:
            raise EvidenceError(f"{where}: nested deeper than the limit of 200 levels.") from error
    converted = " Its line endings were changed to CRLF; copy evidence as binary." * line.endswith(b"\r\n")
    raise EvidenceError(
        f"{where}: this is not a bundle's {kind.__name__.lower()} in format 1. It was altered or cut short.{converted}"
    )


def header_of(data: bytes, name: str) -> Header:
    """What the bundle says of itself. That only chooses the keys to try, and proves nothing."""
    if data.startswith(_ARCHIVES):
        raise EvidenceError(f"{name}: an archive. Bundles are never compressed, so the limit on unpacking is 0 bytes.")
    return _part(Header, data[: data.find(b"\n", 0, _MAX_HEADER_BYTES) + 1 or _MAX_HEADER_BYTES + 1], f"{name}:1")


def signers_of(header: Header, name: str) -> Signers:
    return signers_from(header.keys, f"{name}:1")


def open_bundle(data: bytes, name: str, trust: Trust) -> Bundle:
    header = header_of(data, name)
    signers = signers_of(header, name).knowing(trust)
    try:
        anchor = signers.anchor([*trust.checkpoint_keys, *trust.retired_keys], trust)
        checkpoint = Checkpoint.verified(header.checkpoint.encode(), [signers.current.key])
    except EvidenceError as error:
        raise EvidenceError(f"{name}:1: {str(error).rstrip('.')}.") from error
    # The links come first, since they can say which line is wrong. Nothing is parsed or kept until all is signed.
    start, last = data.index(b"\n") + 1, data.rfind(b"\n", 0, -1) + 1
    end = _end_of_run(data, start, name, header, checkpoint)
    where = f"{name}:{data.count(10, 0, last) + 1}"
    note = _part(Signature, data[last:], where).signature.encode()
    try:
        signed, _ = open_note(note, [signers.current.key])
    except EvidenceError as error:
        raise EvidenceError(f"{where}: {error}.") from error
    if signed != _statement(checkpoint.origin, memoryview(data)[:last]) or note.count(b"\n") != 5:
        raise EvidenceError(f"{where}: the header or a blob is not what this line signed.")
    if header.bundle != 1 or header.model_extra:
        raise NewerEvidenceError(f"{name}:1", "the bundle's header is of a form that this release does not know")
    for key_line in header.keys:
        decode(key_line.encode(), f"{name}:1")
    lines = enumerate(data[start:end].split(b"\n")[:-1], 2)
    records = tuple(decode(line + b"\n", f"{name}:{number}") for number, line in lines)
    blobs = [unbase64(_part(Blob, line, name).blob) for line in data[end:last].splitlines(keepends=True)]
    return Bundle(header, checkpoint, signers, anchor, records, {sha256(blob): blob for blob in blobs})


def _end_of_run(data: bytes, start: int, name: str, header: Header, checkpoint: Checkpoint) -> int:
    """Each record links to the run's one before, so a proved seal proves that none is missing."""
    number, leaf, found = 1, bytes(32), None
    while data.startswith(b'{"hmac":', start):
        number, end = number + 1, data.find(b"\n", start, start + MAX_LINE_BYTES) + 1 or start + MAX_LINE_BYTES + 1
        if (found := links(line := data[start:end])) is None:
            raise malformed(line, f"{name}:{number}")
        if (found[3].decode(), found[4]) != (header.run_id, leaf.hex().encode()):
            raise EvidenceError(
                f"{name}:{number}: this record or the line before was altered, or one is missing between."
            )
        start, leaf = end, leaf_hash(line[:-1])
    if found is None or found[0].decode() != Sealed.TYPE:
        raise EvidenceError(f"{name}:{number + 1}: the run's records end here, before their seal.")
    try:
        check_inclusion(
            leaf, int(found[5]), checkpoint.size, [unbase64(step) for step in header.proof], checkpoint.root
        )
    except EvidenceError as error:
        raise EvidenceError(f"{name}:{number}: the seal is not in the signed checkpoint: {error}.") from error
    return start
