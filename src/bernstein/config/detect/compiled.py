"""Finds Go modules, Cargo packages and workspaces, and Maven and Gradle builds."""

import posixpath
import re
import shutil
from collections.abc import Collection, Iterator, Sequence

from bernstein.config.detect.tree import (
    Category,
    CommitFiles,
    DetectedCheck,
    is_within,
    join,
    nearest,
    shell_word,
    strings,
    table,
)
from bernstein.config.ecosystems.catalog import ecosystems, host_paths

MAX_SOURCES_READ = 200
"""A crate with more source files is taken to have tests."""

_RUST_TEST = re.compile(r"#\[(\w+::)*(rs)?test\b|#\[cfg\(test\)\]|^\s*//[/!] ?```", re.MULTILINE)
_GRADLE_SETTINGS = ("settings.gradle", "settings.gradle.kts")
_GRADLE_BUILDS = ("build.gradle", "build.gradle.kts")


def _check(category: Category, name: str, folder: str, old: str = "", new: str = "") -> Iterator[DetectedCheck]:
    """Yield the command that the ecosystem's file gives, with `old` replaced by `new`.

    Nothing is yielded if the user's own file has replaced the shipped one, and leaves out the command or the detector.
    """
    ecosystem = ecosystems()[name]
    if ecosystem.detector and (command := getattr(ecosystem, category)):
        yield DetectedCheck(category, "rust" if name == "cargo" else name, folder, command.replace(old, new, 1))


def go(tree: CommitFiles) -> Iterator[DetectedCheck]:
    """Yield a check for each Go module: its tests, or `go vet` if it has none."""
    modules = {path.rpartition("/")[0] for path in tree.named(r"go\.mod")}
    with_code = {nearest(path, modules) for path in tree.named(r".*\.go")}
    with_tests = {nearest(path, modules) for path in tree.named(r".*_test\.go") if "testdata/" not in path}
    for folder in tree.projects("go.mod"):
        # `go test` compiles every package and runs the surest of vet's checks, so a module needs only one of the two.
        if folder in with_tests:
            yield from _check("tests", "go", folder)
        elif folder in with_code:
            yield from _check("lint", "go", folder)


def rust(tree: CommitFiles) -> Iterator[DetectedCheck]:
    """Yield a check for each Cargo workspace, and each crate outside one: its tests, or else `cargo check`."""
    manifests = {folder: tree.toml(folder, "Cargo.toml") for folder in tree.projects("Cargo.toml")}
    workspaces = {folder for folder, manifest in manifests.items() if "workspace" in manifest}

    def is_member(folder: str) -> bool:
        """Return whether a workspace above the folder covers the crate in it."""
        workspace = nearest(folder, workspaces)
        if workspace is None or folder in workspaces:
            return False
        excluded = strings(table(manifests[workspace], "workspace").get("exclude"))
        return not any(is_within(folder, posixpath.normpath(join(workspace, path))) for path in excluded)

    roots = [folder for folder in manifests if not is_member(folder)]
    sources = tree.named(r".*\.rs")
    for folder in roots:
        crate_sources = [path for path in sources if nearest(path, roots) == folder]
        options = "--offline --workspace" if folder in workspaces else "--offline"
        if _has_rust_tests(tree, crate_sources):
            yield from _check("tests", "cargo", folder, "--offline", options)
        elif crate_sources and nearest(folder, roots) is None:
            yield from _check("type_check", "cargo", folder, "--offline", options)


def _has_rust_tests(tree: CommitFiles, sources: Sequence[str]) -> bool:
    if len(sources) > MAX_SOURCES_READ:
        return True
    tree.load(sources)
    return any(_RUST_TEST.search(tree.text(path)) for path in sources)


