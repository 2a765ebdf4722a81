"""`bernstein verify`, `audit/verify.py` and `audit/verify.html` give each bundle the same verdict.

`ONLY_BERNSTEIN_SEES` and `ONLY_BERNSTEIN_ACCEPTS` name the exceptions. Each needs the log's own private key.
"""

import gzip
import json
import random
import runpy
from base64 import b64decode

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from bernstein.crypto.note import Verifier
from tests.support.containers import Boxes
from tests.support.frozen import FROZEN, FrozenProject, names
from tests.support.mutations import OpenBundle, mutate_bundle
from tests.support.project import step
from tests.support.verifiers import AUDIT, both, ours, stand_alone

FORMAT_1 = AUDIT / "examples/format-1"
TRUST, WITH_TEXT = FORMAT_1 / "trust.json", FORMAT_1 / "good/with-text.jsonl"
BEFORE_ROTATION = FORMAT_1 / "good/before-rotation.jsonl"


def respell(old, new):
    return lambda bundle: setattr(bundle, "respell", lambda line: line.replace(old, new))


def details(event_type, **fields):
    return lambda bundle: bundle.record(event_type)["details"].update(fields)


def action(kind, /, **fields):
    return lambda bundle: bundle.decision(kind)["action"].update(fields)


def blob(kind, field, change):
    return lambda bundle: bundle.change_blob(bundle.decision(kind)["action"][field], change)


def key_record(old, new):
    return lambda bundle: bundle.header.update(keys=[line.replace(old, new) for line in bundle.header["keys"]])


def spawned_at(time):
    def change(bundle):
        next(one for one in bundle.records if one["details"] is bundle.decision("spawn"))["timestamp"] = time

    return change


def in_facts(value):
    """The facts of a decision may hold any field, so a new one is no sign of a later release."""
    return respell(b'"facts":{}', b'"facts":{"a":%s}' % value)


# Changes that the holder of the log's key signed, with the exit code of each.
SIGNED = {
    "nothing": (0, lambda bundle: None),
    "an integer from 2^53 in a record": (0, details("attempt.exited", reported_micro_usd=2**53 + 1)),
    "spaces in a record": (0, respell(b'"allowed":true', b'"allowed": true')),
    "a later bundle": (3, lambda bundle: bundle.header.update(bundle=2)),
    "a later header field": (3, lambda bundle: bundle.header.update({"\U0001f600": 1})),
    "a later record": (3, lambda bundle: bundle.record("check.finished").update(v=2)),
    "a later record field": (3, lambda bundle: bundle.record("check.finished").update(colour="blue")),
    "a later event": (3, lambda bundle: bundle.record("check.finished").update(event_type="check.retried")),
    "a later field": (3, details("check.finished", retried=2)),
    "a later field that JavaScript's objects have": (3, details("check.finished", __proto__={}, constructor=1)),
    "a later value": (3, details("check.finished", status="flaky")),
    "a later action": (3, action("merge", kind="rebase")),
    "a later nested field": (3, lambda bundle: bundle.decision("start_run")["action"]["conditions"].update(later=1)),
    "later rules": (3, action("start_run", rules_version=2)),
    "a later task graph": (3, blob("start_run", "spec", lambda spec: spec["agents"]["mine"].update(later=1))),
    "a later record of keys": (3, key_record('"earlier":{}', '"earlier":{},"later":1')),
    "the key of another log": (1, key_record('"log_id":"3', '"log_id":"4')),
    "another run's name": (1, lambda bundle: bundle.header.update(run_id="20270101-000000-000000")),
    "spaces in the header": (1, respell(b'"bundle":1', b'"bundle": 1')),
    "a float in the header": (1, respell(b'"bundle":1', b'"bundle":1.0')),
    "a repeated field in the header": (1, respell(b'"bundle":1', b'"bundle":1,"bundle":1')),
    "a BOM": (1, respell(b'{"bundle":1', b'\xef\xbb\xbf{"bundle":1')),
    "invalid UTF-8": (1, respell(b'"actor":"engine"', b'"actor":"\xff"')),
    "half of a surrogate pair": (1, respell(b'"actor":"engine"', b'"actor":"\\ud800"')),
    "NaN": (1, in_facts(b"NaN")),
    "deep nesting": (1, in_facts(b"[" * 300 + b"]" * 300)),
    "a line over 1 MiB": (1, in_facts(b'"%s"' % (b"x" * 2**20))),
    "no seal": (1, lambda bundle: bundle.records.pop()),
    "no start": (1, lambda bundle: bundle.records.pop(0)),
    "a proof of the wrong length": (1, lambda bundle: bundle.header["proof"].append(bundle.header["proof"][0])),
    "a landing with no permit": (1, details("task.landed", permit=0)),
    "a landing that was denied": (1, lambda bundle: bundle.decision("land").update(allowed=False)),
    "a permit that is used twice": (1, lambda bundle: bundle.records.insert(2, bundle.record("run.started"))),
    "no policy": (1, lambda bundle: bundle.blobs.remove(bundle.blob(bundle.decision("land")["policy"]))),
    "promised text that is missing": (1, lambda bundle: bundle.header.update(text=True)),
    "a blob that no record names": (1, lambda bundle: bundle.blobs.append(b"hidden")),
    "an altered card": (1, blob("spawn", "card", lambda card: card.update(name="another"))),
    "a card for another model": (1, action("spawn", model="another")),
    "a card for another token": (1, action("spawn", token_id="0" * 32)),
    "an expired card": (1, spawned_at("2030-01-01T00:00:00.000000Z")),
}

