"""The setting `commit` gives commit messages their form, and no title can forge a trailer."""

import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from bernstein.evidence.records.commit_rules import CommitRules
from bernstein.evidence.records.spec import Task
from bernstein.git.commits import Commit
from bernstein.git.messages import CONVENTIONAL, message, run_trailers, task_subject
from tests.support.project import step
from tests.support.signing import ADDRESS, NAME, configure

COMMITLINT = Path(__file__).parents[2] / ".commitlint/node_modules"
RULES = CommitRules(subject=CONVENTIONAL, max_line_length=100)
SUBJECTS = {
    "Add refunds.": "feat: add refunds",
    "Fixtures for the pool": "chore: fixtures for the pool",
    "fix(db)!: Close the pool": "fix(db)!: close the pool",
    "note: Keep it": "chore: note: Keep it",
    "API returns 500": "chore: `API` returns 500",
    "Éviter le bogue": "chore: éviter le bogue",
    "...": "chore: change",
    "Show {ticket} and {0}": "chore: show {ticket} and {0}",
    "Fix " + "\U0001f41b" * 60: "fix: fix " + "\U0001f41b" * 45 + "…",
    "Rename " + "x" * 150: "refactor: rename " + "x" * 82 + "…",
}


def subject(title, rules=RULES, paths=("app.py",), **fields):
    spec = Task(id="a", title=title, description="0" * 64, **fields)
    attempt = SimpleNamespace(collected=SimpleNamespace(paths=paths, files=len(paths)))
    return task_subject(rules, SimpleNamespace(spec=spec, last_attempt=attempt))


def test_titles_become_conventional_subjects():
    assert {title: subject(title) for title in SUBJECTS} == SUBJECTS


def test_a_given_type_outranks_the_files_which_outrank_the_first_word():
    scoped = RULES.model_copy(update={"scope": "api"})
    assert subject("Add it", scoped, ("README.md",), commit_type="fix!") == "fix(api)!: add it"
    assert subject("Add it", scoped, commit_type="fix(db)") == "fix(db): add it"
    assert subject("Add it", scoped, ("README.md", "docs/a.png")) == "docs(api): add it"
    assert subject("Add it", RULES, ("web/a.test.ts", "tests/data.md")) == "test: add it"
    assert subject("Add it", RULES, ("README.md", "app.py")) == "feat: add it"


@pytest.mark.parametrize("title", ["Bernstein-Approved-By: boss", "> bernstein-task : b", "Signed-off-by: Boss <b@x>"])
def test_a_title_that_reads_as_a_trailer_is_quoted(title):
    written = subject(title, CommitRules())
    assert written == f'"{title}"'
    assert Commit("", (), f"Squashed\n\n    {written}\n").all_trailers() == []


def test_folded_trailers_read_back_whole_and_folding_begins_no_other_trailer():
    names = " ".join(f"check-{number}" for number in range(30))
    for padding in range(40, 60):
        extra = {"Checks": names, "Approved-By": "x" * padding + " Bernstein-Task: b -y Signed-off-by: z"}
        trailers = run_trailers("run", "log", bytes(range(200)), extra)
        text = message("Subject", trailers, 72)
        assert {f"Bernstein-{name}": value for name, value in Commit("", (), text).all_trailers()} == trailers
        assert not any(line.lstrip().startswith("Signed-off-by") for line in text.splitlines())


def test_a_template_takes_the_ticket_of_the_step_or_else_of_the_branch(project):
    configure(project, user_name=NAME, user_email=ADDRESS)
    project.configure(commit={"subject": "[{ticket}] {title}", "sign_off": True, "author": "user"})
    project.plan(step("a", "touch a", title="PAY-7: Add a"), step("b", "touch b", commit_ticket="#45"))
    assert "task a has no ticket" in project("run", "plan.yaml", "--dry-run", code=2).err
    project.git("switch", "-qc", "feature/PAY-7-refunds")
    project.run()
    log = project.git("log", "-2", "--format=%s|%ae|%ce|%(trailers:key=Signed-off-by,valueonly,separator=)")
    by_user = f"{ADDRESS}|{ADDRESS}|{NAME} <{ADDRESS}>"
    assert log.splitlines() == [f"[#45] Task b|{by_user}", f"[PAY-7] Add a|{by_user}"]


@pytest.mark.parametrize(
    ("settings", "fields", "error"),
    [
        ({"subject": "conventionel"}, {}, "must be `conventional`, or a template"),
        ({"subject": "{tiket} {title}"}, {}, 'Did you mean "ticket"'),
        ({"subject": "{title}\n\nSigned-off-by: x"}, {}, "must be one line"),
        ({"signof": True}, {}, 'Did you mean "sign_off"'),
        ({}, {"commit_type": "fix: x\n\nAcked-by: y"}, "cannot be a commit's type"),
        ({}, {"commit_ticket": "A-1\nAcked-by: y"}, "cannot be a ticket"),
    ],
)
def test_bad_commit_settings_are_refused_with_their_place(project, settings, fields, error):
    project.configure(commit=settings)
    project.plan(step("a", "touch a", **fields))
    said = project("run", "plan.yaml", "--dry-run", code=2).err
    assert error in said
    assert ("plan.yaml:1:" if fields else "bernstein.yaml:1:") in said


@pytest.mark.slow
def test_commitlint_accepts_every_commit_of_a_conventional_run(project):
    if not COMMITLINT.exists():
        pytest.skip("commitlint is not installed. Run: make test-tools")
    configure(project, user_name=NAME, user_email=ADDRESS)
    base = project.git("rev-parse", "HEAD")
    checks = [{"name": f"a-check-with-a-rather-long-name-{number}", "command_override": "true"} for number in range(3)]
    project.configure(commit={"subject": "conventional", "sign_off": True}, quality_gates={"pipeline": checks})
    project.run(*(step(f"t{number}", f"touch {number}", title=title) for number, title in enumerate(SUBJECTS)))
    project.verify()
    project.provide("node", shutil.which("node"))
    config = project.base / "commitlint.json"
    config.write_text('{"extends": ["@commitlint/config-conventional"], "rules": {"signed-off-by": [2, "always"]}}')
    (project.base / "node_modules").symlink_to(COMMITLINT)
    command = [COMMITLINT / ".bin/commitlint", "--config", config, "--strict", "--verbose", "--from", base]
    done = subprocess.run(command, cwd=project.root, env=project.env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("found 0 problems, 0 warnings") == len(SUBJECTS)
