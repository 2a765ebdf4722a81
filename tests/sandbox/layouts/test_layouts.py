"""Toolchains work in the sandbox however they are laid out, and nothing private comes with them."""

import shutil
import sqlite3
import subprocess
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from bernstein.sandbox.layouts import nix, version_managers
from bernstein.sandbox.layouts.program_files import files_needed_by
from tests.support.project import step
from tests.support.toolchains import SECRET, lay_out, seen_by_agent_and_check

needs_compiler = pytest.mark.skipif(not shutil.which("cc", path="/usr/bin"), reason="no C compiler is installed")


def compile_c(output, source, *options):
    output.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-x", "c", "-", "-o", output, *options]
    subprocess.run(command, input=source, text=True, env={"PATH": "/usr/bin:/bin"}, check=True)


def build_greeter(program, library, inner_library):
    """A program that needs a library in another folder, which needs one in a third."""
    compile_c(inner_library / "libword.so", 'char *word(void) { return "hello"; }', "-shared", "-fPIC")
    greet = "char *word(void); int puts(const char *); void greet(void) { puts(word()); }"
    links = [f"-L{inner_library}", f"-Wl,-rpath,{inner_library}", "-lword"]
    compile_c(library / "libgreet.so", greet, "-shared", "-fPIC", *links)
    main = "void greet(void); int main(void) { greet(); }"
    compile_c(program, main, f"-L{library}", f"-Wl,-rpath,{library}", "-lgreet")


@needs_compiler
@pytest.mark.slow
def test_a_nix_profile_gets_its_closure_and_no_other_store_path(project):
    names = ("greeter", "greet", "word", "wrapper", "data", "profile", "python-lib", "other-source")
    at = {name: project.base / f"my-store/{str(number) * 32}-{name}" for number, name in enumerate(names)}
    build_greeter(at["greeter"] / "bin/greeter", at["greet"] / "lib", at["word"] / "lib")
    lay_out(
        project.base,
        {
            at["data"] / "text": "data\n",
            at["wrapper"] / "bin/wrapped": f"#!/bin/sh\ncat {at['data']}/text\nexec {at['greeter']}/bin/greeter\n",
            at["profile"] / "bin/wrapped": at["wrapper"] / "bin/wrapped",
            at["python-lib"] / "site/from_nix.py": "print('module')",
            at["other-source"] / "token": SECRET,
            "profiles/profile-1-link": at["profile"],
            "profiles/profile": Path("profile-1-link"),
            "home/.nix-profile": project.base / "profiles/profile",
        },
    )
    project.env["PATH"] += f":{project.base}/home/.nix-profile/bin"
    project.env["PYTHONPATH"] = f"{at['python-lib']}/site:{project.base}/shared"
    assert seen_by_agent_and_check(project, "wrapped && python3 -c 'import from_nix'") == "data\nhello\nmodule\n"


def test_a_stores_database_is_believed_and_paths_that_it_lacks_are_read(tmp_path):
    known, needed, newer, unused = (tmp_path / f"nix/store/{name}-1.0" for name in ("a", "b", "c", "d"))
    lay_out(tmp_path, {known: "", needed: "", newer / "empty": "", newer / "script": f"run {known} now", unused: ""})
    (tmp_path / "nix/var/nix/db").mkdir(parents=True)
    with closing(sqlite3.connect(tmp_path / "nix/var/nix/db/db.sqlite")) as db, db:
        db.executescript("CREATE TABLE ValidPaths (id, path); CREATE TABLE Refs (referrer, reference)")
        db.executemany("INSERT INTO ValidPaths VALUES (?, ?)", enumerate(map(str, (known, needed, unused))))
        db.execute("INSERT INTO Refs VALUES (0, 1)")
    assert nix.closure([newer]) == {newer, known, needed}


