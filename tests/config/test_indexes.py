"""Agents and the set-up step are sent to the user's own package indexes."""

import os
import tomllib
from pathlib import Path

import pytest

from bernstein.config.indexes import index_credentials, index_settings, user_configuration
from tests.support.project import python, step

SETTINGS_XML = """<?xml version="1.0"?>
<settings xmlns="http://maven.apache.org/SETTINGS/1.2.0">
  <!-- the old password was pw -->
  <servers><server><id>corp</id><username>me</username><password>${env.SECRET}</password></server></servers>
  <proxies><proxy><host>p.invalid</host><password>pw</password></proxy></proxies>
  <mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>https://i.invalid/maven2</url></mirror></mirrors>
  <profiles><profile><id>p</id><properties><signing>pw</signing><skipITs>true</skipITs></properties>
    <repositories><repository><id>more</id><url>https://me:pw@j.invalid/m</url></repository></repositories>
  </profile></profiles>
  <activeProfiles><activeProfile>p</activeProfile></activeProfiles>
</settings>"""
CARGO_TOML = """
[source.crates-io]
replace-with = "corp"
[registries.corp]
index = "sparse+https://i.invalid/Feed7/index/"
token = "pw"
[target.'cfg(unix)']
rustflags = ["-C", "debuginfo=0"]
[env]
SECRET = "pw"
"""
INIT_GRADLE = """allprojects { repositories { maven {
    url = 'https://i.invalid/m2' // it was pw
    credentials { username = 'me'; password = %s }
} } }"""


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Gives the user these files and variables and no others, and returns what a sandbox with no index gets."""

    def configure(given):
        variables = {name: value for name, value in given.items() if not name.startswith(".")}
        monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "PATH": "", **variables})
        real = Path.read_text
        monkeypatch.setattr(Path, "read_text", lambda at, **k: "" if at.is_relative_to("/etc") else real(at, **k))
        for name in given.keys() - variables.keys():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(given[name])
        env, files = index_settings(lambda *_: False)
        return env | {name: data.decode() for name, data in files.items()}

    return configure


@pytest.mark.parametrize(
    ("given", "setting", "expected"),
    [
        (
            {".pip/pip.conf": "[global]\nindex-url = https://me:pw@i.invalid/simple"},
            ".config/uv/uv.toml",
            '"https://i.invalid/simple"',
        ),
        ({".config/uv/uv.toml": 'index-url = "https://i.invalid/simple"'}, "PIP_INDEX_URL", "https://i.invalid/simple"),
        (
            {".config/uv/uv.toml": '[[index]]\nname = "c"\nurl = "https://i.invalid/"'},
            ".config/uv/uv.toml",
            'name = "c"',
        ),
        ({"UV_INDEX": "corp=https://i.invalid/x9Token/simple"}, "UV_INDEX", "corp=https://i.invalid:443/"),
        (
            {".npmrc": "@corp:registry=https://i.invalid/npm/\n_authToken=pw"},
            ".npmrc",
            '@corp:registry="https://i.invalid/npm/"',
        ),
        ({".yarnrc.yml": "npmRegistryServer: https://i.invalid"}, ".yarnrc.yml", '"https://i.invalid"'),
        ({".config/go/env": "GOPROXY=https://me:pw@i.invalid/go|direct"}, "GOPROXY", "https://i.invalid/go|direct"),
        ({".config/go/env": "GOPRIVATE=a.invalid", "GOPRIVATE": "b.invalid"}, "GOPRIVATE", "b.invalid"),
        ({".m2/settings.xml": SETTINGS_XML, "SECRET": "pw"}, ".m2/settings.xml", "<id>corp</id>"),
        ({".m2/settings.xml": SETTINGS_XML}, ".m2/settings.xml", "<url>https://j.invalid/m</url>"),
        ({".m2/settings.xml": SETTINGS_XML}, ".m2/settings.xml", "<skipITs>true</skipITs>"),
        ({".cargo/config.toml": CARGO_TOML}, ".cargo/config.toml", "sparse+https://i.invalid/Feed7/index/"),
        ({".gradle/gradle.properties": "corpPassword=pw\nother=pw"}, ".gradle/gradle.properties", "corpPassword="),
        ({".gradle/init.d/a.gradle": INIT_GRADLE % "'pw'"}, ".gradle/init.d/a.gradle", "'https://i.invalid/m2'"),
    ],
)
def test_an_index_that_is_not_allowed_is_named_without_its_credential(configure, given, setting, expected):
    settings = configure(given)
    assert expected in settings[setting]
    assert [word for word in ("pw", "Token") if word in str(settings)] == []


BASIC = "Basic bWU6cHc="
URL = "https://i.invalid/corp"
REGISTRY = f"registry={URL}/\n"
UV_LOGIN = {"UV_INDEX_MY_CORP_USERNAME": "me", "UV_INDEX_MY_CORP_PASSWORD": "pw"}
POETRY_LOGIN = {".config/pypoetry/auth.toml": '[http-basic.my-corp]\nusername = "me"\npassword = "pw"'}
CARGO_LOGIN = {".cargo/credentials.toml": '[registries.my-corp]\ntoken = "pw"'}
# Maven 3.8.7 made these, from the passwords "master" and "pw".
MASTER = {".m2/settings-security.xml": "<s><master>{r2+ekpOxXxMHJIqLQZkr13VxZXVhD2wnB3as5VaXH+Q=}</master></s>"}
ENCRYPTED = "{4koOdbY7IxUHnqJAtdYtbJeUqqZLDlvV0ZhbZgBDWw0=}"
MAVEN_HEADER = "<configuration><httpHeaders><property><name>Private-Token</name><value>pw</value></property>"


def maven(server, mirror_id="corp"):
    mirror = f"<mirrors><mirror><id>{mirror_id}</id><url>{URL}</url></mirror></mirrors>"
    return {
        ".m2/settings.xml": f"<settings><servers><server><id>corp</id>{server}</server></servers>{mirror}</settings>"
    }


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"PIP_INDEX_URL": "https://me:p%77@i.invalid/corp/simple/"}, BASIC),
        ({"PIP_INDEX_URL": f"{URL}/+simple", ".netrc": "machine i.invalid\n login me\n password pw"}, BASIC),
        ({"UV_INDEX": f"my-corp={URL}/simple", **UV_LOGIN}, BASIC),
        ({".config/uv/uv.toml": f'[[index]]\nname = "my-corp"\nurl = "{URL}"', **UV_LOGIN}, BASIC),
        ({"POETRY_REPOSITORIES_MY_CORP_URL": URL, **POETRY_LOGIN}, BASIC),
        ({".npmrc": "//i.invalid/corp/:_authToken=${SECRET} ; mine", "SECRET": "pw"}, "Bearer pw"),
        ({".npmrc": '//i.invalid/corp/:_auth="bWU6cHc="\r\n'}, BASIC),
        ({".npmrc": "//i.invalid/corp/:username = me\n//i.invalid/corp/:_password = cHc="}, BASIC),
        ({".npmrc": f"{REGISTRY}_auth=bWU6cHc="}, BASIC),
        ({"npm_config_//i.invalid/corp/:_authToken": "pw"}, "Bearer pw"),
        ({".yarnrc.yml": f"npmRegistryServer: {URL}\nnpmAuthToken: ${{SECRET:-pw}}"}, "Bearer pw"),
        ({".yarnrc.yml": f"npmScopes:\n  c:\n    npmRegistryServer: {URL}\n    npmAuthIdent: me:pw"}, BASIC),
        ({".yarnrc.yml": "npmRegistries:\n  //i.invalid/corp:\n    npmAuthToken: pw"}, "Bearer pw"),
        ({"GOPROXY": "https://me:pw@i.invalid/corp,direct"}, BASIC),
        ({"CARGO_REGISTRIES_MY_CORP_INDEX": f"sparse+{URL}/index/", **CARGO_LOGIN}, "pw"),
        (maven("<username>me</username><password> pw </password>"), BASIC),
        (maven(f"<username>me</username><password>{ENCRYPTED}</password>") | MASTER, BASIC),
        (maven(f"{MAVEN_HEADER}</httpHeaders></configuration>"), "pw"),
        ({".gradle/gradle.properties": f"corpUrl={URL}\ncorpUsername=me\ncorpPassword=pw"}, BASIC),
        ({".gradle/init.gradle": INIT_GRADLE.replace("m2", "corp") % 'System.getenv("S")', "S": "pw"}, BASIC),
    ],
)  # fmt: skip
def test_a_password_serves_the_path_of_its_index_over_https_and_nothing_else(configure, given, expected):
    assert "pw" not in str(configure(given))
    [credential] = index_credentials("i.invalid", 443)
    assert (credential.header.value, credential.covers("/corp/@a%2fb", secure=True)) == (expected, True)
    others = ("/", "/corporate", "/corp/../a", "/corp/..;/a", "/corp/%252e%252e/a", "/corp/a%5c../b")
    assert [path for path in others if credential.covers(path, secure=True)] == []
    assert (credential.covers("/corp/a", secure=False), index_credentials("i.invalid", 8443)) == (False, [])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (UV_LOGIN, "your own uv.toml"),
        (POETRY_LOGIN, "poetry config repositories.my_corp URL"),
        (CARGO_LOGIN, "~/.cargo/config.toml"),
        (maven("<password>pw</password>", "other"), "a profile in settings.xml"),
        (maven(f"<password>{ENCRYPTED}</password>"), "is encrypted"),
        ({".gradle/init.gradle": "def p = 'pw'\n" + INIT_GRADLE % "p"}, "may hold a secret"),
        ({".m2/settings.xml": "<settings>pw"}, "is not valid XML"),
        ({".cargo/config.toml": "token = pw"}, "is not valid TOML"),
        ({".yarnrc.yml": "a: [pw"}, "is not valid YAML"),
        ({".netrc": "pw pw"}, "is not valid netrc"),
    ],
)
def test_a_setting_that_cannot_be_used_is_named_with_its_remedy(configure, given, expected):
    assert "pw" not in str(configure(given))
    [note] = user_configuration().notes
    assert (expected in note, user_configuration().credentials) == (True, [])


def test_cargo_keeps_its_sources_and_build_settings(configure):
    expected = tomllib.loads(CARGO_TOML)
    del expected["env"], expected["registries"]["corp"]["token"]
    assert tomllib.loads(configure({".cargo/config.toml": CARGO_TOML})[".cargo/config.toml"]) == expected


def test_an_agent_is_sent_to_the_users_index_and_nobody_is_advised_to_allow_the_public_one(project):
    project.env["PIP_INDEX_URL"] = "https://private.invalid/simple"
    ask = """
import contextlib, os, urllib.request
for url in (os.environ["PIP_INDEX_URL"], "https://pypi.invalid/simple"):
    with contextlib.suppress(OSError):
        urllib.request.urlopen(url)
"""
    done = project.run(step("a", python(ask), "cp ~/.config/uv/uv.toml a"))
    private, public = done.summary["denied"]
    assert ("--allow-index private.invalid:443" in private, "private.invalid" in project.read("a")) == (True, True)
    assert ("--allow-network pypi" in done.text, "Your own index is private.invalid:443" in public) == (False, True)
