"""`audit backup` and `audit restore` through the real command, mostly with a folder as the sink."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from bernstein.crypto.canonical import sha256
from tests.admin.sinks.test_versions import CREDENTIALS
from tests.support.buckets import Bucket
from tests.support.frozen import FrozenProject
from tests.support.machines import contents, new_machine
from tests.support.project import step
from tests.support.rules import forbid
from tests.support.verifiers import both

PRIVATE = b"account-4417"


@pytest.fixture
def sink(tmp_path):
    (tmp_path / "sink").mkdir()
    return tmp_path / "sink"


@pytest.fixture
def worked(project):
    project.run(step("a", f"echo {PRIVATE.decode()}; touch a"))
    return project


def restore(machine, sink, *flags, code=0):
    done = machine("audit", "restore", sink, "--public-key", machine.trust, *flags, code=code)
    assert (machine.root / ".sdd").exists() == (code == 0)
    return done.text


def holds(folder, text):
    return [name for name, data in contents(folder).items() if text in data]


@pytest.mark.slow
def test_a_lost_machine_gets_its_whole_log_back_and_goes_on_with_its_keys(project, sink):
    project.audit.mkdir(parents=True)
    (project.audit / "2020-01-01.jsonl").write_text('{"event": "of the original"}\n')
    project.run(step("old", "touch old"))
    now, project.command = project.command, [sys.executable, "-P", Path(__file__).parents[2] / "support/past.py", "200"]
    project("init", "--new-log", code=0)
    project.command = now
    project.run(step("a", "touch a"))
    assert project.json("audit", "archive")["days"]
    project("keys", "rotate", code=0)
    project("audit", "hold", "case-7", code=0)
    project("audit", "backup", sink, "--with-text", code=0)
    for key in (project.base / "state").rglob("*.key"):
        assert not holds(sink, max(key.read_bytes().split(b"\n"), key=len))

    machine = new_machine(project, keys=True)
    said = machine("audit", "restore", sink, code=0).out
    assert "The legal hold case-7 is in force" in said and "you can go on with it" in said
    assert contents(machine.audit) == contents(project.audit)
    assert {name.split("/")[0] for name in contents(machine.audit)} >= {"archive", "earlier", "blobs"}
    assert machine.git("status", "--porcelain") == ""
    machine.run(step("b", "touch b"))
    machine.verify()
    assert machine.json("audit", "retention")["holds"] == {"case-7": "no reason given"}


@pytest.mark.slow
def test_by_default_no_text_leaves_and_the_restored_log_says_what_it_lacks(worked, sink):
    worked("audit", "sink", "add", sink, code=0)
    worked("audit", "backup", code=0)
    assert not holds(sink, PRIVATE)
    worked("audit", "verify", "--against", sink, code=0)
    machine = new_machine(worked, keys=True)
    assert "made without text" in restore(machine, sink)
    assert "that a restored backup did not hold" in machine("audit", "verify", code=0).out
    assert machine.json("audit", "verify")["withheld"] > 0 == worked.json("audit", "verify")["withheld"]
    assert "did not hold" in machine("lineage", "verify", "latest", code=0).out
    # Anyone could have deleted the text and written the list, so a reviewer gets no VERIFIED.
    assert both(machine.trust, machine.audit) == (3, 3)
    for command in (("audit", "verify"), ("lineage", "verify"), ("compliance", "report", "--framework=soc2", "--json")):
        assert "nobody signed" in machine(*command, "--public-key", machine.trust, code=3).out
    assert machine.output("a", "prompt") == "[erased]"

    machine.run(step("b", "echo later; touch b"))
    machine("audit", "backup", sink, "--with-text", code=0)
    restore(third := new_machine(machine, "third"), sink)
    assert holds(third.audit, b"echo later")
    # The list of withheld text excuses nothing that came after the backup without text.
    prompt = machine.decisions("spawn")[-1]["action"]["prompt"]
    (third.audit / "blobs" / prompt).unlink()
    with (third.audit / "blobs/withheld").open("a") as listed:
        listed.write(f"{prompt}\n")
    assert both(third.trust, third.audit) == (1, 1)


def test_without_the_keys_a_new_log_begins_and_keeps_the_legal_holds(worked, sink):
    worked("audit", "hold", "case-7", "--reason", "a notice", code=0)
    worked("audit", "backup", sink, "--with-text", code=0)
    machine = new_machine(worked)
    assert "--public-key" in machine("audit", "restore", sink, code=3).err
    assert "init --new-log" in restore(machine, sink)
    machine("audit", "verify", "--public-key", machine.trust, code=0)
    machine("init", "--new-log", code=0)
    assert machine.json("audit", "retention")["holds"] == {"case-7": "a notice"}
    machine("audit", "verify", "--log", worked.key_dir.name, "--public-key", machine.trust, code=0)


def test_text_that_is_missing_under_a_legal_hold_is_never_verified(worked, sink):
    worked("audit", "hold", "case-7", code=0)
    worked("audit", "backup", sink, code=0)
    restore(machine := new_machine(worked, keys=True), sink)
    assert "under a legal hold" in machine("audit", "verify", code=3).out


def test_a_second_backup_sends_only_what_is_new(worked, sink):
    [first] = worked.json("audit", "backup", sink, "--with-text")
    before = contents(sink)
    worked("audit", "note", "one more", code=0)
    [second] = worked.json("audit", "backup", sink, "--with-text")
    new = [data for name, data in contents(sink).items() if name not in before and "/segments/" in name]
    assert b"".join(new).count(b"\n") == second["records"] - first["records"] == 3
    assert before.items() <= contents(sink).items()


@pytest.mark.slow
@pytest.mark.parametrize("knows", ["the sink", "commit", "beside the keys"])
def test_a_backup_that_is_known_to_be_old_is_refused_and_the_loss_is_named(worked, sink, knows):
    worked("audit", "hold", "case-7", code=0)
    [backup] = worked.json("audit", "backup", sink)
    if knows == "commit":
        worked.run(step("b", "touch b"))
    else:
        worked(*(("audit", "sink", "add", sink) if knows == "the sink" else ("audit", "note", "later")), code=0)
    machine = new_machine(worked, keys=knows == "beside the keys")
    refusal = restore(machine, sink, code=1)
    assert f"It lacks records {backup['records']} to " in refusal and knows in refusal
    assert (worked.git("rev-parse", "--short=12", "HEAD") in refusal) == (knows == "commit")
    assert "Lost: records" in restore(machine, sink, "--accept-loss")
    assert machine.key_dir.name != worked.key_dir.name
    assert list(machine.json("audit", "retention")["holds"]) == ["case-7"]
    machine.run(step("c", "touch c"))
    machine.verify()


def test_a_log_that_is_there_is_never_touched(worked, sink):
    worked("audit", "backup", sink, code=0)
    worked("audit", "note", "later", code=0)
    before = contents(worked.audit)
    assert "never replaces or shortens" in worked("audit", "restore", sink, "--accept-loss", code=2).err
    assert contents(worked.audit) == before
    shutil.rmtree(worked.root / ".sdd")
    assert "never replaces or shortens" in worked("audit", "restore", sink, "--accept-loss", code=2).err
    assert contents(worked.audit) == before


@pytest.mark.slow
def test_a_damaged_or_forged_backup_puts_nothing_in_place(worked, sink, tmp_path):
    worked("audit", "backup", sink, "--with-text", code=0)
    machine, whole = new_machine(worked), tmp_path / "whole"
    shutil.copytree(sink, whole)
    folder = sink / worked.key_dir.name

    def put(prefix, data):
        (folder / f"{prefix}{sha256(data)}").write_bytes(data)
        return sha256(data)

    def with_files(change):
        manifest = json.loads(max(folder.glob("backups/*")).read_bytes())
        change(manifest["files"])
        put(f"backups/{10**9:016}-", json.dumps(manifest).encode())

    def forge(files):
        [segments] = files.values()
        segments[0][0] = put("segments/", (folder / "segments" / segments[0][0]).read_bytes().replace(b"Task", b"Lies"))
        segments[0][0] = put("segments/", (folder / "segments" / segments[0][0]).read_bytes().replace(b"mine", b"ours"))

    faults = {
        "was altered": lambda: with_files(forge),
        "is malformed": lambda: with_files(lambda files: files.update({"../../outside.jsonl": []})),
        "does not name": lambda: with_files(lambda files: files.update({f"earlier/{'0' * 32}/checkpoint": []})),
        "no erasure of it is logged": lambda: shutil.rmtree(folder / "artifacts"),
        "it lacks segments/": lambda: shutil.rmtree(folder / "segments"),
        "holds no backup": lambda: shutil.rmtree(folder / "backups"),
    }
    for said, damage in faults.items():
        damage()
        assert said in restore(machine, sink, code=1)
        shutil.rmtree(sink)
        shutil.copytree(whole, sink)
    restore(machine, sink)


def test_a_backup_takes_a_permit_and_needs_a_log_that_verifies(worked, sink):
    worked.write({"team.cedar": forbid("no-text", "upload", "when { context.with_text }")})
    worked.configure(policies=["team.cedar"])
    assert "no-text" in worked("audit", "backup", sink, "--with-text", code=2).err
    (worked.audit / "blobs" / worked.decisions("spawn")[0]["action"]["prompt"]).write_text("altered")
    assert "was altered" in worked("audit", "backup", sink, code=1).err
    assert not contents(sink)


def test_erasure_reaches_a_backup_and_no_older_backup_brings_the_text_back(worked, sink):
    worked("audit", "backup", sink, "--with-text", code=0)
    before = contents(sink)
    assert worked.json("audit", "erase", "--task", "a")["sinks"] == [str(sink)]
    assert not holds(sink, PRIVATE)
    restore(machine := new_machine(worked), sink)
    assert not holds(machine.audit, PRIVATE)
    assert both(machine.trust, machine.audit) == (0, 0)

    for name in contents(sink).keys() - before.keys():
        if "/erasures/" not in name:
            (sink / name).unlink()
    for name in before.keys() - contents(sink).keys():
        (sink / name).write_bytes(before[name])
    assert "had been erased since" in restore(new_machine(worked, "third"), sink, "--accept-loss", code=1)


def test_a_sink_that_is_away_is_named_and_the_next_backup_finishes_the_erasure(worked, sink, tmp_path):
    worked("audit", "backup", sink, "--with-text", code=0)
    sink.rename(tmp_path / "away")
    assert f"The text in {sink}: No such file" in worked("audit", "erase", "--task", "a", code=0).out
    (tmp_path / "away").rename(sink)
    worked("audit", "backup", sink, code=0)
    assert not holds(sink, PRIVATE)


@pytest.mark.slow
@pytest.mark.parametrize("service", ["s3", "r2", "gcs"])
def test_a_locked_bucket_is_named_and_restoring_leaves_the_erased_text_there(worked, service):
    worked.env |= CREDENTIALS
    with Bucket() as bucket:
        url, bucket.locked = bucket.url(service), True
        worked("audit", "backup", url, "--with-text", code=0)
        assert "refused to delete" in worked("audit", "erase", "--task", "a", code=0).out
        restore(machine := new_machine(worked), url)
        assert not holds(machine.audit, PRIVATE) and any(PRIVATE in data for data in bucket.objects.values())
        bucket.locked = False
        assert worked.json("audit", "erase", "--task", "a")["sinks"]
        assert not any(PRIVATE in data for data in bucket.objects.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["agents", "operator", "served"])
@pytest.mark.parametrize("flags", [(), ("--with-text",)])
def test_a_log_of_the_first_release_is_backed_up_restored_and_reported_on(tmp_path, sink, name, flags):
    project = FrozenProject(tmp_path / "old", name)
    project("audit", "backup", sink, *flags, code=0)
    machine = new_machine(project, keys=True)
    restore(machine, sink)
    assert machine.records() == project.records()
    verified = project("audit", "verify").code
    held = name == "operator" and not flags  # This log is under a legal hold, where no text may be missing.
    if held:
        assert "under a legal hold" in machine("audit", "verify", code=3).out
    else:
        assert machine("audit", "verify").code == verified != 1
    report = ("compliance", "report", "latest", "--framework", "soc2", "--json")
    machine.git("fetch", "-q", "origin", "refs/bernstein/*:refs/bernstein/*")
    for command in (("status",), ("logs", "--prompts"), ("replay",), report):
        done = machine(*command)
        assert done.code == (3 if held and command == report else project(*command).code), done.text
