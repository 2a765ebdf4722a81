"""`bernstein session`, on a real pseudo-terminal, with a shell for its agent."""

import fcntl
import hashlib
import os
import select
import signal
import struct
import termios
from pathlib import Path

import pytest

from tests.support.project import gate, python

slow = pytest.mark.slow

# It runs each line that the person types. Its own output has capitals, so that no echo of a line is taken for it.
SHELL = """
trap 'echo INTERRUPTED' INT
cat ~/prompt.md; echo "ARGUMENTS: $*"; echo READY
while read -r line; do eval "$line"; echo FINISHED; done
"""
QUESTION = "iscard it?"
# It sends a conversation whose prompts are its arguments.
ASK = python("""
import json, os, sys, urllib.request
turns = [{"role": role, "content": text} for text in sys.argv[1:] for role in ("user", "assistant")][:-1]
body = json.dumps({"model": "claude-sonnet-4-6", "max_tokens": 9, "messages": turns}).encode()
headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "content-type": "application/json"}
urllib.request.urlopen(urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body, headers)).read()
""").replace("python3 -", 'python3 - "$@"')


@pytest.fixture
def project(project):
    project.provide("stty", "/usr/bin/stty")
    project.env["TERM"] = "xterm-256color"
    project.commit({"agent.sh": SHELL})
    project.configure(quality_gates=gate("! grep -s wrong work.txt"), task_timeout_s=1)
    return project


def opened(project, *args, command="session"):
    terminal = project.on_terminal(command, *args)
    terminal.until("READY")
    return terminal


def state_files(project, pattern):
    return [path for path in (project.base / "state").glob(f"**/{pattern}") if path.is_file()]


@slow
def test_passing_work_lands_with_yes_as_a_run_that_the_ci_gate_verifies(project):
    base = project.git("rev-parse", "HEAD")
    terminal = opened(project, "--yes", "--title", "Add the work", "--", "--fast", "{token}")
    assert "ARGUMENTS: --fast {token}" in terminal.screen

    assert terminal.finish("echo right > work.txt; exit\n") == 0

    assert "+right" in terminal.screen and "The work passed: tests." in terminal.screen
    assert (project.read("work.txt"), project.git("log", "-1", "--format=%s")) == ("right\n", "Add the work")
    (trust := project.base / "trust.json").write_text(project("keys", "export", code=0).out)
    project("lineage", "gate", "--require", "--public-key", trust, f"{base}..HEAD", code=0)
    project("replay", "latest", code=0)


def test_without_a_terminal_a_session_is_refused(project):
    assert "a session needs a terminal" in project("session", code=2).err


@slow
@pytest.mark.parametrize(
    ("flags", "refusal"),
    [
        (("--sandbox", "docker"), "the sandbox docker cannot give an agent a terminal"),
        (("--cli", "qwen"), 'agent "qwen": only its headless command is known'),
    ],
)
def test_what_cannot_be_interactive_is_refused_by_name(project, flags, refusal):
    terminal = project.on_terminal("session", *flags)

    assert terminal.finish() == 2
    assert refusal in terminal.screen


@slow
@pytest.mark.parametrize("sandbox", ["bubblewrap", "worktree"])
def test_the_agent_has_a_terminal_of_its_own_with_the_users_size_colours_and_ctrl_c(project, sandbox):
    terminal = opened(project, "--sandbox", sandbox)
    users = terminal._descriptor
    fcntl.ioctl(users, termios.TIOCSWINSZ, struct.pack("4H", 33, 111, 0, 0))
    terminal.process.send_signal(signal.SIGWINCH)

    terminal.answer("until [ \"$(stty size)\" = '33 111' ]; do :; done; echo $TERM > /dev/tty\n", "xterm-256color")
    terminal.answer("printf '\\033[31m%s\\033]52;c;?\\a\\033[21t\\n' $((6 * 7))\n", "FINISHED")
    terminal.until("\x1b[31m42\r\n")
    terminal.answer("sh -c 'echo $((7 * 7)); exec sleep 600'\n", "49")
    terminal.answer("\x03", "INTERRUPTED")
    # The time limit of one second is for headless agents.
    terminal.answer("sleep 1.3; echo $((8 * 8))\n", "64")
    assert not termios.tcgetattr(users)[3] & termios.ICANON
    terminal.answer("exit\n", "Verify:")

    assert termios.tcgetattr(users)[3] & termios.ICANON
    assert (terminal.finish(), project.files()) == (0, set())


