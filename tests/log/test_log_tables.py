"""The log package, called directly on small real logs: each refusal with its reason, and each limit at its edge."""

import gzip
import json
import os
import shutil
import tracemalloc
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace

import pytest

from bernstein.crypto.canonical import sha256
from bernstein.crypto.note import MAX_NOTE_BYTES, Checkpoint, sign_note
from bernstein.errors import BernsteinError, UndecidedError, UsageError
from bernstein.evidence.records import events as ev
from bernstein.evidence.records import operator_actions
from bernstein.identity.key_history import handover_text
from bernstein.identity.keyring import Keyring, kept_checkpoint, key_dir, make_missing_keys
from bernstein.log import bundle, chain, days, files, index, lines, reader, tail, writer
from bernstein.log.blobs import Blobs, MissingBlobError
from bernstein.log.follower import LogFollower
from bernstein.log.holds_and_uploads import HoldsAndUploads
from bernstein.log.reader import KnownCheckpoint, TrustRoot
from bernstein.log.store import Store
from bernstein.system import locks
from tests.support.once import example
from tests.support.refusals import refused

NOTE, SEAL = ev.Note(text="n"), ev.Sealed(permit=0, status="done", tip="0" * 40, records=0)
DAY = "2030-01-02.jsonl"


def on_day(monkeypatch, day):
    monkeypatch.setattr(writer, "datetime", SimpleNamespace(now=lambda zone: datetime(2030, 1, day, tzinfo=zone)))


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("BERNSTEIN_KEY_DIR", raising=False)
    on_day(monkeypatch, 2)
    return Store(tmp_path / "repo")


@pytest.fixture
def log(store):
    """Its first record, two of a run, and a note."""
    log = store.writer()
    log.early = log.append("run", "test", [ev.Draining(), SEAL])
    log.append(None, "test", [NOTE])
    return log


def everything(*_):
    return True


def read(store, *witnesses, trust_root=None):
    return reader.read(store.audit, (trust_root or store.own_trust_root()).with_checkpoints(witnesses), everything)


def rotate(log):
    def handover(seq, prev_leaf):
        make_missing_keys((old := log.keys).log_id, old.generation + 1)
        new = Keyring.load(old.log_id, old.generation + 1)
        text = handover_text(old.origin, seq, prev_leaf, new.export())
        note = sign_note(text, old.origin, old.checkpoint, new.checkpoint)
        return ev.KeysRotated(permit=0, trust=new.export(), handover=note.decode())

    log.append_at("test", handover)


def test_what_is_written_is_read_back_with_its_place_and_its_proof(store, log):
    records, proof = read(store)
    assert [replace(record, where="") for record in records[1:3]] == list(log.early.records)
    assert [(record.where, record.run_id) for record in records[2:]] == [(f"{DAY}:3", "run"), (f"{DAY}:4", None)]
    assert (proof.checkpoint.size, proof.unproved, [one.name for one in proof.known_checkpoints]) == (
        4,
        None,
        [reader.KEPT],
    )
    assert proof.anchor.key == log.keys.verifier


def test_details_cannot_pass_for_a_lines_own_fields(store, log):
    event = ev.Decided(
        action=operator_actions.Clean(run=""),
        facts={"a": 1, "event_type": "x"},
        policy="0" * 64,
        allowed=True,
        rules=(),
    )
    log.append(None, "test", [event])
    assert read(store)[0][-1].event == event


