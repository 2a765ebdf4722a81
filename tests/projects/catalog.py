"""The real projects of catalog.toml, and their releases, which are downloaded once into an ignored folder."""

import os
import shutil
import subprocess
import tarfile
import tempfile
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from tests.projects import debian
from tests.support.registries import CRATES, GO_SOURCES

DOWNLOADS = Path(__file__).parents[2] / ".projects"
TOOLCHAINS = DOWNLOADS / "tools/bin"


@dataclass(frozen=True)
class Entry:
    """One project. The head of catalog.toml explains the fields."""

    name: str
    tool: str
    source: str
    test: str
    passed: str
    good: str
    breaking: str
    failed: str
    libraries: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    prepare: str = ""
    set_up: str = ""
    dependency: str = ""

    @property
    def registry(self):
        return self.source.split()[0]


_TABLES = tomllib.loads(Path(__file__).with_name("catalog.toml").read_text())
CATALOG = {name: Entry(name, **fields) for name, fields in _TABLES.items()}


def libraries():
    """The folder that the loopback registries serve."""
    root = DOWNLOADS / "debian"
    debian.unpack_libraries(sorted({name for entry in CATALOG.values() for name in entry.libraries}), root)
    return root


def release(entry):
    """The folder with the project's files, as they were published."""
    registry, name = entry.source.split()
    folder = DOWNLOADS / "releases" / name
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _DOWNLOADERS[registry](name, Path(scratch)).rename(folder)
    return folder


def _only_folder_of(archive):
    with tarfile.open(archive) as packed:
        packed.extractall(into := archive.parent / "unpacked", filter="data")
    [folder] = into.iterdir()
    return folder


def _from_pypi(requirement, scratch):
    pip = [TOOLCHAINS / "python", "-m", "pip", "download", "--quiet", "--no-deps"]
    subprocess.run([*pip, f"--no-binary={requirement.partition('=')[0]}", requirement], cwd=scratch, check=True)
    return _only_folder_of(next(scratch.glob("*.tar.gz")))


def _from_npm(package, scratch):
    env = {**os.environ, "PATH": f"{TOOLCHAINS}:{os.defpath}"}
    subprocess.run(["npm", "pack", "--silent", package], cwd=scratch, env=env, check=True, stdout=subprocess.DEVNULL)
    return _only_folder_of(next(scratch.glob("*.tgz")))


def _from_debian(package, scratch):
    """A Go module or a crate, less the files that Debian adds for its own builds."""
    debian.unpack([package], scratch)
    manifests = [*(scratch / GO_SOURCES).rglob("go.mod"), *(scratch / CRATES).glob("*/Cargo.toml")]
    folder = min(manifests, key=lambda path: len(path.parts)).parent
    shutil.rmtree(folder / "debian", ignore_errors=True)
    for name in (".cargo-checksum.json", ".cargo_vcs_info.json", "Cargo.toml.orig"):
        (folder / name).unlink(missing_ok=True)
    return folder


def _from_debian_source(package, scratch):
    return _only_folder_of(debian.download_source(package, DOWNLOADS / "apt", scratch))


_DOWNLOADERS = {"pypi": _from_pypi, "npm": _from_npm, "deb": _from_debian, "deb-src": _from_debian_source}
