"""Runs the fuzz targets on their seeds, and on every input that `make fuzz` has put in `found/`."""

from pathlib import Path
from random import Random

from tests.fuzz import targets


def test_the_targets_end_in_a_verdict_on_their_seeds_and_on_whatever_was_found():
    inputs = [*targets.GOOD.items(), *(("signed", Random(seed).randbytes(10)) for seed in range(50))]
    inputs += [
        (path.name.partition("-")[0], path.read_bytes()) for path in (Path(__file__).parent / "found").glob("*-*")
    ]
    accepted = [name for name, data in inputs if getattr(targets, name)(data)]
    assert accepted[:3] == ["log", "bundle", "checkpoint"]
    assert accepted.count("signed") < 50
