"""The merge queue, one record at a time: whose turn it is, which records may follow, and what the policy is told."""

import pytest

from bernstein.evidence.facts import action_facts, has_passed_checks, is_promotable
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.hooks import Hook
from bernstein.evidence.records.spec import Check
from bernstein.evidence.state import Candidate, Failure, Promotion, final_status
from bernstein.evidence.tasks import apply_resume
from bernstein.scheduler.decide import decide
from tests.scheduler.test_landing_tables import BASE, OTHER, OWN, do, moved, queued, start
from tests.scheduler.test_properties import CONDITIONS, DIGEST, advance_to, allow
from tests.support.refusals import refused

REVIEW = Check(name="asked", kind="review", target="?")
REGULATED = CONDITIONS.model_copy(update={"profiles": ("regulated",)})


def but(model, /, **fields):
    return model.model_copy(update=fields)


def serial(names="a", spec=None, **fields):
    run = queued(names, checks=1, **fields)
    run.state = run.state._replace(spec=but(run.state.spec, **spec or {}))
    return run


def upcoming(run):
    return next(decide(run.state))


def merged(run, **built):
    do(run, upcoming(run), **built)
    return run


def checked(run, **built):
    merged(run, **built)
    while (action := upcoming(run)).kind == "check":
        do(run, action)
    return run


def hold(run):
    run.add(but(allow(upcoming(run)), allowed=False, approvable=True))
    return run


def signature(name):
    return act.Signature(names=(name,), key=name, at=0, armoured="")


def signed(run):
    run.state = run.state._replace(origin=but(run.state.start, signature=signature("starter")))
    return run


def approval(signer=None):
    about = {"task": "a", "attempt": 1, "patch_sha256": DIGEST}
    return act.ReviewChange(kind="approve", by="p", signature=signer and signature(signer), **about)


def refuses(run, action, reason="does not follow"):
    with refused(reason):
        start(run, action)


def change(run, name, **fields):
    run.state = run.state.with_task(run.state.tasks[name]._replace(**fields))


def turns(run):
    return [action.task for action in decide(run.state) if action.kind in ("merge", "check", "land")]


def line(run):
    """The queue's order, as the tasks are foreseen."""
    order = []
    while action := next((one for one in decide(run.state) if one.kind in ("merge", "foresee")), None):
        order.append(action.task)
        do(run, action)
    return "".join(order)


def arriving(order):
    run = queued("abc")
    run.state = run.state._replace(spec=but(run.state.spec, land="ready"))
    for place, name in enumerate(order):
        change(run, name, arrived=place)
    return run


def lost(run, name, *paths):
    """Earlier attempts of that task conflicted, one in each of these files."""
    task = run.state.tasks[name]
    past = (task.last_attempt._replace(failure=Failure("conflict", names=(path,))) for path in paths)
    change(run, name, attempts=(*past, task.last_attempt))


def test_work_lands_in_the_plans_order_or_as_it_arrived():
    change(run := queued("abc"), "a", arrived=99)
    assert (line(run), line(arriving("cab"))) == ("abc", "cab")
    change(run := queued("abc"), "a", phase="running", busy=True)
    assert line(run) == ""
    change(run := arriving("abc"), "a", phase="running", busy=True)
    assert line(run) == "bc"


@pytest.mark.parametrize("land", ["plan", "ready"])
def test_a_task_keeps_the_head_of_the_queue_once_its_merge_has_begun(land):
    run = hold(checked(serial("ab", {"land": land})))
    permit = start(run, merge := upcoming(run))
    start(run, approval())
    change(run, "a", arrived=0)
    assert (merge.task, turns(run)) == ("b", [])
    run.add(run.outcome(permit, merge))
    assert turns(run) == ["b"]


def test_approved_work_joins_the_end_of_a_queue_that_goes_by_arrival():
    start(run := hold(checked(serial("ab", {"land": "ready"}))), approval())
    assert turns(run) == ["b"]


