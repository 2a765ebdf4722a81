"""`compliance report`: what it verifies, what it answers, and that each status follows from the records."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from bernstein.api.evidence.compliance_inputs import evidence_from_log
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.reports.compliance.controls import FRAMEWORKS, NOT_COVERED, PARTLY, SUPPORTED
from bernstein.reports.compliance.evidence import record_label
from bernstein.reports.compliance.measures import MEASURES
from bernstein.reports.compliance.report import compile_report
from tests.support.authority import Authority
from tests.support.calling import BILL, CHAT, CLIENT, PRICES
from tests.support.forge import first, rewrite
from tests.support.model import Answer, ScriptedModel
from tests.support.people import People
from tests.support.project import AGENT, Project, gate, step
from tests.support.vendors import configure_own_login, log_in

EXAMPLES = Path(__file__).parents[3] / "audit/examples/format-1"
CALL = f'python3 -B -c "from client import *; call({CHAT})"'


def report(project, *args, code=0, framework="dora"):
    return project.json("compliance", "report", "--framework", framework, *args, code=code)


def statuses(found):
    return {control["id"]: control["status"] for control in found["controls"]}


def exceptions(found):
    return {kind["kind"]: kind["instances"] for kind in found["exceptions"] if kind["instances"]}


def lacking(*reports):
    """The evidence that does not wholly hold. No control that cites it may be supported."""
    weak = {name for found in reports for name, one in found["evidence"].items() if one["status"] != SUPPORTED}
    for control in (control for found in reports for control in found["controls"]):
        assert control["status"] != SUPPORTED or weak.isdisjoint(control["evidence"])
    return weak


def shows_nothing(found):
    assert set(statuses(found).values()) == {NOT_COVERED}
    assert (found["verified"], found["runs"], found["changes"], found["timeline"]) == (False, [], [], [])
    return found["verification"][0]


@pytest.fixture(scope="module")
def exemplary(tmp_path_factory):
    """One regulated change, with every kind of evidence. Tests only read it."""
    project = Project(tmp_path_factory.mktemp("exemplary"))
    people = People(project, "ann", "bo")
    with ScriptedModel() as model, Authority(project.base / "authority") as authority:
        project.use(model)
        project.commit({"client.py": CLIENT})
        agent = {"command": ["bash", "agent.sh"], "provider": "openai", "tools": {"sh": {"kind": "shell"}}}
        project.configure(agents={"mine": agent}, prices=PRICES, quality_gates=gate("[ -e README ]"))
        stray = f"python3 -B -c \"from client import *; call('{authority.url}'); call('{authority.url}')\""
        flags = ("--profile", "regulated", "--budget", "5", *people.flags, *people.key("ann"))
        project.run(step("login", CALL, stray, "touch login.py", title="Add a login page"), flags=flags, code=3)
        project("approve", "login", *people.key("bo"), code=0)
        project("resume", code=0)
        project("audit", "timestamp", "--tsa", authority.url, code=0)
        model.shutdown()
    project.trust, project.bundle, project.held = (project.base / name for name in ("trust.json", "bundle", "held"))
    project.trust.write_text(project("keys", "export", code=0).out)
    project("audit", "export", "-o", project.bundle, code=0)
    shutil.copy(project.audit / "checkpoint", project.held)
    project.people, project.tsa = people, authority.root
    project.flags = ("--checkpoint", project.held, "--tsa-ca", project.tsa)
    return project


@pytest.fixture(scope="module")
def evidence(exemplary):
    return evidence_from_log(
        EvidenceReader(exemplary.root, [exemplary.trust]), "latest", [exemplary.held], [exemplary.tsa], own_key=False
    )


@pytest.mark.slow
def test_page_one_answers_the_reviewers_questions(exemplary, tmp_path):
    done = exemplary("compliance", "report", "latest", "--framework", "SOC 2", "-o", tmp_path / "r.html", code=0)
    assert done.out.startswith("VERIFIED: SOC 2")
    page_one = (tmp_path / "r.html").read_text().partition("</section>")[0]
    for answer in (
        "The evidence verified",
        "<bdi>Add a login page</bdi>",
        exemplary.git("rev-parse", "HEAD")[:10],
        "<bdi>mine</bdi>",
        "<bdi>local</bdi>",
        "<bdi>[ -e README ]</bdi>",
        "<bdi>bo</bdi> <span>(signed)</span>",
        f"${BILL / 1e6}",
        "denied 2 requests",
        "<bdi>connect to 127.0.0.1:",
        "Nothing was unconfined, unchecked, unobserved or erased",
    ):
        assert answer in page_one
    exemplary("compliance", "report", "--framework", "soc2", "-o", tmp_path / "r.JSON", code=0)
    found = json.loads((tmp_path / "r.JSON").read_text())
    assert (found["runs"][0]["started"]["by"], found["cost_usd"], found["own_key"]) == ("ann", BILL / 1e6, True)
    assert "(rule network-not-allowed in standard.cedar)" in found["denials"][0]["reason"]
    assert [row["event"] for row in found["timeline"]] == [
        *("run started", "agent started", "denied", "denied", "held for approval", "run paused", "approved"),
        *("run resumed", "landed", "work promoted", "run sealed"),
    ]


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_with_all_evidence_each_control_is_at_its_best_and_cites_real_records(exemplary, evidence, name):
    found, records = compile_report(evidence, FRAMEWORKS[name], ""), exemplary.records()
    assert (lacking(found), exceptions(found)) == (set(), {})
    assert statuses(found) == {control.id: control.at_best for control in FRAMEWORKS[name].controls}
    for kind, one in found["evidence"].items():
        [case] = one["cases"]
        cited = {
            ":".join(filter(None, (records[seq]["event_type"], records[seq]["details"].get("action", {}).get("kind"))))
            for seq in case["records"]
        }
        assert set(MEASURES[kind].needs) <= cited <= set(one["record_kinds"])


@pytest.mark.parametrize(("name", "kind"), [(name, kind) for name, one in MEASURES.items() for kind in one.needs])
def test_without_a_record_that_it_cites_the_evidence_and_its_controls_fall(evidence, name, kind):
    [run] = evidence.runs
    kept = [record for record in run.records if record_label(record) != kind]
    less = replace(run, records=kept, stamp=None if kind == "log.timestamped" else run.stamp)
    assert [case.holds for one in (run, less) for case in MEASURES[name].cases(one)] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("name", MEASURES)
def test_a_control_falls_with_any_of_its_evidence_and_is_not_covered_with_none(evidence, monkeypatch, name):
    citing = [(one, control) for one in FRAMEWORKS.values() for control in one.controls if name in control.evidence]
    assert citing
    for framework, control in citing:
        with monkeypatch.context() as patch:
            for other in sorted(control.evidence, key=lambda one: one != name):
                assert statuses(compile_report(evidence, framework, ""))[control.id] != NOT_COVERED
                patch.setitem(MEASURES, other, replace(MEASURES[other], needs=("no.such.record",)))
                assert statuses(compile_report(evidence, framework, ""))[control.id] != SUPPORTED
            assert statuses(compile_report(evidence, framework, ""))[control.id] == NOT_COVERED


# Real runs that lack evidence. Together, the next tests take away every kind.
UNATTENDED = {"approved", "independent", "observed", "capped", "witnessed", "timestamped"}
CARELESS = UNATTENDED | {"tested", "checks-intact", "prompts-kept", "egress", "no-trifecta", "breaker"}
UNCONFINED = UNATTENDED | {"confined", "least-access", "egress", "no-trifecta"}
UNFINISHED = {"logged", "recorded", "in-git"}


@pytest.mark.slow
def test_a_careless_run_lacks_its_evidence_and_shows_every_exception(project):
    project.commit({"test_old.py": "1\n"})
    project.configure(quality_gates=gate("true"), circuit_breaker=False)
    flags = ("--skip-gate", "tests", "--skip-gate-reason", "in a hurry", "--allow-network", "any")
    flags += ("--allow-trifecta", "we know", "--mount", project.base / "shared")
    project.run(step("a", "echo 2 >> test_old.py; touch other", files=["test_old.py"]), flags=flags)
    project("audit", "erase", "--task", "a", "--reason", "on request", code=0)
    found = report(project)
    assert lacking(found, report(project, framework="owasp-agentic")) == CARELESS
    assert set(MEASURES) == CARELESS | UNCONFINED | UNFINISHED | {"traced"}
    details = {kind: instances[0]["detail"] for kind, instances in exceptions(found).items()}
    assert details.pop("erased").endswith(": on request")
    assert details == {
        "unchecked": "no command passed",
        "unobserved": "attempt 1 by mine, usage unknown",
        "unseen tools": "attempt 1 by mine, its agent does not reach its model through the gateway",
        "lethal trifecta": "we know",
        "skipped checks": "tests: in a hurry",
        "changed checks": "test_old.py",
        "unowned files": "other",
        "open network": "any host",
        "mounts": str(project.base / "shared"),
    }
    assert (found["cost_usd"], statuses(found)["RTS Art. 17(1)(b)"]) == (None, NOT_COVERED)


@pytest.mark.slow
def test_after_an_unconfined_run_no_control_is_wholly_supported(project):
    project.configure(quality_gates=gate("true"))
    project.run(step("a", "touch a"), flags=("--sandbox", "worktree"))
    found = report(project)
    assert (lacking(found), "unconfined" in exceptions(found)) == (UNCONFINED, True)
    assert (SUPPORTED in statuses(found).values(), statuses(found)["RTS Art. 12(2)(e)"]) == (False, PARTLY)
    assert "Other runs" not in [one["name"] for one in found["verification"]]
    project.run(step("b", "touch b"))
    later = report(project)["verification"][-1]
    assert (later["name"], found["runs"][0]["run"] in later["detail"]) == ("Other runs", True)


@pytest.mark.slow
def test_an_unsealed_run_is_undecided_and_an_unsigned_approval_is_not_independent(project, tmp_path):
    signal = [{"type": "path_exists", "path": "a"}]
    project.run(step("a", "touch a", completion_signals=signal), flags=("--approval", "review"), code=3)
    shutil.copy(project.audit / "checkpoint", tmp_path / "early")
    found = report(project, "-o", tmp_path / "r.html", code=3)
    assert (found["status"], found["denials"], lacking(found) >= UNFINISHED) == ("undecided", [], True)
    assert ("unsealed" in exceptions(found), SUPPORTED in statuses(found).values()) == (True, False)
    assert "Not sealed, so more may follow" in (tmp_path / "r.html").read_text().partition("</section>")[0]
    project("approve", "a", code=0)
    project.commit({"meanwhile": ""})
    project("resume", code=0)
    found = report(project, "--checkpoint", tmp_path / "early", "-o", tmp_path / "r.html")
    # That a file exists is no test, and a checkpoint from the middle of a run does not cover it.
    assert lacking(found) == UNATTENDED - {"approved"} | {"tested"}
    assert set(exceptions(found)) == {"unobserved", "unseen tools", "unchecked", "unchecked merge"}
    assert "(name not verified)" in (tmp_path / "r.html").read_text().partition("</section>")[0]


@pytest.mark.slow
def test_a_login_in_the_sandbox_is_an_exception(project, vendors):
    project.program("claude", f"#!/bin/bash\n{AGENT}")
    configure_own_login(project)
    log_in(project, vendors, "claude")
    project.run(step("a", "touch a"), flags=("--public-repository",))
    found = report(project)
    assert {"login inside", "unobserved", "declared public"} <= set(exceptions(found))
    assert lacking(found) & {"least-access", "confined"} == {"least-access"}


@pytest.mark.slow
def test_a_key_a_variable_or_a_file_that_goes_inside_is_an_exception_and_no_cap_binds_an_own_key(project):
    command = ["bash", "agent.sh"]
    agents = {
        "mine": {"command": command, "mcp": {"style": "claude", "file": "mcp.json"}},
        "own": {"command": command, "own_key": {"variables": ["OWN_KEY"], "hosts": ["vendor.example"], "inside": True}},
        "plain": {"command": command},
    }
    servers = {"shop": {"command": "shop", "env": {"KEY": "${SHOP_KEY}"}}, "free": {"command": "free"}}
    project.configure(agents=agents, mcp_servers=servers, worktree_setup={"copy_files": [".env"]})
    project.write({".env": "PASSWORD=dummy\n"})
    project.env |= {"OWN_KEY": "dummy-own-key-0123456789", "SHOP_KEY": "dummy-shop-key-0123456789"}
    project("trust", code=0)
    project.run(*(step(name, f"touch {name}", cli=name) for name in agents), flags=("--budget", "5"))
    found = report(project, framework="owasp-agentic")
    details = {kind: [one["detail"] for one in instances] for kind, instances in exceptions(found).items()}
    assert {kind: details[kind] for kind in details.keys() - {"unchecked", "unobserved", "unseen tools"}} == {
        "key inside": ["attempt 1 by own, which could reach vendor.example:443"],
        "MCP variables": ["attempt 1 by mine, SHOP_KEY for shop"],
        "untracked files": ["one or more of .env"],
    }
    assert [case["task"] for case in found["evidence"]["least-access"]["cases"] if case["holds"]] == ["plain"]
    assert (statuses(found)["ASI03"], "capped" in lacking(found)) == (PARTLY, True)


@pytest.mark.slow
def test_an_attempt_whose_calls_were_refused_is_still_judged_and_what_it_landed_is_unobserved(project, model):
    model.script = lambda call: Answer(status=400)
    project.use(model)
    project.commit({"client.py": CLIENT})
    project.configure(provider="openai", prices=PRICES)
    project.run(step("a", CALL, "touch a"), step("idle", CALL), flags=("--allow-network", "any"), code=1)
    found = report(project)
    assert [one["task"] for one in exceptions(found)["unobserved"]] == ["a"]
    assert [found["evidence"][name]["out_of"] for name in ("observed", "no-trifecta", "least-access")] == [1, 2, 2]


@pytest.mark.slow
def test_a_prompts_sources_are_traced_only_where_git_bears_them_out_and_a_cached_plan_is_named(project, tmp_path):
    answer = json.dumps({"tasks": [step("a", "touch a", title="Round the invoice total")]})
    project.commit({"answer": answer})
    agents = {"mine": {"command": ["bash", "agent.sh"]}, "wise": {"command": ["cat", "answer"]}}
    project.configure(agents=agents, internal_llm_provider="wise")
    planning = project("-g", "Round the invoice total", "--plan-only", "--headless", code=0).summary["run_id"]
    project("-g", "Round the invoice total", "--headless", code=0)
    assert "chunk" in [one["kind"] for one in project.records("attempt.prepared")[-1]["details"]["sources"]]
    found = report(project, "--since", "1d", "-o", tmp_path / "r.html", framework="owasp-agentic")
    assert [case["holds"] for case in found["evidence"]["traced"]["cases"]] == [True, True]
    assert [run["plan"]["cached_from"] for run in found["runs"]] == [None, planning]
    assert f"cached from run <bdi>{planning}" in (tmp_path / "r.html").read_text()
    assert [one["id"] for one in found["controls"] if "traced" in one["evidence"]] == ["ASI04", "ASI06"]
    project("audit", "export", "-o", tmp_path / "run.jsonl", code=0)
    assert "traced" in lacking(report(project, tmp_path / "run.jsonl", framework="nis2"))


def test_the_check_that_an_agents_manifest_brings_is_listed_and_counts(project):
    project.configure(agents={"mine": {"command": ["bash", "agent.sh"], "check": "[ -e a ]"}})
    project.run(step("a", "touch a"))
    found = report(project)
    assert ([one["target"] for one in found["changes"][0]["checks"]], "tested" in lacking(found)) == (
        ["[ -e a ]"],
        False,
    )


@pytest.mark.slow
def test_work_that_landed_on_a_failing_check_and_stayed_on_its_branch_says_so(project):
    project.configure(quality_gates=gate("false") | {"lint": True, "lint_command": "true"})
    project.run(step("a", "touch a"), code=1)
    found = report(project)
    assert ({"still failing", "unpromoted"} <= set(exceptions(found)), "tested" in lacking(found)) == (True, True)


def test_a_timestamp_counts_only_under_a_named_authority_and_a_trailer_is_no_independent_copy(exemplary):
    assert lacking(report(exemplary)) == {"witnessed", "timestamped"}
    assert lacking(report(exemplary, "--checkpoint", exemplary.bundle)) == {"timestamped"}


def test_a_kept_checkpoint_counts_under_the_name_that_it_came_with(exemplary, tmp_path):
    stranger = Project(tmp_path, git_init=None)
    shutil.copytree(exemplary.audit, stranger.audit)
    shutil.copy(exemplary.audit / "checkpoint", stranger.root)
    found = report(stranger, "--public-key", exemplary.trust, "--checkpoint", "checkpoint")
    assert ("witnessed" in lacking(found), found["verification"][-1]["name"]) == (False, "Kept checkpoint")


def test_by_the_reviewers_own_list_an_approver_who_is_the_starter_fails_the_report(exemplary, tmp_path):
    people, own = exemplary.people, tmp_path / "signers"
    step = report(exemplary, *people.flags)["verification"][-1]
    assert (step["name"], step["result"]) == ("Signatures", "passed")
    own.write_text(people.line("ann") + people.line("bo", names="ann"))
    for source in ("latest", exemplary.bundle):
        assert (
            "ann started the run"
            in shows_nothing(report(exemplary, source, "--allowed-signers", own, code=1))["detail"]
        )


@pytest.mark.slow
def test_a_bundle_needs_no_repository_or_state_and_claims_nothing_of_git(exemplary, tmp_path):
    stranger = Project(tmp_path, git_init=None)
    found = report(stranger, exemplary.bundle, "--public-key", exemplary.trust)
    assert lacking(found) == {"in-git", "prompts-kept", "witnessed", "timestamped"}
    assert [one["result"] for one in found["verification"]] == ["passed", "passed", "not checked"]
    assert (found["changes"], statuses(found)["RTS Art. 17(1)(b)"]) == (report(exemplary)["changes"], SUPPORTED)
    assert "--public-key" in shows_nothing(report(stranger, exemplary.bundle, code=3))["detail"]
    shows_nothing(report(stranger, exemplary.bundle, "--public-key", EXAMPLES / "trust.json", code=1))
    assert [path for name in ("repo", "home", "state") for path in (tmp_path / name).glob("*")] == []
    shutil.copytree(exemplary.audit, stranger.audit)
    assert lacking(report(stranger, "--public-key", exemplary.trust, *exemplary.flags)) == {"in-git"}
    shows_nothing(report(stranger, code=3))


@pytest.mark.slow
def test_the_frozen_bundles_report_and_what_their_release_did_not_record_does_not_hold(project):
    trust = ("--public-key", EXAMPLES / "trust.json")
    found = report(project, EXAMPLES / "good/with-text.jsonl", *trust)
    assert (len(found["changes"]), "erased" in exceptions(found), "no-trifecta" in lacking(found)) == (2, True, True)
    assert "traced" in lacking(report(project, EXAMPLES / "good/with-text.jsonl", *trust, framework="nis2"))
    for bad in (*(EXAMPLES / "bad").iterdir(), "missing.jsonl"):
        assert shows_nothing(report(project, bad, *trust, code=1))["name"] == "Bundle"


def _alter_a_byte(project):
    project.day.write_bytes(project.day.read_bytes().replace(b'"status":"failed"', b'"status":"passed"', 1))


def _forge_a_verdict(project):
    rewrite(project, lambda records: first(records, "gate.decision")["details"].update(rules=["invented"]))


def _forge_a_digest(project):
    def edit(records):
        first(records, "lineage.file", landed=True, path="z")["details"].update(sha256="0" * 64)

    project.git("update-ref", "-d", f"refs/bernstein/evidence/{project.records()[1]['run_id']}")
    rewrite(project, edit, hide_commits=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "failed"), [(_alter_a_byte, "Log"), (_forge_a_verdict, "Log"), (_forge_a_digest, "Lineage")]
)
def test_bad_evidence_exits_1_supports_nothing_and_replaces_an_earlier_report(finished, tmp_path, damage, failed):
    (page := tmp_path / "r.html").write_text("The evidence verified")
    damage(finished)
    for scope in (["latest"], ["--since", "1d"]):
        assert shows_nothing(report(finished, *scope, "-o", page, code=1))["name"] == failed
    text = page.read_text().partition("<body>")[2]
    assert "failed verification" in text
    assert [said for said in ("evidence verified", 'supported">', "Task odd") if said in text] == []


def test_records_past_the_checkpoint_leave_it_undecided(finished):
    with finished.day.open("ab") as day:
        day.write(b'{"hmac":"torn')
    found = report(finished, code=3)
    assert (found["verification"][0]["name"], SUPPORTED in statuses(found).values()) == ("Checkpoint", False)


@pytest.mark.slow
def test_a_period_holds_its_runs_and_refusals_and_leaves_out_what_a_revoked_key_signed(finished):
    one, between = finished.records()[1]["run_id"], len(finished.records())
    finished.configure()
    finished.run(step("more", "touch more"), flags=("--profile", "airgap", "--sandbox", "worktree"), code=2)
    two = finished.run(step("more", "touch more")).summary["run_id"]
    moment = finished.records()[between]["timestamp"]
    both, later = report(finished, "--since", "1d"), report(finished, "--since", moment)
    assert [[run["run"] for run in found["runs"]] for found in (both, later)] == [[one, two], [two]]
    assert [row["action"] for row in later["denials"]] == ["start run"]
    tested = both["evidence"]["tested"]
    assert (tested["holds_for"], tested["out_of"], tested["status"]) == (2, 3, PARTLY)
    earlier = report(finished, "--until", moment)
    assert ([run["run"] for run in earlier["runs"]], earlier["denials"]) == ([one], [])
    assert earlier["setbacks"][0]["failures"] == [{"attempt": 1, "cause": "check", "reason": "check tests: failed"}]
    assert report(finished, "--until", "2001-01-01")["runs"] == []
    finished("keys", "revoke", finished.json("keys", "list")[0]["id"], "--from", between, code=0)
    found = report(finished, "--since", "1d", code=3)
    assert ([run["run"] for run in found["runs"]], found["denials"]) == ([one], [])
    assert (two in found["verification"][0]["detail"], SUPPORTED in statuses(found).values()) == (True, False)
    assert "revoked" in shows_nothing(report(finished, two, code=3))["detail"]
    report(finished, one)


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("--framework sox2 -o r.html", 'Did you mean "soc2"?'),
        ("--framework soc2", "-o report.html"),
        ("--framework soc2 -o r.pdf", "print the HTML page"),
        ("--framework soc2 -o r.html latest --since 1d", "not both"),
        ("--framework soc2 -o r.html --since 2026-02-01 --until 2026-01-01", "Swap them"),
        ("--framework soc2 -o r.html --since 01/02/2026", "such as 2026-03-01"),
        ("--framework soc2 -o r.html ../bundle --tsa-ca x", "are for a log"),
        ("--framework soc2 -o r.html --checkpoint .sdd/audit/checkpoint", "part of the log itself"),
        ("--framework soc2 -o ../bundle ../bundle", "somewhere else"),
        ("--framework soc2 -o .sdd/audit/checkpoint", "inside the evidence"),
    ],
)
def test_wrong_usage_exits_2_with_its_remedy_and_writes_nothing(exemplary, words, remedy):
    before = exemplary.bundle.read_bytes()
    assert remedy in exemplary("compliance", "report", *words.split(), code=2).err
    assert (list(exemplary.root.glob("r.*")), exemplary.bundle.read_bytes()) == ([], before)


@pytest.mark.slow
def test_a_sink_is_an_independent_copy_and_a_rewritten_log_fails_the_report_against_it(project):
    (sink := project.base / "sink").mkdir()
    project("audit", "sink", "add", sink, code=0)
    project.run(step("a", "touch a"))
    assert lacking(report(project)) - lacking(report(project, "--against", sink)) == {"witnessed"}
    rewrite(project, lambda records: first(records, "attempt.exited")["details"].update(exit_code=None))
    report(project)
    assert str(sink) in shows_nothing(report(project, "--against", sink, code=1))["detail"]


@pytest.mark.slow
def test_a_sink_that_does_not_cover_a_run_leaves_its_report_undecided(finished):
    (sink := finished.base / "sink").mkdir()
    covered = finished.records()[1]["run_id"]
    finished("audit", "sink", "add", sink, code=0)
    finished("audit", "sink", "remove", sink, code=0)
    late = finished.run(step("more", "touch more")).summary["run_id"]
    found = report(finished, "--against", sink, code=3)
    assert (late in found["verification"][0]["detail"], SUPPORTED in statuses(found).values()) == (True, False)
    (sink / ("0" * 32)).mkdir()
    assert "1 other log" in report(finished, covered, "--against", sink)["verification"][-1]["detail"]


@pytest.mark.slow
def test_a_period_that_reaches_into_a_log_that_was_set_aside_is_undecided(finished):
    earlier = finished.key_dir.name
    finished("init", "--new-log", code=0)
    finished.run(step("more", "touch more"))
    found = report(finished, "--since", "1d", code=3)
    assert (earlier in found["verification"][0]["detail"], SUPPORTED in statuses(found).values()) == (True, False)
    report(finished, "--since", finished.records("run.started")[0]["timestamp"])
    assert len(report(finished, "--since", "1d", "--log", earlier)["changes"]) == 2