@pytest.mark.slow
def test_too_large_a_closure_is_refused_with_the_mount_that_serves_instead(project):
    store = project.base / "nix/store"
    parts = {store / f"part-{number}": "" for number in range(1001)}
    lay_out(project.base, {**parts, store / "tool/bin/tool": "#!/bin/sh\n# " + " ".join(map(str, parts))})
    project.env["PATH"] += f":{store}/tool/bin"
    assert f"--mount {store}" in project.run(step("a", "tool && touch a"), code=2).err
    assert project.run(flags=("--mount", store)).statuses == {"a": "done"}


@needs_compiler
@pytest.mark.slow
def test_libraries_and_interpreters_in_other_installations_are_shown_without_their_neighbours(project):
    base = project.base
    build_greeter(base / "apps/greeter", base / "greet/lib", base / "word/lib")
    lay_out(base, {"scripts/by-script": f"#!{base}/apps/greeter\n", "greet/lib/notes": SECRET, "apps/notes": SECRET})
    project.env["PATH"] += f":{base}/scripts"
    assert seen_by_agent_and_check(project, "by-script") == "hello\n"


@needs_compiler
def test_a_program_cannot_name_a_file_that_is_no_library_and_a_damaged_one_names_nothing(tmp_path):
    build_greeter(program := tmp_path / "greeter", tmp_path / "greet", tmp_path / "word")
    assert tmp_path / "greet/libgreet.so" in files_needed_by(program)
    (tmp_path / "greet/libgreet.so").write_text(SECRET)
    assert tmp_path / "greet/libgreet.so" not in files_needed_by(program)
    for damaged in (program.read_bytes()[:70], b"\x7fELF\x02\x01" + b"\xff" * 99, b"#!/etc/passwd\n", b""):
        program.write_bytes(damaged)
        assert files_needed_by(program) == []


@pytest.mark.slow
def test_conda_homebrew_sdkman_and_volta_work_without_their_credentials(project):
    base = project.base
    conda, brew, sdkman, volta = base / "conda", base / "brew", base / "home/.sdkman/candidates", base / "home/.volta"
    maven = sdkman / "maven/3.9"
    lay_out(
        base,
        {
            conda / "bin/x86_64-conda-linux-gnu-cc": f"#!/bin/sh\ncat {conda}/x86_64*/sysroot/a $SSL_CERT_FILE\n",
            conda / "x86_64-conda-linux-gnu/sysroot/a": "sysroot\n",
            conda / "ssl/cacert.pem": "certificates\n",
            conda / "lib/libz.so": "",
            **{conda / name: SECRET for name in ("conda-meta/a.json", ".condarc", "etc/conda/activate.d/mine.sh")},
            brew / "bin/brewed": Path("../Cellar/brewed/1/bin/brewed"),
            brew / "Cellar/brewed/1/bin/brewed": f"#!/bin/sh\ncat {brew}/opt/dependency/lib/a\n",
            brew / "Cellar/dependency/2/lib/a": "keg\n",
            brew / "opt/dependency": Path("../Cellar/dependency/2"),
            **{brew / name: SECRET for name in ("etc/my.cnf", "var/db", "Cellar/maven/3/libexec/conf/settings.xml")},
            maven / "bin/mvn": f"#!/bin/sh\ncat {sdkman}/maven/current/boot/a && $JAVA_HOME/bin/java\n",
            maven / "bin/m2.conf": "",
            maven / "boot/a": "boot\n",
            maven / "conf/settings.xml": SECRET,
            sdkman / "maven/current": maven,
            "jdk/bin/java": "#!/bin/sh\ncat $JAVA_HOME/conf/security/java.security\n",
            "jdk/lib/jvm.cfg": "",
            "jdk/conf/security/java.security": "security\n",
            "jdk/conf/management/jmxremote.password": SECRET,
            volta / "bin/volta-shim": "#!/bin/sh\ncat $VOLTA_HOME/tools/image/node/22/etc/npmrc\n",
            volta / "bin/node": Path("volta-shim"),
            volta / "tools/image/node/22/etc/npmrc": f"fund=false\n//index.invalid/:_authToken={SECRET}\n",
            volta / "hooks.json": SECRET,
        },
    )
    project.env["PATH"] += f":{conda}/bin:{brew}/bin:{sdkman}/maven/current/bin:{volta}/bin"
    project.env |= {"CONDA_PREFIX": str(conda), "CC": "x86_64-conda-linux-gnu-cc", "CONDA_TOKEN": SECRET}
    project.env |= {"JAVA_HOME": str(base / "jdk"), "SSL_CERT_FILE": f"{conda}/ssl/cacert.pem"}
    output = seen_by_agent_and_check(project, "$CC && brewed && mvn && node && test -d $CONDA_PREFIX/conda-meta")
    assert output.split() == ["sysroot", "certificates", "keg", "boot", "security", "fund=false"]


