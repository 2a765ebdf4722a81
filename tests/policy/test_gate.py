import asyncio
import copy
import inspect
import json
import re
from typing import get_args, get_origin
from unittest.mock import Mock

import pytest

from bernstein.config.policy_cases import default_facts
from bernstein.engine.loop import EFFECTS
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records import actions
from bernstein.gateway.upstream import Upstreams
from bernstein.git import evidence_refs
from bernstein.git.landing import candidates, refs
from bernstein.git.workspace import snapshots
from bernstein.log.store import Store
from bernstein.net.timestamp_authority import request_timestamp
from bernstein.policy.gate import Denial, Permit, PermitError, PolicyGate
from bernstein.policy.rules import PROFILES, SCHEMA, Rules, shipped_dir
from bernstein.sandbox.bubblewrap import Bubblewrap
from bernstein.sandbox.unconfined import Unconfined

SEAL = actions.Seal(status="done")


def test_shipped_profiles_decide_as_their_cases_say_and_every_prohibition_has_one(project):
    found = project.json("policy", "test")
    assert [(row["file"], row["untested_rules"]) for row in found["policies"]] == [
        (f"{name}.cedar", []) for name in PROFILES
    ]
    assert found["passed"] and all(row["passed"] == row["cases"] > 10 for row in found["policies"])


def with_extra(policy):
    return Rules(json.loads(Rules.shipped([]).document) | {"extra.cedar": policy})


def test_a_prohibition_that_errors_denies():
    rules = with_extra(
        '@id("x") forbid (principal, action == Action::"land", resource) '
        "when { context.files + 9223372036854775807 < 0 };"
    )
    ruling = rules.judge("scheduler", "land", "run", default_facts(rules, "land"))
    assert not ruling.allowed
    assert "overflow" in ruling.errors[0] and "x in extra.cedar" in ruling.errors[0]


@pytest.mark.parametrize(("kind", "facts"), [("land", {}), ("promote", {"checks_passed": "yes"}), ("unheard_of", {})])
def test_facts_that_do_not_fit_the_schema_deny(kind, facts):
    assert not Rules.shipped([]).judge("scheduler", kind, "run", facts).allowed


@pytest.mark.parametrize(
    "policy",
    [
        "forbid (",
        '@id("x") forbid (principal, action, resource) when { context.nothing };',
        "permit (principal, action, resource);",
    ],
)
def test_a_bad_policy_is_refused_when_it_is_loaded(policy):
    with pytest.raises(UsageError, match=r"extra\.cedar"):
        with_extra(policy)


def test_the_schema_names_every_action():
    schema = (shipped_dir() / SCHEMA).read_text()
    declared = set(re.findall(r"\w+", " ".join(re.findall(r"^action ([\w,\s]+?)\sappliesTo", schema, re.MULTILINE))))
    assert declared == {
        name
        for kind in get_args(get_args(actions.Action)[0])
        for name in get_args(kind.model_fields["kind"].annotation)
    }


@pytest.fixture
def writer(tmp_path, monkeypatch):
    monkeypatch.setenv("BERNSTEIN_KEY_DIR", str(tmp_path / "keys"))
    return Store(tmp_path).writer()


def request(writer, actor):
    async def append(actor, events):
        return writer.append("run", actor, events)

    return asyncio.run(PolicyGate(Rules.shipped([]), "run", append).request(actor, SEAL, {}))


def last_record(writer):
    return json.loads(max(writer.directory.glob("*.jsonl")).read_bytes().splitlines()[-1])["record"]


def test_a_permit_is_on_disk_under_a_checkpoint_and_works_once(writer):
    permit = request(writer, "scheduler")
    assert (last_record(writer)["seq"], last_record(writer)["details"]["allowed"]) == (permit.seq, True)
    assert (writer.directory / "checkpoint").read_bytes() == permit.checkpoint
    assert permit.redeem() == SEAL
    for misuse in (permit.redeem, lambda: copy.copy(permit), lambda: Permit(SEAL, None, object())):
        with pytest.raises(PermitError):
            misuse()


def test_a_denial_is_recorded_too(writer):
    assert request(writer, "agent:a/1") == Denial((), "no rule allows it")
    assert last_record(writer)["details"]["allowed"] is False


def test_no_permit_exists_when_the_record_cannot_be_synced(writer, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(BernsteinError, match="No space left"):
        request(writer, "scheduler")


@pytest.mark.parametrize(
    "effect",
    [
        *(bind(Mock()).func for bind in EFFECTS.values()),
        refs.open_branch,
        refs.land,
        evidence_refs.store_bundle,
        request_timestamp,
        refs.promote,
        snapshots.snapshot,
        candidates.merge,
        Bubblewrap.run,
        Unconfined.run,
        Upstreams.call,
    ],
)
def test_every_effect_takes_a_permit(effect):
    assert get_origin(inspect.signature(effect).parameters["permit"].annotation) is Permit
