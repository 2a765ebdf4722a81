import json
import signal
import subprocess

import pytest

from tests.support.project import gate, step

TICKET = """---
id: API-7
title: "Naïve: add it"
role: QA
priority: P1
scope: Small
complexity: enormous
affected_paths: [src/]
tags: [x]
janitor_signals:
  - {type: path_exists, value: a}
---

The body.
$ touch a
"""


def tickets(project, **texts):
    project.write({f".sdd/backlog/open/{name}.md": text for name, text in texts.items()})


def where(project):
    return {row["id"]: row["status"] for row in project.json("backlog", "list")}


@pytest.mark.slow
def test_a_bare_command_works_through_the_tickets_and_takes_up_new_ones(project):
    latch = project.latch("first")
    project.configure(goal="Not this")
    tickets(
        project,
        first=f"# First\n$ {latch.wait}; touch first",
        second="---\ndepends_on: [First]\n---\n# Second\n$ cp first second",
        bad="# Bad\n$ exit 1",
        orphan="---\ntitle: Orphan\ndepends_on: nothing\n---\n",
        untitled="Only words.",
    )
    running = project.start(*latch.flags)
    latch.reached()
    assert project("backlog", "add", "Come late!", "-d", "$ touch late", code=0).out == "come-late\n"
    running.until("task.landed", "come-late")
    tickets(project, last="# Last\n$ touch last")
    latch.release()
    done = running.finish()
    assert (done.code, project.files()) == (1, {"first", "second", "late", "last"})
    assert where(project) == {"bad": "failed", "orphan": "open", "untitled": "open"} | dict.fromkeys(
        ("first", "second", "come-late", "last"), "done"
    )
    assert all(
        text in str(done.summary["notes"]) for text in ("open/untitled.md:1: it has no title", 'depends on "nothing"')
    )
    project.verify()
    project("replay", code=0)

    project("backlog", "release", "bad", code=0)
    tickets(project, bad="---\ndepends_on: second\n---\n# Bad\n$ touch mended")
    assert project("--headless", code=0).statuses == {"bad": "done"}


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: ("\n" + text.replace("---\n", "---  \n")).rstrip().encode("cp1252"),
    ],
)
def test_however_a_ticket_was_saved_it_is_the_same_task(project, saved):
    project.configure()
    tickets(project, a=TICKET)
    clean = project.json("--dry-run")["tasks"]
    assert [(task["id"], task["title"], task["role"], task["files"]) for task in clean] == [
        ("API-7", "Naïve: add it", "qa", ["src"])
    ]
    (project.root / ".sdd/backlog/open/a.md").write_bytes(saved(TICKET))
    assert project.json("--dry-run")["tasks"] == clean


@pytest.mark.slow
def test_plain_markdown_tickets_start_by_priority_and_each_asks_for_what_it_needs(project):
    project.commit({"NOTES": "a note"})
    project.configure(max_agents=1)
    tickets(
        project,
        a="# A\n**Priority:** 3\n$ touch a",
        b="# B\n\n**role**: docs\n**Priority:** 1 (urgent)\n$ touch b",
        c="---\ncontext_files: NOTES\nrequire_human_approval: yes\n---\n# C\n$ touch c",
    )
    assert project("--headless", code=3).statuses == {"b": "done", "c": "awaiting_approval", "a": "done"}
    assert ("Your role: docs" in project.output("b", "prompt"), "a note" in project.output("c", "prompt")) == (
        True,
        True,
    )
    project("approve", "c", code=0)
    project("--headless", code=0)
    assert set(where(project).values()) == {"done"}
    project("audit", "export", "latest", "-o", project.base / "bundle", code=0)
    assert project.by_both_verifiers(project.base / "bundle") == project.by_both_verifiers() == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before:add_tasks", "after:add_tasks", "after:land", "before:effect.finished"])
