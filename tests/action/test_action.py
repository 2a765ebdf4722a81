import json
import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest
from ruamel.yaml import YAML

from tests.support import verifiers
from tests.support.calling import CHAT, CLIENT, PRICES
from tests.support.github_pulls import on_github
from tests.support.organisation import CHECK, Firm, with_check
from tests.support.project import Project, python, step
from tests.support.runner import ACTION, CHECKOUT, Job


@pytest.fixture(scope="module")
def signing(tmp_path_factory):
    """The secret, and the reviewer's trust file."""
    laptop = Project(tmp_path_factory.mktemp("laptop"), git_init=None)
    (trust := laptop.base / "trust.json").write_text(laptop("keys", "generate", "ci.key", code=0).out)
    return laptop.read("ci.key"), trust


def checkout_of(project, name):
    """Shallow, on another machine."""
    clone = Project(project.base / name, git_init=None)
    clone.git("clone", "-q", "--depth=1", project.root.as_uri(), ".")
    return clone


@pytest.mark.slow
def test_one_trust_file_verifies_the_bundle_of_every_job_also_one_that_failed(project, signing):
    secret, trust = signing
    peek = f"! cat '{project.base}'/one/runner*/bernstein-keys/* && ! env | grep -i -e signing -e key_dir"
    project.plan(step("a", f"{peek} && echo a > a", title="::error::</pre>\n# @team ##[warning]"))
    project.commit({name: project.read(name) for name in ("plan.yaml", "bernstein.yaml")})
    first = Job(one := checkout_of(project, "one"), plan="plan.yaml", signing_key=secret)
    assert (first.failed, first.outputs["status"]) == (None, "done"), first.log
    assert secret.strip() not in first.log + first.summary
    before, during, after = re.split(r"::stop-commands::[0-9a-f]{32}\n|::[0-9a-f]{32}::\n", first.log)
    assert "::error::" in during and "::" not in before + after
    assert all(line.startswith("    ") for line in first.summary.splitlines() if "@team" in line)
    assert "## Bernstein: done" in first.summary and "@team" in first.summary

    project.git("fetch", "-q", first.artifact / "work.bundle", "refs/*:refs/*")
    project.git("merge", "-q", "--ff-only", f"bernstein/{first.outputs['run-id']}")
    assert project.read("a") == "a\n"
    project("lineage", "gate", "HEAD~1..HEAD", "--require", "--allow", "unchecked", "--public-key", trust, code=0)

    two = checkout_of(project, "two")
    two.plan(step("b", "exit 1"))
    second = Job(two, plan="plan.yaml", signing_key=secret)
    assert (second.failed, second.outputs["status"]) == (("run", 1), "failed")
    for job in (first, second):
        assert verifiers.both(trust, job.artifact / "bundle.jsonl") == (0, 0)
    # Its history holds the first job's checkpoint, which would expose one log that had forked.
    assert verifiers.both(trust, two.audit) == (0, 0)
    assert one.read(".sdd/log-id") != two.read(".sdd/log-id")
    (other := project.base / "other.json").write_text(project("keys", "generate", project.base / "k", code=0).out)
    assert verifiers.both(other, first.artifact / "bundle.jsonl") == (1, 1)


@pytest.mark.slow
def test_one_job_runs_under_the_organisations_policy_and_another_judges_its_work(project, signing):
    secret, trust = signing
    firm = Firm(project.base / "firm", checks={"tests": CHECK})
    firm.enrol(firm.office, "actions", "runner", "ci", ("--public-key", trust))
    firm.enrol(firm.office, "ann")
    policy = firm.publish().read_text()
    with_check(project).plan(step("a", f"! cat '{project.base}'/runner*/bernstein-keys/ssh && echo a > a"))
    assert Job(project, plan="plan.yaml", signing_key=secret, org=policy).failed == ("run", 2)
    fresh = with_check(checkout_of(project, "fresh"))
    fresh.write({"plan.yaml": project.read("plan.yaml").replace(str(project.base), str(fresh.base))})
    fresh.git("fetch", "-q", "--unshallow")
    job = Job(
        fresh, plan="plan.yaml", signing_key=secret, org=policy, ssh_key=firm.key("actions", "runner")[1].read_text()
    )
    assert job.failed is None, job.log

    ci = Project(project.base / "ci", git_init=None)
    ci.git("clone", "-q", str(fresh.root), ".")
    judged = Job(ci, gate="HEAD~..HEAD", org=policy, args="--recheck\n")
    assert (judged.failed, "recheck   tests" in judged.summary) == (None, True), judged.log
    assert Job(ci, gate="HEAD~..HEAD").failed == ("gate", 2)
    base = ci.commit({".bernstein/organisation.yaml": policy})
    ci.git("commit", "-q", "--allow-empty", "-m", "::error::x\n\nBernstein-Run: 20270101-000000-abcdef")
    assert Job(ci, gate=f"{base}..HEAD").failed == ("gate", 1)


