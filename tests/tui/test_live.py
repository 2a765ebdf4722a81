import asyncio
import re

import pytest

from tests.support.metered import DENIED, calls, metered
from tests.support.people import People
from tests.support.project import gate, python, step
from tests.support.watching import watching

pytestmark = pytest.mark.anyio
MARKUP = "[bold]x[/nope] [@click=app.quit]y"
STEERING = r"printf '\033]0;title\007\033[2J\342\200\256\342\200\213\343\205\244 [/red]\n'"
SPELLED = "{}]0;title{}{}[2J{}{}{} [/red]".format(
    *(f"\u2039U+{ord(c):04X}\u203a" for c in "\33\7\33\u202e\u200b\u3164")
)
CALL = """echo '{"type": "tool_use", "tool_name": "read_file", "parameters": {"file_path": "a.py"}}'"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


def verdicts(project, kind):
    actions = [one["action"] for one in project.decisions(kind)]
    return [(one["task"], one["by"], one["via"], one["patch_sha256"], one["reason"]) for one in actions]


def test_without_a_terminal_it_points_to_status(project):
    assert "bernstein status" in project("live", code=2).err
    terminal = project.on_terminal("live", "no-such-run")
    assert (terminal.finish(), "no run here" in terminal.screen) == (2, True)


async def test_it_waits_for_a_run_shows_it_as_it_goes_and_asks_before_it_stops(project, model):
    latch = project.latch("latch")
    flags = (*metered(project, model, max_agents=1), *latch.flags, "--budget=0.01")
    busy = step("busy", calls("local"), DENIED, "for i in {1..80}; do echo line $i; done", STEERING, CALL, latch.wait)
    project.plan(busy | {"title": MARKUP}, step("later", "echo > b"))
    async with watching(project, (80, 24)) as watcher:
        await watcher.sees("Waiting for a run")
        await watcher.press("a", "r", "d", "s", "down", "2", "1")
        running = project.start("run", "plan.yaml", *flags)
        await asyncio.to_thread(latch.reached)
        await watcher.sees("RUNNING", MARKUP, SPELLED, "→ read_file a.py", "line 80", "of $0.01", "38%", "1 pending")
        await watcher.press("4")
        await watcher.sees("a connection to 127.0.0.1:9", without=["line 80"])
        await watcher.pilot.resize_terminal(140, 40)
        await watcher.sees("a connection to 127.0.0.1:9", "line 80", "Agents (1)", "mine · local")

        await watcher.press("s")
        await watcher.sees("Stop run")
        await watcher.press("escape", "1", "slash", *"later")
        await watcher.sees("Tasks (1 of 2)", "RUNNING", without=["Stop run", "line 80"])
        assert project.records("run.draining") == []
        await watcher.press("escape", "s")
        await watcher.sees("Stop run")
        await watcher.press("y")
        await watcher.sees("DRAINING")
        await watcher.press("s")
        await watcher.sees("Stop run")
        await watcher.press("f")
        await watcher.sees("PAUSED", "bernstein resume", "No agent is at work")
        assert running.finish().summary["status"] == "paused"
        assert [record["details"]["by"] for record in project.records("run.draining")] == ["live:ann"]

        (project.audit / "checkpoint").write_text("damaged\n")
        await watcher.sees("This view is out of date: checkpoint")
    latch.abandon()


async def test_a_verdict_names_the_patch_that_was_shown(project):
    project.configure(quality_gates=gate("test ! -e bad || { echo it is bad; exit 1; }"))
    huge = python("open('huge', 'w').write(('x' * 99 + '\\n') * 11000)")
    wide = python("open('wide', 'w').write(' ' * 500 + '\\U0001f3fb' * 120 + 'hidden\\n')")
    steps = (step("good", f"{STEERING} > good", wide), step("huge", huge), step("bad", "echo > bad"))
    paused = project.run(*steps, flags=("--approval", "review"), code=1)
    good, huge = (paused.tasks[name]["patch_sha256"] for name in ("good", "huge"))
    async with watching(project, run=paused.summary["run_id"]) as watcher:
        await watcher.sees("PAUSED", "Merge queue (2)", "cost unknown", "mine · attempt 1")
        await watcher.press("end")
        await watcher.sees("check tests: failed", "it is bad", without=["a Approve"])
        await watcher.press("d")
        await watcher.sees("+++ b/bad", without=["Approve"])
        await watcher.press("y", "escape", "up", "a")
        await watcher.sees(f"Patch {huge[:12]}", "too large to show whole", "Reject", without=["Approve"])
        await watcher.press("y", "r")
        await watcher.sees("Reject huge?")
        await watcher.press(*"big", "enter")
        await watcher.sees("is rejected", "Merge queue (1)")
        await watcher.press("home", "a")
        screen = await watcher.sees(f"Patch {good[:12]}", f"+{SPELLED}", "hidden", without=["too large"])
        # A skin tone by itself takes two cells of a terminal, and none of Rich's.
        assert max(row.count("\U0001f3fb") for row in screen.split("\n")) < 140 // 2
        assert verdicts(project, "approve") == []
        await watcher.press("y")
        await watcher.sees("is approved")

        resumed = project.start("resume")
        await watcher.sees("FAILED", "1 done", "2 failed", "1 commit landed on main")
    assert (resumed.finish().code, project.files()) == (1, {"good", "wide"})
    assert verdicts(project, "approve") == [("good", "ann", "live", good, "")]
    assert verdicts(project, "reject") == [("huge", "ann", "live", huge, "big")]


@pytest.mark.slow
def test_a_signed_approval_asks_for_the_passphrase_on_a_real_terminal(project):
    people = People(project, "ann")
    people.make("bob", passphrase="open sesame")
    people.add(people.line("bob"))
    flags = ("--approval", "review", *people.flags, *people.key("ann"))
    project.run(step("a", STEERING, "echo > a"), flags=flags, code=3)
    project.env |= {"TERM": "xterm-256color", "COLUMNS": "140", "LINES": "40"}
    # In a session of its own, so that ssh-keygen asks on this terminal and not on the developer's.
    project.command = [str(project.bin / "setsid"), "--ctty", "--wait", *project.command]
    terminal = project.on_terminal("live", "latest", *people.key("bob"))
    terminal.until(SPELLED[:17])
    assert not re.search("\x1b]0;title|\u202e", terminal.screen)

    for passphrase, answer in (("wrong", "ssh-add"), ("open sesame", "approved")):
        for typed, awaited in (("a", "Approve this patch"), ("y", "Enter passphrase"), (f"{passphrase}\n", answer)):
            terminal.answer(typed, awaited)

    assert terminal.finish("q") == 0
    [approval] = [one["action"] for one in project.decisions("approve")]
    assert (approval["by"], approval["via"], approval["signature"]["names"]) == ("bob", "live", ["bob"])
