"""What the verifiers make of proved records, called directly on the frozen example and on small logs."""

import gzip
import hashlib
import hmac
import json
import ssl
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from bernstein.api.evidence.replay import replay, replay_records
from bernstein.crypto.note import Checkpoint
from bernstein.errors import UsageError
from bernstein.evidence.blob_references import named_blobs
from bernstein.evidence.records import events as ev
from bernstein.evidence.records import operator_actions
from bernstein.evidence.records.actions import AddTasks
from bernstein.evidence.records.spec import ReviewSubject, Task
from bernstein.log.blobs import Blobs
from bernstein.log.holds_and_uploads import HoldsAndUploads, StoredUpload
from bernstein.log.reader import TrustRoot
from bernstein.log.store import Store
from bernstein.policy.rules import SCHEMA, Rules
from bernstein.verify import original
from bernstein.verify.bundle import verify_bundle
from bernstein.verify.log import verify_log
from bernstein.verify.run_rules import RunChecker, check_card, check_placed
from bernstein.verify.simulation import simulate_decisions, with_new_files
from bernstein.verify.sink_copies import SinkComparison, SinkContents, compare
from bernstein.verify.timestamps import VerifiedTimestamp, check_token, read_certificates
from tests.support.once import EXAMPLES, TRUST, changed, example, find, kind, until
from tests.support.refusals import refused
from tests.support.rules import forbid

ROOT = EXAMPLES / "timestamp-root.pem"
NOTHING, KEY = "0" * 64, b"k" * 64
PERMISSIVE = Rules(
    {
        SCHEMA: "entity Actor; entity Run;"
        "action clean, erase, hold, timestamp appliesTo { principal: Actor, resource: Run };",
        "standard.cedar": '@id("a") permit (principal, action, resource);',
    }
).document


@pytest.fixture
def loaded():
    return example()[1]


@pytest.fixture
def records(loaded):
    """Of the second run, in which one task lands."""
    return list(loaded.runs.values())[1]


def test_the_example_log_is_counted_and_shown_record_by_record():
    seen = []
    found = verify_log(example()[0], TrustRoot(TRUST), [ROOT], watch=lambda *pair: seen.append(pair))
    assert (found.cards, found.blobs, found.erased, found.hmac_checked) == (6, 26, 4, False)
    assert [(stamp.records, stamp.trusted) for stamp in found.stamps] == [(103, True)]
    assert [record.seq for record, _ in seen] == [seq for seq in range(104) if seq != 69]
    assert all(bool(record.run_id) == bool(history) for record, history in seen)
    notes = [(run.status, run.landed, run.first_seq, run.last_seq, run.unchecked, run.unconfined) for run in found.runs]
    assert notes == [("failed", 2, 1, 68, (), False), ("done", 1, 72, 93, (), False)]


def test_a_bundle_tells_how_much_text_it_withholds():
    for name, withheld in (("with-text", 4), ("before-rotation", 15)):
        found = verify_bundle((EXAMPLES / f"good/{name}.jsonl").read_bytes(), name, TRUST)
        assert (found.cards, found.run.landed, found.withheld) == (5, 2, withheld)


class Log:
    """A real log, into which a test writes whatever it likes."""

    def __init__(self, root):
        self.store = Store(root)
        self.writer = self.store.writer()

    def add(self, event):
        return self.writer.append(None, "operator", [event])

    def decide(self, action, /, **fields):
        usual = {"facts": {}, "policy": self.store.blobs.put(PERMISSIVE), "allowed": True, "rules": ("a",)}
        return self.add(ev.Decided(**{"action": action} | usual | fields))

    def verify(self):
        return verify_log(self.store, self.store.own_trust_root())


