"""Gives the log's state to others to hold: a timestamp authority, and the bundles that travel in git."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from bernstein.engine.operator.gate import Desk
from bernstein.errors import BernsteinError
from bernstein.evidence.facts import endpoint_facts, unnamed
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.operator_actions import KeepEvidence
from bernstein.git import evidence_refs
from bernstein.git.repository import Repository
from bernstein.lineage.bundle_contents import Trail, pack
from bernstein.lineage.history import Loaded
from bernstein.log.bundle import MAX_BUNDLE_BYTES
from bernstein.net.timestamp_authority import ask_authority, authority_of
from bernstein.verify.timestamps import Stamp, check_token, read_certificates


async def timestamp(desk: Desk, url: str, authorities: Sequence[Path], allowed: tuple[str, ...]) -> Stamp:
    read_certificates(authorities)
    action = authority_of(url)
    remedy = " To allow that, add:" + "".join(f" --allow-network {name}" for name in unnamed(allowed, action))
    permit = await desk.permit(action, endpoint_facts(allowed, action), remedy)
    try:
        token, nonce = await asyncio.to_thread(ask_authority, permit, url)
        stamp = check_token(token, permit.checkpoint, permit.seq + 1, authorities, nonce)
    except BernsteinError:
        await desk.record(ev.Voided(permit=permit.seq))
        raise
    blobs = desk.writer.blobs
    await desk.record(
        ev.Timestamped(permit=permit.seq, checkpoint=blobs.put(permit.checkpoint), token=blobs.put(token))
    )
    return stamp


async def keep_bundles(desk: Desk, repo: Repository, loaded: Loaded) -> list[str]:
    """Put each sealed run's bundle under its ref, unless that very bundle is there. Returns the runs that it did."""
    done = []
    for run_id, records in loaded.runs.items():
        if isinstance(records[-1].event, ev.Sealed):
            spec = loaded.history(run_id).state.spec
            bundle = pack(Trail.of(records), spec, loaded.blobs, desk.writer.signers, desk.writer.keys, text=False)
            if evidence_refs.kept(repo, run_id, MAX_BUNDLE_BYTES) != bundle:
                permit = await desk.permit(KeepEvidence(run=run_id))
                await desk.record(
                    ev.EvidenceKept(permit=permit.seq, commit=evidence_refs.keep(permit, repo, run_id, bundle))
                )
                done.append(run_id)
    return done
