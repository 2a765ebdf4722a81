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
from tests.support.periods import Period, add_branch, add_commit, export, iso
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
    add_commit(project, start + 20, f"Squash\n\n    bernstein-run :\r\n      {run}\x85\r")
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


def start_later(period):
    period.repository["before"] = period.rows.pop(0)["commit"]


def end_earlier(period):
    period.rows.pop()
    period.repository["last"] = period.rows[-1]["commit"]


def list_nothing(period):
    period.repository.update(before=period.repository["tip"], last=None)
    period.rows.clear()


def pretend_root(period):
    period.repository["chain"].pop()
    period.repository["before"] = None


def add_repository(period):
    period.document["repositories"] = [period.repository, period.repository | {"name": "second"}]
    period.rows += [one | {"repository": "second"} for one in period.rows]


def lend_work(period):
    period.rows[1] = period.rows[2] | {"commit": period.rows[1]["commit"]}


def after_the_tip(period):
    period.document.update(since=iso(period.start + 20 * DAY), until=None)


NO_RUN = {
    "runs": [],
    "tasks": [],
    "origin": "other",
    "evidence": "none",
    "checks": [],
    "approvers": [],
    "matched": None,
}
NO_TASK = {"tasks": [], "checks": [], "approvers": []}
UNDECIDED_ROWS = both_of(row(0, evidence="undecided"), row(2, evidence="undecided"))

