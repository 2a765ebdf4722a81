"""Sandboxes show submodules as the user's git would check them out, and no change inside one is dropped silently."""

import shutil

import pytest

from tests.support.git_features import (
    LOCAL_CLONES,
    SANDBOXES,
    add_submodule,
    another_repository,
    clone_of,
    sandbox_flags,
    status,
)
from tests.support.project import gate, step

LOOK = (
    "cat vendor/lib/value vendor/lib/deep/value; git status --porcelain; git -C vendor/lib describe --tags; "
    "git -C vendor/lib log --format=%H; git -C vendor/lib/deep log --format=%H; git ls-files --recurse-submodules"
)


@pytest.fixture
def library(project):
    """The project's submodule `vendor/lib`, which has a submodule of its own."""
    library = another_repository(project, "library", {"value": "one\n", ".gitignore": "*.o\n"})
    add_submodule(library, another_repository(project, "deep", {"value": "nested\n"}), "deep")
    library.git("tag", "v1")
    add_submodule(project, library, "vendor/lib")
    return library


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_agents_and_checks_see_nested_submodules_as_the_users_shell_does(project, library, sandbox):
    expected = project.git("-c", f"alias.look=!{LOOK}", "look")
    shutil.rmtree(library.root)
    project.configure(
        quality_gates=gate("git submodule update --init --recursive && grep nested vendor/lib/deep/value")
    )
    work = step("a", f"seen=$({LOOK})", 'echo "$seen" > seen', "echo built > vendor/lib/out.o")
    project.run(work, flags=sandbox_flags(project, sandbox))
    assert project.read("seen").strip() == expected
    assert project.files() == {".gitmodules", "vendor/lib", "seen"}
    assert status(project) == ""
    assert "These folders are submodules: vendor/lib." in project.output("a", "prompt")
    project.verify()


@pytest.mark.slow
def test_a_submodule_is_at_its_recorded_commit_and_shows_none_of_the_users_private_work(project, library):
    project.write({"vendor/lib/value": "private commit\n"})
    project.git("-C", "vendor/lib", "commit", "-qam", "Private")
    project.write({"vendor/lib/value": "private edit\n"})
    project.run(step("a", "cp vendor/lib/value seen", "git -C vendor/lib cat-file --batch-all-objects --batch > all"))
    assert project.read("seen") == "one\n"
    assert b"private" not in (project.root / "all").read_bytes()
    assert project.read("vendor/lib/value") == "private edit\n"


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["bubblewrap", "container"])
def test_a_change_to_a_submodule_fails_its_attempt_by_name(project, library, sandbox):
    edits = {
        "edit": ("echo two > vendor/lib/value", "vendor/lib/value was changed"),
        "nested": ("echo x > vendor/lib/deep/new", "vendor/lib/deep/new was changed"),
        "delete": ("rm vendor/lib/value", "vendor/lib/value was changed"),
        "older": ("git -C vendor/lib checkout -q HEAD~1", "vendor/lib is a submodule"),
        "link": ("rm -r vendor; ln -s /usr vendor", "the submodule vendor/lib was added, moved or removed"),
        "add": ("git -c protocol.file.allow=always submodule add $PWD/vendor/lib/deep new", "the submodule new was"),
    }
    steps = [step(name, script, f"echo x > {name}.txt") for name, (script, _) in edits.items()]
    done = project.run(*steps, flags=sandbox_flags(project, sandbox), code=1)
    for name, (_, reason) in edits.items():
        assert reason in done.tasks[name]["reason"], name
    assert project.files() == {".gitmodules", "vendor/lib"}


@pytest.mark.slow
def test_a_submodule_that_is_not_initialised_stays_empty_and_is_named(project, library):
    clone = clone_of(project, "clone")
    done = clone.run(
        step("look", "ls -A vendor/lib > seen"),
        step("fill", "echo x > vendor/lib/value"),
        step("remove", "git rm -q vendor/lib"),
        code=1,
    )
    assert "not initialised, so agents and checks see them empty: vendor/lib" in done.text
    assert "vendor/lib (empty here)" in clone.output("look", "prompt")
    assert done.statuses == {"look": "done", "fill": "failed", "remove": "failed"}
    assert "vendor/lib/value was changed" in done.tasks["fill"]["reason"]
    assert "the submodule vendor/lib was added, moved or removed" in done.tasks["remove"]["reason"]
    assert clone.git("show", f"bernstein/{done.summary['run_id']}:seen") == ""
    assert "see them empty: vendor/lib" in clone("doctor").text


def test_a_commit_that_the_submodule_lacks_is_refused_before_any_spend(project, library):
    project.git("update-index", "--cacheinfo", f"160000,{library.commit({'value': 'two'})},vendor/lib")
    project.git("commit", "-qm", "As after a pull")
    refusal = project.run(step("a", "true"), code=2).text
    assert "vendor/lib lacks the commit" in refusal
    assert "git submodule update --init --recursive" in refusal
    assert "vendor/lib lacks the commit" in project("doctor", code=2).text


@pytest.mark.slow
def test_a_change_to_gitmodules_waits_for_approval(project, library):
    done = project.run(step("a", "git config -f .gitmodules submodule.vendor/lib.url ../other"), code=3)
    assert ".gitmodules" in done.text
    assert str(library.root) in project.read(".gitmodules")


@pytest.mark.slow
def test_a_resumed_run_is_checked_against_the_submodule_that_the_user_has_moved_to(project, library):
    project.configure(quality_gates=gate("cat vendor/lib/value"))
    project.plan(step("a", "echo x > new"))
    project.crash("before:promote", "run", "plan.yaml")
    moved = library.commit({"value": "two\n"})
    project.git("update-index", "--cacheinfo", f"160000,{moved},vendor/lib")
    project.git("commit", "-qm", "As after a pull")
    assert "vendor/lib lacks the commit" in project("resume", "--headless", code=1).text
    project.git(*LOCAL_CLONES, "submodule", "update", "-q")
    project("resume", "--headless", code=0)
    last_output = project.records("check.finished")[-1]["details"]["output"]
    assert [path.read_text() for path in project.audit.rglob(f"*{last_output[2:]}")] == ["two\n"]
    assert (project.read("new"), status(project)) == ("x\n", "")
    project.verify()


@pytest.mark.slow
def test_a_container_that_gets_only_recent_history_gets_that_of_each_submodule(project, library):
    project.patch("from bernstein.git.workspace import packs; packs.MAX_WHOLE_BYTES = 0; packs.MAX_COMMITS = 1")
    look = "git status --porcelain; git -C vendor/lib/deep log -p --format= -- value"
    project.run(step("a", look, "echo x > new"), flags=sandbox_flags(project, "container"))
    assert project.output("a").startswith("diff --git a/value b/value")
    assert project.output("a").endswith("+nested\n")


@pytest.mark.slow
def test_dependencies_that_are_installed_inside_a_submodule_are_shown(project, library):
    project.write({"vendor/lib/node_modules/left/index.js": "installed\n"})
    project.run(step("a", "cp vendor/lib/node_modules/left/index.js seen"))
    assert project.read("seen") == "installed\n"


@pytest.mark.slow
def test_a_run_can_be_started_inside_a_submodule(project, library):
    project.root /= "vendor/lib"
    project.run(step("a", "cat deep/value >> value"))
    assert (project.read("value"), status(project)) == ("one\nnested\n", "")
