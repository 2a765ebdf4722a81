"""The format of an ecosystem's file."""

import re
from fnmatch import translate
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from bernstein.config.detect.own_artifacts import OwnArtifacts
from bernstein.config.detect.tree import CommitFiles, nearest
from bernstein.config.reading.model import YamlModel
from bernstein.config.reading.types import names_matching
from bernstein.config.reading.unknown_keys import UnknownKeys
from bernstein.text.display import one_line

NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,29}")
_VARIABLE = r"[A-Za-z_]\w*"


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f'"{one_line(pattern)}" is not a regular expression: {error}.') from error
    return pattern


def _check_relative(path: str) -> str:
    if path.startswith(".git/") or not {"", ".", ".."}.isdisjoint(path.split("/")):
        raise ValueError(f'"{one_line(path)}" must be a path below a folder, such as cache/downloads.')
    return path


def _check_glob(glob: str) -> str:
    if any("**" in part and part != "**" for part in glob.split("/")):
        raise ValueError(f'in "{one_line(glob)}", ** must stand alone between slashes, as in **/*.log.')
    return glob


def _check_place(place: str) -> str:
    _check_relative(place.removeprefix("~/"))
    return place


def _check_variable(name: str) -> str:
    if not re.fullmatch(_VARIABLE, name, re.ASCII):
        raise ValueError(f'"{one_line(name)}" is not a variable\'s name. Use letters, digits and underscores.')
    return name


def _check_host_path(path: str) -> str:
    if not path.startswith(("/", "~/", "$")):
        raise ValueError(f'"{one_line(path)}" must begin with /, ~/ or a $VARIABLE.')
    return path


Pattern = Annotated[str, AfterValidator(_check_pattern)]
RelativePath = Annotated[str, AfterValidator(_check_relative)]
Glob = Annotated[RelativePath, AfterValidator(_check_glob)]
HostPath = Annotated[str, AfterValidator(_check_host_path)]
VariableName = Annotated[str, AfterValidator(_check_variable)]
Variables = Annotated[dict[str, str], names_matching(_VARIABLE)]


class HostFolder(YamlModel):
    """How to find one of a tool's folders on the user's machine."""

    unknown_keys = UnknownKeys.REFUSE

    ask: tuple[str, ...] = Field((), description="A command that prints the folder.")
    answer: Pattern = Field(r"(?m)^(/.*)$", description="Its first group picks the folder out of what is printed.")
    paths: tuple[HostPath, ...] = Field((), description="Where the folder is if the tool does not say.")


class Cache(HostFolder):
    """One folder of downloads or of build results."""

    at: Annotated[str, AfterValidator(_check_place)] = Field(examples=['`at = "~/.cache/tool"`'])
    """Where a sandbox has the cache: below its home folder, or else below each project's folder."""
    variable: VariableName | None = None
    """With this, the user's folder keeps its own path in a sandbox, and the variable tells the tool so."""
    kind: Literal["packages", "downloads", "build"] = "packages"
    """Checks need `packages`. Only installers use `downloads`. A `build` cache is Bernstein's own."""
    only: tuple[Glob, ...] = ()
    """If there are any, sandboxes see only what these globs match."""
    hide: tuple[Glob, ...] = ()
    """Globs of what no sandbox sees."""
    mask: tuple[Glob, ...] = ()
    """Globs of the files whose URLs are shown without user names and passwords."""
    own_artifacts: OwnArtifacts | None = None
    """The layout by which to find, and hide, what the cache holds of the project itself."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        self.check_unknown_keys()
        if self.kind == "build" and (self.ask or self.paths):
            raise ValueError("a build cache never starts from a folder of yours. Remove `ask` and `paths`.")
        if self.kind != "build" and not self.at.startswith("~/"):
            raise ValueError('only a cache of kind "build" can lie in the project. Begin `at` with ~/.')
        return self


class Ecosystem(YamlModel):
    """One package manager or build tool. docs/ecosystems.md explains each key."""

    subject = "an ecosystem"
    unknown_keys = UnknownKeys.REFUSE

    files: tuple[RelativePath, ...] = Field(examples=['`files = ["Gemfile"]`'])
    holds: dict[str, str] = Field({})
    nested: bool = False
    language: Literal["python", "node"] | None = None
    replaces: tuple[str, ...] = ()
    detector: Literal["python", "javascript", "go", "cargo", "maven", "gradle", "pre-commit"] | None = None
    lint: str | None = None
    type_check: str | None = None
    tests: str | None = None
    protected: tuple[RelativePath, ...] = ()

    manifests: tuple[RelativePath, ...] = ()
    locks: dict[str, str] = Field({})
    install: str | None = None
    folders: tuple[RelativePath, ...] = ()
    environments: HostFolder | None = None
    missing: Pattern | None = None
    remedy: str = "Install them by running the check once in your checkout."

    variables: tuple[VariableName, ...] = ()
    env: Variables = Field({})
    check_env: Variables = Field({})
    before_check: str = ""
    credentials: tuple[HostPath, ...] = ()
    caches: dict[str, Cache] = Field({})

    @field_validator("caches")
    @classmethod
    def _check_cache_names(cls, caches: dict[str, Cache]) -> dict[str, Cache]:
        for name in caches:
            if not NAME.fullmatch(name):
                raise ValueError(
                    f'rename the cache "{one_line(name)}" with up to 30 small letters, digits and hyphens.'
                )
        return caches

    def projects(self, tree: CommitFiles) -> list[str]:
        """Return the folders of the tree that use this ecosystem, parents first."""
        names = {path.rpartition("/")[2] for path in tree.named("|".join(map(translate, self.files)))}
        found = set(tree.projects(*names))
        for name, text in self.holds.items():
            found.update(folder for folder in tree.projects(name) if text in tree.text(folder, name))
        return sorted(found)

    def roots(self, tree: CommitFiles) -> list[str]:
        """Return the projects in which commands run. Unless `nested` is set, an outer one covers those inside it."""
        found = self.projects(tree)
        return [folder for folder in found if self.nested or nearest(folder, found) is None]

    @property
    def programs(self) -> set[str]:
        """The programs that its checks start."""
        return {word for command in (self.lint, self.type_check, self.tests) for word in (command or "").split()[:1]}

    @property
    def installs_only_to_caches(self) -> bool:
        """Whether `install` leaves nothing in the project's folder, so that it is of no use without caches."""
        return bool(self.install) and not (self.folders or self.language)

    @property
    def manifest_pattern(self) -> str:
        """A regular expression for the names of the files that say what to install."""
        globs = dict.fromkeys((*self.files, *self.manifests, *self.locks.values()))
        return "|".join(re.escape(glob).replace(r"\*", "[^/]*") for glob in globs)
