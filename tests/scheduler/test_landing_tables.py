"""Early checks and promotion, one record at a time."""

from bernstein.evidence import early_checks, promotion
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.spec import Check, Task
from bernstein.evidence.state import Promotion
from bernstein.scheduler import speculation
from bernstein.scheduler.decide import decide, obsolete_early_checks
from tests.scheduler.test_properties import CONDITIONS, DIGEST, Simulation, advance_to, allow, make_spec, oid
from tests.support.refusals import refused

BASE, OTHER = oid("base"), oid("other")
OWN = Check(name="own", kind="tests", target="t")


def queued(names="ab", checks=3, fates=None, **fields):
    """Every task waits to land, and nothing has been merged or foreseen. `fields` are the first task's."""
    tasks = tuple(Task(id=name, title="T", description=DIGEST, **fields if name == "a" else {}) for name in names)
    run = Simulation(make_spec(tasks, max_checks=checks), {name: ["good"] for name in names} | (fates or {}))
    while action := next((one for one in decide(run.state) if one.kind not in ("merge", "foresee")), None):
        (start if action.kind == "retry" else do)(run, action)
    return run


def start(run, action):
    run.add(allow(action))
    return len(run.events) - 1


def do(run, action, **fields):
    run.add(event := run.outcome(start(run, action), action).model_copy(update=fields))
    return event


def steps(run, lander=None, **state):
    return list(
        speculation.next_steps(run.state._replace(**state), run.state.tasks.values(), run.state.tasks.get(lander))
    )


def told(actions):
    return [(action.task, getattr(action, "name", action.kind)) for action in actions]


def foreseen(run):
    """By task, each on top of those before it."""
    found = {}
    while action := next((one for one in steps(run) if one.kind == "foresee"), None):
        found[action.task] = do(run, action)
    return found


def test_each_task_is_foreseen_on_the_one_before_it_up_to_the_limit():
    run = queued("abcd")
    assert (told(steps(run)), steps(run, "a")) == ([("a", "foresee")], [])
    built = foreseen(run)
    assert [run.events[one.permit].action.onto for one in built.values()] == [BASE, *(built[n].commit for n in "ab")]
    assert [(one.task, one.commit, one.tree) for one in steps(run)] == [(n, e.commit, e.tree) for n, e in built.items()]
    start(run, steps(run)[1])
    assert told(steps(run, "a")) == [("c", "tests")]
    assert [speculation.is_running(run.state, name, built["b"].tree, "tests") for name in "ab"] == [False, True]


def test_nothing_is_foreseen_with_one_check_at_a_time_or_without_a_sandbox_or_a_check():
    loose = CONDITIONS.model_copy(update={"sandbox": CONDITIONS.sandbox.model_copy(update={"files": False})})
    run = queued(checks=2)
    assert steps(queued(checks=1)) == steps(run, latest_environment=loose) == []
    assert steps(run) and not steps(run, spec=run.state.spec.model_copy(update={"gates": ()}))


def test_work_with_no_check_is_foreseen_for_those_behind_it_and_withdrawn_work_is_not():
    run = queued(fates={"a": ["empty"]}, changes="optional")
    assert run.events[foreseen(run)["b"].permit].action.onto == BASE
    assert told(steps(run)) == [("b", "tests")]
    run = queued()
    for fields in ({"phase": "running"}, {"withdrawn": True}):
        assert not list(speculation.expected_landings(run.state, [run.state.tasks["a"]._replace(**fields)]))


def test_a_second_attempt_is_foreseen_anew_and_a_timeout_is_never_repeated():
    foreseen(run := queued(fates={"a": ["crash", "good"]}))
    do(run, steps(run)[0], status="timeout")
    do(run, next(decide(run.state)))
    assert (len(run.state.tasks["a"].attempts), early_checks.reusable_result(run.state, in_turn(run))) == (2, None)


def test_nothing_is_built_on_work_that_waits_for_a_person():
    run = queued(needs_approval=True)
    assert run.events[foreseen(run)["b"].permit].action.onto == BASE
    do(run := queued(), steps(run)[0])
    regulated = CONDITIONS.model_copy(update={"profiles": ("regulated",)})
    assert steps(run, latest_environment=regulated)[-1].onto == BASE != steps(run)[-1].onto


