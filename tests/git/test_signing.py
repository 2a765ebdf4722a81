"""Commits are signed as the user's git would sign them, or the run stops and says why."""

import os
import shutil
import subprocess

import pytest

from tests.support.project import step
from tests.support.signing import ADDRESS, NAME, configure, gnupg, sign_with_ssh, ssh_agent

HOOK = r"""#!/bin/sh
while read -r old new ref; do
    for commit in $(git rev-list "$new" --not --all); do
        git verify-commit "$commit" || { echo "$commit is not signed"; exit 1; }
        git log -1 --format=%s "$commit" | grep -Eq '^[a-z]+(\(.+\))?!?: [^A-Z]' || { echo "not conventional"; exit 1; }
        git log -1 --format=%B "$commit" | grep -q '.\{101\}' && { echo "a line is too long"; exit 1; }
        signer=$(git log -1 --format='Signed-off-by: %cn <%GS>' "$commit")
        git log -1 --format=%B "$commit" | grep -qxF "$signer" || { echo "not signed off"; exit 1; }
    done
done
"""


def signatures(project, *selection):
    return project.git("log", "--format=%G? %ce", *selection).splitlines()


def refusal(project):
    """What `run` says when it refuses to begin. `doctor` must say the same."""
    done = project.run(step("a", "touch a"), code=2)
    assert not project.decisions("spawn")
    findings = project.json("doctor", code=None)["findings"]
    [finding] = [finding for finding in findings if finding["name"] == "signing"]
    assert finding["status"] == "problem"
    assert finding["remedy"] in done.err
    return done.err


@pytest.mark.slow
def test_a_remote_that_demands_signed_conventional_commits_takes_the_work_the_merge_and_the_evidence(project):
    base = project.git("rev-parse", "HEAD")
    remote = project.base / "remote.git"
    project.git("clone", "-q", "--bare", ".", str(remote))
    (remote / "hooks/pre-receive").write_text(HOOK)
    (remote / "hooks/pre-receive").chmod(0o755)
    sign_with_ssh(project)
    project.configure(commit={"subject": "conventional", "sign_off": True})
    latch = project.latch("latch")
    project.plan(step("a", latch.wait, "touch a", title="Add a"), step("b", "touch b", commit_type="fix(db)!"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    as_user = ("-c", f"user.name={NAME}", "-c", f"user.email={ADDRESS}")
    project.git(*as_user, "commit", "-q", "--allow-empty", "--signoff", "-m", "chore: meanwhile")
    latch.release()
    run = running.finish().summary["run_id"]

    assert signatures(project, "--glob=refs/bernstein/evidence", f"{base}..") == [f"G {ADDRESS}"] * 5
    assert set(project.git("log", "--format=%an: %s", f"{base}..").splitlines()) == {
        "mine: feat: add a",
        "mine: fix(db)!: task b",
        f"{NAME}: chore: meanwhile",
        f"Bernstein: chore: merge bernstein/{run}",
    }
    project.git("push", str(remote), "main", "refs/bernstein/evidence/*:refs/bernstein/evidence/*")
    project.verify()
    verdicts = [commit["verdict"] for commit in project.json("lineage", "gate", f"{base}..HEAD")["commits"]]
    assert sorted(verdicts) == ["none", "none", "verified", "verified"]

    project.git("commit", "-q", "--allow-empty", "--no-gpg-sign", "-m", "chore: unsigned")
    push = subprocess.run(["git", "push", remote, "main"], cwd=project.root, env=project.env, capture_output=True)
    assert b"is not signed" in push.stderr


def test_a_key_in_an_agent_that_a_conditional_include_names_signs_and_stays_out_of_sandboxes(project):
    key = sign_with_ssh(project)
    project.git("config", "--global", "--unset", "user.signingKey")
    configure(project, commit_gpgSign="false")
    included = project.base / "work.gitconfig"
    included.write_text('[commit]\ngpgSign\n[gpg "ssh"]\ndefaultKeyCommand = ssh-add -L\n')
    project.git("config", "--global", f"includeIf.gitdir:{project.root}/.path", str(included))
    project.env["GIT_COMMITTER_EMAIL"] = "ada@work.example"
    with ssh_agent(project, key):
        key.unlink()
        socket = project.env["SSH_AUTH_SOCK"]
        project.run(step("a", f"{{ env | grep SSH_; ls {socket}; git config user.signingKey; }} > seen; true"))
        assert "Name less" in project.run(flags=("--mount", os.path.dirname(socket)), code=2).err
    assert signatures(project, "-1") == ["G ada@work.example"]
    assert project.read("seen") == ""


@pytest.mark.slow
def test_the_signing_key_cannot_be_mounted(project):
    key = sign_with_ssh(project)
    configure(project, user_signingKey=key.with_suffix(".pub"))
    assert "Name less" in project.run(step("a", "touch a"), flags=("--mount", key), code=2).err


@pytest.mark.slow
def test_gpg_signs_with_the_key_of_the_users_address_and_warns_of_a_key_for_another(project):
    with gnupg(project) as make_key:
        make_key()
        assert "unverified" not in project.run(step("a", "touch a")).text
        assert signatures(project, "-1") == [f"G {ADDRESS}"]
        project.verify()
        configure(project, user_signingKey=ADDRESS, user_email="ada@elsewhere.example")
        assert "does not name ada@elsewhere.example" in project.run(step("b", "touch b")).text


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["missing", "expired", "passphrase"])
def test_a_gpg_key_that_cannot_sign_is_refused_before_any_spend(project, kind):
    with gnupg(project) as make_key:
        if kind == "expired":
            make_key("--faked-system-time=20200101T000000", expires="1d")
        if kind == "passphrase":
            make_key(passphrase="locked")
        remedy = {"missing": "no secret signing key", "expired": "--quick-set-expire", "passphrase": "unlock it first"}
        assert remedy[kind] in refusal(project)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["passphrase", "missing", "unnamed", "program", "hang", "identity"])
