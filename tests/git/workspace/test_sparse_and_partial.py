"""Partial clones and sparse checkouts work offline, and give the results that plain git gives."""

import shutil
import subprocess

import pytest

from bernstein.git.repository import Repository
from bernstein.git.sparse_checkout import checked_out
from tests.support.git_features import (
    LOCAL_CLONES,
    SANDBOXES,
    add_submodule,
    another_repository,
    clone_of,
    install_lfs,
    sandbox_flags,
    status,
)
from tests.support.project import AGENT, gate, step

CONE = ("--cone", "app")
SPARSE_INDEX = ("--cone", "--sparse-index", "app")
PATTERNS = ("--no-cone", "/*", "!/other/", "!*.big")
LIST_FILES = "git ls-files -t; ls -R . | grep -v -e plan.yaml -e bernstein.yaml"
EDIT = "echo edited > app/main; mkdir app/new; echo x > app/new/file; mv app/old app/moved; echo top > README"


@pytest.fixture
def origin(project):
    for version in "12":
        names = ("app/main", "app/old", "app/data.big", "other/file", "other/deep/file", "other/tests/test_it.py")
        project.commit({name: f"# {name} {version}\n" for name in names})
    project.commit({".gitattributes": "* text=auto\n", "other/.gitattributes": "*.x -text\n"})
    return project


def sparse_clone(origin, name, object_filter, patterns):
    options = [f"--filter={object_filter}"] if object_filter else []
    clone = clone_of(origin, name, *options, *(["--sparse"] if patterns else []))
    if patterns:
        clone.git("sparse-checkout", "set", *patterns)
    return clone


def shell(project, script):
    done = subprocess.run(["sh", "-ec", script], cwd=project.root, env=project.env, capture_output=True, check=True)
    return done.stdout.decode()


def missing_objects(project):
    return {row for row in project.git("rev-list", "--objects", "--missing=print", "--all").split() if row[0] == "?"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("object_filter", "patterns", "sandbox"),
    [
        *(("blob:none", CONE, sandbox) for sandbox in SANDBOXES),
        ("tree:0", SPARSE_INDEX, "bubblewrap"),
        ("blob:none", PATTERNS, "bubblewrap"),
        ("tree:0", (), "bubblewrap"),
        (None, CONE, "bubblewrap"),
    ],
)
def test_a_run_sees_and_lands_what_plain_git_does_and_fetches_nothing(origin, object_filter, patterns, sandbox):
    ours, plain = (sparse_clone(origin, name, object_filter, patterns) for name in ("ours", "plain"))
    shown, missing = shell(plain, LIST_FILES), missing_objects(ours)
    shell(plain, f"{EDIT}; git add -A")
    # A fetch would succeed, so the policy gate alone could not be what keeps the objects away.
    ours.git("config", "protocol.file.allow", "always")
    ours.configure(quality_gates=gate(f"git status --porcelain && git log --oneline && {LIST_FILES}"))
    flags = sandbox_flags(ours, sandbox)
    ours("doctor", *flags, code=0)
    ours.run(step("a", "set -e", LIST_FILES, EDIT, "git add -A", "git commit -qm Mine"), flags=flags)
    assert ours.output("a") == shown
    assert ours.git("rev-parse", "HEAD^{tree}") == plain.git("write-tree")
    assert shell(ours, LIST_FILES) == shell(plain, LIST_FILES)
    assert ours.git("ls-files", "--sparse") == plain.git("ls-files", "--sparse")
    assert status(ours) == ""
    ours.verify()
    assert missing_objects(ours) == missing


@pytest.mark.parametrize("patterns", [CONE, PATTERNS])
def test_the_included_paths_are_those_that_git_checks_out(origin, patterns):
    origin.git("sparse-checkout", "set", *patterns)
    repo = Repository.open(origin.root)
    entries = repo.entries("HEAD")
    assert set(checked_out(repo, entries)) == {path for path in entries if (origin.root / path).exists()}
    origin.git("sparse-checkout", "disable")
    assert checked_out(repo, entries) == entries


@pytest.mark.slow
def test_a_file_outside_the_sparse_checkout_fails_its_attempt_by_name(origin):
    clone = sparse_clone(origin, "clone", None, CONE)
    done = clone.run(
        step("new", "mkdir docs; echo x > docs/page"),
        step("overwrite", "mkdir other; echo x > other/file"),
        step("read", "git sparse-checkout disable; cp other/file app/copy"),
        code=1,
    )
    assert done.statuses == {"new": "failed", "overwrite": "failed", "read": "done"}
    assert "docs/page is outside your sparse checkout" in done.tasks["new"]["reason"]
    assert "other/file is outside your sparse checkout" in done.tasks["overwrite"]["reason"]
    assert "This is a sparse checkout" in clone.output("new", "prompt")
    assert clone.files(f"bernstein/{done.summary['run_id']}") == clone.files("origin/main") | {"app/copy"}


