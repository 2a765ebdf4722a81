"""Git LFS files have their content in sandboxes and pointers in commits, as with the real git-lfs."""

import hashlib
import shutil
import socket
import subprocess

import pytest

from bernstein.git.lfs.offline_filter import Pointer, clean
from bernstein.git.repository import Repository
from tests.support.git_features import (
    SANDBOXES,
    add_submodule,
    another_repository,
    clone_of,
    install_lfs,
    sandbox_flags,
    status,
)
from tests.support.project import gate, step

RULE = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
LARGE = "0123456789" * 20_000
EDIT = (
    "echo edited >> small.bin; cat large.bin large.bin > 'new file.bin'; mv large.bin moved.bin; : > empty.bin; "
    "echo '*.dat filter=lfs -text' >> .gitattributes; touch -d 2001-01-01 table.dat"
)


def pointer_to(text):
    return Pointer(hashlib.sha256(text.encode()).hexdigest(), len(text))


def stored(project):
    return {path.name for path in (project.root / ".git/lfs/objects").rglob("*") if path.is_file()}


@pytest.fixture
def lfs(project):
    install_lfs(project)
    project.commit({".gitattributes": RULE, "small.bin": "small\n", "large.bin": LARGE, "table.dat": "1,2\n"})
    return project


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"text\n",
        bytes(range(256)) * 600,
        pointer_to("x").encode(),
        pointer_to("x").encode().replace(b"\n", b"\r\n"),
        b"\n" + pointer_to("x").encode().replace(b"git-lfs", b"hawser") + b"\n",
        pointer_to("x").encode() + b"more\n",
        pointer_to("x").encode().replace(b"sha256", b"sha1"),
        pointer_to("x").encode().replace(b"oid", b"note x\noid"),
    ],
    ids=range(9),
)
def test_content_is_cleaned_as_git_lfs_cleans_it(project, content):
    install_lfs(project)
    options = {"cwd": project.root, "env": project.env, "capture_output": True, "check": True}
    real = subprocess.run(["git", "lfs", "clean"], input=content, **options).stdout
    chunks = [content[start : start + 100] for start in range(0, len(content), 100)]
    assert clean(chunks, project.base / "store") == real
    assert {path.name for path in (project.base / "store").glob("objects/*/*/*")} == stored(project)


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_an_agent_reads_and_edits_content_and_what_lands_is_what_git_lfs_stores(lfs, sandbox):
    plain = shutil.copytree(lfs.root, lfs.base / "plain")
    subprocess.run(["sh", "-ec", f"{EDIT}; git add -A"], cwd=plain, env=lfs.env, check=True)
    lfs.configure(quality_gates=gate('grep -q small small.bin && test -z "$(git status --porcelain)"'))
    use_git = "git status --porcelain; echo x > small.bin; git status --porcelain; git stash -q; cat small.bin"
    signal = {"type": "file_contains", "value": "small.bin :: edited"}
    lfs.run(step("a", use_git, EDIT, completion_signals=[signal]), flags=sandbox_flags(lfs, sandbox))
    assert lfs.output("a") == " M small.bin\nsmall\n"
    assert lfs.git("rev-parse", "HEAD^{tree}") == lfs.git("-C", plain, "write-tree")
    assert (lfs.read("small.bin"), lfs.read("new file.bin"), status(lfs)) == ("small\nedited\n", LARGE * 2, "")
    lfs.git("lfs", "fsck")

    lfs.git("init", "-q", "--bare", "--initial-branch=main", remote := lfs.base / "remote.git")
    lfs.git("push", "-q", f"file://{remote}", "main")
    lfs.git("clone", "-q", f"file://{remote}", lfs.base / "colleague")
    assert (lfs.base / "colleague/new file.bin").read_text() == LARGE * 2

    (lfs.bin / "git-lfs").unlink()
    shutil.rmtree(lfs.root / ".git/lfs")
    lfs.verify()
    assert lfs.json("lineage", "verify", "latest")["changed_since"] == []
    lfs.write({"small.bin": "small\nEDITED\n"})
    assert lfs.json("lineage", "verify", "latest")["changed_since"] == ["small.bin"]


@pytest.mark.slow
def test_a_credential_in_an_lfs_file_neither_lands_nor_reaches_the_store(lfs):
    token = "printf 'ghp_%s%s' Zk3vQ8mW1xT5rB7nJ2 cH9dL4fG6sP0aY8uEq"
    done = lfs.run(step("new", f"{token} > new.bin"), step("edit", f"{token} | dd of=large.bin conv=notrunc"), code=1)
    assert "new.bin:1" in done.tasks["new"]["reason"]
    assert done.statuses["edit"] == "failed"
    assert not [path for path in (lfs.root / ".git/lfs").rglob("*") if path.is_file() and b"ghp_1" in path.read_bytes()]


