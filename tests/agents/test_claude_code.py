"""What Claude Code is given of a repository's settings, and when its work counts as finished."""

import json

import pytest

from bernstein.agents.catalog import built_in
from bernstein.agents.customization.apply import customize
from bernstein.agents.customization.host_files import HostFiles
from bernstein.agents.launch import Launch
from bernstein.agents.readers import AgentReport, read_line
from bernstein.errors import BernsteinError
from bernstein.evidence.records.claude_rules import unreadable_patterns
from bernstein.evidence.records.paths import covers
from tests.support.project import step

SETTINGS = ".claude/settings.json"
RULES = {"permissions": {"deny": ["Read(.env)"], "ask": ["Bash(git push:*)"], "allow": ["Edit"]}}
ARGUMENTS = ("--disallowedTools=Read(.env)", "--disallowedTools=Bash(git push:*)")

RESULT = {"type": "result", "is_error": False, "result": "Done."}
TURN = {"type": "system", "subtype": "init"}
RUNNING = {"type": "system", "subtype": "background_tasks_changed", "tasks": [{"task_id": "t", "description": "make"}]}
NONE_RUNNING = RUNNING | {"tasks": []}


def ended(status):
    return {"type": "system", "subtype": "task_notification", "task_id": "t", "status": status}


def prepared(tree, text=None):
    """The further arguments, and what is set aside."""
    if text is not None:
        (tree / ".claude").mkdir()
        (tree / SETTINGS).write_text(text)
    places = {"tree": tree, "project_folder": "", "tree_path": "/repo", "home": "/home"}
    launch, set_aside = customize(
        Launch((), {}, b"", {}),
        built_in()["claude"],
        HostFiles(),
        **places,
        is_trusted=False,
        proxy_env={},
        without_keys=bytes,
    )
    return launch.argv, tuple(set_aside)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, ((), ())),
        (json.dumps(RULES | {"hooks": {}}), (ARGUMENTS, ())),
        (json.dumps(RULES | {"env": {"A": "1"}}), (ARGUMENTS, (SETTINGS,))),
        (json.dumps(RULES | {"aKeyOfTomorrow": 1}), (ARGUMENTS, (SETTINGS,))),
        ("// ours\n" + json.dumps(RULES), (ARGUMENTS, (SETTINGS,))),
        ('{"permissions": {"disableBypassPermissionsMode": "disable", "deny": [1]}}', ((), (SETTINGS,))),
        ("[", ((), (SETTINGS,))),
    ],
)
def test_rules_are_passed_on_and_only_settings_that_are_known_to_be_harmless_stay(tmp_path, text, expected):
    assert prepared(tmp_path, text) == expected


def test_a_link_to_the_settings_is_followed_only_inside_the_tree(tmp_path):
    for name, target in (("inside", "config"), ("outside", "../inside/config")):
        (tmp_path / name / "config").mkdir(parents=True)
        (tmp_path / name / ".claude").symlink_to(target)
    (tmp_path / "inside/config/settings.json").write_text(json.dumps(RULES | {"env": {"A": "1"}}))

    assert prepared(tmp_path / "inside") == (ARGUMENTS, ("config/settings.json",))
    assert prepared(tmp_path / "outside") == ((), (SETTINGS,))


@pytest.mark.parametrize(
    "rule",
    ["Read", "Read(./a/b.txt)", "Read(/a/b.txt)", "Read(*.txt)", "Read(a/**)", "Read(//repo/a/*)", "Read(//**/b.*)"],
)
def test_each_spelling_of_a_path_keeps_the_file_out_of_prompts(rule):
    [pattern] = unreadable_patterns(json.dumps({"permissions": {"deny": [rule, "Edit(c.py)"]}}), "/repo")

    assert covers(pattern, "a/b.txt")
    assert rule == "Read" or not covers(pattern, "c.py")


def test_a_prompt_quotes_no_file_that_the_repository_forbids_reading(project):
    rules = json.dumps({"permissions": {"deny": ["Read(./private/)"]}})
    project.commit({SETTINGS: rules, "private/a/pay.py": "salary = 'theirs'\n", "open.py": "salary = 'public'\n"})

    project.run({**step("a", "touch made"), "title": "Salary"})

    prompt = project.output("a", "prompt")
    assert "'public'" in prompt and "theirs" not in prompt


def test_rules_that_cannot_be_passed_on_are_not_dropped(tmp_path):
    with pytest.raises(BernsteinError, match="permission rules"):
        prepared(tmp_path, json.dumps({"permissions": {"deny": ["Read(a\0)"]}}))


@pytest.mark.parametrize(
    ("events", "finished", "outstanding"),
    [
        ([RUNNING, RESULT], False, ["make"]),
        ([RUNNING, RESULT, ended("stopped"), NONE_RUNNING], False, ["make"]),
        ([RUNNING, RESULT, ended("completed"), NONE_RUNNING, TURN], False, []),
        ([RUNNING, RESULT, ended("failed"), NONE_RUNNING, TURN, RESULT], True, []),
        ([RUNNING, ended("stopped"), NONE_RUNNING, RESULT], True, []),
        ([RUNNING, ended("completed"), NONE_RUNNING, RESULT, TURN], False, []),
        ([RUNNING, RESULT | {"is_error": True}], True, ["make"]),
    ],
)
def test_a_result_is_not_final_while_work_goes_on_in_the_background(events, finished, outstanding):
    report = AgentReport()
    for event in events:
        read_line("claude", json.dumps(event).encode(), report)

    assert (report.finished, list(report.unfinished_jobs.values())) == (finished, outstanding)


def test_an_agent_that_exits_before_its_work_in_the_background_has_ended_lands_nothing(project):
    project.configure(agents={"mine": {"command": ["bash", "agent.sh"], "reader": "claude"}})
    said = [f"echo '{json.dumps(event)}'" for event in (RUNNING, RESULT)]

    done = project.run(step("a", "touch half", *said), code=1)

    assert "in the background had finished: make" in done.tasks["a"]["reason"]
    assert project.files() == set()