# `bernstein verify` fails these. The other two verify them, and their result names the step, with these words.
ONLY_BERNSTEIN_SEES = {
    "a verdict that the policy does not give": (
        ("that verdicts are their policies'", "each verdict is what the Cedar policy gives"),
        lambda bundle: bundle.decision("land").update(rules=["invented"]),
    ),
    "facts that the records do not give": (
        ("that verdicts are their policies'", "each verdict is what the Cedar policy gives"),
        lambda bundle: bundle.decision("land")["facts"].update(files=0),
    ),
    "an illegal move": (("that moves were legal", "each step of a run was legal"), action("land", attempt=7)),
    "a landing after a failed check": (
        ("that checks passed", "the required checks passed"),
        respell(b'"status":"passed"', b'"status":"failed"'),
    ),
    "a field of the wrong type": (
        ("that records are well formed", "each record is well formed"),
        details("attempt.exited", exit_code=[]),
    ),
    "an approval with the starter's SSH signature": (
        ("who approved", "The SSH signatures of starters and approvers"),
        lambda bundle: bundle.decision("approve")["action"]["signature"].update(
            armoured=bundle.decision("start_run")["action"]["signature"]["armoured"]
        ),
    ),
}


# The schemas forbid these, and no release writes them. `bernstein verify` converts the value, and the others fail.
ONLY_BERNSTEIN_ACCEPTS = {
    "true for the permit 1": (1, details("run.started", permit=True)),
    "1 for true": (1, lambda bundle: bundle.decision("land").update(allowed=1)),
}


def signed_changes(regulated, folder, table):
    for name, (_, change) in table.items():
        change(bundle := regulated.opened())
        (folder / name).write_bytes(bundle.signed())
    return [folder / name for name in table]


def test_the_generated_parts_of_both_files_are_current():
    for path, content in runpy.run_path(str(AUDIT.parent / "scripts/write_verifiers.py"))["verifiers"]().items():
        assert path.read_text(encoding="utf-8") == content, "run scripts/write_verifiers.py"


def test_the_python_verifiers_agree_on_signed_changes_but_for_the_named_ones(regulated, tmp_path):
    found = {path.name: both(regulated.trust, path) for path in signed_changes(regulated, tmp_path, SIGNED)}
    assert found == {name: (code, code) for name, (code, _) in SIGNED.items()}
    for path in signed_changes(regulated, tmp_path, ONLY_BERNSTEIN_SEES):
        assert both(regulated.trust, path) == (1, 0), path.name
        assert ONLY_BERNSTEIN_SEES[path.name][0][0] in stand_alone(regulated.trust, path)[1]
    for path in signed_changes(regulated, tmp_path, ONLY_BERNSTEIN_ACCEPTS):
        assert both(regulated.trust, path) == (0, 1), path.name


