"""`audit/verify.html` as an auditor meets it. With SCREENSHOTS=folder, the tests keep pictures of it."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import look, new_page
from tests.support.periods import Period, add_commit, export
from tests.support.project import Project
from tests.support.verifiers import AUDIT
from tests.support.verify_page import opened_page

pytestmark = pytest.mark.browser

FORMAT_1 = AUDIT / "examples/format-1"
TRUST, GOOD = FORMAT_1 / "trust.json", FORMAT_1 / "good/with-text.jsonl"
MARKUP = '<img src=x onerror="alert(1)"></script>'


@pytest.fixture
def own_page(browser):
    """For a test that changes the page, or needs it as it first opens."""
    with opened_page(browser) as opened:
        yield opened


def drop(page, zone, *paths):
    """Drop files on the page as the desktop does."""
    box = page.locator(zone).bounding_box()
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": step, "x": box["x"] + 20, "y": box["y"] + 20, "data": data})


def test_the_keyboard_alone_verifies_bundles_and_the_verdict_gets_the_focus(own_page):
    page = own_page.page
    page.on("filechooser", lambda chooser: None)  # listen early, or a key can open the dialog before the test does
    look(page, "verify-empty")
    for keys, files, verdict in (
        (["Tab", "Tab"], sorted(FORMAT_1.glob("[gb]*/*")), "undecided"),
        (["Shift+Tab"] * 3, TRUST, "failed"),  # back from the verdict, past the two buttons above it
    ):
        for key in keys:
            page.keyboard.press(key)
        with page.expect_file_chooser() as chooser:
            page.keyboard.press("Enter")
        chooser.value.set_files(files)
        expect(page.locator(f"#verdict.{verdict}")).to_be_focused()
    assert "6 bundles: 2 verified, 4 failed." in own_page.text()
    look(page, "verify-bundles")


def test_dropped_files_are_verified_and_a_key_that_is_dropped_as_evidence_is_not_trusted(own_page):
    page = own_page.page
    drop(page, "#evidence-zone", GOOD, TRUST)
    assert own_page.verdict() == 3
    drop(page, "#trust-zone", TRUST)
    expect(page.locator("#verdict")).to_contain_text("2 bundles: 1 verified, 1 failed.")


def test_a_dropped_folder_is_verified_and_text_from_the_evidence_stays_text(regulated, tmp_path, verify_page):
    project = Project(tmp_path)
    add_commit(project, 10**9, f"{MARKUP} \u202egnp.exe", root=True)
    add_commit(project, 10**9, "x" * 5000)
    period = Period(export(project, tmp_path / "export", 10**9, None, regulated.trust))
    period.repository["branch"] = MARKUP
    period.rows[0]["exceptions"] = [MARKUP]
    period.files["bundles/run.jsonl"] = regulated.bundle.read_bytes()
    verify_page.open()
    drop(verify_page.page, "#evidence-zone", period.write(tmp_path / "export"))
    assert verify_page.verdict() == 1, verify_page.text()
    assert verify_page.text().count(MARKUP) == 3
    assert "\\u{202e}gnp.exe" in verify_page.text() and "Bundle run.jsonl" in verify_page.text()
    assert verify_page.page.locator("img").count() == 0
    look(verify_page.page, "verify-markup")


def test_the_wrong_folder_and_a_lone_period_file_are_refused_with_the_remedy(tmp_path, verify_page):
    assert (verify_page.choose([TRUST], period=FORMAT_1), "has no period.json" in verify_page.text()) == (2, True)
    (tmp_path / "period.json").write_text("{}")
    assert verify_page.choose([TRUST], bundles=[tmp_path / "period.json"]) == 2
    assert "Choose its whole folder" in verify_page.text()


def test_many_bundles_show_progress_and_a_problem_is_listed_although_the_table_is_folded(tmp_path, verify_page):
    page, bundles = verify_page.page, [tmp_path / f"{number}.jsonl" for number in range(201)]
    for path in bundles:
        shutil.copy(FORMAT_1 / "bad/altered-record.jsonl" if path.stem == "150" else GOOD, path)
    page.evaluate(
        """() => {
          const bar = document.getElementById("progress");
          window.shown = new Set();
          new MutationObserver(() => bar.hidden || shown.add(bar.value)).observe(bar, {attributes: true});
        }"""
    )
    assert verify_page.choose([TRUST], bundles=bundles) == 1
    assert page.evaluate("shown.size") > 10 and page.locator("#progress").is_hidden()
    assert page.locator("tbody tr").count() == 1 and "Bundle 150.jsonl" in verify_page.text()
    assert len(verify_page.rows("bundles")) == 201


def test_the_printed_page_has_the_verdict_and_what_was_not_checked_and_no_controls(own_page):
    page = own_page.page
    assert own_page.choose([TRUST], bundles=[GOOD]) == 0
    page.emulate_media(media="print")
    assert page.locator("button:visible").count() == 0
    assert all(words in page.inner_text("body") for words in ("Verified", "did not check", "Cedar", "+9595446d+"))
    if folder := os.environ.get("SCREENSHOTS"):
        page.pdf(path=Path(folder, "verify-printed.pdf"))


@pytest.mark.parametrize(
    "lack",
    [
        "crypto.subtle.importKey = () => Promise.reject(new DOMException('', 'NotSupportedError'))",
        "crypto.subtle.verify = async () => true",
        "delete Crypto.prototype.subtle",
    ],
    ids=["no Ed25519", "accepts anything", "no WebCrypto"],
)
def test_a_browser_that_cannot_check_signatures_gets_a_message_and_never_a_pass(own_page, lack):
    page = own_page.page
    page.add_init_script(lack)
    page.reload()
    expect(page.locator("#verdict")).to_contain_text("cannot check Ed25519")
    page.set_input_files("#trust", TRUST)
    page.set_input_files("#bundles", GOOD)
    assert (own_page.verdict(), page.locator("button:visible:enabled").count()) == (2, 0)


def test_the_policy_forbids_connections_and_any_other_script(browser, model, tmp_path):
    page = new_page(browser, breaches := [])
    page.goto((AUDIT / "verify.html").as_uri())
    fetch = "(address) => fetch(address, {mode: 'no-cors'}).then(() => 'sent', () => 'refused')"
    assert page.evaluate(fetch, f"http://{model.address}/") == "refused"
    assert any("Content Security Policy" in breach for breach in breaches)
    (edited := tmp_path / "verify.html").write_text(
        (AUDIT / "verify.html").read_text().replace("MAX_DEPTH = 200", "MAX_DEPTH = 9")
    )
    page.goto(edited.as_uri())
    assert "this file was changed" in page.inner_text("#status") and page.locator("#choose-bundles").is_disabled()
    page.context.close()