@pytest.mark.parametrize("edge", ["depends_on", "after"])
def test_what_waits_for_held_work_steps_aside_with_it(edge):
    run = hold(checked(serial("abcd")))
    for name, ahead in ("ba", "cb"):
        change(run, name, phase="pending", attempts=(), spec=but(run.state.tasks[name].spec, **{edge: (ahead,)}))
    assert turns(run) == ["d"]


@pytest.mark.parametrize(
    ("losses", "loser", "files", "paths", "first"),
    [
        ("ff", {"phase": "running", "busy": True}, 1, "f", "c"),
        ("fg", {"phase": "pending", "busy": True}, 1, "g", "c"),
        ("ff", {"phase": "running", "busy": True}, 2, "g", "c"),
        ("ff", {"phase": "running", "busy": True}, 1, "g", "b"),
        ("f", {"phase": "running", "busy": True}, 2, "f", "b"),
        ("ff", {"phase": "awaiting"}, 1, "f", "b"),
        ("ff", {"phase": "pending"}, 1, "f", "b"),
        ("ff", {"arrived": 0}, 1, "f", "a"),
    ],
)
def test_a_task_that_lost_twice_holds_those_files_still_while_it_is_under_way(losses, loser, files, paths, first):
    run = arriving("abc")
    for name, own in (("a", {"paths": ("f",)}), ("b", {"files": files, "paths": (paths,)}), ("c", {"paths": ("c",)})):
        task = run.state.tasks[name]
        run.state = run.state.with_task(task.amended(collected=but(task.last_attempt.collected, **own)))
    lost(run, "a", *losses)
    change(run, "a", **loser)
    assert turns(run) == [first]


def test_nothing_lands_while_a_gate_is_in_doubt_or_after_it_failed_on_the_tip():
    run = serial("abcde", {"breaker": 9, "land": "ready"})
    for _ in "abc":
        do(run, next(one for one in decide(run.state) if one.kind == "merge"))
        do(run, next(one for one in decide(run.state) if one.kind == "check"), status="failed")
    assert (run.state.strikes, turns(run)) == ({"tests": 3}, [None])
    permit = start(run, upcoming(run))
    assert turns(run) == []
    before = run.state
    for status, expected in (("failed", []), ("passed", ["d"])):
        run.state = before
        run.add(ev.Checked(permit=permit, name="tests", status=status))
        assert turns(run) == expected


def test_only_a_gate_that_was_green_earns_a_strike_and_a_landing_clears_it():
    for spec, own, red in (({}, (), ()), ({"breaker": 9}, (OWN,), ()), ({"breaker": 9}, (), ("tests",))):
        run = merged(serial(spec=spec, signals=own))
        run.state = run.state._replace(red_checks=frozenset(red))
        do(run, upcoming(run), status="error")
        assert (run.state.strikes, run.state.tasks["a"].last_attempt.failure.cause) == ({}, "check")
    run = checked(serial(spec={"breaker": 9}))
    assert not run.state.strikes
    run.state = run.state._replace(strikes={"tests": 1}, streak=1, red_checks=frozenset({"tests", "other"}))
    landed = do(run, land := upcoming(run))
    state, task = run.state, run.state.tasks["a"]
    assert (state.strikes, state.streak, state.red_checks, state.tip_tree) == ({}, 0, {"other"}, land.tree)
    assert (state.commits, task.commit, task.successor_base) == ((BASE, landed.commit), landed.commit, landed.commit)


def test_a_merge_a_check_and_a_landing_must_each_be_of_the_very_work_at_hand():
    run = serial()
    for lies in (
        {"onto": OTHER, "change": OTHER},
        {"commit": OTHER, "tree": OTHER, "name": "x"},
        {"old_tip": OTHER, "tree": OTHER, "ref": "t"},
    ):
        action = upcoming(run)
        for name, value in lies.items():
            refuses(run, but(action, **{name: value}))
        refuses(run, but(action, attempt=2), "another attempt")
        refuses(run, but(action, task="x"), "no task")
        permit = start(run, action)
        refuses(run, action, "out of turn")
        with refused("out of turn"):
            run.add(but(allow(action), allowed=False))
        with refused("not an outcome"):
            run.add(ev.Checked(permit=permit, name="other", status="passed"))
        run.add(ev.Voided(permit=permit))
        assert upcoming(run) == action
        do(run, action)
    assert run.state.tasks["a"].phase == "done"


