"""Records a request for cosignatures, and stores those that came back: in the log, and under the evidence refs."""

from collections.abc import Sequence

from bernstein.admin.witnessing.history import WitnessHistory
from bernstein.crypto.cosignature import Cosignature
from bernstein.crypto.note import Checkpoint
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import BernsteinError
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.operator_actions import KeepCosignatures, KeepEvidence, RequestCosignatures
from bernstein.git import evidence_refs
from bernstein.git.committer import Committer
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.repository import Repository
from bernstein.identity.witnesses import Witness
from bernstein.lineage import loading
from bernstein.log.store import Store
from bernstein.policy.gate import Permit


def request_action(witnesses: Sequence[Witness], *, by_file: bool) -> RequestCosignatures:
    """Return the action of offering a checkpoint to these witnesses."""
    return RequestCosignatures(witnesses=tuple(str(witness.key) for witness in witnesses), by_file=by_file)


def offered_note(permit: Permit[RequestCosignatures]) -> bytes:
    """Return the signed checkpoint that a permit lets witnesses have."""
    permit.redeem()
    return permit.checkpoint


async def keep_in_log(
    operator_gate: OperatorGate, history: WitnessHistory, note: bytes, cosignatures: Sequence[Cosignature]
) -> None:
    """Store verified cosignatures of a requested checkpoint, except those that the log already has."""
    size = Checkpoint.from_unverified_note(note).size
    new = [each.line for each in cosignatures if size not in history.sizes_cosigned_by(each.key)]
    if not new:
        return
    permit = await operator_gate.permit(KeepCosignatures(request=size - 1))
    permit.redeem()
    cosigned = note + b"".join(new)
    await operator_gate.record(ev.Cosigned(permit=permit.seq, checkpoint=operator_gate.writer.blobs.put(cosigned)))
    history.add(cosigned)


async def keep_in_git(operator_gate: OperatorGate, store: Store, history: WitnessHistory) -> list[str]:
    """Give each sealed run's evidence ref the cosignatures that it lacks. Return the runs whose refs moved.

    What is due is worked out from the log each time, so a command that was killed leaves nothing undone for long.
    """
    repo = Repository.open(store.root)
    stored = evidence_refs.stored_cosignatures(repo, list(history.seals))
    wanted = {run_id: history.cosignatures_of(run_id) for run_id in stored}
    due = [run_id for run_id, cosignatures in wanted.items() if cosignatures not in (b"", stored[run_id])]
    if not due:
        return []
    config = UserConfig.read(repo)
    loaded, _ = loading.load_runs(store, store.own_trust_root(), due)
    for run_id in due:
        state = loaded.history(run_id).state
        committer = Committer(config, state.spec.commit)
        permit = await operator_gate.permit(KeepEvidence(run=run_id))
        try:
            commit = evidence_refs.store_cosignatures(permit, committer, state, wanted[run_id])
        except BernsteinError:
            await operator_gate.record(ev.Voided(permit=permit.seq))
            raise
        await operator_gate.record(ev.EvidenceKept(permit=permit.seq, commit=commit))
    return due
