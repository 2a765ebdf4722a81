"""Any one change to a log or a bundle fails both verifiers, with a refusal and never a traceback."""

import gzip
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.mutations import mutate, mutate_bundle
from tests.support.verifiers import AUDIT, both, ours, stand_alone

FORMAT_1 = AUDIT / "examples/format-1"
TRUST = FORMAT_1 / "trust.json"
[DAY] = [path.name for path in FORMAT_1.glob("log/*.jsonl")]


RANDOM = st.randoms(use_true_random=True)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return shutil.copytree(FORMAT_1 / "log", tmp_path_factory.mktemp("log") / ".sdd/audit")


@pytest.mark.slow
@settings(max_examples=1000)
@given(name=st.sampled_from([DAY, DAY, "checkpoint", "blobs"]), random=RANDOM)
def test_any_mutation_of_a_log_fails_both_verifiers(log, name, random):
    path = random.choice(sorted((log / name).iterdir())) if name == "blobs" else log / name
    data = path.read_bytes()
    try:
        path.write_bytes(mutate(data, random))
        assert both(TRUST, log) == (1, 1)
    finally:
        path.write_bytes(data)


@pytest.mark.slow
@settings(max_examples=1000)
@given(random=RANDOM)
def test_any_mutation_of_a_bundle_fails_both_verifiers(log, random):
    bundle = log.parents[1] / "bundle"
    bundle.write_bytes(mutate_bundle((FORMAT_1 / "good/with-text.jsonl").read_bytes(), random))
    assert both(TRUST, bundle) == (1, 1)


def test_a_repeated_signature_line_fails_both_verifiers(log):
    note = (log / "checkpoint").read_bytes()
    try:
        (log / "checkpoint").write_bytes(note + note.splitlines(keepends=True)[-1])
        assert both(TRUST, log) == (1, 1)
    finally:
        (log / "checkpoint").write_bytes(note)


@pytest.mark.slow
@settings(max_examples=200)
@given(random=RANDOM)
def test_any_changed_byte_is_reported_with_its_line(log, random):
    data = (log / DAY).read_bytes()
    at = random.randrange(len(data))
    try:
        (log / DAY).write_bytes(data[:at] + bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :])
        code, message = ours(TRUST, log)
    finally:
        (log / DAY).write_bytes(data)
    assert (code, f"{DAY}:{data.count(10, 0, at) + 1}" in message) == (1, True), message


@pytest.mark.parametrize("change", ["none", "first deleted", "last deleted", "repeated", "swapped", "renamed"])
def test_day_files_cannot_be_dropped_repeated_or_reordered(tmp_path, change):
    log = shutil.copytree(FORMAT_1 / "log", tmp_path / ".sdd/audit")
    lines = (log / DAY).read_bytes().splitlines(keepends=True)
    (log / DAY).unlink()
    early, late = b"".join(lines[:30]), b"".join(lines[30:])
    days = {
        "none": {DAY: early, "2999-01-01.jsonl": late},
        "first deleted": {"2999-01-01.jsonl": late},
        "last deleted": {DAY: early},
        "repeated": {DAY: early, "2999-01-01.jsonl": late, "2999-01-02.jsonl": late},
        "swapped": {DAY: late, "2999-01-01.jsonl": early},
        "renamed": {"2001-01-01.jsonl": early + late},
    }
    for name, data in days[change].items():
        (log / name).write_bytes(data)
    assert both(TRUST, log) == ((0, 0) if change == "none" else (1, 1))


def test_oversized_deep_and_compressed_bundles_are_refused_with_the_limit(tmp_path):
    header, record, *_ = (FORMAT_1 / "good/with-text.jsonl").read_bytes().splitlines(keepends=True)
    deep = b'{"a":' * 100_000
    for data in (
        b"x" * 20_000_000,
        deep + b"\n",
        header + record.replace(b'"details":{', b'"details":{"a":"' + b"x" * 2**20 + b'",'),
        gzip.compress(bytes(10**7)),
        None,
    ):
        with (tmp_path / "bundle").open("wb") as file:
            file.write(data) if data else file.truncate(2**40)
        code, message = ours(TRUST, tmp_path / "bundle")
        assert (code, "limit" in message, stand_alone(TRUST, tmp_path / "bundle")[0]) == (1, True, 1), message


def test_a_deeply_nested_record_is_refused_with_the_limit(tmp_path):
    log = shutil.copytree(FORMAT_1 / "log", tmp_path / ".sdd/audit")
    (log / DAY).write_bytes((log / DAY).read_bytes().replace(b'"details":{', b'"details":' + b'{"a":' * 100_000, 1))
    assert ("limit of 200 levels" in ours(TRUST, log)[1], stand_alone(TRUST, log)[0]) == (True, 1)
