from pathlib import Path

import pytest

from tests.fuzz import targets

FOUND = sorted((Path(__file__).parent / "found").glob("*-*"))


@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.name[:24])
def test_what_the_fuzzer_once_found_ends_in_a_verdict(path):
    assert getattr(targets, path.name.partition("-")[0])(path.read_bytes()) is None
