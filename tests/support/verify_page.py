"""`audit/verify.html` in Chromium, opened from the disk and used through its own controls."""

import contextlib

import pytest

from tests.support.browser import chromium, new_page
from tests.support.verifiers import AUDIT

CODES = {"verified": 0, "failed": 1, "refused": 2, "undecided": 3}
"""The exit code with which the other verifiers give each of the page's verdicts."""


class VerifyPage:
    def __init__(self, page):
        self.page = page

    def open(self, file=AUDIT / "verify.html"):
        self.page.goto(file.as_uri())
        self.page.locator("#choose-trust:enabled").wait_for()

    def choose(self, trust, **evidence):
        """Start again, choose the trust files and then `bundles` or a `period`, and return the verdict's code."""
        self.page.locator("#reset").dispatch_event("click")
        for name, files in {"trust": trust, **evidence}.items():
            if files:
                self.page.set_input_files(f"#{name}", files)
        return self.verdict()

    def verdict(self):
        return CODES[self.page.locator("#verdict").get_attribute("class")]

    def text(self):
        return self.page.inner_text("#result")

    def judge(self, trust, bundles):
        """The code of each bundle, in order."""
        if self.choose(trust, bundles=bundles) == CODES["refused"]:
            return [CODES["refused"]] * len(bundles)
        return [CODES[row[0].lower()] for row in self.rows("bundles")]

    def rows(self, table):
        """The text of each cell of a table, which is opened if it is folded."""
        for summary in self.page.locator("details:not([open]) summary").all()[::-1]:
            summary.click()
        self.page.locator(f"table.{table}").first.wait_for()
        cells = "rows => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
        return self.page.locator(f"table.{table} tbody tr").evaluate_all(cells)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as started:
        yield started


@contextlib.contextmanager
def opened_page(browser):
    """Fails on a script error, a breach of the content policy, or a request for anything but the page."""
    faults = []
    page = new_page(browser, faults)
    page.on("request", lambda request: request.url.endswith("/verify.html") or faults.append(request.url))
    opened = VerifyPage(page)
    opened.open()
    yield opened
    page.context.close()
    assert faults == []


@pytest.fixture(scope="module")
def verify_page(browser):
    """One page for a module's tests, each of which starts again with `choose`."""
    with opened_page(browser) as opened:
        yield opened
