"""Each tracker's client, behind a real gate, in this process."""

import asyncio
import os
import time

import pytest

from bernstein.api.project import Project
from bernstein.config.run_request import RunRequest
from bernstein.errors import BernsteinError, UsageError
from bernstein.features.forges.github.api import web_url
from bernstein.features.tickets.adf import as_markdown
from bernstein.features.tickets.ticket import MAX_CHARS, Ticket
from bernstein.features.tickets.trackers import fetch, source_of
from tests.support.hosted import Hosted
from tests.support.trackers import TOKEN, GitHubIssues, JiraCloud, JiraDataCenter, Linear, document, node


def only(*kinds):
    return pytest.mark.parametrize("tracker", kinds, indirect=True)


@pytest.fixture(params=[GitHubIssues, JiraCloud, JiraDataCenter, Linear])
def tracker(request, project, monkeypatch):
    with request.param() as server:
        monkeypatch.setattr(os, "environ", project.env | server.env)
        contacts = Project(project.root).connections(RunRequest())
        server.read = lambda url=server.ticket_url: asyncio.run(fetch(contacts, source_of(url)))
        yield server


def test_a_ticket_comes_with_every_page_of_its_comments_in_order(tracker):
    tracker.comments = [f"Remark {number}" for number in range(5)]
    ticket = tracker.read()
    assert (ticket.heading(), ticket.body) == (f"{tracker.name}: Totals are wrong", "Round each line first.")
    assert [text for _, text in ticket.comments] == tracker.comments
    assert ticket.priority == (2 if isinstance(tracker, GitHubIssues) else 1)


def test_every_spelling_and_an_earlier_name_lead_to_one_ticket(tracker):
    assert [tracker.read(url) for url in tracker.spellings] == [tracker.read()] * 2


def test_a_ticket_with_no_text_is_described_by_its_title(tracker):
    tracker.body = None
    assert tracker.read().description().endswith("\n> Totals are wrong")


@pytest.mark.slow
def test_a_rate_limit_and_a_lost_reply_are_waited_out(tracker):
    tracker.fail(*tracker.first, (429, {}, {"retry-after": "0"}))
    tracker.fail(*tracker.first, None)
    assert tracker.read().title == tracker.title
    assert len(tracker.seen(*tracker.first)) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ((200, None), "is empty, or not what"),
        ((200, {"id": [], "data": {}}), "is empty, or not what"),
        ((200, b"<html>Sign in</html>"), "did not answer in JSON"),
        ((401, {"message": "Bad credentials"}), "answered 401.*Check .*(_TOKEN|_KEY)"),
        ((404, {}), "there is no ticket"),
        ((429, {}, {"retry-after": "900"}), "Try again in 900 s"),
    ],
)
def test_a_bad_reply_is_an_error_that_names_its_cause(tracker, answer, said):
    tracker.fail(*tracker.first, answer)
    with pytest.raises(BernsteinError, match=said):
        tracker.read()


def test_a_missing_token_is_named_before_any_request(tracker):
    del os.environ[tracker.variable]
    with pytest.raises(UsageError, match=tracker.variable):
        tracker.read()
    assert tracker.requests == []


@only(GitHubIssues, JiraCloud)
def test_the_token_goes_to_no_host_that_a_url_or_a_redirect_names(tracker):
    with Hosted() as other:
        pasted = tracker.ticket_url.replace(tracker.url, other.url)
        for url in (pasted, pasted.replace("//", f"//{tracker.url[7:]}@"), pasted.replace("127.0.0.1", "localhost")):
            with pytest.raises(UsageError, match="the token is for"):
                tracker.read(url)
        assert tracker.requests == []
        tracker.fail(*tracker.first, (301, {}, {"location": other.url + tracker.first[1]}))
        with pytest.raises(BernsteinError, match="not followed"):
            tracker.read()
        assert other.requests == []


@only(GitHubIssues)
def test_a_pull_request_is_no_ticket(tracker):
    tracker.more = {"pull_request": {"url": "x"}}
    with pytest.raises(UsageError, match="is a pull request"):
        tracker.read(tracker.ticket_url.replace("issues", "pull") + "/files")


