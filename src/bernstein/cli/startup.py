"""Makes the process behave the same however it was started: in any locale, and with closed standard streams."""

import codecs
import locale
import os
import sys
from typing import Any

import click


def open_closed_streams() -> None:
    """Point each closed standard stream at the null device.

    Otherwise the next file that is opened, such as the log, would get that descriptor and receive a child's output.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # The lowest free descriptor is this stream's own, since the earlier ones are open by now.
            stream = open(os.devnull, mode, encoding="utf-8")  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
            setattr(sys, f"__{name}__", stream)


def restart_in_utf8_mode() -> None:
    """Replace this process with one that encodes commands, paths and variables as UTF-8, unless it does so already.

    Input files are Unicode and every sandbox has a UTF-8 locale, so any other encoding would fail or garble their text.
    Python chooses the encoding only when it starts.
    """
    if sys.getfilesystemencoding() != "utf-8":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])  # noqa: S606


def _terminal_encoding() -> str:
    """Return the locale's encoding, or UTF-8 if it is ASCII.

    ASCII means that no locale was set, as under cron, and not that the reader wants escapes.
    """
    name = codecs.lookup(locale.getencoding()).name
    return "utf-8" if name == "ascii" else name


def set_output_encoding() -> None:
    """Print in the terminal's encoding, with escapes for the characters that it lacks."""
    restarted = "utf8" in sys._xoptions and not os.environ.get("PYTHONIOENCODING")
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            encoding = _terminal_encoding() if restarted else stream.encoding
            reconfigure(encoding="utf-8" if encoding.lower() == "ascii" else encoding, errors="backslashreplace")


class _TypedText(click.types.StringParamType):
    """A text argument that is decoded in the terminal's encoding if it is neither UTF-8 nor an existing path."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = super().convert(value, param, ctx)
        raw = os.fsencode(text)
        if raw.decode(errors="replace") == text or os.path.lexists(raw):
            return text
        return raw.decode(_terminal_encoding(), errors="surrogateescape")


def decode_text_arguments(command: click.Command) -> None:
    """Read an argument that is not UTF-8, such as a goal, in the terminal's encoding. A file's name keeps its bytes."""
    for parameter in command.params:
        if parameter.type is click.STRING:
            parameter.type = _TypedText()
    for subcommand in getattr(command, "commands", {}).values():
        decode_text_arguments(subcommand)
