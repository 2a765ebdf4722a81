"""`audit/verify.py` and `audit/verify.html` give each exported period the same verdict, for the same reason."""

import copy
import json
import random
import subprocess
import sys
from base64 import b64decode, b64encode

import pytest

from tests.support.browser import look
from tests.support.frozen import FrozenProject
from tests.support.organisation import Firm, clone, with_check
from tests.support.periods import Period, add_commit, export, iso
from tests.support.project import Project, step
from tests.support.verifiers import AUDIT, stand_alone

STRANGER = AUDIT / "examples/format-1/trust.json"
DAY, START = 86400, 1_700_000_000


@pytest.fixture(scope="module")
def honest(regulated, tmp_path_factory):
    """The period has a run's commit, a person's revert, and the run's work again. One commit lies on each side."""
    project, run = regulated.project, regulated.bundle.stem
    start = int(project.git("log", "-1", "--format=%ct"))
    project.git("rm", "-q", *project.git("diff", "--name-only", "HEAD~").split())
    add_commit(project, start + 10, "Revert", author="Zoë <zoe@example.invalid>".encode())
    project.git("checkout", "HEAD~", "--", ".")
    add_commit(project, start + 20, f"Squash\n\n    bernstein-run :\r\n      {run}\r")
    add_commit(project, start + 90)
    folder = export(project, tmp_path_factory.mktemp("honest") / "export", start, start + 50, regulated.trust)
    period = Period(folder)
    assert [(one["origin"], one["matched"]) for one in period.rows] == [
        ("agent", "exact"),
        ("other", None),
        ("agent", "content"),
    ]
    period.bundle, period.start = f"bundles/{run}.jsonl", start
    return period


def row(index, **fields):
    return lambda period: period.rows[index].update(fields)


def document(**fields):
    return lambda period: period.document.update(fields)


def file(name, content):
    return lambda period: period.files.update({name: content})


def both_of(*changes):
    return lambda period: [change(period) for change in changes]


def without_bundle(period):
    del period.files[period.bundle]


def alter_bundle(period):
    period.files[period.bundle] = period.files[period.bundle].replace(b'"passed"', b'"failed"', 1)


def alter_author(period):
    chain = period.repository["chain"]
    chain[2] = b64encode(b64decode(chain[2]).replace("Zoë".encode(), b"Max")).decode()
    period.rows[1]["author"] = "Max <zoe@example.invalid>"


def start_later(period):
    period.repository["chain"].pop()
    period.repository["before"] = period.rows.pop(0)["commit"]


def end_earlier(period):
    period.rows.pop()
    period.repository["last"] = period.rows[-1]["commit"]


def list_nothing(period):
    period.repository.update(before=period.repository["tip"], last=None, chain=period.repository["chain"][:1])
    period.rows.clear()


def pretend_root(period):
    period.repository["chain"].pop()
    period.repository["before"] = None


def add_repository(period):
    period.document["repositories"] = [period.repository, period.repository | {"name": "second"}]
    period.rows += [one | {"repository": "second"} for one in period.rows]


def after_the_tip(period):
    period.document.update(since=iso(period.start + 20 * DAY), until=None)


NO_RUN = {"runs": [], "origin": "other", "evidence": "none", "checks": [], "approvers": [], "matched": None}
UNDECIDED_ROWS = both_of(row(0, evidence="undecided"), row(2, evidence="undecided"))