@pytest.mark.slow
def test_a_run_that_spends_its_budget_leaves_a_log_that_verifies(project, model, signing):
    project.use(model)
    project.commit({"client.py": CLIENT})
    project.configure(provider="openai", prices=PRICES)
    project.plan(step("a", python(f"from client import *\nwhile call({CHAT}) == 200: pass")))
    job = Job(project, plan="plan.yaml", budget="$0.01", signing_key=signing[0])
    assert (job.failed, job.outputs["status"], "budget of $0.01" in job.summary) == (("run", 1), "paused", True)
    with tarfile.open(job.artifact / "log.tar.gz") as archive:
        archive.extractall(project.base / "reviewer", filter="data")
    assert verifiers.both(signing[1], project.base / "reviewer/.sdd/audit") == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("refused", [False, True])
def test_a_job_names_its_pull_request_or_why_it_has_none(project, signing, refused):
    project.plan(step("a", "echo a > a"))
    project.git("checkout", "-q", "--detach")
    with on_github(project) as hub:
        if refused:
            hub.fail("POST", ".*/pulls", (403, {"message": "GitHub Actions is not permitted"}))
        job = Job(project, plan="plan.yaml", signing_key=signing[0], args="--merge=pr\n--headless")
    url = "" if refused else hub.pulls[0]["html_url"]
    assert (job.failed, job.outputs["pull-request"]) == (("run", 1) if refused else None, url), job.log
    assert (url or "GitHub Actions is not permitted") in job.summary


@pytest.mark.slow
def test_what_landed_before_the_run_was_killed_is_uploaded(project, signing, monkeypatch):
    project.plan(step("a", "echo a > a"))
    write = project.program
    killed = (
        f'[ "$1" != run ] || exec {sys.executable} -P {CHECKOUT}/tests/support/crash.py after:run.sealed "$@"\nexec'
    )
    monkeypatch.setattr(project, "program", lambda name, text: write(name, text.replace("exec", killed, 1)))
    job = Job(project, plan="plan.yaml", signing_key=signing[0])
    assert (job.failed, job.outputs["run-id"]) == (("run", 137), ""), job.log
    assert "refs/heads/bernstein/" in project.git("bundle", "list-heads", job.artifact / "work.bundle")


@pytest.mark.slow
def test_a_task_reaches_the_agent_and_no_shell(project, signing):
    project.commit({"agent.sh": "cat > prompt.txt\n"})
    project.configure(internal_llm_provider="none")
    task = """--help "$(touch ran)" `touch ran` '; touch ran; ' * ${{ inputs.signing-key }}"""
    job = Job(project, task=task, signing_key=signing[0], args="  --origin=ticket\r\n\n--max-agents=1\n")
    assert job.failed is None, job.log
    assert task in project.read("prompt.txt") and not (project.root / "ran").exists()
    assert project.decisions("start_run")[0]["facts"]["untrusted_input"] == ["ticket"]
    assert not [one["name"] for one in ACTION["runs"]["steps"] if "${{" in one.get("run", "")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inputs", "failed", "said"),
    [
        ({"task": ""}, "inputs", "either task or plan"),
        ({"plan": "plan.yaml"}, "inputs", "either task or plan"),
        ({"signing_key": ""}, "inputs", "signing-key is empty"),
        ({"signing_key": "a-password"}, "key", "this is no signing key"),
        ({"budget": "5; touch ran"}, "run", "--budget"),
    ],
)
def test_a_bad_input_ends_the_job_with_its_cause(project, signing, inputs, failed, said):
    job = Job(project, **{"task": "Do it", "signing_key": signing[0], **inputs})
    assert (job.failed, said in job.log, job.outputs["run-id"]) == ((failed, 2), True, ""), job.log
    assert failed != "run" or (said in job.summary and job.artifact)


