"""Finds the test, lint and type scripts of npm, pnpm, yarn and Bun packages, and of their workspaces."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bernstein.config.detect.javascript_builds import PackageBuilds
from bernstein.config.detect.scripts import split_commands
from bernstein.config.detect.tree import (
    Category,
    CommitFiles,
    DetectedCheck,
    is_within,
    nearest,
    relative,
    strings,
    table,
)
from bernstein.config.reading import document
from bernstein.errors import UsageError

_SCRIPTS: dict[Category, tuple[str, ...]] = {
    "lint": ("lint",),
    "type_check": ("typecheck", "type-check", "check-types"),
    "tests": ("test", "test:ci", "test:unit", "tests"),
}
_MANAGER_BY_LOCK_FILE = {
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "pnpm-lock.yaml": "pnpm",
    "pnpm-workspace.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
}
# A script that tests nothing, such as the one that `npm init` writes.
_PLACEHOLDER = re.compile(r"(echo\b|exit\b|true$|:$)")
_CALLS_SCRIPTS = re.compile(
    r"(?:(?:npm|pnpm|yarn)(?: run(?:-script)?)?|bun run|run-s|run-p|npm-run-all)((?: +[\w:*-]+)+)$"
)
_IN_EVERY_MEMBER = re.compile(
    r"\bnpm\b.* (--workspaces|-ws)\b|\bpnpm\b.* (-r|--recursive)\b|\byarn workspaces (foreach|run)\b"
    r"|\bturbo\b|\blerna run\b|\bnx run-many\b"
)
_IN_SOME_MEMBERS = re.compile(r" (--filter|-F|--scope|--include|--exclude|--ignore|--since|--projects|--affected)\b")
_ONE_MEMBER = re.compile(r"""(?: --filter| -F| --workspace| -w|^yarn workspace)[ =]['"]?(?:\./)?([^\s'"]+)""")
_BUILDS = re.compile(r"(?<![\w./-])build(?![\w./-])|^tsc\b(?!.*--noEmit)|^wireit\b", re.MULTILINE)
# Test runners that, called like this, find the tests of every folder below.
_SEARCHES_BELOW = re.compile(r"(jest|vitest|node --test)(?: run)?(?: --(?:coverage|ci|run|silent|verbose))*")


def package(tree: CommitFiles, folder: str) -> dict[str, Any]:
    """Return the folder's `package.json`, or an empty mapping if it is missing or malformed."""
    try:
        return table(json.loads(tree.text(folder, "package.json")))
    except (ValueError, RecursionError):
        return {}


def find(tree: CommitFiles, within: str = "") -> Iterator[DetectedCheck]:
    """Yield the lint, type and test scripts of each package `within` a folder, unless one above it runs them too."""
    packages = {folder: package(tree, folder) for folder in tree.projects("package.json")}
    members = {folder: _member_patterns(tree, folder, manifest) for folder, manifest in packages.items()}
    in_workspaces = {
        folder
        for top, patterns in members.items()
        for folder in (packages if patterns else ())
        if folder != top and is_within(folder, top) and _is_member(relative(folder, top), patterns)
    }
    builds = _BuildFinder(tree, packages, PackageBuilds(tree, packages, in_workspaces))
    for category, names in _SCRIPTS.items():
        chosen: dict[str, DetectedCheck] = {}
        script_names: dict[str, str] = {}
        for folder in (folder for folder in packages if is_within(folder, within)):
            scripts = _scripts(packages[folder])
            for name in names:
                commands = _expand_script(scripts, name, set())
                if all(_PLACEHOLDER.match(command) for command in commands):
                    continue
                script_names[folder] = name
                manager = _package_manager(tree, folder, packages)
                # `bun test` is Bun's own runner, and not the package's script.
                call = f"{manager} test" if name == "test" and manager != "bun" else f"{manager} run {name}"
                detected = DetectedCheck(category, "js", folder, call, tuple(commands))
                enclosing = (other for other in chosen.values() if is_within(folder, other.folder))
                if not any(
                    _covers_inner_script(tree, other, members[other.folder], detected, name) for other in enclosing
                ):
                    chosen[folder] = detected
                break
        for folder, detected in chosen.items():
            # A workspace's root script stands for each member that has no check of its own.
            covered = [other for other in in_workspaces - chosen.keys() if nearest(other, chosen) == folder]
            yield replace(detected, builds=builds.before(detected, covered, script_names))


