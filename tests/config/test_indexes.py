"""Agents and the set-up step are sent to the user's own package indexes."""

import os

import pytest

from bernstein.config.indexes import index_settings
from tests.support.project import python, step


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
    ],
)
def test_an_index_that_is_not_allowed_is_named_without_its_credential(tmp_path, monkeypatch, given, setting, expected):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    monkeypatch.setattr(
        "bernstein.config.indexes._read_config", lambda path: given.get(os.path.relpath(path, tmp_path), "")
    )
    os.environ |= {name: value for name, value in given.items() if name.isupper()}
    env, files = index_settings(lambda *_: False)
    settings = env | {name: data.decode() for name, data in files.items()}
    assert expected in settings[setting]
    assert [word for word in ("pw", "Token") if word in str(settings)] == []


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
    assert ("--allow-network private.invalid:443" in private, "private.invalid" in project.read("a")) == (True, True)
    assert ("--allow-network pypi" in done.text, "Your own index is private.invalid:443" in public) == (False, True)
