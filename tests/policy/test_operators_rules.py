import json

import pytest

from bernstein.evidence.records.paths import matching_patterns
from tests.support.calling import CHAT
from tests.support.project import gate, step
from tests.support.rules import forbid, policy

SMALL = forbid("small", "land", "when { context.lines > 3 }")
LONG = "printf '1\\n2\\n3\\n4\\n' > long"


@pytest.mark.slow
def test_a_denial_names_the_rule_its_reason_its_file_and_the_figure_and_the_agent_is_told(project):
    project.configure(max_retries=1)
    steps = step("long", LONG), step("learns", f'if [ -z "$RETRY" ]; then {LONG}er; else touch short; fi')
    done = project.run(*steps, flags=policy(project, SMALL), code=1)
    said = "the policy denied it: because of small (rule small in team.cedar): lines = 4"
    assert (done.tasks["long"]["reason"], done.statuses["learns"], project.files()) == (said, "done", {"short"})
    assert said in project.output("learns", "prompt")
    project.verify()
    project("replay", code=0)


@pytest.mark.slow
def test_a_rule_can_demand_an_approval_and_the_run_keeps_the_rules_that_it_began_with(project):
    rule = forbid("db", "land", 'when { context.touches.contains("db/") } unless { context.approved }')
    steps = step("a", "mkdir -p app/DB; touch app/DB/x"), step("b", "touch b")
    done = project.run(*steps, flags=policy(project, rule), code=3)
    assert (done.tasks["a"]["reason"], done.statuses["b"]) == (
        "because of db (rule db in team.cedar): app/DB/x",
        "done",
    )
    (project.root / "team.cedar").unlink()
    project("resume", code=3)
    project("approve", "a", code=0)
    project("resume", code=0)
    assert project.files() == {"app/DB/x", "b"}
    project("replay", code=0)


def test_a_rule_that_no_approval_could_meet_denies_and_does_not_wait(project):
    rule = forbid("both", "land", "when { context.files > 0 || !context.approved }")
    assert project.run(step("a", "touch a"), flags=policy(project, rule), code=1).tasks["a"]["cause"] == "denied"


def test_rules_read_the_role_the_model_the_host_and_the_cost_so_far(agent, project, model):
    asked = 'context.role == "backend" && context.agent == "mine" && context.provider == "openai"'
    dear = f'when {{ {asked} && context.model == "local" && context.host like "127.*" && context.task_cost_cents > 0 }}'
    done, replies = agent(f"call({CHAT}); call({CHAT})", flags=policy(project, forbid("dear", "call_model", dear)))
    assert ([reply["status"] for reply in replies], len(model.calls)) == ([200, 403], 1)
    assert done.summary["denied"] == ["a model call: because of dear (rule dear in team.cedar) (1 time)"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "said"),
    [
        (SMALL + "\n" + SMALL.replace("> 3", ">"), "team.cedar:5: this rule is not Cedar"),
        (SMALL.rstrip(";\n"), "each rule ends with `;`"),
        (SMALL.replace("lines", "line"), 'land has no fact "line". Did you mean "lines"?'),
        (SMALL.replace(".lines > 3", " has line"), 'no fact "line"'),
        (SMALL.replace('"land"', '"lands"'), 'Did you mean "land"?'),
        (SMALL + SMALL.replace("> 3", '== "3"').replace("small", "x"), "team.cedar:4: this rule does not fit"),
        (SMALL.replace("forbid", "permit"), "can only forbid"),
        (SMALL.replace("principal", "principal == ?principal"), "template"),
        (SMALL.replace('"small"', '"run-budget"'), "is in use at standard.cedar"),
        (SMALL.replace('@id("small")', ""), "@id"),
        ("// later\n", "holds no rule"),
        (SMALL.replace("3", "(" * 9000 + "3" + ")" * 9000), "over the limit"),
        (SMALL.replace("3", "if true then " * 9000), "over the limit"),
        (forbid("x", "land", "when { context.touches.contains(context.role) }"), "written patterns"),
        (forbid("x", "land", "unless { context.touches.isEmpty() }"), "written patterns"),
        (forbid("x", "land", 'when { context.touches.contains("*.{sql,db}") }'), "between alternatives"),
        (forbid("x", "erase"), "outside any run"),
        (forbid("x", "land", "unless { context.approvals > 1 }"), "--allowed-signers"),
        (forbid("x", "approve", 'unless { context.approver == "bo" }'), "--allowed-signers"),
        (forbid("x", "approve", "when { context.by_starter }"), "--allowed-signers"),
        (forbid("x", "land", 'unless { context.approvers.contains("Bo") }'), 'Write "bo"'),
        (forbid("x", "route", 'when { ["openai", "google"].contains(context.provider) }'), 'is never "google"'),
        (forbid("x", "land", 'when { context.untrusted_input.contains("tickets") }'), 'Did you mean "ticket"'),
        (forbid("x", "connect").replace("principal", 'principal == Actor::"agent"'), 'Actor is never "agent"'),
    ],
    ids=range(24),
)
def test_a_bad_policy_stops_the_run_before_it_starts(project, text, said):
    assert said in project.run(step("a", "touch a"), flags=policy(project, text), code=2).err
    assert not (project.root / ".sdd").exists()


