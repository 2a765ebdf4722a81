"""Changes the log's keys: rotation and revocation."""

from bernstein.crypto.note import sign_note
from bernstein.engine.operator.gate import Desk
from bernstein.errors import UsageError
from bernstein.evidence.records.events import KeyRevoked, KeysRotated
from bernstein.evidence.records.operator_actions import RevokeKey, RotateKeys
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.identity.key_history import Generation, Signers, handover_text
from bernstein.identity.keyring import Keyring, make_missing_keys
from bernstein.log.writer import Writer
from bernstein.policy.gate import Permit


def _rotate(permit: Permit[RotateKeys], writer: Writer) -> None:
    permit.redeem()

    def handover(seq: int, prev_leaf: str) -> KeysRotated:
        old = writer.keys
        make_missing_keys(old.log_id, old.generation + 1)
        new = Keyring.load(old.log_id, old.generation + 1)
        text = handover_text(old.origin, seq, prev_leaf, new.export())
        note = sign_note(text, old.origin, old.checkpoint, new.checkpoint)
        return KeysRotated(permit=permit.seq, trust=new.export(), handover=note.decode())

    writer.append_at("operator", handover)


async def rotate(desk: Desk, live_runs: list[str]) -> None:
    """All four keys change together, so that a reviewer follows one succession."""
    _rotate(await desk.permit(RotateKeys(), {"runs_going": len(live_runs)}), desk.writer)


def _named(signers: Signers, key_id: str) -> Generation:
    """By its checkpoint key's id, or by the `kid` of its card or token key."""
    for generation in signers.generations:
        if key_id in (
            generation.key.short,
            str(generation.key),
            *(key["kid"] for key in generation.document["jwks"]["keys"]),
        ):
            return generation
    known = [key.short for key in signers.keys]
    raise UsageError(f'this log has no key "{one_line(key_id, 80)}". {suggestion(key_id, known)}')


async def revoke(desk: Desk, key_id: str, from_seq: int | None, reason: str, live_runs: list[str]) -> Generation:
    """With no `from_seq`, all that the key has signed so far stays trusted. The current key is rotated out first."""
    signers = desk.writer.signers
    generation = _named(signers, key_id)
    if from_seq is not None and from_seq > desk.writer.size:
        raise UsageError(f"--from: the log has only {desk.writer.size} records. Find the record with `audit show`.")
    if generation is signers.current:
        await rotate(desk, live_runs)
    action = RevokeKey(
        key_id=generation.key.short,
        from_seq=desk.writer.size if from_seq is None else from_seq,
        reason=one_line(reason),
    )
    permit = await desk.permit(action)
    await desk.record(KeyRevoked(permit=permit.seq, key_id=permit.redeem().key_id, from_seq=action.from_seq))
    return _named(desk.writer.signers, key_id)
