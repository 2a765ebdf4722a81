"""The page, with hostile text in every field that a person, an agent or a provider can fill."""

import hashlib
import os
import re
import shutil
import subprocess
import unicodedata
from base64 import b64encode
from html.parser import HTMLParser

import pytest

from bernstein.reports.compliance.page import MAX_ROWS, as_page, visible
from tests.support.calling import CLIENT
from tests.support.model import Answer, ScriptedModel
from tests.support.project import Project, gate, python, step

MARKUP = "</bdi></td><script>document.title='ran'</script><img src=x onerror=a()><style>*{display:none}</style>{{7*7}}"
UNSEEN = "\u202egnp.exe\u2066\u200f\u200b\x1b[2J\x07\U000e0041"
LONG, PILED, HEBREW = "W" * 3000, "Z" + "\u0301\u0316" * 40, "\u05e9\u05dc\u05d5\u05dd 12"
HOSTILE = f"{HEBREW} {UNSEEN} {MARKUP} {PILED} {LONG}"


def hostile_run(project, model):
    project.use(model)
    project.env["USER"] = project.env["LOGNAME"] = HOSTILE[:150]
    reply = '{"model": "%s", "usage": {"prompt_tokens": 9, "completion_tokens": 1}}'
    model.script = lambda call: Answer(verbatim=(reply % (MARKUP + "\\u202e" + LONG[:300])).encode())
    project.commit({"client.py": CLIENT, "test_old.py": "1\n"})
    project.git("checkout", "-q", "-b", f"<b>{HEBREW[:4]}\u202e{LONG[:150]}")
    project.configure(
        provider="openai", quality_gates=gate(f"true '{HOSTILE}'") | {"lint": True, "lint_command": "true"}
    )
    work = f"""
from client import *
call('/v1/chat/completions', {{'model': 'local'}})
call('/<script>{LONG[:900]}', {{}})
call('/v1/chat/completions', {{'model': {HOSTILE[:180]!r}, 'tools': [{{'type': 'web_search'}}]}})
for name in ({(UNSEEN + MARKUP).replace("/", "")!r}, {LONG[:250]!r}, {HEBREW!r}, {PILED!r}): open(name, 'w')
open('test_old.py', 'a').write('2')
"""
    signal = [{"type": "test_passes", "command": f"true '{HEBREW}{MARKUP}'"}]
    steps = [
        step("a", python(work), title=HOSTILE, files=["test_old.py"], completion_signals=signal),
        step("b", "touch b", title=LONG, require_human_approval=True),
        step("c", "touch c", title=f"{PILED} {HEBREW}", require_human_approval=True),
    ]
    flags = (
        "--skip-gate",
        "lint",
        "--skip-gate-reason",
        HOSTILE,
        "--allow-network",
        "any",
        "--allow-trifecta",
        HOSTILE,
    )
    (mount := project.base / f"<i>{UNSEEN[:9]}").mkdir()
    rule = f'@id("no-qa") @reason("{MARKUP}") forbid (principal, action == Action::"land", resource)'
    project.write({"<b>.cedar": rule + ' when { context.role == "qa" };'})
    steps.append(step("d", "touch d", role="qa"))
    project.run(*steps, name=HOSTILE, flags=(*flags, "--mount", mount, "--policy", "<b>.cedar"), code=1)
    project("approve", "b", "--reason", HOSTILE, code=0)
    project("reject", "c", "--reason", HOSTILE, code=0)
    project("resume", code=1)
    project("audit", "erase", "--task", "b", "--reason", HOSTILE, code=0)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("hostile"))
    with ScriptedModel() as model:
        hostile_run(project, model)
        model.shutdown()
    project.page = project.base / "report.html"
    project.report = project.json("compliance", "report", "--framework", "dora", "-o", project.page)
    return project


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text, self.open = [], "", []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        self.open += [tag] * (tag not in ("meta", "br"))

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_hostile_text_stays_text_and_the_page_loads_and_runs_nothing(hostile):
    source = hostile.page.read_text()
    page = Parsed(source)
    layout = "html head meta title style body section nav a h1 h2 h3 p div ul li table thead tr th td"
    assert {tag for tag, _ in page.tags} <= {*layout.split(), "b", "strong", "small", "span", "code", "bdi", "br"}
    names = {name for _, attributes in page.tags for name in attributes}
    assert names <= {"lang", "charset", "http-equiv", "content", "name", "id", "class", "scope", "href"}
    anchors = {f"#{attributes['id']}" for _, attributes in page.tags if "id" in attributes}
    assert {attributes["href"] for tag, attributes in page.tags if tag == "a"} <= anchors
    [style] = re.findall(r"(?s)<style>(.*?)</style>", source)
    [policy] = [attributes["content"] for _, attributes in page.tags if "http-equiv" in attributes]
    digest = b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert policy == f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    assert "<code>--budget</code>" in source
    assert not re.search(r"url\(|@import", style)
    assert {char for char in page.text if unicodedata.category(char) in ("Cc", "Cf")} == {"\n"}
    for section in ("summary", "timeline", "exceptions", "denials", "verification", "setbacks", "changes"):
        text = Parsed(re.search(rf'(?s)<section id="{section}">.*?</section>', source)[0]).text
        assert "<script>" in text, section
    assert ("{{7*7}}" in page.text, r"\u202egnp.exe\u2066\u200f\u200b" in page.text) == (True, True)


