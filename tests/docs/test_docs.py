import re
import tomllib
from pathlib import Path

from tests.support.project import Project

ROOT = Path(__file__).parents[2]
PAGES = [
    page
    for pattern in ("*.md", "docs/**/*.md", "audit/*.md", "policies/*.md", "keys.example/*.md")
    for page in ROOT.glob(pattern)
]


def test_every_test_that_a_page_cites_exists():
    defined = set(re.findall(r"def (test_\w+)", "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))))
    cited = {name for page in PAGES for name in re.findall(r"`(test_\w+)`", page.read_text())} - {
        "test_passes",
        "test_command",
    }
    assert len(cited) > 15
    assert cited - defined == set()


def test_every_link_between_pages_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.+)", path.read_text())
                assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], (
                    page,
                    anchor,
                )


def test_the_plans_in_the_pages_are_valid(tmp_path):
    project = Project(tmp_path, git_init=None)
    plans = [
        text for page in PAGES for text in re.findall(r"(?s)```yaml\n(.*?)```", page.read_text()) if "stages:" in text
    ]
    assert len(plans) >= 2
    for plan in plans:
        project.write({"plan.yaml": plan})
        assert project("run", "plan.yaml", "--dry-run", code=0).err == ""


def test_the_policy_in_the_manual_passes_the_cases_beside_it(tmp_path):
    project, page = Project(tmp_path, git_init=None), (ROOT / "docs/policies.md").read_text()
    [rules], [cases] = (re.findall(rf"(?s)```{kind}\n(.*?)```", page) for kind in ("cedar", "yaml"))
    project.write({"team.cedar": rules, "team.cases.yaml": cases})
    assert project("policy", "test", "team.cedar", code=0).text == "team.cedar: 4 of 4 cases pass\n"


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = (page.relative_to(ROOT) for page in ROOT.glob("docs/**/*.md") if page.parent.name != "compliance")
    assert [page for page in pages if f"]({page}" not in readme] == []


def test_the_architecture_names_only_files_and_code_that_exist():
    source = "".join(path.read_text() for path in ROOT.glob("src/**/*.py"))
    text = "".join((ROOT / "docs" / page).read_text() for page in ("architecture.md", "glossary.md"))
    paths = re.findall(r"`((?:\w+/)+[\w.]*)`", text)
    classes = re.findall(r"`([A-Z][a-z]\w+)[`.]", text)
    assert len(paths) > 50 and len(classes) > 20
    assert [path for path in paths if not ((ROOT / path).exists() or (ROOT / "src/bernstein" / path).exists())] == []
    assert [name for name in classes if not re.search(rf"(?m)^(class )?{name}\b", source)] == []


def test_the_architecture_lists_the_packages_in_the_order_that_the_import_contract_enforces():
    [layers, *_] = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    table = (ROOT / "docs/architecture.md").read_text().partition("## Packages")[2].partition("\n## ")[0]
    assert [*re.findall(r"(?m)^\| `(\w+)` \|", table), "__main__"] == layers["layers"][::-1]
