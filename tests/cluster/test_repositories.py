"""Submodules, Git LFS, sparse clones, subfolders and private indexes hold on every confining back end."""

import pytest

from tests.support.git_features import add_submodule, another_repository, clone_of, install_lfs, status
from tests.support.indexes import PASSWORD, Index, files_with_the_password, give_the_user, private_server
from tests.support.project import AGENT, gate, step

pytestmark = pytest.mark.cluster


def test_a_submodule_can_be_read_and_a_change_inside_it_fails_by_name(project, flags):
    library = another_repository(project, "library", {"value": "one\n"})
    library.git("tag", "v1")
    add_submodule(project, library, "vendor/lib")
    project.configure(quality_gates=gate("git submodule update --init && grep one vendor/lib/value"))
    read = step("read", "echo $(cat vendor/lib/value) $(git -C vendor/lib describe --tags) > seen")
    done = project.run(read, step("edit", "echo two > vendor/lib/value; touch other"), flags=flags, code=1)
    assert done.statuses == {"read": "done", "edit": "failed"}
    assert "vendor/lib/value was changed" in done.tasks["edit"]["reason"]
    assert project.git("show", f"bernstein/{done.summary['run_id']}:seen") == "one v1"
    project.verify()


def test_lfs_files_have_content_in_the_sandbox_and_pointers_in_commits_with_no_git_lfs_in_the_image(project, flags):
    install_lfs(project)
    project.commit({".gitattributes": "*.bin filter=lfs -text\n", "data.bin": "old\n"})
    project.configure(quality_gates=gate('grep -q old data.bin && test -z "$(git status --porcelain)"'))
    project.run(step("a", "echo x > data.bin; git stash -q; cat data.bin; echo new >> data.bin"), flags=flags)
    assert (project.output("a"), project.read("data.bin"), status(project)) == ("old\n", "old\nnew\n", "")
    assert project.git("show", "HEAD:data.bin").startswith("version https://git-lfs")
    project.git("lfs", "fsck")
    project.verify()


def test_a_project_in_a_subfolder_of_a_sparse_blobless_clone_lands_its_work(project, flags):
    project.commit({"app/agent.sh": AGENT, "other/file": "far away\n"})
    clone = clone_of(project, "clone", "--filter=blob:none", "--sparse")
    clone.env = project.env
    clone.git("sparse-checkout", "set", "app")
    clone.configure(quality_gates=gate("test -e agent.sh && test ! -e ../other && git status --porcelain"))
    clone.plan(step("a", "git rev-parse --show-prefix > where"))
    for name in ("bernstein.yaml", "plan.yaml"):
        (clone.root / name).rename(clone.root / "app" / name)
    clone("run", "plan.yaml", "--headless", *flags, cwd=clone.root / "app", code=0)
    assert clone.read("app/where") == "app/\n" and "other/file" in clone.files()
    clone.verify()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_agent_and_the_set_up_step_read_from_an_index_whose_password_stays_outside(project, flags, scheme):
    with private_server(project, Index, scheme) as index:
        project.env["PIP_INDEX_URL"] = f"{index.url}/simple"
        give_the_user(project, {".netrc": f"machine {index.address.partition(':')[0]} login me password {PASSWORD}"})
        fetch = f"import urllib.request; print(urllib.request.urlopen('{index.url}/simple/greeting/').status)"
        project.commit({"fetch.py": fetch, ".gitignore": "deps\n"})
        set_up = {"setup_command": "mkdir -p deps && python3 fetch.py > deps/status", "symlink_dirs": ["deps"]}
        project.configure(worktree_setup=set_up, quality_gates=gate("grep 200 deps/status"))
        project.run(step("a", "python3 fetch.py > status; env > env; cp -r ~ home"), flags=[*flags, *index.flags])
    assert (project.read("status"), files_with_the_password(project)) == ("200\n", [])
    project.verify()