@dataclass(frozen=True)
class _BuildFinder:
    """Finds the builds that must come before a package's script."""

    tree: CommitFiles
    packages: Mapping[str, dict[str, Any]]
    builds: PackageBuilds

    def before(
        self, detected: DetectedCheck, covered: Sequence[str], script_names: Mapping[str, str]
    ) -> tuple[tuple[str, str], ...]:
        """Return each build's folder and command, for a check that also runs the `covered` members' scripts."""
        top = detected.folder
        if detected.category == "lint" or (covered and self._script(top, script_names[top])[1]):
            return ()
        is_tests = detected.category == "tests"
        users = [top, *(other for other in covered if other in script_names or self.builds.has_tests(other))]
        loaded: set[str] = set()
        for folder in users if is_tests else ():
            commands, builds_itself = self._script(folder, script_names.get(folder, ""))
            loaded |= self.builds.loaded_by(folder, commands) - ({folder} if builds_itself else set())
        steps = []
        for folder in self.builds.in_order(loaded, users):
            # Some workspaces build every package from the root.
            builder = folder if self.builds.script_of(folder) else nearest(folder, self.packages)
            if builder is not None and (script := self.builds.script_of(builder)):
                steps.append((builder, f"{_package_manager(self.tree, builder, self.packages)} run {script}"))
        return tuple(dict.fromkeys(steps))

    def _script(self, folder: str, name: str) -> tuple[list[str], bool]:
        """Return the commands of a package's script, and whether they build it."""
        scripts, called = _scripts(self.packages[folder]), set[str]()
        # From version 2 on, Yarn runs no `pre` scripts.
        is_berry = _package_manager(self.tree, folder, self.packages) == "yarn" and not any(
            "yarn lockfile v1" in self.tree.text(other, "yarn.lock")
            for other in self.packages
            if is_within(folder, other)
        )
        names = [name] if is_berry else [f"pre{name}", name]
        commands = [command for script in names for command in _expand_script(scripts, script, called)]
        text = "\n".join(commands)
        pipelines = self.tree.text(folder, "turbo.json") + self.tree.text(folder, "nx.json")
        in_pipeline = re.search(r"\b(turbo|nx)\b", text) and re.search(rf'"{name}"\s*:[^}}]*build"', pipelines)
        return commands, bool(self.builds.script_of(folder) in called or _BUILDS.search(text) or in_pipeline)


def _scripts(manifest: dict[str, Any]) -> dict[str, str]:
    return {name: text for name, text in table(manifest, "scripts").items() if isinstance(text, str)}


def _expand_script(scripts: Mapping[str, str], name: str, seen: set[str]) -> list[str]:
    """Return a script's commands, with each call of another script of the package replaced by its commands."""
    if name in seen or len(seen) > 50:
        return []
    seen.add(name)
    commands = []
    for command in split_commands(scripts.get(name, "")):
        call = _CALLS_SCRIPTS.match(command)
        called = call[1].split() if call else []
        if called and all(other in scripts for other in called):
            commands += [inner for other in called for inner in _expand_script(scripts, other, seen)]
        else:
            commands.append(command)
    return commands


def _package_manager(tree: CommitFiles, folder: str, packages: Mapping[str, dict[str, Any]]) -> str:
    """Return the package manager that the nearest `packageManager` field or lock file shows, or else npm."""
    current: str | None = folder
    while current is not None:
        declared = str(packages[current].get("packageManager", "")).partition("@")[0]
        if declared in _MANAGER_BY_LOCK_FILE.values():
            return declared
        for lock_file, manager in _MANAGER_BY_LOCK_FILE.items():
            if tree.has(current, lock_file):
                return manager
        current = nearest(current, packages)
    return "npm"


def _member_patterns(tree: CommitFiles, folder: str, manifest: dict[str, Any]) -> list[str]:
    """Return the globs of a workspace's members, from `package.json` and `pnpm-workspace.yaml`."""
    patterns = strings(manifest.get("workspaces")) + strings(table(manifest, "workspaces").get("packages"))
    try:
        top = document.parse(tree.text(folder, "pnpm-workspace.yaml"), "pnpm-workspace.yaml").value
    except UsageError:
        return patterns
    listed = top["packages"].value if isinstance(top, dict) and "packages" in top else None
    return patterns + strings([item.value for item in listed] if isinstance(listed, list) else None)


def _is_member(path: str, patterns: list[str]) -> bool:
    """Return whether a workspace's globs include the path. A glob that starts with `!` excludes."""

    def matches(pattern: str) -> bool:
        regex = re.escape(pattern.removeprefix("./").rstrip("/")).replace(r"\*\*", ".*").replace(r"\*", "[^/]*")
        return pattern.count("*") <= 6 and bool(re.fullmatch(regex, path))

    exclusions = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    return any(map(matches, patterns)) and not any(map(matches, exclusions))


def _covers_inner_script(
    tree: CommitFiles, outer: DetectedCheck, members: list[str], inner: DetectedCheck, script: str
) -> bool:
    """Return whether the outer package's script is sure to do the inner one's work. In doubt, both are run."""
    for command in outer.script:
        runs_in_all = _IN_EVERY_MEMBER.search(command) and not _IN_SOME_MEMBERS.search(command)
        path = relative(inner.folder, outer.folder)
        runs_in_inner = any(
            name in (path, package(tree, inner.folder).get("name")) for name in _ONE_MEMBER.findall(command)
        )
        if (runs_in_all or runs_in_inner) and script in command.split() and _is_member(path, members):
            return True
        runner = _SEARCHES_BELOW.fullmatch(command)
        inner_runners = [_SEARCHES_BELOW.fullmatch(other) for other in inner.script]
        if runner and all(other and other[1] == runner[1] for other in inner_runners):
            configured = tree.named(r"(jest|vitest|vite)\.(config|workspace)\..*")
            if not configured and not any("jest" in package(tree, detected.folder) for detected in (outer, inner)):
                return True
    return False
