"""Evidence from a later release is undecided if it is well signed, and altered if it is not."""

import json

import pytest

from bernstein.crypto.canonical import jcs
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.spec import RunSpec
from bernstein.log.lines import decode
from tests.support.forge import first, rewrite
from tests.support.patched import patched
from tests.support.project import step
from tests.support.verifiers import AUDIT, both


def test_a_newer_field_is_written_only_when_it_has_another_value_than_its_default():
    class Later(ev.Checked):
        __module__ = ev.__name__
        retried: int = 0

    usual = {"permit": 1, "name": "tests", "status": "passed"}
    assert Later(**usual).as_json_data() == ev.Checked(**usual).as_json_data()
    assert Later(**usual, retried=2).as_json_data() == ev.Checked(**usual).as_json_data() | {"retried": 2}


def test_what_the_first_release_wrote_is_written_the_same_today():
    log = AUDIT / "examples/format-1-signed/log"
    for line in next(log.glob("*.jsonl")).read_bytes().splitlines(keepends=True):
        event = decode(line, "").event
        assert jcs(json.loads(line)["record"]["details"]) == event.canonical()
        if spec := getattr(getattr(event, "action", None), "spec", None):
            stored = (log / "blobs" / spec).read_bytes()
            assert RunSpec.model_validate_json(stored).canonical() == stored


def action_of(records, kind):
    return next(one["details"]["action"] for one in records if one["details"].get("action", {}).get("kind") == kind)


@pytest.mark.slow
@pytest.mark.parametrize(
    "edit",
    [
        lambda records: first(records, "check.finished")["details"].update(retried=2),
        lambda records: first(records, "check.finished")["details"].update(status="flaky"),
        lambda records: first(records, "check.finished").update(event_type="check.retried"),
        lambda records: first(records, "check.finished").update(v=2),
        lambda records: first(records, "check.finished").update(colour="blue"),
        lambda records: first(records, "log.created")["details"].update(witnesses=[]),
        lambda records: action_of(records, "merge").update(kind="rebase"),
        lambda records: action_of(records, "start_run").update(rules_version=2),
    ],
)
def test_a_well_signed_log_from_a_later_release_is_undecided(finished, edit):
    rewrite(finished, edit)
    for command in (("audit", "verify"), ("status",), ("compliance", "report", "--framework", "soc2", "--json")):
        said = finished(*command, "--public-key", finished.trust, code=3).text
        assert "Upgrade" in said and "altered" not in said


@pytest.mark.parametrize(
    ("old", "new"), [(b'"landed":true', b'"landed":true,"later":1'), (b'"v":1}', b'"v":2}'), (b'"land"', b'"lend"')]
)
def test_a_newer_field_that_nobody_signed_is_an_alteration(finished, old, new):
    finished("audit", "export", "-o", bundle := finished.base / "run.jsonl", code=0)
    for path in (finished.day, bundle):
        start, found, rest = path.read_bytes().rpartition(old)
        assert found
        path.write_bytes(start + new + rest)
    assert both(finished.trust, finished.audit) == both(finished.trust, bundle) == (1, 1)


LATER_RULES = """
from bernstein.engine import runs
sign = runs.signed_start
runs.signed_start = lambda action, *rest: sign(action.model_copy(update={"rules_version": 2}), *rest)
"""
LATER_BUNDLE = """
from bernstein.log import bundle
header = bundle.BundleHeader
bundle.BundleHeader = type("Later", (header,), {
    "__init__": lambda self, **fields: header.__init__(self, **fields | {"bundle": 2}), "__module__": "later"
})
"""


@pytest.mark.parametrize("patch", [LATER_RULES, LATER_BUNDLE], ids=["rules", "bundle"])
def test_a_later_releases_bundle_is_undecided_for_every_verifier(project, patch):
    with patched(project, patch):
        project.run(step("a", "touch a"))
    ref = project.git("for-each-ref", "--format=%(refname)", "refs/bernstein/evidence")
    (bundle := project.base / "run.jsonl").write_text(project.git("show", f"{ref}:bundle.jsonl") + "\n")
    assert "Upgrade" in project("verify", bundle, code=3).err
    assert "Upgrade" in project("lineage", "gate", "HEAD~..HEAD", code=3).out
    assert project.by_both_verifiers(bundle) == (3, 3)