def test_an_ssh_key_that_cannot_sign_is_refused_before_any_spend(project, kind):
    key = sign_with_ssh(project, passphrase="locked" if kind == "passphrase" else "")
    match kind:
        case "passphrase":
            expected = "ssh-add KEY"
        case "missing":
            key.unlink()
            expected = f"There is no file {key}"
        case "unnamed":
            project.git("config", "--global", "--unset", "user.signingKey")
            expected = "Name your key"
        case "program":
            configure(project, gpg_ssh_program="no-such-signer")
            expected = "correct gpg.ssh.program"
        case "hang":
            project.program("signer", "#!/bin/sh\nexec sleep 600\n")
            configure(project, gpg_ssh_program="signer")
            project.patch("import bernstein.git.committer as committer; committer.SIGNING_TIMEOUT_S = 0.2")
            expected = "signer gave no signature within 0.2 s"
        case _:
            project.git("config", "--global", "--unset", "user.email")
            configure(project, user_useConfigOnly="true")
            expected = "git config user.email"
    assert expected in refusal(project)


@pytest.mark.slow
def test_the_settings_can_require_signing_or_turn_it_off(project):
    project.configure(commit={"sign": True})
    assert "git config commit.gpgSign true" in refusal(project)
    sign_with_ssh(project, passphrase="locked")
    project.configure(commit={"sign": False})
    project.run()
    assert signatures(project, "-1") == ["N bernstein@bernstein.invalid"]


@pytest.mark.slow
@pytest.mark.parametrize("failing_commit", ["Task a", "Merge bernstein", "Evidence of run"])
def test_a_run_whose_signing_fails_midway_loses_nothing(project, failing_commit):
    base = project.git("rev-parse", "HEAD")
    sign_with_ssh(project)
    real = f'exec {shutil.which("ssh-keygen")} "$@"'
    refusing = f'for file; do :; done; grep -qs "^{failing_commit}" "$file" && {{ echo locked >&2; exit 1; }}'
    project.program("signer", f"#!/bin/sh\n{refusing}\n{real}\n")
    configure(project, gpg_ssh_program="signer")
    latch = project.latch("latch")
    project.plan(step("a", latch.wait, "touch a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    project.commit({"mine": "x"})
    latch.release()
    stopped = running.finish()
    assert stopped.code != 0
    assert "cannot sign unattended: locked" in stopped.text

    if failing_commit == "Task a":
        project.program("signer", "#!/bin/sh\nexit 1\n")
        assert "cannot sign unattended" in project("resume", "--headless", code=2).err
    project.program("signer", f"#!/bin/sh\n{real}\n")
    project("resume", "--headless", code=0)
    assert project.files() == {"a", "mine"}
    assert len(project.decisions("spawn")) == 1
    assert [line[0] for line in signatures(project, "--glob=refs/bernstein/evidence", f"{base}..")] == ["G"] * 4
    project.verify()


@pytest.mark.slow
def test_an_agent_that_is_still_working_when_signing_fails_finishes_and_is_not_run_again(project):
    key = sign_with_ssh(project)
    first, second = project.latch("first"), project.latch("second")
    project.plan(step("a", first.wait, "touch a"), step("b", second.wait, "touch b"))
    running = project.start("run", "plan.yaml", *first.flags)
    first.reached()
    second.reached()
    moved = key.rename(key.with_name("moved"))
    first.release()
    running.until("run.draining")
    second.release()
    assert running.finish().summary["status"] == "paused"
    moved.rename(key)
    project("resume", "--headless", code=0)
    assert project.files() == {"a", "b"}
    assert len(project.decisions("spawn")) == 2
    project.verify()


@pytest.mark.slow
def test_a_signed_commit_that_landed_just_before_a_crash_is_found_again(project):
    sign_with_ssh(project)
    project.plan(step("a", "touch a"))
    project.crash("before:task.landed", "run", "plan.yaml")
    landed = project.git("for-each-ref", "--format=%(objectname)", "refs/heads/bernstein")
    project("resume", "--headless", code=0)
    assert project.git("log", "-1", "--format=%H %G?") == f"{landed} G"
    project.verify()


@pytest.mark.slow
def test_a_change_to_the_signing_program_waits_for_approval(project):
    project.commit({"tools/sign": '#!/bin/sh\nexec ssh-keygen "$@"\n'})
    (project.root / "tools/sign").chmod(0o755)
    sign_with_ssh(project)
    configure(project, gpg_ssh_program="tools/sign")
    done = project.run(step("a", "echo '# edited' >> tools/sign"), code=None)
    assert done.statuses == {"a": "awaiting_approval"}
