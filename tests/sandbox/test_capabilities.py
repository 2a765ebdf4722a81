"""What back ends declare about themselves, which callers read in place of testing their types."""

import pytest

from bernstein.evidence.records.spec import Quota
from bernstein.sandbox.backends import is_confining, load_backend
from bernstein.sandbox.protocol import CONTAINER_TREE_PATH, SandboxError, SandboxHost
from bernstein.sandbox.remote.base import Remote
from bernstein.sandbox.unconfined import Unconfined


@pytest.mark.parametrize(
    ("name", "runs_image", "confines"),
    [("bubblewrap", False, True), ("docker", True, True), ("worktree", False, False)],
)
def test_a_back_end_has_containers_exactly_if_it_declares_an_image(tmp_path, name, runs_image, confines):
    sandbox = load_backend(name)(SandboxHost(tmp_path, (), (), (), Quota()))
    assert sandbox.capabilities.runs_image == (sandbox.containers is not None) == runs_image
    assert is_confining(name) == confines


def test_images_are_built_for_the_path_at_which_containers_show_the_tree():
    assert Remote.tree_path == CONTAINER_TREE_PATH


def test_a_back_end_that_declares_no_capabilities_is_refused_by_name(monkeypatch):
    monkeypatch.delattr(Unconfined, "capabilities")
    with pytest.raises(SandboxError, match="Unconfined declares no `capabilities`"):
        load_backend("worktree")