def test_each_link_of_a_line_is_checked(store, log):
    good, public = (store.audit / DAY).read_bytes().splitlines(keepends=True), TrustRoot(store.own_trust_root().trust)

    def third(**fields):
        envelope = json.loads(good[2])["record"] | fields
        return [*good[:2], lines.encode(log.keys.chain, envelope, SEAL), good[3]]

    for written, trust_root, reason in (
        ([*good[:2], good[3]], None, ":3: record 3 stands where record 2 belongs. Records are missing"),
        ([*good[:2], good[1]], None, "Records are repeated"),
        ([*good[:2], good[2].replace(b"test", b"best")], None, ":3: the record was altered: its HMAC"),
        ([good[0].replace(b"operator", b"intruder")], None, ":1: the record was altered: its HMAC"),
        (third(prev_leaf="0" * 64), None, f":2: the record was altered, or the link to it in {DAY}:3"),
        (third(prev_hmac="0" * 64), None, "or the link to it"),
        (third(timestamp="2030-01-03T00:00:00.000000Z"), None, "dated later than its day file"),
        (third(run_prev="0" * 64), None, "its run's previous one"),
        (third(run_id="other"), None, "its run's previous one"),
        ([*good[:3], good[3].replace(b"test", b"best")], public, ":4: the log up to here is not what the signed"),
        (good[:3], None, ":3: the log ends after 3 records, but the signed checkpoint covers 4. Its tail was cut off."),
        ([], None, "the day files are missing or empty"),
        ([*good[:3], good[3][:-1]], None, ":4: the line is cut short"),
        ([good[0][:-1] + b"\r\n"], None, "CRLF"),
        ([good[0].replace(b'"hmac"', b'"hmad"')], None, "the line is not a record"),
        ([good[0].replace(b'"record"', b'"recore"')], None, "the line is not a record"),
    ):
        (store.audit / DAY).write_bytes(b"".join(written))
        with refused(reason):
            read(store, trust_root=trust_root)


def test_a_line_that_cannot_be_decoded_is_refused_with_the_reason(log, monkeypatch):
    line = log.early.records[0].line
    for old, new, reason in (
        (b'"actor":"test"', b'"actor":1', "was altered"),
        (b'"by":""', b'"by":NaN', "cannot be read as JSON"),
        (b'"by":""', b'"by":' + b"[" * 300, "nested deeper"),
        (b'"by":""', b'"by":1', '"run.draining" record is malformed'),
        (b'"v":1', b'"v":0', "the line is not a record"),
    ):
        with refused(f"here: …{reason}"):
            lines.decode(line.replace(old, new), "here")
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", len(line))
    envelope = json.loads(line)["record"]
    assert lines.encode(log.keys.chain, envelope, ev.Draining()) == line
    with refused("longer than the limit"):
        lines.encode(log.keys.chain, envelope, ev.Draining(by="x"))


def test_a_false_checkpoint_fails_the_log_unless_it_is_unauthenticated(store, log):
    origin, ours = log.keys.origin, log.keys.checkpoint
    for note, reason in (
        (b"x" * (MAX_NOTE_BYTES + 1), "larger than the limit"),
        (b"x" * MAX_NOTE_BYTES, "not a checkpoint"),
        (b"\r\n", "CRLF"),
        (Checkpoint(origin, 0, bytes(32)).sign(ours), "covers no record"),
        (Checkpoint("other", 1, bytes(32)).sign(ours), "belongs to another log, or was altered"),
        (Checkpoint(origin, 4, bytes(32)).sign(log.keys.card), "no trusted key signed it."),
    ):
        with refused(f"told: …{reason}"):
            read(store, KnownCheckpoint("told", note))
        proof = read(store, KnownCheckpoint("told", note, unauthenticated=True))[1]
        assert (len(proof.known_checkpoints), proof.untrusted_checkpoints) == (1, 0)
    assert (
        read(store, KnownCheckpoint("told", Checkpoint(origin, 5, bytes(32)).sign(log.keys.card), True))[
            1
        ].untrusted_checkpoints
        == 1
    )
    assert (
        len(read(store, KnownCheckpoint("told", log.early.checkpoint, unauthenticated=True))[1].known_checkpoints) == 2
    )
    for size, reason in ((5, "but told covers 5…rolled back"), (2, ":2: the log up to here is not what told signed")):
        with refused(reason):
            read(store, KnownCheckpoint("told", Checkpoint(origin, size, bytes(32)).sign(ours), unauthenticated=True))


