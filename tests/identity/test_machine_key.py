import json

import pytest

from bernstein.errors import UsageError
from bernstein.identity.machine_key import ensure_machine_key, existing_log_trust, machine_key_file
from tests.support import verifiers
from tests.support.project import Project, step


@pytest.fixture(autouse=True)
def same_machine(project, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", project.env["XDG_STATE_HOME"])
    monkeypatch.delenv("BERNSTEIN_KEY_DIR", raising=False)


def trust_file(project, document):
    (path := project.base / "enrolled.json").write_text(json.dumps(document))
    return path


def test_one_enrolment_covers_every_new_log_also_after_a_rotation(project):
    trust = trust_file(project, ensure_machine_key())
    other = Project(project.base, "other")
    for repository in (project, other):
        repository("audit", "note", "first", code=0)
    other("keys", "rotate", code=0)
    assert verifiers.both(trust, project.audit) == verifiers.both(trust, other.audit) == (0, 0)
    assert (project.key_dir / "chain.key").read_text() != (other.key_dir / "chain.key").read_text()
    assert ensure_machine_key() == json.loads(trust.read_text())
    assert existing_log_trust() == []


def test_each_generation_of_an_earlier_log_is_listed_and_that_log_keeps_its_keys(project):
    project("keys", "rotate", code=0)
    trust = trust_file(project, ensure_machine_key())
    project("audit", "note", "later", code=0)
    listed = existing_log_trust()
    assert [each["checkpoint_key"] for each in listed] == [
        key["checkpoint_key"] for key in project.json("keys", "list")
    ]
    assert verifiers.both(trust, project.audit) == (1, 1)
    assert verifiers.both(trust_file(project, listed[0]), project.audit) == (0, 0)


@pytest.mark.slow
def test_a_new_log_in_a_key_folder_that_holds_other_keys_still_begins_under_the_machine_key(project, monkeypatch):
    project.env["BERNSTEIN_KEY_DIR"] = str(project.base / "keys")
    monkeypatch.setenv("BERNSTEIN_KEY_DIR", project.env["BERNSTEIN_KEY_DIR"])
    project("audit", "note", "first", code=0)
    earlier = project("keys", "export", code=0).out
    trust = trust_file(project, ensure_machine_key())
    project("init", "--new-log", code=0)
    project("audit", "verify", code=0)
    assert verifiers.both(trust, project.audit) == (0, 0)
    assert [each["checkpoint_key"] for each in existing_log_trust()] == [json.loads(earlier)["checkpoint_key"]]


@pytest.mark.slow
def test_no_agent_can_read_the_machine_key(project):
    ensure_machine_key()
    project.run(step("a", f"! cat {machine_key_file()} && echo a > a"))
    assert project.files() == {"a"}


def test_a_damaged_machine_key_is_refused_and_never_replaced(project):
    ensure_machine_key()
    machine_key_file().write_text("cut short")
    with pytest.raises(UsageError, match=r"machine\.key: not the machine key"):
        ensure_machine_key()
    assert "machine.key" in project("audit", "note", "first", code=2).err
    assert machine_key_file().read_text() == "cut short"
