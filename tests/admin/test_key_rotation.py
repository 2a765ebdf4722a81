import shutil

import pytest

from tests.support.forge import rewrite
from tests.support.project import step
from tests.support.verifiers import both


def export(project, name):
    (project.base / name).write_text(project("keys", "export", code=0).out)
    return project.base / name


def test_after_rotations_every_trust_file_verifies_the_whole_log_and_every_bundle(finished, tmp_path):
    first_key = (finished.key_dir / "chain.key").read_text()
    finished("audit", "export", "-o", tmp_path / "old", code=0)
    shutil.copytree(finished.audit, tmp_path / "before")
    finished("keys", "rotate", code=0)
    finished("keys", "rotate", code=0)
    finished.run(step("more", "touch more"))
    finished("audit", "export", "-o", tmp_path / "new", code=0)
    assert [key["status"] for key in finished.json("keys", "list")] == ["retired", "retired", "current"]
    assert len({key.read_text() for key in finished.key_dir.rglob("*.key")}) == 12
    assert (finished.key_dir / "chain.key").read_text() == first_key
    assert finished.json("audit", "verify", "--since", tmp_path / "before/checkpoint")["hmac_checked"]
    latest = export(finished, "latest.json")
    for trust in (finished.trust, latest):
        for evidence in (finished.audit, tmp_path / "old", tmp_path / "new"):
            assert both(trust, evidence) == (0, 0)
    stale = shutil.copytree(tmp_path / "before", tmp_path / "stale/.sdd/audit")
    assert both(latest, stale) == (1, 1)


def test_a_rotation_holds_only_at_its_own_place_in_its_own_history(finished):
    finished("keys", "rotate", code=0)
    rewrite(finished, lambda records: records[1].update(timestamp=records[0]["timestamp"]))
    assert (
        "record of the log's keys is not valid"
        in finished("audit", "verify", "--public-key", finished.trust, code=1).err
    )


def test_a_rotation_that_was_killed_before_its_checkpoint_is_finished_by_the_next_writer(finished):
    kept = {path: path.read_bytes() for path in (finished.audit / "checkpoint", *finished.key_dir.glob("*.checkpoint"))}
    finished("keys", "rotate", code=0)
    for path, data in kept.items():
        path.write_bytes(data)
    finished("audit", "verify", code=3)
    finished("audit", "note", "Going on", code=0)
    assert both(finished.trust, finished.audit) == (0, 0)


@pytest.mark.slow
def test_revoking_says_from_which_record_a_key_is_not_trusted(finished, tmp_path):
    good = finished.records()[1]["run_id"]
    finished("audit", "export", "-o", tmp_path / "old", code=0)
    leak = len(finished.records())
    doubtful = finished.run(step("more", "touch more")).summary["run_id"]
    [key] = finished.json("keys", "list")
    old, new = finished.json("keys", "revoke", key["id"], "--from", leak, "--reason", "laptop lost")
    assert (old["status"], old["revoked_from_seq"], new["status"]) == ("revoked", leak, "current")
    latest = export(finished, "latest.json")
    assert finished.json("audit", "verify", code=3)["revoked_records"] == [[leak, new["first_seq"]]]
    assert both(latest, finished.audit) == both(finished.trust, finished.audit) == (3, 3)
    finished("lineage", "verify", good, code=0)
    assert "revoked" in finished("lineage", "verify", doubtful, code=3).out
    # Whoever has the old key could have made this one.
    assert both(latest, tmp_path / "old") == (1, 1)
    finished("verify", tmp_path / "old", code=1)
    finished("verify", tmp_path / "old", "--public-key", finished.trust, "--public-key", latest, code=1)
    finished("audit", "seal", code=0)
    report = finished.json("lineage", "gate", "HEAD~3..HEAD", "--public-key", latest, code=3)
    assert [commit["verdict"] for commit in report["commits"]] == ["verified", "verified", "undecided"]