def test_what_would_hide_or_overprint_is_spelled_out_and_other_scripts_are_left_alone():
    for text in (
        "naïve",
        "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",
        "tie\u0302\u0301ng",
        "日本語",
        "👩\u200d💻",
    ):
        assert visible(text) == text
    assert visible("a\0\n\ud800\u061c\ufeff") == r"a\x00\n\ud800\u061c\ufeff"
    assert visible(PILED).count("\u0301") == 2
    assert visible(LONG, 10) == "WWWWWWWWW…"


def crowded(report):
    """The report with 737 changes, more of everything than page one shows, and every kind of exception."""
    change, [instance, *_] = report["changes"][0], [one for kind in report["exceptions"] for one in kind["instances"]]
    changes = [
        change
        | {"title": f"{number} {HOSTILE}", "agent": f"{number % 9}{HOSTILE}", "files": change["files"][:1]}
        | {"checks": [{"name": f"{number % 9}{LONG}", "kind": "tests", "target": HOSTILE}]}
        | {"approvals": [report["changes"][1]["approvals"][0] | {"by": f"{number % 9}{HOSTILE}"}]}
        for number in range(737)
    ]
    return report | {
        "verification": [report["verification"][0] | {"detail": "The log agrees with a sink. " * 20}] * 6,
        "changes": changes,
        "denials": [report["denials"][0] | {"action": f"{number} {HOSTILE}"} for number in range(MAX_ROWS + 1)],
        "exceptions": [kind | {"instances": [instance] * 2} for kind in report["exceptions"]],
        "timeline": report["timeline"][:1] + [row for row in report["timeline"] if row["event"] == "landed"] * 400,
    }


@pytest.mark.slow
def test_a_long_report_lists_every_change_and_says_what_it_folds_or_leaves_out(hostile):
    text = Parsed(as_page(crowded(hostile.report)).decode()).text
    assert [number for number in range(737) if f"\n{number} {HEBREW}" not in text] == []
    for said in ("737 changes landed", "and 732 more, under Changes", "landed: 800", "200 most frequent of 201"):
        assert said in text


def printed(page, folder):
    """Each sheet's text, as Chromium prints it with no network."""
    quiet = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    browser = [shutil.which("chromium"), *quiet.split(), *["--no-sandbox"] * (os.geteuid() == 0)]
    browser += [f"--user-data-dir={folder}/profile", "--no-pdf-header-footer", f"--print-to-pdf={folder}/out.pdf"]
    offline = [shutil.which("bwrap"), "--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc"]
    env = {"HOME": str(folder), "PATH": os.defpath}
    subprocess.run([*offline, *browser, page.as_uri()], env=env, capture_output=True, check=True, timeout=300)
    text = subprocess.run(["pdftotext", "-layout", folder / "out.pdf", "-"], capture_output=True, check=True).stdout
    return text.decode().split("\f")


@pytest.mark.slow
@pytest.mark.skipif(not all(map(shutil.which, ("chromium", "pdftotext"))), reason="needs chromium and pdftotext")
def test_in_print_the_answers_fit_on_page_one_however_much_there_is(hostile, tmp_path):
    # The sections that follow do not move page one, and are slow to print.
    page = re.sub(rb'(?s)<section id="controls">.*</section>', b"", as_page(crowded(hostile.report)))
    (tmp_path / "crowded.html").write_bytes(page)
    for path in (hostile.page, tmp_path / "crowded.html"):
        first, second, *_ = printed(path, tmp_path)
        for said in ("Which changes?", "Approved by", "Erased:", "Which controls?", "before you rely", "Page 1 of"):
            assert said in " ".join(first.split())
        assert second.split()[0] == "Timeline"
