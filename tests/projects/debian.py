"""Debian's packages of Go, Rust and Java libraries, unpacked into a folder. It needs no root, and installs nothing."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

LIBRARY = re.compile(r"golang-.*-dev|librust-.*-dev|lib.*-java|junit\d?|testng|ant")


def _run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}"
    return done.stdout


def unpack(packages, root):
    """Unpack just these packages, as if `root` were `/`."""
    with tempfile.TemporaryDirectory() as downloads:
        _run("apt-get", "download", *packages, cwd=downloads)
        for file in Path(downloads).glob("*.deb"):
            _run("dpkg-deb", "--extract", file, root)


def unpack_libraries(packages, root):
    """Unpack the packages and the libraries that they depend on. Each is fetched only once."""
    (unpacked := root / "unpacked").mkdir(parents=True, exist_ok=True)
    if all((unpacked / name).exists() for name in packages):
        return
    nothing_installed = ("-o", "Dir::State::status=/dev/null", "-o", "Dir::Cache::pkgcache=")
    plan = _run("apt-get", "install", "--simulate", "--no-install-recommends", *nothing_installed, *packages)
    needed = filter(LIBRARY.fullmatch, re.findall(r"^Inst (\S+)", plan, re.MULTILINE))
    missing = [name for name in needed if not (unpacked / name).exists()]
    if missing:
        unpack(missing, root)
    _keep_links_inside(root)
    for name in (*missing, *packages):
        (unpacked / name).touch()


def _keep_links_inside(root):
    for link in root.rglob("*"):
        if link.is_symlink() and (target := link.readlink()).is_absolute() and not target.is_relative_to(root):
            link.unlink()
            link.symlink_to(root / target.relative_to("/"))


def download_source(package, state, into):
    """Fetch the authors' own archive of the source package NAME=VERSION, without Debian's patches, and return it.

    apt gets a list of sources of its own in the folder `state`, with the mirror that the machine uses.
    """
    options = [f"-oDir::Etc::SourceList={state}/sources.list", f"-oDir::State::Lists={state}/lists"]
    options += ["-oDir::Etc::SourceParts=/dev/null", f"-oDir::Cache={state}"]
    if not (state / "done").exists():
        shutil.rmtree(state, ignore_errors=True)
        (state / "lists/partial").mkdir(parents=True)
        mirrors = _run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Codename: bookworm")
        assert mirrors, "apt does not know Debian 12. Run apt-get update on Debian 12, and try again."
        (state / "sources.list").write_text(f"deb-src {mirrors.split()[0]} bookworm main\n")
        _run("apt-get", *options, "update", "--error-on=any")
        (state / "done").touch()
    _run("apt-get", *options, "source", "--download-only", "--tar-only", package, cwd=into)
    return next(file for file in into.glob("*.orig.tar.*") if file.suffix != ".asc")
