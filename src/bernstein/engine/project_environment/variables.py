"""Gives a sandbox's command the variables of the setting `env`."""

import os
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from bernstein.evidence.records.project_environment import ValuePart
from bernstein.sandbox.protocol import Command

_SCRIPT_FILE = ".bernstein/env.sh"
# The program is looked up before PATH changes, so that a file in the repository cannot pass for the agent.
_EXPORT = ("/bin/sh", "-c", f'set -- "$(command -v "$0" || echo "$0")" "$@"; . "$HOME/{_SCRIPT_FILE}"; exec "$@"')
# A service runs in a folder of its own, and `$PWD` means the work tree there too.
_TREE = '"${BERNSTEIN_WORK_TREE:-$PWD}"'
_SEPARATORS = {"GOFLAGS": " ", "PYTHONPATH": ":"}
"""The lists that keep Bernstein's own entries, which make a check test its own tree and report skipped tests."""


class Variables:
    """The project's variables, with the operator's own filled in. They never enter a process outside a sandbox."""

    def __init__(self, env: Mapping[str, Sequence[ValuePart]]) -> None:
        self._plain: dict[str, str] = {}
        self._shell_words: dict[str, str] = {}
        """The values that only a shell inside the sandbox can work out, since an image has a PATH of its own."""
        self.from_operator = os.fsencode("".join(_operator_assignments(env)))
        """The operator's own values, as the lines of a `.env` file in which to look for secrets."""
        for name, parts in env.items():
            if name == "PATH":
                self._shell_words[name] = _search_path_word(parts)
            elif name in _SEPARATORS:
                self._shell_words[name] = (
                    "".join(map(_shell_word, parts)) + f'"${{{name}:+{_SEPARATORS[name]}${name}}}"'
                )
            elif any(part.kind == "sandbox" for part in parts):
                self._shell_words[name] = "".join(map(_shell_word, parts))
            else:
                self._plain[name] = "".join(map(_text, parts))

    def exported_for(self, argv: Sequence[str]) -> list[str]:
        """Return arguments that run `argv` with all the variables, in a sandbox whose command went through `apply`."""
        return [*_EXPORT, *argv] if self._shell_words else list(argv)

    def apply(self, command: Command, *, keep: Collection[str] = ()) -> Command:
        """Return the command with the variables. They replace the command's own, except those that `keep` names."""
        env = {name: value for name, value in self._plain.items() if name not in keep}
        files = dict(command.home_files)
        if self._shell_words:
            # All are set by one `export`, so that each `$PATH` is the sandbox's own.
            words = [f"{name}={word}" for name, word in self._shell_words.items() if name not in keep]
            files[_SCRIPT_FILE] = os.fsencode(f"export {' '.join(words)}\n") if words else b""
        return replace(command, argv=self.exported_for(command.argv), env={**command.env, **env}, home_files=files)


def _operator_assignments(env: Mapping[str, Sequence[ValuePart]]) -> Iterator[str]:
    """Yield each value under its own name and as its reader has it, since either may show that it is a secret."""
    for name, parts in env.items():
        own = [part for part in parts if part.kind == "operator" and os.environ.get(part.text)]
        yield from (f"{part.text}={_text(part)}\n" for part in own)
        if own:
            yield f"{name}={''.join(map(_text, parts))}\n"


def _text(part: ValuePart) -> str:
    return (os.environ.get(part.text) or part.default or "") if part.kind == "operator" else part.text


def _shell_word(part: ValuePart) -> str:
    if part.kind != "sandbox":
        return shlex.quote(_text(part))
    return _TREE if part.text == "PWD" else f'"${part.text}"'


def _search_path_word(parts: Sequence[ValuePart]) -> str:
    """Return PATH as a word for the shell. A relative folder is put under the work tree, so that it outlasts a `cd`."""
    word = ""
    starts_folder = True
    for part in parts:
        if part.kind == "sandbox":
            word += _shell_word(part)
            starts_folder = False
            continue
        for index, piece in enumerate(_text(part).split(":")):
            if index:
                word += ":"
                starts_folder = True
            if piece:
                word += f"{_TREE}/" if starts_folder and not piece.startswith("/") else ""
                word += shlex.quote(piece)
                starts_folder = False
    return word or "''"
