"""Tells whether a module that a check could not import is one that the repository expects to be installed."""

import re

from bernstein.config.detect.javascript import package
from bernstein.config.detect.tree import CommitFiles, foreign_folder, table

_PYTHON_MANIFESTS = r"pyproject\.toml|setup\.(py|cfg)|tox\.ini|Pipfile|(uv|poetry)\.lock"
# Lines that name the project itself, and comments. Neither declares a dependency.
_OWN_NAME = re.compile(r"^\s*(name|description|keywords|packages|py[-_]modules)\s*=.*|#.*", re.MULTILINE)
_REQUIREMENT = re.compile(r"""(?:^\s*|["'])([A-Za-z][\w.-]*)\s*(?:[\["'<>=~!;@]|$)""", re.MULTILINE)
# Well-known modules whose distribution has another name.
_DISTRIBUTIONS = {
    "pil": "pillow", "bs4": "beautifulsoup4", "sklearn": "scikit_learn", "cv2": "opencv", "attr": "attrs",
    "rest_framework": "djangorestframework", "git": "gitpython",
}  # fmt: skip


def is_python_dependency(tree: CommitFiles, module: str) -> bool:
    """Return whether a manifest or a requirements file declares the distribution of this module.

    A module that nothing declares is not a missing dependency, because the tests may be waiting for a task to write it.
    """
    distribution = module.partition(".")[0].lower()
    if is_own_python_module(tree, module.partition(".")[0]):
        return False
    distribution = _DISTRIBUTIONS.get(distribution, distribution)
    requirement_files = [path for path in tree.named(r".*\.(txt|in)") if "requirements" in path]
    paths = [
        path
        for path in (*tree.named(_PYTHON_MANIFESTS), *requirement_files)
        if not foreign_folder(path.rpartition("/")[0])
    ]
    tree.load(paths)
    declared = (name for path in paths for name in _REQUIREMENT.findall(_OWN_NAME.sub("", tree.text(path))))
    spelling = re.compile(rf"(py|python_)?{re.escape(distribution)}(_\w+)?")
    return any(spelling.fullmatch(re.sub(r"[-.]", "_", name.lower())) for name in declared)


def is_own_python_module(tree: CommitFiles, name: str) -> bool:
    """Return whether the tree has a top-level module or package of this name."""
    packages = (path.removesuffix("/__init__.py") for path in tree.named(r"__init__\.py"))
    modules = (path.removesuffix(".py") for path in tree.named(rf"{re.escape(name)}\.py"))
    candidates = (path.rpartition("/") for path in (*packages, *modules))
    return any(last == name and not tree.has(parent, "__init__.py") for parent, _, last in candidates)


def is_node_dependency(tree: CommitFiles, specifier: str) -> bool:
    """Return whether any `package.json` declares the package that an import specifier names."""
    name = "/".join(specifier.split("/")[: 2 if specifier.startswith("@") else 1])
    manifests = (package(tree, folder) for folder in tree.projects("package.json"))
    return any(
        name in table(manifest, key) for manifest in manifests for key in manifest if key.endswith("ependencies")
    )
