"""Times `audit siem` in each format on a long log of runs, beside `audit verify`.

Usage: python benchmarks/exports.py [RECORDS] [ROUNDS]
"""

import sys
import tempfile
from pathlib import Path

from long_log import with_runs
from stopwatch import Command, compare

FORMATS = ("json", "ocsf", "otlp-logs", "otlp-traces")


def main(records: int = 100_000, rounds: int = 1) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = with_runs(Path(folder) / "runs", records)
        export = 'rm -f "../$0" && exec bernstein audit siem --format "$0" -o "../$0"'
        commands = {form: Command(["sh", "-c", export, form], root) for form in FORMATS}
        commands["floor: audit verify"] = Command(["bernstein", "audit", "verify"], root)
        compare(f"audit siem, {records} records of runs", commands, rounds)
        again = {
            form: Command(["bernstein", "audit", "siem", "--format", form, "-o", f"../{form}"], root)
            for form in FORMATS
        }
        compare("audit siem, with nothing new to append", again, rounds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
