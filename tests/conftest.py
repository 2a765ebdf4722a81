import gc
import time
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.model import ScriptedModel
from tests.support.project import Project
from tests.support.vendors import Vendors

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.calling", "tests.support.finished", "tests.support.servers"]

SHARED = Path(__file__).parents[2] / "shared"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector away from what imports allocate, which lives until exit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_runtest_setup():
    """The log has a file for each day, and tests take theirs to be one day long. Those of midnight move the clock."""
    if (left := -time.time() % 86400) < 120:
        time.sleep(left + 1)


def _shared(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"the public {name} are not in ../shared/{name}")
    return SHARED / name


@pytest.fixture
def vectors():
    return _shared("vectors")


@pytest.fixture
def samples():
    return _shared("samples")


@pytest.fixture
def project(tmp_path, request):
    made = Project(tmp_path)
    made.real_start = request.node.get_closest_marker("real_start") is not None
    yield made
    made.close()


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server
        server.shutdown()


@pytest.fixture
def vendors(tmp_path):
    with Vendors(tmp_path) as server:
        yield server
