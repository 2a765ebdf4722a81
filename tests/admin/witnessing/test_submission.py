"""What is sent to a witness, and what happens when a witness or a folder misbehaves."""

import subprocess
import threading

import pytest

from bernstein.identity.machine_key import ensure_machine_key
from tests.support.devices import counting_agent
from tests.support.project import Project, step
from tests.support.witnesses import Cosigner, enrol, write_policy

SUBMIT = ("audit", "witness", "submit")


@pytest.fixture
def witness(project, start_witness):
    """A witness that knows the project's log. Its `policy` has no other."""
    started = start_witness("one.example")
    enrol(project, started)
    started.policy = write_policy(project.base / "policy", 1, started)
    return started


def test_a_reply_that_was_lost_is_made_good_from_the_size_that_the_witness_holds(project, witness):
    honest = witness.answer
    witness.answer = lambda body: (honest(body)[0], b"")
    project(*SUBMIT, *witness.policy, code=1)
    witness.answer = honest
    assert "A quorum has cosigned" in project(*SUBMIT, *witness.policy, code=0).out
    assert [body.split(b"\n")[0] for body in witness.requests] == [b"old 0", b"old 0", b"old 2"]
    assert len(project.decisions("contact")) == 3
    assert "Not checked: 1 cosigned checkpoint" in project("audit", "verify", code=0).out


@pytest.mark.slow
def test_no_false_answer_is_stored_and_each_is_explained(project, witness):
    def note(body):
        return body.partition(b"\n\n")[2]

    sign = witness.cosigner.cosign
    answers = [
        ("does not match the checkpoint", lambda body: (200, sign(b"other\n\n"))),
        ("no cosignature by the key", lambda body: (200, Cosigner(witness.name, "fake").cosign(note(body)))),
        ("no cosignature by the key", lambda body: (200, b"\n" + sign(note(body) + b"\n"))),
        ("no usable time", lambda body: (200, sign(note(body), 0))),
        ("is no cosignature", lambda body: (200, b"<html>\xff")),
        ("larger than the limit", lambda body: (200, b"x" * 2**17)),
        ("could not read the request", lambda body: (400, b"\x1b[2Jno")),
        ("409 without a size", lambda body: (409, b"conflict")),
        ("has cosigned another tree", lambda body: (409, b"1\n")),
        ("another size each time", lambda body: (409, b"%d\n" % (int(body.split()[1]) + 1))),
        ("Redirects are not followed", lambda body: (307, b"")),
        ("answered 418", lambda body: (418, b"")),
    ]
    for cause, witness.answer in answers:
        printed = project(*SUBMIT, *witness.policy, code=1).out
        assert cause in printed and "\x1b" not in printed
    assert project.records("log.cosigned") == []
    assert "no quorum" in project("audit", "verify", *witness.policy, code=1).err


@pytest.mark.slow
def test_a_silent_witness_delays_nobody_for_long_and_completes_the_quorum_later(project, witness, start_witness):
    silent, released = start_witness("two.example"), threading.Event()
    enrol(project, silent)
    honest, silent.answer = silent.answer, lambda body: (released.wait(), (500, b""))[1]
    policy = write_policy(project.base / "both", 2, witness, silent)
    run_id = project.run(step("a", "touch a")).summary["run_id"]
    project.patch("import bernstein.net.witness as w; w.TIMEOUT_S = 1")
    assert "two.example: it gave no answer within 1 s" in project(*SUBMIT, *policy, code=1).out
    released.set()
    assert [record["details"]["worked"] for record in project.records("effect.finished")[-3:]] == [True, False, True]
    files = (project.base / "run.jsonl", "--cosignatures", project.base / "cosignatures")
    project("audit", "export", "-o", *files, code=0)
    assert "only one.example did" in project("verify", *files, *policy, code=1).err

    silent.answer = honest
    assert project.json(*SUBMIT, *policy)["runs"] == [run_id]
    project("audit", "export", "-o", *files, code=0)
    assert files[2].read_text().count("c2sp.org/tlog-proof@v1") == 2
    project("verify", *files, *policy, code=0)


def test_airgap_sends_nothing_unless_the_witness_is_named(project, witness):
    host = witness.url.split("/")[2]
    assert f"--allow-network {host}" in project(*SUBMIT, *witness.policy, "--profile", "airgap", code=1).out
    assert witness.requests == []
    project(*SUBMIT, *witness.policy, "--profile", "airgap", "--allow-network", host, code=0)


@pytest.mark.slow
def test_commands_at_the_same_time_never_look_like_a_rollback(project, witness):
    commands = [project.popen(*SUBMIT, *witness.policy, stdout=subprocess.DEVNULL) for _ in range(4)]
    assert [command.wait() for command in commands] == [0] * 4
    project("audit", "verify", *witness.policy, code=0)


