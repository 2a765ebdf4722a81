"""Each release has its own number, and each source its own version."""

import os
import re
import shutil

import pytest
from hatchling.metadata.core import ProjectMetadata
from hatchling.plugin.manager import PluginManager
from packaging.version import Version

from bernstein import __version__
from tests.features.wheelhouse.bench import CHECKOUT, make_wheel
from tests.support.frozen import FROZEN

RELEASES = re.findall(r"(?m)^## (\S+)", (CHECKOUT / "CHANGELOG.md").read_text())


def version_of(source):
    return Version(ProjectMetadata(str(source), PluginManager()).version)


@pytest.fixture
def source(tmp_path):
    """A copy with no git."""
    for name in ("src", "audit", "docs", "policies"):
        shutil.copytree(CHECKOUT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "CHANGELOG.md", "SECURITY.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, tmp_path)
    return tmp_path


def test_the_changelog_begins_with_the_packages_version_and_names_each_release_once():
    assert RELEASES[0] == __version__ == version_of(CHECKOUT).public
    assert sorted(set(RELEASES), key=Version, reverse=True) == RELEASES


def test_each_earlier_release_has_frozen_fixtures():
    assert set(RELEASES[1:]) <= {path.name for path in FROZEN.iterdir()} <= {*RELEASES, "README.md"}


def test_the_version_depends_on_neither_the_place_nor_git_nor_times_nor_caches(source):
    os.utime(source / "src/bernstein/errors.py", (10**9, 10**9))
    (source / "src/bernstein/__pycache__").mkdir()
    (source / "src/bernstein/__pycache__/errors.pyc").write_text("stale")
    assert version_of(source) == version_of(CHECKOUT)


def test_each_change_to_what_is_packaged_gives_another_version(source):
    seen = [version_of(source)]
    names = (
        "src/bernstein/errors.py",
        "policies/standard.cedar",
        "pyproject.toml",
        "audit/verify.html",
        "docs/auditor.md",
    )
    for path in (source / name for name in names):
        path.write_text(path.read_text() + "\n")
        seen.append(version_of(source))
    (source / "src/bernstein/errors.py").rename(source / "src/bernstein/errors2.py")
    seen.append(version_of(source))
    assert len(set(seen)) == 7


def test_build_takes_the_releases_number_for_the_version_and_pins_the_whole_one(operator_gate):
    own = make_wheel(operator_gate.base, "bernstein", "0.2.0+src0123456789ab")
    operator_gate("wheelhouse", "build", "--source", own, "--version", "0.2.0+srcba9876543210", "-o", "house", code=2)
    operator_gate("wheelhouse", "build", "--source", own, "--version", "0.2.0", "-o", "house", code=0)
    assert operator_gate.read("house/requirements.txt").startswith("bernstein==0.2.0+src0123456789ab ")
