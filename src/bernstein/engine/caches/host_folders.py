"""Asks the user's tools where they keep their folders.

A tool is asked from the home folder and never from the checkout, where it would load the repository's plugins.
"""

import asyncio
import base64
import contextlib
import hashlib
import os
import re
import subprocess
import time
from pathlib import Path

from bernstein.config.ecosystems.catalog import credential_files, host_paths
from bernstein.config.ecosystems.model import HostFolder
from bernstein.crypto.canonical import sha256
from bernstein.system.programs import find_program, host_path, reached_through

ASK_TIMEOUT_S = 20
ANSWER_LIFETIME_S = 24 * 3600

_NO_DOWNLOADS = {"COREPACK_ENABLE_NETWORK": "0", "GOTOOLCHAIN": "local", "NPM_CONFIG_UPDATE_NOTIFIER": "false"}
_SESSION_VARIABLES = ("PWD", "OLDPWD", "_", "SSH_AUTH_SOCK", "SSH_TTY", "TMUX", "GPG_TTY")


async def find_folder(wanted: HostFolder, root: Path, answers: Path) -> Path | None:
    """Return a tool's folder, or None if it does not exist. `answers` is where tools' answers are remembered."""
    answer = await asyncio.to_thread(_answer, wanted, root, answers) if wanted.ask else None
    candidates = [Path(answer)] if answer else host_paths(wanted.paths)[:1]
    return next((path for path in candidates if path.is_absolute() and os.path.isdir(path)), None)  # noqa: ASYNC240


def _answer(wanted: HostFolder, root: Path, answers: Path) -> str | None:
    """Return what the tool says. Some take a second to start, so an answer is reused until their settings change."""
    program = find_program(wanted.ask[0])
    if program is None:
        return None
    files = [(str(path), os.stat(path).st_mtime_ns) for path in (Path(program), *credential_files())]
    variables = sorted(item for item in os.environ.items() if "/" in item[1] and item[0] not in _SESSION_VARIABLES)
    remembered = answers / sha256(ascii((wanted.ask, wanted.answer, files, variables)).encode())
    with contextlib.suppress(FileNotFoundError):
        if 0 <= time.time() - remembered.stat().st_mtime < ANSWER_LIFETIME_S:
            return os.fsdecode(remembered.read_bytes())
    try:
        output = subprocess.run(
            [program, *wanted.ask[1:]],
            cwd="/" if reached_through(Path.home(), root) else Path.home(),
            env={**os.environ, **_NO_DOWNLOADS, "PATH": host_path(), "NO_COLOR": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=ASK_TIMEOUT_S,
            check=False,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(wanted.answer, os.fsdecode(output))
    answer = found[found.lastindex or 0].strip() if found else ""
    with contextlib.suppress(OSError):  # the folder above is missing until the checkout has a log
        answers.mkdir(exist_ok=True)
        remembered.write_bytes(os.fsencode(answer))
    return answer


def environment_of(project: Path, environments: Path) -> Path | None:
    """Return the newest of a project's virtual environments in a folder that holds those of many projects.

    Poetry and Pipenv put a digest of the project's path into each environment's name.
    """
    digest = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(project.resolve())).digest()).decode()[:8]
    found = [path.parent for path in environments.glob(f"*-{digest}*/pyvenv.cfg")]
    return max(found, key=lambda folder: (folder / "bin").stat().st_mtime, default=None)