def test_checks_go_one_by_one_and_a_failure_or_a_conflict_ends_the_line():
    built = foreseen(run := queued(signals=(OWN,)))
    assert told(steps(run)) == [("a", "own"), ("b", "tests")]
    do(run, steps(run)[0])
    behind = start(run, steps(run)[1])
    assert (told(steps(run)), obsolete_early_checks(run.state)) == ([("a", "tests")], [])
    do(run, steps(run)[0], status="failed")
    assert (steps(run), obsolete_early_checks(run.state)) == ([], [behind])
    assert built["b"].tree not in run.state.proven and built["a"].tree not in run.state.proven
    run = queued(fates={"a": ["conflict"]})
    assert list(foreseen(run)) == ["a"] and not steps(run)
    foreseen(run := queued(signals=(OWN,)))
    do(run, steps(run)[0], status="failed")
    assert not steps(run)


def test_a_check_that_was_denied_or_cut_short_waits_for_its_turn():
    foreseen(run := queued("abc"))
    run.add(allow(steps(run)[0]).model_copy(update={"allowed": False}))
    run.add(ev.Voided(permit=start(run, steps(run)[0])))
    assert told(steps(run)) == [("c", "tests")]


def test_an_early_step_must_be_about_the_very_work_that_is_queued():
    run = queued()
    [foresee] = steps(run)
    for lie, reason in (
        ({"task": "x"}, "no work that is queued"),
        ({"attempt": 2}, "no work that is queued"),
        ({"onto": OTHER}, "does not follow"),
        ({"change": OTHER}, "does not follow"),
    ):
        with refused(reason):
            start(run, foresee.model_copy(update=lie))
    do(run, foresee)
    check = steps(run)[0]
    for lie, reason in (
        ({"tree": OTHER}, "not foreseen"),
        ({"commit": OTHER}, "not foreseen"),
        ({"name": "x"}, "no such"),
    ):
        with refused(reason):
            start(run, check.model_copy(update=lie))
    permit = start(run, check)
    for lie in ({"name": "x"}, {"name": "tests", "same_as": 1}):
        with refused("not an outcome"):
            run.add(ev.Checked(permit=permit, status="passed", **lie))
    do(run, next(decide(run.state)))
    with refused("no work that is queued"):
        start(run, foresee)


def in_turn(run):
    """The first task's next check at the head of the queue."""
    return next(one for one in decide(run.state) if getattr(one, "purpose", "") == "task")


def test_a_result_is_repeated_only_on_its_own_tree_and_in_turn():
    for tree in ({}, {"tree": OTHER}):
        foreseen(run := queued(signals=(OWN,)))
        result = do(run, early := steps(run)[0])
        do(run, next(decide(run.state)), **tree)
        assert early_checks.reusable_result(run.state, in_turn(run)) == (None if tree else result)
        assert early_checks.reusable_result(run.state, early) is None
        if not tree:
            with refused("repeats no result"):
                run.add(result.model_copy(update={"permit": start(run, in_turn(run)), "same_as": 0}))


def test_a_late_result_counts_for_no_other_tree_or_attempt():
    foreseen(run := queued(signals=(OWN,)))
    result = ev.Checked(permit=start(run, early := steps(run)[0]), name="own", status="passed")
    assert early_checks.apply_outcome(run.state, early.model_copy(update={"attempt": 2}), result) == run.state
    do(run, next(decide(run.state)), tree=OTHER)
    run.add(result)
    assert early_checks.reusable_result(run.state, in_turn(run)) is None


def test_a_late_forecast_does_not_replace_the_real_candidate():
    permit = start(run := queued(), steps(run)[0])
    built = do(run, next(decide(run.state)))
    run.add(ev.MergedSpeculatively(permit=permit, commit=OTHER, tree=OTHER))
    assert steps(run, "a")[0].onto == built.commit