def test_a_policy_saved_on_windows_or_named_like_a_profile_is_only_added(project):
    (project.root / "standard.cedar").write_bytes(SMALL.replace("\n", "\r\n").encode("utf-16"))
    done = project.run(step("a", LONG), step("b", "touch b"), flags=("--policy", "standard.cedar"), code=1)
    assert ("in ./standard.cedar" in done.tasks["a"]["reason"], done.statuses["b"]) == (True, "done")


@pytest.mark.parametrize(
    ("pattern", "some", "every"),
    [
        ("*.SQL", "db/a.sql", False),
        ("db/", "db/a.sql", True),
        ("/db", "db/a.sql", False),
        ("app/**/*.py", "app/db/b.py", False),
        ("/db/ | *.py", "db/a.sql", True),
        ("/b.py", None, False),
        ("d", None, False),
    ],
)
def test_paths_match_as_in_codeowners(pattern, some, every):
    found, all_of = matching_patterns([pattern], ["db/a.sql", "app/db/b.py"])
    assert (found.get(pattern), pattern in all_of) == (some, every)


def test_protected_paths_and_the_policy_itself_need_an_approval_even_from_their_owner(project):
    project.commit({"rules/team.cedar": forbid("x", "land", "when { false }"), "secrets/a": "a\n"})
    project.configure(protected_paths=["/secrets"], policies=["rules/team.cedar"])
    done = project.run(
        step("moves", "mv secrets/a a", files=["secrets", "a"]),
        step("rules", "echo > rules/team.cedar", files=["rules"]),
        step("hidden", "cd secrets; touch " + " ".join(f"../{n}" for n in range(30)) + " z"),
        step("free", "touch free"),
        code=3,
    )
    reasons = {name: (task["reason"] or "").rpartition(": ")[2] for name, task in done.tasks.items()}
    assert reasons == {"moves": "secrets/a", "rules": "rules/team.cedar", "hidden": "secrets/z", "free": ""}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ({"denied_providers": ["OpenAI"]}, "denied-providers"),
        ({"allowed_providers": ["anthropic", "google"]}, "allowed-providers"),
        ({"allowed_providers": ["mine"], "allow_cross_region_fallback": False}, None),
    ],
)
def test_model_policy_holds_before_anything_is_spent(project, model, rules, said):
    project.use(model)
    project.configure(provider="openai", model_policy=rules)
    done = project.run(step("a", "touch a"), code=1 if said else 0)
    assert not said or (said in done.tasks["a"]["reason"] and not project.decisions("spawn"))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"model_policy": {"required_region": "the EU!"}}, "is not a region"),
        ({"model_policy": {"denied_providers": ["antropic"]}}, 'Did you mean "anthropic"'),
        ({"compliance": "regulated"}, "regulated.cedar needs signatures"),
        ({"compliance": {"preset": "Regulated"}}, "regulated.cedar needs signatures"),
        ({"compliance": {"approval_gates": True}}, "cannot enforce"),
        ({"org_policies": ["regulated"]}, "regulated.cedar needs signatures"),
        ({"org_policies": ["gone.yaml"]}, 'no file "gone.yaml"'),
        ({"org_policies": ["org.yaml"]}, 'cannot enforce "retention"'),
        ({"max_blast_radius": 50}, "from 0 to 1"),
        ({"permission_profile": "custom"}, "--policy FILE"),
        ({"model_policy": {"blocked_providers": ["openai"]}}, 'cannot enforce "blocked_providers"'),
        ({"protected_paths": "secrets/, db/"}, "would be one path"),
        ({"protected_path": ["db"]}, 'Did you mean "protected_paths"'),
    ],
)
def test_a_restriction_that_cannot_hold_is_an_error(project, settings, said):
    project.write({"org.yaml": "name: ours\noverrides: {retention: 90}\n"})
    project.configure(**settings)
    assert said in project.run(step("a", "touch a"), code=2).err


@pytest.mark.parametrize(("written", "meant"), [("antropic", "anthropic"), ("Codx", "codex")])
def test_policy_check_finds_a_misspelt_provider_or_agent(project, written, meant):
    project.write({"bernstein.yaml": f"model_policy:\n  denied_providers: [{written}]\n"})
    said = project("policy", "check", code=2).err
    assert "bernstein.yaml:2:" in said and f'Did you mean "{meant}"' in said


def test_an_organisations_file_adds_profiles_and_rules(project):
    project.write({"org/rules.cedar": SMALL, "org/all.yaml": "name: ours\npolicies: rules.cedar\nprofiles: [airgap]\n"})
    project.configure(org_policies=["org/all.yaml"], compliance="standard")
    assert "airgap-confined" in project.run(step("a", LONG), flags=("--sandbox", "worktree"), code=2).err
    assert "in org/rules.cedar" in project.run(code=1).tasks["a"]["reason"]


