import shutil

import pytest

from tests.features.wheelhouse.bench import FROZEN, Desk, make_key


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def signed(desk):
    """A copy of the frozen wheelhouse, signed afresh with vendor.key."""
    shutil.copytree(FROZEN / "wheelhouse", desk.house, ignore=shutil.ignore_patterns("*.sig"))
    signature = make_key(desk.root, "vendor").sign((desk.house / "MANIFEST.json").read_bytes())
    (desk.house / "MANIFEST.sig").write_bytes(signature)
    return desk
