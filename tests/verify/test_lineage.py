import base64
import hashlib
import os
import shutil

import pytest

from bernstein.crypto.note import Checkpoint
from bernstein.identity.trust import Trust
from bernstein.model.text import unescape_path
from tests.support.forge import first, rewrite
from tests.support.project import Project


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
    assert rows["z"]["inputs"] == {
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
    checkpoint = Checkpoint.verified(note, Trust.read([finished.trust]).checkpoint_keys)
    assert finished.records()[checkpoint.size - 1]["details"]["action"]["tree"] == finished.git(
        "rev-parse", "HEAD^{tree}"
    )


def test_files_changed_since_are_listed_and_strict_makes_that_a_failure(finished):
    finished.commit({"z": "committed since"})
    finished.write({"naïve": "edited since", "gone": "back again"})
    assert finished.json("lineage", "verify", "latest")["changed_since"] == ["gone", "naïve", "z"]
    assert "naïve" in finished("lineage", "verify", "latest", "--strict", code=1).out


def test_a_clone_with_the_audit_folder_verifies_until_a_commit_is_gone(finished, tmp_path):
    reviewer = Project(tmp_path / "reviewer", git_init=None)
    reviewer.git("clone", "-q", "--no-local", "--single-branch", str(finished.root), ".")
    shutil.copytree(finished.audit, reviewer.audit)
    verify = ("lineage", "verify", "latest", "--public-key", finished.trust)
    assert reviewer.json(*verify)["absent_snapshots"] == 3
    reviewer.git("commit", "-q", "--amend", "-m", "Reworded")
    reviewer.git("remote", "remove", "origin")
    reviewer.git("reflog", "expire", "--expire=now", "--all")
    reviewer.git("gc", "-q", "--prune=now")
    assert "is not in this repository" in reviewer(*verify, code=1).err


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
        (lambda records: records.remove(_landed(records)), "changes z, which has no lineage record"),
        (_invent, "the record of invented does not match"),
        (lambda records: _landed(records)["details"].update(sha256="0" * 64), "the record of z does not match"),
        (lambda records: _landed(records)["details"].update(cost_micro_usd=1), "the record of z does not match"),
        (lambda records: _landed(records)["details"].update(prompt_sha256="0" * 64), "the record of z does not match"),
    ],
)
def test_correctly_signed_records_must_also_agree_with_git_and_the_attempt(finished, edit, fault):
    rewrite(finished, edit)
    assert fault in finished("lineage", "verify", "latest", code=1).err