def test_nothing_lands_or_is_accepted_before_every_check_has_passed_on_todays_tip():
    land, run = upcoming(checked(serial(signals=(OWN,)))), serial(signals=(OWN,))
    for _ in ("merge", "own", "tests"):
        refuses(run, land)
        refuses(run, act.Accept(task="a", attempt=1))
        assert action_facts(run.state, land)["checks_passed"] is False
        do(run, upcoming(run))
    refuses(run, act.Accept(task="a", attempt=1))
    assert has_passed_checks(run.state, run.state.tasks["a"])
    run.state = run.state._replace(commits=(BASE, OTHER))
    refuses(run, but(land, old_tip=OTHER))


def test_a_tree_with_no_change_is_accepted_on_the_tasks_own_checks():
    run = merged(serial(signals=(OWN,)), files=0)
    refuses(run, accept := act.Accept(task="a", attempt=1))
    do(run, upcoming(run))
    assert upcoming(run) == accept
    run.state = run.state._replace(streak=1)
    start(run, accept)
    assert (run.state.tasks["a"].phase, run.state.tasks["a"].successor_base, run.state.streak) == (
        "no_changes",
        BASE,
        0,
    )


@pytest.mark.parametrize(("status", "lands"), [("failed", True), ("error", False)])
def test_an_inherited_failure_is_excused_and_never_called_a_pass(status, lands):
    run = merged(serial())
    run.state = run.state._replace(red_checks=frozenset({"tests"}))
    do(run, upcoming(run), status=status)
    assert (has_passed_checks(run.state, run.state.tasks["a"]), upcoming(run).kind) == (
        lands,
        "land" if lands else "retry",
    )
    assert action_facts(run.state, act.Accept(task="a", attempt=1))["checks"] == []


@pytest.mark.parametrize(
    ("asked", "built"),
    [
        ({"spec": {"approval": True}}, {}),
        ({"needs_approval": True}, {}),
        ({}, {"findings": ev.Findings(check_files=("conftest.py",))}),
    ],
)
def test_work_that_needs_an_approval_lands_only_with_one(asked, built):
    run = checked(serial(**asked), **built)
    refuses(run, land := upcoming(run), "was not approved")
    assert (action_facts(run.state, land)["approval_asked"], action_facts(run.state, land)["approved"]) == (
        bool(asked),
        False,
    )
    refuses(run, approval())
    refuses(hold(run), but(approval(), patch_sha256="1" * 64))
    start(run, approval())
    assert action_facts(checked(run, **built).state, land)["approved"] is True
    do(run, upcoming(run))
    assert run.state.tasks["a"].phase == "done"


def test_work_that_a_rule_held_is_not_let_through_by_a_later_decision():
    run = checked(serial())
    land, before = upcoming(run), run.state.tasks["a"]
    change(
        run,
        "a",
        attempts=(before.last_attempt._replace(held_by=hold(run).state.tasks["a"].last_attempt.held_by),),
        phase="checking",
    )
    refuses(run, land, "was not approved")
    with refused("nothing to approve"):
        hold(serial())


def test_a_denied_landing_or_a_rejection_ends_the_attempt():
    run = checked(serial())
    run.add(but(allow(upcoming(run)), allowed=False, errors=("overflow",)))
    assert run.state.tasks["a"].last_attempt.failure == Failure("denied", names=("test", "overflow"))
    start(run := hold(checked(serial())), but(approval(), kind="reject"))
    assert upcoming(run) == act.Fail(task="a", attempt=1, cause="rejected")
    start(run, upcoming(run))
    assert run.state.streak == 0


