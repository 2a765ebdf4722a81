import base64
import json
import re
import subprocess
from urllib.parse import urlencode

import pytest
from markdown_it import MarkdownIt

from bernstein.features.forges.verified_run import load_verified_run
from bernstein.reports.pull_request import END, MAX_BODY, section
from tests.features.forges.reviewer import CALL, follow_the_body, push_as_a_person
from tests.support.calling import PRICES
from tests.support.github_pulls import PULLS, REPO, TOKEN
from tests.support.hosted import Hosted
from tests.support.project import gate, step

WORK = step("a", "echo a > a.txt")
SSH = '#!/bin/sh\nfor last; do :; done\ncd {folder} && eval "git ${{last#git-}}"\n'


@pytest.fixture
def run(project, hub):
    return project.run(WORK).summary


def contacts(project):
    return [(one["action"]["service"], one["action"]["purpose"]) for one in project.decisions("contact")]


@pytest.mark.slow
def test_the_command_in_the_body_verifies_a_fresh_clone_and_fails_on_a_foreign_commit(project, hub):
    project.configure(quality_gates=gate("true"))
    run = project.run(WORK, step("b", "exit 1"), code=1).summary
    project.git("tag", "-a", "-m", "private", "v1")
    project.git("config", "push.followTags", "true")
    project.git("config", "remote.origin.mirror", "true")
    before, done = hub.tip("main"), project.json("pr", "--draft")
    [pull], evidence = hub.pulls, f"refs/bernstein/evidence/{run['run_id']}"
    assert (done["created"], done["url"], pull["title"], pull["draft"]) == (True, pull["html_url"], "Task a", True)
    assert hub.refs() == {
        "refs/heads/main": before,
        f"refs/heads/{run['branch']}": project.git("rev-parse", "HEAD"),
        evidence: project.git("rev-parse", evidence),
    }
    checkpoint = json.loads(hub.git("show", f"{evidence}:bundle.jsonl").partition("\n")[0])["checkpoint"]
    for expected in ("`tests`: passed (`true`)", "`Task b`: failed", "**Cost:** unknown", checkpoint):
        assert expected in pull["body"]
    checked = follow_the_body(project, hub)
    assert (checked.returncode, "1 verified" in checked.stdout) == (0, True), checked
    push_as_a_person(project, hub, run["branch"])
    assert follow_the_body(project, hub, "later").returncode == 1
    assert ("git", "push") in contacts(project)
    assert not any(TOKEN.encode() in path.read_bytes() for path in project.audit.rglob("*") if path.is_file())
    project.by_both_verifiers()


@pytest.mark.slow
def test_an_update_keeps_what_people_wrote_and_pushed(project, hub, run):
    project("pr", code=0)
    [pull], ours = hub.pulls, hub.pulls[0]["body"]
    pull |= {"title": "Renamed", "body": f"Before\r\n{ours.replace('unknown', '$0')}\r\nAfter"}
    theirs = push_as_a_person(project, hub, run["branch"])
    hub.fail("PATCH", f"{PULLS}/1", after_effect=True)
    assert project("pr", "--session-id", run["run_id"], code=0).out == f"Updated {pull['html_url']}\n"
    assert (pull["title"], pull["body"], hub.tip(run["branch"])) == ("Renamed", f"Before\r\n{ours}\r\nAfter", theirs)
    pull["state"] = "closed"
    hub.git("branch", "-D", run["branch"])
    assert "is closed" in project("pr", code=1).err
    assert (len(hub.pulls), hub.tip(run["branch"])) == (1, "")


