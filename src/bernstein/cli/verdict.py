"""Prints a verifier's result, in words or as JSON, and exits with its code."""

import sys
from collections.abc import Callable
from typing import NoReturn, TypeVar

from bernstein.api.evidence.result import STATUS_BY_EXIT_CODE, VERIFIED, VerificationResult
from bernstein.cli.terminal import show, show_json, show_on_stderr
from bernstein.errors import EvidenceError, UndecidedError

T = TypeVar("T")


def exit_with(result: VerificationResult, as_json: bool) -> NoReturn:
    """Print the result on stdout, and exit with its code."""
    exit_code, fields, lines = result
    status = STATUS_BY_EXIT_CODE[exit_code]
    if as_json:
        show_json({"status": status, "verified": exit_code == VERIFIED, **fields, "explanation": lines})
    else:
        show(f"{status.upper()}: " + "\n  ".join(lines))
    sys.exit(exit_code)


def verify_or_exit(verify: Callable[[], T], as_json: bool) -> T:
    """Return what `verify` returns. If it finds the evidence bad or undecided, print that verdict and exit."""
    try:
        return verify()
    except (EvidenceError, UndecidedError) as error:
        if as_json:
            exit_with(VerificationResult(error.exit_code, {"error": str(error)}, [str(error)]), as_json)
        show_on_stderr(f"{STATUS_BY_EXIT_CODE[error.exit_code].upper()}: {error}")
        sys.exit(error.exit_code)
