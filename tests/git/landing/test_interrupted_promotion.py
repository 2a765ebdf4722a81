"""A promotion can be interrupted anywhere and finished, and neither it nor our advice loses a file of the user's."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
from functools import cache

import pytest

from bernstein.errors import BernsteinError
from bernstein.evidence.records import actions as act
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.landing import refs
from bernstein.git.repository import Repository
from tests.support.once import folder
from tests.support.permits import permit
from tests.support.project import Project, step

BEFORE = {"edit": "old", "gone/file": "x", "folder/inner": "x", "file": "x"}
AFTER = {"edit": "new", "added/file": "y", "folder": "y", "file/inner": "y"}
WRITES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.symlink", "shutil.copyfile", "subprocess.Popen")


@cache
def prepared():
    project = Project(folder(), git_init=("--initial-branch=main", "--template="))
    project.old = project.commit(BEFORE)
    project.git("rm", "-rq", *BEFORE)
    project.new = project.commit(AFTER)
    project.git("reset", "-q", "--hard", project.old)
    project.write({"README": "staged"})
    project.git("add", "README")
    project.write({"README": "unstaged"})
    return project


def copy_of(tmp_path, name="repo"):
    project = Project(tmp_path, name, git_init=None)
    shutil.copytree(prepared().root, project.root, dirs_exist_ok=True)
    return project


def promoter(project):
    """Return a function that promotes, once."""
    allowed = permit(act.Promote(ref="refs/heads/main", expected=prepared().old, commit=prepared().new))
    config = UserConfig.read(Repository.open(project.root))
    return lambda: refs.promote(allowed, config)


def interrupted(project, moment, how):
    """Promote in a child that is killed at that write, or whose disk is full from then on. False if it never came."""
    promote = promoter(project)
    if not (child := os.fork()):
        count, code = itertools.count(), 1

        def interrupt(event, args):
            is_write = event in WRITES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))
            if is_write and next(count) >= moment:
                if how == "killed":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise OSError(errno.ENOSPC, "No space left on device")

        try:
            sys.addaudithook(interrupt)
            promote()
            code = 0
        finally:
            os._exit(code)
    return os.waitpid(child, 0)[1] != 0


def assert_promoted(project):
    assert {name: project.read(name) for name in AFTER} == AFTER
    assert project.git("status", "--porcelain", "--ignored") == "MM README"
    assert (project.git("rev-parse", "HEAD"), project.read("README")) == (prepared().new, "unstaged")
    left = [path.name for path in (project.root / ".git").rglob("*") if ".lock" in path.name or "bernst" in path.name]
    assert (left, (project.root / "gone").exists()) == ([], False)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("how", ["killed", "full"])
def test_after_an_interruption_at_any_write_it_is_finished_and_spares_later_edits(tmp_path, how):
    for moment in itertools.count():
        project = copy_of(tmp_path, f"at-{moment}")
        if not interrupted(project, moment, how):
            break
        if how == "killed":
            edited = Project(tmp_path, f"edited-{moment}", git_init=None)
            shutil.copytree(project.root, edited.root, symlinks=True, dirs_exist_ok=True)
            edited.write({"edit": "mine", "added/file": "mine"})
            promoter(edited)()
            assert [edited.read("edit"), edited.read("added/file")] == ["mine", "mine"]
            assert edited.git("status", "--porcelain", "--", "file", "folder", "gone") == ""
        assert promoter(project)() is None
        assert_promoted(project)
    assert moment > 30


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("command", [("add", "edit", "added"), ("checkout", "-q", "--", "edit"), ("clean", "-fdq")])
def test_it_is_finished_after_the_user_tidied_up_the_half_written_checkout(tmp_path, command):
    promote = promoter(project := copy_of(tmp_path))
    if not (child := os.fork()):
        try:
            sys.addaudithook(lambda event, args: event == "subprocess.Popen" and "--refresh" in args[1] and os._exit(0))
            promote()
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    (project.root / ".git/index.lock").unlink()
    project.git(*command)
    assert promoter(project)() is None
    assert_promoted(project)


@pytest.mark.parametrize("mine", ["added", "added/file/deep", "folder/other"])
def test_an_ignored_file_in_the_way_of_a_file_or_a_folder_is_spared(tmp_path, mine):
    project = copy_of(tmp_path)
    project.write({mine: "mine", ".git/info/exclude": "*"})
    assert mine in promoter(project)().why
    assert (project.read(mine), project.git("status", "--porcelain")) == ("mine", "MM README")


@pytest.mark.parametrize("how", ["--assume-unchanged", "--skip-worktree", "staged"])
def test_an_edit_that_git_status_hides_or_that_is_only_staged_is_spared(tmp_path, how):
    project = copy_of(tmp_path)
    project.write({"edit": "mine"})
    project.git(*(["add"] if how == "staged" else ["update-index", how]), "edit")
    assert "edit" in promoter(project)().why
    assert (project.read("edit"), project.read("file")) == ("mine", "x")


def test_a_sparse_checkout_stays_sparse(tmp_path):
    project = copy_of(tmp_path)
    project.git("sparse-checkout", "set", "--skip-checks", "file")
    assert promoter(project)() is None
    assert (project.read("file/inner"), (project.root / "added").exists()) == ("y", False)
    assert project.git("status", "--porcelain") == "MM README"


def test_a_locked_branch_or_a_failing_filter_leaves_the_checkout_as_it_was(tmp_path, monkeypatch):
    project = copy_of(tmp_path)
    monkeypatch.setattr(refs, "time", type("Clock", (), {"sleep": bool}))
    project.write({".git/refs/heads/main.lock": ""})
    assert "main.lock" in promoter(project)().why
    (project.root / ".git/refs/heads/main.lock").unlink()
    project.write({".git/info/attributes": "edit filter=broken"})
    project.git("config", "filter.broken.smudge", "false")
    with pytest.raises(BernsteinError, match="filter"):
        promoter(project)()
    assert project.git("status", "--porcelain") == "MM README"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["read-tree -m", "update-index -q", "update-ref --no-deref -m bernstein --stdin"])
def test_resume_finishes_after_git_was_killed_with_its_locks_left(project, command):
    once, real = project.base / "killed", shutil.which("git", path=os.defpath)
    locks = ": > .git/HEAD.lock; : > .git/refs/heads/main.lock" if "update-ref" in command else ":"
    kill = f"[ -e {once} ] || {{ : > {once}; {locks}; kill -9 $$; }}"
    project.program("git", f'#!/bin/sh\ncase "$*" in *"{command}"*) {kill} ;; esac\nexec {real} "$@"\n')
    assert project.run(step("a", "echo a > a; echo b > README"), code=None).summary["status"] == "paused"
    project("resume", code=0)
    assert (project.read("a"), project.git("status", "--porcelain", "--untracked-files=no")) == ("a\n", "")
    project.verify()


@pytest.mark.parametrize("diverged", [False, True])
def test_the_advised_command_spares_an_ignored_file_and_then_takes_the_work(project, diverged):
    project.commit({".gitignore": "a\n"})
    project.write({"a": "mine"})
    latch = project.latch("agent")
    project.plan(step("a", latch.wait, "echo theirs > a; echo > .gitignore"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    if diverged:
        project.commit({"user": "x"})
    latch.release()
    advice = running.finish().summary["notes"][-1].partition("To take the work: ")[2]
    env = project.env | {f"GIT_{who}_{what}": "u" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}

    def follow():
        return subprocess.run(["sh", "-c", advice], cwd=project.root, env=env, capture_output=True).returncode

    assert (follow() != 0, project.read("a")) == (True, "mine")
    (project.root / "a").rename(project.root / "kept")
    assert (follow(), project.read("a"), project.git("branch", "--show-current")) == (0, "theirs\n", "main")