def test_the_blast_radius_grows_with_size_and_risk(project):
    steps = {"small": "touch a", "risky": "touch up.sql", "wide": "touch " + " ".join(f"f{n}" for n in range(51))}
    done = project.run(*(step(*one) for one in steps.items()), flags=("--max-blast-radius", "0.5"), code=1)
    assert done.statuses == {"small": "done", "risky": "failed", "wide": "failed"}
    assert [one["facts"]["blast_radius"] for one in project.decisions("land")] == [1, 61, 51]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["read-only", "reviewer"])
def test_under_a_reading_permission_profile_nothing_lands(project, name):
    done = project.run(
        step("reads", "cat README"), step("writes", "touch a"), flags=("--permission-profile", name), code=1
    )
    assert (done.statuses, project.files()) == ({"reads": "no_changes", "writes": "failed"}, set())
    assert "permissions-no-changes" in done.tasks["writes"]["reason"]
    project("replay", code=0)


def test_an_unfinished_backlog_run_is_not_taken_up_under_a_rule_that_it_lacks(project):
    project.configure(approval="review")
    project.write({".sdd/backlog/open/a.md": "# A\n$ touch a"})
    flags = policy(project, SMALL)
    project(*flags, code=3)
    project(*flags, code=3)
    assert "--fresh" in project(*flags, "--max-blast-radius", "0", code=2).err


def test_nor_under_settings_of_seed_that_it_lacks(project):
    project.configure(approval="review", quality_gates=gate("true"))
    project.write({".sdd/backlog/open/a.md": "# A\n$ touch a"})
    project("--seed=bernstein.yaml", code=3)
    project("--seed=bernstein.yaml", code=3)
    project.configure(approval="review", quality_gates=gate("false"), profiles=["airgap"])
    assert "(profiles, policies or signers, gates)" in project("--seed=bernstein.yaml", code=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    "action",
    "add_tasks route spawn collect merge check land accept retry fail block promote file_tickets seal set_up".split(),  # noqa: SIM905
)
def test_forbidding_any_step_ends_the_run_with_a_cause_and_true_evidence(project, action):
    project.configure(quality_gates=gate("true"), max_retries=1, worktree_setup={"setup_command": "true"})
    texts = {"a": "$ touch a", "b": "$ false", "c": "**Depends on:** b\n$ touch c", "d": "**Role:** analyst\n$ true"}
    project.write({f".sdd/backlog/open/{name}.md": f"# {name}\n{text}" for name, text in texts.items()})
    done = project("--headless", *policy(project, forbid("never", action)), code=1)
    assert not any(one["allowed"] for one in project.decisions(action))
    assert "never" in json.dumps(done.summary) or action == "retry"
    assert 0 < len(project.decisions(action)) < 10
    project("audit", "verify", code=0)


def test_each_link_on_the_way_to_a_policy_is_protected_with_it(project):
    project.configure(policies=["rules/team.cedar"])
    (project.root / "bernstein.yaml").rename(project.root / "ours.yaml")
    project.write({"real/team.cedar": SMALL})
    links = {"rules": "between", "between": "real", "bernstein.yaml": "ours.yaml"}
    for name, target in links.items():
        (project.root / name).symlink_to(target)
    project.git("add", ".")
    project.git("commit", "-qm", "Links")
    steps = (step(f"s{n}", f"rm {name}; ln -s other {name}", files=[name]) for n, name in enumerate(links))
    done = project.run(*steps, code=3)
    assert ["policy-is-protected" in task["reason"] for task in done.tasks.values()] == [True] * 3


def test_no_policy_file_takes_the_place_of_another(project):
    flags = (*policy(project, SMALL, name="a b.cedar"), *policy(project, forbid("x", "land"), name="a  b.cedar"))
    assert "Rename one" in project("policy", "list", *flags, code=2).err
    project("policy", "list", *flags[:2], "--policy", project.root / "a b.cedar", code=0)


def test_the_repositorys_attributes_hide_no_line_from_a_rule(project):
    project.commit({".gitattributes": "* -diff\n"})
    assert "lines = 4" in project.run(step("a", LONG), flags=policy(project, SMALL), code=1).tasks["a"]["reason"]


@pytest.mark.parametrize(
    ("pattern", "path", "every"),
    [
        ("*.md", "a.md/conftest.py", False),
        ("*.d/", "conf.d/a", True),
        ("docs/**", "docs/a/b", True),
        ("app/[id]/*.tsx", "app/[id]/page.tsx", True),
        ("[id]/", "app/[id]/page.tsx", True),
        ("*.[ch]", "a.c", True),
    ],
)
def test_no_chosen_name_earns_an_exemption_or_slips_past_a_pattern(pattern, path, every):
    assert matching_patterns([pattern], [path]) == ({pattern: path}, (pattern,) * every)
