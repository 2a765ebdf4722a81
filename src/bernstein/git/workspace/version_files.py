"""Works out the version files that setuptools-scm, hatch-vcs and pdm-backend would write from a commit's tags.

The build backend is not run. It is seldom installed, since installers fetch it for each build, and it would run the
repository's code. For the same reason, a project's own regular expressions, commands and functions are not used.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from packaging.version import InvalidVersion, Version

from bernstein.git.command import Git
from bernstein.text.toml import bounded_toml

_PYTHON_TEMPLATE = """\
# This file was generated from the repository's tags. Do not change it, and do not commit it.
from __future__ import annotations

__all__ = ["__commit_id__", "__version__", "__version_tuple__", "commit_id", "version", "version_tuple"]

version: str = {version!r}
version_tuple: tuple[int | str, ...] = {version_tuple!r}
commit_id: str | None = {commit_id!r}
__version__ = version
__version_tuple__ = version_tuple
__commit_id__ = commit_id
"""
_FIELD = re.compile(r"\{\{|\}\}|\{([\w.]*)(![rs])?\}")
_VERSION_IN_TAG = re.compile(r"(?:^|[-/_@])[vV]?(\d[^+/@]{0,99})(?:\+.*)?$")
_SETUP_PY_OPTION = re.compile(
    r"""\b(write_to|version_file|version_scheme|local_scheme|fallback_version)["']?\s*[:=]\s*["']([^"'\n]+)["']\s*[,})]"""
)


@dataclass(frozen=True)
class VersionFile:
    """One version file that a project declares, with the options that decide its content."""

    path: str
    """The file's path, from the repository's top folder."""
    template: str
    options: dict[str, Any]
    """The options, under the names that setuptools-scm gives them."""
    node_length: int = 9

    def content(self, git: Git, commit: str) -> bytes:
        """Return the file for this commit."""
        tag, distance = _nearest_tag(git, commit, self.options)
        node = f"g{commit[: self.node_length]}"
        version = _next_version(tag, distance, self.options.get("version_scheme")) if distance else str(tag)
        if distance and "no-local-version" not in str(self.options.get("local_scheme")):
            version += "" if self.options.get("local_scheme") == "dirty-tag" else f"+{node}"
        fields = {"": version, "0": version, "version": version, "version_tuple": _as_tuple(Version(version))}
        fields |= {"commit_id": node, "scm_version.short_node": node, "scm_version.node": f"g{commit}"}

        # `str.format` would let the template read any attribute of this process's objects.
        def fill(field: re.Match[str]) -> str:
            if field[1] is None:
                return field[0][0]
            return (repr if field[2] == "!r" else str)(fields.get(field[1]))

        return _FIELD.sub(fill, self.template).encode(errors="replace")


def declared_files(folder: str, pyproject: str, setup_py: str, *, has_src: bool) -> Iterator[VersionFile]:
    """Yield the version files that these texts of the project in `folder` declare."""
    try:
        tools = _table(bounded_toml(pyproject), "tool")
    except (ValueError, RecursionError):
        tools = {}
    scm = _table(tools, "setuptools_scm")
    if "use_scm_version" in setup_py:
        scm = scm | dict(_SETUP_PY_OPTION.findall(setup_py))
    yield from _file(folder, scm.get("version_file"), scm.get("version_file_template"), scm)
    root = posixpath.join(folder, str(scm.get("root", "")))
    yield from _file(root, scm.get("write_to"), scm.get("write_to_template"), scm)

    hatch = _table(tools, "hatch", "version")
    options = {"fallback_version": hatch.get("fallback-version")} | _table(hatch, "raw-options")
    for target in ((), ("targets", "wheel")) if hatch.get("source") == "vcs" else ():
        hook = _table(tools, "hatch", "build", *target, "hooks", "vcs")
        yield from _file(folder, hook.get("version-file"), hook.get("template"), options)

    pdm = _table(tools, "pdm", "version")
    if pdm.get("source") == "scm":
        packages = str(_table(tools, "pdm", "build").get("package-dir", "src" if has_src else ""))
        options = {"git_describe_command": ["--match", pdm.get("tag_filter", "*.*")]}
        template = pdm.get("write_template", "{}\n")
        yield from _file(posixpath.join(folder, packages), pdm.get("write_to"), template, options, node_length=7)


def _table(document: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def _file(
    folder: str, name: Any, template: Any, options: dict[str, Any], node_length: int = 9
) -> Iterator[VersionFile]:
    """Yield the file of this name, unless there is no name, or it leads out of the tree or into a hidden folder."""
    if not isinstance(name, str) or not (path := posixpath.normpath(posixpath.join(folder, name))).isprintable():
        return
    if not any(part.startswith(".") or not part for part in path.split("/")):
        default = _PYTHON_TEMPLATE if path.endswith(".py") else "{version}"
        yield VersionFile(path, template if isinstance(template, str) else default, options, node_length)


def _nearest_tag(git: Git, commit: str, options: dict[str, Any]) -> tuple[Version, int]:
    """Return the version of the commit's nearest tag, and the number of commits since. With no tag, all count."""
    command = options.get("git_describe_command") or _table(options, "scm", "git").get("describe_command") or ""
    words = " ".join(map(str, command)) if isinstance(command, list) else str(command)
    filters = [
        f"--{kind}={glob}" for kind, glob in re.findall(r"--(match|exclude)[= ]+['\"]?([\w*?.@/\[\]!-]+)", words)
    ]
    described = git.text("describe", "--always", "--tags", "--long", *(filters or ["--match=*[0-9]*"]), commit)
    if "-" in described:
        tag, distance, _ = described.rsplit("-", 2)
        if (found := _VERSION_IN_TAG.search(tag)) and (version := _parsed(found[1])):
            return version, int(distance)
    fallback = _parsed(str(options.get("fallback_version")))
    return fallback or Version("0.0"), int(git.text("rev-list", "--count", commit))


def _parsed(text: str) -> Version | None:
    try:
        return Version(Version(text[:100]).public)
    except InvalidVersion:
        return None


def _next_version(tag: Version, distance: int, scheme: Any) -> str:
    """Return the version of a commit after a tag. A scheme that is not known here counts as `guess-next-dev`."""
    if scheme == "only-version":
        return str(tag)
    if tag.is_devrelease:
        return f"{str(tag).partition('.dev')[0]}.dev{distance}"
    if scheme == "post-release" and not tag.is_postrelease:
        return f"{tag}.post{distance}"
    if scheme == "no-guess-dev" and not tag.is_postrelease:
        return f"{tag}.post1.dev{distance}"
    major, minor, patch = (*tag.release, 0, 0)[:3]
    if scheme in ("python-simplified-semver", "semver-pep440"):
        return f"{major}.{minor}.{patch + 1}.dev{distance}"
    if scheme in ("release-branch-semver", "semver-pep440-release-branch"):
        return f"{major}.{minor + 1}.0.dev{distance}"
    return re.sub(r"\d+$", lambda last: str(int(last[0]) + 1), str(tag)) + f".dev{distance}"


def _as_tuple(version: Version) -> tuple[int | str, ...]:
    """Return the version's fields as setuptools-scm lists them, such as `(1, 2, 4, "dev3", "g1a2b3c4d5")`."""
    labels = (version.pre or ("", None), ("post", version.post), ("dev", version.dev), ("", version.local))
    return (*version.release, *(f"{label}{value}" for label, value in labels if value is not None))
