"""Hides old copies of the project from a check where nothing can be mounted, by giving it folders made of links.

A Python environment can hold a copy of the project, or lead to the user's checkout. Putting the work tree first on
Python's path is not enough, since a module that the change has moved or removed would still be found there.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from bernstein.sandbox import own_packages
from bernstein.sandbox.folder_patches import Patches, dependency_patches, is_plain_path

_PATH_FILES = ("*.pth", "*editable*.py")
"""The files of `site-packages` with which installers lead Python to other folders."""
_PYTHON_SCRIPT = re.compile(rb"#![^\n]*/python[\d.]*\n|#!/bin/sh\n'''exec' [^\n]*python")


def link_folder(source: Path, target: Path, patches: Patches) -> None:
    """Make `target` look like `source` with the patches applied. Only the folders on the way to a patch are real."""
    target.mkdir(parents=True)
    inner: dict[str, dict[str, bytes | None]] = {}
    for path, content in patches.items():
        name, _, rest = path.partition("/")
        if rest:
            inner.setdefault(name, {})[rest] = content
        elif content is not None:
            (target / name).write_bytes(content)
            (target / name).chmod(0o755)
    for entry in (entry for entry in os.scandir(source) if entry.name not in patches):
        if entry.is_symlink() and "/" not in (sibling := os.readlink(entry)):
            (target / entry.name).symlink_to(sibling)  # as with `lib64`, which must lead to the patched `lib`
        elif entry.name in inner:
            link_folder(Path(entry), target / entry.name, inner[entry.name])
        else:
            (target / entry.name).symlink_to(entry)


def link_environments(folders: Iterable[Path], roots: Sequence[Path], tree: Path, into: Path) -> dict[Path, Path]:
    """Return a stand-in for each folder whose Python environments could import the project from outside the tree.

    Args:
        folders: Dependency folders and installations of Python. An environment comes after any that it is layered over.
        roots: The folders from which the project may have been installed.
        tree: The work tree, which takes the place of each of the `roots`.
        into: A new folder for the stand-ins.
    """
    stand_ins: dict[Path, Path] = {}
    for number, folder in enumerate(dict.fromkeys(folders)):
        if patches := _source_patches(folder, roots, _path_mover({**dict.fromkeys(roots, tree), **stand_ins})):
            stand_ins[folder] = into / str(number)
            link_folder(folder, stand_ins[folder], {**patches, **dict(_start_patches(folder, stand_ins[folder]))})
    return stand_ins


def _path_mover(moves: Mapping[Path, Path]) -> Callable[[bytes], bytes]:
    """Return a function that replaces each of these folders, and so the start of each path below it, in a text."""
    new_by_old = {os.fsencode(old): os.fsencode(new) for old, new in moves.items()}
    longest_first = b"|".join(map(re.escape, sorted(new_by_old, key=len, reverse=True)))
    pattern = re.compile(rb"(?<![\w./-])(?:%b)(?![^/'\"\r\n])" % longest_first)
    return lambda text: pattern.sub(lambda found: new_by_old[found[0]], text)


def _environments(folder: Path) -> list[Path]:
    return [folder] if os.path.isfile(folder / "pyvenv.cfg") else [folder, *own_packages.environments_in([folder])]


def _source_patches(folder: Path, roots: Sequence[Path], move: Callable[[bytes], bytes]) -> Patches:
    """Return the patches that hide the project's copies, and lead editable installs to the work tree."""
    patches: dict[str, bytes | None] = {}
    for root in roots:
        for name, content in dependency_patches(folder, root).items():
            if "site-packages/" in name:
                patches[name] = move(content) if content else None
    globs = [f"lib/python*/site-packages/{pattern}" for pattern in _PATH_FILES]
    for file in (file for environment in _environments(folder) for glob in globs for file in environment.glob(glob)):
        if os.path.isfile(file) and (moved := move(text := file.read_bytes())) != text:
            patches[str(file.relative_to(folder))] = moved
            # Python would take another check's compiled file for current, if its time and size were the same.
            patches[str(file.with_name("__pycache__").relative_to(folder))] = None
    return {name: content for name, content in patches.items() if is_plain_path(folder, os.path.dirname(name))}


def _start_patches(folder: Path, stand_in: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the patches that make each environment's Python, and each of its scripts, start in the stand-in."""
    for environment in _environments(folder):
        if not os.path.isfile(environment / "bin/python3"):
            continue
        place = environment.relative_to(folder)
        # With this file, even the Python of a whole installation takes its packages from the folder that has its link.
        settings = environment / "pyvenv.cfg"
        plain = f"home = {environment / 'bin'}\ninclude-system-site-packages = false\n"
        yield str(place / "pyvenv.cfg"), settings.read_bytes() if os.path.isfile(settings) else os.fsencode(plain)
        python = shlex.quote(str(stand_in / place / "bin/python3"))
        for script in filter(_is_python_script, (environment / "bin").iterdir()):
            # Both the shell and Python can read these lines, and no limit on the length of a `#!` line applies.
            lines = f"#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n"
            lines += f"__import__('runpy').run_path({str(script)!a}, run_name='__main__')\n"
            yield str(place / "bin" / script.name), os.fsencode(lines)


def _is_python_script(path: Path) -> bool:
    if path.is_symlink() or not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return bool(_PYTHON_SCRIPT.match(file.read(4096)))