@slow
def test_the_person_goes_back_with_the_failure_and_again_with_passing_work_and_then_lands(project):
    terminal = opened(project)

    terminal.answer("echo wrong > work.txt; touch first; exit\n", QUESTION)
    assert "The work cannot land, because the check tests" in terminal.screen and "[l]and" not in terminal.screen
    terminal.answer("l\n", QUESTION)
    terminal.answer("b\n", "READY")
    assert "Its changes are here, uncommitted. It failed because the check tests" in terminal.screen
    terminal.answer("echo right > work.txt; exit\n", QUESTION)
    terminal.answer("back\n", "READY")
    assert "failed" not in terminal.screen
    terminal.answer("touch third; exit\n", QUESTION)
    assert project.files() == set()

    assert terminal.finish("l\n") == 0
    assert project.files() == {"first", "third", "work.txt"}
    project.verify()
    project("replay", "latest", code=0)
    project.by_both_verifiers()


@slow
def test_kept_work_lands_only_when_the_person_says_so_and_discarded_work_never(project):
    terminal = opened(project)
    terminal.answer("echo right > work.txt; exit\n", QUESTION)
    assert terminal.finish("k\n") == 3
    assert "bernstein resume" in terminal.screen
    project("resume", "--headless", code=3)

    terminal = project.on_terminal("resume")
    terminal.until(QUESTION)
    assert "+right" in terminal.screen
    assert terminal.finish("d\n") == 0

    assert (project.files(), project.json("status")["tasks"][0]["status"]) == (set(), "cancelled")
    project.verify()


@slow
def test_yes_keeps_failing_work_and_lands_none(project):
    terminal = opened(project, "--yes")

    assert terminal.finish("echo wrong > work.txt; exit\n") == 1
    assert project.files() == set()
    assert "+wrong" in project("diff", "session", code=0).out


@slow
@pytest.mark.parametrize("ending", ["closed", "killed"])
def test_files_and_conversation_outlive_the_terminal_and_the_engine_and_hold_no_token(project, model, ending):
    project.use(model)
    project.configure(provider="anthropic")
    terminal = opened(project)
    said = "echo we spoke of zebras $ANTHROPIC_API_KEY > ~/conversation/log; ln -s /etc/passwd ~/conversation/link"
    terminal.answer(f"echo right > work.txt; mkdir ~/conversation; {said}\n", "FINISHED")
    Path(project("session", "--path", code=0).out.strip(), "by-editor").write_text("typed\n")
    if ending == "closed":
        terminal.hang_up()
    else:
        terminal.process.kill()
        terminal.process.wait()

    terminal = opened(project, command="resume")
    assert [path.read_text() for path in state_files(project, "runs/*/conversation/*/*")] == [
        "we spoke of zebras [session token]\n"
    ]
    terminal.answer("cat ~/conversation/*; exit\n", QUESTION)
    assert "we spoke of zebras [session token]" in terminal.screen
    assert terminal.finish("l\n") == 0

    assert project.files() == {"by-editor", "work.txt"}
    assert not any(b"zebras" in path.read_bytes() for path in state_files(project, "*"))
    project.verify()


@slow
def test_clean_removes_a_kept_conversation_and_leaves_the_work(project):
    terminal = opened(project, "--yes")
    terminal.finish("echo wrong > work.txt; mkdir ~/conversation; echo zebras > ~/conversation/log; exit\n")
    assert state_files(project, "conversation/log")

    project("clean", code=0)

    assert not state_files(project, "conversation/log")
    assert "+wrong" in project("diff", "session", code=0).out


@slow
def test_files_that_cannot_be_collected_are_not_thrown_away(project):
    terminal = opened(project, "--yes")

    terminal.finish("echo right > work.txt; python3 -c \"open('large', 'w').truncate(2**30)\"; exit\n")

    assert "Those files are in" in terminal.screen
    assert state_files(project, "uncollected/*/1/work.txt")


@slow
def test_files_that_cannot_be_collected_after_a_closed_terminal_are_named_and_outlive_the_session(project):
    project.configure(hide=["*.pem"])
    terminal = opened(project)
    terminal.answer("echo right > work.txt; touch test.pem\n", "FINISHED")
    terminal.hang_up()

    terminal = project.on_terminal("resume")
    terminal.until(QUESTION)
    terminal.finish("d\n")
    project("clean", code=0)

    assert "test.pem" in terminal.screen
    assert "in no commit" in terminal.screen
    assert [path.read_text() for path in state_files(project, "uncollected/*/1/work.txt")] == ["right\n"]


@slow
def test_an_approval_is_needed_as_in_any_run(project):
    terminal = opened(project, "--yes", "--approval", "review")
    assert terminal.finish("echo right > work.txt; exit\n") == 3
    assert project.files() == set()

    project("approve", "session", code=0)
    project("resume", "--headless", code=0)

    assert project.files() == {"work.txt"}