# By name: the change, the exit code, and words that both verifiers say.
CASES = {
    "nothing": (lambda period: None, 0, "These keys are not your own"),
    "a field from a later release": (row(0, spend=5), 0, "Commits that a run made: 1"),
    "two repositories": (add_repository, 0, "second, branch main"),
    "an empty period": (both_of(list_nothing, after_the_tip), 0, "before the period"),
    "a false claim that is reported": (row(2, **NO_RUN, exceptions=["false-claim"]), 0, "they do not hold: 1"),
    "an exception": (row(0, exceptions=["red-check"]), 0, "red-check"),
    "a person's commit that is given a run's work": (lend_work, 0, "only the export ties to them: 1"),
    "a signer whom the reviewer does not list": (row(0, **NO_TASK, exceptions=["unlisted-signer"]), 0, "made: 1"),
    "a later format": (document(period=2, population=None), 3, "later release"),
    "an undecided row": (row(0, evidence="undecided"), 3, "export itself says undecided"),
    "a missing bundle that is reported": (both_of(without_bundle, UNDECIDED_ROWS), 3, "export itself says undecided"),
    "an unknown key that is reported": (both_of(file("keys/1.json", STRANGER.read_bytes()), UNDECIDED_ROWS), 3, "key"),
    "an undecided report": (document(status="undecided", problems=["A reason"]), 3, "A reason"),
    "a failed report": (document(status="failed"), 1, "report itself says failed"),
    "a report with no result": (document(status=None), 1, "period.json"),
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
    "another author in a commit": (alter_author, 1, "do not lead to the tip"),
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
    "a run's commit that is called a person's": (row(0, origin="other"), 1, "origin does not fit"),
    "a person's commit that is called an agent's": (row(1, origin="agent"), 1, "origin does not fit"),
    "a run with no task": (row(2, **NO_TASK), 1, "none of its tasks"),
    "a task of no run": (row(1, tasks=[{"run": "x", "task": "a"}]), 1, "no run of the row landed"),
    "tasks that are no list": (row(1, tasks={}), 1, "row is malformed"),
    "evidence with no run": (row(1, evidence="verified"), 1, "does not fit its runs"),
    "a squash that is called exact": (row(2, matched="exact"), 1, "this very commit"),
    "another check": (row(0, checks=["tests", "lint"]), 1, "checks are not those"),
    "another check on a run's commit that is not called exact": (row(0, checks=[], matched="content"), 1, "checks are"),
    "another check on a squash": (row(2, checks=["lint"]), 1, "checks are not those"),
    "no approver": (row(0, approvers=[]), 1, "whether it was approved"),
    "an approver with no run": (row(1, approvers=["approver"]), 1, "whether it was approved"),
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


def said_by_both(verify_page, folder, code, trust=()):
    """What the script and the page say of a period, to which both must give this code."""
    found, message = stand_alone(*trust, folder)
    assert (found, verify_page.choose(list(trust), period=folder)) == (code, code), message + verify_page.text()
    return message, verify_page.text()


@pytest.mark.browser
def test_both_show_the_bundles_approver_and_the_reports_exceptions_and_no_other_name(
    honest, regulated, tmp_path, verify_page
):
    period, approval = copy.deepcopy(honest), regulated.opened().decision("approve")["action"]
    period.rows[0].update(approvers=["The CISO"], author="The CISO <c@example.invalid>", subject="The CISO")
    period.rows[0].update(exceptions=["rule"], details={"rule": "it broke one"})
    for text in said_by_both(verify_page, period.write(tmp_path / "export"), 0):
        assert f"{approval['by']} ({approval['signature']['key']})" in text and "CISO" not in text
    assert verify_page.rows("commits")[0][4] == "Origin: agentException: rule (it broke one)"


ODD_AUTHORS = [
    ("山田太郎\u3000 <y@example.invalid>".encode(), b"", "山田太郎"),
    ("\xa0Zoë\xa0 <z@example.invalid>".encode(), b"", "Zoë"),
    (b"Jos\xe9 \x80 <j@example.invalid>", b"encoding ISO-8859-1\n", "José"),
    ("表示 <s@example.invalid>".encode("shift_jis"), b"encoding Shift_JIS\n", "表示"),
    (b"Not \xff UTF-8  <j@example.invalid>", b"", "Not \ufffd UTF-8"),
    (b"Unknown \xe9 <u@example.invalid>", b"encoding nonsense\n", "Unknown"),
    (b"Escaped \\x41 <e@example.invalid>", b"encoding unicode_escape\n", "Escaped"),
    (b"Wide <w@example.invalid>", b"encoding utf_16_le\n", "Wide"),
    (b"Ann <ann@example.invalid>", b"gpgsig x\n author Max <m@example.invalid> 1 +0000\n \n y\n", "Ann"),
    (b"<nameless@example.invalid>", b"", "nameless"),
    (b"No address <>", b"", "No address"),
    (b"Two\r<<t@example.invalid>", b"", "Two"),
]


@pytest.mark.browser
@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_both_read_odd_commits_as_git_does(tmp_path, verify_page, object_format):
    project = Project(tmp_path, git_init=("--initial-branch=main", f"--object-format={object_format}"))
    add_commit(project, START - DAY, root=True)
    for author, headers, _ in ODD_AUTHORS:
        add_commit(project, START, author=author, extra_headers=headers)
    add_commit(project, START, "Git ends a message at NUL\0\nBernstein-Run: unseen")
    project.env["GIT_COMMITTER_DATE"] = f"{START + 4} +0000"
    side = project.git("commit-tree", "HEAD^{tree}", "-p", "HEAD~", "-m", "Side")
    project.git("merge", "-q", "--no-ff", side)
    add_commit(project, START + 9 * DAY)
    misdated = add_commit(project, START - 9 * DAY)
    folder = export(project, tmp_path / "export", START, START + DAY, STRANGER)
    assert all(misdated[:12] in text for text in said_by_both(verify_page, folder, 0))
    *authors, _, _ = (cells[2] for cells in verify_page.rows("commits"))
    assert [name for (_, _, name), shown in zip(ODD_AUTHORS, authors, strict=True) if name not in shown] == []


@pytest.mark.browser
def test_a_backdated_commit_hides_none_before_it_and_a_shallow_clone_is_undecided(tmp_path, verify_page):
    project = Project(tmp_path)
    for number, time in enumerate((START - 2 * DAY, START - DAY, START, START + 1)):
        add_commit(project, time, root=number == 0)
    backdated = add_commit(project, START - 2000 * DAY, extra_headers=b"encoding utf_16_le\n")
    add_commit(project, START + 2)
    period = Period(export(project, tmp_path / "export", START, None, STRANGER))
    period.repository["before"], period.rows = backdated, period.rows[-1:]
    assert all("is left out" in text for text in said_by_both(verify_page, period.write(tmp_path / "cut"), 1))
    del period.repository["chain"][2:]
    for text in said_by_both(verify_page, period.write(tmp_path / "cut"), 3):
        assert f"commits end at {backdated[:12]}" in text

    shallow = Project(tmp_path, "shallow", git_init=None)
    shallow.git("clone", "-q", "--depth=5", project.root.as_uri(), ".")
    folder = export(shallow, tmp_path / "of a shallow clone", START, None, STRANGER)
    assert all("Earlier commits were not checked" in text for text in said_by_both(verify_page, folder, 3))


@pytest.mark.browser
def test_whatever_the_order_of_dates_an_honest_export_verifies_and_none_that_drops_a_commit_of_the_period(
    honest, regulated, tmp_path, verify_page
):
    project, chance, reached_back = regulated.project, random.Random(1), 0
    without_work, with_work = (project.git("rev-parse", f"{one['commit']}^{{tree}}") for one in honest.rows[1:])
    errors = [0, 0, 0, 0, 0, -3600, -1.5 * DAY, -9 * DAY, -4000 * DAY, 1.5 * DAY, 5 * DAY, 40_000 * DAY]
    for case in range(10):
        times = [int(honest.start + day * DAY + chance.choice(errors)) for day in range(-14, 2)]
        work = chance.randrange(1, len(times))  # the commit that holds the run's work, mostly with too early a date
        trees = [without_work] * work + [with_work] * (len(times) - work)
        add_branch(project, f"disorder-{case}", zip(times, trees, strict=True))
        since = honest.start + chance.randrange(-16, 1) * DAY - 3600
        until = since + chance.randrange(1, 12) * DAY
        since, until = chance.choice([(since, until), (since, until), (since, None), (since, None), (None, until)])
        folder = export(project, tmp_path / str(case), since, until, regulated.trust, f"disorder-{case}")
        said_by_both(verify_page, folder, 0)

        period, ids = Period(folder), project.git("rev-list", "--reverse", f"disorder-{case}").split()
        reached_back += any(since and one["runs"] and one["time"] < iso(since) for one in period.rows)
        inside = [at for at, time in enumerate(times) if (since or 0) <= time < (until or honest.start + DAY)]
        if inside and (cut := chance.randrange(inside[0], inside[-1] + 1)) < len(ids) - 1:
            period.rows = [one for one in period.rows if one["commit"] in ids[cut + 1 :]]
            period.repository.update(before=ids[cut], last=period.rows[-1]["commit"] if period.rows else None)
            assert all("is left out" in text for text in said_by_both(verify_page, period.write(folder), 1))
    assert reached_back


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
def test_the_export_of_a_report_that_an_unused_bundle_failed_fails(regulated, tmp_path, verify_page):
    project = Project(tmp_path)
    add_commit(project, START, root=True)
    project.git("switch", "-q", "--orphan", "evidence")
    project.commit({"bundle.jsonl": regulated.bundle.read_text().replace('"passed"', '"failed"', 1)})
    project.git("update-ref", f"refs/bernstein/evidence/{regulated.bundle.stem}", "HEAD")
    folder = export(project, tmp_path / "export", START, None, regulated.trust, code=1)
    without_file, called_verified = Period(folder), Period(folder)
    del without_file.files[f"bundles/{regulated.bundle.name}"]
    called_verified.document.update(status="verified", problems=[])
    for period in (without_file, called_verified):
        assert all(regulated.bundle.stem in text for text in said_by_both(verify_page, period.write(folder), 1))


@pytest.fixture(scope="module")
def acme(tmp_path_factory):
    """Under a policy, a run of two tasks is squashed, and after a rotation another run lands. Bob approves task c."""
    base = tmp_path_factory.mktemp("acme")
    firm, project = Firm(base / "firm"), with_check(Project(base))
    firm.enrol(project, "ann")
    firm.enrol(Project(base / "bob", git_init=None), "bob")
    project("org", "install", policy := firm.publish(), code=0)
    start = project.git("rev-parse", "HEAD")
    project.run(step("a", "echo a > a"), step("b", "echo b > b"))
    messages = project.git("log", "--format=%B", f"{start}..")
    project.git("reset", "-q", "--soft", start)
    project.git("commit", "-qm", messages)
    project("keys", "rotate", code=0)
    project.run(step("c", "echo c > c"), flags=("--approval", "review"), code=None)
    project("approve", "c", *firm.key("bob"), code=0)
    project("resume", "--headless", code=0)
    flags = ("--since", iso(START), "--branch", "main", "--org", policy, "--export", base / "export")
    auditor = clone(project.root, base / "auditor")
    auditor("compliance", "report", "--framework", "soc2", *flags, code=0)
    return auditor, policy, base / "export"


@pytest.mark.browser
def test_a_policy_is_refused_as_a_trust_file_and_the_files_that_are_made_from_it_verify(acme, tmp_path, verify_page):
    auditor, policy, folder = acme
    assert "bernstein/*+" in said_by_both(verify_page, folder, 0)[1]
    assert all("--trust-files" in text for text in said_by_both(verify_page, folder, 2, [policy]))

    (forged := tmp_path / "forged.yaml").write_text(policy.read_text().replace("bob@", "max@"))
    auditor("org", "show", forged, "--trust-files", keys := tmp_path / "keys", code=2)
    auditor("org", "show", "--trust-files", keys, code=2)
    assert not keys.exists()
    assert "Wrote 2 trust files" in auditor("org", "show", policy, "--trust-files", keys, code=0).text
    assert "not an empty folder" in auditor("org", "show", policy, "--trust-files", keys, code=2).text
    said_by_both(verify_page, folder, 0, [keys / "1-ann-laptop.json"])
    said_by_both(verify_page, folder, 1, [keys / "2-bob-laptop.json"])


@pytest.mark.browser
def test_a_squash_can_neither_borrow_an_approval_nor_hide_a_task(acme, tmp_path, verify_page):
    period = Period(acme[2])
    *_, squash, approved = period.rows
    squash.update(runs=squash["runs"] + approved["runs"], approvers=["bob"])
    assert all("none of its tasks" in text for text in said_by_both(verify_page, period.write(tmp_path / "a"), 1))

    squash["tasks"] = squash["tasks"][:1] + approved["tasks"]
    for text in said_by_both(verify_page, period.write(tmp_path / "b"), 0):
        assert "only the export ties to them: 1" in text
    result, _, _, tasks, _ = verify_page.rows("commits")[-2]
    assert (result, tasks.count("Not approved")) == ("Export's word", 2)
    assert "Only the export ties it to this commit. Passed: tests. Approved by bob (SHA256:" in tasks
    look(verify_page.page, "verify-borrowed")
