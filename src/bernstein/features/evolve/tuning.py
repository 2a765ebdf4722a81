"""Gives a run the evolved changes that are in force, and afterwards sees how they did."""

from collections.abc import Callable
from dataclasses import replace
from typing import get_args

from bernstein.config.job import Job
from bernstein.crypto.canonical import sha256
from bernstein.errors import BernsteinError
from bernstein.evidence.records.changes import MARK, Handover, InForce, Move, Reroute
from bernstein.evidence.state import RunState
from bernstein.features.evolve.ledger import Ledger
from bernstein.log import reader
from bernstein.log.store import Store
from bernstein.policy.rules import SHIPPED, Rules


def read_ledger(store: Store) -> tuple[Ledger, reader.Proof]:
    ledger, log = Ledger(), store.index()
    log.scan(lambda _, kind, run: kind == b"gate.decision" and not run, ledger.visit, chores=get_args(Move))
    return ledger, log.proof


def tuned(store: Store, job: Job, rules: Rules, warn: Callable[[str], None]) -> Job:
    """The job with the changes that are in force, less those that its own rules would not have."""
    if not (store.blobs.directory / sha256(MARK)).exists():
        return job
    tuning = []
    try:
        ledger, proof = read_ledger(store)
    except BernsteinError as error:
        warn(f"no evolved change applies, since the log does not verify: {error}")
        return job
    on_models = [rule.id for rule in rules.by_id.values() if "model" in rule.reads and rule.file not in SHIPPED]
    for entry in ledger.live:
        change, begun = entry.proposal.change, entry.begun
        ruling = rules.judge("operator", begun.action.kind, None, begun.facts | {"approved": entry.approved})
        if not ruling.allowed or isinstance(change, Handover):
            warn(f"change {entry.id} is left out: {rules.explain(ruling.rules + ruling.errors)}")
        elif on_models and isinstance(change, Reroute):
            warn(f"change {entry.id} is left out, since rule {on_models[0]} has its own say on models")
        elif proof.signers.doubts(entry.steps[0].seq, entry.steps[-1].seq):
            warn(f"change {entry.id} is left out, since it was recorded under a key that has been revoked")
        else:
            # A new lot for each run, or a plan that is run again and again would always fall the same way.
            lot = proof.checkpoint.root.hex()[:16] if entry.state == "on trial" else ""
            tuning.append(InForce(id=entry.id, change=change, lot=lot))
    return replace(job, spec=job.spec.model_copy(update={"tuning": tuple(tuning)}))


def settle_after(store: Store, state: RunState, warn: Callable[[str], None]) -> None:
    """So that a regression is taken back even if nobody runs `evolve` again. It cannot fail the run."""
    if state.spec.tuning and state.policy and not (state.stopping and state.stopping.reason == "signal"):
        from bernstein.features.evolve.evolution import Evolver  # most runs need no verifier

        try:
            Evolver(store, Rules.recorded(store.blobs.get(state.policy)), lambda said: warn(f"evolve: {said}")).settle()
        except (BernsteinError, OSError) as error:
            warn(f"the evolved changes could not be judged: {error}")
