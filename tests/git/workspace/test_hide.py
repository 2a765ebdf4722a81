"""The setting `hide` keeps paths from agents in every form, while checks see them and they land unchanged."""

import json
import os

import pytest

from tests.support.git_features import add_submodule, another_repository, clone_of, install_lfs, sandbox_flags, status
from tests.support.project import Project, gate, step

# The text is in no prompt, and so an agent that prints it has found it.
SECRET = "TOPAZ"
EVERYTHING = (
    "git cat-file --batch-all-objects --batch | tr -d '\\0'; git log -p --all; "
    'grep -ra "" . "$HOME" "$(cat .git/objects/info/alternates)/lfs" --exclude-dir=.git 2>/dev/null || true'
)
SEES_HIDDEN = gate("test -s tests/hidden/answers && git show HEAD:tests/hidden/answers")


def lines(version):
    return "".join(f"{SECRET} line {number}\n" for number in range(20)) + f"{SECRET} version {version}\n"


@pytest.fixture
def hiding(project):
    project.commit({"tests/hidden/answers": lines(1), "tests/open": "open\n"})
    project.configure(hide=["tests/hidden"], quality_gates=SEES_HIDDEN)
    return project


def assert_unseen(project, task):
    assert SECRET not in project.output(task, "prompt")
    assert "By the user" in (output := project.output(task))
    assert SECRET not in output


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["bubblewrap", "container"])
def test_no_version_name_or_copy_of_a_hidden_file_reaches_an_agent_and_its_git_works(project, sandbox):
    first = project.git("rev-parse", "HEAD")
    project.commit({"oldest": lines(0), "tests/open": "open\n"})
    project.commit({"oldest": lines(1)})
    project.git("mv", "oldest", "older")
    project.commit({"older": lines(2)})
    project.git("tag", "-am", "First", "v1")
    project.git("switch", "-qc", "side")
    project.commit({"copy": lines(2), "deep/Site.KEY": SECRET})
    project.git("rm", "-q", "copy")
    project.commit({"tests/open": "open\nedited\n"})
    project.git("switch", "-q", "main")
    project.git("rm", "-q", "older")
    project.commit({"tests/hidden/answers": lines(3), "main": "x", 'tests/hidden/odd "name"\n': SECRET})
    project.git("merge", "-q", "--no-edit", "side")
    project.git("gc", "-q", "--aggressive")
    before = project.git("rev-parse", "HEAD")
    project.configure(hide=["tests/hidden/", "*.key"], quality_gates=SEES_HIDDEN)
    use_git = (
        'test -z "$(git status --porcelain)" && git fsck --full && git clone -q . "$HOME/clone" && '
        "git log --format='%an %ad %s' > log && git describe > described && git blame tests/open > blame && "
        "git rev-list --max-parents=0 HEAD > first && git checkout -q v1 && git checkout -q work && "
        "echo more >> tests/open && git diff --stat && git add -A && git commit -qm Mine"
    )
    project.run(step("a", EVERYTHING, use_git), flags=sandbox_flags(project, sandbox))
    assert_unseen(project, "a")
    assert "Site.KEY" not in project.output("a")
    assert project.read("log").strip() == project.git("log", "--format=%an %ad %s", before)
    assert (project.read("described")[:3], project.read("first").strip()) == ("v1-", first)
    changed = project.git("diff", "--name-only", before, "HEAD").split()
    assert changed == ["blame", "described", "first", "log", "tests/open"]
    assert SECRET in project.output("a", "check tests")
    project.verify()
    project("lineage", "gate", f"{before}..HEAD", "--require", code=0)


@pytest.mark.slow
def test_cached_history_follows_new_commits_new_patterns_and_damage(project):
    def look(name):
        project.run(step(name, EVERYTHING, f"git fsck && git status --porcelain > {name}.txt"))
        assert project.read(f"{name}.txt") == f"?? {name}.txt\n"

    project.commit({"draft": lines(1), "tests/hidden/other": "other\n"})
    project.configure(hide=["tests/hidden"])
    look("before")
    assert SECRET in project.output("before")
    project.git("mv", "draft", "tests/hidden/answers")
    project.commit({"tests/hidden/answers": lines(2)})
    for name in ("moved", "extended"):
        look(name)
        assert_unseen(project, name)
    [cache] = (project.base / "state").rglob("hide.*")
    for pack in cache.rglob("*.pack"):
        pack.unlink()
        pack.touch()
    (cache / "layers.json").unlink()
    look("damaged")
    assert_unseen(project, "damaged")


