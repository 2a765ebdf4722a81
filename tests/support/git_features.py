"""Projects that have submodules or Git LFS files, or are partial and sparse clones. Real git and git-lfs make them."""

import shutil

import pytest

from tests.support.containers import Boxes
from tests.support.project import Project

SANDBOXES = ("bubblewrap", "worktree", "container")
LOCAL_CLONES = ("-c", "protocol.file.allow=always")


def sandbox_flags(project, sandbox):
    return Boxes(project).flags if sandbox == "container" else ("--sandbox", sandbox)


def another_repository(project, name, files):
    """A repository beside the project's, with the same home and programs."""
    other = Project(project.base, name)
    other.commit(files)
    return other


def add_submodule(project, library, path):
    project.git(*LOCAL_CLONES, "submodule", "add", "-q", str(library.root), path)
    project.git(*LOCAL_CLONES, "submodule", "update", "-q", "--init", "--recursive")
    project.git("commit", "-qm", f"Add {path}")


def install_lfs(project):
    """Set git-lfs up in the test's own home, as its users do."""
    if not (program := shutil.which("git-lfs")):
        pytest.skip("git-lfs is not installed. Run: sh scripts/set-up.sh git-lfs")
    project.provide("git-lfs", program)
    project.git("lfs", "install")


def clone_of(origin, name, *options):
    """Clone through git's own protocol, so that `--filter` applies."""
    origin.git("config", "uploadpack.allowFilter", "true")
    origin.git("config", "uploadpack.allowAnySHA1InWant", "true")
    clone = Project(origin.base, name, git_init=None)
    clone.git("clone", "-q", *options, f"file://{origin.root}", ".")
    return clone


def status(project):
    """What `git status` reports, apart from the files that tests write to start a run."""
    return project.git("status", "--porcelain", "--", ":!plan.yaml", ":!bernstein.yaml", ":!.sdd")