def test_a_gate_that_passed_on_a_tree_holds_for_it_whoever_brings_it():
    built = foreseen(run := queued())
    result = do(run, steps(run)[1])
    do(run, next(decide(run.state)), tree=built["b"].tree)
    assert early_checks.reusable_result(run.state, in_turn(run)) == result
    do(run, steps(run, "a")[0], tree=built["b"].tree)
    assert steps(run, "a") == []


def test_a_result_in_turn_is_kept_as_it_first_came_and_forecasts_outlive_a_landing():
    built = foreseen(run := queued())
    do(run, next(decide(run.state)))
    result = do(run, check := in_turn(run))
    assert early_checks.reusable_result(run.state, check) == result
    again = result.model_copy(update={"permit": 99, "same_as": result.permit})
    assert early_checks.after_check(run.state, check, again).results == {"tests": result}
    do(run, next(decide(run.state)))
    [(_, onto, speculative)] = speculation.expected_landings(run.state, [run.state.tasks["b"]])
    assert (onto, speculative.tree) == (run.state.tip, built["b"].tree)
    do(run, next(decide(run.state)))
    assert run.state.tasks["b"].last_attempt.speculative.onto == built["a"].tree


def moved():
    run, promote = advance_to(act.Promote)
    run.trees[OTHER] = OTHER
    run.add(ev.TargetMoved(permit=start(run, promote), head=OTHER))
    return run, promote


def test_a_moved_branch_gets_only_the_merge_on_which_every_gate_passed():
    run, promote = moved()
    catch_up = next(decide(run.state))
    check = act.RunCheck(purpose="promotion", name="tests", commit=oid("merge"), tree=oid("tree"))
    merged = promote.model_copy(update={"expected": OTHER, "commit": check.commit})

    def refuses(*actions):
        for action in actions:
            with refused("does not follow from the promotion's"):
                start(run, action)

    refuses(promote, check, catch_up.model_copy(update={"onto": BASE}), catch_up.model_copy(update={"change": BASE}))
    run.add(ev.Voided(permit=start(run, catch_up)))
    run.add(ev.Merged(permit=start(run, catch_up), commit=check.commit, tree=check.tree, files=1))
    refuses(promote, merged, catch_up, *(check.model_copy(update={name: OTHER}) for name in ("tree", "commit", "name")))
    permit = start(run, check)
    with refused("before the tasks had ended"):
        start(run, check)
    with refused("not an outcome"):
        run.add(ev.Checked(permit=permit, name="other", status="passed"))
    run.add(ev.Checked(permit=permit, name="tests", status="passed"))
    assert next(decide(run.state)) == merged
    do(run, merged)
    refuses(merged, check)
    assert next(decide(run.state)) == act.Seal(status="done")


def test_promotion_waits_for_every_task_and_ticket():
    run, promote = advance_to(act.Promote)
    for state in (run.state._replace(intake="open"), queued().state):
        with refused("before the tasks had ended"):
            promotion.apply_allowed(state, promote)


def test_each_way_in_which_a_promotion_ends_is_told():
    run, promote = moved()
    catch_up, check = next(decide(run.state)), act.RunCheck(purpose="promotion", name="tests", commit=OTHER)
    state = promotion.apply_outcome(run.state, catch_up, ev.Merged(permit=0, commit=OTHER, tree=OTHER, files=1))
    again = ev.TargetMoved(permit=0, head=BASE)
    for action, event, refusal in (
        (promote, ev.NotPromoted(permit=0, cause="rewritten", detail=DIGEST), "rewritten"),
        (catch_up, ev.Conflicted(permit=0, paths=("f",)), "conflict"),
        (check, ev.Checked(permit=0, name="tests", status="failed"), "check"),
    ):
        assert promotion.apply_outcome(state, action, event).promotion.refusal == refusal
    assert promotion.apply_denied(state, allow(promote)).promotion.refusal == "denied"
    for rounds in (2, 3):
        state = promotion.apply_outcome(state, promote, again)
        assert state.promotion == Promotion("moved", BASE, rounds=rounds)
    assert promotion.apply_outcome(state, promote, again).promotion.refusal == "restless"