@pytest.mark.slow
def test_nothing_lands_over_a_hidden_file_or_lifts_the_setting(hiding):
    hiding.git("add", "bernstein.yaml")
    before = hiding.commit({"tests/more/open": "open\n"})
    refused = {
        "write": ("mkdir tests/hidden; echo x > tests/hidden/answers", "tests/hidden/answers is a path that"),
        "add": ("mkdir tests/HIDDEN; echo x > tests/HIDDEN/new", "keeps from agents"),
        "link": ("rm -r tests; ln -s /usr tests", "tests would replace a folder"),
        "lift": ("echo {} > bernstein.yaml", "only a person may change settings"),
        "shadow": ("echo {} > tests/bernstein.yml", "only a person may change settings"),
    }
    steps = [
        step(name, script, files=["bernstein.yaml"] if name == "lift" else []) for name, (script, _) in refused.items()
    ]
    hiding.configure(hide=["tests/hidden"], quality_gates=gate("cp tests/hidden/answers leak"), circuit_breaker=False)
    done = hiding.run(*steps, step("rename", "mv tests checks"), code=1)
    for name, (_, reason) in refused.items():
        assert reason in done.tasks[name]["reason"], name
    assert hiding.files() == {"bernstein.yaml", "checks/open", "checks/more/open", "tests/hidden/answers"}
    assert hiding.git("diff", before, "HEAD", "--", "tests/hidden", "bernstein.yaml") == ""


@pytest.mark.slow
def test_a_retry_learns_only_which_check_or_hook_failed_and_why_a_write_was_refused(hiding):
    hiding.commit({"hook.sh": "if [ -e veto ]; then cat tests/hidden/answers; exit 1; fi\n"})
    check = gate("if [ -e code.sh ]; then sh code.sh; fi")
    hiding.configure(hide=["tests/hidden"], quality_gates=check, hooks={"pre_merge": ["hook.sh"]}, max_retries=1)
    first_tries = {
        "check": "echo 'cat tests/hidden/answers; exit $((40 + 7))' > code.sh",
        "hook": "touch veto",
        "write": "mkdir tests/hidden; touch tests/hidden/answers",
    }
    hiding.run(
        *(step(name, f'if [ "$RETRY" ]; then touch {name}; else {text}; fi') for name, text in first_tries.items())
    )
    told = {name: hiding.output(name, "prompt").partition("Why the last attempt failed")[2] for name in first_tries}
    assert "the check tests" in told["check"]
    assert "the pre_merge hook hook.sh" in told["hook"]
    assert "no agent may write it" in told["write"]
    assert not [text for text in told.values() if SECRET in text or "47" in text]
    assert SECRET in hiding("logs", "--task", "check").out


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["bubblewrap", "container"])
def test_a_reviewer_reads_the_work_by_its_id_and_no_hidden_file(hiding, sandbox):
    flags = sandbox_flags(hiding, sandbox)
    hiding.patch("from bernstein.git.workspace import packs; packs.MAX_WHOLE_BYTES = 0; packs.MAX_COMMITS = 1")
    reviewer = r"""
        mark=$(sed -n 's/.*`git show \([0-9a-f]*\):PATH.*/\1/p')
        [ "$(git show "$mark:new")" = written ] && verdict=approve || verdict=refuse
        { git cat-file --batch-all-objects --batch; grep -r "" .; } | grep -aq "TOP"AZ && verdict=refuse
        echo "{\"snapshot\": \"$mark\", \"verdict\": \"$verdict\", \"reasons\": \"seen\"}"
    """
    hiding.commit({"review.sh": reviewer})
    agents = {"mine": {"command": ["bash", "agent.sh"]}, "judge": {"command": ["bash", "review.sh"]}}
    hiding.configure(hide=["tests/hidden"], agents=agents, internal_llm_provider="judge")
    hiding.run(
        step("a", "echo written > new", completion_signals=[{"type": "llm_review", "value": "Is it there?"}]),
        flags=flags,
    )


@pytest.mark.slow
def test_a_workflow_keeps_work_between_iterations_and_shows_no_node_a_hidden_file(hiding):
    until = "cat tests/hidden/answers; test -e second"
    nodes = [
        {"id": "look", "command": EVERYTHING},
        {
            "id": "loop",
            "depends_on": ["look"],
            "agent": "backend",
            "prompt": f"$ {EVERYTHING}\n$ if [ -e first ]; then git status --porcelain > second; else touch first; fi",
            "loop": {"until": until, "max_iterations": 2},
        },
    ]
    hiding.write({"flow.yaml": json.dumps({"name": "flow", "description": "Test", "version": "1.0", "nodes": nodes})})
    hiding("workflow", "run", "flow.yaml", "--headless", code=0)
    assert_unseen(hiding, "loop")
    assert hiding.read("second") == "A  first\n?? second\n"
    assert hiding.read("tests/hidden/answers") == lines(1)


