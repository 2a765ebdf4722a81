import hashlib
import json
import shutil
import subprocess

import pytest
import rfc8785

from tests.support.calling import CHAT, CLIENT, PRICES
from tests.support.forge import first, rewrite
from tests.support.people import People
from tests.support.project import gate, step
from tests.support.rules import forbid, policy

CALL = f'python3 -B -c "from client import *; call({CHAT})"'


@pytest.fixture
def people(project):
    return People(project, "ann", "bo", "cy")


@pytest.fixture
def regulated(project, model, people):
    project.use(model)
    project.commit({"client.py": CLIENT})
    project.configure(provider="openai", prices=PRICES, quality_gates=gate("true"))
    return ("--profile", "regulated", *people.flags, *people.key("ann"))


def waiting(project, people, *flags, names="a"):
    steps = [step(name, f"touch {name}") for name in names]
    return project.run(*steps, flags=("--approval", "review", *people.flags, *people.key("ann"), *flags), code=3)


@pytest.mark.slow
def test_regulated_work_lands_only_with_another_persons_signature_and_that_verifies_offline(
    project, model, people, regulated
):
    project.run(step("a", CALL, "touch a"), flags=(*regulated, *model.airgap), code=3)
    assert "independent-approver" in project("approve", "a", *people.key("ann"), code=2).err
    assert "not among the allowed" in project("approve", "a", *people.key("stranger"), code=2).err
    people.add(people.line("stranger"))
    project("approve", "a", *people.key("stranger"), code=2)
    assert "--key" in project("approve", "a", code=2).err
    project("resume", code=3)
    project("approve", "a", *people.key("bo"), code=0)
    assert project("resume", "--headless", code=0).tasks["a"]["approved_by"] == ["bo"]
    assert "Bernstein-Approved-By: bo" in project.git("log", "-1")
    assert [(one["action"]["by"], one["allowed"]) for one in project.decisions("approve")] == [
        ("ann", False),
        ("bo", True),
    ]
    project.verify()
    project("replay", code=0)
    (trust := project.base / "trust.json").write_text(project("keys", "export").out)
    project("audit", "export", "latest", "-o", bundle := project.base / "bundle", code=0)
    shutil.rmtree(project.base / "state")
    check = ("verify", bundle, "--public-key", trust)
    run = project.json(*check, *people.flags)["run"]
    assert (run["started_by"], run["signed"]) == ("ann", 1)
    for lines, said in (
        (people.line("ann"), "your allowed"),
        (people.line("ann") + people.line("bo", "ann"), "started"),
    ):
        people.file.write_text(lines)
        assert said in project(*check, *people.flags, code=1).err
        assert said in project("audit", "verify", "--public-key", trust, *people.flags, code=1).err
    (project.bin / "ssh-keygen").unlink()
    assert project.json(*check)["run"]["signed"] == 1


@pytest.mark.parametrize(
    ("settings", "flags", "rule"),
    [
        ({}, "--sandbox worktree", "confined"),
        ({}, "--allow-network any", "no-wildcard"),
        ({}, "--skip-gate tests", "no-skipped-gate"),
        ({"quality_gates": None}, "", "checks-named"),
        ({"provider": None}, "", "metered"),
    ],
)
def test_regulated_does_not_begin_what_it_could_not_land(project, regulated, settings, flags, rule):
    project.configure(**{"provider": "openai", "quality_gates": gate("true"), **settings})
    assert (
        f"rule regulated-{rule} in" in project.run(step("a", "touch a"), flags=(*regulated, *flags.split()), code=2).err
    )


def test_regulated_lands_no_work_whose_usage_was_not_observed(project, regulated):
    done = project.run(step("a", "touch a"), flags=("--compliance", *regulated[1:]), code=1)
    assert "regulated-observed" in done.tasks["a"]["reason"]


def test_a_second_key_or_a_second_name_is_the_same_person(project, people):
    people.add(people.line("laptop", "Ann"), people.line("ann", "a.n"), people.line("token", "a.n"))
    waiting(project, people)
    for key in ("laptop", "token"):
        assert "independent-approver" in project("approve", "a", *people.key(key), code=2).err


