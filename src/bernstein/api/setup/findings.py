"""The result of one of the tests that `doctor` makes."""

import re
from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "warning", "problem"]


@dataclass(frozen=True)
class Finding:
    """What one test found. A problem would stop a run, and a warning would not."""

    name: str
    status: Status
    detail: str
    remedy: str = ""


def finding_from_error(name: str, error: Exception, status: Status = "problem") -> Finding:
    """Split an error's message into its first sentence, which is the cause, and the rest, which is the remedy."""
    cause, *remedy = re.split(r"(?<=\.) (?=[A-Z])|\n", str(error), maxsplit=1)
    return Finding(name, status, cause, "".join(remedy) or "Fix that, and run `bernstein doctor` again.")
