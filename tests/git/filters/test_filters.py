"""What lands went through the user's filters and merge drivers, and clear text stays out of git and the log."""

import shutil
import subprocess

import pytest

from tests.support.people import People
from tests.support.project import gate, step

SECRET = "PASSWORD=swordfish-tango\n"
# Converting twice does not give the file back, and decrypting what was never encrypted fails.
ENCRYPT = "{ echo CIPHER; tr a-zA-Z n-za-mN-ZA-M; }"
DECRYPT = '{ read -r header && [ "$header" = CIPHER ] && tr a-zA-Z n-za-mN-ZA-M; }'


@pytest.fixture
def vault(project):
    project.git("config", "filter.crypt.clean", ENCRYPT)
    project.git("config", "filter.crypt.smudge", DECRYPT)
    project.commit({".gitattributes": "vault/** filter=crypt\n", "vault/old": SECRET, "plain": "was public\n"})
    return project


def in_objects(project, text):
    command = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return text.encode() in subprocess.run(command, cwd=project.root, env=project.env, capture_output=True).stdout


def in_log(project, text):
    files = [path for top in (project.root / ".sdd", project.base / "state") for path in top.rglob("*")]
    return any(text.encode() in path.read_bytes() for path in files if path.is_file())


def assert_as_the_users_git_leaves_it(project):
    project("lineage", "verify", "latest", "--strict", code=0)
    project.git("add", "--renormalize", ".")
    assert project.git("status", "--porcelain", "--untracked-files=no") == ""


def test_added_and_moved_files_are_stored_encrypted_and_checked_out_decrypted(vault):
    vault.configure(quality_gates=gate("grep -q CIPHER vault/new"))
    vault.run(
        step("a", "cat vault/old", "printf 'hush%s\\n' hush > vault/new; mv vault/old vault/moved; mv plain vault/")
    )
    assert [vault.read(f"vault/{name}") for name in ("new", "moved", "plain")] == ["hushhush\n", SECRET, "was public\n"]
    assert vault.git("rev-parse", "HEAD:vault/moved") == vault.git("rev-parse", "HEAD~:vault/old")
    for text in ("hushhush", "swordfish"):
        assert not in_objects(vault, text) and not in_log(vault, text)
    assert_as_the_users_git_leaves_it(vault)
    for direction in ("clean", "smudge"):
        vault.git("config", f"filter.crypt.{direction}", f"touch {vault.base}/ran; false")
    vault("lineage", "verify", "latest", "--strict", code=0)
    vault.write({"vault/new": "edited by the user\n"})
    assert "vault/new" in vault("lineage", "verify", "latest", "--strict", code=1).text
    assert not (vault.base / "ran").exists()


def test_without_trust_a_concealed_file_is_neither_edited_nor_taken_out(vault):
    vault.configure()
    vault("trust", "--no-decrypt", code=0)
    done = vault.run(
        step("edit", "echo more >> vault/old"),
        step("both", "mv vault/old vault/new; echo more >> vault/new"),
        step("out", "mv vault/old out"),
        code=1,
    )
    assert set(done.statuses.values()) == {"failed"}
    reasons = {name: str(task) for name, task in done.tasks.items()}
    assert all("bernstein trust" in reasons[name] for name in ("edit", "both")), reasons
    assert "does not have its filter" in reasons["out"]


def test_with_trust_agents_and_checks_get_clear_text_and_the_log_does_not(vault):
    vault.commit({"vault/untouched": "as it was\n"})
    vault.configure(quality_gates=gate("cat vault/old; grep -q PASSWORD vault/old && git diff --quiet"))
    assert "decrypted: crypt" in vault("trust", code=0).out
    token = "echo ghp_$(echo 0123456789abcdefghijABCDEFGHIJ | tr a-j k-t)x7Qp2Z"
    done = vault.run(
        step("a", "cat vault/old; cut -d= -f2 vault/old", f"{token} >> vault/old"),
        step("out", "mv vault/old out"),
        step("copy", "cp vault/old copy"),
        code=1,
    )
    assert done.statuses == {"a": "done", "out": "failed", "copy": "failed"}
    assert vault.read("vault/old").startswith(f"{SECRET}ghp_")
    assert vault.git("diff", "--name-only", "HEAD~") == "vault/old"
    assert not in_objects(vault, "swordfish") and not in_log(vault, "swordfish")
    assert_as_the_users_git_leaves_it(vault)


@pytest.mark.slow
def test_with_trust_no_secret_of_a_decrypted_file_reaches_a_plain_one(vault):
    vault.commit({"vault/env": "HOST=database\nDB_PASSWORD=marlin-foxtrot\n"})
    vault.configure()
    vault("trust", code=0)
    done = vault.run(
        step("more", "cp vault/env example; echo DEBUG=1 >> example"),
        step("part", "grep PASS vault/env >> plain"),
        step("harmless", "grep HOST vault/env > example"),
        code=1,
    )
    assert done.statuses == {"more": "failed", "part": "failed", "harmless": "done"}
    assert not in_objects(vault, "marlin-foxtrot")


def test_removing_a_filter_waits_for_approval_and_stores_no_clear_text(vault):
    vault.configure()
    vault("trust", code=0)
    done = vault.run(step("a", "rm .gitattributes; echo more >> vault/old"), code=None)
    assert done.statuses == {"a": "awaiting_approval"} and "vault/old" in done.text
    vault("approve", "a", code=0)
    vault("resume", "--headless", code=0)
    assert (vault.read("vault/old"), in_objects(vault, "swordfish")) == (f"{SECRET}more\n", False)


