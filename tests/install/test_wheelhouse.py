"""These download from the index that pip is configured with, so the build gets pip's part of the environment."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.features.wheelhouse.bench import CHECKOUT, Desk, guide, sbom_errors

pytestmark = pytest.mark.install


@pytest.fixture
def vendor(tmp_path):
    operator_gate = Desk(tmp_path / "vendor")
    for name in ("src", "audit", "docs", "policies", "requirements"):
        shutil.copytree(CHECKOUT / name, operator_gate.root / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "CHANGELOG.md", "SECURITY.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, operator_gate.root)
    for_pip = ("PIP_", "SSL_", "XDG_CONFIG_", "HOME", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
    operator_gate.env = {name: value for name, value in operator_gate.env.items() if not name.startswith("PIP_")}
    operator_gate.env |= {name: value for name, value in os.environ.items() if name.upper().startswith(for_pip)}
    return operator_gate


def test_with_only_loopback_the_guide_installs_a_bernstein_whose_airgap_run_verifies(vendor, tmp_path):
    built = vendor.shell(guide("Build"))
    assert built.returncode == 0, built.stderr
    site = Desk(tmp_path / "site")
    for name in ("wheelhouse", "vendor.pem"):
        shutil.move(vendor.base / name, site.root)
    shutil.rmtree(vendor.base)
    assert sbom_errors(site.read("wheelhouse/sbom.cdx.json")) is None
    for name in ("MANIFEST.json", "SHA256SUMS", "requirements.txt", "sbom.cdx.json"):
        assert "://" not in site.read(f"wheelhouse/{name}") and str(tmp_path) not in site.read(f"wheelhouse/{name}")
    manifest = json.loads(site.read("wheelhouse/MANIFEST.json"))
    lock = (CHECKOUT / "requirements/runtime.txt").read_text()
    assert [wheel["name"].split("-")[0] for wheel in manifest["wheels"] if wheel["sha256"] not in lock] == ["bernstein"]
    assert not any(wheel["name"].startswith(("hatchling", "python_jose")) for wheel in manifest["wheels"])

    namespace = ["bwrap", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]
    done = subprocess.run(
        [*namespace, sys.executable, "-m", "tests.features.wheelhouse.air_gap", site.base],
        cwd=CHECKOUT,
        env={name: site.env[name] for name in ("PATH", "HOME", "LANG")},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )

    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["interfaces"] == ["lo"]
    assert report["guide"].count("VERIFIED") == 3
    assert (report["tasks"], report["billed"]) == ({"a": "done"}, ["local"])
    assert [(row["path"], row["usage_source"]) for row in report["lineage"]] == [("made", "observed")]
    assert report["verdicts"] == ["verified", "verified"]
    # The wheelhouse and the installed package hand auditors the same files.
    same = "all(open(f'wheelhouse/{name}', 'rb').read() == data for name, data in auditor_files().items())"
    code = f"from bernstein.reports.auditor_files import auditor_files; print({same})"
    assert site.shell(f'venv/bin/python -c "{code}"').stdout == "True\n"
    assert site.read("wheelhouse/verify.html") == (CHECKOUT / "audit/verify.html").read_text()


def test_a_wheelhouse_for_another_python_and_processor_holds_that_targets_wheels(vendor):
    built = vendor.json("wheelhouse", "build", "--python", "3.13", "--platform", "manylinux_2_28_aarch64")
    native = [wheel["name"] for wheel in built["wheels"] if not wheel["name"].endswith("-any.whl")]
    assert built["locked"] and len(native) >= 4
    assert all("aarch64" in name and ("-cp313-" in name or "-abi3-" in name) for name in native), native
