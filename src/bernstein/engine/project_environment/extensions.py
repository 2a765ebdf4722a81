"""Compiles the project's own Python extensions from the tree under test, in the sandbox of an agent or a check.

An editable install leaves them among the checkout's ignored files, or in the environment. They were made from older
code, and without them the tests fail, or skip the compiled code.
"""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from bernstein.sandbox.compiled_projects import CompiledProject
from bernstein.sandbox.protocol import Command

FAILURE = "Bernstein could not compile the extensions of"
"""How the output of a check begins if the build failed."""

_SCRIPT = ".bernstein/build-extensions"
_MADE = b"bernstein: the build made "
_DONE = b"bernstein: the build has ended"
_NEEDS_NO_BUILD = re.compile(r"(lint|type_check|tests-(js|go|rust|maven|gradle))(-|$)")
_BUILDS_ITSELF = re.compile(r"\b(build_ext|maturin develop|tox|nox)\b")

# `--target` leaves the environment as it is. That may be read-only, or under `--sandbox worktree` the user's own.
_FUNCTIONS = f"""\
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
attempt() {{
    echo "\\$ $*" >> "$scratch/log"
    "$@" >> "$scratch/log" 2>&1 < /dev/null
}}
can_import() {{
    "$1" -I -c "import $2" 2> /dev/null || ! echo "Its environment has no $2." >> "$scratch/log"
}}
install_with() {{
    name=$1 folder=$2 python=$3/bin/python3
    shift 3
    set -- --no-deps "$@" --editable "./$folder"
    # The environment may have a uv of its own, from tox-uv for one, which cannot read the cache of the user's version.
    IFS=:
    for bin in $PATH; do
        unset IFS
        [ -x "$bin/uv" ] || continue
        for isolation in --build-isolation --no-build-isolation; do
            attempt "$bin/uv" pip install --offline $isolation --python "$python" --reinstall-package "$name" "$@" &&
                return
        done
    done
    can_import "$python" pip && attempt "$python" -m pip install --no-index --no-build-isolation --force-reinstall "$@"
}}
in_source() {{
    install_with "$@" --target "$scratch/$1" && return
    # A new virtual environment of Python 3.11 has a setuptools that can do only this.
    python=$(cd "$3" && pwd)/bin/python3
    [ -f "$2/setup.py" ] && can_import "$python" setuptools &&
        (cd "./$2" && attempt "$python" setup.py build_ext -i -b "$scratch/b" -t "$scratch/t")
}}
in_environment() {{
    case $3 in /*) ;; *) [ ! -L "$3" ] && {{ install_with "$@"; return; }} ;; esac
    echo "Its build backend writes to the environment $3, of which this sandbox has no copy." >> "$scratch/log"
    return 1
}}
fail() {{
    echo "{FAILURE} $1."
    cat "$scratch/log"
    exit 1
}}
"""
_BEFORE_CHECK = f'sh ~/{_SCRIPT} && exec "$@"'
# An agent starts even if the build fails, since fixing that may be its task.
_BEFORE_AGENT = f"""\
untracked() {{ git -c core.quotePath=false ls-files --others --exclude-standard; }} 2> /dev/null
untracked > ~/{_SCRIPT}.before
sh ~/{_SCRIPT} > ~/{_SCRIPT}.log 2>&1
untracked | grep -vxFf ~/{_SCRIPT}.before > ~/{_SCRIPT}.made
sed 's,^,/,' ~/{_SCRIPT}.made >> .git/info/exclude
sed 's,^,{_MADE.decode()},' ~/{_SCRIPT}.made
echo {_DONE.decode()}
exec "$@"
"""


def check_needs_build(name: str, command: Command) -> bool:
    """Return whether a check may import the extensions, and does not compile them itself."""
    return not (_NEEDS_NO_BUILD.match(name) or _BUILDS_ITSELF.search(command.argv[-1]))


def with_build(command: Command, projects: Sequence[CompiledProject], made: list[str]) -> Command:
    """Return a command that first compiles the projects.

    If the command's writes are kept, the files that the build makes and git does not ignore are added to `made`.
    """
    lines = [_FUNCTIONS]
    for project in projects:
        function = "in_source" if project.builds_in_source else "in_environment"
        arguments = shlex.join([project.name, project.folder, project.environment])
        lines.append(f"{function} {arguments} || fail {shlex.quote(project.name)}\n")
    is_building = command.keeps_writes

    def read_line(line: bytes) -> None:
        nonlocal is_building
        if is_building and line == _DONE:
            is_building = False
        elif is_building and line.startswith(_MADE):
            name = os.fsdecode(line.removeprefix(_MADE))
            if name.isprintable() and {"", ".", ".."}.isdisjoint(name.split("/")):
                made.append(name)
        elif command.on_line:
            command.on_line(line)

    return replace(
        command,
        argv=["/bin/sh", "-c", _BEFORE_AGENT if command.keeps_writes else _BEFORE_CHECK, "sh", *command.argv],
        home_files={**command.home_files, _SCRIPT: os.fsencode("".join(lines))},
        on_line=read_line,
    )
