"""Where an organisation's policy is installed or pinned, no flag, setting or resume goes below it."""

import json

import pytest

from tests.support.organisation import CHECK, Firm, with_check
from tests.support.people import People
from tests.support.project import gate, step
from tests.support.rules import forbid

A = step("a", "touch a")


@pytest.fixture
def firm(project, tmp_path):
    firm = Firm(tmp_path / "firm", checks={"tests": CHECK}, agents="mine")
    firm.enrol(with_check(project), "ann")
    firm.policy["people"]["bob"] = {"devices": {"laptop": {"ssh_keys": firm.keys.line("bob-laptop", " ").strip()}}}
    return firm


def install(project, firm, *flags, **changes):
    project("org", "install", firm.publish(**changes), *flags, code=0)


def refused(project, *flags):
    error = project.run(A, flags=flags, code=2).err
    assert not project.decisions("spawn")
    return error


@pytest.mark.slow
def test_no_flag_or_setting_goes_below_the_policy(project, firm):
    install(project, firm)
    assert "acme-confined" in refused(project, "--sandbox", "worktree")
    assert "requires the check tests" in refused(project, "--skip-gate", "tests", "--skip-gate-reason", "hurry")
    own = People(project, "ann")
    own.add(own.line("second", "bob"))
    assert "does not give that name" in refused(project, *own.flags, *own.key("ann"))
    project.configure(quality_gates=gate("true"))
    assert "and the run has `true`" in refused(project)
    assert "and the run has `true`" in refused(project, "--dry-run")
    with_check(project, cli="other", agents={"other": {"command": ["bash", "agent.sh"]}})
    assert "the allowed agents are mine" in project.run(A, code=1).text
    assert not project.decisions("spawn")
    with_check(project).run(A)
    assert project.decisions("start_run")[-1]["action"]["started_by"] == "ann"
    project("lineage", "gate", "HEAD~..HEAD", "--org", firm.file, "--require", code=0)


def test_a_pin_holds_whatever_the_checkout_says(project, firm):
    firm.policy["require"]["profiles"] = ["regulated"]
    install(project, firm, "--pin")
    project.git("add", ".bernstein")
    project.git("commit", "-qm", "Pin")
    project.git("update-ref", "refs/remotes/origin/main", "HEAD")
    project.git("rm", "-q", ".bernstein/organisation.yaml")
    assert "regulated-metered" in refused(project)
    project.git("commit", "-qm", "Unpin")
    assert "regulated-metered" in refused(project)

    usurper = Firm(project.base / "usurper", ("ann",))
    project.commit({".bernstein/organisation.yaml": usurper.publish(version=9).read_text()})
    assert "the administrators of version 1" in refused(project)


@pytest.mark.slow
def test_a_machine_that_is_not_listed_or_is_revoked_starts_nothing(project, firm):
    laptop = firm.policy["people"]["ann"]["devices"]["laptop"]
    log_keys = laptop.pop("log_keys")
    install(project, firm)
    assert "lists no key of this machine" in project("doctor").out
    assert "bernstein org enrol" in refused(project)
    assert "does not list this log's key" in project("doctor").out
    firm.policy["people"]["ann"]["devices"]["old"] = {"log_keys": log_keys, "revoked_from": "2020-01-01"}
    install(project, firm)
    assert "ann's old are revoked from 2020-01-01" in refused(project)


@pytest.mark.slow
def test_models_providers_and_the_budget_are_limited(project, firm, model):
    project.use(model)
    project.configure("anthropic", quality_gates=gate(CHECK))
    firm.policy["require"] |= {"providers": "bedrock", "budget": 5}
    install(project, firm)
    assert "the allowed providers are bedrock" in refused(project)
    firm.policy["require"] |= {"providers": "anthropic", "models": ["claude-haiku-*", "gpt-5"]}
    install(project, firm)
    assert "at most $5.00" in refused(project, "--budget", "6")
    project.run(
        step("a", CALL.format("claude-opus-4-1"), CALL.format("claude-haiku-4-5"), "touch a"), flags=("--budget", "0")
    )
    assert [call["allowed"] for call in project.decisions("call_model")] == [False, True]
    assert project.decisions("start_run")[-1]["action"]["conditions"]["budget"] == 5_000_000


CALL = """python3 -c '
import json, os, urllib.request as r
body = json.dumps(dict(model="{}", max_tokens=9, messages=[])).encode()
key = {{"x-api-key": os.environ["ANTHROPIC_API_KEY"], "content-type": "application/json"}}
r.urlopen(r.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body, key)).read()' || true"""


@pytest.mark.slow
def test_a_resume_is_signed_and_meets_the_policy_of_its_day(project, firm):
    install(project, firm)
    key = project.env.pop("BERNSTEIN_SSH_KEY")
    project.run(A, flags=("--approval", "review", "--key", key), code=3)
    project("approve", "a", *firm.key("bob"), code=0)
    before = json.loads(json.dumps(firm.policy["require"]))
    install(project, firm, require=before | {"protected_paths": "a"})
    assert "began under other rules" in project("resume", code=2).err
    firm.policy["people"]["bob"]["until"] = "2020-01-01"
    install(project, firm, require=before)
    assert "bob is not a member" in project("resume", code=2).err
    del firm.policy["people"]["bob"]["until"]
    install(project, firm)
    assert "must sign for it" in project("resume", *firm.keys.key("stranger"), code=2).err
    project("resume", "--headless", code=0)
    [resume] = project.decisions("resume_run")
    assert resume["action"]["signature"]["names"] == ["ann"]
    project.verify()
    project.by_both_verifiers()


@pytest.mark.slow
def test_erasure_holds_and_keys_are_the_organisations_to_govern(project, firm):
    install(project, firm)
    run = project.run(A).summary["run_id"]
    erase = ("audit", "erase", "--run", run, "--task", "a", "--reason", "asked")
    install(project, firm, evidence={"retention_days": 30})
    assert f"add run {run} to its erasure_orders" in project(*erase, code=2).err
    install(project, firm, evidence={"erasure": "forbidden", "erasure_orders": run, "holds": {"case-7": "a lawsuit"}})
    assert "case-7: a lawsuit" in project(*erase, code=2).err
    assert [each["allowed"] for each in project.decisions("erase")] == [False]
    firm.policy["require"]["rules"] = forbid("keep-keys", "rotate_keys", "") + forbid("keep-holds", "release_hold", "")
    install(project, firm, evidence={"erasure": "forbidden", "erasure_orders": run})
    project(*erase, code=0)
    assert "keep-keys" in project("keys", "rotate", code=2).err
    project("audit", "hold", "mine", "--reason", "why", code=0)
    assert "keep-holds" in project("audit", "release", "mine", code=2).err
    project("audit", "verify", code=0)
