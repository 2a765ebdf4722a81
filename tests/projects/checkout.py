"""A real project as its developer has it: a repository, a home folder with filled caches, and a shell."""

import json
import os
import pwd
import re
import shutil
import subprocess

from tests.projects.catalog import TOOLCHAINS, release
from tests.support.project import AGENT, Done, Project

# What compilers and the build tools' start scripts call, beyond the programs that every test has.
SYSTEM_TOOLS = (
    "ar",
    "as",
    "awk",
    "cc",
    "echo",
    "expr",
    "find",
    "gcc",
    "ld",
    "mktemp",
    "sort",
    "stty",
    "tail",
    "which",
    "xargs",
)
# A machine that reaches the public registries through a mirror names its certificate authority in these.
CERTIFICATE_VARIABLES = ("NODE_EXTRA_CA_CERTS", "PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")


class Checkout(Project):
    def __init__(self, base, entry):
        super().__init__(base, entry.name, git_init=None)
        self.entry, self.home = entry, base / "home"
        for tool in SYSTEM_TOOLS:
            self.provide(tool, shutil.which(tool, path=os.defpath))
        self.env["PATH"] = f"{TOOLCHAINS}:{self.bin}"
        self.env |= {name: os.environ[name] for name in CERTIFICATE_VARIABLES if name in os.environ}
        # Java takes the home folder from the user database, and ignores HOME.
        name = pwd.getpwuid(os.getuid()).pw_name
        (base / "passwd").write_text(f"{name}:x:{os.getuid()}:{os.getgid()}::{self.home}:/bin/sh\n")
        self.as_user = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", str(base / "passwd"), "/etc/passwd"]
        self.command = [*self.as_user, *self.command]

    def shell(self, script, code=0):
        """Run the lines as the user would in the project's folder."""
        # Some suites expect file permissions to bind them, which they do not for root with its capabilities.
        command = [*self.as_user, "--cap-drop", "ALL", "bash", "-ec", script]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 800}
        done = subprocess.run(command, cwd=self.root, env=self.env, check=False, **options)
        assert code in (None, done.returncode), f"{script}\n{done.stdout[-5000:]}{done.stderr[-5000:]}"
        return Done(done.returncode, done.stdout, done.stderr)

    def set_up(self, registries):
        """Do all that the user did before hearing of Bernstein, up to a passing run of the tests."""
        registries.configure(self.home)
        shutil.copytree(release(self.entry), self.root, dirs_exist_ok=True)
        with (self.root / ".gitignore").open("a") as ignored:
            ignored.writelines(f"{line}\n" for line in self.entry.ignore)
        self.shell(self.entry.prepare)
        self.git("init", "-q", "--initial-branch=main")
        self.commit_all("Import the release")
        self.shell(self.entry.set_up)
        self.commit_all("Lock the dependencies")
        output = self.shell(self.entry.test).text
        assert re.search(self.entry.passed, output), output
        assert self.git("status", "--porcelain") == ""

    def commit_all(self, subject):
        """Some projects install a hook that runs their tests."""
        self.git("add", "--all")
        self.git("commit", "--quiet", "--no-verify", "--allow-empty", "--message", subject)

    def init(self):
        """Run `bernstein init`, and return its report. Its settings gain only the scripted agent, which tries once."""
        report = self.json("init")
        agents = json.dumps({"mine": {"command": ["bash", "-c", AGENT]}})
        settings = self.read("bernstein.yaml").replace("max_retries: 2", "max_retries: 0")
        self.write({"bernstein.yaml": f"{settings}agents: {agents}\n"})
        return report

    def output_of_checks(self, task):
        entries = self.json("logs", "--task", task)
        return "\n".join(entry["text"] for entry in entries if entry["source"].startswith("check"))

    def explain(self, done):
        """What a person would look at after a run that went wrong."""
        return f"{self.read('bernstein.yaml')}\n{done.err}\n{done.out[-3000:]}\n{self('logs').out[-15000:]}"

    def close(self):
        super().close()
        if (self.home / ".gradle/daemon").exists():
            # Gradle stops only the daemons that are registered in this home folder.
            self.shell("gradle --stop")