ASDF = r"""#!/bin/sh
version=$(cat .tool-versions ~/.tool-versions 2>/dev/null | sed -n "s/^$2 //p" | head -n 1)
exec "${ASDF_DATA_DIR:-$HOME/.asdf}/installs/$2/$version/bin/$2"
"""


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["bubblewrap", "worktree"])
def test_asdf_takes_each_version_from_the_tree_a_folder_above_or_the_home_folder(project, sandbox):
    data = project.base / "home/.asdf"
    files = {"home/.local/bin/asdf": ASDF, "home/.tool-versions": "a 1\nb 1 # old\nc 1", ".tool-versions": "b 2\nc 2\n"}
    for tool in "abc":
        files[data / "shims" / tool] = f'#!/bin/sh\nexec asdf exec "{tool}" "$@"'
        files |= {data / f"installs/{tool}/{n}/bin/{tool}": f"#!/bin/sh\necho {tool}{n}\n" for n in "123"}
    lay_out(project.base, {**files, data / "plugins/a/.git/config": SECRET})
    project.commit({".tool-versions": "c 3\n"})
    project.env["PATH"] += f":{data}/shims:{project.base}/home/.local/bin"
    assert seen_by_agent_and_check(project, "a && b && c", sandbox) == "a1\nb2\nc3\n"


def test_only_the_choices_of_versions_are_taken_from_mises_files(tmp_path, monkeypatch):
    config = f"""
        env = {{TOKEN = "{SECRET}"}}
        hooks = {{enter = "echo {SECRET}"}}
        settings = {{experimental = true, github_token = "{SECRET}"}}
        [tools]
        node = "20"
        python = ["3.12", "3.11"]
        "github:a/b" = {{version = "1", bin_path = "out", install_env = {{KEY = "{SECRET}"}}}}
        "pipx:git+https://{SECRET}@host.invalid/c" = "1"
    """
    root, shims = tmp_path / "repo", tmp_path / ".local/share/mise/shims"
    files = {".config/mise/config.toml": config, shims / "node": "", ".netrc": f"password {SECRET}\n"}
    files |= {"mise.toml": "tools = 1", ".mise.toml": "[", "repo/mise.local.toml": 'tools.node = "22"'}
    lay_out(tmp_path, {**files, "repo/.tool-versions": tmp_path / ".netrc"})
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path)})
    settings = version_managers.manager_settings(root, [shims])
    assert tomllib.loads(settings.home_files[".config/mise/config.toml"].decode()) == {
        "tools": {"node": "22", "python": ["3.12", "3.11"], "github:a/b": {"version": "1", "bin_path": "out"}},
        "settings": {"experimental": True},
    }
    assert settings.env["MISE_NODE_VERSION"] == "22"


def test_pyenv_is_told_of_a_version_file_that_the_work_tree_lacks(tmp_path):
    lay_out(tmp_path, {"repo/.python-version": "3.12.1\n3.11.2\n", "with/.python-version": "3.13\n"})
    root, env = tmp_path / "repo", {"PYENV_ROOT": "/pyenv"}
    assert version_managers.tree_env(root, tmp_path / "without", root, env) == {"PYENV_VERSION": "3.12.1:3.11.2"}
    assert version_managers.tree_env(root, tmp_path / "with", root, env) == {}