@pytest.mark.slow
def test_two_at_once_a_rate_limit_and_a_lost_reply_make_one_pull_request(project, hub, run):
    hub.fail("POST", PULLS, (403, {"message": "secondary rate limit"}, {"retry-after": "0"}))
    hub.fail("POST", PULLS, after_effect=True)
    both = [project.popen("pr", stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert sorted(one.communicate()[0].split()[0] for one in both) == ["Opened", "Updated"]
    assert len(hub.pulls) == len(project.decisions("track_pull")) == 1


@pytest.mark.slow
def test_a_forks_branch_of_the_same_name_is_not_ours_and_a_persons_pull_request_of_our_branch_is(project, hub, run):
    assert "lacks the run's commits" in project("pr", "--no-push", code=2).err
    project.git("push", "-q", "origin", run["branch"])
    mine = hub.add(run["branch"], body="By hand")
    copies = [hub.add(run["branch"], source=f"acme/fork-{number}") for number in range(3)]
    assert project.json("pr", "--no-push", "--title", "New")["number"] == 1
    assert (mine["title"], mine["body"][:13]) == ("New", "By hand\n\n<!--")
    assert [copy["body"] for copy in copies] == [None] * 3
    assert ("git", "push") not in contacts(project)


@pytest.mark.slow
def test_only_the_commit_that_the_log_names_is_pushed_and_never_over_another(project, hub, run):
    landed, other = project.git("rev-parse", "HEAD"), project.commit({"smuggled": "x"})
    project.git("branch", "-f", run["branch"], other)
    hub.git("branch", run["branch"], "main")
    theirs = push_as_a_person(project, hub, run["branch"])
    assert "Bernstein never force-pushes" in project("pr", code=1).err
    assert (hub.tip(run["branch"]), hub.pulls, len(hub.refs())) == (theirs, [], 2)
    hub.git("branch", "-D", run["branch"])
    project("pr", code=0)
    assert (hub.tip(run["branch"]), hub.git("cat-file", "-t", other)) == (landed, "")


@pytest.mark.slow
def test_evidence_that_does_not_verify_is_not_pushed(project, hub, run):
    ref = f"refs/bernstein/evidence/{run['run_id']}"
    good, bundle = project.git("rev-parse", ref), project.git("show", f"{ref}:bundle.jsonl")
    project.git("checkout", "-q", "--detach", ref)
    project.git("update-ref", ref, project.commit({"bundle.jsonl": bundle.replace('"done"', '"dune"') + "\n"}))
    project.git("checkout", "-q", "main")
    assert "does not verify" in project("pr", code=1).err
    project.git("update-ref", ref, good)
    [day] = project.audit.glob("*.jsonl")
    day.write_bytes(day.read_bytes().replace(b'"done"', b'"dune"'))
    project("pr", code=1)
    assert (hub.requests, list(hub.refs())) == ([], ["refs/heads/main"])


@pytest.mark.slow
def test_merge_pr_leaves_the_users_branch_alone_also_after_resume(project, hub):
    before = project.git("rev-parse", "HEAD")
    project.run(WORK | {"require_human_approval": True}, flags=("--merge", "pr"), code=3)
    assert "is not sealed" in project("pr", code=3).err
    project("approve", "a", code=0)
    project.env["GITHUB_TOKEN"] = ""
    assert "Set GITHUB_TOKEN" in project("resume", code=2).err
    project.env["GITHUB_TOKEN"] = TOKEN
    run = project("resume", "--headless", code=0).summary
    assert (run["status"], run["promoted"], run["pull_request"]["number"]) == ("done", False, 1)
    assert (project.git("rev-parse", "HEAD"), project.files(hub.tip(run["branch"]))) == (before, {"a.txt"})
    assert not (project.root / "a.txt").exists()
    project("replay", "latest", code=0)


@pytest.mark.slow
def test_auto_pr_promotes_too_and_a_refused_push_loses_nothing(project, hub):
    project.git("switch", "-q", "-c", "only-here")
    (hook := hub.bare / "hooks/pre-receive").write_text("#!/bin/sh\necho protected >&2; exit 1\n")
    hook.chmod(0o755)
    done = project.run(WORK, flags=["--auto-pr"], code=1)
    assert (done.summary["pull_request"], project.files()) == (None, {"a.txt"})
    assert "protected" in done.err
    assert f"bernstein pr {done.summary['run_id']}" in done.err
    hook.unlink()
    assert 'no branch "gone"' in project("pr", "--base", "gone", code=2).err
    hub.fail("POST", PULLS, (201, None), after_effect=True)
    assert "Opened https://" in project("resume", code=0).out
    assert [pull["base"]["ref"] for pull in hub.pulls] == ["main"]


@pytest.mark.slow
def test_the_settings_can_hold_work_back_but_push_only_once_trusted(project, hub):
    project.git("push", "-q", "origin", "main:refs/heads/release/1")
    project.git("switch", "-q", "-c", "release/1")
    project.configure(approval="pr")
    assert "is not trusted" in project.run(WORK).err
    assert (project.files(), hub.requests) == (set(), [])
    project("trust", code=0)
    project.run(WORK)
    assert (project.files(), [pull["base"]["ref"] for pull in hub.pulls]) == (set(), ["release/1"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "url", "flags", "said"),
    [
        ({"GITHUB_TOKEN": ""}, None, ["--auto-pr"], "Set GITHUB_TOKEN"),
        ({"GITHUB_TOKEN": "expired"}, None, ["--merge", "pr"], "Check GITHUB_TOKEN"),
        ({"GITHUB_API_URL": "github"}, None, ["--approval", "pr"], "GITHUB_API_URL: this is not a URL"),
        ({"GITHUB_REPOSITORY": "acme/other"}, None, ["--auto-pr"], "GitHub has no acme/other"),
        ({}, "", ["--auto-pr"], "git remote add origin"),
        ({}, "ext::true", ["--auto-pr"], "one https, ssh or folder URL"),
        ({}, f"../absent/{REPO}.git", ["--auto-pr"], "does not appear to be a git repository"),
        ({}, None, ["--auto-pr", "--profile", "airgap"], "--allow-network 127.0.0.1:"),
    ],
)
def test_what_would_keep_the_pull_request_from_opening_is_refused_before_the_run(project, hub, env, url, flags, said):
    project.env |= env
    if url is not None:
        project.git("remote", *(("set-url", "origin", url) if url else ("remove", "origin")))
    assert said in project.run(WORK, flags=flags, code=2).err
    assert project.decisions("start_run") == []


@pytest.mark.slow
def test_git_never_prompts_shows_a_password_or_follows_a_redirect(project, hub, run):
    project.program("ask", f"#!/bin/sh\ntouch {project.base}/asked\n")
    project.env |= {"SSH_ASKPASS": "ask", "GIT_ASKPASS": "ask"}
    project.git("config", "core.askPass", "ask")
    with Hosted() as server, Hosted() as elsewhere:
        server.fail("GET", ".*", (401, None, {"www-authenticate": 'Basic realm="git"'}))
        project.git("remote", "set-url", "origin", f"{server.url}/{REPO}.git")
        assert "works here with no prompt" in project("pr", code=1).err
        server.route(
            "GET", "(.*)", lambda _, path: (302, None, {"location": f"{elsewhere.url}{path}?service=git-upload-pack"})
        )
        project.git("remote", "set-url", "origin", f"{server.url.replace('//', '//me:pass-word@')}/{REPO}.git")
        done = project("pr", code=1)
    assert ("302" in done.err, elsewhere.requests, (project.base / "asked").exists()) == (True, [], False)
    assert "pass-word" not in done.text + json.dumps(project.records())
    assert project.decisions("contact")[-1]["action"]["port"] == server.server_address[1]


@pytest.mark.slow
def test_a_push_over_http_uses_the_operators_helper_and_proxy_and_the_gate_sees_both_hosts(project, hub, run):
    def backend(request, path):
        if request.headers.get("authorization") != f"Basic {base64.b64encode(b'me:mine').decode()}":
            return 401, None, {"www-authenticate": 'Basic realm="git"'}
        env = {"GIT_PROJECT_ROOT": str(project.base / "remote"), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "me"}
        env |= {"PATH_INFO": path, "REQUEST_METHOD": request.method, "QUERY_STRING": urlencode(request.query)}
        env |= project.env | {"CONTENT_TYPE": request.headers.get("content-type", "")}
        done = subprocess.run(["git", "http-backend"], input=request.body, env=env, capture_output=True, check=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        return 200, body, {"content-type": re.search(r"Content-Type: (\S+)", head.decode())[1]}

    with Hosted() as proxy:
        proxy.route("GET", "(.*)", backend)
        proxy.route("POST", "(.*)", backend)
        project.git("remote", "set-url", "origin", f"http://127.0.0.1:{hub.storage.server_address[1]}/{REPO}.git")
        project.git("config", "http.proxy", proxy.url)
        project.git("config", "credential.helper", "!f() { echo username=me; echo password=mine; }; f")
        project("pr", code=0)
    assert (hub.tip(run["branch"]), hub.storage.requests) == (project.git("rev-parse", "HEAD"), [])
    [push] = (one["action"] for one in project.decisions("contact") if one["action"]["purpose"] == "push")
    assert (push["port"], push["proxy"]["port"]) == (hub.storage.server_address[1], proxy.server_address[1])


@pytest.mark.slow
def test_a_push_over_ssh_uses_the_operators_command_and_is_judged_by_its_host(project, hub, run):
    project.program("my-ssh", SSH.format(folder=project.base / "remote"))
    project.env |= {"GIT_SSH_COMMAND": "my-ssh", "GIT_SSH_VARIANT": "simple"}
    project.git("remote", "set-url", "--push", "origin", f"git@forge.invalid:{REPO}.git")
    airgap = ("--profile", "airgap", "--allow-network", hub.url.removeprefix("http://"))
    assert "--allow-network forge.invalid:22" in project("pr", *airgap, code=2).err
    project("pr", *airgap, "--allow-network", "forge.invalid:22", code=0)
    assert hub.tip(run["branch"]) == project.git("rev-parse", "HEAD")


@pytest.mark.slow
def test_a_pull_request_from_a_fork_is_verified_with_the_forks_branch_and_evidence(project, hub, run):
    project.git("clone", "-q", "--bare", str(hub.bare), str(fork := hub.bare.with_name("fork.git")))
    project.program("my-ssh", SSH.format(folder=project.base / "remote"))
    project.env |= {"GIT_SSH_COMMAND": "my-ssh", "GIT_SSH_VARIANT": "simple"}
    project.git("remote", "add", "fork", "git@forge.invalid:acme/fork.git")
    project("pr", "--remote=fork", f"--repo={REPO}", code=0)
    assert (hub.pulls[0]["head"]["repo"]["full_name"], list(hub.refs())) == ("acme/fork", ["refs/heads/main"])
    assert project.json("pr")["created"] is False
    (home := project.base / "nobody").mkdir()
    (home / ".gitconfig").write_text(f'[url "{fork}"]\ninsteadOf = {hub.url}/acme/fork.git\n')
    checked = follow_the_body(project, hub)
    assert (checked.returncode, "1 verified" in checked.stdout) == (0, True), checked


def test_a_dry_run_shows_a_known_cost_and_hostile_titles_as_text_within_the_limit(project, model, monkeypatch):
    project.use(model)
    project.configure("openai", prices=PRICES)
    project.run(step("a", CALL, "echo a > a.txt", title=f"@all` fixes #1 ![x](https://h.example) <img> {END}"))
    shown = project.json("pr", "--dry-run")
    assert re.search(r"\*\*Cost:\*\* \$0\.0*[1-9]\d*\n", shown["body"])
    assert (contacts(project), shown["body"].count(END)) == ([], 1)
    assert not re.search(r"@all|#1\b|<img", shown["title"] + shown["body"])
    assert "<img" not in MarkdownIt().render(shown["body"])
    monkeypatch.setenv("XDG_STATE_HOME", project.env["XDG_STATE_HOME"])
    offer = load_verified_run(project.root, "latest")
    huge = section([offer.summary] * 1000, offer.branch, offer.checkpoint)
    assert (len(huge) < MAX_BODY, "cut short" in huge, offer.checkpoint in huge) == (True, True, True)
