"""What the fuzzer drives. Each takes any bytes, and returns whether they were accepted. An exception is a finding.

Random bytes never get past a signature, so the `signed` targets put the fuzzer's values into real records and then
fold those as a verifier would if the key's holder had signed them.
"""

import contextlib
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

from bernstein.crypto.note import Checkpoint
from bernstein.errors import EvidenceError, NewerEvidenceError
from bernstein.identity.key_history import KEY_EVENTS, KeyHistory
from bernstein.identity.trust import TrustedKeys
from bernstein.log.blobs import Blobs
from bernstein.log.lines import decode
from bernstein.log.reader import TrustRoot
from bernstein.log.store import Store
from bernstein.verify.bundle import verify_bundle
from bernstein.verify.log import verify_log
from bernstein.verify.run_rules import RunChecker

EXAMPLES = Path(__file__).parents[2] / "audit/examples/format-1"
TRUST = TrustedKeys.read([EXAMPLES / "trust.json"])
[DAY] = EXAMPLES.glob("log/*.jsonl")
SEEDS = {"log": DAY, "bundle": EXAMPLES / "good/before-rotation.jsonl", "checkpoint": EXAMPLES / "log/checkpoint"}
GOOD = {name: path.read_bytes() for name, path in SEEDS.items()}
LINES = GOOD["log"].splitlines(keepends=True)


@cache
def _scratch():
    folder = tempfile.TemporaryDirectory(prefix="bernstein-fuzz-")
    store = Store(Path(folder.name))
    shutil.copytree(EXAMPLES / "log", store.audit)
    return folder, store


def log(data):
    store = _scratch()[1]
    (store.audit / DAY.name).write_bytes(data)
    with contextlib.suppress(EvidenceError):
        found = verify_log(store, TrustRoot(TRUST))
        assert data == GOOD["log"] or (data.startswith(GOOD["log"]) and found.verified_head.unproved)
        return True
    return False


def bundle(data):
    with contextlib.suppress(EvidenceError):
        verify_bundle(data, "bundle", TRUST)
        assert data == GOOD["bundle"]
        return True
    return False


def checkpoint(data):
    with contextlib.suppress(EvidenceError):
        Checkpoint.from_unverified_note(data)
    with contextlib.suppress(EvidenceError):
        assert Checkpoint.from_verified_note(data, TRUST.checkpoint_keys) == Checkpoint.from_unverified_note(
            GOOD["checkpoint"]
        )
        return True
    return False


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


@cache
def _values():
    seen = (holder[key] for line in LINES for holder, key in _places(json.loads(line)["record"]))
    return sorted({json.dumps(value) for value in (*seen, None, -1, 2**70, "", "\0", [], {}, "9" * 400)})


def signed(data):
    """Each five bytes are one edit: a record, and then a field and its new value, or another place for the record."""
    records = [json.loads(line) for line in LINES]
    for at in range(0, min(len(data), 40) - 4, 5):
        row, kind, field, high, low = data[at : at + 5]
        entry = records[row % len(records)]
        if kind % 4 == 0:
            records.insert(field % len(records), records.pop(row % len(records)) if low % 2 else entry)
        elif places := list(_places(entry["record"]["details"])):
            holder, key = places[field % len(places)]
            holder[key] = json.loads(_values()[(high * 256 + low) % len(_values())])
    auditor, signers = RunChecker(Blobs(EXAMPLES / "log")), KeyHistory()
    with contextlib.suppress(EvidenceError, NewerEvidenceError):
        for number, entry in enumerate(records):
            record = decode(json.dumps(entry, separators=(",", ":")).encode() + b"\n", "log")
            if not number or record.event.TYPE in KEY_EVENTS:
                signers = signers.after(record)
            if record.run_id:
                auditor.check_record(record, signers)
        auditor.runs()
        return True
    return False
