"""Lays out what a release left behind, from `tests/frozen/`, as a project that today's command works in."""

import gzip
import hashlib
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

from tests.support.project import Project

FROZEN = Path(__file__).parents[1] / "frozen"
FIRST_RELEASE = "0.1.0"


def names(release=FIRST_RELEASE):
    """The names of a release's fixtures."""
    return sorted(path.name for path in (FROZEN / release).iterdir() if path.is_dir())


def records_in(audit):
    """Every whole record of a log, also those of archived days."""
    days = [gzip.decompress(day.read_bytes()) for day in sorted(audit.glob("archive/*.jsonl.gz"))]
    days += [day.read_bytes() for day in sorted(audit.glob("*.jsonl"))]
    return [json.loads(line)["record"] for day in days for line in day.split(b"\n")[:-1]]


class FrozenProject(Project):
    """A copy of one fixture below `base`: its repository, its `.sdd/`, and the operator's keys.

    `folder` is the fixture itself, which must not be written. `trust` is its trust file, and `runs` gives the id of
    each of its runs by a name that says what the run shows.
    """

    def __init__(self, base, name, release=FIRST_RELEASE):
        super().__init__(base, git_init=None)
        self.folder = FROZEN / release / name
        self.trust = self.folder / "trust.json"
        self.runs = json.loads((self.folder / "runs.json").read_text())
        self._restore_repository()
        with tarfile.open(self.folder / "untracked.tar.gz") as archive:
            archive.extractall(self.root, filter="tar")
        shutil.copytree(self.folder / "audit", self.audit)
        self._restore_state(made_in=f"/tmp/example/{name}/repo")

    def bundles(self):
        """The bundle under each evidence ref, as a file, by its run's id."""
        found = {}
        for ref in self.git("for-each-ref", "--format=%(refname)", "refs/bernstein/evidence").split():
            run_id = ref.rpartition("/")[2]
            found[run_id] = self.base / f"{run_id}.jsonl"
            found[run_id].write_bytes(self._git_bytes("cat-file", "blob", f"{ref}:bundle.jsonl"))
        return found

    def _git_bytes(self, *args, given=b""):
        done = subprocess.run(["git", *args], cwd=self.root, env=self.env, input=given, capture_output=True, check=True)
        return done.stdout

    def _restore_repository(self):
        self.git("init", "-q", "--initial-branch=main")
        self.git("config", "user.name", "Operator")
        self.git("config", "user.email", "operator@example.invalid")
        self.git("fetch", "-q", "--update-head-ok", str(self.folder / "repository.bundle"), "refs/*:refs/*")
        self._git_bytes("unpack-objects", "-q", given=(self.folder / "unreferenced.pack").read_bytes())
        self.git("reset", "-q", "--hard")

    def _restore_state(self, made_in):
        """Git keeps no private modes, and the operator's choices are filed under the repository's path."""
        state = self.base / "state/bernstein"
        shutil.copytree(self.folder / "state", state)
        root = self.root.resolve()
        for choices in list(state.glob("repositories/*.json")):
            text = choices.read_text().replace(made_in, str(root))
            choices.unlink()
            choices.with_stem(hashlib.sha256(os.fsencode(root)).hexdigest()).write_text(text)
        for path in (state, *state.rglob("*")):
            path.chmod(0o700 if path.is_dir() else 0o600)
