"""The names of the files in a log's folder. `audit/FORMAT.md` describes what they hold."""

import os
import re
from pathlib import Path

CHECKPOINT = "checkpoint"
DAY_FILE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}\.jsonl")


def day_files(directory: Path) -> list[str]:
    """Return the names of the day files that have not been archived, oldest first."""
    return sorted(name for name in os.listdir(directory) if DAY_FILE.fullmatch(name))