# By name: the change, the exit code, and words that both verifiers say.
CASES = {
    "nothing": (lambda period: None, 0, "These keys are not your own"),
    "a field from a later release": (row(0, spend=5), 0, "Commits that a run made: 1"),
    "two repositories": (add_repository, 0, "second, branch main"),
    "an empty period": (both_of(list_nothing, after_the_tip), 0, "before the period"),
    "a false claim that is reported": (row(2, **NO_RUN, exceptions=["false-claim"]), 0, "they do not hold: 1"),
    "a later format": (document(period=2, population=None), 3, "later release"),
    "an undecided row": (row(0, evidence="undecided"), 3, "export itself says undecided"),
    "a missing bundle that is reported": (both_of(without_bundle, UNDECIDED_ROWS), 3, "export itself says undecided"),
    "an unknown key that is reported": (both_of(file("keys/1.json", STRANGER.read_bytes()), UNDECIDED_ROWS), 3, "key"),
    "a failed row": (row(1, evidence="failed"), 1, "evidence failed"),
    "an altered bundle": (alter_bundle, 1, "bundle of its run failed"),
    "an altered bundle that is called undecided": (both_of(alter_bundle, UNDECIDED_ROWS), 1, "of its run failed"),
    "a missing bundle": (without_bundle, 1, "bundle of its run is missing"),
    "a bundle under another name": (lambda p: file("bundles/x.jsonl", p.files[p.bundle])(p), 1, "of another run"),
    "a run that is a path": (row(1, runs=["../keys/1"], evidence="verified"), 1, "bundle of its run is missing"),
    "an unknown key": (file("keys/1.json", STRANGER.read_bytes()), 1, "no trusted key"),
    "a broken trust file": (file("keys/2.json", b"{}"), 1, "is not a trust file"),
    "a row left out": (lambda period: period.rows.pop(1), 1, "has no row"),
    "a row twice": (lambda period: period.rows.append(period.rows[1]), 1, "not one of the period's commits"),
    "rows out of order": (lambda period: period.rows.reverse(), 1, "out of order"),
    "a row of another repository": (row(1, repository="other"), 1, "period.json"),
    "another author": (row(1, author="Max <max@example.invalid>"), 1, "as the author"),
    "another author in the commit too": (alter_author, 1, "do not lead to the tip"),
    "a commit left out": (lambda period: period.repository["chain"].pop(2), 1, "do not lead to the tip"),
    "another tip": (lambda period: period.repository.update(tip="0" * 40), 1, "do not lead to the tip"),
    "a root that has a parent": (pretend_root, 1, "chain ends before"),
    "a later start": (start_later, 1, "not from before the period"),
    "an earlier end": (end_earlier, 1, "not from after the period"),
    "an emptied period": (list_nothing, 1, "not from before the period"),
    "no start, and a commit before it": (document(since=None), 1, "not from before the period"),
    "no end, and a commit after it": (document(until=None), 1, "not from after the period"),
    "a time with no zone": (document(since="2027-01-01T00:00:00"), 1, "not a time with a zone"),
    "a hidden run": (row(2, **NO_RUN), 1, "the row omits it"),
    "a run's commit that is called a false claim": (row(0, **NO_RUN, exceptions=["false-claim"]), 1, "omits it"),
    "a run's commit that is called a person's": (row(0, origin="other"), 1, "no agent worked"),
    "evidence with no run": (row(1, evidence="verified"), 1, "does not fit its runs"),
    "a squash that is called exact": (row(2, matched="exact"), 1, "this very commit"),
    "another check": (row(0, checks=["tests", "lint"]), 1, "checks are not those"),
    "another check on a run's commit that is not called exact": (row(0, checks=[], matched="content"), 1, "checks are"),
    "another check on a squash": (row(2, checks=["lint"]), 1, "never passed"),
    "no approver": (row(0, approvers=[]), 1, "whether it was approved"),
    "an approver with no run": (row(1, approvers=["approver"]), 1, "no run had one"),
    "runs that are no list": (row(1, runs="x"), 1, "row is malformed"),
    "no repository": (document(repositories=[], population=[]), 1, "names no repository"),
    "not JSON": (file("period.json", b"{"), 1, "period.json"),
    "invalid UTF-8": (file("period.json", b'{"period":2,"a":"\xff"}'), 1, "period.json"),
}


def changed(honest, folder):
    for name, (change, code, words) in CASES.items():
        change(period := copy.deepcopy(honest))
        yield name, period.write(folder), code, words


def test_the_script_judges_each_change_to_a_period(honest, tmp_path):
    for name, folder, code, words in changed(honest, tmp_path / "export"):
        found, message = stand_alone(folder)
        assert (found, words in message) == (code, True), f"{name}: {message}"


@pytest.mark.browser
def test_the_page_judges_each_change_to_a_period(honest, tmp_path, verify_page):
    for name, folder, code, words in changed(honest, tmp_path / "export"):
        found = verify_page.choose([], period=folder)
        assert (found, words in verify_page.text()) == (code, True), f"{name}: {verify_page.text()}"


def test_the_script_shows_the_exports_keys_and_tip_and_your_own_keys_replace_them(honest, regulated, tmp_path):
    folder = honest.write(tmp_path / "export")
    done = subprocess.run([sys.executable, AUDIT / "verify.py", folder], capture_output=True, text=True, check=True)
    assert json.loads(regulated.trust.read_text())["checkpoint_key"] in done.stdout
    assert honest.repository["tip"] in done.stdout and "organisation.yaml" in done.stdout
    assert stand_alone(STRANGER, folder)[0] == 1
    (folder / "keys/1.json").write_text("not read")
    code, message = stand_alone(STRANGER, regulated.trust, folder)
    assert (code, "not your own" in message) == (0, False)


