"""Shows detection one project of a large repository as if it were the whole repository."""

from collections.abc import Collection

from bernstein.config.detect.tree import CommitFiles, join
from bernstein.config.project_folder import enclosing_folders

_PRE_COMMIT = ".pre-commit-config.yaml"
_RUFF_FILES = ("ruff.toml", ".ruff.toml")
_INHERITED = (
    ("bun.lock", "bun.lockb", "pnpm-lock.yaml", "yarn.lock", "package-lock.json"),
    ("uv.lock", "poetry.lock"),
    ("go.mod",),
    _RUFF_FILES,
)
"""The files with which a workspace chooses its members' tools. Of each kind, those in the nearest folder count."""


def project_tree(tree: CommitFiles, folder: str) -> CommitFiles:
    """Return the project's files by their paths from its folder, with those that it inherits from the folders above."""
    if not folder:
        return tree
    prefix = f"{folder}/"
    sources = {path.removeprefix(prefix): path for path in tree.paths if path.startswith(prefix)}
    for names in _INHERITED:
        nearest = next((parent for parent in enclosing_folders(folder) if tree.has(parent, *names)), folder)
        sources |= {name: join(nearest, name) for name in names if tree.has(nearest, name)}
    # Git runs only the hooks of the root, wherever a commit is made.
    sources.pop(_PRE_COMMIT, None)
    if tree.has("", _PRE_COMMIT):
        sources[_PRE_COMMIT] = _PRE_COMMIT
    if any(path.endswith(".py") for path in sources):
        for parent in enclosing_folders(folder):
            if "[tool.ruff" in tree.text(parent, "pyproject.toml"):
                sources.setdefault("ruff.toml", join(parent, "pyproject.toml"))
    else:
        sources = {path: source for path, source in sources.items() if path not in _RUFF_FILES}

    def read(paths: Collection[str]) -> dict[str, str]:
        tree.load(sources[path] for path in paths)
        return {path: tree.text(sources[path]) for path in paths}

    return CommitFiles(sources, read)
