import base64
import json

import pytest

from tests.support.forge import first, rewrite
from tests.support.project import Project, step
from tests.support.verifiers import AUDIT, both


def contents(bundle):
    lines = [json.loads(line) for line in bundle.read_bytes().splitlines()]
    return bundle.read_bytes() + b"".join(base64.b64decode(line["blob"]) for line in lines if "blob" in line)


@pytest.mark.slow
def test_a_bundle_is_one_whole_run_that_verifies_anywhere_and_discloses_no_other(finished, tmp_path):
    finished("audit", "note", "a private remark")
    finished.configure(agents={"mine": {"command": ["bash", "agent.sh"], "env": {"KEY": "private-output"}}})
    middle = finished.run(step("middle", "echo private-output; touch middle")).summary["run_id"]
    last = finished.run(step("other", "touch other")).summary["run_id"]
    plain, full = tmp_path / "plain", tmp_path / "full"
    finished("audit", "export", middle, "-o", plain, code=0)
    finished("audit", "export", middle, "-o", full, "--with-text", code=0)
    assert (b"private-output" in contents(plain), b"private-output" in contents(full)) == (False, True)
    assert not any(
        text.encode() in contents(full) for text in (last, finished.records()[1]["run_id"], "remark", "Task odd")
    )
    stranger = Project(tmp_path / "stranger", git_init=None)
    stranger("verify", plain, code=3)
    report = stranger.json("verify", plain, "--public-key", finished.trust)
    assert (report["run_id"], [file["path"] for file in report["files"]]) == (middle, ["middle"])
    assert report["records"] == sum(record["run_id"] == middle for record in finished.records())
    assert both(finished.trust, plain) == both(finished.trust, full) == (0, 0)
    assert finished.git("show", f"refs/bernstein/evidence/{middle}:bundle.jsonl") == plain.read_text().strip()
    assert f"the checkpoint in {plain}" in finished.json("audit", "verify", "--since", plain)["witnesses"]


