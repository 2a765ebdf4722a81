"""The client for forges, trackers and webhooks, behind a real gate and log."""

import asyncio
import time

import pytest

from bernstein.api.project import Project
from bernstein.config.run_request import RunRequest
from bernstein.errors import UsageError
from bernstein.net import client as services
from bernstein.net.client import Service, ServiceError, path_segment
from bernstein.policy.gate import PermitError
from tests.support.hosted import Hosted

TOKEN = "a-token-of-some-length"


@pytest.fixture
def host():
    with Hosted() as server:
        server.route("GET", "/thing", lambda request: (200, {"name": "it"}))
        server.route("POST", "/thing", lambda request: (201, request.json))
        yield server


@pytest.fixture
def ask(project, host, monkeypatch):
    monkeypatch.setattr("os.environ", dict(project.env))
    service = Service("forge", host.url, "FORGE_URL", {"authorization": f"Bearer {TOKEN}"}, "Check FORGE_TOKEN.")

    def ask(work, writes=False, **flags):
        async def go():
            contacts = Project(project.root).connections(RunRequest(**flags))
            async with contacts.open(service, "test", "things", writes=writes) as client:
                return await work(client)

        return asyncio.run(go())

    return ask


def get(client):
    return client.request("GET", "/thing")


def post(client):
    return client.request("POST", "/thing", body={"a": 1})


async def listed(client):
    return [item async for item in client.pages("/list", params={"per_page": 2})]


def test_a_contact_is_logged_without_its_token(ask, project):
    assert ask(post, writes=True).json() == {"a": 1}
    log = "".join(path.read_text() for path in (project.root / ".sdd/audit").glob("*.jsonl"))
    assert '"kind":"contact"' in log and '"worked":true' in log and TOKEN not in log
    project("audit", "verify", code=0)


def test_an_air_gap_reaches_only_a_named_service(ask, host):
    named = host.url.removeprefix("http://")
    with pytest.raises(UsageError, match=f"--allow-network {named}"):
        ask(get, profiles=("airgap",))
    assert not host.requests
    assert ask(get, profiles=("airgap",), allow_network=(named,)).json() == {"name": "it"}


def test_a_permit_to_read_sends_no_write(ask, host):
    with pytest.raises(PermitError):
        ask(post)
    assert not host.requests


@pytest.mark.parametrize("fault", [None, (502, b"")])
def test_a_read_is_tried_again_and_a_write_that_may_have_happened_is_not(ask, host, fault):
    host.fail("GET", "/thing", fault)
    host.fail("POST", "/thing", fault, after_effect=True)
    assert ask(get).status == 200
    with pytest.raises(ServiceError) as caught:
        ask(post, writes=True)
    assert caught.value.may_have_applied and len(host.seen("POST", "/thing")) == 1


@pytest.mark.parametrize(
    "limit", [(429, {}, {"retry-after": 0}), (403, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 1})]
)
def test_a_write_waits_out_a_short_rate_limit(ask, host, limit):
    host.fail("POST", "/thing", limit)
    assert ask(post, writes=True).status == 201


@pytest.mark.parametrize("status", [403, 429])
def test_a_limit_that_only_the_body_names_is_a_minute_and_no_fault_of_the_token(ask, host, monkeypatch, status):
    monkeypatch.setattr(services, "MAX_WAIT_S", 59)
    hourly = {"x-ratelimit-remaining": 4000, "x-ratelimit-reset": int(time.time()) + 3000}
    host.fail("GET", "/thing", (status, {"message": "You have exceeded a secondary rate limit."}, hourly))
    with pytest.raises(ServiceError, match="Try again in 60 s"):
        ask(get)


def test_a_long_rate_limit_says_when_to_come_back(ask, host):
    host.fail("GET", "/thing", (403, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 3000}))
    with pytest.raises(ServiceError, match=r"Try again in \d{4} s"):
        ask(get)
    assert len(host.requests) == 1


def test_a_refusal_names_the_remedy_and_not_the_token(ask, host):
    host.fail("GET", "/thing", (401, f"\x1b[2J{TOKEN} is bad".encode()))
    with pytest.raises(ServiceError, match=r"401.*Check FORGE_TOKEN") as caught:
        ask(get)
    assert TOKEN not in str(caught.value) and "\x1b" not in str(caught.value)


def test_a_refusal_that_quotes_a_webhooks_path_does_not_show_it(project, host, monkeypatch):
    monkeypatch.setattr("os.environ", dict(project.env))
    hook = Service("webhook", f"{host.url}/hooks/{TOKEN}", "webhooks[1]")
    host.fail("POST", ".*", (404, f"Cannot POST /hooks/{TOKEN}".encode()))

    async def tell():
        async with Project(project.root).connections(RunRequest()).open(hook, "test", "run", writes=True) as client:
            await client.request("POST", body={})

    with pytest.raises(ServiceError, match=r"404: Cannot POST /\[token\]\.$"):
        asyncio.run(tell())


def test_a_link_that_is_no_url_spoils_only_the_next_page(ask, host):
    host.route("GET", "/thing|/list", lambda request: (200, [1], {"link": '<http://[next>; rel="next"'}))
    assert ask(get).json() == [1]
    with pytest.raises(ServiceError, match="not followed"):
        ask(listed)


def test_pages_are_followed_only_on_the_same_host(ask, host):
    host.route("GET", "/list", lambda request: host.page(request, [1, 2, 3, 4, 5]))
    assert ask(listed) == [1, 2, 3, 4, 5]
    with Hosted() as other:
        host.fail("GET", "/list", (200, [1], {"link": f'<{other.url}/list>; rel="next"'}))
        host.fail("GET", "/thing", (302, None, {"location": f"{other.url}/thing"}))
        for work, said in ((listed, "another host"), (get, "Redirects are not followed")):
            with pytest.raises(ServiceError, match=said):
                ask(work)
        assert not other.requests


def test_a_reply_past_the_limit_is_refused_or_cut_to_its_end(ask, host, monkeypatch):
    monkeypatch.setattr(services, "MAX_REPLY_BYTES", 10)
    host.route("GET", "/thing", lambda request: (200, b"x" * 100 + b"the end"))
    with pytest.raises(ServiceError, match="limit of 10 bytes"):
        ask(get)
    assert ask(lambda client: client.request("GET", "/thing", tail=True)).body == b"xxxthe end"


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("forge.example", "not a URL"),
        ("http://forge.example", "in the clear"),
        ("https://a:b@forge.example", "password"),
    ],
)
def test_a_bad_url_is_refused_before_any_request(url, said):
    with pytest.raises(UsageError, match=f"FORGE_URL: .*{said}"):
        Service("forge", url, "FORGE_URL", {"authorization": TOKEN})


def test_a_name_stays_one_part_of_a_path():
    assert path_segment("a/../b?c#d") == "a%2F..%2Fb%3Fc%23d"
    with pytest.raises(UsageError):
        path_segment("..")
