"""Witnesses for a test, which are stopped when it ends."""

from contextlib import ExitStack, closing

import pytest

from tests.support.witnesses import RealWitness, StandInWitness

KINDS = [
    pytest.param(StandInWitness, marks=pytest.mark.slow, id="stand-in"),
    pytest.param(RealWitness, marks=pytest.mark.witnesses, id="aics-witness"),
]


@pytest.fixture
def start_witness(tmp_path):
    with ExitStack() as stack:
        yield lambda name, kind=StandInWitness: stack.enter_context(closing(kind(name, tmp_path / name)))


@pytest.fixture(params=KINDS)
def pair(request, start_witness):
    """Two witnesses: our stand-ins, or under `make test-witnesses` an independent implementation."""
    return [start_witness(name, request.param) for name in ("one.example", "two.example")]