def test_under_regulated_a_landing_needs_the_signature_of_another_person():
    run = checked(serial())
    run.state = run.state._replace(latest_environment=REGULATED)
    refuses(run, land := upcoming(run), "nobody signed")
    refuses(hold(run), approval("one"), "must all be signed")
    refuses(signed(run), approval(), "must all be signed")
    refuses(run, approval("starter"), "who started the run")
    assert [action_facts(run.state, approval(name))["by_starter"] for name in ("starter", "one", None)] == [
        True,
        False,
        False,
    ]
    start(run, approval("one"))
    refuses(run, approval("one"), "already")
    start(run, approval("two"))
    told = action_facts(checked(run).state, land)
    assert (told["approvals"], told["approvers"]) == (2, ["one", "two"])
    start(run, land)


@pytest.mark.parametrize(("status", "then"), [("allowed", "land"), ("denied", "retry")])
def test_a_hook_is_asked_after_the_checks_and_before_the_landing(status, then):
    run = checked(serial(spec={"hooks": (Hook(event="pre_merge", script="s"),)}))
    refuses(run, upcoming(checked(serial())), "a hook has not allowed it")
    refuses(run, but(hook := upcoming(run), tree=OTHER))
    run.add(ev.HookFinished(permit=start(run, hook), status=status))
    assert upcoming(run).kind == then


@pytest.mark.parametrize("answer", ["approves", "refuses"])
def test_a_review_comes_last_and_passes_only_on_a_reviewers_word(answer):
    run = checked(serial(signals=(REVIEW,)))
    built, asking = run.state.tasks["a"].last_attempt.candidate.built, upcoming(run)
    [review] = asking.tasks
    assert (review.id, review.subject.as_json_data()) == ("a@asked.1", {"task": "a", "attempt": 1, "check": "asked"})
    check = act.RunCheck(purpose="task", task="a", attempt=1, name="asked", commit=built.commit, tree=built.tree)

    def cannot_pass():
        before = run.state
        with refused("no reviewer approved"):
            do(run, check)
        run.state = before

    cannot_pass()
    start(run, asking)
    run.fates[review.id] = ["good"]
    while (action := upcoming(run)).kind != "read":
        cannot_pass()
        assert not turns(run)
        do(run, action)
    run.add(ev.Answered(permit=start(run, action), result=answer))
    assert upcoming(run) == check
    if answer == "refuses":
        cannot_pass()
    do(run, check, status="passed" if answer == "approves" else "failed")
    assert upcoming(run).kind == ("land" if answer == "approves" else "retry")


@pytest.mark.parametrize(
    ("failing", "status", "cause"),
    [("loop", "failed", "until"), ("loop", "error", "check"), ("own", "failed", "check"), ("tests", "failed", "check")],
)
def test_only_an_unmet_until_asks_for_another_iteration(failing, status, cause):
    run = merged(serial(signals=(OWN, Check(name="loop", kind="until", target="t"))))
    while (check := upcoming(run)).name != failing:
        do(run, check)
    do(run, check, status=status)
    assert upcoming(run).cause == cause


def test_a_resume_drops_the_candidate_and_its_results():
    before = checked(serial("ab")).state
    task = apply_resume(before).tasks["a"]
    assert (task.phase, task.last_attempt.candidate, task.last_attempt.speculative) == ("queued", None, None)
    assert apply_resume(before).tasks["b"] == before.tasks["b"]
    assert apply_resume(advance_to(act.Spawn)[0].state).tasks["t"].phase == "pending"


def test_untrusted_input_taints_the_branch_from_the_commit_that_it_landed_as():
    run = serial("abc")
    for name in "bc":
        change(run, name, spec=but(run.state.tasks[name].spec, origins=("web",)))
    for _ in "abc":
        do(checked(run), upcoming(run))
    assert run.state.tainted == {"web": 2}


