import base64
import hashlib
import os
import shutil

import pytest

from bernstein.crypto.note import Checkpoint
from bernstein.identity.trust import TrustedKeys
from bernstein.text.display import unescape_path
from tests.support.forge import first, rewrite
from tests.support.project import Project, step


def test_lineage_is_exact_for_every_kind_of_file_and_change(finished):
    rows = {row["path"]: row for row in finished.json("lineage", "show", "latest")}
    added = dict.fromkeys(["bin ary", "naïve", r"bad\xffname", r"new\x0aline", "link", "z"], "added")
    assert {path: row["change"] for path, row in rows.items()} == {
        **added,
        "tool": "modified",
        "README": "modified",
        "gone": "deleted",
    }
    assert (rows["tool"]["mode"], rows["gone"]["sha256"]) == ("100755", None)
    assert rows["link"]["sha256"] == hashlib.sha256(b"/nowhere").hexdigest()
    for path in set(rows) - {"gone", "link"}:
        assert (
            rows[path]["sha256"]
            == hashlib.sha256((finished.root / os.fsdecode(unescape_path(path))).read_bytes()).hexdigest()
        )
    assert {key: rows["z"]["inputs"][key] for key in ("base_commit", "upstream_tasks", "context_files")} == {
        "base_commit": rows["tool"]["commit"],
        "upstream_tasks": ["odd"],
        "context_files": [],
    }
    assert (rows["z"]["model"], rows["z"]["cost_usd"], rows["z"]["usage_source"]) == (None, None, "unknown")
    assert [row["path"] for row in finished.json("lineage", "show", "--all") if not row["landed"]] == ["bad"]
    report = finished.json("lineage", "verify", "latest", "--strict")
    assert (report["files"], report["commits"], report["snapshots"]) == (9, 2, 3)


def test_a_landed_commit_carries_a_checkpoint_that_covers_its_permit(finished):
    note = base64.b64decode(finished.git("log", "-1", "--format=%(trailers:key=Bernstein-Checkpoint,valueonly)"))
    checkpoint = Checkpoint.from_verified_note(note, TrustedKeys.read([finished.trust]).checkpoint_keys)
    # Other records may share the permit's write, and so its checkpoint.
    landed = finished.records("task.landed")[-1]
    permit = finished.records()[landed["details"]["permit"]]
    assert permit["seq"] < checkpoint.size <= landed["seq"]
    assert permit["details"]["action"]["tree"] == finished.git("rev-parse", "HEAD^{tree}")


def test_files_changed_since_are_listed_and_strict_makes_that_a_failure(finished):
    finished.commit({"z": "committed since"})
    finished.write({"naïve": "edited since", "gone": "back again"})
    assert finished.json("lineage", "verify", "latest")["changed_since"] == ["gone", "naïve", "z"]
    assert "naïve" in finished("lineage", "verify", "latest", "--strict", code=1).out


def test_a_plain_clone_with_the_audit_folder_verifies(finished, reviewer):
    shutil.copytree(finished.audit, reviewer.audit)
    report = reviewer.json("lineage", "verify", "latest", "--public-key", finished.trust)
    assert (report["absent_snapshots"], report["absent_commits"], report["rewritten"]) == (3, 0, {})


@pytest.mark.parametrize("message", ["with the trailers", "a new one"])
def test_after_a_squash_it_matches_by_content_and_says_so(finished, message):
    text = finished.git("log", "-2", "--format=* %B") if message == "with the trailers" else message
    finished.git("reset", "-q", "--soft", "HEAD~2")
    finished.git("commit", "-qm", text)
    forget_the_runs_commits(finished)
    done = finished("lineage", "verify", "latest", "--strict", code=0)
    assert f"{finished.git('rev-parse', 'HEAD')[:12]}: matched by content" in done.out
    assert "Not checked: 2 commits" in done.out
    finished.write({"z": "something else"})
    finished.git("commit", "-qa", "--amend", "--no-edit")
    assert " z " in finished("lineage", "verify", "latest", code=1).err


def test_after_a_rebase_it_matches_by_content_also_among_other_edits(project):
    project.commit({"list": "".join(f"{number}\n" for number in range(20))})
    project.git("branch", "upstream")
    project.run(step("a", "echo last >> list"), step("b", "touch b"))
    project.git("switch", "-q", "upstream")
    project.commit({"list": "first\n" + project.read("list")})
    project.git("rebase", "-q", "upstream", "main")
    assert sorted(project.json("lineage", "verify", "latest")["rewritten"].values()) == ["content", "merge"]


def test_a_commit_that_claims_the_run_may_hold_nothing_else(finished):
    finished.write({"smuggled": "x"})
    finished.git("add", "smuggled")
    finished.git("commit", "-q", "--amend", "--no-edit")
    assert "changes smuggled, which has no lineage record" in finished("lineage", "verify", "latest", code=1).err


def test_a_landed_commit_that_is_gone_with_its_content_fails(finished):
    finished.git("reset", "-q", "--hard", "HEAD~")
    forget_the_runs_commits(finished)
    assert "is not in this repository" in finished("lineage", "verify", "latest", code=1).err


def test_a_shallow_clone_is_told_to_fetch_and_is_not_called_bad_evidence(finished, tmp_path):
    clone = Project(tmp_path / "shallow", git_init=None)
    clone.git("clone", "-q", "--depth=1", finished.root.as_uri(), ".")
    shutil.copytree(finished.audit, clone.audit)
    for command in (("verify", "latest"), ("blame", "README")):
        assert "--unshallow" in clone("lineage", *command, "--public-key", finished.trust, code=2).err


def forget_the_runs_commits(project):
    for ref in project.git(
        "for-each-ref", "--format=%(refname)", "refs/bernstein/attempts", "refs/heads/bernstein"
    ).split():
        project.git("update-ref", "-d", ref)
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "-q", "--prune=now")


def test_a_run_that_the_log_does_not_hold_is_missing_evidence(finished):
    assert "holds no run" in finished("lineage", "verify", "20990101-000000-abcdef", code=1).err


def _landed(records):
    return first(records, "lineage.file", landed=True, path="z")


def _invent(records):
    real = _landed(records)
    records.insert(records.index(real), {**real, "seq": -1, "details": {**real["details"], "path": "invented"}})


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        (lambda records: records.remove(_landed(records)), "files is 1, but for what landed it is 0"),
        (_invent, "files is 1, but for what landed it is 2"),
        (lambda records: _landed(records)["details"].update(path="y"), "changes z, which has no lineage record"),
        (lambda records: _landed(records)["details"].update(sha256="0" * 64), "the record of z does not match"),
        (lambda records: _landed(records)["details"].update(cost_micro_usd=1), "the record of z does not match"),
        (lambda records: _landed(records)["details"].update(prompt_sha256="0" * 64), "the record of z does not match"),
    ],
)
def test_correctly_signed_records_must_also_agree_with_git_and_the_attempt(finished, edit, fault):
    finished.git("update-ref", "-d", f"refs/bernstein/evidence/{finished.records()[1]['run_id']}")
    rewrite(finished, edit, hide_commits=False)
    assert fault in finished("lineage", "verify", "latest", code=1).err