def test_after_a_rotation_only_the_new_key_signs_the_logs_own_checkpoint(store, log):
    old, stale = log.keys, store.writer()
    stale.append("live", "test", [ev.Draining()])
    rotate(log)
    log.append(None, "test", [NOTE])
    with refused("rotated while this run", BernsteinError):
        stale.append("live", "test", [ev.Draining()])
    false = KnownCheckpoint("told", Checkpoint(old.origin, 2, bytes(32)).sign(old.checkpoint), unauthenticated=True)
    with refused("not what told signed"):
        read(store, false)
    log.append(None, "test", [ev.KeyRevoked(permit=0, key_id=old.verifier.key_id_hex, from_seq=0)])
    again = read(store, false)[1].checkpoint.sign(old.checkpoint)
    read(store, KnownCheckpoint("a bundle", again))
    (store.audit / "checkpoint").write_bytes(again)
    with refused("checkpoint: no trusted key"):
        read(store)


def test_records_past_the_checkpoint_are_shown_to_nobody_and_adopted_by_the_next_writer(store, log):
    for path in (store.audit / "checkpoint", kept_checkpoint(log.keys.log_id)):
        path.write_bytes(log.early.checkpoint)
    with (store.audit / DAY).open("ab") as day:
        day.write(b"torn")
    records, proof = read(store)
    assert (len(records), proof.unproved) == (3, f"{DAY}:4")
    store.writer()
    assert read(store)[0][-1].event == ev.LogRecovered(file=DAY, adopted=1, torn=sha256(b"torn"))


def test_a_writer_notes_each_checkpoint_that_it_found_behind_or_missing_and_refuses_two(store, log):
    own, kept = store.audit / "checkpoint", kept_checkpoint(log.keys.log_id)
    for harm, size in (((store.runtime / "log-tail").unlink, 4), (own.unlink, 5), (kept.unlink, 5)):
        harm()
        assert store.writer().size == size
    kept.write_bytes(log.early.checkpoint)
    assert (store.writer().size, read(store)[0][-1].event.adopted) == (6, 0)
    own.unlink()
    with refused("checkpoint: the file is missing"):
        read(store)
    kept.unlink()
    with refused("both checkpoints are missing…Nothing is added"):
        store.writer()


def test_a_first_append_that_was_cut_short_is_adopted(store):
    log = store.writer()
    (store.audit / "checkpoint").unlink()
    kept_checkpoint(log.keys.log_id).unlink()
    assert store.writer().size == 2 and read(store)[0][-1].event.adopted == 1
    (store.audit / "checkpoint").unlink()
    kept_checkpoint(log.keys.log_id).unlink()
    with refused("both checkpoints are missing"):
        store.writer()


def test_the_cached_tail_counts_only_with_its_hmac_and_for_this_very_end(store, log):
    cache, day = store.runtime / "log-tail", store.audit / DAY

    def recalled():
        return tail.load_cache(cache, store.audit, reader.day_sizes(store.audit), store.own_trust_root())

    assert recalled().chain.tree.root() == read(store)[1].checkpoint.root
    for path, data in (
        (cache, cache.read_bytes() + b" "),
        (day, day.read_bytes().replace(b'"text":"n"', b'"text":"m"')),
        (day, b"\n" + day.read_bytes()),
        (day, day.read_bytes()[:-1] + b" "),
        (store.audit / "checkpoint", log.early.checkpoint),
    ):
        before = path.read_bytes()
        path.write_bytes(data)
        assert recalled() is None
        path.write_bytes(before)