@pytest.mark.browser
def test_the_page_agrees_on_signed_changes_but_for_the_named_ones(regulated, tmp_path, verify_page):
    codes = verify_page.judge([regulated.trust], signed_changes(regulated, tmp_path, SIGNED))
    assert dict(zip(SIGNED, codes, strict=True)) == {name: code for name, (code, _) in SIGNED.items()}
    assert set(verify_page.judge([regulated.trust], signed_changes(regulated, tmp_path, ONLY_BERNSTEIN_SEES))) == {0}
    not_checked = verify_page.text().split("\nWhat this page did not check\n")[1]
    assert [words for (_, words), _ in ONLY_BERNSTEIN_SEES.values() if words not in not_checked] == []
    assert verify_page.judge([regulated.trust], signed_changes(regulated, tmp_path, ONLY_BERNSTEIN_ACCEPTS)) == [1, 1]


@pytest.mark.browser
def test_the_page_agrees_on_every_frozen_bundle(tmp_path, verify_page):
    examples = sorted(FORMAT_1.glob("[gb]*/*"))
    signed = AUDIT / "examples/format-1-signed"
    groups = [(trust, examples) for trust in FORMAT_1.glob("trust*.json")]
    groups.append((signed / "trust.json", [signed / "bundle.jsonl", WITH_TEXT]))
    for release in sorted(path.name for path in FROZEN.iterdir() if path.is_dir()):
        for name in names(release):
            project = FrozenProject(tmp_path / release / name, name, release)
            bundles = [*project.bundles().values(), *project.folder.glob("*.jsonl")]
            groups += [(trust, bundles) for trust in project.folder.glob("trust*.json") if bundles]
    seen = []
    for trust, bundles in groups:
        codes = verify_page.judge([trust], bundles)
        assert [both(trust, bundle) for bundle in bundles] == [(code, code) for code in codes], trust
        seen += codes
    assert seen.count(0) > 50 and seen.count(1) > 8


@pytest.mark.browser
def test_all_three_agree_on_a_new_run_in_a_container_and_on_each_text_that_it_lacks(project, tmp_path, verify_page):
    project.configure(env={"COLOUR": "blue"})
    project.run(step("a", "echo said; touch a"), flags=Boxes(project).flags)
    project("audit", "export", "--with-text", "-o", whole := tmp_path / "whole", code=0)
    (trust := tmp_path / "trust.json").write_text(project("keys", "export", code=0).out)
    key = load_pem_private_key((project.key_dir / "checkpoint.key").read_bytes(), None)
    changes = {"another node": respell(b'"node":"node-1"', b'"node":"node-2"')}
    for index in range(len(OpenBundle(whole.read_bytes(), key).blobs)):
        changes[f"no blob {index}"] = lambda bundle, index=index: bundle.blobs.pop(index)
    for name, change in changes.items():
        change(bundle := OpenBundle(whole.read_bytes(), key))
        (tmp_path / name).write_bytes(bundle.signed())
    bundles, codes = [whole, *(tmp_path / name for name in changes)], [0, *[1] * len(changes)]
    assert verify_page.judge([trust], bundles) == codes
    assert [both(trust, path) for path in bundles] == [(code, code) for code in codes]


@pytest.mark.browser
def test_every_unsigned_mutation_fails_all_three(tmp_path, verify_page):
    data, chance = WITH_TEXT.read_bytes(), random.Random(1)
    mutations = [mutate_bundle(data, chance) for _ in range(300)]
    mutations += [b"", b"\n", data + b"\n", gzip.compress(data), b"x" * 20_000_000, b'{"a":' * 100_000 + b"\n"]
    mutations += [b"\xef\xbb\xbf" + data, data.decode().encode("utf-16"), data.replace(b"\n", b"\r\n")]
    bundles = [tmp_path / f"{number}.jsonl" for number in range(len(mutations) + 1)]
    for path, mutation in zip(bundles, mutations, strict=False):
        path.write_bytes(mutation)
    with bundles[-1].open("wb") as file:
        file.truncate(512 * 2**20 + 1)
    assert verify_page.judge([TRUST], bundles) == [1] * len(bundles)
    assert {both(TRUST, path) for path in bundles} == {(1, 1)}
    *_, crlf, oversized = verify_page.rows("bundles")
    assert ("CRLF" in crlf[2], "limit of 512 MiB" in oversized[2]) == (True, True)