@pytest.mark.slow
def test_a_signature_made_elsewhere_fits_only_its_own_change(project, people):
    waiting(project, people, names="ab")
    statement = project("approve", "a", "--request", code=0).out
    assert project.json("diff", "a")["patch_sha256"] in statement
    project("approve", "a", "--signature", people.sign("bo", statement, "git"), code=2)
    signature = people.sign("bo", statement)
    signature.write_bytes(signature.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert "a different text" in project("approve", "b", "--signature", signature, code=2).err
    project("approve", "a", "--signature", signature, code=0)
    assert project("resume", "--headless", code=3).statuses == {"a": "done", "b": "awaiting_approval"}
    project("audit", "verify", code=0)


@pytest.mark.slow
def test_a_rule_can_ask_for_several_people_and_for_one_by_name(project, people):
    people.add(people.line("di"))
    two = forbid("two", "land", 'unless { context.approvals >= 2 && context.approvers.contains("di") }')
    waiting(project, people, *policy(project, two))
    project("approve", "a", *people.key("bo"), code=0)
    assert "already" in project("approve", "a", *people.key("bo"), code=2).err
    project("approve", "a", *people.key("cy"), code=0)
    assert "So far approved by bo, cy" in project("resume", "--headless", code=3).tasks["a"]["reason"]
    project("approve", "a", *people.key("di"), code=0)
    project("resume", code=0)
    project.verify()
    project("replay", code=0)


@pytest.mark.slow
def test_certificates_and_keys_that_have_expired(project, people):
    people.add(people.line("ca", "*@example.org cert-authority"), people.line("old", 'old valid-before="20200101"'))
    people.keygen(
        "-s", people.make("ca"), "-I", "x", "-n", "eve@example.org", people.make("eve", "rsa").with_suffix(".pub")
    )
    waiting(project, people)
    project("approve", "a", *people.key("old"), code=2)
    project("approve", "a", "--key", people.folder / "eve-cert.pub", code=0)
    assert project("resume", "--headless", code=0).tasks["a"]["approved_by"] == ["eve@example.org"]
    project("audit", "verify", code=0)


@pytest.mark.slow
def test_the_key_is_found_at_home_or_in_the_agent_and_nothing_prompts_without_a_terminal(project, people):
    people.make("locked", passphrase="open sesame")
    people.add(people.line("locked"))
    (home := project.base / "home/.ssh").mkdir()
    for suffix in ("", ".pub"):
        shutil.copy(people.folder / f"ann{suffix}", home / f"id_ed25519{suffix}")
    project.plan(step("a", "touch a"), step("b", "touch b"))
    running = project.on_terminal("run", "plan.yaml", "--approval", "review", *people.flags)
    running.until("waits for an approval")
    shutil.rmtree(home)
    assert "passphrase" in project("approve", "a", *people.key("locked"), code=2).err
    project.provide("ssh-add", shutil.which("ssh-add"))
    project.env["SSH_AUTH_SOCK"] = "agent.sock"
    command = [shutil.which("ssh-agent"), "-D", "-a", "agent.sock"]
    project.started.append(agent := subprocess.Popen(command, cwd=project.root, env={}, stdout=subprocess.PIPE))
    agent.stdout.readline()
    subprocess.run(["ssh-add", "-q", people.make("bo")], cwd=project.root, env=project.env, check=True)
    assert project.json("approve", "a")["running"]
    project("stop", code=0)
    running.finish()
    assert [one["action"]["by"] for one in project.decisions("approve")] == ["bo"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("# nobody\n", "lists nobody"),
        ("ann\n", ":1: this is not"),
        ("* {key}", "pattern"),
        ("ann {key}", "nobody could"),
        ("ann {key}bo {key:.50}", ":2: this is not a whole key"),
        ("ann {key}Bo Berg {key}", ':2: "Berg" is not an option'),
        ('ann namespace="bernstein" {key}', "is not an option"),
        ('* namespaces="bernstein,cert-authority,git" {key}', "pattern"),
    ],
)
def test_a_list_that_cannot_work_stops_the_run(project, people, text, said):
    people.file.write_text(text.format(key=people.line("ann").partition(" ")[2]))
    assert said in project.run(step("a", "touch a"), flags=(*people.flags, *people.key("ann")), code=2).err


def decision(records, kind):
    found = (r for r in records if r["event_type"] == "gate.decision" and r["details"]["action"]["kind"] == kind)
    return next(found)["details"]["action"]