def test_a_follower_gives_each_record_once_and_only_under_a_true_checkpoint(store, log, monkeypatch):
    follower, seen = LogFollower(store, store.own_trust_root(), everything), []
    assert follower.has_new_records()
    follower.read_new(seen.append)
    assert not follower.has_new_records()
    for day in (2, 3):
        on_day(monkeypatch, day)
        note = log.append(None, "test", [NOTE]).checkpoint
    assert follower.has_new_records()
    days.archive_day(store.audit, DAY)
    log.append(None, "test", [NOTE])
    (own := store.audit / "checkpoint").write_bytes(note)
    follower.read_new(seen.append)
    assert [record.seq for record in seen] == list(range(6))
    assert [record.where for record in seen[4:]] == [f"archive/{DAY}.gz:5", "2030-01-03.jsonl:1"]
    true = Checkpoint.from_unverified_note(note)
    for lie, reason in (
        (b"", "checkpoint: it is not"),
        (replace(true, root=bytes(32)).sign(log.keys.checkpoint), "not what its checkpoint signed"),
        (true.sign(log.keys.card), "no trusted key"),
    ):
        own.write_bytes(lie)
        with refused(reason):
            follower.read_new(seen.append)


def test_a_follower_waits_for_the_writer_only_while_the_checkpoint_is_half_written(store, log, monkeypatch):
    follower, seen, own = LogFollower(store, store.own_trust_root(), everything), [], store.audit / "checkpoint"
    follower.read_new(seen.append)
    old, new = own.read_bytes(), log.append(None, "test", [NOTE]).checkpoint
    with ExitStack() as writing:
        writing.enter_context(locks.lock_directory(store.audit, write=True))
        own.write_bytes(new[:70] + old[70:])
        monkeypatch.setattr("time.sleep", lambda _: (own.write_bytes(new), writing.close()))
        follower.read_new(seen.append)
    log.append(None, "test", [NOTE])
    monkeypatch.setattr(locks, "LOCK_WAIT_S", 0)
    with locks.lock_directory(store.audit, write=True):
        follower.read_new(seen.append)
    assert [record.seq for record in seen] == list(range(log.size))


def test_an_objection_to_a_record_ends_the_visits_and_is_raised(store, log):
    seen = []

    def visit(record):
        seen.append(record.seq)
        store.blobs.get("absent")

    with refused("absent is missing"):
        reader.scan(store.audit, store.own_trust_root(), lambda seq, kind, run: run == b"run", visit)
    assert seen == [1]
    with refused("absent is missing"):
        LogFollower(store, store.own_trust_root(), everything).read_new(visit)


def test_making_a_bundle_takes_memory_for_one_copy_of_it(log):
    first, seal = log.early.records
    many, blobs = [first.line] * 5000, {str(number): bytes(1000) for number in range(1000)}
    tracemalloc.start()
    try:
        size = len(bundle.make_bundle(many, seal, blobs, [], log.key_history, log.keys, text=True))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size <= peak < 1.3 * size


