"""Both verifiers, in this process, as exit codes. Any other exception than a refusal fails the test."""

import runpy
from pathlib import Path

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.errors import EvidenceError, UndecidedError, UsageError

AUDIT = Path(__file__).parents[2] / "audit"
stand_alone = runpy.run_path(str(AUDIT / "verify.py"))["verify"]


def ours(trust, evidence):
    """`trust` is a trust file or a list of them. `evidence` is a bundle, or a folder `.sdd/audit`."""
    files = trust if isinstance(trust, list) else [trust]
    try:
        if evidence.is_file():
            found = EvidenceReader(evidence.parent, files).verify_bundle(evidence)
            return 3 if found.run.has_revoked_key(found.bundle.key_history) else 0, ""
        log = EvidenceReader(evidence.parents[1], files).verify_log().log
    except (EvidenceError, UndecidedError, UsageError) as error:
        return error.exit_code, str(error)
    return 3 if log.verified_head.unproved or log.verified_head.key_history.revoked_ranges() or log.withheld else 0, ""


def both(trust, evidence):
    files = trust if isinstance(trust, list) else [trust]
    return ours(files, evidence)[0], stand_alone(*files, evidence)[0]