def test_a_run_that_is_going_verifies_but_cannot_be_exported_erased_or_have_its_keys_rotated(project):
    latch = project.latch("a")
    project.plan(step("a", latch.wait, "touch a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    project("audit", "note", "Meanwhile", code=0)
    assert "not sealed" in project("audit", "verify", code=0).out
    assert "not sealed" in project("audit", "export", "-o", "bundle", code=3).err
    assert "run-needs-it" in project("audit", "erase", "--task", "a", code=2).err
    assert "keys-in-use" in project("keys", "rotate", code=2).err
    assert "not sealed" in project("replay", code=3).out
    latch.release()
    assert running.finish().code == 0
    project.verify()


def test_seal_puts_a_missing_bundle_back(finished):
    run = finished.records()[1]["run_id"]
    kept = finished.git("rev-parse", f"refs/bernstein/evidence/{run}^{{tree}}")
    finished.git("update-ref", "-d", f"refs/bernstein/evidence/{run}")
    assert finished.json("audit", "seal") == {"bundles_kept": [run]}
    assert finished.git("rev-parse", f"refs/bernstein/evidence/{run}^{{tree}}") == kept
    finished("audit", "verify", code=0)


def gate(clone, trust, *flags, span="HEAD~3..HEAD", code=0):
    report = clone.json("lineage", "gate", span, "--public-key", trust, *flags, code=code)
    return [(commit["verdict"], commit["matched"] or commit["reason"]) for commit in report["commits"]]


def test_the_gate_judges_commits_by_the_bundles_that_travel_in_git(finished, reviewer):
    assert "git fetch" in gate(reviewer, finished.trust, code=1)[1][1]
    reviewer.git("fetch", "-q", "origin", "refs/bernstein/evidence/*:refs/bernstein/evidence/*")
    assert gate(reviewer, finished.trust) == [("none", "it is not from a run"), *[("verified", "exact")] * 2]
    assert gate(reviewer, finished.trust, "--require", code=1)[0][0] == "failed"
    gate(reviewer, finished.trust, "--require", span="HEAD~2..HEAD")
    reviewer("lineage", "gate", "HEAD~2..HEAD", code=3)
    assert "fetch-depth" in reviewer("lineage", "gate", "nowhere..HEAD", code=2).err

    reviewer.git("switch", "-q", "--detach", "HEAD~2")
    reviewer.git("merge", "-q", "--no-ff", "main")
    assert gate(reviewer, finished.trust, "--require", span="HEAD^..HEAD")[-1][0] == "none"
    reviewer.write({"tool": "slipped into the merge"})
    reviewer.git("commit", "-qa", "--amend", "--no-edit")
    assert gate(reviewer, finished.trust, "--require", span="HEAD^..HEAD", code=1)[-1][0] == "failed"
    revert = reviewer.git("commit-tree", "main~2^{tree}", "-p", "main", "-p", "main~2", "-m", "A merge that reverts")
    assert gate(reviewer, finished.trust, "--require", span=f"main..{revert}", code=1)[-1][0] == "failed"


def test_the_gate_refuses_a_change_that_was_moved_or_replayed_over_a_later_fix(project):
    block = "begin\nx\ny\nend\n\n\n\n"
    base = project.commit({"code": f"a\n{block}b\n{block}"})
    project.run(step("a", "sed -i '3a skip' code"))
    (project.base / "trust").write_text(project("keys", "export").out)
    message, result = project.git("log", "-1", "--format=%B"), project.read("code")
    fixed = project.commit({"code": result.replace("skip", "fixed")})
    for parent, text in ((fixed, result), (base, f"a\n{block}b\n" + block.replace("x\n", "x\nskip\n"))):
        project.git("switch", "-q", "--detach", parent)
        project.write({"code": text})
        project.git("commit", "-qam", message)
        assert "the change to code is not" in gate(project, project.base / "trust", span="HEAD~..HEAD", code=1)[0][1]
        assert {line["task"] for line in project.json("lineage", "blame", "code")} == {None}


@pytest.mark.parametrize(
    ("edit", "verdict", "why"),
    [
        (lambda p: None, "verified", "content"),
        (lambda p: p.write({"z": "other"}), "failed", "z is not what its lineage record says"),
        (lambda p: p.write({"tool": "other"}), "failed", "tool is not what"),
        (lambda p: p.write({"agent.sh": "other"}), "failed", "changes agent.sh, which has no lineage record"),
        (lambda p: (p.root / "z").unlink(), "failed", "z is not what"),
    ],
)
def test_the_gate_passes_a_squash_only_if_it_holds_exactly_the_claimed_work(finished, edit, verdict, why):
    message = finished.git("log", "-2")
    finished.git("reset", "-q", "--soft", "HEAD~2")
    edit(finished)
    finished.git("commit", "-qam", message)
    [judged] = gate(finished, finished.trust, span="HEAD~..HEAD", code=int(verdict == "failed"))
    assert (judged[0], why in judged[1]) == (verdict, True)


def test_the_gate_refuses_another_signers_bundle(finished):
    assert "no trusted key" in gate(finished, AUDIT / "examples/format-1/trust.json", code=1)[1][1]


def test_replay_derives_every_decision_again(finished):
    assert finished.json("replay", "latest")["decisions"] == len(finished.records("gate.decision"))


def _decision(records, kind):
    return next(r for r in records if r["details"].get("action", {}).get("kind") == kind)["details"]


@pytest.mark.parametrize(
    ("edit", "what"),
    [
        (lambda records: _decision(records, "spawn")["action"].update(timeout_s=1), "action"),
        (lambda records: _decision(records, "land")["facts"].update(files=0), "facts"),
        (lambda records: _decision(records, "spawn")["facts"].update(card_verified=False), "verdict"),
        (lambda records: first(records, "gate.decision")["details"].update(rules=["invented"]), "verdict"),
    ],
)
def test_replay_shows_the_first_decision_that_comes_out_otherwise(finished, edit, what):
    rewrite(finished, edit)
    difference = finished.json("replay", "latest", code=1)["difference"]
    assert (difference["what"], difference["recorded"] != difference["derived"]) == (what, True)
