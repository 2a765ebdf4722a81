"""`audit/verify.html` in Chromium, opened from the disk and used through its own controls."""

import contextlib

import pytest

from tests.support.browser import chromium, new_page
from tests.support.verifiers import AUDIT

CODES = {"verified": 0, "failed": 1, "refused": 2, "undecided": 3}
"""The exit code with which the other verifiers give each of the page's verdicts."""
# Playwright's own waits poll at up to 500 ms, which adds up over hundreds of verdicts.
_WAIT_FOR = """(selector) => new Promise((resolve, reject) => {
  const observer = new MutationObserver(look), timer = setTimeout(reject, 60000, new Error(`no ${selector}`));
  function look() {
    const found = [...document.querySelectorAll(selector)];
    if (!found.length) return;
    observer.disconnect();
    clearTimeout(timer);
    resolve(found);
  }
  observer.observe(document.body, {childList: true, subtree: true});
  look();
})"""


class VerifyPage:
    def __init__(self, page):
        self.page = page

    def open(self, file=AUDIT / "verify.html"):
        self.page.goto(file.as_uri())
        self.page.locator("#choose-trust:enabled").wait_for()

    def choose(self, trust, **evidence):
        """Start again, choose the trust files and then `bundles` or a `period`, and return the verdict's code."""
        self.page.evaluate("document.getElementById('reset').click()")
        for name, files in {"trust": trust, **evidence}.items():
            if files:
                self.page.set_input_files(f"#{name}", files)
        return self.verdict()

    def verdict(self):
        return CODES[self.page.evaluate(f"({_WAIT_FOR})('#verdict').then(([verdict]) => verdict.className)")]

    def text(self):
        return self.page.evaluate("document.getElementById('result').innerText")

    def judge(self, trust, bundles):
        """The code of each bundle, in order."""
        if self.choose(trust, bundles=bundles) == CODES["refused"]:
            return [CODES["refused"]] * len(bundles)
        return [CODES[row[0].lower()] for row in self.rows("bundles")]

    def rows(self, table):
        """The text of each cell of a table, which is opened if it is folded."""
        return self.page.evaluate(
            f"""async () => {{
              for (const summary of document.querySelectorAll("details:not([open]) summary")) summary.click();
              const rows = await ({_WAIT_FOR})("table.{table} tbody tr");
              return rows.map((row) => [...row.cells].map((cell) => cell.textContent));
            }}"""
        )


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