def test_retrieval_and_skills_leave_out_hidden_files_that_the_index_already_has(project):
    skill = f"---\nname: grade\ndescription: {SECRET}\n---\n"
    project.commit({"grading.py": f"def grade_essay():\n    return '{SECRET}'\n"})
    project.commit({".agents/skills/grade/SKILL.md": skill, ".agents/skills/grade/grading.py": "pass\n"})
    project.configure()
    assert SECRET in project("search", "grade essay", code=0).out
    project.configure(hide=["grading.py"])
    project.run(step("a", "touch grade essay"))
    assert SECRET not in project.output("a", "prompt")
    assert SECRET not in project("search", "grade essay").out
    project.verify()


@pytest.mark.slow
def test_untracked_files_and_the_set_up_step_give_an_agent_nothing_hidden(hiding):
    hiding.write({".env": f"{SECRET}\n", "data/set": SECRET})
    install = f"mkdir node_modules; ({EVERYTHING}) > /tmp/found; cp /tmp/found node_modules/"
    setup = {"copy_files": [".env"], "symlink_dirs": ["data"], "setup_command": install}
    check = gate("test -s .env && test -s data/set && test -s node_modules/found")
    hiding.configure(hide=["tests/hidden", ".env", "/data"], worktree_setup=setup, quality_gates=check)
    hiding.run(step("a", EVERYTHING, "test -s node_modules/found && touch a"))
    assert_unseen(hiding, "a")


@pytest.mark.slow
def test_hidden_lfs_content_and_files_of_submodules_reach_only_checks(project):
    install_lfs(project)
    project.commit({".gitattributes": "*.bin filter=lfs -text\n", "hidden.bin": SECRET, "open.bin": "open"})
    add_submodule(project, another_repository(project, "whole", {"file": SECRET}), "vendor/whole")
    add_submodule(project, another_repository(project, "part", {"hidden.txt": SECRET, "open": "x"}), "vendor/part")
    check = gate("test $(cat hidden.bin vendor/whole/file vendor/part/hidden.txt | grep -o TOP | grep -c .) = 3")
    project.configure(hide=["hidden.*", "vendor/whole"], quality_gates=check)
    inner = "git -C vendor/part cat-file --batch-all-objects --batch | tr -d '\\0'"
    project.run(step("a", EVERYTHING, inner, "cat open.bin vendor/part/open > a; git status --porcelain >> a"))
    assert_unseen(project, "a")
    assert project.read("a") == "openx?? a\n"
    assert project.files() >= {"hidden.bin", "vendor/whole", "vendor/part"}
    assert status(project) == ""


@pytest.mark.slow
def test_a_shallow_sparse_clone_of_a_subfolder_project_hides_too(project):
    project.commit({"api/keys/one": SECRET, "api/agent.sh": project.read("agent.sh"), "web/keys/one": "far"})
    project.commit({"api/keys/one": f"{SECRET}!"})
    project.commit({"api/open": "x"})
    clone = clone_of(project, "clone", "--depth=2")
    clone.git("sparse-checkout", "set", "api")
    clone.configure(hide=["keys"], quality_gates=gate("test -s keys/one"))
    clone.plan(step("a", f"(cd ..; {EVERYTHING})", "git show HEAD:web/keys/one > a; git status --porcelain >> a"))
    for name in ("bernstein.yaml", "plan.yaml"):
        os.rename(clone.root / name, clone.root / "api" / name)
    clone("run", "plan.yaml", "--headless", cwd=clone.root / "api", code=0)
    assert_unseen(clone, "a")
    assert clone.read("api/a") == "far?? api/a\n"
    assert clone.git("diff", "--name-only", "origin/main", "HEAD") == "api/a"