def test_no_ticket_is_lost_or_done_twice_when_the_engine_is_killed(project, moment):
    project.configure()
    tickets(project, a="# A\n$ echo x >> a", b="# B\n$ echo x >> b")
    assert project.crash(moment).code == -9
    project("--headless", code=0)
    assert (project.read("a"), project.read("b"), where(project)) == ("x\n", "x\n", {"a": "done", "b": "done"})
    project.verify()


@pytest.mark.slow
def test_fresh_gives_an_unfinished_run_up_and_begins_its_tickets_again(project):
    project.configure()
    tickets(project, a="# A\n$ touch a")
    first = project("--headless", "--approval", "review", code=3).summary["run_id"]
    assert "--fresh" in project("backlog", "release", "a", code=2).err
    assert project("--headless", "--fresh", code=0).statuses == {"a": "done"}
    assert all(
        "given up" in project(*command, code=2).err for command in (("resume", first), ("approve", "a", "--run", first))
    )
    project.verify()
    assert "nothing to do" in project(code=2).err


@pytest.mark.slow
def test_going_on_with_a_run_names_the_flags_that_it_ignores(project):
    tickets(project, a="# A\n$ touch a")
    project.configure(approval="review")
    assert "ignored" not in project("--max-agents=2", code=3).err
    said = project("--cli=mine", "--model=other", "--image=other", "--max-agents=3", "--budget=1", code=3).err
    assert "ignored, since the run has begun: --cli, --model, --image, --max-agents\n" in said
    assert "began with another agent" in project("--cli=codex", code=2).err


def test_no_ticket_is_added_outside_a_repository(project):
    outside = project.base / "shared"
    assert "not in a git repository" in project("backlog", "add", "Lost", cwd=outside, code=2).err
    assert list(outside.iterdir()) == []


def test_a_ticket_cannot_show_agents_a_file_outside_the_project(project):
    project.configure()
    (project.base / "home/diary").write_text("# Private")
    tickets(project, a="---\ncontext_files: [../home/diary]\n---\n# A")
    (project.root / ".sdd/backlog/open/b.md").symlink_to(project.base / "home/diary")
    said = project("--headless", code=2).err
    assert ("not inside the repository" in said, "not a plain file" in said) == (True, True)


@pytest.mark.slow
def test_of_twenty_processes_that_claim_at_once_exactly_one_gets_each_row(project):
    project.write({".sdd/runtime/task-backlog.json": json.dumps([{"id": f"r{n}", "mine": n} for n in range(8)])})
    tickets(project, **{f"t{n}": "# Ticket" for n in range(4)})
    claims = [
        project.popen("backlog", "claim", "--agent-id", f"w{n}", stdout=subprocess.PIPE, text=True) for n in range(20)
    ]
    got = {claim.communicate()[0].strip(): claim.args[-1] for claim in claims}
    assert {claim.returncode for claim in claims} == {0}
    rows = json.loads(project.read(".sdd/runtime/task-backlog.json"))
    assert (len(rows), len(project.decisions("claim_ticket")), rows[3]["mine"]) == (12, 12, 3)
    assert {row["id"]: row["claimer"] for row in rows} == {name: who for name, who in got.items() if name}
    assert "nothing to do" in project(code=2).err


def test_a_claim_heeds_role_capabilities_dependencies_and_attempts(project):
    rows = [
        {"id": "taken", "claimer": "someone"},
        {"id": "worn", "attempts": 2, "max_attempts": 2},
        {"id": "gpu", "capabilities": ["gpu"]},
        {"id": "later", "depends_on": ["taken"], "role": "qa"},
    ]
    (project.root / "rows.json").write_text(json.dumps(rows), encoding="utf-16")

    def claim(*flags):
        return (project.json("backlog", "claim", "--backlog", "rows.json", *flags) or {}).get("id")

    assert [
        claim(),
        claim("--done", "taken", "--role", "docs"),
        claim("--done", "taken"),
        claim("--capability", "gpu"),
    ] == [None, None, "later", "gpu"]
    project.write({"rows.json": '[{"id": "a"}, {"id": "a"}]'})
    assert "an `id` of its own" in project("backlog", "claim", "--backlog", "rows.json", code=2).err