def sign_resumes_again(project, people, records):
    """The starter signs each resume of a forged run, with the text of audit/FORMAT.md."""
    of_run = [record for record in records if record["run_id"]]
    for position, record in enumerate(of_run):
        if (action := record["details"].get("action", {})).get("kind") == "resume_run":
            digest = hashlib.sha256(rfc8785.dumps({name: action[name] for name in action.keys() - {"signature"}}))
            text = f"bernstein resume v1\nlog bernstein/{project.key_dir.name}\nrun {record['run_id']}\n"
            text += f"records {position}\ntip {action['tip']}\naction {digest.hexdigest()}\n"
            action["signature"]["armoured"] = people.sign("ann", text).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("forgery", ["renamed", "moved", "stripped", "own", "disguised", "unsigned run", "skipped"])
def test_an_operator_with_every_key_of_the_log_cannot_forge_an_approval(project, people, forgery):
    waiting(project, people, names="ab")
    own = people.sign("ann", project("approve", "a", "--request").out).read_text()
    other = people.sign("bo", project("approve", "b", "--request").out).read_text()
    project("approve", "a", *people.key("bo"), code=0)
    project("resume", code=3)

    def edit(records):
        approval, start = decision(records, "approve"), decision(records, "start_run")
        if forgery == "renamed":
            approval |= {"by": "cy", "signature": approval["signature"] | {"names": ["cy"]}}
        elif forgery in ("moved", "disguised"):
            approval["signature"]["armoured"] = other if forgery == "moved" else own
        elif forgery == "own":
            approval |= {"by": "ann", "signature": start["signature"] | {"armoured": own}}
        elif forgery == "skipped":
            records.remove(first(records, "gate.decision", action=approval))
            sign_resumes_again(project, people, records)
        else:
            approval["signature"] = None
            start["signature"] = None if forgery == "unsigned run" else start["signature"]

    rewrite(project, lambda records: None)
    project("audit", "verify", code=0)
    rewrite(project, edit, hide_commits=False)
    said = {"own": "started the run", "skipped": "cannot follow", "stripped": "signed", "unsigned run": "signed"}
    assert said.get(forgery, "the signature") in project("audit", "verify", code=1).err


@pytest.mark.slow
def test_the_starter_signs_all_that_the_run_begins_with(project, people):
    project.configure(quality_gates=gate("true"))
    waiting(project, people, "--skip-gate=tests", "--skip-gate-reason=größe", "--allow-network=example.org")
    record = first(project.records(), "gate.decision", action=(start := decision(project.records(), "start_run")))

    # The text of audit/FORMAT.md, made from the record alone.
    action = rfc8785.dumps({name: start[name] for name in start.keys() - {"started_by", "signature"}})
    text = f"bernstein start v1\nlog bernstein/{project.key_dir.name}\nrun {record['run_id']}\nbase {start['base']}\n"
    text += f"target refs/heads/main\nspec {start['spec']}\npolicy {record['details']['policy']}\n"
    text += f"action {hashlib.sha256(action).hexdigest()}\n"
    assert people.sign("ann", text).read_text().strip() == start["signature"]["armoured"].strip()

    for change, code in (
        ({"target": "refs/heads/other"}, 1),
        ({"skipped_gates": []}, 1),
        ({"conditions": start["conditions"] | {"allow_network": []}}, 1),
        ({}, 0),
    ):
        rewrite(
            project, lambda records, new=start | change: decision(records, "start_run").update(new), hide_commits=False
        )
        assert ("the signature does not verify" in project("audit", "verify", code=code).err) == bool(code)


@pytest.mark.slow
def test_a_resume_cannot_undo_the_profiles_the_mounts_or_the_back_end_that_were_signed(project, people):
    waiting(project, people)
    project("resume", code=3)
    signed = decision(project.records(), "resume_run")["conditions"]
    for change, code in (
        ({"profiles": []}, 1),
        ({"mounts": ["/home"]}, 1),
        ({"sandbox": signed["sandbox"] | {"backend": "docker"}}, 1),
        ({"budget": 5}, 0),
    ):

        def edit(records, change=change):
            decision(records, "resume_run").update(conditions=signed | change)
            sign_resumes_again(project, people, records)

        rewrite(project, edit, hide_commits=False)
        assert ("resumed with other profiles" in project("audit", "verify", code=code).err) == bool(code)


