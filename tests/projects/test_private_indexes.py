"""Each real package manager, run by an agent, installs from an index that demands a password."""

import hashlib
import io
import json
import zipfile
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support.indexes import (
    BASIC,
    PASSWORD,
    Index,
    files_with_the_password,
    give_the_user,
    private_server,
    tarball,
)
from tests.support.project import gate, step

pytestmark = pytest.mark.projects

TOOLS = Path(__file__).parents[2] / ".projects/tools"
PYPROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = []\n'
NETRC = {".netrc": f"machine HOST login me password {PASSWORD}\n"}
NPMRC = {".npmrc": "registry=URL/npm/\n//ADDRESS/npm/:_authToken=${SECRET}\n"}
NODE = {"package.json": '{"name": "app"}', ".gitignore": "node_modules\n.yarn\n.pnp.*\n"}
USE_NODE = """node -e 'console.log(require("greeting").WORD)' > said"""
USE_PYTHON = "python -c 'import greeting; print(greeting.WORD)' > said"
GO_MOD = b"module corp.invalid/greeting\n\ngo 1.21\n"
GO_MAIN = 'package main\nimport ("fmt"; "corp.invalid/greeting")\nfunc main() { fmt.Println(greeting.Word) }\n'
COORDINATES = "<groupId>corp</groupId><artifactId>greeting</artifactId><version>1</version>"
POM = "<project><modelVersion>4.0.0</modelVersion>{}</project>"
SETTINGS_XML = """<settings>
<servers><server><id>corp</id><username>me</username><password>${env.SECRET}</password></server></servers>
<mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>URL/maven</url></mirror></mirrors>
</settings>"""
GRADLE_REPOSITORY = "repositories { maven { url = %s; allowInsecureProtocol = true\ncredentials { %s } } }\n"
GRADLE_BUILD = """configurations { used }
dependencies { used 'corp:greeting:1@pom' }
tasks.register('say') { doLast { println configurations.used.singleFile.text.find('hello') } }
"""
GRADLE_RUN = "gradle --no-daemon -q say > said"

# For each tool: the user's files, the project's files, the agent's commands, and a lock file with the index's URL.
CASES = {
    "pip": (
        {".config/pip/pip.conf": "[global]\nindex-url = LOGIN_URL/simple\n"},
        {},
        f"python -m pip install --target ~/lib greeting && PYTHONPATH=~/lib {USE_PYTHON}",
        None,
    ),
    "uv": (
        {".config/uv/uv.toml": '[[index]]\nurl = "URL/simple"\ndefault = true\n', **NETRC},
        {"pyproject.toml": PYPROJECT, ".gitignore": ".venv\n"},
        f"uv add greeting && uv run {USE_PYTHON}",
        "uv.lock",
    ),
    "poetry": (
        {
            ".config/pypoetry/config.toml": '[repositories.corp]\nurl = "URL/simple"\n',
            ".config/pypoetry/auth.toml": f'[http-basic.corp]\nusername = "me"\npassword = "{PASSWORD}"\n',
        },
        {"pyproject.toml": f'{PYPROJECT}[[tool.poetry.source]]\nname = "corp"\nurl = "URL/simple"\n'},
        f"poetry add greeting && poetry run {USE_PYTHON}",
        "poetry.lock",
    ),
    "npm": (NPMRC, NODE, f"npm install greeting && {USE_NODE}", "package-lock.json"),
    "pnpm": (NPMRC, NODE, f"pnpm add greeting && {USE_NODE}", None),
    "yarn": (
        {".yarnrc.yml": "npmRegistryServer: URL/npm\nnpmAuthToken: ${SECRET}\nunsafeHttpWhitelist: [HOST]\n"},
        {**NODE, "yarn.lock": "", ".yarnrc.yml": "npmAlwaysAuth: true\nenableTelemetry: false\n"},
        f"yarn add greeting && yarn {USE_NODE}",
        None,
    ),
    "go": (
        {".config/go/env": "GOPROXY=URL/go\nGONOSUMDB=corp.invalid\n", **NETRC},
        {"go.mod": "module app\n\ngo 1.21\n", "main.go": GO_MAIN},
        "go get corp.invalid/greeting@v1.0.0 && go doc -all corp.invalid/greeting | grep -o hello > said",
        None,
    ),
    "cargo": (
        {
            ".cargo/config.toml": '[registries.corp]\nindex = "sparse+URL/cargo/index/"\n',
            ".cargo/credentials.toml": f'[registries.corp]\ntoken = "{PASSWORD}"\n',
        },
        {"Cargo.toml": '[package]\nname = "app"\nversion = "1.0.0"\n', "src/lib.rs": ""},
        "cargo add --registry corp greeting && cargo vendor ~/v && grep -o hello ~/v/greeting/src/lib.rs > said",
        "Cargo.lock",
    ),
    "maven": (
        {".m2/settings.xml": SETTINGS_XML},
        {"pom.xml": POM.format(f"<parent>{COORDINATES}</parent><artifactId>app</artifactId><name>${{word}}</name>")},
        "mvn -B validate > ~/out; cat ~/out; grep -o hello ~/out > said",
        None,
    ),
    "gradle properties": (
        {".gradle/gradle.properties": f"corpUrl=URL/maven\ncorpUser=me\ncorpPassword={PASSWORD}\n"},
        {
            "build.gradle": GRADLE_REPOSITORY % ("corpUrl", "username = corpUser; password = corpPassword")
            + GRADLE_BUILD,
            ".gitignore": ".gradle\nbuild\n",
        },
        GRADLE_RUN,
        None,
    ),
    "gradle init script": (
        {
            ".gradle/init.gradle": "allprojects { %s }"
            % (GRADLE_REPOSITORY % ("'URL/maven'", f"username = 'me'; password = '{PASSWORD}'"))
        },
        {"build.gradle": GRADLE_BUILD, ".gitignore": ".gradle\nbuild\n"},
        GRADLE_RUN,
        None,
    ),
}
# These pass only if the set-up step, too, has fetched the package.
CHECKS = {"go": "go list -m all && go mod verify && go mod download", "cargo": "cargo fetch --offline"}


