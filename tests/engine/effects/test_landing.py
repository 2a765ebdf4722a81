"""The effects of landing, in this process and on real repositories."""

import contextlib
import hashlib
import os
import shutil
from functools import cache

import pytest

from bernstein.cli.main import bernstein
from bernstein.errors import BernsteinError
from bernstein.evidence.records import actions as act
from bernstein.evidence.records.commit_rules import CommitRules
from bernstein.git import merges
from bernstein.git.command import GitError
from bernstein.git.commits import Commit
from bernstein.git.committer import Committer
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.landing import refs
from bernstein.git.repository import Repository
from bernstein.git.workspace.untracked_files import UntrackedFiles
from bernstein.git.workspace.work_trees import WorkTrees
from tests.support.once import LINES, folder
from tests.support.permits import permit
from tests.support.project import Project, gate, step
from tests.support.refusals import refused

MAIN, RUN = "refs/heads/main", "refs/heads/run"


@cache
def forks():
    """`main` is at `base`, and each other commit is a child of that."""
    project = Project(folder(), git_init=("--initial-branch=main", "--template="))
    project.base_commit = project.commit({"f": LINES, "old/a": "a"})
    project.forks = {}
    changes = {"work": {"f": f"top\n{LINES}", "old/b": "b"}, "end": {"f": f"{LINES}end\n"}, "clash": {"f": "other"}}
    for name in (*changes, "move"):
        project.git("mv", "old", "new") if name == "move" else project.write(changes[name])
        project.git("add", ".")
        project.git("commit", "-qm", name)
        project.forks[name] = project.git("rev-parse", "HEAD")
        project.git("reset", "-q", "--hard", project.base_commit)
    project.repo = Repository.open(project.root)
    return project


@pytest.fixture
def at():
    return {"base": forks().base_commit, **forks().forks}


@pytest.fixture
def repo(tmp_path):
    shutil.copytree(forks().root, tmp_path / "repo")
    return Repository.open(tmp_path / "repo")


def test_a_runs_branch_is_opened_only_where_there_is_none(repo, at):
    resume = act.ResumeRun.model_construct(branch=RUN, tip=at["work"])
    start = act.StartRun.model_construct(branch=RUN, base=at["work"])
    for action in (resume, resume):
        refs.open_branch(permit(action, "operator"), repo)
        assert repo.resolve(RUN) == at["work"]
    for action in (start, resume.model_copy(update={"tip": at["end"]})):
        with pytest.raises(GitError):
            refs.open_branch(permit(action, "operator"), repo)


def test_a_landing_moves_the_branch_only_from_its_old_tip_and_never_under_a_checkout(repo, at):
    committer = Committer(UserConfig.read(repo), CommitRules())
    tree, _ = repo.tree_and_parents(at["work"])
    land = act.Land(task="t", attempt=1, ref=RUN, old_tip=at["base"], tree=tree)
    assert refs.find_landed_commit(repo, land) is None
    repo.git.raw("update-ref", RUN, at["base"])
    assert refs.find_landed_commit(repo, land) is None
    commit = refs.land(permit(land), committer, "Subject", "agent")
    assert (refs.find_landed_commit(repo, land), repo.tree_and_parents(RUN)) == (commit, (tree, [at["base"]]))
    with pytest.raises(GitError):
        refs.land(permit(land), committer, "Again", "agent")
    with refused("is checked out", BernsteinError):
        refs.land(permit(land.model_copy(update={"ref": MAIN})), committer, "Subject", "agent")


def promote(repo, at, ref=MAIN, expected="base"):
    return refs.promote(permit(act.Promote(ref=ref, expected=at[expected], commit=at["work"])), UserConfig.read(repo))


def test_promotion_keeps_edits_and_waits_only_for_a_lock(repo, at, monkeypatch):
    pauses, lock = [], repo.common_dir / "index.lock"
    monkeypatch.setattr(refs, "time", type("Clock", (), {"sleep": pauses.append}))
    (repo.root / "f").write_text("mine")
    refusal = promote(repo, at)
    assert (refusal.cause, "overwritten" in refusal.why, pauses) == ("checkout", True, [0])
    repo.git.raw("checkout", "f")
    lock.touch()
    assert ".lock" in promote(repo, at).why and len(pauses) == 5
    lock.unlink()
    repo.git.raw("config", "branch.main.mergeOptions", "--squash")
    (repo.root / "README").write_text("mine")
    assert (promote(repo, at), repo.resolve(MAIN)) == (None, at["work"])
    assert [(repo.root / name).read_text() for name in ("README", "old/b")] == ["mine", "b"]


def test_promotion_tells_a_moved_branch_from_a_rewritten_one_and_leaves_both(repo, at):
    assert promote(repo, at, "HEAD").cause == "checkout"
    assert promote(repo, at, RUN).cause == "rewritten"
    repo.git.raw("update-ref", RUN, at["end"])
    assert (promote(repo, at, RUN), promote(repo, at, RUN, "clash").cause) == (
        refs.TargetHasMoved(at["end"]),
        "rewritten",
    )
    assert repo.resolve(RUN) == at["end"]


