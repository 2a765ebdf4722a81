"""`lineage gate` judges evidence by the reviewer's profiles, rules and people, whatever the run was under."""

import json

import pytest

from tests.support.people import People
from tests.support.project import step
from tests.support.rules import forbid

DB = forbid("db", "land", 'when { context.touches.contains("db/") } unless { context.approved }')
BY_LEAD = forbid("lead", "land", 'unless { context.approvers.contains("lead") }')


def judge(project, *flags, code, count=1):
    commits = project("lineage", "gate", f"HEAD~{count}..HEAD", "--json", *flags, code=code)
    return json.loads(commits.out)["commits"]


def rules(project, text):
    (project.base / "firm.cedar").write_text(text)
    return "--policy", str(project.base / "firm.cedar")


def test_a_rule_that_the_run_never_knew_fails_only_the_commit_that_breaks_it(project):
    project.run(step("a", "mkdir db; touch db/x"), step("b", "touch b"))
    broken, clean = judge(project, *rules(project, DB), code=1, count=2)
    assert broken["violations"] == ["because of db (rule db in " + str(project.base / "firm.cedar") + "): db/x"]
    assert (broken["verdict"], clean["verdict"]) == ("failed", "verified")
    no_start = forbid("never", "start_run", "when { context.confined }")
    assert [each["verdict"] for each in judge(project, *rules(project, no_start), code=1, count=2)] == ["failed"] * 2
    [without_profile] = judge(project, "--profile", "regulated", code=1)
    assert "its run was not under the profile regulated" in without_profile["violations"]
    assert "regulated-approval" in without_profile["reason"]
    [unsigned] = judge(project, *People(project, "ann").flags, code=1)
    assert "nobody signed" in unsigned["reason"]


@pytest.mark.slow
def test_people_are_who_the_reviewers_list_says(project):
    people = People(project, "ann", "lead")
    project.run(step("a", "touch a"), flags=(*people.flags, *people.key("ann"), "--approval", "review"), code=3)
    project("approve", "a", *people.key("lead"), code=0)
    project("resume", "--headless", code=0)
    own = project.base / "people"

    def by(second_key, code, *flags):
        own.write_text(people.line("ann") + "\n" + (people.line("lead", second_key) if second_key else ""))
        return judge(project, "--allowed-signers", str(own), *flags, code=code)[0]["reason"]

    assert by("lead", 0, *rules(project, BY_LEAD)) is None
    assert "rule lead" in by("intern", 1, *rules(project, BY_LEAD))
    assert "ann started the run" in by("ann", 1)
    assert "your allowed signers" in by(None, 1)


def test_a_requirement_that_cannot_be_used_is_refused(finished):
    command = ("lineage", "gate", "HEAD~..HEAD")
    assert 'no profile "regulted"' in finished(*command, "--profile", "regulted", code=2).err
    assert "no such file" in finished(*command, "--policy", "absent.cedar", code=2).err
