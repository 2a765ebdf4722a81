"""Finds Go modules, Cargo packages and workspaces, and Maven and Gradle builds."""

import posixpath
import re
import shutil
from collections.abc import Collection, Iterator, Sequence

from bernstein.config.detect.tree import CommitFiles, DetectedCheck, is_within, join, nearest, strings, table

MAX_SOURCES_READ = 200
"""A crate with more source files is taken to have tests."""

_RUST_TEST = re.compile(r"#\[(\w+::)*(rs)?test\b|#\[cfg\(test\)\]|^\s*//[/!] ?```", re.MULTILINE)
_GRADLE_SETTINGS = ("settings.gradle", "settings.gradle.kts")
_GRADLE_BUILDS = ("build.gradle", "build.gradle.kts")


def go(tree: CommitFiles) -> Iterator[DetectedCheck]:
    """Yield a check for each Go module: its tests, or `go vet` if it has none."""
    modules = {path.rpartition("/")[0] for path in tree.named(r"go\.mod")}
    with_code = {nearest(path, modules) for path in tree.named(r".*\.go")}
    with_tests = {nearest(path, modules) for path in tree.named(r".*_test\.go") if "testdata/" not in path}
    for folder in tree.projects("go.mod"):
        # `go test` compiles every package and runs the surest of vet's checks, so a module needs only one of the two.
        if folder in with_tests:
            yield DetectedCheck("tests", "go", folder, "go test ./...")
        elif folder in with_code:
            yield DetectedCheck("lint", "go", folder, "go vet ./...")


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
            yield DetectedCheck("tests", "rust", folder, f"cargo test {options} --no-fail-fast")
        elif crate_sources and nearest(folder, roots) is None:
            yield DetectedCheck("type_check", "rust", folder, f"cargo check {options}")


def _has_rust_tests(tree: CommitFiles, sources: Sequence[str]) -> bool:
    if len(sources) > MAX_SOURCES_READ:
        return True
    tree.load(sources)
    return any(_RUST_TEST.search(tree.text(path)) for path in sources)


def jvm(tree: CommitFiles) -> Iterator[DetectedCheck]:
    """Yield a check for each top-level Maven or Gradle build: its tests, or else its compilation."""
    poms = tree.projects("pom.xml")
    modules = {
        posixpath.normpath(join(folder, name.strip().removesuffix("/pom.xml")))
        for folder in poms
        for name in re.findall(r"<module>([^<]*)</module>", _without_optional_modules(tree.text(folder, "pom.xml")))
    }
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
        program = f"{_build_program(tree, folder, 'mvn', 'mvnw')} -B -o"
        if _has_any_source(tests, folder, modules):
            yield DetectedCheck("tests", "maven", folder, f"{program} test")
        elif _has_any_source(sources, folder, ()):
            yield DetectedCheck("type_check", "maven", folder, f"{program} compile")
    for folder in gradle:
        program = f"{_build_program(tree, folder, 'gradle', 'gradlew')} --offline"
        if _has_any_source(tests, folder, ()):
            yield DetectedCheck("tests", "gradle", folder, f"{program} test")
        elif _has_any_source(sources, folder, ()):
            yield DetectedCheck("type_check", "gradle", folder, f"{program} assemble")


def _without_optional_modules(pom: str) -> str:
    """Return a POM without its comments and profiles, because a plain build leaves their modules out."""
    first, *rest = pom.split("<!--")
    uncommented = first + "".join(part.partition("-->")[2] for part in rest)
    return uncommented.partition("<profiles>")[0] + uncommented.partition("</profiles>")[2]


def _has_any_source(paths: Sequence[str], folder: str, modules: Collection[str]) -> bool:
    """Return whether one of the paths is in the folder, or in a module beside it, as in Maven's flat layout."""
    siblings = [module for module in modules if folder and posixpath.dirname(module) == posixpath.dirname(folder)]
    return any(is_within(path, project) for project in (folder, *siblings) for path in paths)


def _build_program(tree: CommitFiles, folder: str, installed: str, wrapper: str) -> str:
    """Return the build tool to call. An installed one comes first, because a wrapper would need to download it."""
    return f"./{wrapper}" if tree.has(folder, wrapper) and not shutil.which(installed) else installed