def test_a_branch_that_is_not_checked_out_here_moves_unless_it_may_be_in_use(repo, at, tmp_path):
    repo.git.raw("update-ref", RUN, at["base"])
    for how in (("run",), ("--detach", "run")):
        repo.git.raw("worktree", "add", "-q", str(tmp_path / "other"), *how)
        assert "another checkout" in promote(repo, at, RUN).why
        repo.git.raw("worktree", "remove", str(tmp_path / "other"))
    assert (promote(repo, at, RUN), repo.resolve(RUN), repo.resolve(MAIN)) == (None, at["work"], at["base"])
    repo.git.raw("checkout", "-q", "--detach")
    assert (promote(repo, at, "HEAD"), repo.resolve("HEAD")) == (None, at["work"])


def test_a_merge_is_clean_only_if_it_is_what_git_would_give(repo, at, tmp_path):
    work_trees, parents = WorkTrees(repo, tmp_path, UntrackedFiles(repo.root, (), ()), bytes), [at["work"], at["end"]]
    for tree, clean in (
        (repo.git.text("merge-tree", "--write-tree", *parents), True),
        (f"{at['end']}^{{tree}}", False),
    ):
        commit = Commit(work_trees.commit(tree, parents, "Merge", "a"), tuple(parents), "")
        assert merges.is_clean_merge(repo, commit) is clean
    assert not merges.is_clean_merge(repo, Commit(at["work"], (at["base"],), ""))


def test_a_conflict_gives_no_tree_and_no_digest(at):
    repo = forks().repo
    assert merges.merged_tree(repo, at["work"], at["move"]) is None
    assert merges.merged_tree(repo, at["work"], at["move"], directory_renames=False)
    found = [merges.file_digest(repo, *(f"{at[name]}:f" for name in ("work", "base", n))) for n in ("end", "clash")]
    assert found == [hashlib.sha256(f"top\n{LINES}end\n".encode()).hexdigest(), None]


def test_a_shallow_clone_merges_as_a_whole_one_does(repo, at, tmp_path):
    for name in ("work", "end"):
        repo.git.raw("branch", name, at[name])
    Project(tmp_path, git_init=None).git(
        "clone", "-q", "--depth=2", "--no-single-branch", f"file://{repo.root}", "../clone"
    )
    shallow = Repository.open(tmp_path / "clone")
    assert merges.merged_tree(shallow, at["work"], at["end"]) == merges.merged_tree(repo, at["work"], at["end"])


def run_here(project, monkeypatch):
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.root)
    with contextlib.suppress(SystemExit):
        bernstein(["run", "plan.yaml", "--headless", "--sandbox", "worktree"])


@pytest.mark.slow
def test_a_run_in_this_process_merges_checks_lands_catches_up_and_seals(tmp_path, monkeypatch):
    project, real = Project(tmp_path), refs.promote
    project.configure(quality_gates=gate("true"))
    project.plan(step("a", "echo a > a"), step("b", "echo b > b"), step("clash", "echo c > a"))

    def after_a_commit(*arguments):
        if "mine" not in project.files():
            project.commit({"mine": "x"})
        return real(*arguments)

    monkeypatch.setattr(refs, "promote", after_a_commit)
    run_here(project, monkeypatch)
    assert (project.files(), project.git("log", "-1", "--format=%s")[:16]) == ({"a", "b", "mine"}, "Merge bernstein/")
    message = project.git("log", "-1", "HEAD^2")
    assert all(f"Bernstein-{words}\n" in message for words in ("Task: b", "Attempt: 1", "Agent: mine", "Checks: tests"))
    assert [(one["facts"]["files"], one["facts"]["lines"]) for one in project.decisions("land")] == [(1, 1)] * 2
    assert {tuple(one["details"]["paths"]) for one in project.records("candidate.conflicted")} == {("a",)}
    checks = {one["seq"]: one["details"]["action"].get("tree") for one in project.records("gate.decision")}
    ran = [
        checks[one["details"]["permit"]] for one in project.records("check.finished") if not one["details"]["same_as"]
    ]
    assert len(ran) == len(set(ran)) == 4
    assert [one["details"]["path"] for one in project.records("lineage.file") if one["details"]["landed"]] == ["a", "b"]
    header = project.git("show", f"refs/bernstein/evidence/{project.records()[-1]['run_id']}:bundle.jsonl").split("\n")[
        0
    ]
    assert '"text":false' in header


@pytest.mark.slow
def test_a_run_in_this_process_ends_a_slow_check_and_leaves_a_file_of_the_users(tmp_path, monkeypatch):
    project = Project(tmp_path)
    project.configure(quality_gates=gate("[ ! -e slow ] || sleep 15") | {"timeout_s": 3})
    signals = [{"type": "path_exists", "value": "a"}]
    project.plan(step("a", "echo a > a", completion_signals=signals), step("slow", "touch slow"))
    project.write({"a": "mine"})
    run_here(project, monkeypatch)
    assert [one["details"]["status"] for one in project.records("check.finished")] == [*["passed"] * 3, "timeout"]
    assert [one["details"]["cause"] for one in project.records("run.not_promoted")] == ["checkout"]
    assert (project.read("a"), project.files()) == ("mine", set())
