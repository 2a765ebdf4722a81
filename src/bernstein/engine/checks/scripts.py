"""Follows a check's command into the make targets, package scripts and script files that it really runs."""

import json
import posixpath
import re
from collections.abc import Iterator

from bernstein.engine.inspection.paths import Read, folders_named, scripts_named

_MAX_PARTS = 50
_MAKE = re.compile(r"(?:\bmake\b|\$[({]MAKE[)}])([^;&|\n]*)")
_RULE = re.compile(r"^([^\s#=:][^\n#=:]*):(?!:?=)([^\n]*)\n((?:\t.*\n|\s*?\n|#.*\n)*)", re.MULTILINE)
_PACKAGE_SCRIPT = re.compile(r"\b(?:npm|yarn|pnpm|bun)\b([^;&|\n]*)")


def text_behind(command: str, read: Read) -> str:
    """Return the command, and all that it runs as far as that can be read from the repository's files."""
    parts = [("", command)]
    for folder, text in parts:
        places = [folder, *(posixpath.join(folder, inner) for inner in folders_named(text))]
        for place in places:
            found = [(place, inner) for inner in _run_by(text, place, read) if inner and (place, inner) not in parts]
            parts += found[: _MAX_PARTS - len(parts)]
    return "\n".join(text for _, text in parts)


def _run_by(text: str, folder: str, read: Read) -> Iterator[str]:
    for name in scripts_named(text):
        yield read(posixpath.join(folder, name))
    for words in _MAKE.findall(text):
        yield _recipes(read(posixpath.join(folder, "Makefile")), words.split())
    for words in _PACKAGE_SCRIPT.findall(text):
        yield _package_scripts(read(posixpath.join(folder, "package.json")), words.split())


def _recipes(makefile: str, words: list[str]) -> str:
    """Return the recipes of those of the words that are targets, or of the first target, with their prerequisites'."""
    rules: dict[str, tuple[list[str], str]] = {}
    for targets, prerequisites, recipe in _RULE.findall(makefile.replace("\r\n", "\n").replace("\\\n", " ") + "\n"):
        needed, _, inline = prerequisites.partition(";")
        for target in targets.split():
            earlier = rules.get(target, ([], ""))
            rules[target] = ([*earlier[0], *needed.split()], f"{earlier[1]}{inline}\n{recipe}")
    first = [target for target in rules if not target.startswith(".")][:1]
    wanted = list(dict.fromkeys(word for word in words if word in rules)) or first
    for target in wanted:
        wanted += [one for one in dict.fromkeys(rules[target][0]) if one in rules and one not in wanted]
    recipes = "\n".join(rules[target][1] for target in wanted)
    used = set(re.findall(r"\$[({](\w+)[)}]", recipes))
    variables = (value for name, value in re.findall(r"(?m)^(\w+) *[:?+]*= *(.*)", makefile) if name in used)
    return "\n".join([recipes, *variables])


def _package_scripts(manifest: str, words: list[str]) -> str:
    try:
        scripts = dict(json.loads(manifest or "{}").get("scripts", {}))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return ""
    names = (prefix + word for word in words for prefix in ("pre", "", "post"))
    return "\n".join(str(scripts[name]) for name in names if name in scripts)
