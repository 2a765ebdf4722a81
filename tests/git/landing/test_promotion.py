"""The user's own work survives whatever the run does."""

import pytest

from tests.support.project import Project, gate, step


def while_the_agent_waits(project, act, script="echo theirs > a"):
    latch = project.latch("agent")
    project.plan(step("a", latch.wait, script))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    act()
    latch.release()
    return running.finish()


def test_staged_unstaged_and_untracked_edits_survive(project):
    project.commit({"staged": "0", "unstaged": "0"})
    project.write({"staged": "1"})
    project.git("add", "staged")
    project.write({"staged": "2", "unstaged": "3", "untracked": "4"})
    done = project.run(step("a", "cat staged unstaged > a; ls untracked && exit 1; true"))
    assert "agents start from the last commit" in done.err
    assert [project.read(name) for name in ("a", "staged", "unstaged", "untracked")] == ["00", "2", "3", "4"]
    assert project.git("show", ":staged") == "1"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["untracked", "ignored", "edited"])
def test_a_file_of_the_users_is_never_overwritten(project, how):
    project.commit({"a": "old"} if how == "edited" else {".gitignore": "a\n" * (how == "ignored")})
    project.write({"a": "mine"})
    done = project.run(step("a", "echo theirs > a; echo > .gitignore"), code=3)
    assert (done.summary["status"], project.read("a")) == ("unpromoted", "mine")
    assert project.git("show", f"{done.summary['branch']}:a") == "theirs"
    assert done.summary["branch"] in done.summary["notes"][-1]
    project.verify()


def test_commits_made_during_the_run_are_merged_and_checked_again(project):
    project.configure(quality_gates=gate("ls"))
    done = while_the_agent_waits(project, lambda: project.commit({"user": "x"}))
    assert (done.code, project.files()) == (0, {"a", "user"})
    last_check = project.decisions("check")[-1]["action"]
    assert (last_check["purpose"], last_check["commit"]) == ("promotion", project.git("rev-parse", "HEAD"))
    project("replay", code=0)
    project("lineage", "gate", "HEAD^..HEAD", "--require", code=0)
    project.verify()


@pytest.mark.slow
@pytest.mark.parametrize(("files", "why"), [({"user": "x"}, "failed with exit code 1"), ({"a": "mine"}, "conflict")])
def test_a_merge_that_fails_or_conflicts_is_not_promoted(project, files, why):
    project.configure(quality_gates=gate("! ls a user"))
    done = while_the_agent_waits(project, lambda: project.commit(files))
    assert (done.code, project.git("log", "-1", "--format=%s")) == (3, "By the user")
    assert why in done.summary["notes"][0]


def test_a_commit_that_the_user_dropped_is_not_brought_back(project):
    project.commit({"regret": "x"})
    done = while_the_agent_waits(project, lambda: project.git("reset", "-q", "--hard", "HEAD~"))
    assert (done.code, project.files()) == (3, set())


def test_the_work_goes_to_the_branch_that_the_run_began_on(project):
    done = while_the_agent_waits(project, lambda: project.git("switch", "-q", "-c", "elsewhere"))
    assert (done.code, project.files("main"), project.files("elsewhere")) == (0, {"a"}, set())


def test_the_users_git_configuration_runs_nothing_and_hangs_nothing(project):
    evidence = project.base / "hook-ran"
    for hook in ("pre-commit", "post-merge", "post-checkout", "reference-transaction"):
        project.write({f".git/hooks/{hook}": f"#!/bin/sh\ntouch {evidence}\nexit 1\n"})
        (project.root / ".git/hooks" / hook).chmod(0o755)
    for name, value in {"commit.gpgsign": "true", "merge.ff": "false", "branch.main.mergeOptions": "--squash"}.items():
        project.git("config", name, value)
    project.configure(commit={"sign": False})
    project.run(step("a", "touch a"))
    assert (project.files(), evidence.exists()) == ({"a"}, False)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["trunk", "detached", "sha256", "linked", "shallow", "borrowed", "ahead"])
def test_repositories_of_every_kind_work_from_a_subfolder(tmp_path, kind):
    options = ("--initial-branch=trunk", *["--object-format=sha256"] * (kind == "sha256"))
    project = Project(tmp_path, "my répo", options)
    project.commit({"sub/file": "x"})
    other = tmp_path / "other"
    match kind:
        case "detached":
            project.git("switch", "-q", "--detach")
        case "linked":
            project.git("worktree", "add", "-q", str(other))
        case "shallow":
            project.git("clone", "-q", "--depth=1", project.root.as_uri(), str(other))
        case "ahead":
            project.git("clone", "-q", ".", str(other))
            project.root = other
            project.git("switch", "-qc", "feature", "--track", "origin/trunk")
            project.commit({"README": "ahead of origin"})
        case "borrowed":
            project.git("clone", "-q", "--shared", ".", str(other))
    project.root = other if other.exists() else project.root
    project.plan(step("a", "git log --oneline > a && git diff --quiet"), step("b", "touch b"))
    project("run", "../plan.yaml", cwd=project.root / "sub", code=0)
    assert project.files() == {"a", "b", "sub/file"}
    assert "By the user" in project.read("a")
    project.verify()
