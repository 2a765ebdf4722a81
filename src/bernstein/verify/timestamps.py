"""Checks RFC 3161 timestamps, in which an authority attests that a checkpoint existed by a certain time."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bernstein.errors import EvidenceError, UsageError
from bernstein.text.display import one_line

if TYPE_CHECKING:
    from cryptography.x509 import Certificate


@dataclass(frozen=True)
class VerifiedTimestamp:
    """A timestamp over the log's first `records` records. The field names are those of the JSON output."""

    records: int
    time: str
    trusted: bool
    """False if the reviewer named no authority. The signature is then unchecked, so anyone could have made it."""


def read_certificates(paths: Sequence[Path]) -> "list[Certificate]":
    """Read the authorities' root certificates from PEM or DER files."""
    from cryptography import x509

    certificates = []
    for path in paths:
        try:
            with path.open("rb") as file:
                data = file.read(2**22)
            if b"-----BEGIN" in data:
                certificates += x509.load_pem_x509_certificates(data)
            else:
                certificates.append(x509.load_der_x509_certificate(data))
        except (OSError, ValueError) as error:
            raise UsageError(
                f"{path}: not a certificate that can be read. Give the authority's root, as PEM or DER."
            ) from error
    return certificates


def check_token(
    token: bytes, message: bytes, records: int, authorities: Sequence[Path], nonce: int | None = None
) -> VerifiedTimestamp:
    """Check that a timestamp reply is over `message`, a checkpoint of `records` records.

    The reply's signature is checked only if there are `authorities`, and its nonce only if `nonce` is given.

    Raises:
        EvidenceError: The reply is malformed, is over other data, or no named authority signed it.
    """
    from rfc3161_client import VerificationError, VerifierBuilder, decode_timestamp_response

    roots = read_certificates(authorities)
    try:
        reply = decode_timestamp_response(token)
        if reply.status:
            raise ValueError(f"the authority refused, with status {reply.status}")
        if reply.tst_info.message_imprint.message != hashlib.sha256(message).digest():
            raise ValueError("it is not a timestamp of this checkpoint")
        if nonce not in (None, reply.tst_info.nonce):
            raise ValueError("it answers another request")
        if roots:
            VerifierBuilder(roots=roots).build().verify_message(reply, message)
        return VerifiedTimestamp(records, f"{reply.tst_info.gen_time:%Y-%m-%dT%H:%M:%SZ}", bool(roots))
    except VerificationError as error:
        raise EvidenceError("the timestamp does not verify: no authority under the --tsa-ca roots signed it") from error
    except ValueError as error:
        raise EvidenceError(f"the timestamp does not verify: {one_line(str(error))}") from error
