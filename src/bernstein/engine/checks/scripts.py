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


def text_behind(command: str, read: Read, project_folder: str = "") -> str:
    """Return the command, and all that it runs as far as that can be read from the repository's files."""
    parts = [(project_folder, command)]
    # The list grows while it is walked, so each part that is found is searched in turn.
    for folder, text in parts:
        working_folders = [folder, *(posixpath.join(folder, inner) for inner in folders_named(text))]
        for working_folder in working_folders:
            new_parts = [
                (working_folder, inner)
                for inner in _texts_run_by(text, working_folder, read)
                if inner and (working_folder, inner) not in parts
            ]
            parts += new_parts[: _MAX_PARTS - len(parts)]
    return "\n".join(text for _, text in parts)


def _texts_run_by(text: str, folder: str, read: Read) -> Iterator[str]:
    """Yield the text of each script, make recipe and package script that `text` runs directly from `folder`."""
    for name in scripts_named(text):
        yield read(posixpath.join(folder, name))
    for words in _MAKE.findall(text):
        yield _make_recipes(read(posixpath.join(folder, "Makefile")), words.split())
    for words in _PACKAGE_SCRIPT.findall(text):
        yield _package_scripts(read(posixpath.join(folder, "package.json")), words.split())


def _make_recipes(makefile: str, words: list[str]) -> str:
    """Return the recipes that `make WORDS` runs, with their prerequisites' recipes and the variables that they use."""
    rules: dict[str, tuple[list[str], str]] = {}
    for targets, prerequisites, recipe in _RULE.findall(makefile.replace("\r\n", "\n").replace("\\\n", " ") + "\n"):
        prerequisite_names, _, inline_recipe = prerequisites.partition(";")
        for target in targets.split():
            earlier_names, earlier_recipe = rules.get(target, ([], ""))
            rules[target] = (
                [*earlier_names, *prerequisite_names.split()],
                f"{earlier_recipe}{inline_recipe}\n{recipe}",
            )
    default_target = [target for target in rules if not target.startswith(".")][:1]
    wanted = list(dict.fromkeys(word for word in words if word in rules)) or default_target
    for target in wanted:
        wanted += [name for name in dict.fromkeys(rules[target][0]) if name in rules and name not in wanted]
    recipes = "\n".join(rules[target][1] for target in wanted)
    used_variables = set(re.findall(r"\$[({](\w+)[)}]", recipes))
    variables = (value for name, value in re.findall(r"(?m)^(\w+) *[:?+]*= *(.*)", makefile) if name in used_variables)
    return "\n".join([recipes, *variables])


def _package_scripts(manifest: str, words: list[str]) -> str:
    """Return the scripts of a package.json that the words name, with their `pre` and `post` scripts."""
    try:
        scripts = dict(json.loads(manifest or "{}").get("scripts", {}))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return ""
    names = (prefix + word for word in words for prefix in ("pre", "", "post"))
    return "\n".join(str(scripts[name]) for name in names if name in scripts)
