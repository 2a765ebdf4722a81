"""Situations in which work could look done and not be."""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from bernstein.git.command import GitError
from bernstein.git.repository import Repository
from tests.support.cluster import until
from tests.support.project import gate, python, step

UNIT_TEST = "import unittest, app\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(app.X, 1)\n"


def test_nothing_lands_before_the_verdict_on_that_tree(project):
    latch = project.latch("check")
    project.configure(quality_gates=gate(f"[ ! -e a ] || {{ {latch.wait}; exit 1; }}"))
    project.plan(step("a", "touch a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    branch = f"bernstein/{running.until('run.started')['run_id']}"
    latch.reached()
    # The check may have begun early, before the task's turn.
    until(lambda: project.records("candidate.built"))
    assert project.json("status")["tasks"][0]["status"] == "checking"
    assert project.files(branch) == project.files() == set()
    latch.release()
    done = running.finish()
    assert (done.code, done.statuses) == (1, {"a": "failed"})
    assert project.files(branch) == project.files() == set()
    assert project.files(done.tasks["a"]["ref"]) == {"a"}
    project.verify()


def test_two_tasks_that_fail_together_do_not_both_land_as_they_are(project):
    project.configure(max_retries=1, quality_gates=gate("if [ -e a ] && [ -e b ]; then echo a and b clash; exit 1; fi"))
    done = project.run(step("a", "touch a"), step("b", 'if [ "$RETRY" ]; then cp a beside-a; else touch b; fi'))
    assert project.files() == {"a", "beside-a"}
    assert [task["attempts"] for task in done.tasks.values()] == [1, 2]
    assert "\na and b clash\n" in project.output("b", "prompt")
    project.verify()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("no-such-program", "its program was not found"),
        ("no-such-program | cat", "its program was not found"),
        ("python3 -m no_such_runner", "its program was not found"),
        ("python3 -m unittest -q", "it collected no tests"),
    ],
)
@pytest.mark.parametrize("where", ["gate", "signal"])
def test_a_check_that_cannot_run_verifies_nothing(project, command, cause, where):
    if where == "gate" and "no tests" not in cause:
        project.configure(quality_gates=gate(command))
        assert "cannot start in the sandbox" in project.run(step("a", "touch a"), code=2).err
        command = f"[ ! -e a ] || {command}"
    project.configure(quality_gates=gate(command) if where == "gate" else {})
    signals = [{"type": "test_passes", "value": command}] * (where == "signal")
    done = project.run(step("a", "touch a", completion_signals=signals), code=1)
    assert done.statuses == {"a": "failed"}
    assert f"is not verified: {cause}" in done.tasks["a"]["reason"]
    assert project.files() == set()


def test_an_agent_that_changes_nothing_fails_unless_that_is_right(project):
    done = project.run(
        step("idle", "echo All done!"),
        step("reader", "cat README", read_only=True),
        step("met", "true", completion_signals=[{"type": "path_exists", "value": "README"}]),
        step("unmet", "true", completion_signals=[{"type": "path_exists", "value": "new"}]),
        step("writer", "touch a", read_only=True),
        code=1,
    )
    expected = {"idle": "failed", "reader": "no_changes", "met": "no_changes", "unmet": "failed", "writer": "failed"}
    assert done.statuses == expected
    assert done.tasks["idle"]["reason"] == "the agent changed nothing"
    assert project.files() == set()
    project.verify()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "line"),
    [
        ("claude", '{"subtype":"success","is_error":true,"result":"API Error: 529 overloaded","type":"result"}'),
        ("codex", '{"type":"turn.failed","error":{"message":"API Error: 529 overloaded"}}'),
        ("aider", "litellm.InternalServerError: API Error: 529 overloaded"),
    ],
)
def test_exit_zero_with_an_api_error_in_the_output_fails(project, model, agent, line):
    project.use(model)
    project.program(agent, f"#!/bin/sh\ntouch half-done\necho '{line}'\n")
    done = project.run(*[step("a", "", cli=agent)] * (agent != "aider"), step("wrapped", agent), code=1)
    assert all("API Error: 529 overloaded" in task["reason"] for task in done.tasks.values())
    assert project.files() == set()


