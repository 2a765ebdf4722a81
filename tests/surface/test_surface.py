import re

import pytest

from tests.surface.declared import declared
from tests.surface.documented import documented
from tests.surface.snapshot import FOLDER, complaint, observed, promised, update

OLD, NEW = "flag bernstein run: --old", "flag bernstein run: --new"
PAGES = ["Use `bernstein run --new`."]


def changelog(entry, earlier=""):
    return f"# Changelog\n\n## 2\n\n### Breaking changes\n\n{entry}\n\n## 1\n\n### Breaking changes\n\n{earlier}\n"


@pytest.fixture
def snapshot(tmp_path):
    (file := tmp_path / "snapshot.txt").write_text(f"{OLD}\n")
    return file


def test_commands_flags_tools_settings_and_names_are_those_of_the_snapshot():
    if found := complaint(FOLDER / "declared.txt", declared()):
        pytest.fail(found)


@pytest.mark.slow
def test_exit_codes_json_fields_and_routes_are_those_of_the_snapshot():
    offered, seen = "\n".join(declared()), observed()
    takers = re.findall(r"(?m)^flag bernstein (.*): --json", offered) + re.findall(r"(?m)^tool (\w+)$", offered)
    asked = re.findall(r"(?m)^(?:json|answer) ([a-z_ -]*?)(?: --\S+)*: (?:\[\])?\.\w", "\n".join(seen))
    assert len(takers) > 80
    assert set(takers) - set(asked) == set(), "have tests/surface/tour.py ask these, and run `make reference`"
    if found := complaint(FOLDER / "observed.txt", seen):
        pytest.fail(found)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("flag bernstein status: --json", True),
        ("flag bernstein status: --hidden", False),
        ("json status: .tasks[].cost_usd number", True),
        ("json status: .tasks[].inner number", False),
        ("json status: .prose string", False),
        ("json cost: .tasks array", False),
        ("route GET /tasks/{task_id}: 200 .cost_usd number", True),
        ("route GET /status", False),
        ("key settings: agents.NAME.command", True),
        ("variable BERNSTEIN_SHOWN", True),
        ("variable BERNSTEIN_PRIVATE", False),
    ],
)
def test_only_what_one_page_names_is_promised(line, shown):
    pages = [
        "`bernstein status --json` prints `tasks`, each with `cost_usd`, and no prose. So does `GET /tasks/{id}`.",
        "`bernstein cost` reads BERNSTEIN\\_SHOWN.\n```yaml\nagents: {mine: {command: x}}\n```",
    ]
    assert documented({line}, pages) == ({line} if shown else set())


def test_what_the_docs_newly_show_must_be_added_and_the_rest_is_free(snapshot):
    assert complaint(snapshot, {OLD, "flag bernstein run: --hidden"}, PAGES, changelog("")) is None
    assert "make reference" in complaint(snapshot, {OLD, NEW}, PAGES, changelog(""))
    assert update(snapshot, {OLD, NEW}, PAGES, changelog("")) is None
    assert promised(snapshot) == {OLD, NEW}


@pytest.mark.parametrize(
    "text",
    [
        changelog(""),
        changelog("- `run --old`: It is gone."),
        changelog("- `run --older`: It is gone. Upgrade: use `run --old`."),
        changelog("- `run --other`: Unlike `run`: gone. Upgrade: use `bernstein run`."),
        changelog("", earlier="- `run --old`: It is gone. Upgrade: use `--new`."),
    ],
)
def test_a_removal_fails_even_with_its_docs_deleted_unless_this_release_names_it_with_an_upgrade_step(snapshot, text):
    assert "`run --old`" in update(snapshot, {NEW}, PAGES, text)
    assert OLD in promised(snapshot)


@pytest.mark.parametrize("names", ["`run --old`", "`stop`, `status` and `bernstein run`"])
def test_an_entry_in_the_changelog_lets_the_update_drop_a_promise(snapshot, names):
    text = changelog(f"- {names}: It was unsafe.\n  Upgrade: use `--new`.")
    assert "make reference" in complaint(snapshot, {NEW}, PAGES, text)
    assert (update(snapshot, {NEW}, PAGES, text), promised(snapshot)) == (None, {NEW})
