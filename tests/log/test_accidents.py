"""What happens to a checkout by accident loses no evidence, and forks no log."""

import asyncio
import json
import os
import shutil

import pytest

from bernstein.engine.control import socket as control
from tests.support.api import Api
from tests.support.frozen import FrozenProject
from tests.support.project import Project, step

RESTORED = "Restored what .sdd/ lacked of the log"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def clean(project):
    project.git("clean", "-xffdq")


def run(project, name, code=0):
    return project.run(step(name, f"touch {name}"), code=code)


def log_id(project):
    return project.read(".sdd/log-id").strip()


def checkouts(project):
    return project.base / "state/bernstein/checkouts"


def beside(project, name):
    """Another folder on the same machine, which the test fills."""
    other = Project(project.base, name, git_init=None)
    other.root.rmdir()
    return other


def put_back(backup, folder):
    shutil.rmtree(folder)
    shutil.copytree(backup, folder)


def test_after_git_clean_the_log_its_blobs_and_a_hold_come_back_and_the_next_run_goes_on(project):
    first = run(project, "a").summary["run_id"]
    project("audit", "hold", "case-1", "--reason", "notice", code=0)
    before = contents(project.audit)
    clean(project)
    assert not (project.root / ".sdd").exists()
    status = project("status", code=0)
    assert (first in status.out, status.err.count("\n"), RESTORED in status.err) == (True, 1, True)
    assert (contents(project.audit), project.git("status", "--porcelain")) == (before, "")
    clean(project)
    assert run(project, "b").err.count(RESTORED) == 1
    verified = project("audit", "verify", code=0)
    assert ("case-1" in verified.out, verified.err) == (True, "")
    project("lineage", "verify", first, code=0)


def test_a_log_that_was_set_aside_comes_back_too(project):
    run(project, "a")
    old = log_id(project)
    clean(project)
    project("init", "--new-log", code=0)
    before = contents(project.audit)
    clean(project)
    project("audit", "verify", "--log", old, code=0)
    assert contents(project.audit) == before
    assert [path.name for path in checkouts(project).glob("*/logs/*")] == [log_id(project)]


def test_a_reviewer_with_a_public_key_judges_what_is_there_and_writes_nothing(project):
    run(project, "a")
    (trust := project.base / "trust.json").write_text(project("keys", "export", code=0).out)
    next(project.audit.glob("*.jsonl")).unlink()
    copy = beside(project, "copy")
    shutil.copytree(project.root, copy.root)
    before = [contents(folder) for folder in (project.root, copy.root, project.base / "state")]
    project("audit", "verify", "--public-key", trust, code=1)
    copy("audit", "verify", "--public-key", trust, code=1)
    copy("audit", "verify", code=1)
    assert [contents(folder) for folder in (project.root, copy.root, project.base / "state")] == before


