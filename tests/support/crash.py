"""The real command, killed at one append: `crash.py WHEN:NAME ARGS...`, by event type, action's kind or number.

`before` and `after` are around the whole append. `unsigned` is before its checkpoint, and `torn` is mid-line.
With `unsynced` it is not killed: the disk refuses to sync that one batch.
"""

import errno
import itertools
import os
import signal
import sys
from unittest.mock import patch

from bernstein.cli.main import main
from bernstein.log import files, layout
from bernstein.log.writer import LogWriter

when, name = sys.argv.pop(1).split(":")
append, appends = LogWriter.append_all, itertools.count()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def is_meant(last):
    return name in (last.action.kind if hasattr(last, "action") else last.TYPE, str(next(appends)))


def crashing(writer, run_id, entries):
    """A batch is cut at that append, as a crash in the middle of its write could cut it."""
    meant = next((number for number, (_, events) in enumerate(entries) if is_meant(events[-1])), None)
    if meant is None:
        return append(writer, run_id, entries)
    if when == "unsynced":
        with patch("os.fsync", side_effect=OSError(errno.EIO, "Input/output error")):
            return append(writer, run_id, entries)
    if meant:
        append(writer, run_id, entries[:meant])
    overwrite = files.overwrite

    def in_place_of_the_checkpoint(path, *args, **options):
        if path.name != layout.CHECKPOINT:
            return overwrite(path, *args, **options)
        day = max(writer.directory.glob("*.jsonl"))
        os.truncate(day, day.stat().st_size - 40 * (when == "torn"))
        return die()

    if when in ("torn", "unsigned"):
        files.overwrite = in_place_of_the_checkpoint
    if when != "before":
        append(writer, run_id, [entries[meant]])
    return die()


LogWriter.append_all = crashing
main()
