"""A scratch repository, and the real `bernstein` command run in it with an environment of the test's own."""

import json
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support import forks, verifiers

# These scripts change the product only after importing it, so they work in a fork too.
SCRIPTS = {name: str(Path(__file__).with_name(f"{name}.py")) for name in ("crash", "names", "past")}

# Nothing else is on a test's PATH, so `cli: auto` never finds an agent of the machine's.
TOOLS = (
    "bash", "basename", "bwrap", "cat", "chmod", "cp", "cut", "dirname", "env", "git", "grep", "head", "id", "ln", "ls",
    "make", "mkdir", "mkfifo", "mv", "readlink", "rm", "sed", "setsid", "sh", "sleep", "ssh-keygen", "touch", "tr",
    "true", "uname",
)  # fmt: skip

# The stand-in agent runs each line of its prompt that starts with "$ ". RETRY is set on a further attempt.
AGENT = r"""
PROMPT=$(cat)
case $PROMPT in *"Why the last attempt failed"*) RETRY=1 ;; *) RETRY= ;; esac
eval "$(printf '%s\n' "$PROMPT" | sed -n 's/^\$ //p')"
"""


def step(name, *script, **fields):
    """A step whose agent runs these shell lines."""
    lines = [line for part in script for line in part.strip("\n").split("\n")]
    return {"id": name, "title": f"Task {name}", "description": "\n".join(f"$ {line}" for line in lines), **fields}


def python(code):
    """Shell lines that run this Python."""
    return f"python3 - <<'PYTHON'\n{code.strip()}\nPYTHON"


def gate(command):
    return {"tests": True, "test_command": command}


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def summary(self):
        return json.loads(self.out.splitlines()[-1])

    @property
    def tasks(self):
        return {task["id"]: task for task in self.summary["tasks"]}

    @property
    def statuses(self):
        return {name: task["status"] for name, task in self.tasks.items()}


class Running:
    """A headless command in the background."""

    def __init__(self, process):
        self.process, self.lines = process, []

    def until(self, event, task=None):
        for line in self.process.stdout:
            self.lines.append(line)
            update = json.loads(line)
            if update.get("event") == event and task in (None, update["task"]):
                return update
        raise AssertionError(f"no {event} came:\n{''.join(self.lines)}{self.process.stderr.read()}")

    def finish(self):
        out, err = self.process.stdout.read(), self.process.stderr.read()
        return Done(self.process.wait(), "".join(self.lines) + out, err)


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor, self.screen = process, descriptor, ""

    def _read(self):
        try:
            self.screen += os.read(self._descriptor, 2**16).decode(errors="replace")
        except OSError:
            return False
        return True

    def until(self, text):
        while text not in self.screen:
            assert self._read(), self.screen

    def answer(self, typed, awaited):
        """Types, and waits for new output that holds that text. The cursor may be placed anew within a word."""
        self.screen = ""
        os.write(self._descriptor, typed.encode())
        while awaited not in re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", self.screen):
            assert select.select([self._descriptor], [], [], 60)[0] and self._read(), self.screen[-3000:]

    def hang_up(self):
        """As when its window is closed: the signal comes, and nothing can be written any more."""
        os.close(self._descriptor)
        self.process.send_signal(signal.SIGHUP)
        return self.process.wait()

    def finish(self, typed=""):
        os.write(self._descriptor, typed.encode())
        while self._read():
            pass
        os.close(self._descriptor)
        return self.process.wait()


