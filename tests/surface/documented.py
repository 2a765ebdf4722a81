"""Decides which lines of the surface the user docs show, and which ones the changelog declares broken."""

import re
from functools import cache

from tests.surface.declared import ROOT

FOR_CONTRIBUTORS = ("architecture.md", "mutation.md", "performance.md")
WORD = re.compile(r"-{0,2}\w[\w-]*")
CODE = re.compile(r"(?s)```.*?```|`[^`]+`")
# `kind subject: detail`, as in `flag bernstein run: --budget, takes a value`.
LINE = re.compile(r"(\S+) (.*?)(?:: (.*))?")


def user_docs():
    pages = [path for path in (ROOT / "docs").rglob("*.md") if path.name not in FOR_CONTRIBUTORS]
    others = ("README.md", "SECURITY.md", "audit/FORMAT.md", "keys.example/README.md", "policies/README.md")
    return [path.read_text() for path in (*pages, *(ROOT / name for name in others))]


def words_of(name):
    """The words of a name, without placeholders such as `{task_id}`."""
    return WORD.findall(re.sub(r"\{\w*\}", "", name))


def name_of(line):
    """What the docs and the changelog call the thing that a line promises, such as `run --budget`."""
    kind, subject, detail = LINE.fullmatch(line).groups(default="")
    if kind in ("command", "argument", "exit") or not detail:
        return subject.removeprefix("bernstein ")
    if kind in ("flag", "choice"):
        return f"{subject.removeprefix('bernstein ')} {detail.partition(',')[0]}"
    if kind == "key":
        return f"{subject} {detail.partition(',')[0]}"
    # What is left is a field or a parameter of a command's JSON, a route or a tool. Its type is no part of its name.
    place = re.sub(r"^(body|\d+|query|path|header) ", "", detail)
    field = place.partition(" ")[0] + "".join(re.findall(r" = .*", place))
    form = " --json" if kind == "json" else ""
    return f"{subject}{form} {field.lstrip('[].')}".strip()


@cache
def _named_in(page):
    """The words that a page sets as code, and its headings and variables."""
    spans = CODE.findall(page) + re.findall(r"(?m)^#+ bernstein .*|BERNSTEIN[\w\\]+", page)
    return frozenset(WORD.findall(" ".join(spans).replace("\\_", "_")))


def _is_shown(line, page):
    kind = line.partition(" ")[0]
    # The values that a documented field can take are promised with it.
    words = words_of(name_of(line).partition(" =")[0])
    if kind == "key":
        # A page does not repeat the file's kind beside each key. A word in capitals stands for the user's own name.
        words = [word for word in words[1:] if not word.isupper()]
    if kind == "json":
        # The reference names every command and flag and no field, so a word that it shares with a field is chance.
        if page.startswith("# Commands"):
            return False
        words.remove("--json")
    if kind in ("route", "answer") and (paths := re.findall(r" (/[\w.-]*)", line)) and paths[0] not in page:
        return False
    return _named_in(page).issuperset(words)


def documented(lines, pages=None):
    """The lines for which one page of the user docs sets every word of the name as code."""
    pages = user_docs() if pages is None else pages
    return {line for line in lines if any(_is_shown(line, page) for page in pages)}


def declared_broken(lines, changelog=None):
    """The lines that an entry under "Breaking changes" in the changelog's first section covers.

    An entry begins with names set as code and a colon, and has an upgrade step. A name covers all that lies below it.
    """
    changelog = (ROOT / "CHANGELOG.md").read_text() if changelog is None else changelog
    section = changelog.split("\n## ")[1].partition("\n### Breaking changes\n")[2].partition("\n### ")[0]
    names = []
    for entry in re.split(r"(?m)^- ", section)[1:]:
        head = re.match(r"(?:`[^`]+`(?:,|\s|and)*)+:", entry)
        if head and re.search(r"Upgrade:\s+\S", entry):
            names += [words_of(name.strip("`").removeprefix("bernstein ")) for name in CODE.findall(head[0])]
    return {line for line in lines if any(name and words_of(name_of(line))[: len(name)] == name for name in names)}