@pytest.mark.slow
def test_a_landing_needs_as_many_signatures_from_the_verifier_as_from_the_gate(project, people):
    two = forbid("two", "land", 'when { context.touches.contains("/a") } unless { context.approvals >= 2 }')
    waiting(project, people, *policy(project, two))
    for name in ("bo", "cy"):
        project("approve", "a", *people.key(name), code=0)
    project("resume", code=0)

    def edit(records):
        records.remove(first(records, "gate.decision", action=decision(records[::-1], "approve")))
        for facts in (record["details"].get("facts", {}) for record in records):
            if facts.get("approvals") == 2:
                facts.update(approvals=1, approvers=["bo"])
        sign_resumes_again(project, people, records)

    rewrite(project, edit)
    assert "by its recorded policy it is held for approval (rules: two)" in project("audit", "verify", code=1).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "kinds", "said"),
    [
        ({"sha256": "0" * 64}, [True], "a did not land as it was signed"),
        ({"mode": "100755"}, [True], "a did not land as it was signed"),
        ({"path": "b"}, [True], "a did not land as it was signed"),
        ({"sha256": "0" * 64}, [True, False], "the patch that was signed is not"),
    ],
)
def test_a_true_signature_covers_no_other_change_than_the_signed_one(project, people, change, kinds, said):
    waiting(project, people)
    project("approve", "a", *people.key("bo"), code=0)
    project("resume", code=0)

    def edit(records):
        for landed in kinds:
            first(records, "lineage.file", landed=landed)["details"].update(change)

    rewrite(project, edit)
    assert said in project("audit", "verify", *people.flags, code=1).err


@pytest.mark.slow
@pytest.mark.parametrize("order", [("top", "end"), ("top", "move"), ("move", "top")])
def test_signed_changes_to_one_file_verify_as_git_merged_them(project, people, order):
    scripts = {"top": "sed -i 1s/0/top/ f", "end": "echo end >> f", "move": "mv f g"}
    project.commit({"f": "".join(f"{number}\n" for number in range(30))})
    steps = (step(name, scripts[name]) for name in order)
    project.run(*steps, flags=("--approval", "review", *people.flags, *people.key("ann")), code=3)
    for name in order:
        project("approve", name, *people.key("bo"), code=0)
    project("resume", code=0)
    assert project.read("g" if "move" in order else "f").startswith("top")
    project.verify()


def test_a_merge_of_signed_changes_can_hide_nothing_from_git(project, people):
    project.commit({"f": "".join(f"{number}\n" for number in range(30))})
    steps = step("top", "sed -i 1s/0/top/ f"), step("end", "echo end >> f")
    project.run(*steps, flags=("--approval", "review", *people.flags, *people.key("ann")), code=3)
    for name in ("top", "end"):
        project("approve", name, *people.key("bo"), code=0)
    project("resume", code=0)

    def head():
        return *project.git("rev-parse", "HEAD", "HEAD^{tree}").split(), hashlib.sha256(
            project.read("f").encode()
        ).hexdigest()

    before = head()
    project.write({"f": project.read("f") + "unsigned\n"})
    project.git("commit", "-qa", "--amend", "-m", "Task end")
    for ref in project.git(
        "for-each-ref", "--format=%(refname)", "refs/bernstein/evidence", "refs/heads/bernstein"
    ).split():
        project.git("update-ref", "-d", ref)

    def edit(records):
        text = json.dumps(records)
        for true, false in zip(before, head(), strict=True):
            text = text.replace(true, false)
        records[:] = json.loads(text)

    rewrite(project, edit, hide_commits=False)
    assert "is not what merging the signed commit" in project("lineage", "verify", "latest", code=1).err


def test_a_list_that_is_outranked_is_not_dropped_in_silence(project, people):
    project.write({"signers": people.line("mallory") + people.line("ann")})
    project.configure(allowed_signers="signers")
    assert f"{project.root}/signers has no effect" in waiting(project, people).err
    project("approve", "a", *people.key("mallory"), code=2)


def test_a_certificate_does_not_make_the_starters_second_key_another_person(project, people):
    people.add(people.line("laptop", "ann"), people.line("ca", "*@example.org cert-authority"))
    people.keygen("-s", people.make("ca"), "-I", "x", "-n", "a.n@example.org", people.folder / "laptop.pub")
    waiting(project, people)
    assert "independent-approver" in project("approve", "a", "--key", people.folder / "laptop-cert.pub", code=2).err
