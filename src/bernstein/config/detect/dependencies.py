"""Tells whether a module that a check could not import is one that the repository expects to be installed."""

import re

from bernstein.config.detect.javascript import package
from bernstein.config.detect.tree import Tree, foreign_folder, table

_PYTHON_MANIFESTS = r"pyproject\.toml|setup\.(py|cfg)|tox\.ini|Pipfile|(uv|poetry)\.lock"
_OWN_NAME = re.compile(r"^\s*(name|description|keywords|packages|py[-_]modules)\s*=.*|#.*", re.MULTILINE)
_REQUIREMENT = re.compile(r"""(?:^\s*|["'])([A-Za-z][\w.-]*)\s*(?:[\["'<>=~!;@]|$)""", re.MULTILINE)
_DISTRIBUTIONS = {
    "pil": "pillow", "bs4": "beautifulsoup4", "sklearn": "scikit_learn", "cv2": "opencv", "attr": "attrs",
    "rest_framework": "djangorestframework", "git": "gitpython",
}  # fmt: skip


def is_python_dependency(tree: Tree, module: str) -> bool:
    """False for a module that nothing declares: the tests may be waiting for a task to write it."""
    wanted = module.partition(".")[0].lower()
    if is_own_python_module(tree, module.partition(".")[0]):
        return False
    wanted = _DISTRIBUTIONS.get(wanted, wanted)
    lists = [path for path in tree.named(r".*\.(txt|in)") if "requirements" in path]
    paths = [path for path in (*tree.named(_PYTHON_MANIFESTS), *lists) if not foreign_folder(path.rpartition("/")[0])]
    tree.load(paths)
    declared = (name for path in paths for name in _REQUIREMENT.findall(_OWN_NAME.sub("", tree.text(path))))
    spelling = re.compile(rf"(py|python_)?{re.escape(wanted)}(_\w+)?")
    return any(spelling.fullmatch(re.sub(r"[-.]", "_", name.lower())) for name in declared)


def is_own_python_module(tree: Tree, name: str) -> bool:
    packages = (path.removesuffix("/__init__.py") for path in tree.named(r"__init__\.py"))
    modules = (path.removesuffix(".py") for path in tree.named(rf"{re.escape(name)}\.py"))
    places = (place.rpartition("/") for place in (*packages, *modules))
    return any(last == name and not tree.has(above, "__init__.py") for above, _, last in places)


def is_node_dependency(tree: Tree, specifier: str) -> bool:
    name = "/".join(specifier.split("/")[: 2 if specifier.startswith("@") else 1])
    manifests = (package(tree, folder) for folder in tree.projects("package.json"))
    return any(name in table(one, key) for one in manifests for key in one if key.endswith("ependencies"))
