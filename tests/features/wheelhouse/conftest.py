import shutil

import pytest

from tests.features.wheelhouse.bench import FROZEN, Desk, make_key


@pytest.fixture
def operator_gate(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def signed(operator_gate):
    """A copy of the frozen wheelhouse, signed afresh with vendor.key."""
    shutil.copytree(FROZEN / "wheelhouse", operator_gate.house, ignore=shutil.ignore_patterns("*.sig"))
    signature = make_key(operator_gate.root, "vendor").sign((operator_gate.house / "MANIFEST.json").read_bytes())
    (operator_gate.house / "MANIFEST.sig").write_bytes(signature)
    return operator_gate