def test_a_plan_over_several_repositories_parses_and_is_refused_before_any_spend(project):
    project.plan(step("a", "touch a", repo="../other"), repos=[{"path": "../other"}])
    project("run", "plan.yaml", "--dry-run", code=0)
    assert ("one repository" in project.run(code=2).err, project.audit.exists()) == (True, False)


@pytest.mark.slow
def test_tickets_that_all_change_one_file_take_turns_and_all_land(project):
    project.commit({"CHANGELOG": ""})
    project.configure(max_agents=8)
    tickets(project, **{f"t{n}": f"# T{n}\n$ echo {n} >> CHANGELOG" for n in range(8)})
    done = project("--headless", code=0)
    assert sorted(project.read("CHANGELOG").split()) == [str(n) for n in range(8)]
    assert max(task["attempts"] for task in done.tasks.values()) <= 3
    project("replay", code=0)


def test_a_ticket_is_done_only_when_its_work_is_on_the_users_branch(project):
    project.configure(quality_gates=gate("false"))
    tickets(project, a="# A\n$ touch a", bad="# Bad\n$ exit 1", later="# Later\n**Depends on:** `bad`", README="# Help")
    project("--headless", code=1)
    assert where(project) == {"a": "unmerged", "bad": "failed", "later": "open"}


@pytest.mark.real_start
def test_a_drained_run_with_tickets_left_pauses(project):
    latch = project.latch("a")
    project.configure()
    tickets(project, a=f"# A\n$ {latch.wait}; touch a")
    running = project.start(*latch.flags)
    latch.reached()
    running.process.send_signal(signal.SIGINT)
    running.until("run.draining")
    tickets(project, b="# B\n$ touch b")
    latch.release()
    assert running.finish().summary["status"] == "paused"
    assert project("--headless", code=0).statuses == {"a": "done", "b": "done"}


def test_tickets_that_came_with_a_clone_or_are_unfit_stay_open_and_the_others_run(project):
    project.configure()
    project.write({".env": "private"})
    (project.root / "loop").symlink_to("loop")
    project.commit({".sdd/backlog/open/cloned.md": "---\ncontext_files: .env\n---\n# Cloned"})
    unfit = {
        name: f"---\ncontext_files: {path}\n---\n# Unfit" for name, path in (("long", "x" * 300), ("loop", "loop"))
    }
    tickets(project, a="# A\n$ touch a", secret="# Use AKIA" + "Q3EGRTYUVWXZ52MB", **unfit)
    project.write({".sdd/backlog/issues/a.md": "---\nid: twin\n---\n# Twin"})
    done = project("--headless", code=0)
    assert (done.statuses, sum("left open" in note for note in done.summary["notes"])) == ({"a": "done"}, 5)


@pytest.mark.slow
def test_a_task_that_keeps_conflicting_holds_up_only_work_on_the_same_file(project):
    latch = project.latch("a")
    project.commit({"busy": ""})
    project.configure()
    tickets(project, a=f"# A\n$ {latch.wait}; echo a >> busy")
    running = project.start(*latch.flags)
    for name in ("one", "two"):
        latch.reached()
        tickets(project, **{name: f"# Rival\n$ echo {name} >> busy"})
        running.until("task.landed", name)
        latch.release()
        running.until("attempt.started", "a")
    latch.reached()
    tickets(project, held="# Held\n$ echo held >> busy", other="---\npriority: 3\n---\n# Other\n$ touch other")
    running.until("task.landed", "other")
    latch.release()
    assert (running.finish().code, project.read("busy").split()) == (0, ["one", "two", "a", "held"])