def test_the_files_are_the_work_whatever_the_agent_does_with_git(project):
    project.run(
        step("loose", "echo 1 > loose"),
        step("detached", "git checkout -q --detach && echo 2 > detached && git add -A && git commit -qm x || exit 1"),
        step("no-git", "rm -rf .git; echo 3 > no-git"),
        step("nested", "git init -q sub && echo 4 > sub/file && mkfifo sub/.gitignore"),
    )
    assert project.files() == {"loose", "detached", "no-git", "sub/file"}
    assert project.git("log", "-4", "--format=%an").split() == ["mine"] * 4
    project.verify()


def test_a_check_cannot_change_what_lands_or_what_the_next_check_sees(project):
    gates = {"lint": True, "lint_command": "touch junk; [ ! -e a ] || echo good > a", **gate("! grep -s bad a")}
    project.configure(quality_gates=gates)
    done = project.run(step("bad", "echo bad > a"), step("fine", "touch b"), code=1)
    assert done.statuses == {"bad": "failed", "fine": "done"}
    assert project.files() == {"b"}


def test_work_that_git_ignores_does_not_satisfy_a_check(project):
    project.commit({".gitignore": "hidden\n"})
    signals = [{"type": "command", "run": "test -e hidden"}]
    steps = [
        step("a", "touch a hidden", completion_signals=signals),
        step("b", "touch hidden"),
        step("c", "touch c hidden"),
    ]
    tasks = project.run(*steps, code=1).tasks
    assert (tasks["a"]["cause"], tasks["b"]["reason"]) == (
        "check",
        "the agent changed nothing but what git ignores (hidden)",
    )
    assert "left out, since git ignores them: hidden" in tasks["c"]["flags"]


@pytest.mark.slow
def test_weakening_the_checks_waits_for_an_approval_unless_the_step_owns_the_file(project):
    project.commit(
        {
            "Makefile": "test:\n\tsh run.sh\n\t: pytest\n",
            "run.sh": "true\n",
            "check.py": "",
            "app.py": "",
            "test_app.py": UNIT_TEST,
            "package.json": '{"scripts": {"test": "node --test"}}',
            "pyproject.toml": "[tool.pytest]\n",
        }
    )
    project.configure(quality_gates=gate("make test && python3 check.py && python3 app.py && : npm test"))
    weakenings = {
        "Makefile": "printf 'test:\\n\\ttrue\\n' > Makefile",
        "run.sh": "echo : > run.sh",
        "check.py": "echo pass > check.py",
        "test_app.py": "mv test_app.py old.py",
        "package.json": "sed -i 's/node --test/true/' package.json",
        "pyproject.toml": "echo 'addopts = [\"--collect-only\"]' >> pyproject.toml",
        "pytest.py": "touch pytest.py",
    }
    harmless = step(
        "fine", "echo '[project]' >> pyproject.toml; sed -i 's/^{/{\"a\": 1,/' package.json; echo pass > app.py"
    )
    tasks = project.run(
        *(step(f"t{n}", script) for n, script in enumerate(weakenings.values())), harmless, code=3
    ).tasks
    assert tasks.pop("fine")["flags"] == ["deleted tests or changed what checks the work: app.py"]
    assert [(task["status"], task["reason"].split()[-1]) for task in tasks.values()] == [
        ("awaiting_approval", path) for path in weakenings
    ]
    owner = project.run(step("a", weakenings["Makefile"], files=["Makefile"])).tasks["a"]
    assert owner["flags"] == ["deleted tests or changed what checks the work: Makefile"]


def test_a_file_that_git_cannot_read_is_not_taken_for_absent(project):
    project.commit({"pyproject.toml": "[tool.pytest]\n", "ci/check.sh": "true\n"})
    repo = Repository.open(project.root)
    names = ("./ci//check.sh", ":/ci/check.sh", "ci", "ci/", "absent", "pyproject.toml/x", "../x", "/bin/sh", ".")
    assert [repo.read("HEAD", name) for name in names] == ["true\n", *[""] * 8]
    for lost, name in (("pyproject.toml", "pyproject.toml"), ("ci", "ci/check.sh")):
        oid = project.git("rev-parse", f"HEAD:{lost}").strip()
        (repo.objects / oid[:2] / oid[2:]).unlink()
        with pytest.raises(GitError):
            repo.read("HEAD", name)


