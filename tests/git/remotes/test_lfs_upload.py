"""A pull request's commits reach the remote together with their LFS objects, by the real git-lfs."""

import hashlib
import json

import pytest

from tests.support.git_features import clone_of, install_lfs
from tests.support.github_pulls import on_github
from tests.support.hosted import Hosted
from tests.support.project import step

WORK = step("a", "echo new > new.bin")
OID = hashlib.sha256(b"new\n").hexdigest()


@pytest.fixture
def hub(project):
    install_lfs(project)
    project.commit({".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "old\n"})
    with on_github(project) as made:
        yield made


@pytest.fixture
def server():
    """An LFS server with the batch API and basic transfers."""

    def batch(request):
        wanted = json.loads(request.body)["objects"]
        objects = [one | {"actions": {"upload": {"href": f"{made.url}/store/{one['oid']}"}}} for one in wanted]
        return 200, {"objects": objects}, {"content-type": "application/vnd.git-lfs+json"}

    with Hosted() as made:
        made.route("POST", "/objects/batch", batch)
        made.route("PUT", "/store/.*", lambda _: (200, {}))
        yield made


@pytest.mark.slow
def test_a_clone_of_the_pushed_branch_has_the_content(project, hub):
    branch = project.run(WORK, flags=["--auto-pr"]).summary["branch"]
    project.git("clone", "-q", "--branch", branch, f"file://{hub.bare}", project.base / "colleague")
    assert (project.base / "colleague/new.bin").read_text() == "new\n"
    purposes = [one["action"]["purpose"] for one in project.decisions("contact")]
    assert purposes.index("upload LFS objects") < purposes.index("push")
    project.verify()


@pytest.mark.slow
def test_only_a_server_that_the_user_configured_is_contacted_and_never_in_an_air_gap(project, hub, server):
    project.commit({".lfsconfig": f"[lfs]\n\turl = {server.url}\n"})
    assert f"git config lfs.pushurl {server.url}" in project.run(WORK, flags=["--auto-pr"], code=2).err
    branch = project.run(WORK).summary["branch"]
    assert ".lfsconfig names a Git LFS server" in project("pr", code=2).err

    project.git("config", "lfs.pushurl", server.url)
    named = [word for host in (hub, server) for word in ("--allow-network", host.url.removeprefix("http://"))]
    assert "Push the run's branch yourself" in project("pr", "--profile", "airgap", *named, code=2).err
    airgap = ["--auto-pr", "--profile", "airgap", *named, "--allow-trifecta", "a test"]
    assert "would deny the upload" in project.run(step("b", "touch b"), flags=airgap, code=2).err
    assert len(project.decisions("spawn")) == 1
    server.fail("POST", "/objects/batch", (403, {"message": "Over the quota"}))
    assert server.requests == []
    assert "Over the quota" in project("pr", code=1).err
    assert hub.tip(branch) == ""

    project("pr", code=0)
    assert [(one.path, one.body) for one in server.seen("PUT", ".*")] == [(f"/store/{OID}", b"new\n")]
    assert hub.tip(branch) == project.git("rev-parse", "HEAD")
    project.verify()


@pytest.mark.slow
def test_a_sparse_partial_clone_can_open_a_pull_request(project, hub):
    project.commit({"other/file": "x"})
    project.git("push", "-q", "origin", "main")
    clone = clone_of(project, "clone", "--filter=tree:0", "--sparse")
    clone.env |= project.env
    clone.git("remote", "set-url", "--push", "origin", str(hub.bare))
    branch = clone.run(WORK, step("b", "echo edited >> README"), flags=["--auto-pr"]).summary["branch"]
    assert hub.git("diff", "--name-only", "main", branch).split() == ["README", "new.bin"]
    assert (hub.bare / "lfs/objects" / OID[:2] / OID[2:4] / OID).read_text() == "new\n"
