"""What every confining back end promises. No test here knows which one it runs on."""

import hashlib
import json
import os
import random
import shutil
import signal
import socket

import pytest

from tests.support.calling import CHAT, PRICES
from tests.support.cluster import until
from tests.support.databases import assert_each_had_its_own, plan_with_both_databases
from tests.support.model import KEYS, Answer
from tests.support.project import gate, processes_with, python, step

LOOK = """
import json, os, socket
def can(action):
    try:
        action()
    except OSError:
        return False
    return True
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
print(json.dumps({{
    "root": 0 in (os.getuid(), os.geteuid()),
    "capabilities": [int(status[name], 16) for name in ("CapPrm", "CapEff", "CapBnd")],
    "may_gain_privileges": not int(status["NoNewPrivs"]),
    "read_only": [bool(os.statvfs(path).f_flag & os.ST_RDONLY) for path in ("/", "/usr", "/etc", "/proc/sys/kernel")],
    "writable": [os.access(path, os.W_OK) for path in (".", "/tmp", os.environ["HOME"])],
    "visible": [path for path in {hidden!r} if os.path.exists(path)],
    "connects": can(lambda: socket.create_connection(("127.0.0.1", {port}), 5)),
    "few_processes": sum(name.isdigit() for name in os.listdir("/proc")) < 8,
    "env": dict(os.environ),
}}))
"""
FORK = """
import os, time
for number in range(200):
    try:
        os.fork() or (time.sleep(60), os._exit(0))
    except OSError:
        break
print(number)
"""
SETSID = "python3 -c 'import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])'"
CALL = python(f"from client import *\ncall({CHAT})")
pytestmark = pytest.mark.cluster


