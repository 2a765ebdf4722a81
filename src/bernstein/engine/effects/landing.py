"""The effects that carry work from a snapshot to the user's branch: merge, check, land, promote and seal."""

import asyncio
from functools import partial

from bernstein.engine.checks import earlier_tests
from bernstein.engine.checks.runner import Janitor, check_tree
from bernstein.engine.context import Site, Supply
from bernstein.engine.effects.containers import recorder
from bernstein.engine.effects.planner_output import review_result
from bernstein.engine.environments.set_up import Order, StoppedError, at_hand, inherit, stale_locks, supply
from bernstein.engine.inspection.impact import measure_impact
from bernstein.engine.inspection.paths import MAX_LISTED, review
from bernstein.evidence import early_checks
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import CatchUp, Foresee, Land, Merge, Promote, RunCheck, Seal
from bernstein.evidence.records.spec import Check
from bernstein.evidence.trailers import attempt_trailers
from bernstein.git import candidate_refs, candidates, evidence_refs, folders, refs
from bernstein.git.commits import with_trailers
from bernstein.git.comparisons import Comparison
from bernstein.git.content_rules import Conflict
from bernstein.git.filter_changes import needing_approval
from bernstein.git.work_trees import Built
from bernstein.lineage.bundle_contents import pack
from bernstein.lineage.records import file_records
from bernstein.policy.gate import Permit
from bernstein.verify.approvals import listed_in


def _message(site: Site, subject: str, trailers: dict[str, str], checkpoint: bytes) -> str:
    """The checkpoint covers the permit for this very commit."""
    return with_trailers(subject, site.state.run_id, site.keys.origin, checkpoint, trailers)


def _compare(site: Site, onto: str, built: Built) -> Comparison:
    """By trees where they are known, since work is foreseen, merged and landed on different commits of one tree."""
    site.stock.trees[built.commit] = built.tree
    compared = site.workshop.comparisons.between(site.stock.trees.get(onto, onto), built.tree)
    inherit(site, onto, built.commit, compared.changes)
    return compared


async def merge(site: Site, permit: Permit[Merge | CatchUp]) -> None:
    action, state = permit.action, site.state

    def build() -> ev.Outcome:
        subject = f"Merge {state.start.branch.removeprefix('refs/heads/')}"
        message = _message(site, subject, {}, permit.checkpoint)
        # Verifiers merge a signed change again, to see that what landed is what was signed.
        is_signed = isinstance(action, Merge) and listed_in(site.rules.document) is not None
        built = candidates.merge(site.workshop, permit, message, repeatable=is_signed)
        if isinstance(built, Conflict):
            return ev.Conflicted(permit=permit.seq, paths=built.paths[:MAX_LISTED])
        name = f"merged/{action.task}" if isinstance(action, Merge) else "promotion"
        candidate_refs.keep(site.workshop.repo, state.run_id, name, built.commit)
        repo, compared = site.workshop.repo, _compare(site, action.onto, built)
        changes, findings, impact, earlier = compared.changes, ev.Findings(), ev.Impact(), None
        if isinstance(action, Merge):
            old, new = (partial(repo.read, commit) for commit in (action.onto, built.commit))
            task = state.tasks[action.task]
            by_agent = tuple(check for check in state.signals_of(task) if check not in task.spec.signals)
            findings = review(changes, task.spec, state.spec.gates + by_agent, old, new, state.spec.hooks)
            if unfiltered := needing_approval(site.workshop.content, action.onto, built.commit, changes):
                protected = tuple(dict.fromkeys((*unfiltered, *findings.check_files)))[:MAX_LISTED]
                findings = findings.model_copy(update={"check_files": protected})
            impact = measure_impact(changes, compared.lines, compared.binary, site.rules.patterns)
            if to_put_back := earlier_tests.changes_to_undo(state, site.rules, changes, old, new):
                undone = site.workshop.undone(built.commit, action.onto, to_put_back)
                candidate_refs.keep(repo, state.run_id, f"earlier-tests/{action.task}", undone.commit)
                earlier = ev.EarlierTests(commit=undone.commit, tree=undone.tree)
        return ev.Merged(
            permit=permit.seq,
            commit=built.commit,
            tree=built.tree,
            files=len(changes),
            findings=findings,
            impact=impact,
            earlier_tests=earlier,
        )

    await site.journal.record(await asyncio.to_thread(build))


async def foresee(site: Site, permit: Permit[Foresee]) -> None:
    def build() -> ev.Outcome:
        built = candidates.merge(site.workshop, permit, "Work that waits to land")
        if isinstance(built, Conflict):
            return ev.Conflicted(permit=permit.seq, paths=built.paths[:MAX_LISTED])
        candidate_refs.keep(site.workshop.repo, site.state.run_id, f"foreseen/{permit.action.task}", built.commit)
        _compare(site, permit.action.onto, built)
        return ev.Foreseen(permit=permit.seq, commit=built.commit, tree=built.tree)

    await site.journal.record(await asyncio.to_thread(build))


def _janitor(site: Site, permit: Permit[RunCheck], named: Check) -> Janitor:
    spec, task = site.state.spec, site.state.tasks.get(permit.action.task or "")
    timeout_s = spec.timeout_of(task.spec) if task and named.kind == "until" else spec.check_timeout_s
    return Janitor(
        site.workshop, site.sandbox, site.blobs, site.gateway.redactor, timeout_s, recorder(site, permit.seq)
    )