@pytest.mark.slow
def test_a_run_catches_up_with_a_pull_whose_other_files_the_clone_lacks(origin):
    clone = sparse_clone(origin, "clone", "blob:none", CONE)
    clone.plan(step("a", "echo edited > app/main"), step("b", "echo x > app/added"))
    clone.crash("before:promote", "run", "plan.yaml")
    origin.git("mv", "other/deep", "other/renamed")
    origin.commit({"other/file": "changed\n", "other/renamed/file": "changed too\n", "app/theirs": "x\n"})
    clone.git("pull", "-q")
    shutil.rmtree(origin.root)
    clone("resume", "--headless", code=0)
    assert clone.git("diff", "--name-only", "origin/main").split() == ["app/added", "app/main"]
    assert ((clone.root / "other").exists(), status(clone)) == (False, "")
    clone.verify()


@pytest.mark.slow
def test_a_widened_checkout_gives_the_next_run_the_objects_that_it_fetched(origin):
    clone = sparse_clone(origin, "clone", "blob:none", CONE)
    clone.run(step("a", "echo x > app/first"))
    clone.git("sparse-checkout", "add", "other")
    clone.run(step("b", "git show HEAD:other/file > app/seen"))
    assert clone.read("app/seen") == "# other/file 2\n"


def test_a_clone_that_lacks_the_files_to_check_out_is_refused_with_a_remedy_that_works(origin):
    clone = clone_of(origin, "clone", "--filter=blob:none", "--no-checkout")
    clone.write({"agent.sh": origin.read("agent.sh")})
    refusal = clone.run(step("a", "true"), code=2).err
    assert "this partial clone lacks the content of .gitattributes" in refusal
    assert "this partial clone lacks the content of .gitattributes" in clone("doctor", code=2).text
    clone.git("config", "maintenance.auto", "false")
    shell(clone, refusal.partition("Run: ")[2])
    assert missing_objects(clone) == set()


def test_a_task_that_owns_only_files_outside_the_checkout_is_refused_before_any_spend(origin):
    origin.git("sparse-checkout", "set", *CONE)
    refusal = origin.run(step("a", "true", files=["other/"]), code=2).err
    assert "task a owns only files outside your sparse checkout, such as other" in refusal


@pytest.mark.slow
def test_checks_are_found_and_earlier_tests_are_run_within_the_checkout(origin):
    test = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self):\n        self.assertEqual({}, 1)\n"
    origin.commit({"test_top.py": test.format(1), "other/package.json": '{"scripts": {"test": "exit 1"}}'})
    clone = sparse_clone(origin, "clone", "blob:none", PATTERNS)
    clone.run(step("a", "sed -i 's/(1,/(2 - 1,/' test_top.py"))
    assert "earlier_tests" in [one["action"]["purpose"] for one in clone.decisions("check")]
    assert len({one["action"]["name"] for one in clone.decisions("check")}) == 1


@pytest.mark.slow
def test_a_reviewers_partial_clone_is_told_what_it_lacks(origin):
    origin.run(step("a", "echo edited > other/file"))
    (trust := origin.base / "trust.json").write_text(origin("keys", "export", code=0).out)
    clone = sparse_clone(origin, "clone", "blob:none", CONE)
    clone.git("fetch", "-q", "origin", "refs/bernstein/evidence/*:refs/bernstein/evidence/*")
    command = ("lineage", "gate", "HEAD~1..HEAD", "--public-key", trust)
    clone.git("config", "maintenance.auto", "false")
    refusal = clone(*command, code=2).err
    assert "lacks the evidence of run" in refusal
    shell(clone, refusal.partition("Run: ")[2])
    clone(*command, code=0)

    other = sparse_clone(origin, "other", "blob:none", CONE)
    other.git("fetch", "-q", "--no-filter", "origin", "refs/bernstein/evidence/*:refs/bernstein/evidence/*")
    assert "this partial clone lacks the object" in other(*command, code=2).err


@pytest.mark.slow
def test_a_project_in_a_subfolder_of_a_sparse_clone_has_its_submodule_and_lfs_files(origin):
    install_lfs(origin)
    origin.commit({"app/agent.sh": AGENT, "app/.gitattributes": "*.bin filter=lfs\n", "app/a.bin": "content\n"})
    add_submodule(origin, another_repository(origin, "library", {"value": "one\n"}), "app/lib")
    clone = sparse_clone(origin, "clone", "blob:none", CONE)
    clone.git(*LOCAL_CLONES, "submodule", "update", "--init")
    clone.root /= "app"
    clone.configure(quality_gates=gate("grep content a.bin && grep one lib/value && test ! -e ../other"))
    clone.run(step("a", "cat lib/value >> a.bin", "git status --porcelain"))
    assert (clone.output("a"), clone.read("a.bin"), status(clone)) == (" M app/a.bin\n", "content\none\n", "")
    clone.verify()


@pytest.mark.slow
def test_the_agents_git_does_not_bring_back_a_file_that_was_set_aside(origin):
    origin.git("sparse-checkout", "set", *CONE)
    origin.configure(agents={"mine": {"command": ["bash", "agent.sh"], "set_aside": ["app/old"]}})
    origin.run(step("a", "git reset -q --hard; git status --porcelain; ls app; echo x > app/main"))
    assert origin.output("a") == "data.big\nmain\n"
    assert origin.git("diff", "--name-only", "HEAD~1") == "app/main"
