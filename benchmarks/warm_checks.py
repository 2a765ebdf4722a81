"""Times a check in the sandbox against the same command in the user's checkout, after the same edit, with warm caches.

The projects are those of tests/projects/catalog.toml. Run it through `make bench-projects`, which installs their tools.

Usage: python -m benchmarks.warm_checks [ROUNDS] [PROJECT ...]
"""

import ctypes
import os
import re
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from tests.projects.catalog import CATALOG, libraries
from tests.projects.checkout import Checkout
from tests.support.forks import PR_SET_CHILD_SUBREAPER
from tests.support.project import step
from tests.support.registries import Registries

ONE_FOR_EACH_TOOL = (
    "itsdangerous", "markupsafe", "cleo", "cachetools", "pyproject-hooks", "fastq", "split2", "process-warning",
    "logrus", "toml", "java-string-similarity", "junit5-system-exit",
)  # fmt: skip
FACTOR, ALLOWANCE_S = 1.5, 0.5


@contextmanager
def checked_out(name: str, registries: Registries) -> Iterator[Checkout]:
    with tempfile.TemporaryDirectory() as folder, closing(Checkout(Path(folder), CATALOG[name])) as checkout:
        checkout.set_up(registries)
        yield checkout


def edit(checkout: Checkout, number: int) -> str:
    """The project's good change under a new name, so that no cache has seen it."""
    return re.sub(r"(?i)\badded\b", rf"\g<0>{number}", checkout.entry.good)


def time_in_sandbox(checkout: Checkout, change: str) -> float:
    """Land the change, and return the seconds from its test check's permit to the outcome, by the log."""
    checkout.run(step("edit", change))
    records = {record["seq"]: record for record in checkout.records()}
    for outcome in reversed(checkout.records("check.finished")):
        permit = records[outcome["details"]["permit"]]
        action = permit["details"]["action"]
        if (action["name"], action["task"], outcome["details"]["same_as"]) == ("tests", "edit", None):
            start, end = (datetime.fromisoformat(record["timestamp"]) for record in (permit, outcome))
            return (end - start).total_seconds()
    sys.exit(f"No tests ran in {checkout.entry.name}.")


def time_in_checkout(checkout: Checkout, command: str) -> float:
    start = time.perf_counter()
    checkout.shell(command)
    return time.perf_counter() - start


def activation(checkout: Checkout) -> str:
    """The shell line with which the user enters the project's virtual environment, if it has one."""
    if (checkout.root / "poetry.lock").exists():
        return f". {checkout.shell('poetry env info --path').out.strip()}/bin/activate"
    return ". .venv/bin/activate" if (checkout.root / ".venv").exists() else ""


def compare(checkout: Checkout, rounds: int) -> bool:
    """Print the medians, and return whether they meet the target. The first round only warms both sides."""
    command = checkout.init()["gates"]["tests"]
    # With an instant agent, an early check would share the cores with the run's check of its base.
    settings = checkout.read("bernstein.yaml")
    assert settings.count("\nquality_gates:\n") == 1
    checkout.write({"bernstein.yaml": settings.replace("\nquality_gates:\n", "\nquality_gates:\n  parallel: 1\n")})
    in_shell, pairs = f"{activation(checkout)}\n{command}", []
    for number in range(rounds + 1):
        # The sandbox goes first. Its change lands in the checkout, where nothing has built it yet.
        pairs.append((time_in_sandbox(checkout, edit(checkout, number)), time_in_checkout(checkout, in_shell)))
    sandbox, shell = map(statistics.median, zip(*pairs[1:], strict=True))
    limit = FACTOR * shell + ALLOWANCE_S
    figures = f"{shell:.2f} s | {sandbox:.2f} s | {limit:.2f} s | {'Yes' if sandbox <= limit else 'No'}"
    print(f"| {checkout.entry.name} | `{command}` | {figures} |", flush=True)
    return sandbox <= limit


def processor_seconds() -> float:
    """What all descendants have used. It waits for bubblewrap's orphans, which hold the sandboxes' time.

    The time of a sandbox that was killed is lost, as when `init` stops a check after 60 s.
    """
    with suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def two_go_tasks(checkout: Checkout) -> None:
    """Print the processor time of `init`, of a run whose two agents edit and test, and of a test in the shell."""

    def change(name: str) -> str:
        return f"printf 'package logrus\\n\\nconst {name} = 1\\n' > {name}.go\n{checkout.entry.test}"

    work = {
        "bernstein init": checkout.init,
        "a run of two tasks": lambda: checkout.run(step("a", change("first")), step("b", change("second"))),
        "one edit and test in the shell": lambda: checkout.shell(change("third")),
    }
    adopt_orphans = ctypes.CDLL(None).prctl
    adopt_orphans(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for label, do in work.items():
        before = processor_seconds()
        do()
        print(f"Go, processor time of {label}: {processor_seconds() - before:.1f} s", flush=True)
    adopt_orphans(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def main(rounds: str = "3", *names: str) -> None:
    names, met = names or ONE_FOR_EACH_TOOL, []
    with Registries(libraries()) as registries:
        if "logrus" in names:
            with checked_out("logrus", registries) as checkout:
                two_go_tasks(checkout)
        print("\n| Project | Check | In the checkout | In the sandbox | Target | Met |\n|---|---|---|---|---|---|")
        for name in names:
            with checked_out(name, registries) as checkout:
                met.append(compare(checkout, int(rounds)))
    print(f"\n{sum(met)} of {len(met)} take at most {FACTOR} times as long, plus {ALLOWANCE_S} s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
