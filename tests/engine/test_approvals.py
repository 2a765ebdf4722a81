import pytest

from tests.support.project import gate, step

DELETE = step("delete", "rm test_old.py; echo mine >> notes")


@pytest.fixture(autouse=True)
def _a_test(project):
    project.commit({"test_old.py": "old test\n", "notes": "1\n2\n3\n4\n5\n"})
    project.configure(quality_gates=gate("[ ! -e clash ] || [ -e test_old.py ]"))


@pytest.mark.slow
def test_a_change_waits_while_others_land_and_its_approval_survives_a_clean_merge(project):
    done = project.run(
        DELETE, step("after", "touch after", depends_on="delete"), step("other", "sed -i 1d notes"), code=3
    )
    assert done.statuses == {"delete": "awaiting_approval", "after": "pending", "other": "done"}
    assert "bernstein approve delete" in str(done.summary["notes"])
    assert project("resume", "--headless", code=3).statuses == done.statuses
    shown = project.json("diff", "delete")
    assert ("-old test" in shown["patch"], shown["patch_sha256"]) == (True, done.tasks["delete"]["patch_sha256"])
    assert "not the one you named" in project("approve", "delete", "--patch", "0" * 12, code=2).err
    assert 'Did you mean "delete"?' in project("approve", "delte", code=2).err
    project("approve", "delete", "--patch", shown["patch_sha256"][:12], code=0)
    project("approve", "delete", code=2)
    done = project("resume", "--headless", code=0)
    assert (project.files(), project.read("notes")) == ({"notes", "after"}, "2\n3\n4\n5\nmine\n")
    assert (done.tasks["delete"]["attempts"], "approved by" in str(done.tasks["delete"]["flags"])) == (1, True)
    project.verify()
    project("replay", code=0)


def test_diff_names_each_character_that_cannot_be_seen(project):
    project.run(step("a", r"printf '# a\rb \\r \342\200\213\343\205\244\377 \303\251\r\n' > a"))
    shown = project("diff", "a", code=0).out.replace("\u2039", "<").replace("\u203a", ">")
    assert shown.endswith("+# a<U+000D>b \\r <U+200B><U+3164><U+FFFD> é<U+000D>\n")


def test_an_approval_skips_no_check_and_does_not_carry_over_to_another_patch(project):
    project.configure(quality_gates=gate("[ ! -e clash ] || [ -e test_old.py ]"), max_retries=1)
    project.run(step("delete", 'rm test_old.py; [ -z "$RETRY" ] || rm clash'), step("other", "touch clash"), code=3)
    project("approve", "delete", code=0)
    task = project("resume", "--headless", code=3).tasks["delete"]
    assert (task["status"], task["attempts"]) == ("awaiting_approval", 2)


@pytest.mark.slow
def test_a_rejected_change_fails_for_good_and_a_failure_outranks_a_wait(project):
    project.configure(max_retries=2)
    steps = [step(name, f"touch {name}") for name in "ab"]
    project.run(*steps, step("c", "touch c", depends_on="a"), flags=("--approval", "review"), code=3)
    project("reject", "a", "--reason", "not now", code=0)
    done = project("resume", "--headless", code=1)
    assert done.statuses == {"a": "failed", "b": "awaiting_approval", "c": "blocked"}
    assert (done.tasks["a"]["attempts"], done.tasks["a"]["reason"].endswith("rejected it: not now")) == (1, True)
    project("approve", "b", code=0)
    assert (project("resume", code=1).code, "b" in project.files()) == (1, True)
    project.verify()


def test_a_run_that_is_going_takes_an_approval_at_once(project):
    latch = project.latch("slow")
    project.plan(DELETE, step("slow", latch.wait, "touch slow", require_human_approval=False))
    running = project.start("run", "plan.yaml", *latch.flags)
    running.until("task.awaiting_approval")
    assert project.json("approve", "delete")["running"]
    latch.release()
    assert running.finish().statuses == {"delete": "done", "slow": "done"}
    project("replay", code=0)


@pytest.mark.slow
def test_on_a_terminal_the_run_waits_for_the_approval(project):
    project.plan(step("a", "touch a", require_human_approval=True))
    terminal = project.on_terminal("run", "plan.yaml")
    terminal.until("waits for an approval")
    project("approve", "a", code=0)
    assert (terminal.finish(), "a" in project.files()) == (0, True)
