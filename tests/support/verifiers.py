"""Both verifiers, in this process, as exit codes. Any other exception than a refusal fails the test."""

import runpy
from pathlib import Path

from bernstein.api.review import Review
from bernstein.errors import EvidenceError, UndecidedError

AUDIT = Path(__file__).parents[2] / "audit"
stand_alone = runpy.run_path(str(AUDIT / "verify.py"))["verify"]


def ours(trust, evidence):
    """`evidence` is a bundle, or a folder `.sdd/audit`."""
    try:
        if evidence.is_file():
            found = Review(evidence.parent, [trust]).bundle(evidence)
            return 3 if found.run.doubted(found.bundle.signers) else 0, ""
        log = Review(evidence.parents[1], [trust]).audit().log
    except (EvidenceError, UndecidedError) as error:
        return error.exit_code, str(error)
    return 3 if log.proof.unproved or log.proof.signers.doubted() or log.withheld else 0, ""


def both(trust, evidence):
    return ours(trust, evidence)[0], stand_alone(trust, evidence)[0]
