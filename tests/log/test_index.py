"""Whatever is done to the index, it must neither hide a record nor show a false one."""

import json
import shutil
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from bernstein.errors import EvidenceError
from bernstein.evidence.records.events import Decided, Draining, Note
from bernstein.evidence.records.operator_actions import Erase
from bernstein.identity.keyring import make_missing_keys
from bernstein.lineage import loading
from bernstein.log import chain, days, index, reader, writer
from bernstein.log.store import Store

PAGE, BLOB = 8, "b" * 64


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(chain, "_PAGE_HEIGHT", 3)
    for module in (chain, index):
        monkeypatch.setattr(module, "PAGE_RECORDS", PAGE)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Runs a and b overlap, an erasure lies between them and run c, and each step is on a day of its own."""
    monkeypatch.setenv("BERNSTEIN_KEY_DIR", str(tmp_path / "keys"))
    store, clock = Store(tmp_path), iter(range(10**6))
    now = lambda zone: datetime(2030, 1, 1, tzinfo=zone) + timedelta(days=next(clock))  # noqa: E731
    monkeypatch.setattr(writer, "datetime", SimpleNamespace(now=now))
    log = store.writer()
    erasure = Decided(action=Erase(blob=BLOB, reason=""), facts={}, policy=BLOB, allowed=True, rules=("r",))
    for run in ("a", "b", "a", "b", None, "c"):
        log.append(None, "test", [Note(text="filler")] * 21)
        log.append(run, "test", [Draining()] * 5 if run else [erasure])
    return store


def cache(store):
    return store.runtime / index.INDEX_FILE


def seen(store):
    loaded = loading.load_from(store.index(), None)
    return loaded.runs, loaded.blobs.erased


def truth(store):
    runs = {}
    for record in reader.read(store.audit, store.own_trust_root(), lambda seq, kind, run: bool(run))[0]:
        runs.setdefault(record.run_id, []).append(record)
    return runs, {BLOB}


def lines_read(store, monkeypatch):
    read, link_fields = [], chain.link_fields
    with monkeypatch.context() as patch:
        patch.setattr(chain, "link_fields", lambda line: read.append(line) or link_fields(line))
        store.index()
    return len(read)


def doctored(store):
    """Its pages, with no word of run b or of the erasure."""
    pages = json.loads(cache(store).read_bytes()[64:])
    for _, (_, (runs, operator_actions)) in pages:
        runs.pop("b", None), operator_actions.pop("erase", None)
    return json.dumps(pages).encode()


def test_it_gives_what_a_whole_pass_gives_at_every_length_and_reads_two_pages(store, monkeypatch):
    log = store.writer()
    for _ in range(PAGE + 1):
        log.append("d", "test", [Draining()])
        assert seen(store) == truth(store)
        assert list(store.index().runs) == ["a", "b", "c", "d"]
        assert lines_read(store, monkeypatch) <= 2 * PAGE


def test_archived_days_are_read_through_it(store, monkeypatch):
    store.index()
    for name in days.day_names(store.audit)[:-1]:
        days.archive_day(store.audit, name)
    assert seen(store) == truth(store)
    assert lines_read(store, monkeypatch) <= 2 * PAGE


def test_an_edited_index_hides_nothing(store):
    store.index()
    honest = cache(store).read_bytes()
    for data in (honest[:64] + doctored(store), honest[:-9], b"", b"\xff" * 99):
        cache(store).write_bytes(data)
        assert seen(store) == truth(store)
        assert cache(store).read_bytes() == honest


def test_only_the_newest_key_vouches_for_an_index_and_verifiers_use_none(store):
    store.index()
    body = doctored(store)
    cache(store).write_bytes(index._authenticate(store.own_trust_root().chain_keys, body) + body)
    assert "b" not in store.index().runs
    assert "b" in store.index(whole=True).runs
    assert "b" in store.index(reader.TrustRoot(store.own_trust_root().trust)).runs
    make_missing_keys(store.log_id(), 1)
    assert seen(store) == truth(store)


def test_an_index_of_a_shorter_a_longer_or_another_history_hides_nothing(store, tmp_path_factory):
    store.index()
    indexes, backup = [cache(store).read_bytes()], tmp_path_factory.mktemp("backup") / "all"
    shutil.copytree(store.root, backup)
    for run, length in (("x", 60), ("y", 30), ("z", 90)):
        shutil.rmtree(store.root)
        shutil.copytree(backup, store.root)
        store.writer().append(run, "test", [Draining()] * length)
        for old in list(indexes):
            cache(store).write_bytes(old)
            assert seen(store) == truth(store)
        indexes.append(cache(store).read_bytes())


def test_an_altered_record_is_never_given_out_and_a_whole_pass_finds_every_one(store):
    expected, refused = seen(store), 0
    for day in sorted(store.audit.glob("*.jsonl")):
        lines = day.read_bytes().splitlines(keepends=True)
        for number in range(0, len(lines), 4):
            line = lines[number].replace(b'"actor":"test"', b'"actor":"evil"').replace(b'"operator"', b'"intruder"')
            day.write_bytes(b"".join([*lines[:number], line, *lines[number + 1 :]]))
            with pytest.raises(EvidenceError, match=f"{day.name}:{number + 1}: "):
                store.index(whole=True)
            try:
                assert seen(store) == expected
                assert b"run_prev" not in line
            except EvidenceError:
                refused += 1
        day.write_bytes(b"".join(lines))
    assert refused


def test_a_missing_day_and_a_cut_tail_are_found_through_it(store):
    store.index()
    for day in sorted(store.audit.glob("*.jsonl"))[-1], sorted(store.audit.glob("*.jsonl"))[3]:
        data = day.read_bytes()
        day.unlink()
        with pytest.raises(EvidenceError, match=r"missing|cut off"):
            store.index()
        day.write_bytes(data)


def test_a_writer_keeps_it_up_and_leaves_a_long_pass_to_readers(store, monkeypatch):
    monkeypatch.setattr(writer, "_INDEX_EVERY", 2 * PAGE)
    log = store.writer()
    log.append(None, "test", [Note(text="more")] * 40)
    assert not cache(store).exists()
    store.index()
    for _ in range(20):
        log.append(None, "test", [Note(text="more")] * 5)
    assert lines_read(store, monkeypatch) <= 4 * PAGE


@pytest.mark.slow
def test_a_revocation_in_an_old_page_is_still_known(finished):
    finished("keys", "rotate", code=0)
    finished("keys", "revoke", finished.json("keys", "list")[0]["id"], "--from-seq", "0", code=0)
    store = Store(finished.root)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BERNSTEIN_KEY_DIR", str(finished.key_dir))
        store.writer().append(None, "test", [Note(text="more")] * 40)
        store.index()
        proof = store.index().verified_head
    assert proof.key_history.is_revoked_between(1, 1)
