"""Hands a log over from one generation of keys to the next."""

from bernstein.crypto.note import sign_note
from bernstein.engine.operator.gate import OperatorGate
from bernstein.evidence.records.events import KeysRotated, Voided
from bernstein.evidence.records.operator_actions import RotateKeys
from bernstein.identity.key_history import handover_text
from bernstein.identity.keyring import key_dir, make_next_keys
from bernstein.identity.signers.device_key import DeviceKey
from bernstein.identity.signers.protocol import DeviceError
from bernstein.identity.signers.working_keys import DeviceKeyFile
from bernstein.log.store import Store
from bernstein.log.writer import LogWriter
from bernstein.system import locks

_TOUCH_WAIT_S = 600


async def hand_over(
    operator_gate: OperatorGate, live_runs: list[str], device: DeviceKey | None, *, to_device_itself: bool = False
) -> None:
    """Make the next generation of keys, and append the handover note that both the old and the new key sign.

    The new keys are working keys of `device`, or that device's own key, or with no device they are files.
    """
    permit = await operator_gate.permit(RotateKeys(), {"runs_going": len(live_runs)})
    permit.redeem()
    writer = operator_gate.writer

    def handover(seq: int, prev_leaf: str) -> KeysRotated:
        old_keys = writer.keys
        key_file = None
        if device:
            key_file = DeviceKeyFile(device) if to_device_itself else DeviceKeyFile.with_new_working_keys(device)
        new_keys = make_next_keys(old_keys, key_file)
        text = handover_text(old_keys.origin, seq, prev_leaf, new_keys.export())
        note = sign_note(text, old_keys.origin, old_keys.checkpoint, new_keys.checkpoint)
        return KeysRotated(permit=permit.seq, trust=new_keys.export(), handover=note.decode())

    try:
        writer.append_at("operator", handover)
    except DeviceError:
        if not writer.keys.is_device_itself:
            await operator_gate.record(Voided(permit=permit.seq))
        raise


async def writer_for_run(store: Store) -> LogWriter:
    """Open the log for a run. If a device's own key still signs it, that key first hands over to working keys."""
    writer = store.writer()
    if not writer.keys.is_device_itself:
        return writer
    # Of two runs that start together, the second must not rotate the keys that the first is using.
    with locks.lock_directory(key_dir(writer.keys.log_id), write=True, wait_s=_TOUCH_WAIT_S):
        writer = store.writer()
        if writer.keys.is_device_itself:
            # No run can be going, since each one passes here first.
            await hand_over(OperatorGate(writer), [], writer.keys.device)
    return writer
