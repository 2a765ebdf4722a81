"""The real mise, fnm, conda-forge compilers, JDK, Maven, Gradle and Nix work in the sandbox as they do in the shell."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.toolchains import SECRET, TOOLS, add_system_tools, in_shell, lay_out, seen_by_agent_and_check

pytestmark = pytest.mark.projects


def install_nodes(folder, below=""):
    """Stand-ins for downloads, which only say which one they are."""
    script = "#!/bin/sh\necho {} $FROM_PROJECT\n"
    return {f"{folder}{version}/{below}bin/node": script.format(version) for version in ("18.1.0", "20.1.0", "22.1.0")}


@pytest.mark.parametrize("sandbox", ["bubblewrap", "worktree"])
@pytest.mark.parametrize("data", ["home/.local/share/mise", "elsewhere"])
def test_mise_shims_choose_global_and_project_versions(project, data, sandbox):
    config = f'[tools]\nnode = "20"\n[env]\nTOKEN = "{SECRET}"\n'
    lay_out(project.base, {"home/.config/mise/config.toml": config, **install_nodes(f"{data}/installs/node/")})
    project.commit({"web/mise.toml": 'tools.node = "22"\nenv.FROM_PROJECT = "set"', "old/.tool-versions": "nodejs 18"})
    project.provide("mise", TOOLS / "bin/mise")
    if data == "elsewhere":
        project.env["MISE_DATA_DIR"] = str(project.base / data)
    project.env["PATH"] = f"{project.base / data}/shims:{project.env['PATH']}"
    in_shell(project, "mise reshim && mise trust web/mise.toml")
    command = "node && (cd web && node && mise exec -- node) && (cd old && node)"
    expected = "20.1.0\n22.1.0 set\n22.1.0 set\n18.1.0\n"
    assert seen_by_agent_and_check(project, command, sandbox) == in_shell(project, command) == expected


def activate(project, lines):
    """Give the project's commands the variables that the shell has after these lines."""
    listing = in_shell(project, f"{{ {lines}; }} >&2; env -0")
    project.env = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)


def test_activated_mise_keeps_its_global_variables_out(project):
    config = f'[tools]\nnode = "20"\n[env]\nTOKEN = "{SECRET}"\n'
    installs = install_nodes("home/.local/share/mise/installs/node/")
    lay_out(project.base, {"home/.config/mise/config.toml": config, **installs})
    project.commit({"mise.toml": 'tools.node = "22"\nenv.FROM_PROJECT = "set"'})
    project.provide("mise", TOOLS / "bin/mise")
    activate(project, 'mise trust; eval "$(mise activate bash)"; _mise_hook')
    assert project.env["TOKEN"] == SECRET
    assert seen_by_agent_and_check(project, "node") == in_shell(project, "node") == "22.1.0 set\n"


def test_fnm_s_link_for_one_shell_leads_to_its_version(project):
    lay_out(project.base, install_nodes("home/.local/share/fnm/node-versions/v", "installation/"))
    project.provide("fnm", TOOLS / "bin/fnm")
    activate(project, 'eval "$(fnm env --shell bash)"; fnm use 20')
    assert seen_by_agent_and_check(project, "node") == "20.1.0\n"


JAVA = "class A { public static void main(String[] a) { System.out.println(java.util.UUID.randomUUID().version()); } }"
BUILDS = """
    cd /tmp && echo '#include <stdio.h>
    int main(void) { puts("c"); }' > a.c && $CC $CFLAGS a.c $LDFLAGS -o a.out && ./a.out
    echo 'package main; func main() { println("go") }' > a.go && CGO_ENABLED=0 go run a.go
    python3 -c 'import ssl; print(bool(ssl.create_default_context().get_ca_certs()))'
    mvn -v | grep -o 'Apache Maven'; gradle --version | grep -o '^Gradle'
    grep -rl https: $CONDA_PREFIX/conda-meta; true
"""


def test_an_activated_conda_environment_compiles_c_and_go_and_starts_maven_and_gradle(project):
    add_system_tools(project)
    scripts = "for script in $CONDA_PREFIX/etc/conda/activate.d/*.sh; do . $script; done"
    activate(project, f"set +e; export CONDA_PREFIX={TOOLS} PATH={TOOLS}/bin:$PATH TOKEN={SECRET}; {scripts}")
    project.commit({"builds.sh": BUILDS})
    assert seen_by_agent_and_check(project, "sh builds.sh") == "c\ngo\nTrue\nApache Maven\nGradle\n"


def test_an_unpacked_maven_works_with_a_java_home_that_is_not_on_the_path(project):
    add_system_tools(project)
    shutil.copytree(TOOLS / "opt/maven", maven := project.base / "apache-maven")
    (maven / "conf/settings.xml").write_text(f"<settings><!-- {SECRET} --></settings>")
    project.commit({"A.java": JAVA, "pom.xml": POM})
    project.env |= {"JAVA_HOME": str(TOOLS / "lib/jvm"), "PATH": f"{maven}/bin:{project.env['PATH']}"}
    command = "$JAVA_HOME/bin/java A.java && mvn -B -o validate | grep -o 'BUILD.*'"
    assert seen_by_agent_and_check(project, command) == "4\nBUILD SUCCESS\n"


POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>a</groupId><artifactId>a</artifactId><version>1</version></project>"""


@pytest.mark.skipif(not Path("/usr/share/maven/bin/mvn").exists(), reason="Debian's Maven is not installed")
def test_debians_maven_works(project):
    add_system_tools(project)
    project.provide("mvn", "/usr/bin/mvn")
    project.provide("java", "/usr/bin/java")
    project.commit({"pom.xml": POM})
    assert seen_by_agent_and_check(project, "mvn -B -o validate 2>&1 | grep -o 'BUILD.*'") == "BUILD SUCCESS\n"


DERIVATIONS = """
let make = name: script: derivation {
      inherit name; system = builtins.currentSystem; builder = "/bin/sh"; PATH = "/usr/bin:/bin"; args = ["-ec" script];
    };
    greet = make "greet" "mkdir $out; echo 'int greet() { return 42; }' | cc -xc - -shared -fPIC -o $out/libgreet.so";
in {
  tool = make "tool" ''mkdir -p $out/bin
    echo 'int greet(); int printf(const char *, ...); int main() { printf("%d", greet()); }' |
    cc -xc - -L${greet} -Wl,-rpath,${greet} -lgreet -o $out/bin/tool'';
  other = make "other" "echo SECRET > $out";
}
"""


@pytest.mark.skipif(not shutil.which("nix-env", path="/usr/bin"), reason="Debian's nix-bin is not installed")
def test_a_profile_that_nix_built_works_without_the_rest_of_its_store(project):
    nix = project.base / "nix"
    (project.base / "default.nix").write_text(DERIVATIONS.replace("SECRET", SECRET))
    env = {"PATH": "/usr/bin:/bin", "HOME": project.env["HOME"], "NIX_STORE_DIR": f"{nix}/store"}
    env |= {"NIX_STATE_DIR": f"{nix}/var/nix", "NIX_LOG_DIR": f"{nix}/var/log", "NIX_CONF_DIR": str(nix)}
    env["NIX_CONFIG"] = "sandbox = false\nsubstituters =\nbuild-users-group ="
    script = "nix-build --no-out-link -A other && nix-env -f . -iA tool"
    subprocess.run(["sh", "-c", script], cwd=project.base, env=env, check=True)
    project.env["PATH"] += f":{project.base}/home/.nix-profile/bin"
    assert seen_by_agent_and_check(project, "tool") == "42"