def test_edited_tests_unowned_files_and_unchecked_work_are_flagged(project):
    project.commit({"test_app.py": UNIT_TEST})
    project.configure(quality_gates={"enabled": False})
    done = project.run(step("a", "echo > test_app.py; touch a conftest.py", files=["a"]))
    flags = "\n".join(done.tasks["a"]["flags"])
    assert all(text in flags for text in ("unchecked", "does not own: conftest.py, test_app.py"))
    assert "edited existing tests: test_app.py\nadded or changed what pytest loads before the tests: conftest" in flags
    assert "landed unchecked work: a" in project("audit", "verify", code=0).out


@pytest.mark.slow
def test_a_gate_that_is_red_on_the_base_must_turn_green_and_stay_green(project):
    project.commit({"test_app.py": UNIT_TEST, "app.py": "X = 0\n"})
    project.configure(quality_gates=gate("python3 -m unittest -q"))
    steps = [step("other", "touch other"), step("mend", "echo 'X = 1' > app.py")]
    done = project.run(*steps, step("spoil", "echo 'X = 2' > app.py", depends_on=["mend"]), code=1)
    assert "--skip-gate tests" in done.err
    assert done.statuses == {"other": "done", "mend": "done", "spoil": "failed"}
    assert project.read("app.py") == "X = 1\n"
    project.verify()


def test_work_stays_on_the_run_branch_while_a_gate_is_still_red(project):
    project.configure(quality_gates=gate("false"))
    done = project.run(step("a", "touch a"), code=1)
    assert (project.files(), project.files(done.summary["branch"])) == (set(), {"a"})
    assert f"git diff main...{done.summary['branch']}" in done.summary["notes"][-1]
    project.run(flags=("--skip-gate", "tests", "--skip-gate-reason", "known"))
    assert project.files() == {"a"}
    assert project.decisions("start_run")[-1]["action"]["skip_reason"] == "known"
    assert "skipped checks: tests" in project("audit", "verify", code=0).out


def test_each_kind_of_signal_can_pass_and_fail(project):
    signals = {
        "path": ({"type": "path_exists", "value": "d"}, {"type": "path_exists", "value": "e"}),
        "glob": ({"type": "glob_exists", "value": "**/*.txt"}, {"type": "glob_exists", "value": "*.txt"}),
        "text": (
            {"type": "file_contains", "value": "d/f.txt :: ell"},
            {"type": "file_contains", "value": "README :: x"},
        ),
    }
    steps = [
        step(f"{name}-{number}", f"mkdir -p d; echo hello > d/f.txt; touch {name}{number}", completion_signals=[signal])
        for name, pair in signals.items()
        for number, signal in enumerate(pair)
    ]
    assert list(project.run(*steps, code=1).statuses.values()) == ["done", "failed"] * 3


KEY = "echo key = AKIA$(echo Q3EGRTYUVWXZ52MB | tr -d ' ')"


def test_a_change_that_holds_a_credential_does_not_land_and_the_secret_is_kept_nowhere(project):
    secret, old = "AKIA" + "Q3EGRTYUVWXZ52MB", "AKIA" + "7PLMN4BVCXZ2QWER"
    project.commit({"fixture": f"{old}\n"})
    project.configure(max_retries=1)
    leak = step("leak", f'[ "$RETRY" ] || {{ {KEY}; {KEY} > config; }}', "touch leak")
    done = project.run(leak, step("stubborn", f"{KEY} > other"), step("move", "mv fixture moved"), code=1)
    assert (done.statuses, project.files()) == (
        {"leak": "done", "stubborn": "failed", "move": "done"},
        {"leak", "moved"},
    )
    assert "holds a credential, at config:1" in project.output("leak", "prompt")
    assert project.git("show", f"{done.tasks['stubborn']['ref']}:other") == "key = [credential]"
    kept = b"".join(path.read_bytes() for path in project.root.glob(".sdd/**/*") if path.is_file()).decode("latin-1")
    assert secret not in kept + done.text + project.git("cat-file", "--batch-all-objects", "--batch")
    project.verify()


def test_neither_a_fixture_of_the_same_kind_nor_a_files_name_lets_a_credential_land(project):
    old, new = (
        Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()) for _ in "ab"
    )
    project.commit({"fixture": old.decode(), "reversed": new.decode()[::-1]})
    write = python("open('key', 'w').write(open('reversed').read()[::-1])")
    done = project.run(step("key", write), step("name", f'touch "$({KEY})"'), step("move", "mv fixture moved"), code=1)
    assert [task["cause"] for task in done.tasks.values()] == ["credential", "credential", None]
