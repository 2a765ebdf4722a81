"""The two verifiers that an auditor can use without installing Bernstein."""

from pathlib import Path

VERIFIERS = ("verify.html", "verify.py")


def auditor_files() -> dict[str, bytes]:
    """Return the content of each verifier by its file name: from this package in a wheel, or `audit/` in a checkout."""
    packaged = Path(__file__).parent / "shipped"
    root = packaged if packaged.is_dir() else Path(__file__).parents[3]
    return {name: (root / "audit" / name).read_bytes() for name in VERIFIERS}
