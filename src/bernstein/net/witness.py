"""The `add-checkpoint` call of C2SP tlog-witness. Only a checkpoint and some hashes leave the machine."""

import asyncio
import re
from base64 import b64encode
from collections.abc import Sequence

from bernstein.crypto.cosignature import Cosignature, verified_cosignatures
from bernstein.errors import BernsteinError, EvidenceError
from bernstein.identity.witnesses import Witness
from bernstein.net.client import Client, Service
from bernstein.text.display import one_line

TIMEOUT_S = 15
"""How long a witness has for one request, with its retries. A run that has ended waits for this."""
ANOTHER_HISTORY = (
    "This log was rewritten, rolled back or copied, or someone else has its key. "
    "Restore the newest copy of the log, or begin another with `bernstein init --new-log`."
)
_ENROL = "Give its operator the output of `bernstein audit witness enrol`"
_REFUSALS = {
    400: "it could not read the request. Check that the URL is a C2SP witness's.",
    # Some witnesses answer 403 to a log that they do not know, too.
    403: f"it does not know this log's key. {_ENROL}, also after each rotation.",
    404: f"it does not know this log. {_ENROL}, and check the witness's URL.",
    422: f"the checkpoint does not extend the one that it cosigned before. {ANOTHER_HISTORY}",
}


def service_of(witness: Witness) -> Service:
    """Return the service of a witness that has a URL."""
    assert witness.url
    return Service(
        "witness", witness.url, f"the URL of the witness {witness.name}", headers={"content-type": "text/plain"}
    )


def request_body(old_size: int, proof: Sequence[bytes], note: bytes) -> bytes:
    """Return the request that a witness which holds `old_size` records needs in order to cosign the note."""
    return b"old %d\n%s\n%s" % (old_size, b"".join(b64encode(step) + b"\n" for step in proof), note)


def cosignature_in(reply: bytes, note: bytes, witness: Witness) -> Cosignature:
    """Return the witness's verified cosignature of the note, from the body of its reply. Other lines are dropped.

    Raises:
        EvidenceError: The reply is malformed, or has no true cosignature by the witness's key.
    """
    try:
        cosignatures = verified_cosignatures(note + reply, [witness.key])
    except EvidenceError as error:
        raise EvidenceError(f"its reply is no cosignature of this checkpoint: {error}.") from error
    # A reply with a blank line would be read as a note of its own, whose text is not our checkpoint.
    if not cosignatures or b"\n\n" in b"\n" + reply:
        raise EvidenceError("its reply has no cosignature by the key in the policy. Check the witness's key.")
    return cosignatures[0]


async def add_checkpoint(client: Client, witness: Witness, body: bytes) -> Cosignature | int:
    """Send one request. Return the cosignature, or the size that the witness holds if that is not the request's.

    Raises:
        BernsteinError: The witness did not answer, refused, or sent a false reply.
    """
    try:
        async with asyncio.timeout(TIMEOUT_S):
            reply = await client.request(
                "POST", "/add-checkpoint", body=body, accept=(409, *_REFUSALS), repeatable=True
            )
    except TimeoutError:
        raise BernsteinError(f"it gave no answer within {TIMEOUT_S} s. Try again later.") from None
    if reply.status == 409:
        if not re.fullmatch(rb"[0-9]{1,19}\n?", reply.body):
            raise BernsteinError("it answered 409 without a size. Check that the URL is a C2SP witness's.")
        return int(reply.body)
    if reply.status in _REFUSALS:
        said = one_line(reply.body[:200].decode(errors="replace"), 100)
        raise BernsteinError(f"{_REFUSALS[reply.status]} (It answered {reply.status}: {said or 'nothing'})")
    return cosignature_in(reply.body, body.partition(b"\n\n")[2], witness)
