"""Once an old record was altered, every way in says so, and takes no command but Stop."""

import json
import signal

import pytest
from playwright.sync_api import expect

from bernstein.api.evidence.administration import EvidenceAdmin
from bernstein.log.chain import PAGE_RECORDS
from tests.server.test_mcp import over_stdio
from tests.support.api import REVIEWER, Api, task
from tests.support.browser import chromium, look, new_page
from tests.support.project import step
from tests.support.watching import watching


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def waiting(project):
    """An old note, and a change that waits for approval."""
    project("audit", "note", "the truth", code=0)
    project.run(step("a", "touch a"), flags=("--approval", "review"), code=3)
    return project


def alter(project, old=b"the truth", new=b"a big lie"):
    """In place, and with the same size."""
    day = max(project.audit.glob("*.jsonl"))
    with day.open("r+b") as file:
        file.seek(day.read_bytes().index(old))
        file.write(new)
    return day


def test_the_server_notices_by_itself_and_takes_no_command_but_stop(waiting):
    api = Api(waiting, "gui", "serve")
    assert api.get("/ready") == {"status": "ready"}
    assert api.get("/runs")["may_command"]
    before = (day := alter(waiting)).read_bytes()
    commands = {"/tasks/a/approve": {}, "/tasks/a/reject": {}, "/tasks/a/cancel": {}, "/tasks/a/close": {}}
    for path, body in (commands | {"/tasks": task(), "/bulletin": {"content": "hello"}}).items():
        assert f"{day.name}:2" in api("POST", path, body, status=503).json["detail"]
    api("GET", "/ready", status=503)
    listing = api.get("/runs")
    assert (listing["stale"], listing["may_command"], listing["may_stop"]) == (True, False, True)
    assert "a big lie" in listing["faulty_line"]["line"]
    assert api("POST", "/stop", status=200).json == {"stopping": []}
    assert day.read_bytes() == before
    api.finish(signal.SIGTERM)


def test_the_page_opens_on_an_altered_log_writes_nothing_and_stops_a_run(project):
    latch = project.latch("latch")
    project("audit", "note", "the truth", code=0)
    project.plan(step("a", latch.wait))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    day = alter(project)
    api = Api(project, "gui", "serve")
    listing = api.get("/runs")
    assert (listing["faulty_line"]["where"], listing["runs"]) == (f"{day.name}:2", [])
    assert not project.decisions("listen")
    api("GET", "/ready", status=503)
    api("POST", "/stop", token=REVIEWER, status=403)
    [run] = listing["going"]
    assert api("POST", f"/stop?force=true&run={run}", status=200).json == {"stopping": [run]}
    assert running.finish().code != 0
    latch.abandon()
    assert "does not verify" in api.finish(signal.SIGTERM).err


def test_an_altered_blob_ends_commands_once_the_audit_view_has_found_it(waiting):
    api = Api(waiting, "gui", "serve")
    (waiting.audit / "blobs" / waiting.decisions("spawn")[0]["action"]["prompt"]).write_text("another prompt")
    assert api.get("/audit/verification")["status"] == "failed"
    api("POST", "/tasks/a/approve", {}, status=503)
    api("GET", "/ready", status=503)
    api.finish(signal.SIGTERM)


@pytest.mark.slow
def test_mcp_takes_no_command_but_stop(waiting):
    with over_stdio(waiting) as tools:
        digest = tools("task", task_id="a")["patch_sha256"]
        alter(waiting)
        assert "was altered" in tools.refused("approve", task_id="a", patch_sha256=digest)
        assert "was altered" in tools.refused("run", goal="More")
        assert tools("stop")["status"] == "idle"


def test_a_torn_line_that_is_set_aside_is_not_taken_for_an_alteration(waiting):
    with max(waiting.audit.glob("*.jsonl")).open("ab") as day:
        api = Api(waiting, "gui", "serve")
        day.write(b'{"hmac":"torn')
    waiting("audit", "note", "after the crash", code=0)
    api("POST", "/tasks/a/approve", {}, status=200)
    api.stop()


def test_the_command_line_refuses_even_where_the_index_would_step_over_the_record(project, monkeypatch):
    monkeypatch.setattr("os.environ", project.env)
    EvidenceAdmin(project.root).add_notes([*["filler"] * (PAGE_RECORDS + 9), "the truth", *["filler"] * PAGE_RECORDS])
    monkeypatch.undo()
    project.run(step("a", "touch a"), flags=("--approval", "review"), code=3)
    project("status", code=0)
    before = (day := alter(project)).read_bytes()
    for command in (("approve", "a"), ("reject", "a"), ("resume", "--headless")):
        assert "was altered" in project(*command, code=1).text
    assert day.read_bytes() == before
    project("stop", code=0)


@pytest.mark.anyio
async def test_the_terminal_dashboard_says_so_and_offers_no_verdict(waiting):
    async with watching(waiting) as watcher:
        await watcher.sees("Task a")
        assert watcher.app.screen.check_action("approve", ())
        alter(waiting)
        await watcher.sees("the record was altered")
        assert not watcher.app.screen.check_action("approve", ())


@pytest.mark.browser
def test_the_page_shows_a_red_banner_and_the_record_and_no_approve_button(waiting, tmp_path):
    faults = []
    with chromium(tmp_path) as browser:
        page, api = new_page(browser, faults), Api(waiting, "gui", "serve")
        page.goto(json.loads(api.running.lines[0])["link"])
        page.locator("#tasks a[data-key=a]").press("Enter")
        approve = page.get_by_role("button", name="Approve")
        expect(approve).to_be_visible()
        alter(waiting)
        expect(approve).to_have_count(0)
        page.keyboard.press("Escape")
        for name in ("altered", "altered-at-start"):
            expect(page.locator("#problem")).to_contain_text("the record was altered")
            expect(page.locator("#problem")).to_have_css("background-color", "rgb(179, 38, 30)")
            expect(page.locator("#link")).to_have_text("Out of date")
            expect(page.locator("#damage pre")).to_contain_text("a big lie")
            expect(page.get_by_text("No run yet")).to_be_hidden()
            look(page, name)
            api.finish(signal.SIGTERM)
            api = Api(waiting, "gui", "serve")
            page.goto(json.loads(api.running.lines[0])["link"])
    api.finish(signal.SIGTERM)
    assert not faults
