"""The policy package, called directly. Most tests use a small schema, which Cedar reads in a moment."""

import asyncio
import json
from functools import cache
from pathlib import Path

from bernstein.config import policy_files
from bernstein.config.policy_cases import cases_beside, run_cases
from bernstein.config.policy_files import FROM_SETTINGS
from bernstein.config.sections.policy_options import PolicyOptions
from bernstein.crypto.canonical import jcs, sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.actions import Seal
from bernstein.evidence.records.record import Record
from bernstein.log.writer import Receipt
from bernstein.policy.gate import Denial, Permit, PermitError, PolicyGate
from bernstein.policy.parsing import parse
from bernstein.policy.rules import SCHEMA, SIGNERS, Rules, Ruling
from bernstein.policy.schema import declared_facts
from tests.support.refusals import refused
from tests.support.rules import forbid

SMALL = """entity Actor; entity Run; // action ghost appliesTo { a: Bool };
action land appliesTo { principal: Actor, resource: Run, context: { files: Long, lines: Long, touches: Set<String>,
  touches_only: Set<String>, approved: Bool, approvals: Long, approvers: Set<String> } };
action route appliesTo { principal: Actor, resource: Run, context: { agent: String, provider: String } };
action start_run, resume_run, hook, resolve, connect appliesTo {
  principal: Actor, resource: Run, context: { confined: Bool, set_up: Bool } };
action seal, erase, upload, listen, try_change, track_pull appliesTo { principal: Actor, resource: Run, context: {} };
"""
DECLARED = declared_facts(SMALL)
ALL = '@id("all") permit (principal, action, resource);'
LAND = {"files": 1, "lines": 1, "touches": [], "touches_only": [], "approved": False, "approvals": 0, "approvers": []}
OVERFLOW = "context.files + 9223372036854775807 < 0"


def rules_of(*own, standard=ALL):
    return Rules({SCHEMA: SMALL, "standard.cedar": standard} | ({"own.cedar": "".join(own)} if own else {}))


def when(condition, name="x", action="land"):
    return forbid(name, action, f"when {{ {condition} }}")


def parsed(text):
    return parse("f", text, SMALL, DECLARED)


def test_the_schemas_actions_and_facts_are_listed():
    assert (DECLARED["route"], DECLARED["seal"]) == ({"agent": "String", "provider": "String"}, {})
    assert DECLARED["start_run"] == DECLARED["connect"] == {"confined": "Bool", "set_up": "Bool"}
    assert (len(DECLARED), DECLARED["land"]["touches"]) == (13, "Set")


def test_a_rule_tells_its_line_and_all_that_it_asks_about():
    paths = 'context.touches.containsAny(["a/", "*.b"]) || context.touches_only.contains("c")'
    other = (
        '@id("y") forbid (principal == Actor::"operator", action in [Action::"route", Action::"seal"], resource)\n'
        'when { context has agent && ("one" == context.agent || ["two;"].contains(context.agent)) };'
    )
    last = '@id("z") forbid (principal, action, resource) when { context has files };'
    first, second, third = parsed(f"// a; comment\n{when(paths)}\n{other}\n{last}")
    assert [(one.id, one.line, one.reason, one.actions) for one in (first, second, third)] == [
        ("x", 2, "because of x", ("land",)),
        ("y", 6, "no reason given", ("route", "seal")),
        ("z", 8, "no reason given", ()),
    ]
    assert (first.reads, first.patterns) == ({"touches", "touches_only"}, {"a/", "*.b", "c"})
    assert (second.text, second.strings, second.patterns, third.reads) == (other, {"one", "two;"}, set(), {"files"})
    assert second.compared == {("Actor", "operator"), ("agent", "one"), ("agent", "two;")}


def test_a_bad_rule_is_refused_with_its_line_and_reason():
    for text, reason in (
        ("forbid (", "not Cedar"),
        (when("true").rstrip(";\n"), "not Cedar"),
        ('@id("x") forbid (principal == ?principal, action, resource);', "a template"),
        ("forbid (principal, action, resource);", "@id"),
        (forbid("a b", "land"), "@id"),
        (forbid("x", "lnad"), 'no action "lnad"'),
        (when("context.agent == 1"), 'land has no fact "agent"'),
        ('@id("x") forbid (principal, action, resource) when { context has a.b };', 'no action has no fact "a"'),
        (when("context.touches.isEmpty()"), "written patterns"),
        (when('context.touches.containsAny(["a", if true then "b" else "c"])'), "written patterns"),
        (when('context.touches.contains("a") && context.touches.containsAll(context.approvers)'), "written patterns"),
        (when("{a: context}.a.files == 1"), "context.NAME"),
        (when('context.touches.contains("../a")'), "not inside the repository"),
        (when('context.files < "a"'), "does not fit the schema: …Long…policy list --facts"),
    ):
        with refused(f"f:4: …{reason}", UsageError):
            parsed(forbid("first", "seal") + text)
    with refused("holds no rule", UsageError):
        parsed("// nothing\n")