@pytest.mark.slow
def test_a_pointer_that_an_agent_writes_can_name_only_content_of_the_branchs_history(lfs):
    lfs.commit({"small.bin": "second version\n"})
    lfs.git("switch", "-qc", "private")
    lfs.commit({"private.bin": "private\n"})
    lfs.git("switch", "-q", "main")
    forged, unknown = (f"printf {pointer_to(text).encode().decode()!r}" for text in ("private\n", "unknown"))
    done = lfs.run(
        step("forged", f"{forged} > forged.bin"),
        step("later", f"{forged} > later.txt"),
        step("unknown", f"{unknown} > unknown.bin"),
        step("fixture", f"{unknown} > fixture.txt"),
        step("revert", "git checkout HEAD~1 -- small.bin"),
        step("read", f"{forged} | git cat-file --filters --path=x.bin $({forged} | git hash-object -w --stdin) > seen"),
        code=1,
    )
    for name, path in {"forged": "forged.bin", "later": "later.txt", "unknown": "unknown.bin", "read": "seen"}.items():
        assert f"{path} is a Git LFS pointer to content that this branch never had" in done.tasks[name]["reason"]
    assert (done.statuses["fixture"], done.statuses["revert"]) == ("done", "done")
    lfs.git("switch", "-q", f"bernstein/{done.summary['run_id']}")
    assert lfs.read("small.bin") == "small\n"


@pytest.mark.slow
def test_an_object_that_is_not_downloaded_stays_a_pointer_and_lfsconfig_is_not_followed(lfs):
    with socket.create_server(("127.0.0.1", 0)) as server:
        lfs.commit({".lfsconfig": f"[lfs]\n\turl = http://127.0.0.1:{server.getsockname()[1]}/\n"})
        lfs.git("config", "--global", "filter.lfs.process", "git-lfs filter-process --skip")
        clone = clone_of(lfs, "clone")
        lfs.git("config", "--global", "filter.lfs.process", "git-lfs filter-process")
        done = clone.run(step("a", "mv large.bin moved.bin; echo new > small.bin"))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "not downloaded, so agents and checks see their pointers, as you do: large.bin, small.bin" in done.text
    assert (clone.read("moved.bin"), clone.read("small.bin")) == (pointer_to(LARGE).encode().decode(), "new\n")
    assert ".lfsconfig" in clone.run(step("b", "echo '# edited' >> .lfsconfig"), code=3).text


def test_content_that_the_store_has_lost_is_refused_before_any_spend(lfs):
    pointer_to(LARGE).path_in(lfs.root / ".git/lfs").unlink()
    refusal = lfs.run(step("a", "true"), code=2).text
    assert "lacks the committed content of large.bin" in refusal
    assert "Run: git lfs" in refusal


@pytest.mark.slow
def test_an_lfs_file_cannot_be_added_where_git_lfs_is_not_set_up(project):
    project.commit({".gitattributes": RULE})
    assert "Run: git lfs install" in project.run(step("a", "echo x > new.bin"), code=1).tasks["a"]["reason"]


@pytest.mark.slow
def test_a_submodules_lfs_files_have_their_content(project):
    install_lfs(project)
    add_submodule(project, another_repository(project, "assets", {".gitattributes": RULE, "a.bin": LARGE}), "assets")
    project.run(step("a", "git status --porcelain", "cp assets/a.bin seen"))
    assert (project.read("seen"), status(project)) == (LARGE, "")


@pytest.mark.slow
def test_a_change_cannot_hide_its_text_from_inspection_behind_pointers(lfs):
    lfs.commit({"code.py": "kept\nold\n"})
    hide = "echo '*.py filter=lfs' >> .gitattributes; sed -i s/old/hidden/ code.py; printf '\\0' >> small.bin"
    run_id = lfs.run(step("a", hide), flags=["--approval", "review"], code=3).summary["run_id"]
    shown = lfs("diff", "a", code=0).out
    assert "[The content of the LFS file code.py:]\n@@ -1,2 +1,2 @@\n kept\n-old\n+hidden\n" in shown
    assert "[The LFS file small.bin is binary" in shown
    snapshot = lfs.git("rev-parse", f"refs/bernstein/attempts/{run_id}/a/1")
    assert Repository.open(lfs.root).read(snapshot, "code.py") == "kept\nhidden\n"


@pytest.mark.slow
def test_conflict_markers_in_an_lfs_file_do_not_land(lfs):
    conflict = r"printf '<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n' >> small.bin"
    done = lfs.run(step("a", conflict), code=1)
    assert done.tasks["a"]["cause"] == "conflict_markers"
    assert "small.bin:2" in done.tasks["a"]["reason"]
