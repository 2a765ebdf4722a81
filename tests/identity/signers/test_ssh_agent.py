"""The real ssh-agent. These tests also hold the promises that are the same for every device."""

import json
import shutil
import threading

import pytest

from bernstein.api.evidence.keys import earlier_log_trust
from bernstein.errors import UsageError
from bernstein.identity.machine_key import ensure_machine_key
from tests.support import verifiers
from tests.support.devices import add_ssh_key, counting_agent, import_key
from tests.support.project import Project, step
from tests.support.signing import tool


@pytest.fixture
def agent(project, monkeypatch):
    with counting_agent(project) as agent:
        for name in ("XDG_STATE_HOME", "SSH_AUTH_SOCK"):
            monkeypatch.setenv(name, project.env[name])
        monkeypatch.delenv("BERNSTEIN_KEY_DIR", raising=False)
        yield agent


def enrol(project):
    (trust := project.base / "enrolled.json").write_text(json.dumps(ensure_machine_key("ssh-agent:")))
    return trust


def bundle_of(project, run):
    (path := project.base / "bundle.jsonl").write_text(
        project.git("show", f"refs/bernstein/evidence/{run.summary['run_id']}:bundle.jsonl") + "\n"
    )
    return path


def unplug(project):
    tool(project, "ssh-add", "-D")


@pytest.mark.slow
def test_a_run_takes_one_signature_however_long_it_is_and_reviewers_need_none(project, agent):
    trust = enrol(project)
    agent.signatures = 0
    project.run(step("first", "echo 1 > first"))
    assert agent.signatures == 5
    agent.signatures = 0
    run = project.run(*(step(name, f"echo {name} > {name}") for name in "abcd"))
    assert agent.signatures == 1

    unplug(project)
    assert verifiers.both(trust, project.audit) == verifiers.both(trust, bundle_of(project, run)) == (0, 0)
    project("lineage", "gate", "HEAD~5..HEAD", "--require", "--allow", "unchecked", "--public-key", trust, code=0)
    project.verify()
    for command in ("keys export", "keys list", "status", "audit show", "replay latest", "audit query"):
        project(*command.split(), code=0)


@pytest.mark.slow
def test_a_copy_of_the_key_folder_signs_nothing_without_the_device(project, agent):
    enrol(project)
    project.run(step("a", "echo a > a"))
    public = {key["checkpoint_key"] for key in project.json("keys", "list")}
    key_files = [
        path for path in (project.base / "state").rglob("*.key") if path.name not in ("chain.key", "token.key")
    ]
    assert len(public) == 2 and len(key_files) == 5
    assert not any("PRIVATE" in path.read_text() for path in key_files)

    # The thief has every file, and puts a key of their own in the device's place.
    unplug(project)
    assert "has no key" in project("audit", "export", "latest", "-o", "forged", code=2).err
    own = json.loads(project("keys", "generate", "own", "--signer", add_ssh_key(project, "thief"), code=0).out)
    assert own["checkpoint_key"].split("+", 2)[2] not in str(public)
    stolen = next(project.key_dir.glob("*.1/checkpoint.key"))
    stolen.write_text(json.dumps(json.loads(stolen.read_text()) | json.loads(project.read("own"))))
    assert "does not unlock" in project("audit", "export", "latest", "-o", "forged", code=2).err
    assert not (project.root / "forged").exists()