def test_the_limits_of_a_rule_are_exact_and_begin_anew_with_each(monkeypatch):
    monkeypatch.setattr("bernstein.policy.parsing.MAX_NESTING", 3)
    monkeypatch.setattr("bernstein.policy.parsing.MAX_OPERATORS", 12)
    monkeypatch.setattr("bernstein.policy.parsing.MAX_RULES", 2)
    full = "if ((true)) then !true else true"
    assert len(parsed(when(full) + when(full, "y"))) == 2
    for text in (when("(((true)))"), when(f"{full} || true"), "))) (((("):
        with refused("f:1: this rule is over the limit", UsageError):
            parsed(text)
    with refused("f:7: …limit of 2 rules", UsageError):
        parsed(forbid("x", "land") * 3)


def test_an_added_file_can_neither_permit_nor_take_a_rules_id():
    with refused("own.cedar:1: an added policy can only forbid", UsageError):
        rules_of(ALL.replace("all", "more"))
    with refused('own.cedar:1: the id "all" is in use at standard.cedar:1', UsageError):
        rules_of(forbid("all", "land"))


def test_the_digest_covers_every_source_and_the_recorded_document_gives_the_same_rules():
    sources = {SCHEMA: SMALL, "standard.cedar": ALL, SIGNERS: "ann", "own": when('context.touches.contains("db/")')}
    again = Rules.recorded(Rules(sources).document)
    assert (again.sources, again.digest, again.patterns) == (sources, sha256(jcs(sources)), {"db/"})


def test_a_denial_waits_for_people_only_if_approvals_would_lift_every_rule_of_it():
    ask, never = when("!context.approved", "ask"), when("context.files > 0", "never")
    named = when('context.approvals < 2 || !context.approvers.contains("di")', "named")
    for own, expected in (
        ([], Ruling(True, ("all",))),
        ([never], Ruling(False, ("never",))),
        ([named, ask], Ruling(False, ("ask", "named"), approvable=True)),
        ([never, ask], Ruling(False, ("ask", "never"))),
        ([ask, when(f"context.approved && {OVERFLOW}")], Ruling(False, ("ask",))),
    ):
        assert rules_of(*own).judge("scheduler", "land", "run", LAND) == expected


def test_what_no_rule_permits_and_what_makes_a_rule_fail_are_denied_for_good():
    only = '@id("only") permit (principal == Actor::"a", action, resource in Run::"r");'
    rules = rules_of(standard=only)
    assert rules.judge("a", "land", "r", LAND).allowed
    assert rules.judge("b", "land", "r", LAND) == rules.judge("a", "land", None, LAND) == Ruling(False, ())
    for facts in ({}, LAND | {"files": "1"}, LAND | {"other": 1}):
        assert rules.judge("a", "land", "r", facts).errors
    ruling = rules_of(when(OVERFLOW)).judge("a", "land", "r", LAND)
    assert (ruling.word, ruling.rules, "x in own.cedar" in ruling.errors[0]) == ("deny", (), True)


def test_a_denial_is_explained_with_the_paths_that_its_own_rule_names():
    rules = rules_of(when('context.touches.contains("db/")'))
    said = "because of x (rule x in own.cedar)"
    assert rules.explain(["x", "an error"], {"db/": "db/a", "b": "b"}) == f"{said}: db/a; an error"
    assert (rules.explain(["x"]), rules.explain([])) == (said, "no rule allows it")


def test_the_gate_records_each_verdict_before_it_answers():
    rules, log, seal = rules_of(standard=ALL.replace("principal", 'principal == Actor::"a"')), [], Seal(status="done")

    async def append(actor, events):
        log.extend(events)
        return Receipt(tuple(Record(seq, "", "run", actor, events[0]) for seq in (5, 6, 7)), b"note")

    gate = PolicyGate(rules, "run", append)
    permit, denial = (asyncio.run(gate.request(actor, seal, {"newer_fact": 1})) for actor in "ab")
    assert [(one.allowed, one.rules, one.facts, one.policy) for one in log] == [
        (True, ("all",), {}, rules.digest),
        (False, (), {}, rules.digest),
    ]
    assert denial == Denial((), "no rule allows it")
    assert (permit.seq, permit.checkpoint, permit.redeem()) == (7, b"note", seal)
    for misuse in (permit.redeem, permit.__reduce__, lambda: Permit(seal, None, object())):
        with refused("permit", PermitError):
            misuse()
    only_this_run = rules_of(standard=ALL.replace("resource", 'resource == Run::"run"'))
    assert isinstance(asyncio.run(PolicyGate(only_this_run, "run", append).request("a", seal, {})), Permit)


