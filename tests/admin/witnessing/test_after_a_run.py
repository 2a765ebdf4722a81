"""Where an organisation's policy names witnesses, each run is witnessed without being asked."""

import pytest

from tests.support.github_pulls import on_github
from tests.support.organisation import Firm, with_check
from tests.support.project import Project, step
from tests.support.witnesses import enrol, write_policy

pytestmark = pytest.mark.slow


@pytest.fixture
def witness(start_witness):
    return start_witness("one.example")


@pytest.fixture
def policy(project, witness):
    """The organisation's signed policy, which is installed on the project's machine."""
    firm = Firm(project.base / "firm")
    firm.enrol(with_check(project), "alice")
    firm.enrol(Project(project.base / "bob"), "bob")
    path = firm.publish(witnesses={"quorum": 1, "members": {"security": {"key": witness.vkey, "url": witness.url}}})
    project("org", "install", path, code=0)
    return path


def test_a_run_and_its_fixer_are_cosigned_before_they_are_pushed(project, witness, policy):
    enrol(project, witness)
    with on_github(project) as hub:
        done = project.run(step("a", "touch a"), flags=("--merge", "pr"))
        assert "witness" not in done.err
        hub.check(hub.tip(done.summary["branch"]), "$ touch fixed\n##[error]Exit 1\n")
        project("autofix", "start", "--once", code=0)
        refs = hub.git("for-each-ref", "--format=%(refname)", "refs/bernstein/evidence").split()
        assert [hub.git("ls-tree", "--name-only", ref).split() for ref in refs] == [
            ["bundle.jsonl", "cosignatures"]
        ] * 2
    assert project.json("audit", "verify", "--witnesses", policy)["cosigned"]["witnesses"] == ["security"]


def test_a_run_that_is_not_cosigned_succeeds_and_says_how_to_catch_up(project, witness, policy, start_witness):
    held_back = project.run(step("a", "touch a"), flags=("--profile", "airgap"))
    assert "audit witness request FOLDER" in held_back.err and witness.requests == []
    refused = project.run(step("b", "touch b"))
    assert "the witness security did not cosign: it does not know this log" in refused.err

    # A file of one's own adds witnesses, and does not replace the organisation's.
    enrol(project, friend := start_witness("friend.example"))
    project("audit", "witness", "submit", *write_policy(project.base / "mine", 1, friend), code=1)
    ci_gate = ("lineage", "gate", "HEAD~2..HEAD", "--org", policy)
    assert "witness" in project(*ci_gate, code=1).text

    enrol(project, witness)
    runs = [done.summary["run_id"] for done in (held_back, refused)]
    assert project.json("audit", "witness", "submit")["runs"] == runs
    project(*ci_gate, code=0)