@pytest.mark.slow
def test_a_filter_never_runs_an_agents_file(project):
    project.commit({"tools/filter.sh": "exec tr a-z n-za-m\n", ".gitattributes": "*.x filter=own\n"})
    for direction in ("clean", "smudge"):
        project.git("config", f"filter.own.{direction}", "sh tools/filter.sh")
    planted = f"echo 'touch {project.base}/ran; cat' > tools/filter.sh"
    done = project.run(step("a", planted, "echo abc > z.x"), code=None)
    assert done.statuses == {"a": "awaiting_approval"} and "tools/filter.sh" in done.text
    project("approve", "a", code=0)
    project("resume", "--headless", code=0)
    assert (project.git("show", "HEAD:z.x"), project.read("z.x")) == ("nop", "abc\n")
    assert not (project.base / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("clean", "why"), [(None, "git-crypt unlock"), ("false", "filter")])
def test_a_missing_or_failing_filter_stores_no_clear_text(vault, clean, why):
    vault.git("config", "--remove-section", "filter.crypt")
    if clean:
        vault.git("config", "filter.crypt.clean", clean)
    done = vault.run(step("a", "printf 'hush%s' hush > vault/new"), code=1)
    assert why in str(done.tasks["a"]) and not in_objects(vault, "hushhush")


@pytest.mark.slow
def test_a_rule_that_is_not_committed_counts_too(vault):
    vault.write({"private/.gitattributes": "key filter=crypt\n"})
    vault.run(step("a", "mkdir private; printf 'hush%s' hush > private/key"))
    assert (vault.read("private/key"), in_objects(vault, "hushhush")) == ("hushhush", False)


def test_a_concealed_file_is_no_context_file(vault):
    vault.configure(context_files=["vault/old"])
    assert "through the filter crypt" in vault.run(step("a", "touch a"), code=2).err
    vault.configure()
    vault.write({".sdd/backlog/open/t.md": "---\ntitle: T\ncontext_files: [vault/old]\n---\n$ touch a\n"})
    assert "through the filter crypt" in vault("run", "--headless").text
    assert not in_log(vault, "swordfish")


def test_a_repository_with_no_rules_pays_for_one_look_at_its_tree(project):
    project.commit({"f": "a\n" + "-\n" * 9 + "b\n" + "=\n" * 9 + "c\n"})
    project.program("git", f'#!/bin/sh\necho "$*" >> {project.base}/calls\nexec {shutil.which("git")} "$@"\n')
    project.run(*(step(name, f"sed -i s/{name}/{name}{name}/ f") for name in "abc"))
    calls = (project.base / "calls").read_text()
    assert "check-attr" not in calls and calls.count("merge-tree") == 3
    assert calls.partition("merge-tree")[2].count("ls-tree -r") == 1


@pytest.mark.slow
def test_merge_drivers_merge_tasks_and_the_users_commits_and_the_result_verifies(project):
    project.git("config", "merge.both.driver", "echo merging; sh tools/both.sh %A %B; echo x > %P")
    both = 'grep -vxFf "$1" "$2" > "$2.new"; cat "$2.new" >> "$1"\n'
    project.commit({".gitattributes": "log merge=union\nown merge=both\n", "tools/both.sh": both})
    project.commit({"log": "0\n", "own": "0\n"})
    latch = project.latch("agent")
    project.plan(
        step("a", latch.wait, "echo a >> log; echo a >> own"),
        step("b", "echo b >> log; echo b >> own"),
    )
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    project.commit({"log": "0\nuser\n"})
    latch.release()
    assert running.finish().code == 0
    assert (project.read("log"), project.read("own")) == ("0\nuser\na\nb\n", "0\na\nb\n")
    project.verify()
    project("lineage", "gate", "HEAD^..HEAD", code=0)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git-crypt"), reason="git-crypt is not installed")
def test_the_real_git_crypt(project):
    project.provide("git-crypt", shutil.which("git-crypt"))
    project.git("crypt", "init")
    project.commit({".gitattributes": "vault/** filter=git-crypt diff=git-crypt\n", "vault/old": SECRET})
    project.run(step("a", "printf 'hush%s' hush > vault/new; mv vault/old vault/moved"))
    project("trust", code=0)
    project.run(step("b", "sed -i s/tango/foxtrot/ vault/moved; cat vault/moved"))
    assert [project.read("vault/new"), project.read("vault/moved")] == ["hushhush", "PASSWORD=swordfish-foxtrot\n"]
    assert "WARNING" not in project.git("crypt", "status")
    assert not any(in_objects(project, text) for text in ("hushhush", "swordfish"))
    assert not in_log(project, "swordfish-tango")
    assert_as_the_users_git_leaves_it(project)


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "second"), [("union", "done"), ("own", "failed")])
def test_signed_work_is_merged_only_in_ways_that_a_verifier_can_redo(project, driver, second):
    people = People(project, "ann", "bo")
    project.git("config", "merge.own.driver", "cat %B >> %A")
    project.commit({".gitattributes": f"log merge={driver}\n", "log": "0\n"})
    flags = ("--approval", "review", *people.flags, *people.key("ann"))
    done = project.run(step("a", "echo a >> log"), step("b", "echo b >> log"), flags=flags, code=3)
    while waiting := [name for name, status in done.statuses.items() if status == "awaiting_approval"]:
        project("approve", waiting[0], *people.key("bo"), code=0)
        done = project("resume", "--headless")
    assert done.statuses == {"a": "done", "b": second}
    project.verify()