def test_agents_and_checks_have_no_privilege_no_secret_and_no_way_out_but_the_gateway(project, model, flags):
    project.env["PRIVATE_SETTING"] = "private"
    project("init")
    project.write({"untracked": "private"})
    hidden = [project.key_dir, project.root / ".sdd", "untracked", "/run/secrets", "/var/run/secrets", "/run/cluster"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        project.commit({"look.py": LOOK.format(hidden=[*map(str, hidden)], port=listener.getsockname()[1])})
        project.configure(provider="openai", prices=PRICES, quality_gates=gate("python3 look.py"))
        elsewhere = python(f"from client import *\ncall('http://127.0.0.1:{listener.getsockname()[1]}/', method='GET')")
        project.run(step("a", "python3 look.py; touch a", CALL, elsewhere), flags=flags)
    agent, answered, refused = map(json.loads, project.output("a").splitlines())
    for seen in (agent, json.loads(project.output("a", "check tests"))):
        env = str(seen.pop("env"))
        assert not any(secret in env for secret in ("private", "KUBE", "DOCKER", *KEYS.values()))
        assert seen == {
            "root": False,
            "capabilities": [0, 0, 0],
            "may_gain_privileges": False,
            "read_only": [True] * 4,
            "writable": [True] * 3,
            "visible": [],
            "connects": False,
            "few_processes": True,
        }
    assert (answered["status"], refused["status"]) == (200, 403)
    assert [call.headers["authorization"] for call in model.calls] == [f"Bearer {KEYS['openai']}"]
    project.verify()


def test_every_kind_of_change_comes_back_and_nothing_else_does(project, flags):
    (project.root / "big").write_bytes(data := random.Random(1).randbytes(3 * 2**20))
    project.git("add", "big")
    project.commit({"gone": "x", "edited": "old\n", "folder/file": "x", "was a file": "x"})
    (outside := project.base / "outside").write_text("untouched")
    project.configure(quality_gates=gate("touch by-the-check; [ ! -e tool ] || ./tool"))
    changes = f"""
git log --format=%s -1
{python("import hashlib; print(hashlib.sha256(open('big', 'rb').read()).hexdigest())")}
cat big big > 'twice é'; rm -r gone folder 'was a file'; echo new > edited
mkdir 'was a file'; touch 'was a file/inside' folder; ln -s {outside} link
printf '#!/bin/sh\\necho ran\\n' > tool; chmod +x tool
echo changed 2> /dev/null > link; git branch intruder; touch /tmp/left "$HOME/left"
"""
    later = step("b", 'cat edited; ls -A /tmp "$HOME" | grep left; touch b', depends_on=["a"])
    project.run(step("a", changes), later, flags=flags)
    assert project.output("a").splitlines()[:2] == ["By the user", hashlib.sha256(data).hexdigest()]
    assert project.files() == {
        "client.py",
        "big",
        "edited",
        "folder",
        "was a file/inside",
        "twice é",
        "link",
        "tool",
        "b",
    }
    assert ((project.root / "twice é").read_bytes(), os.readlink(project.root / "link")) == (data * 2, str(outside))
    assert (project.output("a", "check tests"), project.output("b")) == ("ran\n", "new\n")
    assert (outside.read_text(), project.git("branch", "--list", "intruder")) == ("untouched", "")


def test_a_command_that_fails_or_outgrows_a_limit_costs_only_its_own_task(project, flags):
    project.configure(limits={"processes": 40, "memory_mb": 200, "file_mb": 2})
    done = project.run(
        step("forks", "touch forks", python(FORK)),
        step("memory", "touch memory", python("b'x' * 400 * 2**20")),
        step("file", "head -c 3000000 /dev/zero > file"),
        step("fails", "touch fails; echo out; echo error >&2; exit 7"),
        step("loud", "touch loud", python("print('first', 'x\\n' * 2**21, 'last')")),
        flags=flags,
        code=1,
    )
    assert done.statuses == {"forks": "done", "memory": "failed", "file": "failed", "fails": "failed", "loud": "done"}
    logged = project.decisions("start_run")[0]["action"]["conditions"]["limits"]
    assert (int(project.output("forks").split()[0]) < 40) == (logged["processes"] == 40)
    assert ("limits.memory_mb" if logged["memory_bytes"] else "MemoryError") in project.output("memory")
    exits = [record["details"]["exit_code"] for record in project.records("attempt.exited")]
    assert (exits.count(7), sorted(project.output("fails").split())) == (1, ["error", "out"])
    loud = project.output("loud")
    assert (loud.split()[0], loud.split()[-1], len(loud) < 2**21) == ("first", "last", True)


def test_an_agent_that_hangs_is_stopped_in_time_with_its_output_kept(project, flags):
    project.configure(task_timeout_s=3)
    done = project.run(step("a", f"echo begun; trap '' TERM; {SETSID} sleep 600 & sleep 600"), flags=flags, code=1)
    assert (done.tasks["a"]["cause"], project.output("a").split()[0]) == ("timeout", "begun")


def test_each_sandbox_has_its_own_postgresql_and_redis(project, flags):
    for program in ("redis-server", "redis-cli"):
        project.provide(program, shutil.which(program))
    plan_with_both_databases(project, in_container="--image" in flags)
    project.run(flags=flags)
    assert_each_had_its_own(project)
    project.verify()


def test_variables_arrive_and_a_service_s_files_and_failures_are_not_the_agent_s(project, flags):
    project.commit({"db.py": "open('db.pid', 'w').write('1')\n", "bin/tool": "echo tool\n"})
    project.git("update-index", "--chmod=+x", "bin/tool")
    project.git("commit", "-qm", "Make it a program")
    project.git("checkout", "bin/tool")
    services = {"db": {"command": "python3 db.py", "ready": "test -s db.pid"}}
    env = {"PATH": "bin:$PATH", "HERE": "$PWD", "VERSION": 1.5}
    project.configure(env=env, services=services, quality_gates=gate("tool"))
    good = step("a", 'cd "$HERE/bin" && echo $(tool) $VERSION $(cat ../db.pid) > ../a')
    done = project.run(good, step("b", "echo 'exit(9)' > db.py"), flags=flags, code=1)
    assert (done.statuses, project.read("a")) == ({"a": "done", "b": "failed"}, "tool 1.5 1\n")
    assert "db.pid" not in project.files() and "exited with code 9" in project.output("b", "check tests")
    project.configure(services={"db": {"command": "echo no licence; exit 3", "ready": "false"}})
    assert "no licence" in project.run(step("c", "touch c"), flags=flags, code=2).err


def test_after_a_kill_the_agent_ends_by_itself_and_the_run_resumes(project, model, flags):
    """The test cluster's processes show in this process table, as bubblewrap's do."""
    marker = f"600.{os.getpid()}{len(str(project.base))}"
    project.configure(provider="openai", prices=PRICES)
    hang = f"grep -q '\"status\": 200' reply || exit 0; {SETSID} sleep {marker} & sleep {marker}"
    project.plan(step("a", python(f"from client import *\ncall({CHAT})").replace("- <<", "- > reply <<"), hang))
    running = project.start("run", "plan.yaml", *flags)
    until(lambda: len(processes_with(f"sleep\0{marker}")) == 2)
    running.process.send_signal(signal.SIGKILL)
    until(lambda: not processes_with(f"sleep\0{marker}"), 100)
    model.script = lambda call: Answer(status=400)
    assert project("resume", "--headless", code=0).statuses == {"a": "done"}
    project.verify()
