"""`lineage gate --org` judges commits by the organisation's policy, whatever the engineer's machine did."""

import pytest

from tests.support.organisation import CHECK, Firm, clone, next_second, with_check
from tests.support.people import People
from tests.support.project import gate, step


@pytest.fixture
def firm(project, tmp_path):
    firm = Firm(tmp_path / "firm", checks={"tests": CHECK}, signatures=False)
    firm.enrol(with_check(project), "ann")
    firm.publish()
    project.git("switch", "-qc", "pull")
    return firm


def judge(project, firm, *flags, code, commits="main..HEAD"):
    return project.json("lineage", "gate", commits, "--org", firm.file, *flags, code=code)


def reason(project, firm, **options):
    return judge(project, firm, code=1, **options)["commits"][-1]["reason"]


@pytest.mark.slow
def test_removing_the_trailers_lifts_no_rule(project, firm):
    project.configure(quality_gates=gate("true"))
    project.run(step("a", "echo a > a"))
    assert "and the run has `true`" in reason(project, firm)
    project.git("commit", "-q", "--amend", "--reset-author", "-m", "All my own work")
    assert "and the run has `true`" in reason(project, firm)

    project.git("reset", "-q", "--hard", "main")
    project.commit({"a": "half\n"})
    project.commit({"a": "a\n"})
    assert "as a whole" in reason(project, firm)
    project.git("reset", "-q", "--hard", "main")
    project.commit({"a": "a\n\n"})
    project.git("commit", "-q", "--amend", "-m", "Task a")
    assert "and the run has `true`" in reason(project, firm)

    project.git("reset", "-q", "--hard", "main")
    with_check(project).run(step("b", "echo b > b"))
    project.commit({"mine": "by a person"})
    assert [each["verdict"] for each in judge(project, firm, code=0)["commits"]] == ["verified", "none"]
    project.git("commit", "-q", "--allow-empty", "-m", "Helped\n\nCo-authored-by: Claude <noreply@anthropic.com>")
    assert "allow_exceptions lacks unrecorded-agent" in reason(project, firm)
    firm.policy["require"] |= {"allow_exceptions": "unrecorded-agent", "only_runs": True}
    firm.publish()
    assert [each["verdict"] for each in judge(project, firm, code=1)["commits"]] == ["verified", "failed", "failed"]
    work = project.git("rev-parse", "HEAD~2")
    project.git("revert", "--no-edit", work)
    project.git("cherry-pick", work)
    assert "already" in reason(project, firm, commits="HEAD~..HEAD")


@pytest.mark.slow
def test_people_are_who_the_policy_says(project, firm):
    own = People(project)
    own.add(f"ann {firm.keys.line('ann-laptop', ' ').strip()}\n", own.line("second", "bob"))
    project.run(step("a", "touch a"), flags=(*own.flags, "--approval", "review"), code=3)
    project("approve", "a", *own.key("second"), code=0)
    project("resume", "--headless", code=0)
    assert "which the policy does not list" in reason(project, firm)
    second = {"ssh_keys": own.line("second", " ").strip()}
    firm.policy["people"]["ann"]["devices"]["desktop"] = second
    firm.publish()
    assert "ann approved it, and had started the run" in reason(project, firm)
    firm.policy["ci"]["bob"] = {"devices": {"d": firm.policy["people"]["ann"]["devices"].pop("desktop")}}
    firm.publish()
    assert "a CI identity cannot approve" in reason(project, firm)
    firm.policy["people"]["bob"] = firm.policy["ci"].pop("bob")
    firm.publish()
    judge(project, firm, code=0)
    del firm.policy["people"]["ann"]
    firm.publish()
    assert "Its holder must enrol" in reason(project, firm)