def jvm(tree: CommitFiles) -> Iterator[DetectedCheck]:
    """Yield a check for each top-level Maven or Gradle build: its tests, or else its compilation."""
    poms = tree.projects("pom.xml")
    modules = _maven_modules(tree)
    maven = [folder for folder in poms if (folder or ".") not in modules]
    with_settings = tree.projects(*_GRADLE_SETTINGS)
    gradle = [
        folder
        for folder in tree.projects(*_GRADLE_SETTINGS, *_GRADLE_BUILDS)
        if folder not in poms and (folder in with_settings or nearest(folder, with_settings) is None)
        if posixpath.basename(folder) not in ("buildSrc", "build-logic")
    ]
    sources = tree.named(r".*\.(java|kt|scala|groovy)") if maven or gradle else []
    tests = [path for path in sources if re.search(r"(^|/)(tests?|src/\w*Test)/|(Tests?|Spec)\.\w+$", path)]
    for folder in maven:
        program = _build_program(tree, folder, "maven", "mvn", ".mvn")
        if _has_any_source(tests, folder, modules):
            yield from _check("tests", "maven", folder, "mvn", program)
        elif _has_any_source(sources, folder, ()):
            yield from _check("type_check", "maven", folder, "mvn", program)
    for folder in gradle:
        program = _build_program(tree, folder, "gradle", "gradle", "gradle")
        if _has_any_source(tests, folder, ()):
            yield from _check("tests", "gradle", folder, "gradle", program)
        elif _has_any_source(sources, folder, ()):
            yield from _check("type_check", "gradle", folder, "gradle", program)


def _maven_modules(tree: CommitFiles) -> dict[str, str]:
    """Return the folder of each Maven module, with the folder of the build that lists it."""
    return {
        posixpath.normpath(join(folder, name.strip().removesuffix("/pom.xml"))): folder
        for folder in tree.projects("pom.xml")
        for name in re.findall(r"<module>([^<]*)</module>", _without_optional_modules(tree.text(folder, "pom.xml")))
    }


def reactor_options(tree: CommitFiles, folder: str) -> str:
    """Return the options with which Maven, started in a module's folder, builds the siblings that the module needs."""
    modules = _maven_modules(tree)
    top = folder
    for _ in modules:
        top = modules.get(top, top)
    if top == folder:
        return ""
    selected = ",".join(
        posixpath.relpath(module, top or ".") for module in sorted(modules) if is_within(module, folder)
    )
    return f" -f {shell_word(posixpath.relpath(join(top, 'pom.xml'), folder))} -pl {shell_word(selected)} -am"


def _without_optional_modules(pom: str) -> str:
    """Return a POM without its comments and profiles, because a plain build leaves their modules out."""
    first, *rest = pom.split("<!--")
    uncommented = first + "".join(part.partition("-->")[2] for part in rest)
    return uncommented.partition("<profiles>")[0] + uncommented.partition("</profiles>")[2]


def _has_any_source(paths: Sequence[str], folder: str, modules: Collection[str]) -> bool:
    """Return whether one of the paths is in the folder, or in a module beside it, as in Maven's flat layout."""
    siblings = [module for module in modules if folder and posixpath.dirname(module) == posixpath.dirname(folder)]
    return any(is_within(path, project) for project in (folder, *siblings) for path in paths)


def _build_program(tree: CommitFiles, folder: str, name: str, installed: str, settings_folder: str) -> str:
    """Return the build tool to call: the project's wrapper, unless that would have to download what is installed."""
    if not tree.has(folder, f"{installed}w"):
        return installed
    properties = tree.text(folder, f"{settings_folder}/wrapper/{name}-wrapper.properties")
    version = re.search(r"(?m)^distributionUrl.*/([\w.-]+?)(-bin|-all)?\.(zip|tar\.gz)\s*$", properties)
    wrappers = host_paths(cache.paths)[:1] if (cache := ecosystems()[name].caches.get("wrapper")) else []
    is_downloaded = version and any(path for top in wrappers for path in top.glob(f"dists/{version[1]}*/*/*/"))
    return f"./{installed}w" if is_downloaded or not shutil.which(installed) else installed