def test_each_setting_denies_what_it_says_and_nothing_else():
    plain = {"confined": False, "set_up": False}
    providers = {"allowed_providers": (("openai", "mine"), ("openai", "mine", "gemini")), "denied_providers": ('"',)}
    for settings, probes in (
        ({"protected_paths": ("db/",)}, [("land", LAND | {"touches": ["db/"]}, "protected-paths"), ("land", LAND, "")]),
        (
            providers,
            [
                ("route", {"agent": "a", "provider": "openai"}, ""),
                ("route", {"agent": "mine", "provider": ""}, ""),
                ("route", {"agent": "a", "provider": "gemini"}, "allowed-providers"),
                ("route", {"agent": "mine", "provider": '"'}, "denied-providers"),
            ],
        ),
        ({"permissions": ("builder",)}, [("hook", plain, "permissions-confined"), ("land", LAND, "")]),
        ({"permissions": ("reviewer",)}, [("land", LAND, "permissions-no-changes"), ("connect", plain, "")]),
        ({"permissions": ("read-only",)}, [("connect", plain, "permissions-no-network")]),
    ):
        rules = rules_of(policy_files.own_sources(PolicyOptions(**settings), Path("/"))[FROM_SETTINGS])
        for action, facts, denying in probes:
            assert rules.judge("a", action, "r", facts).rules == (denying or "all",)
        assert "None" not in rules.explain(rules.by_id)
    radius = policy_files.own_sources(PolicyOptions(blast_radii=(70, 50)), Path("/"))[FROM_SETTINGS]
    assert "context.blast_radius > 50 " in radius and "above 0.5;" in radius
    assert policy_files.own_sources(PolicyOptions(permissions=("custom",)), Path("/")) == {}


def test_a_policy_protects_itself_and_each_link_that_leads_to_it(tmp_path):
    root = tmp_path / "repo"
    (root / "real").mkdir(parents=True)
    for path in (root / "real/a[.cedar", tmp_path / "outside.cedar"):
        path.write_text(path.name)
    (root / "middle").symlink_to("real")
    (root / "link").symlink_to("middle")
    files = (root / "link/a[.cedar", root / "real/a[.cedar", tmp_path / "outside.cedar")
    sources = policy_files.own_sources(PolicyOptions(policies=files, sources=(root / "absent",)), root, "ann")
    assert 'containsAny(["/link", "/middle", "/real/a?.cedar"])' in sources.pop(FROM_SETTINGS)
    assert sources == {"link/a[.cedar": "a[.cedar", str(files[2]): "outside.cedar", SIGNERS: "ann"}


def test_no_file_can_be_logged_under_anothers_name(tmp_path):
    assert policy_files.display_name(tmp_path / "standard.cedar", tmp_path) == "./standard.cedar"
    (tmp_path / "a b").write_text("one")
    (tmp_path / "a  b").write_text("two")
    with refused("would both be logged as a b", UsageError):
        policy_files.read_files([tmp_path / "a b", tmp_path / "a  b"], tmp_path)
    with refused("c: there is no such file", UsageError):
        policy_files.read_files([tmp_path / "c"], tmp_path)


def test_a_rule_that_could_never_apply_is_refused():
    actor = '@id("{0}") forbid (principal == Actor::"{0}", action, resource);'.format
    sound = [forbid(name, name) for name in ("upload", "listen", "try_change", "track_pull")]
    sound += [
        actor("agent:a/1"),
        when('["", "openai"].contains(context.provider) && context.agent == "A"', "p", "route"),
    ]
    policy_files.refuse_inapplicable_rules(
        rules_of(*sound, when('context.approvers.contains("di")'), standard=forbid("e", "erase"))
    )
    for text, reason in (
        (forbid("x", "erase"), "erase happens outside any run"),
        (actor("agent"), 'Actor is never "agent"'),
        (when('context.provider == "agent:a/1"', action="route"), "provider is never"),
        (when('context.approvers.contains("Di")'), 'lower case here. Write "di"'),
    ):
        with refused(f"own.cedar:1: …{reason}", UsageError):
            policy_files.refuse_inapplicable_rules(rules_of(text))


