"""Keeps an agent's conversation between the attempts of a session.

It is kept in the run's scratch folder, and is no evidence. It therefore goes when the run is sealed or cleaned.
"""

import os
import re
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from bernstein.agents.interactive import Interface
from bernstein.engine.interactive.folders import CONVERSATION
from bernstein.git.workspace import folders

MAX_BYTES = 256 * 2**20
_JSON_STRING = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"')


def keep_conversation(run_folder: Path, home: Path, interface: Interface, redact: Callable[[bytes], bytes]) -> None:
    """Copy the conversation out of the home folder of an agent that has ended, without its credentials.

    If the home folder has none, the conversation that was kept earlier stays.
    """
    new = run_folder / f"{CONVERSATION}.new"
    folders.remove(new)
    room = MAX_BYTES
    # The newest come last, because agents take the file that was written last for the latest conversation.
    for name, status in sorted(_files_below(home, interface.conversation), key=lambda file: file[1].st_mtime_ns):
        if status.st_size <= room and os.access(home / name, os.R_OK):
            room -= status.st_size
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_bytes(_redacted(home / name, redact))
            os.utime(new / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    if new.exists():
        folders.remove(run_folder / CONVERSATION)
        new.rename(run_folder / CONVERSATION)


def _redacted(path: Path, redact: Callable[[bytes], bytes]) -> bytes:
    """Return a file without its credentials. In JSON, no mask may reach from one string into the next."""
    data = path.read_bytes()
    masked = redact(data)
    if masked == data or path.suffix not in (".json", ".jsonl"):
        return masked
    return _JSON_STRING.sub(lambda string: redact(string[0]), data)


def kept_conversation(run_folder: Path) -> dict[str, bytes]:
    """Return the kept files, oldest first, by their paths in the home folder."""
    files = sorted(_files_below(run_folder, (CONVERSATION,)), key=lambda file: file[1].st_mtime_ns)
    return {name.removeprefix(f"{CONVERSATION}/"): (run_folder / name).read_bytes() for name, _ in files}


def _files_below(top: Path, names: tuple[str, ...]) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the regular files in these folders. No link is followed, since the agent could point one anywhere."""
    for name in names:
        if folders.is_real_folder(top, name):
            for folder, _, files in os.walk(top / name):
                for path in (Path(folder, file) for file in files):
                    if stat.S_ISREG((status := path.lstat()).st_mode):
                        yield str(path.relative_to(top)), status