def test_the_policy_is_told_what_would_land():
    findings = ev.Findings(state_files=("s",), check_files=("c",))
    sizes = {"lines": 3, "binary_files": 4, "deleted_files": 5, "blast_radius": 6}
    impact = ev.Impact(**sizes, touches={"y": "f", "x": "f"}, touches_only=("x",))
    run = checked(serial(), files=2, findings=findings, impact=impact)
    land, task = upcoming(run), run.state.tasks["a"]
    assert action_facts(run.state.with_task(task.amended(charged=10_000))._replace(spent=10_001), land) == {
        **sizes,
        "role": "backend",
        "agent": "a",
        "provider": "",
        "model": "",
        "usage_source": "unknown",
        "run_cost_cents": 2,
        "task_cost_cents": 1,
        "confined": True,
        "untrusted_input": [],
        "read_only": False,
        "checks_passed": True,
        "checks": ["tests"],
        "files": 2,
        "touches": ["x", "y"],
        "touches_only": ["x"],
        "state_files": ["s"],
        "check_files": ["c"],
        "weakened_tests": [],
        "approval_asked": False,
        "approved": False,
        "approvals": 0,
        "approvers": [],
    }
    told = action_facts(run.state.with_task(task.amended(charged=10_001, candidate=None))._replace(spent=10_000), land)
    assert [told[name] for name in ("run_cost_cents", "task_cost_cents", "files", "lines")] == [1, 2, 0, 0]
    agents = {"a": but(run.state.spec.agents["a"], provider="openai")}
    assert action_facts(run.state._replace(spec=but(run.state.spec, agents=agents)), land)["provider"] == "openai"
    task = task.amended(route=but(task.last_attempt.route, model="asked"))
    for said, model in ((None, "asked"), ("used", "used")):
        state = run.state.with_task(task.amended(exited=but(task.last_attempt.exited, reported_model=said)))
        assert action_facts(state, land)["model"] == model


def test_only_a_commit_on_which_every_gate_is_green_is_promotable():
    run, promote = advance_to(act.Promote)
    state, built = run.state, ev.Merged(permit=0, commit=OTHER, tree=OTHER, files=1)
    assert action_facts(state, promote) == {"checks_passed": True, "unchecked_merge": False}
    assert not is_promotable(state, OTHER) and not is_promotable(
        state._replace(red_checks=frozenset({"tests"})), state.tip
    )
    for statuses, green in (((), False), (("failed",), False), (("passed",), True)):
        results = tuple(ev.Checked(permit=0, name="tests", status=status) for status in statuses)
        state = state._replace(promotion=Promotion("checking", BASE, Candidate(BASE, built, results)))
        assert (is_promotable(state, OTHER), is_promotable(state, state.tip)) == (green, False)
        assert action_facts(state, promote)["unchecked_merge"] is False
    assert action_facts(state._replace(spec=but(state.spec, gates=())), promote)["unchecked_merge"] is True


def test_a_run_is_promoted_only_if_it_has_green_work_to_give():
    run, promote = advance_to(act.Promote)
    assert promote == act.Promote(ref="t", expected=BASE, commit=run.state.tip)
    refuses(run, but(promote, ref="other"))
    for fields, action in (
        ({"spec": but(run.state.spec, promote=False)}, act.Seal(status="done")),
        ({"commits": (BASE,)}, act.Seal(status="done")),
        ({"red_checks": frozenset({"tests"})}, act.Seal(status="failed")),
        ({"promotion": Promotion("refused")}, act.Seal(status="unpromoted")),
        ({"promotion": Promotion("promoted"), "intake": "closed"}, act.FileTickets()),
    ):
        assert list(decide(run.state._replace(**fields))) == [action]
    assert not list(decide(run.state._replace(intake="open")))
    assert (upcoming(moved()[0]), final_status(advance_to(act.Seal, "red")[0].state)) == (
        act.CatchUp(onto=OTHER, change=run.state.tip),
        "failed",
    )
