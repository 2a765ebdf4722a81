"""The fixtures in `tests/frozen/` are as their release wrote them, and hold all that it could record."""

import hashlib
import json
import tarfile

import pytest

from tests.support.frozen import FROZEN, names, records_in
from tests.support.verifiers import AUDIT

# Never change a line. Evidence that today's code refuses is a fault of today's code.
DIGESTS = {
    "0.1.0/agents": "7806c7b3963c5bae00e52abe7bda29a78eb5dd51885a8a0524a7e7d66dd4c96d",
    "0.1.0/checks": "e5ef689b1079afc830f4554142e839a8745cc18dbc21198667e1f2dcdfeaaf72",
    "0.1.0/evolve": "d2c829e0f78adcd8dfa0c8b246ef329963fc21427aedde9019c5f03cc5822b19",
    "0.1.0/killed-mid-attempt": "834c67f30fdd821ff4e4b31fd5f109f6d80a634ac03e9504959402c891a08f95",
    "0.1.0/killed-mid-landing": "1cea870c0d0b59262356d593e4a40ce40b78dcd9d115121f192cffb6888b66c7",
    "0.1.0/killed-mid-promotion": "763e22ef40cb1623e3a0323396d04ccc87c3a3e7a01d4d70115e3c032e014037",
    "0.1.0/killed-mid-record": "10b7733fcf4ddbf6b942cabdd9a38bb39eaa8e6b3d2c771728159552d2676259",
    "0.1.0/operator": "702b07b10c5bb89fdff1705b8f27981c5b7fe903d2d1200268604912749e8d46",
    "0.1.0/paused-for-approval": "d3f4ec889207d5f2d5c265d46a694db742c67cbcd4c80a0d4025fb91a092147f",
    "0.1.0/pulls": "35aea35eae5d9df65c8d5ea65bbca20f326b194127ed451d067d016f3c80f372",
    "0.1.0/recovered": "0a834823b774e9908e7810590060e1dc2e731d1c22e5dfa26671be1ae2529f28",
    "0.1.0/regulated": "31e1b508dedc47f4ac0353401866ae340091677ee7eb40a4eeb006d98689ec06",
    "0.1.0/served": "1fc2a78152e10a5beb745c31d48d521483cee3e22aefcc8a25d542b18b3e6e3c",
    "0.1.0/stopped": "fa851ad0a1fbc593b1f712c1e5b941b8ee60a375d0beff9256990d234fa0a57a",
    "examples/format-1": "998fd88b131f5f1dd5f284d9a6a33db51f1cdadc666dc74c0603d962950ed9c9",
    "examples/format-1-signed": "da95701d7e48b7cdca40bbf03e7ddfb42dc186720d901c10a2185fc0122eeb4b",
}

RUN_ACTIONS = """
    abandon accept add_tasks amend_task approve block block_task call_model cancel_task catch_up check claim_task
    collect complete_task connect drop fail fail_task file_tickets foresee hook keep_login land merge pause post_tasks
    promote read reject report_progress resolve resume_run retry route seal set_up spawn start_run wait
"""
OPERATOR_ACTIONS = """
    add_schedule add_sink add_ticket announce apply_change approve_change archive chat_command claim_ticket clean
    close_breaker close_task contact erase fire_schedule forget_pull give_up_pull hold keep_evidence listen
    miss_firings probe propose_change reject_change release_hold release_ticket remember remove_schedule remove_sink
    revert_change revoke_key rotate_keys set_retention take_webhook timestamp track_pull trust upload
"""
EVENT_TYPES = """
    attempt.answered attempt.collected attempt.exited attempt.prepared blob.erased candidate.built
    candidate.conflicted candidate.foreseen check.finished connection.closed effect.finished evidence.kept
    gate.decision hook.finished keys.revoked keys.rotated lineage.file log.created log.recovered log.timestamped
    model.called operator.note permit.voided provider.resumed run.draining run.not_promoted run.promoted run.resumed
    run.sealed run.started run.stopping run.target_moved set_up.finished sink.stored task.landed
"""


def digest_of(folder):
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()):
        digest.update(name.encode() + b"\0" + hashlib.sha256((folder / name).read_bytes()).digest())
    return digest.hexdigest()


@pytest.fixture(scope="module")
def records():
    return [record for name in names() for record in records_in(FROZEN / "0.1.0" / name / "audit")]


def test_no_fixture_was_changed_or_made_again():
    folders = [path for path in (*FROZEN.glob("*/*"), *AUDIT.glob("examples/*")) if path.is_dir()]
    assert {f"{path.parent.name}/{path.name}": digest_of(path) for path in folders} == DIGESTS


def test_the_first_releases_fixtures_hold_each_of_its_kinds_of_action_and_event(records):
    decisions = [record["details"] for record in records if record["event_type"] == "gate.decision"]
    allowed = {one["action"]["kind"] for one in decisions if one["allowed"]}
    assert len(set(RUN_ACTIONS.split())) == 39
    assert allowed == {*RUN_ACTIONS.split(), *OPERATOR_ACTIONS.split()}
    assert {one["action"]["kind"] for one in decisions if not one["allowed"]} >= {"build_image", "connect", "land"}
    assert {record["event_type"] for record in records} == set(EVENT_TYPES.split())


@pytest.mark.parametrize("name", names())
def test_each_run_of_a_fixture_has_a_name_and_its_archive_stays_within_the_checkout(name):
    folder = FROZEN / "0.1.0" / name
    started = {record["run_id"] for record in records_in(folder / "audit") if record["event_type"] == "run.started"}
    assert set(json.loads((folder / "runs.json").read_text()).values()) == started
    with tarfile.open(folder / "untracked.tar.gz") as archive:
        assert all(member.isfile() or member.isdir() for member in archive)