@pytest.fixture
def new_log(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("BERNSTEIN_KEY_DIR", raising=False)
    return lambda name="repo": Log(tmp_path / name)


def test_outside_a_run_each_outcome_has_one_true_permit_of_its_own_kind(new_log):
    clean, done = operator_actions.Clean(run="r"), ev.Done(permit=1)
    for number, (fields, events, reason) in enumerate(
        (
            ({"allowed": False}, [done], ":2: this clean is recorded as denied"),
            (
                {"action": operator_actions.RotateKeys(), "allowed": False, "rules": ()},
                [done],
                ":3: effect.finished has neither",
            ),
            ({"rules": ()}, [], ":2: gate.decision has neither"),
            ({"errors": ("e",)}, [], ":2: gate.decision has neither"),
            ({}, [ev.Voided(permit=1), done], ":4: effect.finished has neither"),
            ({}, [ev.Erased(permit=1)], "blob.erased is not an outcome of clean"),
            ({"policy": NOTHING}, [], f"blobs/{NOTHING} is missing."),
        )
    ):
        (log := new_log(str(number))).decide(clean, **fields)
        for event in events:
            log.add(event)
        with refused(reason):
            log.verify()


def test_text_may_be_gone_only_by_an_erasure_that_no_hold_forbade(new_log):
    log, erase = new_log(), operator_actions.Erase(blob=NOTHING, reason="r")
    log.add(ev.LogRecovered(file="f", adopted=0, torn=NOTHING))
    with refused(":2: blobs/…no erasure of it is logged"):
        log.verify()
    log.decide(erase)
    log.decide(operator_actions.Hold(kind="hold", name="h", reason="r"))
    assert log.verify().hmac_checked
    log.decide(erase)
    with refused("erase was permitted while a legal hold"):
        log.verify()


def test_text_that_was_altered_is_not_taken_for_erased(new_log):
    log = new_log()
    log.add(ev.LogRecovered(file="f", adopted=0, torn=NOTHING))
    log.decide(operator_actions.Erase(blob=NOTHING, reason="r"))
    (log.store.blobs.directory / NOTHING).write_text("other")
    with refused(f":2: blobs/{NOTHING} was altered"):
        log.verify()


def test_a_timestamp_must_be_over_the_checkpoint_of_its_own_permit(new_log):
    for size, reason in ((2, "covers a different history"), (None, "the timestamp does not verify")):
        log = new_log(str(size))
        note = log.decide(operator_actions.Timestamp(host="h", port=1)).checkpoint
        if size:
            note = Checkpoint(log.writer.keys.origin, size, bytes(32)).sign(log.writer.keys.checkpoint)
        log.add(ev.Timestamped(permit=1, checkpoint=log.store.blobs.put(note), token=log.store.blobs.put(b"")))
        with refused(reason):
            log.verify()


def test_the_first_record_binds_the_logs_before_it(new_log, tmp_path):
    (audit := tmp_path / "repo/.sdd/audit").mkdir(parents=True)
    (audit / "2020-01-01.jsonl").write_text("{}\n")
    log = new_log()
    assert list(log.verify().created.original) == ["2020-01-01.jsonl"]
    for name, reason in (("2020-01-01", "is missing or was altered"), ("2020-01-02", "was added")):
        (audit / f"original/{name}.jsonl").write_text("other")
        with refused(f"original/{name}.jsonl {reason}"):
            log.verify()
    log.store.writer(new_log=True)
    log.verify()
    next(audit.glob("earlier/*/checkpoint")).unlink()
    with refused("earlier/…/checkpoint is missing"):
        log.verify()


def test_the_first_record_cannot_have_a_file_outside_its_folder_read(new_log, tmp_path, monkeypatch):
    (tmp_path / "repo/.sdd/audit/original").mkdir(parents=True)
    (tmp_path / "repo/.sdd/private").write_bytes(b"")
    named = {"original": {"../../private": hashlib.sha256().hexdigest()}, "earlier": {}}
    monkeypatch.setattr(Store, "_digests", lambda _, name, *patterns: named[name])
    with refused("private is missing or was altered"):
        new_log().verify()


def test_a_token_answers_one_request_for_one_checkpoint_under_a_trusted_root(tmp_path):
    *_, line, _ = next(EXAMPLES.glob("log/*.jsonl")).read_bytes().split(b"\n")
    token, note = (
        Blobs(EXAMPLES / "log").get(json.loads(line)["record"]["details"][k]) for k in ("token", "checkpoint")
    )
    (der := tmp_path / "root.der").write_bytes(ssl.PEM_cert_to_DER_cert(ROOT.read_text()))
    stamp = check_token(token, note, 3, [der])
    assert len(read_certificates([der, ROOT])) == 2
    assert (stamp.trusted, check_token(token, note, 3, [])) == (True, VerifiedTimestamp(3, stamp.time, False))
    for arguments, reason in (
        ((token, note + b"x", 3, []), "not a timestamp of this checkpoint"),
        ((token, note, 3, [], 1), "another request"),
        ((bytes.fromhex("30053003020102"), note, 3, []), "refused, with status 2"),
        ((token[:-1] + bytes([token[-1] ^ 1]), note, 3, [ROOT]), "no authority under"),
    ):
        with refused(reason):
            check_token(*arguments)
    with refused("not a certificate", UsageError):
        check_token(token, note, 3, [ROOT, EXAMPLES / "trust.json"])


def test_a_card_holds_only_for_its_own_attempt_key_and_time(loaded, records):
    spawn, signers = find(records, "spawn"), loaded.verified_head.key_history
    assert check_card(spawn, loaded.blobs, signers).task == "second"
    assert check_card(changed(spawn, allowed=False), loaded.blobs, signers) is None
    for record, reason in (
        (replace(spawn, timestamp="soon"), "timestamp is malformed"),
        (replace(spawn, timestamp="2999-01-01T00:00:00Z"), "had expired"),
        (replace(spawn, seq=5), "no trusted key"),
        (replace(spawn, run_id="other"), "another attempt"),
    ):
        with refused(f"{spawn.where}: …{reason}"):
            check_card(record, loaded.blobs, signers)
    card = spawn.event.action.card
    placed = replace(spawn, event=ev.Placed.model_construct(permit=spawn.seq, image=None, node=None, card=card))
    assert check_placed(placed, spawn.event.action, loaded.blobs, signers).task == "second"
    for lie in ({"node": "n"}, {"image": "i"}):
        with refused("another image or node"):
            check_placed(changed(placed, **lie), spawn.event.action, loaded.blobs, signers)
    with refused("another image or node"):
        audit(loaded, [*until(records, spawn), changed(placed, node="n")])


def audit(loaded, records):
    auditor = RunChecker(loaded.blobs)
    for record in records:
        auditor.check_record(record, loaded.verified_head.key_history)
    return auditor


def test_nothing_follows_a_seal_and_a_refused_run_is_no_run(loaded, records):
    with refused("was already sealed"):
        audit(loaded, [*records, records[0]])
    refusal = replace(changed(records[0], allowed=False, rules=()), actor="agent:a/1")
    assert audit(loaded, [refusal]).runs() == ()
    opened = audit(loaded, records[:1])
    assert [(run.status, run.sealed) for run in opened.runs()] == [("new", False)]
    assert {*opened.present, *opened.absent} > set(named_blobs(records[0].event)), "the tasks' own text is looked for"


def test_replay_derives_every_decision_of_the_example_again(loaded):
    name, records = next(iter(loaded.runs.items()))
    found = replay(replace(loaded, runs={name: records}))
    decisions = sum(isinstance(record.event, ev.Decided) for record in records)
    assert (found.decisions, found.difference, found.key_revoked, found.sealed) == (decisions, None, False, True)
    assert (found.run_id, found.order_left_out) == (name, decisions)


@pytest.fixture
def same_scheduler(monkeypatch):
    """Take the example's scheduler, which left no mark, for the installed one. Its first moves are still the same."""
    monkeypatch.setattr("bernstein.api.evidence.replay.scheduler_digest", lambda: "")


@pytest.mark.usefixtures("same_scheduler")
def test_replay_stops_at_the_first_action_fact_or_verdict_that_differs(loaded, records):
    route, earlier = find(records, "route"), next(iter(loaded.runs.values()))
    asked = [replace(find(earlier, name), seq=route.seq) for name in ("call_model", "connect")]
    for record, what in (
        (changed(route, {"reason": "in other words"}), None),
        (changed(route, {"model": "other"}), "action"),
        (changed(asked[0], {"task": "second"}), "action"),
        (asked[1], "action"),
        (changed(route, facts=route.event.facts | {"role": "other"}), "facts"),
        (changed(route, facts={}), "verdict"),
        (changed(route, rules=("other",)), "verdict"),
    ):
        found = replay_records(until(records, record), loaded.blobs, key_revoked=False)
        assert (found.difference and (found.difference.what, found.difference.seq)) == (what and (what, route.seq))
        assert not what or found.difference.recorded != found.difference.derived
    with refused("policies cannot be loaded"):
        replay_records([changed(records[0], policy=records[0].event.action.spec)], loaded.blobs, key_revoked=False)


@pytest.mark.usefixtures("same_scheduler")
def test_tickets_may_come_at_any_time_and_a_review_only_when_it_is_due(loaded, records):
    route, task = find(records, "route"), Task(id="t", title="T", description=NOTHING)
    review = task.model_copy(update={"subject": ReviewSubject(task="second", attempt=1, check="c")})

    def difference(task, place):
        record = replace(changed(route, facts={}, rules=()), seq=place.seq)
        record = replace(record, event=record.event.model_copy(update={"action": AddTasks(tasks=(task,))}))
        return replay_records(until(records, record), loaded.blobs, key_revoked=False).difference

    assert difference(task, route).what == "verdict"
    assert difference(review, route).derived["kind"] == "route"
    assert difference(review, find(records, "attempt.exited")).derived is None


def test_a_simulation_asks_new_rules_about_the_paths_that_landed(loaded, records):
    path = find(records, "lineage.file").event.path
    asks = f'when {{ context.touches.contains("{path}") && context.touches_only.contains("{path}") }}'
    rules = Rules.shipped([], {"new": forbid("x", "land", asks)})
    found = list(simulate_decisions(replace(loaded, runs={"run": records}), rules))
    assert [(kind(one.record), one.would_be.rules, one.touches) for one in found if one.would_be != one.was] == [
        ("land", ("x",), {path: path})
    ]


def test_a_new_file_takes_the_place_of_the_one_with_its_name_or_its_rule():
    schema = "entity A; action land appliesTo { principal: A, resource: A };"

    def rules(note, **files):
        named = {name.replace("_", "."): forbid(rule, "land") + note for name, rule in files.items()}
        return Rules({SCHEMA: schema + note, **named})

    old = rules("//old", standard_cedar="s", a="a", b="b", c="c")
    new = rules("//new", standard_cedar="s", airgap_cedar="g", regulated_cedar="r", a="z", d="b")
    found = {name: text[-3:] for name, text in with_new_files(old, new, ["airgap"]).sources.items()}
    assert found == dict.fromkeys([SCHEMA, "airgap.cedar", "a", "d"], "new") | {"standard.cedar": "old", "c": "old"}


def note_of(size):
    return f"log\n{size}\n{'A' * 43}=\n\n".encode()


def test_a_sink_must_hold_the_newest_checkpoint_and_each_bundle_that_it_was_sent():
    def sent(seq, name, run=None, sink="url"):
        upload = operator_actions.Upload(sink=sink, host="", port=0, run=run)
        return StoredUpload(seq, upload, ev.Stored(permit=seq - 1, name=name))

    uploads = [sent(2, "checkpoints/0"), sent(4, "checkpoints/1"), sent(6, "bundles/a", "a"), sent(8, "checkpoints/2")]
    uploads += [sent(9, "bundles/a", "a", "other"), sent(10, "checkpoints/3", sink="other"), sent(20, "checkpoints/4")]
    upkeep = HoldsAndUploads(sent=uploads, sealed={"a": 7, "b": 8, "c": 20})
    notes = {"checkpoints/1": note_of(4), "checkpoints/2": note_of(8), "bundles/a": note_of(3)}
    notes |= {f"artifacts/{name}": None for name in "abc"}
    copies = SinkContents("alias", notes, 5, ("x",))
    assert compare(copies, upkeep, 20) == SinkComparison("alias", 8, 2, 1, 3, 5, 1, ("b",), ("x",))
    assert [witness.note for witness in copies.known_checkpoints()] == [note_of(3), note_of(4), note_of(8)]
    for lost in ("checkpoints/2", "bundles/a"):
        with refused(f"no longer holds {lost}"):
            compare(replace(copies, notes={name: notes[name] for name in notes.keys() - {lost}}), upkeep, 20)
    with refused("an empty sink proves nothing"):
        replace(copies, notes={"artifacts/a": None}).known_checkpoints()


def originals_lines(*schemes):
    keys = {1: (KEY, ""), 2: (HKDF(SHA256(), 32, None, b"audit").derive(KEY), "bernstein:audit:v2")}
    previous = NOTHING
    for scheme in schemes:
        record, (key, prefix) = {"prev_hmac": previous, "a": 1} | ({"scheme": 2} if scheme == 2 else {}), keys[scheme]
        signed = prefix + previous + json.dumps(record, sort_keys=True)
        previous = hmac.new(key, signed.encode(), hashlib.sha256).hexdigest()
        yield json.dumps(record | {"hmac": previous}, sort_keys=True).encode() + b"\n"


def test_a_log_of_the_originals_verifies_only_whole_and_with_its_key(tmp_path, monkeypatch):
    (key := tmp_path / "key").write_bytes(KEY + b"\n")
    with refused("empty"):
        original.verify_original(tmp_path, key)
    with refused("cannot be read", UsageError):
        original.verify_original(tmp_path, tmp_path)
    first, second, third = originals_lines(1, 2, 2)
    monkeypatch.setattr(original, "MAX_LINE_BYTES", len(second))
    (tmp_path / "archive").mkdir()
    (tmp_path / "archive/2020-01-01.jsonl.gz").write_bytes(gzip.compress(first))
    (day := tmp_path / "2020-01-02.jsonl").write_bytes(second + third)
    assert original.verify_original(tmp_path, key) == 3
    for data, reason in (
        (third, "does not follow"),
        (second.replace(b'"a": 1', b'"a": 2'), "HMAC does not match"),
        (second.replace(b": ", b":"), "altered or cut short"),
        (json.dumps(dict(reversed(json.loads(second).items()))).encode() + b"\n", "altered or cut short"),
        (b"[]\n", "not a record"),
        (b" " + second, "longer than the limit"),
    ):
        day.write_bytes(data)
        with refused(f"2020-01-02.jsonl:1, …{reason}"):
            original.verify_original(tmp_path, key)


def test_the_originals_key_is_the_named_one_then_the_variables_and_only_then_the_usual(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.delenv("BERNSTEIN_AUDIT_KEY_PATH", raising=False)
    assert original.key_path(None, look_around=True) is None
    (usual := tmp_path / "bernstein/audit.key").parent.mkdir()
    usual.touch()
    assert [original.key_path(None, look_around=look) for look in (True, False)] == [usual, None]
    monkeypatch.setenv("BERNSTEIN_AUDIT_KEY_PATH", str(ROOT))
    assert [original.key_path(named, look_around=True) for named in (None, tmp_path)] == [ROOT, tmp_path]
