"""The only caller of pip. Downloads go to the index that the operator's own pip is configured with."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from bernstein.errors import BernsteinError
from bernstein.features.wheelhouse.target import Target
from bernstein.text.display import one_line

TIMEOUT_S = 1800
# pip's errors are shown without addresses: an index's URL can hold a password, and build logs are often shared.
_URL_OR_HOST = re.compile(r"\b[a-z][a-z+]*://\S+|host='[^']*'")


def download(lines: Iterable[str], target: Target, scratch: Path) -> list[Path]:
    """Download one wheel for each requirement line, without its dependencies.

    pip would evaluate the dependencies' markers for this machine and not for the target, so `collect` follows them
    instead.
    """
    folder = Path(tempfile.mkdtemp(dir=scratch))
    requirements_file = folder / "wanted.txt"
    requirements_file.write_text("\n".join(lines) + "\n")
    _run_pip(
        [
            *("download", "--no-deps", "--only-binary=:all:", f"--dest={folder}", f"--requirement={requirements_file}"),
            *("--implementation=cp", f"--python-version={target.python}", f"--abi={target.abi}"),
            *(f"--platform={platform}" for platform in target.platforms()),
        ],
        os.environ,
        f"pip could not get the wheels for Python {target.python} on {target.platform}. "
        "Check that its index can be reached, and has wheels for that target that match the lock.",
    )
    return sorted(folder.glob("*.whl"))


def build(source: Path, tools: Iterable[Path], scratch: Path) -> Path:
    """Build a wheel from the source folder, with no index. `tools` are the wheels of its build requirements."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    _run_pip(
        [
            *("wheel", "--no-deps", "--no-index", "--no-cache-dir", f"--wheel-dir={folder}"),
            *(f"--find-links={tool.as_uri()}" for tool in tools),
            source.resolve().as_uri(),
        ],
        environment | {"PIP_CONFIG_FILE": os.devnull},
        f"pip could not build {source}. Fix the source, or name a wheel with --source.",
    )
    [wheel] = folder.glob("*.whl")
    return wheel


def _run_pip(arguments: list[str], environment: Mapping[str, str], failure: str) -> None:
    """Run pip. If it fails, raise BernsteinError with the `failure` message and the end of pip's own errors."""
    command = [sys.executable, "-P", "-m", "pip", "--quiet", "--no-input", "--disable-pip-version-check", *arguments]
    try:
        process = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_S, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise BernsteinError(f"{failure} It took longer than the limit of {TIMEOUT_S // 60} minutes.") from error
    if process.returncode:
        stderr_lines = _URL_OR_HOST.sub("(address)", process.stderr.decode(errors="replace")).splitlines()
        lines = [one_line(line, 300) for line in stderr_lines if line.strip() and not line.startswith("WARNING")]
        raise BernsteinError("\n  ".join([failure, *lines[-15:]]))
