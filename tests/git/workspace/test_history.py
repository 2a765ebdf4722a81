"""A sandbox's git is what CI would fetch, and holds nothing else of the user's repository."""

import pytest

from bernstein.engine.checks.scripts import text_behind
from bernstein.engine.checks.staged import needs_staged_change
from tests.support.project import gate, step

EVERY_OBJECT = "git cat-file --batch-all-objects --batch | tr -d '\\0' | grep -a secret; git for-each-ref"


def parses(listing):
    return gate(f"for f in $({listing} -- '*.py'); do python3 -m py_compile $f || exit 1; done")


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["bubblewrap", "worktree"])
def test_an_agent_sees_no_stash_other_branch_or_dropped_commit(project, sandbox):
    project.git("tag", "-am", "First", "v1")
    project.git("switch", "-qc", "private")
    project.commit({"branch": "secret of a branch"})
    project.git("tag", "private-tag")
    # This run leaves the branch's history in the cache, which the next must not use.
    project.run(step("first", EVERY_OBJECT, "touch first"), flags=("--sandbox", sandbox))
    assert "secret of a branch" in project.output("first")
    project.git("switch", "-q", "main")
    project.commit({"dropped": "secret of a dropped commit"})
    project.git("reset", "-q", "--hard", "HEAD~")
    project.write({"stashed": "secret of a stash"})
    project.git("stash", "push", "-qu", "stashed")
    project.git("gc", "-q")
    project.run(step("a", EVERY_OBJECT, "git fsck --no-dangling && touch a"), flags=("--sandbox", sandbox))
    lines = project.output("a").splitlines()
    assert [line.split()[-1] for line in lines] == [
        "refs/heads/main",
        "refs/heads/work",
        "refs/remotes/origin/HEAD",
        "refs/remotes/origin/main",
        "refs/tags/v1",
    ]


def test_a_check_has_the_tags_and_the_branches_that_ci_has(project):
    project.git("tag", "-am", "First", "v1.2")
    pushed = project.commit({"pushed": "x"})
    project.git("update-ref", "refs/remotes/origin/main", pushed)
    project.git("switch", "-qc", "feature")
    project.commit({"mine": "x"})
    project.configure(quality_gates=gate("git describe --tags && git diff --name-only origin/main...HEAD"))
    project.run(step("a", "touch a"))
    described, *changed = project.output("a", "check tests").split()
    assert (described.startswith("v1.2-3-g"), changed) == (True, ["a", "mine"])


@pytest.mark.slow
@pytest.mark.parametrize("listing", ["origin/main", "main...HEAD", "HEAD", "--cached"])
def test_a_check_that_lists_changed_files_sees_the_change(project, listing):
    project.configure(quality_gates=parses(f"git diff --name-only {listing}"))
    done = project.run(step("good", "echo pass > good.py"), step("bad", "echo '(' > bad.py"), code=1)
    assert done.statuses == {"good": "done", "bad": "failed"}


def test_a_check_that_could_see_only_half_of_what_it_asks_for_is_refused_before_the_run(project):
    project.commit({"ci/lint.sh": "git diff --cached --name-only\ngit diff --name-only origin/main...HEAD\n"})
    project.configure(quality_gates=gate("sh ci/lint.sh"))
    assert "two checks" in project.run(step("a", "touch a"), code=2).err
    project.configure(quality_gates=parses("git diff --name-only"))
    assert "unstaged" in project.run(code=2).err


@pytest.mark.parametrize(
    ("command", "staged"),
    [
        ("pre-commit run", True),
        ("npx lint-staged", True),
        ("npm run lint", True),
        ("python3 tools/lint.py", True),
        ("git diff-index --name-only HEAD --", True),
        ("pre-commit run --all-files", False),
        ("make generate && git diff --exit-code HEAD", False),
        ("git diff --name-only HEAD~1 HEAD", False),
        ("git diff --name-only origin/main HEAD", False),
        ("git ls-files --cached | xargs lint", False),
        ("pytest -q", False),
        ("make all", True),
        ("make test", False),
        ("make", False),
        ("git status --porcelain | cut -c4- | xargs lint", True),
        ('test -z "$(git status --porcelain)"', False),
    ],
)
def test_only_a_check_of_uncommitted_changes_is_shown_them_staged(command, staged):
    files = {
        "package.json": '{"scripts": {"lint": "biome check --staged"}}',
        "tools/lint.py": 'run(["git", "diff", "--cached", "--name-only"])',
    }
    files["Makefile"] = (
        "test:\n\tpytest\nall: test lint\nlint:\n\t@sh tools/lint.sh\nlog:\n\tgit diff origin/main...HEAD\n"
    )
    files["tools/lint.sh"] = "python3 tools/lint.py"
    assert needs_staged_change(text_behind(command, lambda name: files.get(name, ""))) == staged


def test_the_users_gc_during_a_check_costs_nothing(project):
    latch = project.latch("check")
    project.commit({"f": "".join(f"{n}\n" for n in range(20))})
    project.configure(quality_gates=gate(f"[ ! -e b ] || {latch.wait}") | {"parallel": 1})
    project.plan(step("a", "sed -i 1s/0/a/ f"), step("b", "echo b >> f; touch b"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    project.git("gc", "-q", "--prune=now")
    latch.release()
    done = running.finish()
    assert (done.code, [task["attempts"] for task in done.tasks.values()]) == (0, [1, 1])
    assert project.git("for-each-ref", "refs/bernstein/candidates") == ""
    project.git("fsck", "--no-dangling")


def test_an_unconfined_agents_git_cannot_climb_into_a_repository_of_the_users(project):
    project.git("init", "-q", str(project.base))
    project.write({"draft": "mine"})
    before = project.git("rev-parse", "HEAD")
    commit = "rm -rf .git; git add -A :/ && git -c user.name=a -c user.email=a@x.invalid commit -qm oops; touch a"
    project.run(step("a", commit), flags=("--sandbox", "worktree"))
    assert (project.git("rev-parse", "HEAD~"), project.files()) == (before, {"a"})
    assert project.git("-C", str(project.base), "for-each-ref") == ""
