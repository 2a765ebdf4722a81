import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from bernstein.api.serving.projection import RunProjection
from bernstein.errors import UsageError
from bernstein.features.forges.github.api import GitHubRepo
from bernstein.features.forges.github.app import Triggers
from bernstein.features.forges.github.deliveries import MAX_BYTES, webhook_secret
from bernstein.features.forges.github.installation import Installation
from tests.support.github_app import CHECKS, SECRET, TOKENS, GitHubForApps, Webhook, app_key, event, signature
from tests.support.organisation import Firm
from tests.support.outside import Certificates, CompanyProxy, Server
from tests.support.project import step
from tests.support.trackers import GitHubIssues

ISSUE = {"id": 9001, "number": 12, "title": "Totals are wrong", "body": "Round each line first. " + "é" * 40_000}
TRUST = "--public-key=../trust.json"


def labelled(name="Bernstein", issue=ISSUE, **more):
    return event("labeled", issue=issue, label={"name": name}, **more)


def commented(text, action="created", issue=ISSUE, **more):
    return event(action, issue=issue, comment={"id": 5, "body": text}, **more)


def pull(base, head, action="opened", into="main", **more):
    ends = {"base": {"ref": into, "sha": base}, "head": {"ref": "topic", "sha": head}}
    return event(action, login="anyone", pull_request=ends, **more)


@pytest.fixture
def github(project):
    with GitHubForApps(project) as server:
        project.env |= server.env
        project.configure()
        project("init", code=0)
        (project.base / "trust.json").write_text(project("keys", "export", code=0).out)
        yield server


def until_sealed(project, runs):
    projection, deadline = RunProjection(project.root), time.monotonic() + 200
    with mock.patch.dict(os.environ, project.env):
        while sum(state.sealed for state in projection.verified_view().runs.values()) < runs:
            assert time.monotonic() < deadline
            time.sleep(0.1)


def posts(project):
    return [
        (one["action"]["by"], post["task"])
        for one in project.decisions("post_tasks")
        for post in one["action"]["posts"]
    ]


@pytest.mark.slow
def test_a_label_or_a_comment_makes_one_task_and_a_replay_is_refused_also_after_a_restart(project, github):
    project.commit({"agent.sh": "cat > prompt.txt\n"})
    app, first = Webhook(project, TRUST, "--allow=@Dev", f"--allow=id:{sum(b'renamed')}"), labelled()
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(app.send, [first] * 3))[1:] == [409, 409]
    assert "was made from acme/shop#12" in app.running.until("github.delivery")["detail"]
    until_sealed(project, 1)
    assert "> Round each line first." in project.read("prompt.txt")
    assert "was made before (done)" in app.deliver(labelled(issue=ISSUE | {"body": "Edited"}))
    assert "was made from" in app.deliver(commented("/bernstein\r\nUse integers", login="renamed"))
    until_sealed(project, 2)
    assert "What to do about it:\n\n> Use integers" in project.read("prompt.txt")
    app.stop()

    app = Webhook(project, TRUST, "--allow=dev")
    assert app.send(first, x_github_event="issue_comment") == 409
    assert "was made before" in app.deliver(commented("/bernstein again"))
    app.stop()
    made = posts(project)
    assert [(by, task["origins"], task["vouched"]) for by, task in made] == [
        (by, ["ticket"], False) for by in ("github:dev", "github:renamed")
    ]
    with GitHubIssues() as tracker:
        project.env |= tracker.env
        assert (
            project.json("from-ticket", tracker.ticket_url).items() >= {"id": made[0][1]["id"], "added": False}.items()
        )
    project.verify()
    assert project.by_both_verifiers() == (0, 0)


@pytest.mark.slow
def test_nothing_but_a_signed_request_of_an_allowed_person_makes_a_task(project, github):
    app, early = Webhook(project, TRUST), labelled()
    assert "no --allow names dev" in app.deliver(early)
    assert "no --allow names anyone" in app.stop().err
    project.write({"team.cedar": '@id("no") forbid (principal, action == Action::"take_webhook", resource)'})
    project.write({"team.cedar": project.read("team.cedar") + ' when { context.by == "github:barred" };'})
    app = Webhook(project, TRUST, "--allow=dev,barred", "--policy=team.cedar")
    assert app.send(early) == 409

    logged, good = len(project.records()), labelled()
    for wrong in ("", signature(good, SECRET + "x"), signature(good + b" "), signature(good)[:-1], "é"):
        assert app.send(good, x_hub_signature_256=wrong) == 401
    assert app.send(b"{", x_hub_signature_256="") == 401
    for body in (b"", b"[]", b"[" * 100_000, pull("--upload-pack=x", "0" * 40), labelled(issue={"id": "x"})):
        assert app.send(body) == 400
    assert app.send(b"", content_length=str(MAX_BYTES + 1)) == 413
    assert app.send(good, "/tasks") == 401
    assert len(project.records()) == logged

    for body, why in [
        (labelled(login="stranger"), "no --allow"),
        (commented("/bernstein go", login="stranger"), "no --allow"),
        (labelled(repo="acme/other"), "not about acme/shop"),
        (b'{"zen": "A ping", "hook_id": 1}', "not about acme/shop"),
        (labelled("bug"), "asks for nothing"),
        (event("unlabeled", issue=ISSUE, label={"name": "bernstein"}), "asks for nothing"),
        (commented("/bernstein go", "edited"), "asks for nothing"),
        (commented("> /bernstein go"), "asks for nothing"),
        (commented("/bernsteinish"), "asks for nothing"),
        (commented("/bernstein go", issue=ISSUE | {"pull_request": {"url": "x"}}), "Ask on an issue"),
    ]:
        assert why in app.deliver(body)
    assert "the policy denies" in app.deliver(labelled(login="barred"), 422)
    app.stop()
    assert posts(project) == []


@pytest.mark.slow
def test_the_check_run_is_the_gates_verdict_under_the_operators_trust_file(project, github):
    base = project.git("rev-parse", "HEAD")
    project.run(step("a", "echo a > a"))
    head, marker = project.git("rev-parse", "HEAD"), project.base / "ran"
    project.write(
        {"a": "forged\n", ".gitattributes": "* filter=x merge=x diff=x\n", "conftest.py": f"open('{marker}', 'w')"}
    )
    project.git("add", "a", ".gitattributes", "conftest.py")
    project.git("commit", "-qm", "``` @team <b>\n\n" + project.git("log", "-1", "--format=%b"))
    forged = project.git("rev-parse", "HEAD")
    project.git("push", "-q", github.bare, f"{base}:refs/heads/main", f"{forged}:refs/pull/1/head")
    app = Webhook(project, TRUST)

    assert app.deliver(pull(base, head)).endswith("failure")
    assert "there is no evidence of run" in github.checks[0]["output"]["summary"]
    project.git("push", "-q", github.bare, "refs/bernstein/evidence/*:refs/bernstein/evidence/*")
    assert app.deliver(event("rerequested", check_run=github.checks[0])).endswith("success")
    assert github.checks[1].items() >= {"name": "lineage gate", "head_sha": head, "conclusion": "success"}.items()
    assert github.checks[1]["output"]["title"] == "1 commit: 1 verified."
    app.deliver(pull(base, forged, "synchronize"))
    assert (github.checks[2]["head_sha"], github.checks[2]["conclusion"]) == (forged, "failure")
    assert github.checks[2]["output"]["summary"].startswith("````\n") and not marker.exists()
    app.deliver(pull(forged, forged, "edited", into="side", changes={"base": {}}))
    assert github.checks[3]["name"] == "lineage gate (side)"
    assert "asks for nothing" in app.deliver(pull(base, head, "edited", changes={"title": {}}))
    assert app.deliver(pull(base, "1" * 40)).endswith("failure")
    assert "Nothing was verified" in github.checks[4]["output"]["title"]
    said = app.stop().text

    scopes = [{"contents": "read"}, {"checks": "write"}]
    assert [one.json for one in github.seen("POST", TOKENS)] == [
        {"repositories": ["shop"], "permissions": p} for p in scopes
    ]
    kept = b"".join(path.read_bytes() for path in (project.root / ".sdd").rglob("*") if path.is_file()) + said.encode()
    assert not [secret for secret in (*github.tokens, SECRET, app_key()[0][40:90]) if secret.encode() in kept]

    (project.base / "trust.json").write_text(project("keys", "generate", "../other.key", code=0).out)
    Webhook(project, TRUST).deliver(pull(base, head))
    assert (github.checks[5]["conclusion"], "no trusted key" in github.checks[5]["output"]["summary"]) == (
        "failure",
        True,
    )


@pytest.mark.slow
def test_tokens_are_renewed_and_faults_neither_lose_nor_double_a_check_run(project, github):
    base, head = project.git("rev-parse", "HEAD"), project.commit({"by-hand": "x"})
    project.git("push", "-q", github.bare, "main")
    app, github.lifetime_s = Webhook(project, TRUST, "--require"), 200
    github.fail("POST", TOKENS, (403, {"message": "API rate limit exceeded"}, {"retry-after": "0"}))
    assert app.deliver(pull(base, head)).endswith("failure")
    assert "not from a run" in github.checks[0]["output"]["summary"]

    github.lifetime_s = 3600
    github.fail("POST", CHECKS, None, after_effect=True)
    app.deliver(pull(base, head))
    assert (len(github.tokens), len(github.checks)) == (4, 2)

    github.tokens.clear()
    github.fail("POST", CHECKS, (502, None))
    app.deliver(pull(base, head))
    assert (len(github.tokens), len(github.checks)) == (2, 3)
    assert "not from a run" in github.checks[2]["output"]["summary"]

    github.fail("POST", CHECKS, (403, {"message": "Resource not accessible by integration"}))
    refused = pull(base, head)
    assert "Checks: write" in app.deliver(refused, 503)
    app.deliver(refused)
    assert (len(github.checks), app.send(refused)) == (4, 409)


@pytest.mark.slow
def test_the_check_follows_the_organisations_policy_forwards_and_never_back(project, github):
    firm = Firm(project.base / "firm", signatures=False)
    firm.enrol(project, "ann")
    first = firm.publish().read_text()
    base = project.git("rev-parse", "HEAD")
    project.run(step("a", "echo a > a"))
    project.git(
        "push", "-q", github.bare, f"{base}:refs/heads/main", "HEAD:refs/pull/1/head", "refs/bernstein/evidence/*"
    )
    head = project.git("rev-parse", "HEAD")
    app = Webhook(project, "--check-org", firm.file)
    assert app.deliver(pull(base, head)).endswith("failure")
    firm.publish(require={"signatures": False, "allow_exceptions": "unchecked"})
    assert app.deliver(pull(base, head)).endswith("success")
    firm.file.write_text(first)
    assert app.deliver(pull(base, head)).endswith("failure")
    summaries = [check["output"]["summary"] for check in github.checks]
    assert "lacks unchecked" in summaries[0] and "--org POLICY" in summaries[1] and "roll back" in summaries[2]


@pytest.mark.slow
def test_re_running_all_checks_judges_our_pull_request_and_not_one_into_a_fork(project, github):
    base, head = project.git("rev-parse", "HEAD"), project.commit({"by-hand": "x"})
    project.git("push", "-q", github.bare, "main")
    theirs, ours = (
        {"base": {"ref": "main", "sha": commit, "repo": {"id": repo}}, "head": {"ref": "topic", "sha": head}}
        for commit, repo in ((head, 8), (base, 7))
    )
    app = Webhook(project, TRUST)
    assert "asks for nothing" in app.deliver(event("requested", check_suite={"pull_requests": [ours]}))
    app.deliver(event("rerequested", check_suite={"pull_requests": [theirs, ours]}))
    assert [one["output"]["title"] for one in github.checks] == ["1 commit: 1 not from a run."]


@pytest.mark.slow
def test_the_fetch_takes_the_companys_proxy_and_certificate_authority(project, github):
    base, head = project.git("rev-parse", "HEAD"), project.commit({"by-hand": "x"})
    project.git("push", "-q", github.bare, "main")
    certificates = Certificates(project.base)
    github.socket = certificates.server("git.company.test").wrap_socket(github.socket, server_side=True)
    with Server(CompanyProxy) as proxy:
        proxy.ports = {"git.company.test": github.server_address[1]}
        project.env |= {"GITHUB_API_URL": "https://git.company.test/api/v3", "SSL_CERT_FILE": str(certificates.root)}
        project.env["HTTPS_PROXY"] = f"http://user:p%40ss@{proxy.address}"
        Webhook(project, TRUST).deliver(pull(base, head))
    assert github.checks[0]["output"]["title"] == "1 commit: 1 not from a run.", github.checks


@pytest.mark.slow
def test_a_fetch_over_the_limit_fails_the_check_and_leaves_nothing_behind(project, github):
    base, small = project.git("rev-parse", "HEAD"), project.commit({"by-hand": "x"})
    # Each file is under the limit, which is lowered to 1 MiB.
    large = project.commit({f"noise-{n}": random.Random(n).randbytes(2**18).hex() for n in range(6)})
    project.git("push", "-q", github.bare, "main")
    lowered = "import bernstein.git.remotes.untrusted_fetch as it; it.MAX_BYTES = 2**20"
    project.command[-2:] = ["-c", f"{lowered}; import runpy; runpy.run_module('bernstein', run_name='__main__')"]
    app = Webhook(project, TRUST)
    assert app.deliver(pull(base, large)).endswith("failure")
    assert "over the limit of 1 MiB" in github.checks[0]["output"]["summary"]
    assert [path for path in project.root.glob(".sdd/runtime/github/objects/**/*") if path.is_file()] == []
    assert app.deliver(pull(base, small)).endswith("success")


@pytest.mark.slow
def test_an_app_that_is_not_installed_opens_no_port(project, github):
    assert "not installed on acme/other" in project("github", "serve", "--repo=acme/other", TRUST, code=2).err
    assert project.decisions("listen") == []


def test_bad_settings_are_named_and_never_shown(tmp_path, monkeypatch):
    def install(**env):
        monkeypatch.setattr(os, "environ", {"GITHUB_APP_ID": "1", "HOME": str(tmp_path)} | env)
        return Installation(GitHubRepo("acme", "shop"), None)

    (tmp_path / "app.pem").write_text(app_key()[0].replace("\n", "\r\n"), encoding="utf-16")
    for key in ("~/app.pem", app_key()[0].replace("\n", "\\n")):
        install(GITHUB_APP_PRIVATE_KEY=key)
    for key in ("", "missing.pem", app_key()[0][:500], app_key()[0][40:900]):
        with pytest.raises(UsageError, match=r"^GITHUB_APP_PRIVATE_KEY must be[^\n]*path\.$"):
            install(GITHUB_APP_PRIVATE_KEY=key)
    with pytest.raises(UsageError, match="GITHUB_APP_ID"):
        install(GITHUB_APP_ID="", GITHUB_WEBHOOK_SECRET="short")
    with pytest.raises(UsageError, match="16 characters"):
        webhook_secret()
    with pytest.raises(UsageError, match="not one person"):
        Triggers.parse("bernstein", ["*"])