def test_the_standard_profile_is_always_in_force_and_no_file_replaces_it(tmp_path):
    for guards, reason in (
        (PolicyOptions(permissions=("custom",)), "--policy"),
        (PolicyOptions(profiles=("x",)), "no profile"),
    ):
        with refused(reason, UsageError):
            policy_files.assemble_rules(guards, tmp_path)
    (tmp_path / "standard.cedar").write_text(forbid("x", "seal"))
    rules = policy_files.assemble_rules(
        PolicyOptions(profiles=("airgap",), policies=(tmp_path / "standard.cedar",)), tmp_path
    )
    assert set(rules.sources) == {SCHEMA, "standard.cedar", "airgap.cedar", "./standard.cedar", FROM_SETTINGS}


@cache
def under_test():
    by = '@id("{0}") forbid (principal == Actor::"{1}", action, resource) when {{ context has set_up }};'.format
    return rules_of(
        when('context.touches.contains("db/") && context.files == 2 && !context.approved', "db"),
        when('context.touches_only.contains("*.md")', "docs"),
        when("context.approvals == 2", "two"),
        when("context.lines == 0", "empty"),
        when('context.agent == "a" || context.agent == ""', "a", "route"),
        when("!context.confined", "loose", "hook"),
        *(by(name.partition(":")[0], name) for name in ("operator", "agent:task/1")),
    )


def run(tmp_path, *cases):
    (path := tmp_path / "cases.yaml").write_text("".join(f"- {json.dumps(case)}\n" for case in cases))
    return run_cases(path, "cases", under_test())


def test_a_case_is_judged_on_ordinary_facts_with_its_own_on_top(tmp_path):
    both = {"paths": ["db/a", "b.md"]}
    table = [
        ("land", {}, "all"),
        ("land", both, "db"),
        ("land", both | {"facts": {"approvers": ["a"]}}, "all"),
        ("land", both | {"facts": {"approvals": 1, "approved": False}}, "db"),
        ("land", {"paths": ["a.md"]}, "docs"),
        ("land", {"facts": {"approvers": ["a", "b"], "files": None}}, "two"),
        ("land", {"facts": {"approvers": ["a", "b"], "approvals": 1}}, "all"),
        ("land", {"facts": {"lines": 0}}, "empty"),
        ("land", {"facts": {"lines": 10**12 - 1}}, "all"),
        ("route", {}, "all"),
        ("route", {"facts": {"agent": "a"}}, "a"),
        ("route", {"facts": {"agent": "b"}}, "all"),
        ("hook", {}, "all"),
        ("hook", {"facts": {"confined": False}}, "loose"),
        ("hook", {"actor": "operator"}, "operator"),
        ("start_run", {}, "operator"),
        ("connect", {}, "agent"),
    ]
    found = run(tmp_path, *({"action": action, "expect": "allow", **more} for action, more, _ in table))
    assert [(*one.ruling.rules, one.passed) for one in found] == [(rule, rule == "all") for *_, rule in table]
    case = {"action": "hook", "facts": {"confined": False}, "expect": "deny"}
    found = run(tmp_path, case | {"rules": ["loose"], "name": "N"}, case | {"rules": []}, case)
    assert [(one.name, one.passed) for one in found] == [("N", True), ("hook", False), ("hook", True)]
    assert found[1].where == "cases:2"


def test_a_case_that_would_test_something_else_is_refused(tmp_path):
    case = {"action": "route", "expect": "deny"}
    (text := tmp_path / "text.yaml").write_text("action: land")
    with refused("list of cases", UsageError):
        run_cases(text, "cases", under_test())
    for cases, reason in (
        ([], "list of cases"),
        ([{"action": "route"}], "`expect: deny`"),
        ([{"expect": "deny"}], "`action: land`"),
        ([case | {"fact": {}}], "not a key of a case"),
        ([case | {"facts": {"files": 1}}], "not a fact of route"),
        ([case | {"paths": ["a"]}], "changes no paths"),
    ):
        with refused(reason, UsageError):
            run(tmp_path, *cases)
    assert cases_beside(tmp_path / "a.cedar") == tmp_path / "a.cases.yaml"
    (tmp_path / "a.cases.yml").touch()
    assert cases_beside(tmp_path / "a.cedar") == tmp_path / "a.cases.yml"
