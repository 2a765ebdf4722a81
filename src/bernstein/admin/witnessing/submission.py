"""Asks witnesses for their cosignatures over HTTP. No witness's failure keeps another from being asked."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from bernstein.admin.witnessing.history import WitnessHistory
from bernstein.admin.witnessing.storage import keep_in_log, offered_note, request_action
from bernstein.crypto.cosignature import Cosignature
from bernstein.crypto.note import Checkpoint
from bernstein.engine.operator.connections import Connections
from bernstein.errors import BernsteinError
from bernstein.identity.witnesses import Witness
from bernstein.log.store import Store
from bernstein.net.witness import ANOTHER_HISTORY, add_checkpoint, service_of

Answers = dict[Witness, Cosignature | str]
"""Each witness's verified cosignature, or why there is none."""
_TRIES = 3


async def submit(
    connections: Connections, store: Store, witnesses: Sequence[Witness]
) -> tuple[WitnessHistory, Answers]:
    """Offer the log's checkpoint to each witness, and store the cosignatures in the log."""
    operator_gate = connections.operator_gate()
    async with operator_gate.effect(request_action(witnesses, by_file=False)) as permit:
        note = offered_note(permit)
        checkpoint = Checkpoint.from_unverified_note(note)
        history = WitnessHistory.read(store, checkpoint)
        old_sizes = {witness: max(history.sizes_cosigned_by(witness.key), default=0) for witness in witnesses}
        answers = await ask_all(connections, old_sizes, checkpoint, partial(history.request, note))
    await keep_in_log(operator_gate, history, note, cosignatures_among(answers))
    return history, answers


def cosignatures_among(answers: Answers) -> list[Cosignature]:
    """Return the answers that are cosignatures."""
    return [answer for answer in answers.values() if isinstance(answer, Cosignature)]


async def ask_all(
    connections: Connections,
    old_sizes: Mapping[Witness, int],
    checkpoint: Checkpoint,
    request_from: Callable[[int], bytes],
) -> Answers:
    """Ask these witnesses at once, each from the size that it is thought to hold.

    `request_from` returns the request for a witness that holds a given size.
    """

    async def answer_of(witness: Witness) -> Cosignature | str:
        try:
            return await _ask(connections, witness, old_sizes[witness], checkpoint, request_from)
        except BernsteinError as error:
            return str(error)

    return dict(zip(old_sizes, await asyncio.gather(*map(answer_of, old_sizes)), strict=True))


async def _ask(
    connections: Connections,
    witness: Witness,
    old_size: int,
    checkpoint: Checkpoint,
    request_from: Callable[[int], bytes],
) -> Cosignature:
    """Ask one witness, and again from its own size if it holds another. Each request takes a permit."""
    if not witness.url:
        raise BernsteinError("the policy gives no URL for it. Add one, or use `bernstein audit witness request`.")
    for _ in range(_TRIES):
        body = request_from(old_size)
        subject = f"{checkpoint.origin} from {old_size} to {checkpoint.size}"
        async with connections.open(service_of(witness), "add checkpoint", subject, writes=True) as client:
            answer = await add_checkpoint(client, witness, body)
        if isinstance(answer, Cosignature):
            return answer
        if answer > checkpoint.size:
            raise BernsteinError(
                f"it has cosigned {answer} records, and this checkpoint has only {checkpoint.size}. {ANOTHER_HISTORY}"
            )
        # Version 1.0.0 of the protocol answers 409, and not 422, to another root of the same size.
        if answer == old_size:
            raise BernsteinError(f"it has cosigned another tree of {answer} records. {ANOTHER_HISTORY}")
        old_size = answer
    raise BernsteinError("it holds another size each time that it is asked. Is another copy of this log in use?")
