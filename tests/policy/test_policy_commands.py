import pytest

from tests.support.project import step
from tests.support.rules import forbid, policy

DB = forbid("db", "land", 'when { context.touches.contains("db/") } unless { context.approvals >= 2 }')
CASES = """\
- {action: land, paths: [src/a.py], expect: allow}
- {action: land, paths: [db/a.sql], expect: approval, rules: [db]}
- {action: land, paths: [db/a.sql], facts: {approvers: [ann, bo]}, expect: allow}
"""


def test_list_and_check_show_what_is_in_force_and_write_nothing(project):
    policy(project, DB)
    project.configure(policies=["team.cedar"], protected_paths=["x"])
    rules = {row["id"]: (row["file"], row["in_force"]) for row in project.json("policy", "list", "--profile", "airgap")}
    assert [rules[name][1] for name in ("db", "airgap-confined", "regulated-approval")] == [True, True, False]
    assert "because of db" in project("policy", "list", code=0).out
    assert project.json("policy", "list", "--facts")["land"]["lines"] == "Long"
    assert project("policy", "check", "team.cedar", code=0).out == "team.cedar: valid, 1 rule\n"
    policy(project, "\n" + DB.replace("approvals", "aprovals"))
    assert 'team.cedar:2: land has no fact "aprovals"' in project("policy", "check", code=2).err
    assert not (project.root / ".sdd").exists()


def test_cases_beside_a_policy_pass_fail_and_are_held_to_the_schema(project):
    policy(project, DB, forbid("spare", "spawn", 'when { context.role == "x" }'))
    assert "team.cases.yaml" in project("policy", "test", "team.cedar", code=2).err
    project.write({"team.cases.yaml": CASES})
    done = project("policy", "test", ".", code=0)
    assert ("3 of 3 cases pass" in done.out, "no case is denied by spare" in done.err) == (True, True)
    project.write({"team.cases.yaml": CASES.replace("[ann, bo]", "[ann]")})
    said = "team.cases.yaml:3: land: expected allowed, and it is held for approval by db"
    assert project.json("policy", "test", "team.cases.yaml", code=1)["failures"] == [said]
    for wrong in (CASES.replace("approvers", "aprovers"), CASES.replace("paths", "path"), "[]"):
        project.write({"team.cases.yaml": wrong})
        assert "team.cases.yaml:" in project("policy", "test", "team.cedar", code=2).err


@pytest.mark.slow
def test_a_decision_is_explained_by_the_rules_of_its_time_and_other_rules_are_tried_on_it(project):
    strict = policy(project, forbid("one", "land", "when { context.files > 1 }"))
    project.run(step("a", "mkdir db; touch db/a"), step("b", "touch b c"), step("d", "touch d"), flags=strict, code=1)
    policy(project, forbid("one", "land", "when { context.files > 2 }"))
    before = project.records()
    [denial] = project.json("policy", "explain")
    shown = project("policy", "explain", denial["seq"], code=0).out
    assert all(part in shown for part in ("land of task b", "team.cedar:1", "files > 1", "that decided: files = 2"))
    assert project.json("policy", "explain", "1")[0]["rules"][0]["id"] == "operator-runs"
    assert (
        "log.created" in project("policy", "explain", "0", code=2).err,
        project("policy", "explain", 9999).code,
    ) == (True, 2)

    def changed(*flags):
        rows = project.json("policy", "simulate", "latest", *flags)["changed"]
        return [(row["task"], row["was"]["verdict"], row["would_be"]["verdict"]) for row in rows]

    assert changed(*strict) == [("b", "deny", "allow")]
    assert changed(*policy(project, DB, name="db.cedar")) == [("a", "allow", "approval")]
    assert changed(*policy(project, forbid("x", "route", 'when { context.role == "qa" }'), name="x.cedar")) == []
    assert "regulated-observed" in project("policy", "simulate", "--profile", "regulated", code=0).out
    assert project.records() == before