@slow
@pytest.mark.parametrize("committed_meanwhile", [False, True])
def test_edits_that_a_session_starts_from_are_a_commit_of_the_persons(project, committed_meanwhile):
    project.git("config", "user.name", "Pat")
    project.git("config", "user.email", "pat@example.invalid")
    project.write({"README": "hello\nby Pat\n", ".env": "untracked\n"})
    terminal = opened(project, "--yes", "--with-edits")
    if committed_meanwhile:
        project.git("commit", "-qam", "Mine")

    assert terminal.finish("cp README work.txt; [ -e .env ] && touch saw-untracked; exit 0\n") == 0, terminal.screen

    assert (project.read("work.txt"), project.files()) == ("hello\nby Pat\n", {"work.txt"})
    assert project.git("status", "--porcelain", "--untracked-files=no") == ""
    assert [row["path"] for row in project.json("lineage", "show", "latest")] == ["work.txt"]
    assert "mine" not in project.git("log", "--format=%an", "--", "README").split()
    project.verify()


@slow
def test_each_prompt_is_recorded_once_by_digest_and_can_be_erased(project, model):
    project.use(model)
    project.commit({"ask.sh": ASK})
    project.configure(provider="anthropic")
    terminal = opened(project, "--yes")

    for conversation in ("zebras", "zebras", "zebras more", "zebras more more"):
        terminal.answer(f"sh ask.sh {conversation}\n", "FINISHED")
    assert terminal.finish("touch work.txt; exit\n") == 0

    digests = [hashlib.sha256(text).hexdigest() for text in (b"zebras", b"more", b"more")]
    assert [record["details"]["prompt"] for record in project.records("session.prompted")] == digests
    project("audit", "erase", "--task", "session", "--reason", "asked", code=0)
    files = [*state_files(project, "*"), *filter(Path.is_file, project.audit.rglob("*"))]
    assert not any(b"zebras" in path.read_bytes() for path in files)
    project.verify()


@slow
def test_the_agent_holds_nothing_of_the_users_terminal_and_leaves_no_answer_for_their_shell(project):
    terminal = opened(project, "--yes")
    device = os.stat(f"/proc/{terminal.process.pid}/fd/0")
    held = "import glob, os; print([(s.st_dev, s.st_ino) for s in map(os.stat, filter(os.path.exists, {}))])"
    paths = "glob.glob('/proc/*/fd/*') + glob.glob('/dev/pts/*')"

    terminal.answer(f'python3 -c "{held.format(paths)}"\n', "FINISHED")
    assert "[(" in terminal.screen and str((device.st_dev, device.st_ino)) not in terminal.screen

    with open(f"/proc/{terminal.process.pid}/fd/0", "rb", opener=without_taking_control) as shells_input:
        terminal.answer("stty -echo; printf '\\033[6n'; echo $((6 * 7)); read -r -n 1; exit 0\n", "42")
        terminal.answer("\x1b[1;1R\n", "Verify:")
        assert terminal.process.wait() == 0
        assert not select.select([shells_input], [], [], 0)[0]


def without_taking_control(path, flags):
    return os.open(path, flags | os.O_NOCTTY)


@slow
def test_the_population_report_counts_a_sessions_commit_as_an_agents(project):
    assert opened(project, "--yes").finish("touch work.txt; exit\n") == 0

    report = project.json("compliance", "report", "--since", "2000-01-01", "--branch", "main")

    origins = {row["commit"]: row["origin"] for row in report["population"]}
    assert origins[project.git("rev-parse", "HEAD")] == "agent"


@slow
def test_a_session_has_the_projects_services_and_learns_nothing_of_hidden_files_from_a_failure(project):
    project.commit({"hidden.txt": "zebras\n"})
    services = {"clock": {"command": "touch /tmp/up; sleep 600", "ready": "[ -e /tmp/up ]"}}
    project.configure(services=services, hide=["hidden.txt"], quality_gates=gate("cat hidden.txt; [ ! -e work.txt ]"))
    terminal = opened(project)

    terminal.answer("ls /tmp/u* hidden.txt; touch work.txt; exit 0\n", QUESTION)
    assert "/tmp/up" in terminal.screen and "No such file" in terminal.screen and "| zebras" in terminal.screen
    terminal.answer("b\n", "READY")

    assert "Why the last attempt failed" in terminal.screen and "zebras" not in terminal.screen
    terminal.answer("exit 0\n", QUESTION)
    assert terminal.finish("\x04") == 1


@slow
def test_a_spent_budget_ends_the_agent_and_keeps_its_work(project, model):
    project.use(model)
    project.commit({"ask.sh": ASK})
    project.configure(provider="anthropic")
    terminal = opened(project, "--budget", "0.001")

    terminal.answer("touch work.txt; while sh ask.sh zebras; do :; done\n", "--budget MORE")
    assert terminal.finish() == 1

    terminal = opened(project, "--budget", "5", command="resume")
    terminal.answer("exit 0\n", QUESTION)
    assert (terminal.finish("l\n"), project.files()) == (0, {"ask.sh", "work.txt"})
