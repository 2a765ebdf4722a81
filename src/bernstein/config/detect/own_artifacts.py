"""Finds what a cache can hold of the project itself. That was made from older code, and no check may use it."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from bernstein.config.detect.tree import CommitFiles, table

OwnArtifacts = Literal["cargo", "maven"]

_NAME = re.compile(r"\w[\w.+-]*")
_POM_SECTIONS = re.compile(r"<(dependencies|dependencyManagement|build|profiles|reporting|distributionManagement)>")
_DOWNLOADED = re.compile(r">[^=\n]+=")
"""In Maven's record of where a file came from, a locally installed one has no repository after its `>`."""


def own_artifacts(layout: OwnArtifacts | None, tree: CommitFiles, users_folder: Path | None) -> tuple[str, ...]:
    """Return globs for the project's own files in a cache that has this layout."""
    if layout == "cargo":
        return tuple(_build_script_output(tree))
    if layout == "maven" and users_folder:
        return tuple(_installed_modules(tree, users_folder))
    return ()


def _build_script_output(tree: CommitFiles) -> Iterator[str]:
    """Yield the folders of the project's build scripts, which keep each file that any earlier version wrote."""
    manifests = tree.named(r"Cargo\.toml")
    tree.load(manifests)
    for folder in (path.rpartition("/")[0] for path in manifests):
        if tree.has(folder, "build.rs") or re.search(r"(?m)^\s*build\s*=", tree.text(folder, "Cargo.toml")):
            name = str(table(tree.toml(folder, "Cargo.toml"), "package").get("name"))
            if _NAME.fullmatch(name):
                yield from (f"{profile}/build/{name}-{'[0-9a-f]' * 16}" for profile in ("*", "*-*/*"))


def _installed_modules(tree: CommitFiles, repository: Path) -> Iterator[str]:
    """Yield the versions of the project's modules that `mvn install` has put into the local repository."""
    for folder in tree.projects("pom.xml"):
        head = _POM_SECTIONS.split(re.sub(r"(?s)<!--.*?-->", "", tree.text(folder, "pom.xml")))[0]
        before, _, rest = head.partition("<parent>")
        parent, _, after = rest.partition("</parent>")
        group = _element("groupId", before + after) or _element("groupId", parent)
        name = _element("artifactId", before + after)
        if not (_NAME.fullmatch(group) and _NAME.fullmatch(name)):
            continue
        for version in repository.joinpath(*filter(None, group.split(".")), name).glob("*/"):
            origins = version / "_remote.repositories"
            is_downloaded = origins.is_file() and _DOWNLOADED.search(origins.read_text(errors="replace"))
            # A release of the project may well be a dependency of one of Maven's plugins.
            if version.name.endswith("-SNAPSHOT") or (origins.is_file() and not is_downloaded):
                yield glob.escape(str(version.relative_to(repository)))


def _element(name: str, xml: str) -> str:
    found = re.search(rf"<{name}>\s*([^<\s]*)", xml)
    return found[1] if found else ""
