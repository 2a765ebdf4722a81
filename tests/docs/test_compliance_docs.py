import re
import runpy
from pathlib import Path

from pydantic import TypeAdapter

from bernstein.evidence.records.actions import Action
from bernstein.evidence.records.events import EVENTS
from bernstein.reports.compliance.controls import FRAMEWORKS, STANDARDS
from bernstein.reports.compliance.measures import MEASURES

ROOT = Path(__file__).parents[2]


def test_the_mappings_are_what_the_table_gives():
    pages = runpy.run_path(str(ROOT / "scripts/write_compliance.py"))["pages"]()
    written = {path.name: path.read_text() for path in (ROOT / "docs/compliance").glob("*.md")}
    assert written.keys() - pages.keys() == {"README.md", "population.md"}
    assert {name: written.get(name) for name in pages} == pages, "run scripts/write_compliance.py"
    assert [name for name in written if name != "README.md" and f"]({name}" not in written["README.md"]] == []


def test_every_test_event_and_action_that_the_table_cites_exists():
    defined = set(re.findall(r"def (test_\w+)", "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))))
    assert {name for one in (*MEASURES.values(), *STANDARDS) for name in one.tests} - defined == set()
    actions = TypeAdapter(Action).json_schema()["discriminator"]["mapping"]
    cited = {name for one in MEASURES.values() for name in one.needs + one.cites}
    cited |= {name for one in STANDARDS for name in one.records}
    assert cited - {*EVENTS, *(f"gate.decision:{kind}" for kind in actions)} == set()
    assert all(one.needs and one.tests for one in MEASURES.values())
    used = {name for framework in FRAMEWORKS.values() for control in framework.controls for name in control.evidence}
    assert used == set(MEASURES)
