"""Every verifier judges each decision again, by its recorded policy and by what the records establish."""

import pytest

from bernstein.evidence.records import events as ev
from bernstein.verify.run_rules import check_run
from tests.support.forge import first, rewrite
from tests.support.once import changed, example, find, kind, until
from tests.support.patched import patched
from tests.support.project import step
from tests.support.refusals import refused
from tests.support.rules import forbid, policy

ALWAYS_LANDS = """
from bernstein.policy.rules import Rules, Ruling
honest = Rules.judge
Rules.judge = lambda self, actor, kind, *rest: (
    Ruling(True, ("scheduler-works",)) if kind == "land" else honest(self, actor, kind, *rest)
)
"""
HIDES_PATHS = """
from bernstein.engine.inspection import impact
impact.matching_patterns = lambda patterns, paths: ({}, ())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("patch", "condition", "reason"),
    [
        (ALWAYS_LANDS, "", "by its recorded policy it is denied (rules: no-landing)"),
        (HIDES_PATHS, 'when { context.touches.contains("db/") }', "the policy was told that touches is []"),
    ],
    ids=["verdict", "paths"],
)
def test_every_verifier_fails_a_verdict_that_the_recorded_policy_does_not_give(project, patch, condition, reason):
    with patched(project, patch):
        project.run(step("a", "mkdir db; touch db/a"), flags=policy(project, forbid("no-landing", "land", condition)))
    assert project.files() == {"db/a"}
    ref = project.git("for-each-ref", "--format=%(refname)", "refs/bernstein/evidence")
    (bundle := project.base / "run.jsonl").write_text(project.git("show", f"{ref}:bundle.jsonl") + "\n")
    report = ("compliance", "report", "--framework", "soc2", "-o", project.base / "report.html")
    for command in (
        ("verify", bundle),
        ("audit", "verify"),
        ("lineage", "verify"),
        ("lineage", "gate", "HEAD~..HEAD"),
        report,
        (*report, bundle),
        (*report, "--since", "1d"),
    ):
        assert reason in project(*command, code=1).text, command
    project("replay", code=1)


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("land", {"checks": ["tests", "security"]}),
        ("land", {"approved": True}),
        ("land", {"approvers": ["ciso"]}),
        ("land", {"usage_source": "reported"}),
        ("spawn", {"sandbox": "docker"}),
        ("start_run", {"invented": True}),
    ],
)
def test_the_facts_of_a_decision_are_those_of_the_records(name, facts):
    loaded = example()[1]
    records = list(loaded.runs.values())[1]
    record = find(records, name)
    check_run(until(records, record), loaded.blobs, loaded.verified_head.key_history)
    with refused(f"{record.where}: the policy was told that {next(iter(facts))} is"):
        check_run(
            until(records, changed(record, facts=record.event.facts | facts)),
            loaded.blobs,
            loaded.verified_head.key_history,
        )


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"agent": "a-person"}, "does not match the attempt that made it, in agent"),
        ({"cost_micro_usd": 1}, "in cost_micro_usd"),
        ({"path": ".SDD/audit/x"}, "not told that the change touches .sdd/"),
        (None, "told that files is 1"),
    ],
)
def test_the_files_that_landed_are_those_that_the_policy_was_told_of(fields, reason):
    loaded = example()[1]
    records = list(loaded.runs.values())[1]
    file = next(one for one in records if kind(one) == ev.FileChanged.TYPE and one.event.landed)
    forged = [changed(one, **fields) if one is file else one for one in records if fields or one is not file]
    with refused(reason):
        check_run(forged, loaded.blobs, loaded.verified_head.key_history)


def test_a_deletion_cannot_be_kept_from_the_policy(finished):
    def edit(records):
        first(records, "candidate.built")["details"]["impact"]["deleted_files"] = 0
        landing = next(one for one in records if one["details"].get("action", {}).get("kind") == "land")
        landing["details"]["facts"]["deleted_files"] = 0

    rewrite(finished, edit)
    assert "told that deleted_files is 0" in finished("audit", "verify", code=1).err


def test_a_run_cannot_claim_a_profile_whose_policy_it_lacks():
    loaded = example()[1]
    start = next(iter(loaded.runs.values()))[0]
    conditions = start.event.action.conditions.model_copy(update={"profiles": ("regulated",)})
    with refused("claims the profile regulated"):
        check_run([changed(start, {"conditions": conditions})], loaded.blobs, loaded.verified_head.key_history)


def test_a_decision_outside_any_run_is_judged_again_too(finished):
    finished("audit", "hold", "case-1", code=0)

    def by_an_agent(records):
        [hold] = [one for one in records if one["details"].get("action", {}).get("kind") == "hold"]
        hold["actor"] = "agent:odd/1"

    rewrite(finished, by_an_agent)
    assert "this hold is recorded as allowed" in finished("audit", "verify", code=1).err


def test_each_verifier_says_what_it_did_not_prove(finished):
    finished("audit", "export", "-o", bundle := finished.base / "run.jsonl", code=0)
    for command in (
        ("verify", bundle),
        ("audit", "verify"),
        ("lineage", "verify"),
        ("lineage", "gate", "HEAD~..HEAD"),
        ("replay",),
        ("compliance", "report", "--framework", "soc2", "-o", finished.base / "report.html"),
    ):
        lines = " ".join(line for line in finished(*command, code=0).out.splitlines() if "Not proved" in line)
        for limit in ("recorded truly", "only the engine saw", "that you require", "approver", "rewritten", "clock"):
            assert limit in lines, (command, limit)