@pytest.mark.browser
def test_the_page_shows_the_exports_keys_and_tip_and_your_own_keys_replace_them(
    honest, regulated, tmp_path, verify_page
):
    folder = honest.write(tmp_path / "export")
    assert verify_page.choose([], period=folder) == 0
    assert verify_page.text().startswith("Verified with the export's own keys")
    assert json.loads(regulated.trust.read_text())["checkpoint_key"] in verify_page.text()
    assert honest.repository["tip"] in verify_page.text() and "organisation.yaml" in verify_page.text()
    look(verify_page.page, "verify-period")
    verify_page.page.set_input_files("#trust", STRANGER)
    assert verify_page.verdict() == 1
    verify_page.page.set_input_files("#trust", regulated.trust)
    assert (verify_page.verdict(), "not your own" in verify_page.text()) == (0, False)


@pytest.mark.browser
@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_both_read_odd_commits_as_git_does(tmp_path, verify_page, object_format):
    project = Project(tmp_path, git_init=("--initial-branch=main", f"--object-format={object_format}"))
    add_commit(project, START - DAY, root=True)
    add_commit(project, START, author=b"Jos\xe9 <j@example.invalid>", extra_headers=b"encoding ISO-8859-1\n")
    add_commit(project, START + 1, author=b"Not \xff UTF-8  <j@example.invalid>")
    add_commit(project, START + 2, extra_headers=b"gpgsig x\n author Max <m@example.invalid> 1 +0000\n \n y\n")
    add_commit(project, START + 3, author=b"<nameless@example.invalid>")
    project.env["GIT_COMMITTER_DATE"] = f"{START + 4} +0000"
    side = project.git("commit-tree", "HEAD^{tree}", "-p", "HEAD~", "-m", "Side")
    project.git("merge", "-q", "--no-ff", side)
    add_commit(project, START + 9 * DAY)
    misdated = add_commit(project, START - 9 * DAY)
    folder = export(project, tmp_path / "export", START, START + DAY, STRANGER)
    code, message = stand_alone(folder)
    assert (code, verify_page.choose([], period=folder)) == (0, 0), message + verify_page.text()
    assert "5 commits in the period" in verify_page.text()
    assert misdated[:12] in message and misdated[:12] in verify_page.text()


@pytest.mark.browser
def test_both_verify_each_honest_export_of_a_branch_whose_dates_are_in_disorder(tmp_path, verify_page):
    project, chance = Project(tmp_path), random.Random(1)
    for day in range(30):
        error = chance.choice([0, 0, 0, 0, -3600, -1.5 * DAY, -9 * DAY, 1.5 * DAY, 5 * DAY, 40_000 * DAY])
        add_commit(project, int(START + day * DAY + error), root=day == 0)
    for first, length in ((-5, 2), (-5, 9), (7, 6), (12, 4), (25, None)):
        since, until = START + first * DAY, length and START + (first + length) * DAY
        folder = export(project, tmp_path / f"{first} {length}", since, until, STRANGER)
        code, message = stand_alone(folder)
        assert (code, verify_page.choose([], period=folder)) == (0, 0), message


@pytest.mark.browser
@pytest.mark.parametrize("name", ["checks", "operator"])
def test_the_exports_own_page_agrees_with_the_report_on_a_frozen_project(name, tmp_path, verify_page):
    project, folder = FrozenProject(tmp_path, name), tmp_path / "export"
    flags = ("--since", iso(START), "--branch", "main", "--public-key", project.trust, "--export", folder)
    report = project("compliance", "report", "--framework", "soc2", *flags)
    verify_page.open(folder / "verify.html")
    code, message = stand_alone(folder)
    assert (code, verify_page.choose([project.trust], period=folder)) == (report.code, report.code), message


@pytest.mark.browser
def test_an_export_under_an_organisations_policy_verifies_across_a_rotation(project, tmp_path, verify_page):
    firm = Firm(tmp_path / "firm")
    firm.enrol(with_check(project), "ann")
    policy = firm.publish()
    project.run(step("a", "echo a > a"))
    project("keys", "rotate", code=0)
    project.run(step("b", "echo b > b"))
    flags = ("--since", iso(START), "--branch", "main", "--org", policy, "--export", folder := tmp_path / "export")
    clone(project.root, tmp_path / "auditor")("compliance", "report", "--framework", "soc2", *flags, code=0)
    code, message = stand_alone(folder)
    assert (code, verify_page.choose([], period=folder)) == (0, 0), message
    assert "Commits that a run made: 2" in verify_page.text() and "bernstein/*+" in verify_page.text()
