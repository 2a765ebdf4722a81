"""Filters what an agent writes to its terminal, before the user's terminal gets it.

A terminal answers some escape sequences as if the user had typed, and a few answers repeat text that the program
chose. Others read the clipboard or files. Only whole sequences of the kinds that draw or set a mode therefore pass.
"""

import codecs
import re

MAX_SEQUENCE_CHARS = 2**20

_TOKEN = re.compile(
    r"""(?P<text>[^\x05\x1b\x80-\x9f]+)
    | \x1b\[(?P<control>[0-?]*[ -/]*[@-~])
    | \x1b\](?P<command>[^\x00-\x1f\x7f-\x9f]*)(?:\x07|\x1b\\)
    | \x1b[PX^_k](?:[^\x1b]|\x1b\x1b)*\x1b\\
    | (?P<unfinished>\x1b(?:\[[0-?]*[ -/]*|\][^\x00-\x1f\x7f-\x9f]*\x1b?|[PX^_k](?:[^\x1b]|\x1b\x1b)*\x1b?|[ -/]*)\Z)
    | (?P<short>\x1b(?:[78=>DEHMc]|[()*+][0-~]|\#[3-8]))
    | .""",
    re.VERBOSE | re.DOTALL,
)
_ALLOWED_CONTROL = re.compile(
    r"""[0-?]*[@A-MPSTXZ`a-hl-nqrsu]  # drawing, modes, and reports that hold only numbers or the terminal's name
    | [0-?]*(?:[ ]q|\$p|!p)           # the cursor's shape, the report of a mode, and the soft reset
    | (?:1[468]|2[23])(?:;\d*)*t      # the reports of sizes, and the stack of titles""",
    re.VERBOSE,
)
_ALLOWED_COMMAND = re.compile(
    r"""(?:[012489]|1[012]|104|11[012]|133|777)(?:;.*)?  # titles, colours, links, notifications and prompt marks
    | 52;[cps]*;[A-Za-z0-9+/=]*                          # copying to the clipboard, but not reading it""",
    re.VERBOSE,
)
_ALTERNATE_SCREEN = re.compile(r"\?(?:\d+;)*(?:1049|1047|47)(?:;\d+)*([hl])")
_USUAL_MODES = (
    "\x1b[0m\x1b(B\x0f\x1b>\x1b[?1;1000;1002;1003;1004;1006;1015;2004;2026;2031;2048l\x1b[?7;25h"
    "\x1b7\x1b[r\x1b8\x1b[>4m\x1b[=0u\x1b[0 q"
)
"""Plain text, the usual keys, no reports of the mouse or the focus, a visible cursor, and no scrolling region."""


class OutputFilter:
    """Filters one stream of output, which may be cut at any byte."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""
        self._on_alternate_screen = False

    def feed(self, data: bytes) -> bytes:
        """Return what may be shown of the output so far. An unfinished sequence is held back."""
        text, self._unfinished = self._unfinished + self._decoder.decode(data), ""
        shown = []
        for token in _TOKEN.finditer(text):
            if token["unfinished"] and len(token[0]) <= MAX_SEQUENCE_CHARS:
                self._unfinished = token[0]
            elif _is_allowed(token):
                shown.append(token[0])
                if switch := _ALTERNATE_SCREEN.fullmatch(token["control"] or ""):
                    self._on_alternate_screen = switch[1] == "h"
        return "".join(shown).encode()

    def reset(self) -> bytes:
        """Return the sequences that undo the modes which an agent that was killed may have left on."""
        return (("\x1b[?1049l" if self._on_alternate_screen else "") + _USUAL_MODES).encode()


def _is_allowed(token: re.Match[str]) -> bool:
    if token["control"]:
        return bool(_ALLOWED_CONTROL.fullmatch(token["control"]))
    if token["command"]:
        return bool(_ALLOWED_COMMAND.fullmatch(token["command"]))
    return bool(token["text"] or token["short"])
