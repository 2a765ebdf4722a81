"""Times retrieval on a real project, and measures its recall beside `git grep`. It fetches pytest's sdist with pip.

Usage: python benchmarks/retrieval.py [ROUNDS]
"""

import contextlib
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from bernstein.agents.context import builder, eligible, terms
from bernstein.agents.context.index import CodeIndex
from bernstein.git.repository import Repository

PINNED = "pytest==8.4.1 --hash=sha256:7c67fd69174877359ed9371ec3af8a3d2b04741818c51e5e99cc1742251fa93c"
EDITED = ("src/_pytest/fixtures.py", "src/_pytest/runner.py", "testing/test_runner.py")
CHANGELOG = "doc/en/changelog.rst"
Shell = Callable[..., str]
Times = list[tuple[float, float]]


def queries(name: str = "retrieval-queries.txt") -> list[tuple[str, str]]:
    lines = Path(__file__).with_name(name).read_text().splitlines()
    pairs = (line.split(" | ") for line in lines if not line.startswith("#"))
    return [(query, f"src/_pytest/{path}") for query, path in pairs]


def fixes(root: Path) -> list[tuple[str, str]]:
    """The first paragraph of each one's entry in the changelog, without its links."""
    text = re.sub(r" <[^>\n]*>|:[\w:]+:(?=`)", "", (root / CHANGELOG).read_text())
    entries = dict(re.findall(r"^- `#(\d+)`_: (.*?)\n\n", text, re.MULTILINE | re.DOTALL)[::-1])
    return [(entries[number], path) for number, path in queries("retrieval-fixes.txt")]


def make_project(base: Path) -> tuple[Path, Shell]:
    (base / "pinned.txt").write_text(PINNED)
    fetch = [
        "download",
        "--quiet",
        "--disable-pip-version-check",
        "--no-deps",
        "--no-binary=pytest",
        "-r",
        "pinned.txt",
    ]
    subprocess.run([sys.executable, "-m", "pip", *fetch], cwd=base, check=True)
    with tarfile.open(next(base.glob("*.tar.gz"))) as sdist:
        sdist.extractall(base / "sdist", filter="data")
    root = next((base / "sdist").resolve().iterdir())
    (base / ".gitconfig").write_text("[user]\nname = Benchmark\nemail = benchmark@example.invalid\n")
    env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(base)}

    def shell(*argv: str, codes: tuple[int, ...] = (0,)) -> str:
        done = subprocess.run(argv, cwd=root, env=env, capture_output=True, text=True, check=False)
        return done.stdout if done.returncode in codes else sys.exit(f"{argv}: {done.stderr}")

    shell("sh", "-c", "git init -q && git add -Af && git commit -qm First && git gc -q")
    return root, shell


@contextlib.contextmanager
def timed(times: Times) -> Iterator[None]:
    def cpu() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall, used = time.perf_counter(), cpu()
    yield
    times.append((time.perf_counter() - wall, cpu() - used))


def report(what: str, times: Times) -> None:
    wall, cpu = ([1000 * seconds for seconds in column] for column in zip(*times, strict=True))
    spread = f"({min(wall):.0f} to {max(wall):.0f})"
    print(f"{what:46} median {statistics.median(wall):5.0f} ms {spread:17} CPU {statistics.median(cpu):5.0f} ms")


def by_grep(shell: Shell, query: str, *where: str) -> list[str]:
    """The files that hold the most of the query's words, and of those the most matching lines."""
    words, lines = Counter[str](), Counter[str]()
    for word in terms.query_words(query):
        for row in shell("git", "grep", "-ciIF", "-e", word, "--", *where, codes=(0, 1)).splitlines():
            path, _, number = row.rpartition(":")
            words[path] += 1
            lines[path] += int(number)
    return sorted(words, key=lambda path: (-words[path], -lines[path], path))


def speed(root: Path, shell: Shell, rounds: int) -> None:
    repo, path = Repository.open(root), builder.index_path(root)
    first_query, times = queries()[0][0], {name: Times() for name in ("index", "update", "query", "whole", "bare")}

    def search(query: str) -> int:
        """All that an attempt does when it starts from a commit that is new to the run."""
        index = CodeIndex(repo, path)
        assert index.search(
            eligible.quotable_by_name(repo.entries("HEAD", sizes=True), (), ()), query, builder.MAX_CHUNKS
        )
        return index.indexed

    shell("bernstein", "search", "warm")
    for number in range(rounds):
        path.unlink()
        with timed(times["index"]):
            files = search(first_query)
        for name in EDITED:
            (root / name).write_text(f"{(root / name).read_text()}\n# Edit {number}\n")
        shell("git", "commit", "-qam", "Edit")
        with timed(times["update"]):
            assert search(first_query) == len(EDITED)
        with timed(times["whole"]):
            shell("bernstein", "search", first_query)
        with timed(times["bare"]):
            shell("bernstein", "skills", "--help")
    shell("git", "reset", "-q", "--hard", f"HEAD~{rounds}")
    search(first_query)
    for query, _ in queries():
        with timed(times["query"]):
            assert search(query) == 0
    report(f"index {files} files, into {path.stat().st_size / 1e6:.0f} MB", times["index"])
    report(f"update after a commit of {len(EDITED)} files, and query", times["update"])
    report("query, with the chunks read from git", times["query"])
    report("`bernstein search`, from start to exit", times["whole"])
    report("  of which start-up", times["bare"])


def recall(shell: Shell, what: str, labelled: list[tuple[str, str]]) -> None:
    def ours(query: str) -> list[str]:
        return [hit["path"] for hit in json.loads(shell("bernstein", "search", "--json", "-n5", "--", query))]

    rankers: dict[str, Callable[[str], list[str]]] = {
        "bernstein search, five chunks": ours,
        "git grep, five files": lambda query: by_grep(shell, query),
        "git grep in src/ only, five files": lambda query: by_grep(shell, query, "src"),
    }
    for name, rank in rankers.items():
        found = [path in rank(query)[:5] for query, path in labelled]
        print(f"recall@5, {what}, {name:36} {sum(found) / len(found):.3f} ({sum(found)} of {len(found)})")


def main(rounds: int = 5) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root, shell = make_project(Path(folder))
        lines = sum(map(int, shell("git", "grep", "-chI", "").split()))
        print(f"{root.name}: {lines} lines; the queries are model-labelled; load {os.getloadavg()[0]:.1f}")
        speed(root, shell, rounds)
        recall(shell, "tasks", queries())
        labelled = fixes(root)
        # Or each query would find itself.
        shell("sh", "-c", f"git rm -q {CHANGELOG} && git commit -qm Without")
        recall(shell, "fixes", labelled)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