def test_a_bundle_opens_only_as_it_was_signed(log, store, monkeypatch):
    first, seal = log.early.records
    trust, blobs = store.own_trust_root().trust, {sha256(b"a"): b"a"}

    def made(records=(first, seal), last=seal):
        return bundle.make_bundle(
            [one.line for one in records], last, blobs, ["0" * 64], log.key_history, log.keys, text=True
        )

    found = bundle.open_bundle(data := made(), "b", trust)
    assert [(one.where, one.event) for one in found.records] == [("b:2", first.event), ("b:3", SEAL)]
    assert (found.get(sha256(b"a")), found.header.erased, found.checkpoint.size) == (b"a", ("0" * 64,), 3)
    assert found.anchor.key == log.keys.verifier
    with refused("is missing", MissingBlobError):
        found.get("0" * 64)
    *body, last = data.splitlines(keepends=True)
    text = json.loads(last)["signature"].partition("\n\n")[0] + "\n"

    def signed(*keys):
        note = sign_note(text, log.keys.origin, *keys).decode()
        return b"".join(body) + bundle.SignatureLine(signature=note).canonical() + b"\n"

    for bad, reason in (
        (gzip.compress(data), "an archive"),
        (b" " + data, "b:1: this is not a bundle's header"),
        (data.replace(b"\n", b"\r\n"), "changed to CRLF"),
        (b'{"a":' * 300 + b"\n", "nested deeper"),
        (made([seal]), "b:2: this record or the line before"),
        (made(last=replace(seal, run_id="other")), "b:2: this record or the line before"),
        (made([first]), "b:3: the run's records end here"),
        (made([]), "b:2: the run's records end here"),
        (made(last=replace(seal, line=first.line)), "b:3: the seal is not in the signed checkpoint"),
        (body[0] + first.line[:-9], "b:2: the line is cut short"),
        (body[0] + first.line[:-1] + bytes(2**20), "b:2: the line is longer"),
        (data.replace(b'"YQ=="', b'"Yg=="'), "b:5: the header or a blob is not"),
        (data[:-1], "b:5: this is not a bundle's signature"),
        (signed(log.keys.card), "b:5: no trusted key"),
        (signed(log.keys.checkpoint, log.keys.card), "is not what this line signed"),
    ):
        with refused(reason):
            bundle.open_bundle(bad, "b", trust)
    (path := store.root / "bundle").write_bytes(data)
    monkeypatch.setattr(bundle, "MAX_BUNDLE_BYTES", len(data))
    monkeypatch.setattr(bundle, "_MAX_HEADER_BYTES", len(body[0]))
    assert (bundle.read_file(path), bundle.read_header(data, "b")) == (data, found.header)
    path.write_bytes(data + b" ")
    for over in (made, lambda: bundle.read_file(path), lambda: bundle.read_header(b" " + data, "b")):
        with refused("the limit of"):
            over()
    with refused("the limit of"):
        bundle.read_file(type(path)("/dev/zero"))


def test_a_blob_is_its_bytes_and_may_be_gone_only_if_erased(tmp_path):
    blobs = Blobs(tmp_path, {"erased"})
    digest = blobs.put_text("a")
    (blobs.directory / digest).write_text("ab")
    with refused("was altered"):
        blobs.unless_erased(digest)
    assert [blobs.text(one) for one in (blobs.put(b"a"), None, "erased")] == ["a", "", "[erased]"]
    with refused("is missing", MissingBlobError):
        blobs.text("other")


def test_evidence_is_never_read_or_written_through_a_link_or_a_pipe(tmp_path):
    (target := tmp_path / "target").write_bytes(b"abc")
    (tmp_path / "soft").symlink_to(target)
    os.mkfifo(tmp_path / "pipe")
    for name, reason in (("soft", "symbolic link"), ("pipe", "not a plain file")):
        with refused(reason):
            files.open_regular_file(tmp_path / name)
    os.link(target, tmp_path / "hard")
    for name in ("soft", "hard", "pipe"):
        files.overwrite(tmp_path / name, b"new", sync=False)
        assert (files.read_if_present(tmp_path / name, 3), files.read_if_present(target, 1)) == (b"new", b"ab")


def test_a_file_is_written_in_place_only_where_a_crash_cannot_tear_it(tmp_path, monkeypatch):
    path, synced = tmp_path / "file", []
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, synced.append)
    for before, after, sync, in_place in ((512, 512, 1, 1), (513, 513, 1, 0), (3, 2, 1, 0), (3, 2, 0, 1)):
        path.write_bytes(b"a" * before)
        inode = path.stat().st_ino
        synced.clear()
        files.overwrite(path, b"b" * after, sync=sync)
        assert (path.read_bytes(), path.stat().st_ino == inode, len(synced)) == (b"b" * after, in_place, sync)


def test_an_append_syncs_its_records_and_a_new_days_name_before_either_checkpoint(store, log, monkeypatch):
    synced = []
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, lambda fd: synced.append(os.path.basename(os.readlink(f"/proc/self/fd/{fd}"))))
    kept = kept_checkpoint(log.keys.log_id).name
    for day, first in ((2, [DAY]), (3, ["2030-01-03.jsonl", "audit"])):
        on_day(monkeypatch, day)
        synced.clear()
        log.append(None, "test", [NOTE])
        assert synced == [*first, "checkpoint", kept]


def test_readers_share_the_lock_and_nobody_shares_it_with_a_writer(store, log, monkeypatch):
    monkeypatch.setattr(locks, "LOCK_WAIT_S", 0)
    with locks.lock_directory(store.audit, write=False):
        read(store)
        for write in (
            store.writer,
            lambda: log.append(None, "test", [NOTE]),
            lambda: days.archive_day(store.audit, DAY),
        ):
            with refused("held the lock", BernsteinError):
                write()
    with locks.lock_directory(store.audit, write=True), refused("held the lock", BernsteinError):
        read(store)


def test_an_archived_day_holds_the_same_bytes_and_the_plain_one_goes_last(tmp_path):
    data, packed = b"a\n" * 3 + b"b" * 2**21, tmp_path / f"archive/{DAY}.gz"
    (tmp_path / DAY).write_bytes(data)
    (tmp_path / DAY).chmod(0o640)
    assert list(days.lines_after(tmp_path, DAY, 5, 2)) == [b"a\n", b"a"]
    assert [len(line) for line in days.lines(tmp_path, DAY, len(data))][3:] == [2**20 + 1, 2**20 - 1]
    days.archive_day(tmp_path, DAY)
    assert (days.day_names(tmp_path), packed.stat().st_mode & 0o777) == ([f"{DAY}.gz"], 0o640)
    assert b"".join(days.lines(tmp_path, f"{DAY}.gz", 0)) == data
    assert list(days.lines_after(tmp_path, DAY, 5, 2)) == [b"a\n", b"a"], "it was archived after it was listed"
    (tmp_path / DAY).write_bytes(b"other")
    (tmp_path / "archive/other.gz").touch()
    assert days.day_names(tmp_path) == [DAY]
    for content, reason in ((gzip.compress(b"a"), "so both stay"), (b"a", "damaged"), (gzip.compress(data), "limit")):
        packed.write_bytes(content)
        with refused(reason):
            days.archive_day(tmp_path, DAY)
    assert (tmp_path / DAY).exists()


def test_the_newest_day_must_not_be_archived(store, log):
    days.archive_day(store.audit, DAY)
    with refused("the log's newest day"):
        store.writer()


def test_upkeep_tells_the_holds_in_force_and_what_each_sink_lacks(store, log):
    def decided(action, allowed=True):
        return ev.Decided(action=action, facts={}, policy="0" * 64, allowed=allowed, rules=())

    def upload(sink="s", **fields):
        permit = (
            log.append(None, "test", [decided(operator_actions.Upload(sink=sink, host="", port=0, **fields))])
            .records[0]
            .seq
        )
        log.append(None, "test", [ev.Stored(permit=permit, name="n")])

    holds = [operator_actions.Hold(kind=kind, name=name, reason="why") for kind, name in (("hold", "a"), ("hold", "b"))]
    holds.append(operator_actions.Hold(kind="release_hold", name="a", reason=""))
    denied = holds[1].model_copy(update={"kind": "release_hold"}), operator_actions.Erase(blob="1" * 64, reason="")
    log.append(None, "test", [*map(decided, holds), *(decided(action, False) for action in denied)])
    upload()
    upload(run="run")
    upload("t")
    log.append("later", "test", [SEAL])
    log.append(None, "test", [decided(operator_actions.Erase(blob="0" * 64, reason="")), NOTE])
    found, sink = HoldsAndUploads.of(store.audit, store.own_trust_root()), operator_actions.Sink(url="s")
    assert (found.holds, found.erased, found.sealed) == ({"b": "why"}, {"0" * 64}, {"run": 2, "later": 15})
    assert (found.covered(sink), found.records_due(sink), found.runs_due(sink)) == (10, 3, ["later"])
    assert found.runs_due(operator_actions.Sink(url="s", with_text=True)) == ["later", "run"]
    assert found.records_due(operator_actions.Sink(url="new")) == 12
    found.visit(log.append(None, "test", [NOTE]).records[0])
    assert found.records_due(sink) == 4


