"""Compares the public surface with the snapshots beside this file, which hold the part that the user docs show.

Run as a module, it adds what the docs newly show, and drops what the changelog declares broken.
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.surface.declared import ROOT, declared
from tests.surface.documented import declared_broken, documented, name_of

FOLDER = Path(__file__).parent


def observed():
    with ThreadPoolExecutor() as pool:
        return set().union(*pool.map(_leg, ("evidence", "work", "servers")))


def _leg(name):
    with tempfile.TemporaryDirectory(prefix="bernstein-surface-") as base:
        env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": base, "LANG": "C.UTF-8"}
        command = [sys.executable, "-m", "tests.surface.tour", base, name]
        done = subprocess.run(command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines())


def promised(file):
    return set(file.read_text().splitlines())


def wanted(file, present, pages=None, changelog=None):
    """What the snapshot should hold. A promise stays when its docs are deleted, until the changelog withdraws it."""
    kept = promised(file) - declared_broken(promised(file) - present, changelog)
    return kept | documented(present, pages)


def complaint(file, present, pages=None, changelog=None):
    lines = wanted(file, present, pages, changelog)
    if gone := sorted(lines - present):
        advice = (
            f"The docs promised these, and they are gone or changed ({file.name}). Keep them, or name them under "
            '"Breaking changes" in CHANGELOG.md, as CONTRIBUTING.md says:'
        )
        return "\n  ".join([advice, *(f"`{name_of(line)}`  ({line})" for line in gone)])
    if changed := sorted(lines ^ promised(file)):
        return "\n  ".join(
            ["The docs newly show these, or the changelog withdraws them. Run `make reference`:", *changed]
        )
    return None


def update(file, present, pages=None, changelog=None):
    file.write_text("".join(f"{line}\n" for line in sorted(wanted(file, present, pages, changelog))))
    return complaint(file, present, pages, changelog)


if __name__ == "__main__":
    complaints = [update(FOLDER / "declared.txt", declared()), update(FOLDER / "observed.txt", observed())]
    sys.exit("\n".join(filter(None, complaints)) or None)