@only(Linear)
def test_linears_errors_are_read_from_the_body(tracker):
    with pytest.raises(UsageError, match='for the workspace "acme"'):
        tracker.read("https://linear.app/other/issue/ENG-12")
    with pytest.raises(BernsteinError, match="Entity not found"):
        tracker.read("https://linear.app/acme/issue/ENG-13")
    spent = {"errors": [{"message": "Rate limit exceeded", "extensions": {"code": "RATELIMITED"}}]}
    tracker.fail(*tracker.first, (400, spent, {"x-ratelimit-requests-reset": int(time.time() + 2999) * 1000}))
    with pytest.raises(BernsteinError, match=r"Try again in 2\d\d\d s"):
        tracker.read()
    tracker.fail(*tracker.first, (400, {"errors": [{"message": f"{TOKEN} is not valid"}]}))
    with pytest.raises(BernsteinError, match=r"answered: \[provider key\] is not valid"):
        tracker.read()


@pytest.mark.parametrize(
    "url", ["", "12", "file:///a/b/issues/1", "https://[/a/b/issues/1", "https://a.example/b", "https://a.example:x/"]
)
def test_what_is_no_tickets_url_is_answered_with_the_forms_that_are(url):
    with pytest.raises(UsageError, match="not a ticket's URL"):
        source_of(url)


@pytest.mark.parametrize(
    ("api", "web"),
    [("", "https://github.com"), ("https://api.corp.example/api/v3/", "https://api.corp.example")],
)
def test_githubs_pages_are_found_from_its_api(api, web, monkeypatch):
    monkeypatch.setenv("GITHUB_API_URL", api)
    assert web_url() == web


def test_a_jira_document_keeps_its_lists_code_links_and_tables():
    def item(*blocks):
        return node("listItem", node("paragraph", blocks[0]), *blocks[1:])

    link = {"type": "text", "text": "spec", "marks": [{"type": "link", "attrs": {"href": "https://a.example"}}]}
    code = {"type": "text", "text": "f({x})", "marks": [{"type": "code"}]}
    cells = [node("tableCell", node("paragraph", text)) for text in ("in", "out")]
    whole = document(
        node("heading", "Steps", level=2),
        node("paragraph", node("mention", id="1", text="@dev"), " see ", link, node("hardBreak"), code),
        node("orderedList", item("one", node("bulletList", item("inner"))), item("two"), order=3),
        node("codeBlock", "a\n\n```", language="sh"),
        node("taskList", node("taskItem", "by ", node("date", timestamp="1767225600000"), state="DONE")),
        node("table", node("tableRow", *cells)),
        node("expand", node("newKind", node("paragraph", node("inlineCard", url="https://b.example"))), title="More"),
        node("mediaSingle", node("media", type="file", id="1", alt="shot.png")),
    )
    assert as_markdown(whole).split("\n\n") == [
        "## Steps",
        "@dev see [spec](https://a.example)\n`f({x})`",
        "3. one\n   - inner\n4. two",
        "````\na",
        "```\n````",
        "- [x] by 2026-01-01",
        "| in | out |",
        "More",
        "https://b.example",
        "[attachment: shot.png]",
    ]
    for _ in range(50):
        whole = node("blockquote", whole)
    with pytest.raises(UsageError, match="limit of 50 levels"):
        as_markdown(whole)


@pytest.mark.parametrize(
    ("title", "subject"),
    [
        ("[Skip\nCI] [no ci] [actions skip] [api] x", "(Skip CI) (no ci) (actions skip) [api] x"),
        ("Fixes #7, closed: a/b#8, resolve GH-9", "Fixes issue #7, closed issue a/b#8, resolve issue GH-9"),
        ("fix https://h.example/a/b/issues/7", "fix issue https://h.example/a/b/issues/7"),
        ("Fix the prefix #7", "Fix the prefix #7"),
    ],
)
def test_a_title_in_a_commits_subject_skips_no_ci_and_closes_no_issue(title, subject):
    assert Ticket("key", "ENG-1", title, "").heading() == f"ENG-1: {subject}"


def test_too_long_a_ticket_is_refused_and_comments_past_the_limit_are_counted():
    with pytest.raises(UsageError, match="over the limit"):
        Ticket("k", "A-1", "t", "x " * MAX_CHARS).description()
    text = Ticket("k", "A-1", "t", "b", [("dev", "word " * 8000)] * 5).description()
    assert len(text) < MAX_CHARS and text.endswith("Left out for length: 3 later comments.")
