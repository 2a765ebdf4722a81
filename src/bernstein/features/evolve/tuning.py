"""Applies the evolved changes that are in force to a new run, and judges them after the run."""

from collections.abc import Callable
from dataclasses import replace
from typing import get_args

from bernstein.config.job import Job
from bernstein.crypto.canonical import sha256
from bernstein.errors import BernsteinError
from bernstein.evidence.records.evolution import MARK, ActiveChange, AgentSwitch, Move, Reroute
from bernstein.evidence.state import RunState
from bernstein.features.evolve.ledger import Ledger
from bernstein.log import reader
from bernstein.log.store import Store
from bernstein.policy.rules import SHIPPED, Rules


def read_ledger(store: Store) -> tuple[Ledger, reader.VerifiedHead]:
    """Return the ledger, reading only the records of moves, together with the verified head of the log."""
    ledger = Ledger()
    log = store.index()
    log.scan(lambda _, kind, run: kind == b"gate.decision" and not run, ledger.visit, operator_actions=get_args(Move))
    return ledger, log.verified_head


def with_active_changes(store: Store, job: Job, rules: Rules, warn: Callable[[str], None]) -> Job:
    """Return the job with the changes that are in force, leaving out any that the job's own policy would deny."""
    # Every move stores this marker blob, so a project that has never evolved does not pay for reading the log.
    if not (store.blobs.directory / sha256(MARK)).exists():
        return job
    tuning = []
    try:
        ledger, verified_head = read_ledger(store)
    except BernsteinError as error:
        warn(f"no evolved change applies, since the log does not verify: {error}")
        return job
    rules_on_models = [rule.id for rule in rules.by_id.values() if "model" in rule.reads and rule.file not in SHIPPED]
    for entry in ledger.live:
        change = entry.proposal.change
        starting_step = entry.begun
        ruling = rules.judge(
            "operator", starting_step.action.kind, None, starting_step.facts | {"approved": entry.approved}
        )
        if not ruling.allowed or isinstance(change, AgentSwitch):
            warn(f"change {entry.id} is left out: {rules.explain(ruling.rules + ruling.errors)}")
        elif rules_on_models and isinstance(change, Reroute):
            warn(f"change {entry.id} is left out, since rule {rules_on_models[0]} depends on the model")
        elif verified_head.key_history.is_revoked_between(entry.steps[0].seq, entry.steps[-1].seq):
            warn(f"change {entry.id} is left out, since it was recorded under a key that has been revoked")
        else:
            # The lot seeds the split into trial and control. It differs for each run, or a plan that is run again
            # and again would always be split in the same way.
            lot = verified_head.checkpoint.root.hex()[:16] if entry.state == "on trial" else ""
            tuning.append(ActiveChange(id=entry.id, change=change, lot=lot))
    return replace(job, spec=job.spec.model_copy(update={"tuning": tuple(tuning)}))


def judge_after_run(store: Store, state: RunState, warn: Callable[[str], None]) -> None:
    """Judge the live changes after a run, so that a regression is reverted even if nobody runs `evolve` again.

    An error here is only a warning, and never fails the run.
    """
    if state.spec.tuning and state.policy and not (state.stopping and state.stopping.reason == "signal"):
        from bernstein.features.evolve.evolution import Evolver  # most runs need no verifier

        try:
            Evolver(
                store, Rules.recorded(store.blobs.get(state.policy)), lambda message: warn(f"evolve: {message}")
            ).judge_live_changes()
        except (BernsteinError, OSError) as error:
            warn(f"the evolved changes could not be judged: {error}")