@pytest.mark.slow
def test_a_run_whose_device_disappears_is_sealed_all_the_same(project, agent):
    trust, latch = enrol(project), project.latch("go")
    project.plan(step("a", latch.wait, "echo a > a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    unplug(project)
    latch.release()
    run = running.finish()
    assert (run.code, project.files()) == (0, {"a"})
    assert verifiers.both(trust, bundle_of(project, run)) == (0, 0)


@pytest.mark.slow
def test_a_crashed_run_is_untouched_without_the_device_and_resumes_with_one_signature(project, agent):
    trust = enrol(project)
    project.plan(step("a", "echo a > a"))
    project.crash("torn:land", "run", "plan.yaml")
    [day] = project.audit.glob("*.jsonl")
    left, agent.limit = day.read_bytes(), 0
    assert "refused to sign" in project("resume", "--headless", code=2).err
    assert day.read_bytes() == left
    agent.signatures, agent.limit = 0, None
    project("resume", "--headless", code=0)
    assert (agent.signatures, project.files(), len(project.records("log.recovered"))) == (1, {"a"}, 1)
    assert verifiers.both(trust, project.audit) == (0, 0)


@pytest.mark.slow
def test_a_first_run_that_is_refused_a_signature_spends_nothing_and_can_be_started_again(project, agent):
    trust = enrol(project)
    for granted in (1, 2, 4):
        repository = Project(project.base, f"repository-{granted}")
        repository.env = project.env
        agent.signatures, agent.limit = 0, granted
        assert "refused to sign" in repository.run(step("a", "echo a > a"), code=2).err
        assert not repository.decisions("start_run")
        agent.limit = None
        repository.run()
        assert verifiers.both(trust, repository.audit) == (0, 0)


@pytest.mark.slow
def test_a_command_that_waits_for_a_touch_does_not_hold_up_a_run(project, agent):
    enrol(project)
    latch = project.latch("go")
    project.plan(step("a", latch.wait, "echo a > a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    asked, touched = threading.Event(), threading.Event()
    agent.before_signing = lambda: (asked.set(), touched.wait())
    with project.popen("audit", "note", "meanwhile") as note:
        asked.wait()
        latch.release()
        code = running.finish().code
        touched.set()
    assert (code, note.returncode) == (0, 0)


@pytest.mark.slow
def test_two_first_runs_that_start_together_hand_over_once(project, agent):
    import_key(project, "ssh-agent:")
    project.plan(step("a", "echo $RANDOM$$ > a$RANDOM"))
    for running in [project.start("run", "plan.yaml") for _ in range(2)]:
        assert "rotated" not in running.finish().err
    assert (len(project.records("keys.rotated")), len(project.records("run.sealed"))) == (1, 2)


@pytest.mark.slow
def test_an_existing_log_moves_to_a_device_and_stays_with_it_through_rotations(project, agent):
    signed_by_files = bundle_of(project, project.run(step("a", "echo a > a")))
    (old_trust := project.base / "old.json").write_text(project("keys", "export", code=0).out)
    (device_trust := project.base / "new.json").write_text(project("keys", "generate", "k", "--signer=ssh-agent:").out)
    # An interrupted rotation has left private keys in the next generation's folder.
    shutil.copytree(project.key_dir, project.key_dir / f"{project.key_dir.name}.1")
    first, _, working = project.json("keys", "rotate", "--signer", "ssh-agent:")
    project("keys", "revoke", working["id"], code=0)
    project("keys", "revoke", first["id"], code=0)
    assert len(project.json("keys", "rotate", "--signer", "ssh-agent:")) == 5
    assert verifiers.both(old_trust, project.audit) == verifiers.both(device_trust, project.audit) == (0, 0)
    assert verifiers.both(device_trust, signed_by_files) == (1, 1)
    project("audit", "export", "latest", "-o", signed_again := project.base / "again.jsonl", code=0)
    assert verifiers.both(device_trust, signed_again) == (0, 0)
    listed = {each["checkpoint_key"] for each in earlier_log_trust()}
    assert listed == {key["checkpoint_key"] for key in project.json("keys", "list") if key["status"] != "revoked"}
    project("keys", "rotate", code=0)
    unplug(project)
    assert "the signer ssh-agent:SHA256:" in project("audit", "note", "after", code=2).err


@pytest.mark.slow
def test_a_new_log_does_not_begin_and_the_old_one_stays_while_the_device_is_absent(project, agent):
    enrol(project)
    project("audit", "hold", "case", "--reason", "notice", code=0)
    log_id = project.read(".sdd/log-id")
    unplug(project)
    assert "has no key" in project("init", "--new-log", code=2).err
    assert project.read(".sdd/log-id") == log_id
    assert "has no key" in project("doctor").out


@pytest.mark.slow
def test_no_sandbox_gets_the_agent(project, agent):
    enrol(project)
    peek = step("a", f'test -z "$SSH_AUTH_SOCK" && test ! -e {agent.server_address} && echo a > a')
    assert "--mount" in project.run(peek, flags=("--mount", agent.server_address), code=2).err
    project.run()
    assert project.files() == {"a"}


def test_the_machine_key_is_never_replaced_by_a_device(project, agent):
    trust = ensure_machine_key()
    with pytest.raises(UsageError, match="a key is never replaced"):
        ensure_machine_key("ssh-agent:")
    assert ensure_machine_key() == trust


def test_an_agent_that_cannot_sign_is_refused_by_name(project, agent):
    def refusal(address):
        error = project("keys", "generate", "key", "--signer", address, code=2).err
        assert not (project.root / "key").exists()
        return " ".join(error.split())

    assert "type is ecdsa-sha2-nistp256" in refusal(add_ssh_key(project, "other", "ecdsa"))
    assert "several keys" in refusal("ssh-agent:")
    assert "does not have this key" in refusal("ssh-agent:SHA256:abc")
    assert "path of a .pub file" in refusal("ssh-agent:README")
    assert "begins with ssh-agent:" in refusal("yubikey") + refusal("")
    project.env["SSH_AUTH_SOCK"] = str(project.base / "none")
    assert "no agent answers" in refusal("ssh-agent:")
    del project.env["SSH_AUTH_SOCK"]
    assert "SSH_AUTH_SOCK is not set" in refusal("ssh-agent:")
