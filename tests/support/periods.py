"""Writes an exported period from `audit/FORMAT.md` alone, with git's own view of the commits."""

import json
import shutil
import subprocess
from base64 import b64encode
from datetime import UTC, datetime


def git_bytes(project, *args, given=b""):
    done = subprocess.run(
        ["git", *args], cwd=project.root, env=project.env, input=given, capture_output=True, check=True
    )
    return done.stdout


def add_commit(project, time, message="By a person", author=b"Ann <ann@example.invalid>", extra_headers=b""):
    """Add an empty commit with that committer date. `extra_headers` come after the committer."""
    tree, parent = project.git("rev-parse", "HEAD^{tree}", "HEAD").encode().split()
    person = b"%s %d +0100" % (author, time)
    raw = b"tree %s\nparent %s\nauthor %s\ncommitter %s\n" % (tree, parent, person, person)
    raw += extra_headers + b"\n" + message.encode() + b"\n"
    made = git_bytes(project, "hash-object", "-t", "commit", "-w", "--stdin", given=raw).decode().strip()
    project.git("update-ref", "HEAD", made)
    return made


def iso(time):
    return datetime.fromtimestamp(time, UTC).isoformat()


class Period:
    """The commits after `before` up to `last`, as rows that claim no run. `write` makes the folder."""

    def __init__(self, project, since=None, until=None, before=None, last="HEAD"):
        ids = project.git("rev-list", "--first-parent", "HEAD").split()
        ids = ids[: ids.index(before) + 1] if before else ids
        self.repository = {
            "name": "shop",
            "branch": "main",
            "tip": ids[0],
            "before": before,
            "last": project.git("rev-parse", last),
            "chain": [b64encode(git_bytes(project, "cat-file", "commit", one)).decode() for one in ids],
        }
        span = f"{before}..{last}" if before else last
        listed = git_bytes(project, "log", "--first-parent", "--reverse", "--format=%H %an <%ae>", span)
        lines = [line.split(" ", 1) for line in listed.decode(errors="replace").split("\n")[:-1]]
        self.rows = [self.row(commit, author) for commit, author in lines]
        self.document = {"period": 1, "since": since and iso(since), "until": until and iso(until)}
        self.files = {}

    @staticmethod
    def row(commit, author):
        lists = {name: [] for name in ("runs", "approvers", "checks", "exceptions")}
        return {
            "repository": "shop",
            "commit": commit,
            "author": author,
            "origin": "other",
            "evidence": "none",
            **lists,
        }

    def write(self, folder):
        shutil.rmtree(folder, ignore_errors=True)
        document = {"repositories": [self.repository], "population": self.rows} | self.document
        for name, content in ({"period.json": json.dumps(document).encode()} | self.files).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder
