"""Times `audit verify` and one append on logs of notes, beside bare hashing and parsing of the same file.

Usage: python benchmarks/long_log.py [RECORDS]...
"""

import hashlib
import hmac
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5


def measure(root: Path, *args: str, stdin: Path | None = None) -> tuple[float, int]:
    """Seconds and peak megabytes of one whole command."""
    env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(root.parent)}
    with (stdin or Path(os.devnull)).open("rb") as source:
        start = time.perf_counter()
        process = subprocess.Popen(args, cwd=root, env=env, stdin=source, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(args)} exited with {process.returncode}")
    return time.perf_counter() - start, usage.ru_maxrss // 1024


def report(label: str, root: Path, *args: str) -> None:
    seconds, megabytes = zip(*(measure(root, *args) for _ in range(ROUNDS)), strict=True)
    spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
    print(f"  {label:28} median {statistics.median(seconds):.2f} s ({spread}), {max(megabytes)} MB")


def bare(folder: str) -> None:
    """An HMAC, a leaf hash and a JSON parse of every line."""
    for day in Path(folder).glob("*.jsonl"):
        with day.open("rb") as file:
            for line in file:
                hmac.digest(bytes(32), line, "sha256"), hashlib.sha256(line).digest(), json.loads(line)


def main(sizes: list[int]) -> None:
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            root, notes = Path(folder, "project"), Path(folder, "notes")
            root.mkdir()
            with notes.open("w") as file:
                file.writelines(
                    f"Note {number}: the nightly run was looked at and nothing stood out\n" for number in range(size)
                )
            measure(root, "git", "init", "-q")
            measure(root, "bernstein", "audit", "note", "-", stdin=notes)
            measure(root, "sh", "-c", "bernstein keys export > ../trust.json")
            print(f"{size} records")
            report("audit verify", root, "bernstein", "audit", "verify")
            report("audit verify --public-key", root, "bernstein", "audit", "verify", "--public-key", "../trust.json")
            report("bare hashing and parsing", root, sys.executable, os.path.abspath(__file__), "bare", ".sdd/audit")
            report("audit note", root, "bernstein", "audit", "note", "One more")


if __name__ == "__main__":
    bare(sys.argv[2]) if sys.argv[1:2] == ["bare"] else main([*map(int, sys.argv[1:])] or [10, 100_000, 1_000_000])
