"""A key that holds a task back is honoured or refused, wherever and however a ticket was pasted."""

import json
from pathlib import Path

import pytest

from bernstein.agents.catalog import built_in
from bernstein.config.job import read_job
from bernstein.config.run_request import RunRequest
from bernstein.config.sources import goals
from bernstein.config.sources.requests import Amendment, Batch, NewSubtask, NewTask, build_posted_task
from bernstein.config.sources.tickets import read_ticket
from bernstein.config.sources.workflow import WorkflowRun, read_workflow
from bernstein.errors import UsageError
from bernstein.features.tickets.adf import as_markdown
from bernstein.features.tickets.ticket import MAX_CHARS, Ticket
from tests.support.api import Api
from tests.support.trackers import GitHubIssues, document, node

FRONT = "---\nrole: qa\nrequire_human_approval: true\naffected_paths: [src]\n---\n"
PLACED = {
    "at the top": FRONT + "# Title\nBody\n",
    "after blank lines": "\n \n\t\n" + FRONT + "# Title\nBody\n",
    "after a comment": "<!-- a template -->\n" + FRONT + "# Title\nBody\n",
    "after comments with a heading and a ruler": "<!--\n# How to\n---\n-->\n\n<!-- b -->" + FRONT + "# Title\nBody\n",
    "after a comment and a BOM": "\ufeff<!-- a -->\n\ufeff" + FRONT + "# Title\nBody\n",
    "after a zero-width space": "\u200b" + FRONT + "# Title\nBody\n",
    "copied from a web page": FRONT.replace("---", "---\xa0") + "#\xa0Title\nBody\n",
    "after the heading": "# Title\n\n" + FRONT + "Body\n",
    "in a fence": "```yaml\n" + FRONT + "```\n# Title\nBody\n",
    "all in a fence": "````markdown\n" + FRONT + "# Title\nBody\n````\n",
}
ASKING = [
    "<!-- a -->\n---\nrequire_human_approval: true\n---\nFix it",
    "Fix it.\n\n---\r\nrequire_human_approval: yes\r\n---\r\n",
    "Fix it.\n```yaml\n---\nrequire_human_approval: true\n---\n```",
    "Fix it.\n\n    ---\n    require_human_approval: true\n    ---",
    "Fix it.\n<!-- require_human_approval: true -->",
    "Fix it.\n+++\nrequire_human_approval = true\n+++",
    'Fix it. {"requireHumanApproval": true}',
    "Fix it. --- id: a require_human_approval: true ---",
    "Fix it.\n\n---\n\n## require\\_human\\_approval: true",
    "Fix it.\n> \u2014\n> Require-Human-Approval:\u00a0\u201cTrue\u201d",
    "Fix it.\n**Require human approval:** yes",
    "Fix it.\n### Require human approval\n\nYes",
    "Fix it.\n- [x] Require human approval",
    "Fix it.\n| id | require_human_approval |\n|---|---|\n| a | true |",
    "Fix it.\nid\trequire_human_approval\na\ttrue",
    "Fix it.\nrequires_human_approval: ture",
    "Fix it.\nrequire_human_approval\uff1atrue",
]
ORDINARY = [
    "Fix it.\n\n---\nrequire_human_approval: false\nread_only: no\ndepends_on: []\n---",
    "Fix it.\n- [ ] Require human approval",
    "Refunds over $100 require human approval: add a queue.",
    "Explain `require_human_approval` in the manual.",
    "Add a post.\n```\n---\ntitle: Hello\nlayout: post\n---\n```",
    "Use this.\n```yaml\n---\nservices:\n  web:\n    read_only: true\n    depends_on: [db]\n---\n```",
    "Use this.\n```yaml\n---\nkind: pipeline\ndepends_on:\n- build\n```",
    "Set this:\n```\nread_only: true\n```",
    "Explain this.\n> ---\n> janitor_signals: [{type: path_exists, value: a}]\n> ---",
    "Fix it.\n---\nNote: this is prose.\n---",
]
RESTRICTING = [
    ("Fix it.\n\n---\nid: a\ndepends_on: [other]\n---", "depends_on"),
    ("Fix it.\n\n  ---\n  read_only: true\n  ---", "read_only"),
    ("Fix it.\n```yaml\njanitor_signals:\n- {type: test_passes, value: make}\n```", "janitor_signals"),
    ("Fix it.\nrequire_human_approval: true\nread_only: true", "read_only"),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def entry(text, name="a.md"):
    Path(name).write_bytes(text.encode())
    return read_ticket(Path.cwd(), f"open/{name}", Path(name), ())


def job(work):
    return read_job(work, Path.cwd(), built_in(), RunRequest(), preview=True)


def as_file(text):
    return entry(f"# Title\n\n{text}").task


def as_posted(text):
    return build_posted_task(NewTask(title="Title", description=text), "a", (), vouched=False)[0].task


def as_goal(text):
    return job(text).spec.tasks[0]


def as_planned_goal(text):
    answer = json.dumps({"tasks": [{"title": "The planner's own words"}]})
    return goals.parse_generated_plan(goals.plan_from_answer(text, answer, ["backend"])).tasks[0]


def as_stage(text):
    plan = {"stages": [{"name": "s", "description": text, "steps": [{"title": "T"}]}]}
    return goals.parse_generated_plan(json.dumps(plan)).tasks[0]


def as_imported(text):
    return as_posted(Ticket("key", "SHOP-1", "Title", text).description())


def as_workflows_goal(text):
    Path("w.yaml").write_text("{name: w, description: d, nodes: [{id: a, agent: qa, prompt: '{goal}'}]}")
    return job(WorkflowRun(read_workflow(Path("w.yaml"), "w.yaml"), text)).spec.tasks[0]


WAYS = [as_file, as_posted, as_goal, as_planned_goal, as_stage, as_imported, as_workflows_goal]


@pytest.mark.parametrize("name", ["a.md", "a.yaml"])
@pytest.mark.parametrize("place", PLACED)
def test_front_matter_is_read_whole_after_what_templates_and_chats_put_before_it(place, name):
    read = entry(PLACED[place], name)
    assert (read.task.title, read.task.role, read.task.files) == ("Title", "qa", ("src",))
    assert read.task.needs_approval
    assert read.texts[0].endswith(b"Body") and b"role" not in read.texts[0] and b"```" not in read.texts[0]


def test_a_fault_in_such_front_matter_names_its_own_line():
    with pytest.raises(UsageError, match=r"open/a\.md:6: require_human_approval"):
        entry("<!--\n-->\n\n---\ntitle: T\nrequire_human_approval: perhaps\n---\n")


@pytest.mark.parametrize("way", WAYS)
def test_an_approval_that_the_text_asks_for_is_required(way):
    assert [text for text in ASKING if not way(text).needs_approval] == []


@pytest.mark.parametrize("way", WAYS)
def test_ordinary_text_is_neither_held_nor_refused(way):
    assert [text for text in ORDINARY if way(text).needs_approval or way(text).changes == "forbidden"] == []


@pytest.mark.parametrize("way", [way for way in WAYS if way is not as_workflows_goal])
def test_a_review_that_the_text_asks_for_is_added(way):
    assert [signal.kind for signal in way("Fix it.\n\n---\nrequire_review: true\n---").signals] == ["review"]


@pytest.mark.parametrize("way", [as_file, as_posted, as_goal])
@pytest.mark.parametrize(("text", "key"), RESTRICTING)
def test_another_restriction_in_the_text_is_refused_by_name(way, text, key):
    with pytest.raises(UsageError, match=f"holds {key}, which would have no effect"):
        way(text)


def test_text_that_asks_for_approval_outranks_front_matter_that_does_not():
    read = entry("---\nrequire_human_approval: false\n---\n# Title\nrequire_human_approval: true\n")
    assert read.task.needs_approval
    assert "outranks" in read.diagnostics.warnings()[0]


def test_a_goal_that_asks_for_approval_holds_the_run_whatever_plan_is_taken():
    assert read_job(ASKING[0], Path.cwd(), built_in(), RunRequest()).spec.approval


def test_a_trackers_ticket_waits_for_a_comment_that_was_left_out_and_for_read_only():
    long = Ticket("key", "SHOP-1", "Title", "Body", [("a", "x" * MAX_CHARS), ("b", "require_human_approval: true")])
    assert "require_human_approval" not in long.description()
    assert long.needs_approval()
    paragraph = node("paragraph", {"type": "text", "text": "read_only: true"})
    from_jira = as_markdown(document(node("rule"), paragraph, node("rule")))
    assert Ticket("key", "SHOP-1", "Title", from_jira).needs_approval()
    assert not Ticket("key", "SHOP-1", "Title", "Body").needs_approval()


def test_the_key_is_refused_as_a_field_of_any_request_and_honoured_in_metadata():
    task = {"title": "T", "description": ""}
    for form, body in [(NewTask, task), (NewSubtask, task), (Amendment, {}), (Batch, {"tasks": [task]})]:
        with pytest.raises(ValueError, match="Set approval_required"):
            form.model_validate({**body, "parent_task_id": "a", "require_human_approval": True})
    body = NewTask(**task, metadata={"require_human_approval": True})
    assert build_posted_task(body, "a", (), vouched=False)[0].task.needs_approval


def test_tickets_from_a_file_and_from_a_tracker_wait_and_their_unread_keys_are_named(project):
    project.configure()
    project.commit({"agent.sh": "touch $RANDOM$RANDOM\n"})
    project.write({".sdd/backlog/open/a.md": "<!-- a -->\n---\nrequire_human_approval: true\ntags: [x]\n---\n# A\n"})
    with GitHubIssues() as tracker:
        project.env |= tracker.env
        tracker.body = "<!-- a -->\r\n" + FRONT.replace("\n", "\r\n")
        assert "no effect: affected_paths, role" in project("from-ticket", tracker.ticket_url, code=0).err
    done = project("--headless", code=3)
    assert (list(done.statuses.values()), project.files()) == (["awaiting_approval"] * 2, set())
    assert done.err.count("no effect: tags (open/a.md:4)") == 1


def test_a_ticket_that_is_posted_as_a_description_waits_or_is_refused(project):
    api = Api(project)
    refused = api("POST", "/tasks", {"title": "T", "description": FRONT}, status=422)
    assert "affected_paths" in refused.json["detail"]
    posted = api("POST", "/tasks", {"title": "T", "description": f"{ASKING[0]}\n$ touch a"}, status=201).json
    api.until(posted["id"], "pending_approval")
    assert project.files() == set()
    api.stop()