@pytest.mark.parametrize("mends", [True, False])
def test_the_apparmor_profile_is_loaded_where_bubblewrap_cannot_start(project, mends):
    """This `sudo` only takes notes, and this `bwrap` reads them."""
    notes = project.base / "sudo"
    project.program("sudo", f'#!/bin/sh\necho "$*" >> {notes}\n')
    project.program("bwrap", f"#!/bin/sh\ngrep -q apparmor_parser {notes} && exit {int(not mends)}\n")
    job = Job(project, task="Do it", signing_key="not a key, so that the job ends there")
    assert job.failed == ("key" if mends else "sandbox", 2)
    install, load = notes.read_text().splitlines()
    assert load == f"apparmor_parser -r {install.split()[-1]}"
    assert "userns," in (CHECKOUT / install.split()[-2]).read_text()


@pytest.mark.slow
def test_a_signing_key_replaces_no_key_and_is_read_however_it_was_saved(project, signing):
    def load(data, code):
        done = subprocess.run(
            [*project.command, "keys", "import"], input=data, cwd=project.root, env=project.env, capture_output=True
        )
        assert done.returncode == code, done.stderr
        return (done.stdout + done.stderr).decode()

    secret = signing[0].replace("\n", "\r\n")
    project.env["BERNSTEIN_KEY_DIR"] = str(project.base / "keys")
    assert load(secret.encode("utf-16"), 0) == load(secret.encode("utf-8-sig"), 0)
    project("keys", "generate", "other.key", code=0)
    assert (project.root / "other.key").stat().st_mode & 0o077 == 0
    assert "never replaced" in project("keys", "generate", "other.key", code=2).err
    assert "has other keys" in load(project.read("other.key").encode(), 2)
    shutil.rmtree(project.root / ".sdd")  # The log comes back from its second copy.
    assert "has other keys" in load(project.read("other.key").encode(), 2)
    for folder in (".sdd", ".git/bernstein"):  # As in a fresh clone.
        shutil.rmtree(project.root / folder)
    assert "holds other keys" in load(project.read("other.key").encode(), 2)


@pytest.mark.action
def test_the_action_installs_itself_and_runs_a_plan(project, signing):
    project.plan(step("a", "echo a > a"))
    installer = {
        name: value for name, value in os.environ.items() if re.match(r"(?i)(PIP_|SSL_|.*_PROXY$|HOME$)", name)
    }
    installer["PATH"] = os.defpath
    job = Job(project, installer, plan="plan.yaml", signing_key=signing[0], python=os.path.realpath(sys.executable))
    assert job.failed is None, job.log
    assert verifiers.both(signing[1], job.artifact / "bundle.jsonl") == (0, 0)
    [origin] = job.temp.glob("bernstein/.venv/lib/*/site-packages/bernstein-*.dist-info/direct_url.json")
    assert json.loads(origin.read_text())["url"] == CHECKOUT.as_uri()


@pytest.mark.action
def test_actionlint_passes_the_action_its_steps_the_manuals_workflow_and_our_own(project):
    """It checks only the metadata of an action that is used, so the steps are also given to it as a workflow's."""

    def lint(steps):
        inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
        job = {
            "runs-on": "ubuntu-24.04",
            "steps": steps,
            "outputs": {n: o["value"] for n, o in ACTION["outputs"].items()},
        }
        YAML().dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}, workflows / "steps.yml")
        env = {"PATH": str(CHECKOUT / ".action/bin")}
        return subprocess.run(["actionlint"], cwd=project.root, env=env, capture_output=True, text=True)

    runs, gates = re.findall(r"(?s)```yaml\n(.*?)```", (CHECKOUT / "docs/github.md").read_text())
    for name, example in (("runs", runs), ("gates", gates)):
        project.write({f".github/workflows/{name}.yml": re.sub(r"OWNER/bernstein@\w+", "./", example)})
    shutil.copy(CHECKOUT / "action.yml", project.root)
    workflows, steps = project.root / ".github/workflows", ACTION["runs"]["steps"]
    shutil.copytree(CHECKOUT / ".github/workflows", workflows, dirs_exist_ok=True)
    assert ((clean := lint(steps)).returncode, clean.stdout + clean.stderr) == (0, "")
    faults = lint([*steps, {"run": "rm $FOLDER/${{ inputs.misspelt }}"}]).stdout
    assert "SC2086" in faults and "misspelt" in faults