def go_module():
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("corp.invalid/greeting@v1.0.0/go.mod", GO_MOD)
        archive.writestr("corp.invalid/greeting@v1.0.0/a.go", 'package greeting\nconst Word = "hello"\n')
    return packed.getvalue()


def crate():
    files = {"Cargo.toml": b'[package]\nname = "greeting"\nversion = "1.0.0"\n', "src/lib.rs": b"// hello\n"}
    return tarball("greeting-1.0.0", files)


class EveryIndex(Index):
    """It also has `greeting` as a Go module, a crate and a Maven POM."""

    def do_GET(self):
        digest = hashlib.sha256(crate()).hexdigest()
        version = {"name": "greeting", "vers": "1.0.0", "deps": [], "cksum": digest, "features": {}}
        pom = POM.format(f"{COORDINATES}<packaging>pom</packaging><properties><word>hello</word></properties>").encode()
        pages = {
            "/go/corp.invalid/greeting/@v/list": b"v1.0.0\n",
            "/go/corp.invalid/greeting/@v/v1.0.0.info": b'{"Version": "v1.0.0"}',
            "/go/corp.invalid/greeting/@v/v1.0.0.mod": GO_MOD,
            "/go/corp.invalid/greeting/@v/v1.0.0.zip": go_module(),
            "/cargo/index/config.json": json.dumps(
                {"dl": f"{self.server.url}/cargo/dl", "auth-required": True}
            ).encode(),
            "/cargo/index/gr/ee/greeting": json.dumps(version).encode(),
            "/cargo/dl/greeting/1.0.0/download": crate(),
            "/maven/corp/greeting/1/greeting-1.pom": pom,
            "/maven/corp/greeting/1/greeting-1.pom.sha1": hashlib.sha1(pom).hexdigest().encode(),
        }
        return self.answer(200, pages[self.path]) if self.path in pages else super().do_GET()


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("tool", CASES)
def test_an_agents_own_package_manager_installs_from_a_private_index(project, tool, scheme):
    if not TOOLS.is_dir():
        pytest.skip("the toolchains are not installed: run `make test-projects`")
    users_files, project_files, commands, lock_file = CASES[tool]
    project.env |= {"PATH": f"{TOOLS.resolve()}/bin:{project.bin}:/usr/bin:/bin", "SECRET": PASSWORD}
    with private_server(project, EveryIndex, scheme, (BASIC, f"Bearer {PASSWORD}", PASSWORD)) as index:

        def filled(files):
            login_url = index.url.replace("://", f"://me:{quote(PASSWORD, safe='')}@")
            values = {"LOGIN_URL": login_url, "URL": index.url, "ADDRESS": index.address}
            for word, value in (values | {"HOST": index.address.split(":")[0]}).items():
                files = {name: text.replace(word, value) for name, text in files.items()}
            return files

        give_the_user(project, filled(users_files))
        project.commit(filled(project_files) or {"empty": ""})
        project.configure(quality_gates=gate(CHECKS[tool]) if tool in CHECKS else {"enabled": False})
        assert project.json("init")["allow_index"] == [index.address]
        done = project.run(step("a", commands, "env > variables"), code=None)
    assert (done.code, done.code or project.read("said")) == (0, "hello\n"), done.text + project.output("a")
    assert (done.summary["denied"], index.refused, files_with_the_password(project)) == ([], [], [])
    assert lock_file is None or index.url in project.read(lock_file)