def test_a_run_goes_on_through_git_clean_and_can_still_be_reached(project):
    latch = project.latch("latch")
    project.plan(step("a", "touch early", latch.wait, "touch late"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    assert not list(project.root.rglob("early"))
    clean(project)
    assert "still going" in project("resume", "--headless", code=2).err
    clean(project)
    latch.release()
    done = running.finish()
    assert (done.code, project.files()) == (0, {"early", "late"}), done.text
    project.verify()


@pytest.mark.slow
def test_a_server_goes_on_through_git_clean(project):
    project.configure()
    project.commit({"bernstein.yaml": project.read("bernstein.yaml")})
    api = Api(project, "serve")
    first = api.ended(api.post("echo > a"))["id"]
    clean(project)
    assert (api.ended(api.post("echo > b"))["status"], api.get(f"/tasks/{first}")["status"]) == ("done", "done")
    api.stop()
    project.verify()


def test_a_run_is_stopped_and_resumed_after_git_clean(project):
    latch = project.latch("latch")
    project.plan(step("a", f"[ -e {latch.path.parent}/again ] || {latch.wait}", "touch a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    clean(project)
    project("stop", "--force", code=0)
    running.finish()
    latch.abandon()
    (latch.path.parent / "again").touch()
    clean(project)
    assert project("resume", "--headless", code=0).statuses == {"a": "done"}
    project.verify()


def test_work_trees_that_the_first_release_left_in_the_checkout_are_resumed(project):
    project.plan(step("a", "touch a"))
    project.crash("after:attempt.exited", "run", "plan.yaml")
    next(checkouts(project).glob("*/runs")).rename(project.root / ".sdd/runtime/runs")
    for folder in (checkouts(project), project.root / ".git/bernstein"):
        shutil.rmtree(folder)
    assert (project("resume", "--headless", code=0).tasks["a"]["attempts"], project.files()) == (1, {"a"})
    clean(project)
    project.verify()


def test_a_run_whose_work_trees_were_lost_is_finished_by_another_attempt(project):
    project.configure(max_retries=1)
    project.plan(step("a", "touch a"))
    project.crash("after:attempt.exited", "run", "plan.yaml")
    shutil.rmtree(next(checkouts(project).glob("*/runs")))
    assert project("resume", "--headless", code=0).statuses == {"a": "done"}


def test_an_engine_is_reached_on_a_system_with_no_proc_however_long_its_folders_path(tmp_path, monkeypatch):
    (folder := tmp_path / ("long" * 40)).mkdir()
    is_dir = os.path.isdir
    monkeypatch.setattr(os.path, "isdir", lambda path: path != "/proc/self/fd" and is_dir(path))

    async def obey(request):
        return request.command

    async def ask():
        async with control.serve_control_socket(folder, obey):
            return await asyncio.to_thread(control.send_to_engine, folder, control.ControlRequest(command="drain"))

    assert asyncio.run(ask()) == "drain"


def test_no_sandbox_sees_the_second_copy_or_the_keys(project):
    project.run(step("a", f"ls {project.base}/state/bernstein > seen || echo nothing > seen"))
    assert project.read("seen") == "nothing\n"
    assert "keys" in project.run(flags=("--mount", checkouts(project)), code=2).err


@pytest.mark.slow
def test_an_older_backup_of_the_log_and_the_keys_is_completed_from_the_second_copy(project):
    run(project, "a")
    saved = {folder: project.base / f"backup-{folder.name}" for folder in (project.root / ".sdd", project.key_dir)}
    for folder, backup in saved.items():
        shutil.copytree(folder, backup)
    second = run(project, "b").summary["run_id"]
    for folder, backup in saved.items():
        put_back(backup, folder)
    assert RESTORED in run(project, "c").err
    project.verify()
    project("lineage", "verify", second, code=0)


@pytest.mark.slow
@pytest.mark.parametrize("rotated", [False, True])
def test_an_older_backup_of_everything_is_refused_before_any_work_and_a_new_log_keeps_it(project, rotated):
    run(project, "a")
    saved = {
        folder: project.base / f"backup-{folder.name}" for folder in (project.root / ".sdd", project.base / "state")
    }
    for folder, backup in saved.items():
        shutil.copytree(folder, backup)
    if rotated:
        project("keys", "rotate", code=0)
    run(project, "b")
    for folder, backup in saved.items():
        put_back(backup, folder)
    before, old = contents(project.audit), log_id(project)
    assert "would fork it" in run(project, "c", code=2).err
    for command in (
        ("doctor",),
        ("audit", "note", "text"),
        ("audit", "hold", "case"),
        ("backlog", "add", "Title"),
        ("audit", "backup", project.base / "shared"),
        ("keys", "rotate"),
    ):
        assert "would fork it" in project(*command, code=2).text
    assert (contents(project.audit), project.files()) == (before, {"a", "b"})
    project("init", "--new-log", code=0)
    run(project, "c")
    project.verify()
    assert contents(project.audit / "earlier" / old) == before


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["the copy", "the state folder", "the copy and the marker"])
def test_no_new_log_begins_silently_when_both_copies_are_lost(project, lost):
    run(project, "a")
    old = log_id(project)
    shutil.rmtree(project.base / "state" if lost == "the state folder" else checkouts(project))
    if "marker" in lost:
        shutil.rmtree(project.root / ".git/bernstein")
    clean(project)
    refused = run(project, "b", code=None)
    assert (refused.code != 0, old in refused.err, "--new-log" in refused.err) == (True, True, True)
    assert old in project("doctor", code=2).text
    project("init", "--new-log", code=0)
    run(project, "b")
    assert log_id(project) != old


def test_clones_and_linked_work_trees_begin_their_own_logs(project):
    run(project, "a")
    clone, linked, teammate = beside(project, "clone"), beside(project, "linked"), beside(project, "teammate")
    teammate.env["XDG_STATE_HOME"] = str(project.base / "their-state")
    project.git("worktree", "add", "-q", str(linked.root))
    for other in (clone, teammate):
        project.git("clone", "-q", ".", str(other.root))
        other.git("fetch", "-q", "origin", "refs/bernstein/*:refs/bernstein/*")
    original = log_id(project)
    clean(project)
    for other in (clone, linked, teammate):
        assert RESTORED not in other("init", code=0).err
    project("audit", "verify", code=0)
    assert (log_id(project), len({log_id(one) for one in (project, clone, linked, teammate)})) == (original, 4)


def test_a_repository_that_is_cloned_again_in_its_place_gets_its_log_back(project):
    first = run(project, "a").summary["run_id"]
    project.git("clone", "-q", "--bare", ".", str(project.base / "origin"))
    shutil.rmtree(project.root)
    project.root.mkdir()
    project.git("clone", "-q", str(project.base / "origin"), ".")
    assert RESTORED in run(project, "b").err
    assert json.loads(project("status", first, "--json", code=0).out)["run_id"] == first


def test_a_new_clone_in_the_same_place_keeps_its_hold_after_a_squash_and_another_project_does_not_get_it(project):
    run(project, "a")
    project("audit", "hold", "case-7", code=0)
    project.git("commit", "-q", "--amend", "-m", "Squashed")
    project.git("clone", "-q", "--bare", "--single-branch", "--no-local", ".", str(project.base / "origin"))
    shutil.rmtree(project.root)
    project.root.mkdir()
    project.git("clone", "-q", str(project.base / "origin"), ".")
    assert RESTORED in project("audit", "note", "again", code=0).err
    assert list(project.json("audit", "retention")["holds"]) == ["case-7"]
    shutil.rmtree(project.root)
    project.root.mkdir()
    project.git("init", "-q")
    project.commit({"another": "project"})
    assert RESTORED not in project("audit", "note", "first", code=0).err


def test_a_log_of_the_first_release_survives_a_clean_once_any_command_has_read_it(tmp_path):
    project = FrozenProject(tmp_path, "operator")
    before = project.json("audit", "verify", code=None)
    clean(project)
    assert project.json("audit", "verify", code=None) == before
    assert before["records"] and before["status"] != "failed"


def test_keys_that_are_lost_during_a_run_are_named_and_the_run_resumes_once_they_are_back(project):
    latch = project.latch("latch")
    project.plan(step("a", latch.wait, "touch a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    keys = project.key_dir
    keys.rename(project.base / "backup")
    latch.release()
    for said in (running.finish().err, project("resume", code=2).err, project("status", code=3).err):
        assert (str(keys) in said, "Restore this log's keys" in said, ".sdd/audit" in said) == (True, True, False), said
    (project.base / "backup").rename(keys)
    assert project("resume", "--headless", code=0).statuses == {"a": "done"}
    project.verify()
