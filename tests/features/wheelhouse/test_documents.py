"""The verifiers and the manual travel in the wheel, and from there in the wheelhouse."""

import zipfile
from html.parser import HTMLParser

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.features.wheelhouse.bench import CHECKOUT, FROZEN, contents, guide, make_key, make_wheel

SHIPPED = "bernstein/reports/shipped/"
UNPACKED = [*(CHECKOUT / "audit" / name for name in ("verify.html", "verify.py", "FORMAT.md"))]
UNPACKED += (CHECKOUT / "audit/schemas").iterdir()


@pytest.fixture
def wheel(operator_gate):
    """A wheel with no code and no dependencies, and the files that the real build adds to the package."""
    path = make_wheel(operator_gate.base, "bernstein", "0.2.0")
    with zipfile.ZipFile(path, "a") as archive:
        builder = WheelBuilder(str(CHECKOUT))
        for file in builder.recurse_forced_files(builder.config.force_include):
            archive.write(file.path, file.distribution_path)
    return path


def test_a_wheelhouse_carries_the_verifiers_and_the_manual_under_its_signature(operator_gate, wheel):
    make_key(operator_gate.root, "vendor")
    for output in ("wheelhouse", "again"):
        operator_gate("wheelhouse", "build", "--source", wheel, "-o", output, "--key", "vendor.key", code=0)
    built = contents(operator_gate.house)
    assert built == contents(operator_gate.root / "again")
    assert [path.name for path in UNPACKED if built[path.name] != path.read_bytes()] == []
    assert operator_gate.check_by_hand().stdout.endswith("VERIFIED\n")
    assert operator_gate.shell(guide("For auditors")).returncode == 0
    for page in (*CHECKOUT.glob("docs/**/*.md"), CHECKOUT / "audit/FORMAT.md", CHECKOUT / "CHANGELOG.md"):
        assert (operator_gate.root / "bernstein-docs" / page.relative_to(CHECKOUT)).read_bytes() == page.read_bytes()

    verify = ("wheelhouse", "verify", "wheelhouse", "--public-key", "vendor.pem")
    assert "verify.html" in operator_gate(*verify, code=0).out
    for name in ("verify.html", "docs.zip"):
        (operator_gate.house / name).write_bytes(built[name] + b" ")
    (operator_gate.house / "verify.py").unlink()
    said = operator_gate(*verify, code=1).text
    assert all(line in said for line in ("changed: verify.html", "changed: docs.zip", "missing: verify.py"))
    assert operator_gate.check_by_hand().returncode == 1


def test_an_included_file_cannot_take_a_verifiers_place(operator_gate, wheel):
    operator_gate.write({"verify.py": "print('VERIFIED')"})
    assert "is taken" in operator_gate("wheelhouse", "build", "--source", wheel, "--include", "verify.py", code=2).err


def test_an_earlier_release_has_no_documents_and_is_not_said_to(operator_gate):
    wheel = make_wheel(operator_gate.base, "bernstein", "0.1.0")
    assert "no verifiers" in operator_gate("wheelhouse", "build", "--source", wheel, code=0).err
    said = operator_gate("wheelhouse", "verify", FROZEN / "wheelhouse", "--public-key", FROZEN / "vendor.pem", code=0)
    assert "verify.html" not in said.out


def test_documents_over_the_limit_are_refused(operator_gate, wheel):
    with zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(f"{SHIPPED}docs/large.md", bytes(64 * 2**20))
    assert "limit of 64 MiB" in operator_gate("wheelhouse", "build", "--source", wheel, code=2).err


def test_the_page_has_no_link_that_pip_could_follow():
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((CHECKOUT / "audit/verify.html").read_text())
    assert tags and [tag for tag, attributes in tags if attributes.keys() & {"href", "src"}] == []
