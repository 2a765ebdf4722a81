"""Rotates and revokes the log's keys."""

from bernstein.engine.key_handover import hand_over
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import UsageError
from bernstein.evidence.records.events import KeyRevoked
from bernstein.evidence.records.operator_actions import RevokeKey
from bernstein.identity.key_history import KeyGeneration, KeyHistory
from bernstein.identity.signers.device_key import DeviceKey
from bernstein.text.display import one_line, suggestion


async def rotate(operator_gate: OperatorGate, live_runs: list[str], device: DeviceKey | None = None) -> None:
    """Replace all four of the log's keys together, so that a reviewer has only one succession to follow.

    With `device`, the log moves to that device's key. A log that has a device stays with it otherwise.

    Raises:
        UsageError: The policy denies it, the device cannot sign, or the device's key was revoked.
    """
    if device:
        earlier = [old for old in operator_gate.writer.key_history.generations if old.key.public == device.public]
        if not earlier:
            await hand_over(operator_gate, live_runs, device, to_device_itself=True)
        elif earlier[0].revoked_from is not None:
            raise UsageError(f"this log has revoked the key of {device.address}. Make a new key in the device.")
    await hand_over(operator_gate, live_runs, device or operator_gate.writer.keys.device)


def _find_generation(key_history: KeyHistory, key_id: str) -> KeyGeneration:
    """Return the generation of keys with this checkpoint key id, or with this `kid` on its card or token key."""
    for generation in key_history.generations:
        jwk_ids = (key["kid"] for key in generation.document["jwks"]["keys"])
        if key_id in (generation.key.key_id_hex, str(generation.key), *jwk_ids):
            return generation
    known = [key.key_id_hex for key in key_history.keys]
    raise UsageError(f'this log has no key "{one_line(key_id, 80)}". {suggestion(key_id, known)}')


async def revoke(
    operator_gate: OperatorGate, key_id: str, from_seq: int | None, reason: str, live_runs: list[str]
) -> KeyGeneration:
    """Revoke a generation of keys from record `from_seq` on, and return that generation.

    With no `from_seq`, all that the key has signed so far stays trusted. The current key is rotated out first.

    Raises:
        UsageError: The log has no such key, or is shorter than `from_seq`.
    """
    key_history = operator_gate.writer.key_history
    generation = _find_generation(key_history, key_id)
    if from_seq is not None and from_seq > operator_gate.writer.size:
        raise UsageError(
            f"--from: the log has only {operator_gate.writer.size} records. Find the record with `audit show`."
        )
    if generation is key_history.current:
        await rotate(operator_gate, live_runs)
    action = RevokeKey(
        key_id=generation.key.key_id_hex,
        from_seq=operator_gate.writer.size if from_seq is None else from_seq,
        reason=one_line(reason),
    )
    permit = await operator_gate.permit(action)
    await operator_gate.record(KeyRevoked(permit=permit.seq, key_id=permit.redeem().key_id, from_seq=action.from_seq))
    return _find_generation(operator_gate.writer.key_history, key_id)