class Project:
    def __init__(self, base, name="repo", git_init=("--initial-branch=main",)):
        self.base, self.root, self.bin = base, base / name, base / "tools"
        for folder in (self.root, self.bin, base / "home", base / "shared"):
            folder.mkdir(parents=True, exist_ok=True)
        for tool in TOOLS:
            self.provide(tool, shutil.which(tool, path=os.defpath) or shutil.which(tool))
        self.provide("python3", os.path.realpath(sys.executable))
        self.env = {
            "PATH": str(self.bin),
            "HOME": str(base / "home"),
            "XDG_STATE_HOME": str(base / "state"),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self.command = list(forks.BERNSTEIN)
        self.real_start = False
        self._forkable = [list(self.command)]
        self.started = []
        if git_init:
            self.git("init", "-q", *git_init)
            self.commit({"agent.sh": AGENT, "README": "hello\n"})

    def provide(self, name, target):
        if not (self.bin / name).is_symlink():
            (self.bin / name).symlink_to(target)

    def program(self, name, text):
        (self.bin / name).unlink(missing_ok=True)
        (self.bin / name).write_text(text)
        (self.bin / name).chmod(0o755)

    def without_overlays(self, outer=False):
        """Make bubblewrap refuse them, as those before 0.11 do. Unless `outer` is set, so does the kernel."""
        old = 'grep -qsa -- --tmp-overlay "/proc/self/fd/$2" && { echo "bwrap: Unknown option" >&2; exit 1; }'
        if not outer:
            old += '\n[ "$1" = --args ] || { echo "cannot mount an overlay" >&2; exit 1; }'
        self.program("bwrap", f'#!/bin/sh\nPATH={self.bin}\n{old}\nexec {shutil.which("bwrap")} "$@"\n')

    def git(self, *args):
        who = ["-c", "user.name=Operator", "-c", "user.email=operator@example.invalid"]
        done = subprocess.run(["git", *who, *args], cwd=self.root, env=self.env, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout).strip()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def read(self, name):
        return (self.root / name).read_text()

    def commit(self, files):
        self.write(files)
        self.git("add", "-f", "--", *files)
        self.git("commit", "-q", "-m", "By the user")
        return self.git("rev-parse", "HEAD")

    def files(self, ref="HEAD"):
        return set(self.git("ls-tree", "-r", "-z", "--name-only", ref).strip("\0").split("\0")) - {"agent.sh", "README"}

    def configure(self, provider=None, **settings):
        agent = {"command": ["bash", "agent.sh"], "provider": provider}
        self.write(
            {"bernstein.yaml": json.dumps({"cli": "mine", "agents": {"mine": agent}, "max_retries": 0, **settings})}
        )

    def plan(self, *steps, **fields):
        self.write({"plan.yaml": json.dumps({"name": "Test", "stages": [{"name": "all", "steps": steps}], **fields})})
        if not (self.root / "bernstein.yaml").exists():
            self.configure()

    def use(self, model):
        self.env |= model.env

    def patch(self, code):
        """Run this Python before each later command. In a fork, Bernstein has been imported by then."""
        self.command = [sys.executable, "-P", "-c", f"{code}\nfrom bernstein.cli.main import main\nmain()"]
        self._forkable.append(list(self.command))

    def popen(self, *args, cwd=None, **options):
        """Start the command. It is a fork, unless `real_start`, `command` or `env` calls for a new interpreter."""
        scripts = [[sys.executable, "-P", script] for script in SCRIPTS.values()]
        usual = self.command in self._forkable or list(map(str, self.command[:3])) in scripts
        forked = usual and options.keys() <= forks.OPTIONS and not self.real_start and forks.can_fork(self.env)
        start = forks.Fork if forked else subprocess.Popen
        return start([*self.command, *map(str, args)], cwd=cwd or self.root, env=self.env, **options)

    def __call__(self, *args, code=None, **options):
        pipe = subprocess.PIPE
        with self.popen(*args, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True, **options) as process:
            try:
                out, err = process.communicate(timeout=300)
            finally:
                process.kill()
        assert "Traceback" not in err, err
        assert code in (None, process.returncode), out + err
        return Done(process.returncode, out, err)

    def run(self, *steps, flags=(), code=0, **fields):
        if steps:
            self.plan(*steps, **fields)
        return self("run", "plan.yaml", "--headless", *flags, code=code)

    def start(self, *args):
        """Its standard input never closes."""
        pipe = subprocess.PIPE
        process = self.popen(*args, "--headless", stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        self.started.append(process)
        return Running(process)

    def on_terminal(self, *args):
        ours, theirs = pty.openpty()
        command = [*self.command, *map(str, args)]
        self.started.append(
            subprocess.Popen(command, cwd=self.root, env=self.env, stdin=theirs, stdout=theirs, stderr=theirs)
        )
        os.close(theirs)
        return Terminal(self.started[-1], ours)

    def crash(self, moment, *args):
        """Run the command until `support/crash.py` kills it at that moment."""
        real, self.command = self.command, [sys.executable, "-P", SCRIPTS["crash"], moment]
        try:
            return self(*args, "--headless")
        finally:
            self.command = real

    def close(self):
        for process in self.started:
            with process:
                process.kill()

    def json(self, *args, code=0):
        return json.loads(self(*args, "--json", code=code).out)

    def output(self, task, source="agent"):
        """What the task's last attempt printed, or was told."""
        entries = self.json("logs", "--task", task, "--prompts")
        return [entry["text"] for entry in entries if entry["source"] == source][-1]

    def verify(self):
        self("audit", "verify", code=0)
        self("lineage", "verify", "latest", code=0)

    def by_both_verifiers(self, evidence=None):
        (trust := self.base / "trust.json").write_text(self("keys", "export", code=0).out)
        return verifiers.both(trust, evidence or self.audit)

    @property
    def audit(self):
        return self.root / ".sdd/audit"

    @property
    def key_dir(self):
        return self.base / "state/bernstein" / self.read(".sdd/log-id").strip()

    def records(self, event_type=None):
        """Without a line that is still being written."""
        lines = [line for day in sorted(self.audit.glob("*.jsonl")) for line in day.read_bytes().split(b"\n")[:-1]]
        records = [json.loads(line)["record"] for line in lines]
        return [record for record in records if event_type in (None, record["event_type"])]

    def decisions(self, kind):
        return [r["details"] for r in self.records("gate.decision") if r["details"]["action"]["kind"] == kind]

    def latch(self, name):
        return Latch(self.base / "shared" / name)


class Latch:
    """Holds a sandboxed script at one line until the test lets it go. It is a pipe in a folder given to --mount."""

    def __init__(self, path):
        os.mkfifo(path)
        self.path, self.wait, self.flags = path, f"read -r _ < {path}", ("--mount", path.parent)
        self._held = None

    def reached(self):
        """Whoever comes afterwards waits at a new pipe, and so is neither taken for this one nor let go with it."""
        if self._held is None:
            self._held = open(self.path, "w")  # noqa: SIM115
            os.mkfifo(fresh := self.path.with_name(f".{self.path.name}"))
            fresh.replace(self.path)

    def release(self):
        self.reached()
        with self._held:
            self._held.write("go\n")
        self._held = None

    def abandon(self):
        self._held.close()
        self._held = None


def processes_with(marker):
    """The ids of live processes whose command line holds the marker."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if marker.encode() in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
        except OSError:
            continue
    return found