def test_trust_in_a_retired_key_does_not_pass_through_a_revoked_one(finished, tmp_path):
    finished("keys", "rotate", code=0)
    run = finished.run(step("more", "touch more")).summary["run_id"]
    finished("audit", "export", "-o", tmp_path / "by-the-stolen-key", code=0)
    finished("keys", "rotate", code=0)
    finished("audit", "export", "-o", tmp_path / "before-the-revocation", code=0)
    finished("keys", "revoke", finished.json("keys", "list")[1]["id"], "--from", 0, code=0)
    latest = export(finished, "latest.json")
    assert both(latest, tmp_path / "by-the-stolen-key") == (1, 1)
    assert both(latest, tmp_path / "before-the-revocation") == (3, 3)
    finished("replay", run, code=3)
    assert "revoked" in finished("lineage", "blame", "more", code=0).err + finished("lineage", "show", run, code=0).err


def test_a_rollback_to_before_a_rotation_is_caught_with_the_old_trust_file(finished, tmp_path):
    shutil.copytree(finished.audit, tmp_path / "before")
    finished("keys", "rotate", code=0)
    run = finished.run(step("more", "touch more")).summary["run_id"]
    shutil.rmtree(finished.audit)
    shutil.copytree(tmp_path / "before", finished.audit)
    public = ("audit", "verify", "--public-key", finished.trust)
    assert "rolled back" in finished(*public, code=1).err
    finished.git("update-ref", "-d", f"refs/bernstein/evidence/{run}")
    assert "say the log is longer" in finished(*public, code=0).out
    finished.git("config", "core.repositoryformatversion", "99")
    assert "commits were not searched" in finished(*public, code=3).out


@pytest.mark.slow
def test_every_verifier_says_when_the_commits_could_not_be_searched(finished):
    commands = (("audit", "verify"), ("lineage", "verify"), ("replay",), ("cards", "verify"))
    lost = finished.git("commit-tree", "-m", "Lost", "HEAD^{tree}").strip()
    finished.git("branch", "orphaned", finished.git("commit-tree", "-p", lost, "-m", "Kept", "HEAD^{tree}").strip())
    (finished.root / ".git/objects" / lost[:2] / lost[2:]).unlink()
    for command in commands:
        assert finished(*command, code=3).out.startswith("UNDECIDED: the commits were not searched")
    assert "not searched" in finished("lineage", "export", "--format", "csv", "-o", "-", code=3).err


def test_revoking_with_no_record_named_keeps_the_past_trusted(finished):
    assert "no key" in finished("keys", "revoke", "nonsense", code=2).err
    finished("keys", "revoke", finished.json("keys", "list")[0]["id"], code=0)
    assert both(export(finished, "latest.json"), finished.audit) == (0, 0)
    assert "has been revoked" in finished("audit", "verify", "--public-key", finished.trust, code=0).out


@pytest.mark.slow
def test_after_losing_the_keys_a_new_log_keeps_and_binds_the_old_evidence(finished):
    old_id, day = finished.key_dir.name, finished.day.read_bytes()
    shutil.rmtree(finished.key_dir)
    assert "init --new-log" in finished.run(step("more", "touch more"), code=2).err
    finished("init", "--new-log", code=0)
    finished.run()
    assert finished.json("audit", "verify")["earlier_logs"] == [old_id]
    kept = finished.audit / "earlier" / old_id / finished.day.name
    assert kept.read_bytes() == day
    for command in (("audit", "verify"), ("lineage", "verify", "latest")):
        finished(*command, "--log", old_id, "--public-key", finished.trust, code=0)
    kept.write_bytes(day[:-1])
    assert f"earlier/{old_id}" in finished("audit", "verify", code=1).err


def test_a_key_that_others_can_read_is_refused(finished):
    (finished.key_dir / "checkpoint.key").chmod(0o644)
    for command in (("audit", "note", "x"), ("run", "plan.yaml"), ("keys", "rotate")):
        assert "chmod 600" in finished(*command, code=2).err