def test_a_store_tells_no_log_from_a_damaged_one_and_from_anothers(store):
    with refused("there is no log"):
        store.own_trust_root()
    log_id = store.writer().keys.log_id
    assert ((store.sdd / ".gitignore").read_text(), store.runtime.stat().st_mode & 0o777) == ("*\n", 0o700)
    (store.sdd / "log-id").unlink()
    assert store.log_id() == log_id
    shutil.rmtree(key_dir(log_id))
    with refused("no key is trusted", UndecidedError):
        store.own_trust_root()
    (store.audit / "checkpoint").unlink()
    for use, reason in ((store.own_trust_root, "missing or damaged"), (store.writer, "has records and no checkpoint")):
        with refused(reason):
            use()


def test_a_new_log_keeps_and_binds_the_one_before_it(store, log):
    old, data, blob = log.keys.log_id, (store.audit / DAY).read_bytes(), store.blobs.put(b"a")
    (place := store.audit / "earlier" / old).mkdir(parents=True)
    (place / DAY).touch()
    with refused("would replace it", UsageError):
        store.writer(new_log=True)
    (place / DAY).unlink()
    assert store.writer(new_log=True).keys.log_id != old
    [created], earlier = read(store)[0], Store(store.root, old)
    assert (created.event.earlier[f"{old}/{DAY}"], len(created.event.earlier)) == (sha256(data), 2)
    assert (len(read(earlier)[0]), earlier.blobs.get(blob)) == (4, b"a")


def test_no_folder_of_the_state_is_made_through_a_link(store):
    for _ in range(2):
        store.make_folders("more")
    (store.sdd / "more").rmdir()
    (store.sdd / "more").symlink_to(store.root)
    with refused("symbolic link", UsageError):
        store.make_folders("more")


@pytest.fixture
def pages_of_four(monkeypatch):
    monkeypatch.setattr(chain, "_PAGE_HEIGHT", 2)
    for module in (chain, index):
        monkeypatch.setattr(module, "PAGE_RECORDS", 4)


def test_the_index_never_steps_over_a_revocation(store, pages_of_four):
    """The rotation is in the first page, which is always read, so no HMAC would give a skipped revocation away."""
    old = (log := store.writer()).keys.verifier
    rotate(log)
    log.append(None, "test", [NOTE] * 4 + [ev.KeyRevoked(permit=0, key_id=old.key_id_hex, from_seq=0)] + [NOTE] * 8)
    assert [store.index().verified_head.key_history.is_revoked_between(1, 1) for _ in range(2)] == [True, True]


def test_the_index_knows_which_runs_started_and_hides_no_kind_of_operator_action(store, pages_of_four):
    start, log, seen = next(iter(example()[1].runs.values()))[0].event, store.writer(), []
    log.append(None, "test", [NOTE] * 4 + [ev.Done(permit=0)] + [NOTE] * 7)
    log.append("refused", "test", [start.model_copy(update={"allowed": False})])
    log.append("run", "test", [start, ev.Draining()])
    log.append(None, "test", [NOTE] * 4)
    for _ in range(2):
        found = store.index()
        assert (found.runs, found.named) == ({"run": start.action.base}, {"refused", "run"})
    found.scan(everything, lambda record: seen.append(record.seq), operator_actions=[ev.Done.TYPE])
    assert seen == [*range(8), *range(16, 20)]
