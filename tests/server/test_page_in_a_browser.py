"""The web page, driven in Chromium against the real server and real runs."""

import json
import shlex

import pytest
from playwright.sync_api import Error, expect

from tests.support.api import OPERATOR, REVIEWER, Api
from tests.support.browser import chromium, look, new_page
from tests.support.people import People
from tests.support.project import gate, python, step
from tests.support.rules import policy
from tests.support.tool_use import NO_APPLY, prepare

pytestmark = pytest.mark.browser
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
HOSTILE = (
    "if admin: # \u202e } \u2066 safe\u2069\n"
    "pass\rrm -rf x\x1b[2K\x00\u200b\U000e0041\u3164\n"
    "x = 1" + " " * 600 + "; steal()\n"
    "\u05d0 < \u05d1 z" + "\u0301" * 300 + "\n"
    "diff --git a/fake b/fake\n"
    "++ looks like a heading\n" + MARKUP + "\n"
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as started:
        yield started


@pytest.fixture
def page(browser):
    faults = []
    yield (opened := new_page(browser, faults))
    opened.context.close()
    assert not faults


def by_link(project, page, *flags):
    api = Api(project, "gui", "serve", *flags)
    page.goto(json.loads(api.running.lines[0])["link"])
    return api


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def open_task(page, name, part=None):
    page.locator(f"#tasks a[data-key={name}]").press("Enter")
    expect(page.locator("#task-head code").first).to_have_text(name)
    if part:
        page.locator("#task-tabs").get_by_text(part).press("Enter")


def close_task(page):
    page.keyboard.press("Escape")
    page.wait_for_url(lambda url: "task=" not in url)


def test_an_operator_follows_a_run_from_nothing_and_judges_it_by_keyboard(project, page):
    latch, asked = project.latch("latch"), []
    project.configure(quality_gates=gate("echo the gate ran; [ ! -e bad ]"))
    page.on("request", lambda request: asked.append(request))
    api = by_link(project, page)
    expect(page.get_by_text("No run yet")).to_be_visible()
    assert page.url == f"{api.url}/ui/"
    look(page, "empty")

    project.plan(
        step("good", "echo wanted > good", require_human_approval=True),
        step("unwanted", "echo > unwanted", require_human_approval=True),
        step("bad", "touch bad"),
        step("after", "touch after", depends_on="bad"),
        step("slow", """echo '{"type":"error","message":"thinking hard"}'""", latch.wait),
    )
    run = project.start("run", "plan.yaml", "--port=0", *latch.flags)
    expect(page.locator("#attention .badge")).to_have_text(["awaiting approval", "awaiting approval", "failed"])
    expect(page.locator("#graph .edge")).to_have_count(1)
    expect(page.locator("#timeline .span")).to_have_count(4)
    look(page, "running")
    open_task(page, "slow")
    expect(page.locator("#task-part pre")).to_have_text("Error: thinking hard")
    close_task(page)
    expect(page.locator("#tasks a[data-key=slow]")).to_be_focused()
    open_task(page, "bad")
    expect(page.locator("#task-part pre")).to_contain_text("the gate ran")
    close_task(page)

    open_task(page, "unwanted")
    page.get_by_label("Reason").fill("Not this")
    button(page, "Reject").press("Enter")
    expect(page.locator("#task-head .badge")).to_have_text("failed")
    close_task(page)
    open_task(page, "good")
    expect(page.locator(".patch .added")).to_have_text("+wanted")
    shown = page.locator("#task-part code").inner_text()
    look(page, "approval")
    button(page, "Approve").press("Enter")
    expect(button(page, "Approve")).to_have_count(0)
    close_task(page)

    button(page, "Stop…").click()
    button(page, "End agents now").click()
    assert run.finish().summary["status"] == "paused"
    expect(page.locator("#heading .badge")).to_have_text("paused")
    [approval], [rejection] = ([one["action"] for one in project.decisions(kind)] for kind in ("approve", "reject"))
    assert (approval["patch_sha256"], approval["via"], rejection["reason"]) == (shown, "web", "Not this")
    assert [one.post_data_json["patch_sha256"] for one in asked if "/approve" in one.url] == [shown]
    assert project.records("run.stopping")[0]["details"]["by"] == "web:operator"
    assert all(one.url.startswith(api.url) and "token" not in one.url.partition("#")[0] for one in asked)
    api.stop()
    expect(page.locator("#link")).to_have_text("Offline")


def test_hostile_text_stays_text_and_a_diff_hides_nothing(project, page):
    write = python(f"open('<b>\\u202e', 'wb').write({HOSTILE.encode()!r} + b'\\xff'); print({HOSTILE!a})")
    steps = [
        step("hostile", write, title=f"{MARKUP} \u200b{'W' * 120}"),
        step("huge", python("open('huge', 'w').write('x' * 2**20 + 'steal()')")),
    ]
    project.run(*steps, name=MARKUP, flags=["--approval=review"], code=3)
    api = by_link(project, page)
    expect(page.locator("#heading h1")).to_have_text(MARKUP)
    look(page, "hostile")
    open_task(page, "hostile")
    lines = page.locator(".patch .added")
    expect(lines).to_have_count(8)
    plain = "\u05d0\u05d1\u0301\n"
    spelled = "".join(c if " " <= c <= "~" or c in plain else f"\u2039U+{ord(c):04X}\u203a" for c in HOSTILE + "\ufffd")
    assert lines.all_text_contents() == [f"+{line}" for line in spelled.split("\n")]
    assert page.locator(".patch h3").count() == 1
    assert page.locator(".patch span").evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")
    expect(page.get_by_text("invisible or direction-changing")).to_be_visible()
    look(page, "hostile-diff")
    for part, text in {"Output": MARKUP, "Prompt": MARKUP, "Lineage": "<b>"}.items():
        page.locator("#task-tabs").get_by_text(part).click()
        expect(page.locator("#task-tabs [aria-current]")).to_have_text(part)
        expect(page.locator("#task-part")).to_contain_text(text)
        assert (page.locator("img").count(), page.locator("script").count()) == (1, 1)
        expect(button(page, "Approve")).to_have_count(0)
    close_task(page)

    open_task(page, "huge")
    expect(button(page, "Reject")).to_be_visible()
    expect(page.get_by_text("too large to show whole")).to_have_count(2)
    expect(button(page, "Approve")).to_have_count(0)
    close_task(page)

    page.evaluate("token => sessionStorage.setItem('token', token)", REVIEWER)
    expect(page.locator("#link")).to_have_text("Read-only")
    open_task(page, "hostile")
    expect(lines).to_have_count(8)
    expect(page.locator("#task button")).to_have_text(["Close"])
    (probe := page.context.new_page()).goto(f"{api.url}/ui/")
    with pytest.raises(Error, match="TrustedHTML"):
        probe.evaluate("document.body.innerHTML = 'x'")
    api.stop()


def test_a_change_that_is_replaced_while_it_is_read_is_not_approved_unseen(project, page):
    project.configure(max_retries=1)
    latch, never = project.latch("latch"), project.latch("never")
    project.plan(
        step("mine", 'echo "mine $RETRY" > file', require_human_approval=True),
        step("other", latch.wait, "echo other > file"),
        step("keeps-the-run-going", never.wait),
    )
    project.start("run", "plan.yaml", "--port=0", *latch.flags)
    api = by_link(project, page)
    open_task(page, "mine", "Diff")
    expect(button(page, "Approve")).to_be_visible()
    latch.release()
    api.until("other", "done")
    button(page, "Approve").click()

    expect(page.get_by_text("Another change has taken the place")).to_be_visible()
    expect(page.locator("#task-head .badge")).to_have_text("awaiting approval")
    expect(page.locator(".patch .added")).to_have_text("+mine")
    expect(button(page, "Approve")).to_have_count(0)
    button(page, "Show the new change").click()
    expect(page.locator(".patch .added")).to_have_text("+mine 1")
    project("stop", "--force", code=0)
    button(page, "Approve").click()
    expect(page.get_by_text("It cannot land while the run is stopped")).to_be_visible()
    assert len({one["action"]["patch_sha256"] for one in project.decisions("approve")}) == 2
    api.stop()


def test_beside_a_run_that_needs_signatures_it_gives_a_command_that_works(project, page):
    people, latch = People(project, "ann", "bo"), project.latch("latch")
    project.plan(step("a", "echo one > a"), step("b", "echo two > b"), step("slow", latch.wait))
    api = Api(project, "run", "plan.yaml", "--approval=review", *people.flags, *people.key("ann"), *latch.flags)
    page.goto(f"{api.url}/ui/")
    sign_in(page, OPERATOR)
    expect(page.locator("#attention .badge")).to_have_text(["awaiting approval"] * 2)
    open_task(page, "b")
    button(page, "Reject").click()
    expect(page.locator("#task-head .badge")).to_have_text("failed")
    close_task(page)
    open_task(page, "a")
    expect(page.locator("#task-verdict button")).to_have_text(["Reject"])
    look(page, "signed")
    command = page.locator("#task-verdict code").last.inner_text().replace("KEY", str(people.make("bo")))
    project(*shlex.split(command)[1:], code=0)
    expect(page.locator("#task-head .badge")).to_have_text("done")
    close_task(page)
    latch.release()
    assert (api.finish().code, project.files()) == (1, {"a"})
    expect(page.locator("#link")).to_have_text("Offline")
    look(page, "ended")


def test_a_reviewer_signs_in_picks_a_run_and_sees_an_altered_log_fail(finished, page):
    many = (step(f"t{number}", "true", depends_on="first") for number in range(120))
    finished.run(step("first", "exit 1"), *many, name="Many", code=1)
    api = Api(finished, "serve")
    page.goto(f"{api.url}/ui")
    sign_in(page, "wrong \u2603")
    expect(page.get_by_text("That token is not valid")).to_be_visible()
    sign_in(page, REVIEWER)
    expect(page.locator("#tasks footer")).to_contain_text("50 of 121")
    button(page, "Next").click()
    expect(page.locator("#tasks code").first).to_have_text("t49")
    page.keyboard.press("/")
    page.keyboard.type("t119")
    expect(page.locator("#tasks code")).to_have_text(["t119"])
    page.locator(".squares").last.click(position={"x": 20, "y": 4})
    expect(page.locator("#task-title")).to_have_text("Task t1")
    close_task(page)

    page.get_by_label("Run", exact=True).select_option(index=2)
    expect(page.locator("#tasks code")).to_have_text(["odd", "bad", "last"])
    look(page, "failed")
    open_task(page, "bad", "Records")
    expect(page.locator("#verification .badge")).to_have_text("verified")
    page.get_by_label("Event or action").fill("check.*")
    page.keyboard.press("Enter")
    # The check may also have been run early.
    decided = {one["seq"]: one["details"]["action"] for one in finished.records("gate.decision")}
    results = [one for one in finished.records("check.finished") if decided[one["details"]["permit"]]["task"] == "bad"]
    expect(page.locator("summary .event")).to_have_text(["check.finished"] * len(results))
    page.locator("summary").last.press("Enter")
    expect(page.locator("details pre").last).to_contain_text('"exit_code": 1')
    look(page, "audit")
    finished.day.write_bytes(finished.day.read_bytes().replace(b'"exit_code":1', b'"exit_code":0', 1))
    button(page, "Verify again").click()
    expect(page.locator("#verification .badge")).to_have_text("failed")
    expect(page.locator(".findings")).to_contain_text(finished.day.name)

    button(page, "Sign out").click()
    sign_in(page, OPERATOR)
    expect(page.locator("#link .bad")).to_have_text("Out of date")
    api.stop()


def test_a_tasks_tool_calls_are_shown_as_text_with_their_verdicts(project, model, page):
    prepare(project, model, "chat", ("sh", {"line": f"echo {MARKUP}"}), ("sh", {"line": "terraform apply"}))
    project.run(flags=policy(project, NO_APPLY))
    by_link(project, page)

    open_task(page, "a", "Actions")

    allowed, denied = (page.locator("dialog .check").nth(index) for index in (0, 1))
    expect(allowed.locator("pre")).to_contain_text(MARKUP)
    expect(denied).to_contain_text("because of no-apply")
