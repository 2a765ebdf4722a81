"""A newer wheelhouse over an older one. The wheels come from the index that pip is configured with."""

import json
import shutil
import subprocess
import sys
import tarfile

import pytest

from bernstein import __version__
from tests.features.wheelhouse.bench import Desk, guide
from tests.install.test_wheelhouse import vendor  # noqa: F401

pytestmark = pytest.mark.install


def deliver(source, site, vendor, step):  # noqa: F811
    """Builds a wheelhouse, has the site follow that step of the guide, and returns the version that it then has."""
    built = vendor.shell(guide("Build"), cwd=source)
    assert built.returncode == 0, built.stderr
    shutil.rmtree(site.house, ignore_errors=True)
    shutil.move(vendor.base / "wheelhouse", site.root)
    shutil.copy(vendor.base / "vendor.pem", site.root)
    done = site.shell(guide("Check before installing") + guide(step))
    assert done.returncode == 0, done.stdout + done.stderr
    version = json.loads(site.read("wheelhouse/MANIFEST.json"))["version"]
    assert f"Version: {version}\n" in site.shell("venv/bin/pip show bernstein").stdout
    return version


def test_the_guides_upgrade_replaces_the_code_of_the_same_release_also_from_a_patched_sdist(vendor, tmp_path):  # noqa: F811
    site = Desk(tmp_path / "site")
    first = deliver(vendor.root, site, vendor, "Install")

    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "sdist"], cwd=vendor.root, check=True)
    with tarfile.open(next(vendor.root.glob("dist/*.tar.gz"))) as sdist:
        sdist.extractall(vendor.base, filter="data")
    patched = vendor.base / f"bernstein-{first}"
    (patched / "src/bernstein/mended.py").write_text("print('mended')\n")
    second = deliver(patched, site, vendor, "Upgrade")

    assert site.shell("venv/bin/python -m bernstein.mended").stdout == "mended\n"
    assert first != second and {first.partition("+")[0], second.partition("+")[0]} == {__version__}