async def _check_early(site: Site, permit: Permit[RunCheck], named: Check) -> ev.Checked | ev.Voided:
    with site.brake.attached() as stop:
        site.early[permit.seq] = stop
        site.journal.changed.set()
        try:
            if (got := await at_hand(site, permit.action.commit)) is None:
                return ev.Voided(permit=permit.seq)
            result = await _janitor(site, permit, named).run(permit, named, got.folders, stop)
        finally:
            del site.early[permit.seq]
    return result.model_copy(update={"lock_sha256": got.lock_sha256}) if isinstance(result, ev.Checked) else result


async def _check_earlier_tests(site: Site, permit: Permit[RunCheck], named: Check) -> ev.Checked | ev.Voided:
    action, state = permit.action, site.state
    candidate = state.tasks[action.task or ""].last.candidate
    assert candidate
    with site.brake.attached() as stop:
        try:
            got = await supply(site, Order(permit.seq, action.task, action.attempt, candidate.built.commit, stop))
        except StoppedError:
            return ev.Voided(permit=permit.seq)
        result = await _janitor(site, permit, named).run(permit, named, got.folders, stop)
    if isinstance(result, ev.Voided):
        return result
    known, repo = state.known_failures.get(named.name, ()), site.workshop.repo
    return await asyncio.to_thread(
        earlier_tests.with_broken_tests, result, known, repo, candidate.onto, candidate.built.commit
    )


async def check(site: Site, permit: Permit[RunCheck]) -> None:
    try:
        await site.journal.record(await _result(site, permit))
    finally:
        # Afterwards, so that the queue does not wait for it.
        if (folder := check_tree(site.workshop, permit.seq).folder).exists():
            await asyncio.to_thread(folders.discard, folder)


async def _result(site: Site, permit: Permit[RunCheck]) -> ev.Checked | ev.Voided:
    action, state = permit.action, site.state
    signals = state.signals_of(state.tasks[action.task]) if action.task else ()
    [named] = [check for check in signals + state.spec.gates if check.name == action.name]
    if named.kind == "review" and action.task:
        permit.redeem()
        return review_result(site, permit.seq, action.task, named)
    if action.purpose == "early":
        return await _check_early(site, permit, named)
    if action.purpose == "earlier_tests":
        return await _check_earlier_tests(site, permit, named)
    with site.brake.attached() as stop:
        try:
            got = (
                await supply(site, Order(permit.seq, action.task, action.attempt, action.commit, stop))
                if named.runs
                else Supply()
            )
        except StoppedError:
            return ev.Voided(permit=permit.seq)
        stale = await stale_locks(site, action.commit) if named.runs and action.task else ()
        result: ev.Checked | ev.Voided
        if got.failure:
            result = ev.Checked(permit=permit.seq, name=named.name, status="set_up", output=got.failure.output)
        elif "--locked" in named.target and any(name.endswith("uv.lock") for name in stale):
            # UV_NO_SYNC would keep uv from saying so itself.
            said = await site.keep("uv.lock is out of date, and this check asks for --locked.")
            result = ev.Checked(permit=permit.seq, name=named.name, status="failed", output=said)
        elif (earlier := early_checks.known(state, action)) and earlier.lock_sha256 == got.lock_sha256:
            permit.redeem()
            result = earlier.model_copy(update={"permit": permit.seq, "same_as": earlier.permit})
        else:
            result = await _janitor(site, permit, named).run(permit, named, got.folders, stop)
    if isinstance(result, ev.Checked):
        result = result.model_copy(update={"lock_sha256": got.lock_sha256, "needs": got.needs, "stale_locks": stale})
    return result


async def land(site: Site, permit: Permit[Land]) -> None:
    action = permit.action
    task = site.state.tasks[action.task]
    attempt = task.last
    message = _message(site, task.spec.title, attempt_trailers(attempt), permit.checkpoint)

    def carry_out() -> list[ev.Event]:
        return landed(site, permit.seq, action, refs.land(permit, site.workshop, message, attempt.route.agent))

    await site.journal.record(*await asyncio.to_thread(carry_out))


def landed(site: Site, permit: int, action: Land, commit: str) -> list[ev.Event]:
    attempt = site.state.tasks[action.task].last
    changes = _compare(site, action.old_tip, Built(commit, action.tree)).changes
    read = site.workshop.comparisons.digests
    files = file_records(changes, read, attempt, permit, action.old_tip, commit, landed=True)
    return [*files, ev.Landed(permit=permit, commit=commit)]


async def promote(site: Site, permit: Permit[Promote]) -> None:
    outcome: ev.Outcome
    match await asyncio.to_thread(refs.promote, permit, site.workshop.content.config):
        case refs.Moved(head):
            outcome = ev.TargetMoved(permit=permit.seq, head=head)
        case refs.Unsafe(cause, why):
            outcome = ev.NotPromoted(permit=permit.seq, cause=cause, detail=await site.keep(why))
        case None:
            outcome = ev.Promoted(permit=permit.seq)
    await site.journal.record(outcome)


async def seal(site: Site, permit: Permit[Seal]) -> None:
    state = site.state
    sealed = ev.Sealed(permit=permit.seq, status=permit.action.status, tip=state.tip, records=state.records)
    await site.journal.record(sealed)

    def keep() -> None:
        bundle = pack(site.journal.trail, state.spec, site.blobs, site.writer.signers, site.keys, text=False)
        evidence_refs.keep(permit, site.workshop.repo, state.run_id, bundle)
        candidate_refs.release(site.workshop.repo, state.run_id)

    await asyncio.to_thread(keep)
