"""Runs the fuzz targets on their seeds, and on every input that `make fuzz` has put in `found/`."""

from pathlib import Path
from random import Random

from tests.fuzz import reply_targets, targets


def test_the_targets_end_in_a_verdict_on_their_seeds_and_on_whatever_was_found():
    inputs = [*targets.GOOD.items(), *(("signed", Random(seed).randbytes(10)) for seed in range(50))]
    inputs += [
        (path.name.partition("-")[0], path.read_bytes()) for path in (Path(__file__).parent / "found").glob("*-*")
    ]
    accepted = [name for name, data in inputs if (getattr(targets, name, None) or getattr(reply_targets, name))(data)]
    assert accepted[:3] == ["log", "bundle", "checkpoint"]
    assert accepted.count("signed") < 50


def test_damaged_replies_and_requests_end_in_a_verdict():
    assert all(map(reply_targets.stream, reply_targets.STREAM_SEEDS))
    passed_whole = [reply_targets.events(Random(seed).randbytes(17)) for seed in range(200)]
    assert 0 < passed_whole.count(True) < 200