@pytest.mark.slow
def test_a_folder_that_was_altered_on_its_way_is_neither_sent_nor_stored(project, witness):
    stick = project.base / "stick"
    folder = stick / project.json("audit", "witness", "request", stick, *witness.policy)["folder"]
    request = folder / "from-0.request"
    true_request = request.read_bytes()
    for altered in (b"a secret", true_request.replace(b"\n", b"\r\n"), true_request.replace(b"\n2\n", b"\n3\n")):
        request.write_bytes(altered)
        assert "from-0.request" in project("audit", "witness", "relay", stick, *witness.policy, code=1).out
    assert witness.requests == []

    # A checkpoint that is truly this log's, but that it never offered.
    note = (project.audit / "checkpoint").read_bytes()
    unasked = stick / f"{folder.name[:32]}-{int(note.split()[1])}"
    folder.rename(unasked)
    (unasked / request.name).write_bytes(b"old 0\n\n" + note)
    project("audit", "witness", "relay", stick, *witness.policy, code=0)
    assert "made no such request" in project("audit", "witness", "import", stick, *witness.policy, code=1).err
    assert project.records("log.cosigned") == []

    # The witness now holds a size that the next folder has no proof from.
    again = project.base / "again"
    project("audit", "witness", "request", again, *witness.policy, code=0)
    remedy = project("audit", "witness", "relay", again, *witness.policy, code=1).out.split()[-2:]
    project("audit", "witness", "request", again, *witness.policy, *remedy, code=0)
    project("audit", "witness", "relay", again, *witness.policy, code=0)
    project("audit", "witness", "import", again, *witness.policy, code=0)


@pytest.mark.slow
def test_the_keys_holder_can_store_neither_another_historys_cosignature_nor_a_false_one(project, witness):
    forge = """
import bernstein.admin.witnessing.submission as submission
from bernstein.crypto.note import Checkpoint
real = submission.keep_in_log
def keep(gate, history, note, cosignatures):
    true = Checkpoint.from_unverified_note(note)
    return real(gate, history, {}, {})
submission.keep_in_log = keep
"""
    false_line = "[c._replace(line=c.line[:-12] + b'AAAAAAAAA==\\n') for c in cosignatures]"
    project.patch(forge.format("note", false_line))
    project(*SUBMIT, *witness.policy)
    assert "does not match the checkpoint" in project("audit", "verify", *witness.policy, code=1).err
    other_root = "Checkpoint(true.origin, true.size, bytes(32)).sign(gate.writer.keys.checkpoint)"
    project.patch(forge.format(other_root, "cosignatures"))
    project(*SUBMIT, *witness.policy)
    assert "cover a different history" in project("audit", "verify", code=1).err


@pytest.mark.slow
def test_wrong_use_is_refused_with_a_remedy_and_makes_no_log(project, witness):
    fresh = Project(project.base / "fresh")
    assert "--witnesses FILE" in project(*SUBMIT, code=2).err
    assert "there is no log" in fresh(*SUBMIT, *witness.policy, code=2).err
    assert "holds no requests" in fresh("audit", "witness", "relay", ".", *witness.policy, code=2).err
    assert not (fresh.root / ".sdd").exists()
    assert "inside the evidence" in project("audit", "witness", "request", project.audit, *witness.policy, code=2).err
    assert "cannot be written" in project("audit", "witness", "request", "README", *witness.policy, code=2).err
    assert "go together" in project("verify", "run.jsonl", *witness.policy, code=2).err

    project(*SUBMIT, *witness.policy, code=0)
    with witness.policy[1].open("a") as policy:
        policy.write(f"log {fresh.json('audit', 'witness', 'enrol')['vkey']}\n")
    assert "name no key of the log" in project("audit", "verify", *witness.policy, code=1).err


@pytest.mark.slow
def test_a_log_whose_key_is_in_a_device_is_enrolled_once_before_its_first_run(project, start_witness, monkeypatch):
    witness = start_witness("one.example")
    policy = write_policy(project.base / "policy", 1, witness)
    with counting_agent(project):
        for name in ("XDG_STATE_HOME", "SSH_AUTH_SOCK"):
            monkeypatch.setenv(name, project.env[name])
        monkeypatch.delenv("BERNSTEIN_KEY_DIR", raising=False)
        ensure_machine_key("ssh-agent:")
        enrol(project, witness)
        run_id = project.run(step("a", "touch a")).summary["run_id"]
        assert project.json(*SUBMIT, *policy)["runs"] == [run_id]
    project("audit", "verify", *policy, code=0)