@pytest.mark.slow
def test_a_lost_laptops_work_counts_only_if_the_branch_shows_that_it_came_earlier(project, firm):
    project.run(step("a", "touch a"))
    project.git("branch", "-f", "main")
    project.run(step("b", "touch b"))
    firm.policy["people"]["ann"]["devices"]["laptop"]["revoked_from"] = next_second()
    firm.publish()
    merged, still_open = judge(project, firm, code=1, commits="main~..HEAD")["commits"]
    assert merged["verdict"] == "verified"
    assert "neither the branch nor a witness shows" in still_open["reason"]

    project.git("switch", "-qC", "pull", "main~")
    project.commit({"mine": "by a person"})
    project.git("merge", "-q", "--no-commit", "main")
    project.commit({"resolved": "by hand"})
    judge(project, firm, code=0)


@pytest.mark.slow
def test_a_pull_request_cannot_roll_back_replace_or_remove_the_pin(project, firm):
    pin = ".bernstein/organisation.yaml"
    first = firm.file.read_text()
    project.git("switch", "-q", "main")
    project.commit({pin: firm.publish().read_text()})
    for text, message in (
        (first, "would roll back"),
        (Firm(project.base / "usurper").publish(version=3).read_text(), "the administrators of version 2"),
        ("people: [", "not valid YAML"),
    ):
        project.git("switch", "-qC", "pull", "main")
        project.commit({pin: text})
        assert message in reason(project, firm)
    project.git("switch", "-qc", "older", "main~")
    project.commit({"mine": "by a person"})
    judge(project, firm, code=0)
    project.git("merge", "-q", "-s", "ours", "--no-edit", "main")
    assert "it removes" in reason(project, firm)
    project.git("switch", "-q", "pull")
    project.git("rm", "-q", pin)
    project.git("commit", "-qm", "Unpin")
    assert "it removes" in reason(project, firm)
    project.commit({pin: firm.publish(path=project.base / "next.yaml").read_text()})
    judge(project, firm, code=0)
    firm.file.write_text(first)
    assert "would roll back" in project("lineage", "gate", "main..HEAD", "--org", firm.file, code=2).err


def test_no_flag_loosens_the_policy(project, firm):
    command = ("lineage", "gate", "main..HEAD", "--org", firm.file)
    assert "No flag adds" in project(*command, "--require", "--allow", "unconfined", code=2).err
    assert "Leave out --public-key" in project(*command, "--public-key", "trust.json", code=2).err
    assert "is not signed" in project("lineage", "gate", "main..HEAD", "--org", firm.write(), code=2).err


@pytest.mark.slow
def test_recheck_catches_a_pass_that_the_engineers_machine_made_up(project, firm, tmp_path):
    project.run(step("a", "touch a"))
    honest = clone(project.root, tmp_path / "ci", "honest")
    [result] = judge(honest, firm, "--recheck", code=0, commits="origin/main..HEAD")["rechecked"]
    assert (result["command"], result["status"]) == (CHECK, "passed")

    project.patch(
        "from bernstein.engine.checks.runner import CheckRunner as R\nrun = R.run\n"
        "R.run = lambda self, permit, check, *rest, **more: "
        "run(self, permit, check.model_copy(update={'target': 'true'}), *rest, **more)"
    )
    project.run(step("b", "touch broken"))
    forged = clone(project.root, tmp_path / "ci", "forged")
    judge(forged, firm, code=0, commits="origin/main..HEAD")
    assert judge(forged, firm, "--recheck", code=1, commits="origin/main..HEAD")["rechecked"][0]["status"] == "failed"


@pytest.mark.slow
def test_no_setting_changes_what_a_required_check_does_unseen(project, firm, tmp_path):
    firm.policy["require"]["checks"] = {"tests": "make test"}
    project("org", "install", firm.publish(), code=0)
    project.git("switch", "-q", "main")
    project.commit({"Makefile": f"test:\n\t{CHECK}\n"})
    project.git("switch", "-qC", "pull")
    project.configure(quality_gates=gate("make test"), env={"MAKEFLAGS": "-i"})
    assert "Commit the file" in project.run(step("a", "touch broken"), code=2).err
    project.commit({"bernstein.yaml": project.read("bernstein.yaml")})
    project.run(step("a", "touch broken"))
    ci = clone(project.root, tmp_path / "ci")
    assert judge(ci, firm, "--recheck", code=1, commits="origin/main..HEAD")["rechecked"][0]["status"] == "failed"
    assert ci.git("status", "--short") == ""
