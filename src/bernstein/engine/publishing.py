"""Publishes the log's state outside the log: to a timestamp authority, and as bundles under git refs."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import BernsteinError
from bernstein.evidence.facts import endpoint_facts, unlisted_endpoints
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.operator_actions import KeepEvidence
from bernstein.git import evidence_refs
from bernstein.git.committer import Committer
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.repository import Repository
from bernstein.lineage.bundle_contents import BundleContents, build_bundle
from bernstein.lineage.loading import LoadedRuns
from bernstein.log.bundle import MAX_BUNDLE_BYTES
from bernstein.net.timestamp_authority import request_timestamp, timestamp_action
from bernstein.verify.timestamps import VerifiedTimestamp, check_token, read_certificates


async def timestamp(
    operator_gate: OperatorGate, url: str, authorities: Sequence[Path], allow_network: tuple[str, ...]
) -> VerifiedTimestamp:
    """Have the authority at `url` timestamp the log's checkpoint, then verify and record its token.

    `authorities` are the files of the certificates that the token must chain to.
    """
    read_certificates(authorities)  # an unreadable file must fail before a permit is used
    action = timestamp_action(url)
    remedy = " To allow that, add:" + "".join(
        f" --allow-network {name}" for name in unlisted_endpoints(allow_network, action)
    )
    permit = await operator_gate.permit(action, endpoint_facts(allow_network, action), remedy)
    try:
        token, nonce = await asyncio.to_thread(request_timestamp, permit, url)
        stamp = check_token(token, permit.checkpoint, permit.seq + 1, authorities, nonce)
    except BernsteinError:
        await operator_gate.record(ev.Voided(permit=permit.seq))
        raise
    blobs = operator_gate.writer.blobs
    await operator_gate.record(
        ev.Timestamped(permit=permit.seq, checkpoint=blobs.put(permit.checkpoint), token=blobs.put(token))
    )
    return stamp


async def keep_bundles(operator_gate: OperatorGate, repo: Repository, loaded: LoadedRuns) -> list[str]:
    """Put each sealed run's bundle under its ref, unless that very bundle is there. Return the runs that it updated."""
    updated_runs = []
    config = UserConfig.read(repo)
    for run_id, records in loaded.runs.items():
        if isinstance(records[-1].event, ev.Sealed):
            state = loaded.history(run_id).state
            bundle = build_bundle(
                BundleContents.of(records),
                state.spec,
                loaded.blobs,
                operator_gate.writer.key_history,
                operator_gate.writer.keys,
                text=False,
            )
            if evidence_refs.read_bundle(repo, run_id, MAX_BUNDLE_BYTES) != bundle:
                permit = await operator_gate.permit(KeepEvidence(run=run_id))
                try:
                    commit = evidence_refs.store_bundle(permit, Committer(config, state.spec.commit), state, bundle)
                except BernsteinError:
                    await operator_gate.record(ev.Voided(permit=permit.seq))
                    raise
                await operator_gate.record(ev.EvidenceKept(permit=permit.seq, commit=commit))
                updated_runs.append(run_id)
    return updated_runs
