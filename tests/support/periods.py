"""Exported periods from the real command, which a test can then change, and commits with chosen dates."""

import json
import shutil
import subprocess
from datetime import UTC, datetime


def add_commit(
    project, time, message="By a person", author=b"Ann <ann@example.invalid>", extra_headers=b"", root=False
):
    """Commit the index with that date. `extra_headers` come after the committer, and a `root` has no parent."""
    person = b"%s %d +0100" % (author, time)
    raw = b"tree %s\n" % project.git("write-tree").encode()
    if not root:
        raw += b"parent %s\n" % project.git("rev-parse", "HEAD").encode()
    raw += b"author %s\ncommitter %s\n%s\n%s\n" % (person, person, extra_headers, message.encode())
    command = ["git", "hash-object", "--literally", "-t", "commit", "-w", "--stdin"]
    done = subprocess.run(command, cwd=project.root, env=project.env, input=raw, capture_output=True, check=True)
    project.git("update-ref", "HEAD", made := done.stdout.decode().strip())
    return made


def iso(time):
    return datetime.fromtimestamp(time, UTC).isoformat()


def add_branch(project, name, commits):
    """Make a branch from a root. `commits` has each one's date and tree."""
    stream = "".join(
        f'commit refs/heads/{name}\ncommitter Ann <ann@example.invalid> {time} +0000\ndata 0\nM 040000 {tree} ""\n\n'
        for time, tree in commits
    )
    subprocess.run(
        ["git", "fast-import", "--quiet"], cwd=project.root, env=project.env, input=stream.encode(), check=True
    )


def export(project, folder, since, until, trust, branch="main", code=0):
    period = (*(("--since", iso(since)) if since else ()), *(("--until", iso(until)) if until else ()))
    flags = ("--branch", branch, "--public-key", trust, "--export", folder)
    project("compliance", "report", "--framework", "soc2", *period, *flags, code=code)
    return folder


class Period:
    """What verifiers read of an export of one repository, in parts that a test may change and `write` again."""

    def __init__(self, folder):
        self.document = json.loads((folder / "period.json").read_text())
        [self.repository] = self.document.pop("repositories")
        self.rows = self.document.pop("population")
        self.files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.glob("*/*")}

    def write(self, folder):
        shutil.rmtree(folder, ignore_errors=True)
        document = {"repositories": [self.repository], "population": self.rows} | self.document
        for name, content in ({"period.json": json.dumps(document).encode()} | self.files).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder
