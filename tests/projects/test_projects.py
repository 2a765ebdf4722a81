"""Where a real project's tests pass in the user's shell, they pass for agents and checks after `bernstein init`."""

import re

import pytest

from tests.projects.catalog import CATALOG, libraries
from tests.projects.checkout import Checkout
from tests.support.project import step
from tests.support.registries import Registries

pytestmark = pytest.mark.projects

# `init` remembers the mirror in the user's settings. A public index must be named, so these print the tools' own.
PUBLIC_INDEXES = {
    "pypi": "python -c 'from pip._internal.models.index import PyPI; print(PyPI.netloc, PyPI.file_storage_domain)'",
    "npm": "npm config get registry; [ ! -f yarn.lock ] || yarn config get npmRegistryServer",
}


@pytest.fixture(scope="module")
def registries():
    with Registries(libraries()) as server:
        yield server


@pytest.fixture
def checkout(request, tmp_path, registries):
    made = Checkout(tmp_path, CATALOG[request.param])
    try:
        made.set_up(registries)
        made.init()
        yield made
    finally:
        made.close()


def then_test(name, change, entry):
    """A step whose agent makes the change, runs the project's tests, and fails if they do."""
    return step(name, "set -e", change, entry.test)


@pytest.mark.parametrize("checkout", CATALOG, indirect=True)
def test_the_agent_runs_the_tests_a_good_change_lands_and_a_breaking_one_does_not(checkout):
    entry, before = checkout.entry, checkout.git("rev-parse", "HEAD")
    checkout.shell(entry.good)
    checkout.git("add", "--all", "--", ".", ":!bernstein.yaml")
    expected = checkout.git("write-tree")
    checkout.git("reset", "--quiet", "--hard")

    good, breaking = then_test("good", entry.good, entry), step("breaking", entry.breaking)
    done = checkout.run(good, breaking, code=None)

    assert done.code == 1 and done.statuses == {"good": "done", "breaking": "failed"}, checkout.explain(done)
    assert re.search(entry.passed, checkout.output("good"))
    assert re.search(entry.passed, checkout.output_of_checks("good")), checkout.explain(done)
    assert done.tasks["breaking"]["cause"] == "check"
    assert re.search(entry.failed, checkout.output_of_checks("breaking")), checkout.explain(done)
    assert checkout.git("diff", "--stat", expected, "HEAD") == "" and checkout.git("rev-parse", "HEAD") != before
    checkout.verify()


@pytest.mark.parametrize("checkout", [name for name, entry in CATALOG.items() if entry.dependency], indirect=True)
def test_a_task_adds_a_dependency_from_an_index(checkout):
    entry = checkout.entry
    flags = [f"--allow-index={url}" for url in checkout.shell(PUBLIC_INDEXES.get(entry.registry, "")).out.split()]

    done = checkout.run(then_test("add", entry.dependency, entry), flags=flags, code=None)

    assert done.code == 0 and done.statuses == {"add": "done"}, checkout.explain(done)
    assert re.search(entry.passed, checkout.output_of_checks("add")), checkout.explain(done)
    checkout.verify()