def change_any_field(bundle, chance):
    """Drop a record, or drop or replace one value anywhere in the details of one."""
    owner = chance.choice(bundle.records)
    if chance.random() < 0.15:
        return bundle.records.remove(owner)
    name = "details"
    while isinstance(owner[name], dict) and owner[name] and (name == "details" or chance.random() < 0.8):
        owner, name = owner[name], chance.choice(sorted(owner[name]))
    if chance.random() < 0.2:
        return owner.pop(name)
    return owner.update({name: chance.choice([None, 0, 5, "", "other", "0" * 64, True, False, [], ["x"], {}])})


@pytest.mark.browser
def test_on_signed_nonsense_the_page_agrees_with_the_script_and_both_refuse_no_valid_run(
    regulated, tmp_path, verify_page
):
    chance, bundles = random.Random(1), [tmp_path / f"{number}.jsonl" for number in range(200)]
    for path in bundles:
        change_any_field(bundle := regulated.opened(), chance)
        path.write_bytes(bundle.signed())
    codes = dict(zip(bundles, verify_page.judge([regulated.trust], bundles), strict=True))
    for path, code in codes.items():
        own_code, message = stand_alone(regulated.trust, path)
        assert own_code == code, path
        assert code == 0 or "wrong type" in message or ours(regulated.trust, path)[0] != 0, path
    assert set(codes.values()) == {0, 1, 3}


def trust_cases(folder):
    """By name: trust files, and the codes that they give the bundles from before and after the example's rotation."""
    text = TRUST.read_text()
    latest, first = json.loads(text), json.loads((FORMAT_1 / "trust-before-rotation.json").read_text())
    old_key, new_key = first["checkpoint_key"], latest["checkpoint_key"]
    shared_key = str(Verifier("bernstein/*", b64decode(old_key.split("+", 2)[2])[1:]))
    shared = first | {"checkpoint_key": shared_key}
    stranger = json.loads((AUDIT / "examples/format-1-signed/trust.json").read_text())

    def revoking(key, from_seq):
        return stranger | {"revoked_keys": [{"key": key, "from_seq": from_seq}]}

    cases = {
        "the first key": ([first], [0, 0]),
        "a stranger's key": ([stranger], [1, 1]),
        "several files": ([stranger, latest], [0, 0]),
        "a shared key": ([shared], [0, 0]),
        "a revoked shared key": ([shared, revoking(shared_key, 0)], [1, 1]),
        "a shared key that is revoked for this log": ([shared, revoking(old_key, 0)], [1, 1]),
        "the old key revoked from the start": ([latest, revoking(old_key, 0)], [1, 3]),
        "the old key revoked from past the run": ([latest, revoking(old_key, 2**70)], [1, 0]),
        "the earlier of two revocations": ([latest, revoking(old_key, 0), revoking(old_key, 999)], [1, 3]),
        "the new key revoked": ([first, revoking(new_key, 0)], [0, 1]),
        "no card key": ([latest | {"jwks": {"keys": []}}], [1, 1]),
        **{name: ([text.encode(name)], [0, 0]) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")},
        "a wrong key id": ([first | {"checkpoint_key": old_key.replace("+4f", "+5f")}], [2, 2]),
        "no keys": ([{}], [2, 2]),
        "a list": ([[]], [2, 2]),
        "an organisation's policy": ([b"organisation: Acme\nversion: 1\n"], [2, 2]),
        "an empty file": ([latest, b""], [2, 2]),
        "a bundle": ([WITH_TEXT.read_bytes()], [2, 2]),
        "over 1 MiB": ([latest | {"padding": "x" * 2**20}], [2, 2]),
    }
    for name, (documents, codes) in cases.items():
        files = [folder / f"{name} {number}.json" for number in range(len(documents))]
        for file, document in zip(files, documents, strict=True):
            file.write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
        yield name, files, codes


def test_the_python_verifiers_agree_on_each_kind_of_trust_file(tmp_path):
    for name, files, codes in trust_cases(tmp_path):
        assert [both(files, bundle) for bundle in (BEFORE_ROTATION, WITH_TEXT)] == [(c, c) for c in codes], name


@pytest.mark.browser
def test_the_page_agrees_on_each_kind_of_trust_file(tmp_path, verify_page):
    for name, files, codes in trust_cases(tmp_path):
        assert verify_page.judge(files, [BEFORE_ROTATION, WITH_TEXT]) == codes, name
