"""An organisation with real SSH keys, whose policy is written, signed and enrolled in through the real commands."""

import json
import time
from datetime import UTC, datetime

from ruamel.yaml import YAML

from tests.support.people import People
from tests.support.project import Project, gate

CHECK = "test ! -e broken"


def next_second():
    """Wait for the clock's next second, the resolution of git's dates, and return that moment."""
    time.sleep(1 - time.time() % 1)
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


class Firm:
    """`office` is the administrators' and the auditor's machine."""

    def __init__(self, base, administrators=("root1",), threshold=1, **require):
        self.base = base
        self.office = Project(base / "office", git_init=None)
        self.keys = People(self.office)
        self.file = base / "organisation.yaml"
        self.policy = {"organisation": "Acme", "version": 0, "expires": "2999-01-01", "people": {}, "ci": {}}
        self.policy["require"] = require
        self.administer(administrators, threshold)

    def administer(self, names, threshold):
        keys = {name: self.keys.make(name).with_suffix(".pub").read_text().strip() for name in names}
        self.policy["administrators"] = {"threshold": threshold, "keys": keys}

    def write(self, path=None):
        with (path or self.file).open("w") as file:
            YAML().dump(json.loads(json.dumps(self.policy)), file)
        return path or self.file

    def publish(self, *signers, path=None, flags=(), **changes):
        """Write the next version, and have these administrators, or else all, sign it."""
        self.policy |= {"version": self.policy["version"] + 1, **changes}
        path = self.write(path)
        for name in signers or self.policy["administrators"]["keys"]:
            self.office("org", "sign", path, *self.keys.key(name), *flags, code=0)
        return path

    def enrol(self, machine, name, device="laptop", group="people", flags=(), **fields):
        """Give the machine an SSH key of its own, and list what `org enrol` prints there."""
        key = self.keys.make(f"{name}-{device}")
        machine.env["BERNSTEIN_SSH_KEY"] = str(key)
        entry = machine("org", "enrol", name, "--device", device, "--key", key, *flags, code=0).out
        member = self.policy[group].setdefault(name, {"devices": {}, "emails": f"{name}@acme.example", **fields})
        member["devices"] |= YAML(typ="safe").load(entry)[name]["devices"]
        return member

    def key(self, name, device="laptop"):
        return self.keys.key(f"{name}-{device}")


def with_check(project, **settings):
    project.configure(quality_gates=gate(CHECK), **settings)
    return project


def clone(source, base, name="repo"):
    """A clone with its evidence refs. Clones under one `base` are on one machine."""
    project = Project(base, name, git_init=None)
    project.git("clone", "-q", "--no-local", str(source), ".")
    project.git("fetch", "-q", "origin", "refs/bernstein/evidence/*:refs/bernstein/evidence/*")
    return project
