"""Fixtures: a repository after a run."""

import shutil

import pytest

from tests.support.project import Project, gate, step

ODD_FILES = r"""
printf 'a\0b' > 'bin ary'; echo x > naïve; echo x > "$(printf 'bad\377name')"; echo x > "$(printf 'new\nline')"
ln -s /nowhere link; chmod +x tool; rm gone; echo more >> README
"""


@pytest.fixture(scope="session")
def _finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished"))
    project.real_start = True  # Forks share a hash seed. What they verify should come from a process with another.
    project.commit({"tool": "x", "gone": "x"})
    project.configure(quality_gates=gate("echo checked; [ ! -e bad ]"))
    project.run(step("odd", ODD_FILES), step("bad", "touch bad"), step("last", "echo z > z", depends_on="odd"), code=1)
    return project


@pytest.fixture
def finished(_finished, tmp_path, request):
    """A copy of a repository, and of its keys, after a run in which two tasks landed and one failed."""
    for name in ("repo", "state"):
        shutil.copytree(_finished.base / name, tmp_path / name, symlinks=True)
    project = Project(tmp_path, git_init=None)
    project.real_start = request.node.get_closest_marker("real_start") is not None
    project.trust = tmp_path / "trust.json"
    project.trust.write_text(_trust(_finished))
    project.day = max(project.audit.glob("*.jsonl"))
    return project


def _trust(project):
    if not hasattr(project, "exported"):
        project.exported = project("keys", "export", code=0).out
    return project.exported


@pytest.fixture
def reviewer(finished, tmp_path):
    """A plain clone, on a machine with no key."""
    clone = Project(tmp_path / "reviewer", git_init=None)
    clone.git("clone", "-q", "--no-local", "--single-branch", str(finished.root), ".")
    return clone
