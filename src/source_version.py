"""Works out the version of a build. The build back end runs this file, and it is not part of the package.

An installer leaves a package alone if it already has that version, so each source needs a version of its own.
"""

import hashlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
_AUDITORS_FILES = ("audit/FORMAT.md", "audit/verify.html", "audit/verify.py")
PACKAGED_FILES = ("CHANGELOG.md", "LICENSE", "README.md", "SECURITY.md", "pyproject.toml", *_AUDITORS_FILES)
PACKAGED_FOLDERS = ("audit/schemas", "docs", "policies", "src/bernstein")
LITTER = frozenset({"__pycache__", ".DS_Store"})


def version() -> str:
    """Return the release's number and a digest of all that goes into the wheel, such as `0.2.0+src1f0c9a7be3d4`.

    Only names and contents count, so a clone, a copy and an archive of one source get the same version.
    """
    names = list(PACKAGED_FILES)
    for folder in PACKAGED_FOLDERS:
        found = (path.relative_to(ROOT) for path in (ROOT / folder).rglob("*") if path.is_file())
        names += [path.as_posix() for path in found if LITTER.isdisjoint(path.parts)]
    digest = hashlib.sha256()
    for name in sorted(names):
        digest.update(name.encode() + b"\0" + hashlib.sha256((ROOT / name).read_bytes()).digest())
    [release] = re.findall(r'(?m)^__version__ = "(.+)"', (ROOT / "src/bernstein/__init__.py").read_text("utf-8"))
    # With no dot after `src`, since installers would drop the leading zeros of a part that holds only digits.
    return f"{release}+src{digest.hexdigest()[:12]}"
