"""Runs one conformance case in a process of its own.

It reads the `AgentUnderTest` as JSON from standard input, and writes the `Findings` as JSON to standard output.
"""

import sys
from pathlib import Path

from bernstein.errors import BernsteinError
from bernstein.features.conformance.cases import run_case
from bernstein.features.conformance.trial import AgentUnderTest

if __name__ == "__main__":
    case, folder, seconds_to_call = sys.argv[1:]
    try:
        subject = AgentUnderTest.model_validate_json(sys.stdin.buffer.read())
        print(run_case(case, subject, Path(folder), float(seconds_to_call)).model_dump_json())
    except (BernsteinError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 1))
    except KeyboardInterrupt:
        sys.exit(1)
