"""The only caller of pip. Downloads go to the index that the operator's own pip is configured with."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from bernstein.errors import BernsteinError
from bernstein.evidence.records.text import one_line
from bernstein.features.wheelhouse.target import Target

TIMEOUT_S = 1800
# An index's address can hold a password, and is nobody else's business in a shared build log.
_ADDRESS = re.compile(r"\b[a-z][a-z+]*://\S+|host='[^']*'")


def download(lines: Iterable[str], target: Target, scratch: Path) -> list[Path]:
    """One wheel for each requirement. pip would judge their dependencies' markers for this machine, so it gets none."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (wanted := folder / "wanted.txt").write_text("\n".join(lines) + "\n")
    _pip(
        [
            *("download", "--no-deps", "--only-binary=:all:", f"--dest={folder}", f"--requirement={wanted}"),
            *("--implementation=cp", f"--python-version={target.python}", f"--abi={target.abi}"),
            *(f"--platform={platform}" for platform in target.platforms()),
        ],
        os.environ,
        f"pip could not get the wheels for Python {target.python} on {target.platform}. "
        "Check that its index can be reached, and has wheels for that target that match the lock.",
    )
    return sorted(folder.glob("*.whl"))


def build(source: Path, tools: Iterable[Path], scratch: Path) -> Path:
    """The source's wheel, built with these wheels and no index."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    _pip(
        [
            *("wheel", "--no-deps", "--no-index", "--no-cache-dir", f"--wheel-dir={folder}"),
            *(f"--find-links={tool.as_uri()}" for tool in tools),
            source.resolve().as_uri(),
        ],
        environment | {"PIP_CONFIG_FILE": os.devnull},
        f"pip could not build {source}. Mend the source, or name a wheel with --source.",
    )
    [wheel] = folder.glob("*.whl")
    return wheel


def _pip(arguments: list[str], environment: Mapping[str, str], failure: str) -> None:
    command = [sys.executable, "-P", "-m", "pip", "--quiet", "--no-input", "--disable-pip-version-check", *arguments]
    try:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_S, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise BernsteinError(f"{failure} It took longer than the limit of {TIMEOUT_S // 60} minutes.") from error
    if done.returncode:
        said = _ADDRESS.sub("(address)", done.stderr.decode(errors="replace")).splitlines()
        lines = [one_line(line, 300) for line in said if line.strip() and not line.startswith("WARNING")]
        raise BernsteinError("\n  ".join([failure, *lines[-15:]]))