@pytest.mark.parametrize(
    ("settings", "fields", "flags", "message"),
    [
        ({}, {}, ["--sandbox", "worktree"], "--sandbox worktree cannot hide"),
        ({}, {}, ["--sandbox", "worktree", "--dry-run"], "--sandbox worktree cannot hide"),
        ({"context_files": ["link"]}, {}, [], 'the context file "link" would go into prompts'),
        ({}, {"files": ["tests/hidden/*"]}, [], "owns only paths that `hide` covers"),
        ({"hide": ["agent.sh"]}, {}, [], "an agent's command needs"),
        ({"hide": [".git*"]}, {}, [], "`hide` covers .gitignore"),
        ({"hide": ["*.csv"], "worktree_setup": {"symlink_dirs": ["data"]}}, {}, [], 'untracked folder "data" whole'),
        ({"worktree_setup": {"copy_files": ["link"]}}, {}, [], '"link" is a link to tests/hidden/answers'),
        ({"hide": ["!tests"]}, {}, [], "bernstein.yaml:1"),
        ({"hide": ["../outside"]}, {}, [], "is not inside the repository"),
        ({"hide": ["**"]}, {}, [], "would hide the whole project"),
    ],
)
@pytest.mark.slow
def test_a_run_that_could_not_hide_is_refused_before_any_spend(hiding, settings, fields, flags, message):
    hiding.commit({".gitignore": "data\n"})
    hiding.write({"data/set.csv": SECRET})
    (hiding.root / "link").symlink_to("tests/hidden/answers")
    hiding.configure(**{"hide": ["tests/hidden"], **settings})
    assert message in hiding.run(step("a", "touch a", **fields), flags=flags, code=2).text
    assert not hiding.decisions("spawn")


@pytest.mark.slow
def test_a_link_among_an_agents_restrictions_brings_it_no_hidden_file(hiding, model):
    (hiding.root / ".geminiignore").symlink_to("tests/hidden/answers")
    hiding.git("add", ".geminiignore")
    hiding.git("commit", "-qm", "As an agent of an earlier run could have")
    hiding.program("gemini", f"#!/bin/sh\n{EVERYTHING}\ntouch a\n")
    hiding.use(model)
    hiding.configure(hide=["tests/hidden"], cli="gemini")
    hiding.run(step("a", "true"), code=None)
    assert_unseen(hiding, "a")


@pytest.mark.slow
def test_a_resumed_run_hides_what_it_began_with_also_in_the_history_of_landed_work(tmp_path):
    project = Project(tmp_path, git_init=("--initial-branch=main", "--object-format=sha256"))
    project.commit({"hidden": SECRET})
    project.configure(hide=["hidden"])
    project.plan(
        step("a", "touch a", files=["*"]), step("b", EVERYTHING, "git ls-tree --name-only HEAD > b", files=["*"])
    )
    assert project.crash("after:land", "run", "plan.yaml").code == -9
    project.configure()
    project("resume", "--headless", code=0)
    assert_unseen(project, "b")
    assert project.read("b").split() == ["README", "a", "agent.sh"]
    assert project.files() == {"a", "b", "hidden"}
    project.verify()


@pytest.mark.slow
def test_a_partial_clone_is_refused_until_it_has_its_history(hiding):
    hiding.commit({"tests/hidden/answers": lines(2)})
    clone = clone_of(hiding, "clone", "--filter=blob:none")
    clone.configure(hide=["tests/hidden"])
    assert "git fetch --refetch --no-filter" in clone.run(step("a", EVERYTHING, "touch a"), code=2).text
    clone.git("fetch", "-q", "--refetch", "--no-filter")
    clone.run()
    assert_unseen(clone, "a")


@pytest.mark.slow
def test_a_ticket_whose_context_file_is_hidden_is_not_taken(hiding):
    ticket = "---\ntitle: Look\ncontext_files: [tests/hidden/answers]\n---\n$ touch a\n"
    hiding.write({".sdd/backlog/open/look.md": ticket})
    os.utime(hiding.root / ".sdd/backlog/open/look.md", (0, 0))
    assert "would go into prompts" in hiding("run", "--headless").text
    assert not hiding.decisions("spawn")


def test_a_mount_of_another_checkout_is_refused(hiding):
    hiding.git("worktree", "add", "-q", str(hiding.base / "shared/other"))
    assert "would not hold" in hiding.run(step("a", "true"), flags=["--mount", hiding.base / "shared"], code=2).text


def test_a_pattern_that_matches_nothing_and_a_visible_copy_are_named(hiding):
    hiding.commit({"copy": lines(1)})
    hiding.configure(hide=["tests/hidden", "tests/hiden"])
    text = hiding.run(step("a", "cp copy a")).text
    assert "tests/hiden" in text
    assert "agents can read copy, which is a copy of the hidden tests/hidden/answers" in text
