"""The package indexes that the user's own pip, uv, npm, pnpm and yarn use. No file of a repository is read."""

import configparser
import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from bernstein.evidence.records.network import authority, host_and_port
from bernstein.evidence.records.toml import bounded_toml

Language = Literal["python", "node"]

_UV_FILE = ".config/uv/uv.toml"
_PIP_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL")
_UV_DEFAULT_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
_UV_VARIABLES = (*_UV_DEFAULT_VARIABLES, "UV_INDEX", "UV_EXTRA_INDEX_URL")
_NODE_VARIABLES = (
    "NPM_CONFIG_REGISTRY", "npm_config_registry", "pnpm_config_registry", "YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER",
)  # fmt: skip
_URL = r"""["']?([^\s"']+)"""
# A host with one of these labels serves that language's public packages, or mirrors them.
_PUBLIC_LABELS: dict[str, Language] = {"pypi": "python", "npmjs": "node", "yarnpkg": "node"}


class Index(NamedTuple):
    language: Language
    url: str
    setting: str
    """A variable's name, or the path of a file in the home folder."""
    prefix: str = ""
    """What stands before the URL there. In a file the URL is then quoted."""
    is_default: bool = True
    """Whether it takes the place of the public index."""


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _pip_settings() -> dict[str, str]:
    """Return each of pip's settings under the name of its variable."""
    paths = [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        Path.home() / ".pip/pip.conf",
        _config_home() / "pip/pip.conf",
    ]
    named = os.environ.get("PIP_CONFIG_FILE")
    found: dict[str, str] = {}
    for path in [] if named == os.devnull else paths + ([Path(named)] if named else []):
        parser = configparser.RawConfigParser(strict=False)
        with contextlib.suppress(configparser.Error):
            parser.read_string(_text(path))
        for section in filter(parser.has_section, ("global", "install")):
            found |= {f"PIP_{key.upper().replace('-', '_')}": value for key, value in parser.items(section)}
    return found | {name: value for name, value in os.environ.items() if value and name.startswith("PIP_")}


def _uv_index(url: str, **keys: object) -> Index:
    known = {key: keys[key] for key in ("name", "default", "explicit", "format") if key in keys}
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in known.items())
    return Index("python", str(url), _UV_FILE, f"[[index]]\n{lines}url = ", bool(keys.get("default")))


def _uv() -> Iterator[Index]:
    for name in _UV_VARIABLES:
        for prefix, url in re.findall(r"([\w.-]+=)?(\S+)", os.environ.get(name, "")):
            yield Index("python", url, name, prefix, name in _UV_DEFAULT_VARIABLES)
    named = os.environ.get("UV_CONFIG_FILE")
    for path in [Path(named)] if named else [_config_home() / "uv/uv.toml", Path("/etc/uv/uv.toml")]:
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            settings = bounded_toml(_text(path))
            yield from (_uv_index(**one) for one in settings.get("index", ()))
            for table in (settings, settings.get("pip", {})):
                yield from map(_uv_index, table.get("extra-index-url", ()))
                if "index-url" in table:
                    yield _uv_index(table["index-url"], default=True)


def _python() -> list[Index]:
    settings = _pip_settings()
    by_pip = [
        Index("python", url, name, is_default=name == "PIP_INDEX_URL")
        for name in _PIP_VARIABLES
        for url in settings.get(name, "").split()
    ]
    by_uv = list(_uv())
    # uv reads no setting of pip's, and would ask the public index for a private name.
    if not any(one.is_default for one in by_uv):
        by_uv += [_uv_index(one.url, default=one.is_default) for one in by_pip]
    defaults = [one for one in by_uv if one.is_default and one.setting == _UV_FILE]
    by_uv = [one for one in by_uv if one not in defaults] + defaults[:1]
    if not by_pip:
        by_pip = [Index("python", one.url, "PIP_INDEX_URL") for one in by_uv if one.is_default][:1]
    return by_pip + by_uv


def _node() -> list[Index]:
    home = Path.home()
    scopes: dict[str, str] = {}
    own = os.environ.get("NPM_CONFIG_USERCONFIG") or os.environ.get("npm_config_userconfig")  # noqa: SIM112
    for path in (Path("/etc/npmrc"), _config_home() / "pnpm/rc", Path(own) if own else home / ".npmrc"):
        scopes |= dict(re.findall(rf"(?m)^\s*((?:@[\w.-]+:)?registry)\s*=\s*{_URL}", _text(path)))
    found = [Index("node", url, ".npmrc", f"{key}=", key == "registry") for key, url in scopes.items()]
    for key, url in re.findall(rf'(?m)^"?((?:@[\w.-]+:)?registry)"?\s+{_URL}', _text(home / ".yarnrc")):
        found.append(Index("node", url, ".yarnrc", f'"{key}" ', key == "registry"))
    for url in re.findall(rf"(?m)^npmRegistryServer:\s*{_URL}", _text(home / ".yarnrc.yml"))[:1]:
        found.append(Index("node", url, ".yarnrc.yml", "npmRegistryServer: "))
    return found + [Index("node", os.environ[name], name) for name in _NODE_VARIABLES if os.environ.get(name)]


def _configured() -> dict[Index, tuple[str, int]]:
    """Return each index with its host and port. Any user name and password are left out of its URL."""
    found = {}
    for index in _python() + _node():
        url = re.sub(r"://\S*@", "://", index.url)
        with contextlib.suppress(ValueError):
            found[index._replace(url=url)] = host_and_port(url)
    return found


def _without_token(url: str, place: tuple[str, int]) -> str:
    """Keep the path only if it is made of plain words, since some indexes put a token there."""
    parts = urlsplit(url)
    is_plain = not parts.query and re.fullmatch(r"([/_.+-]*+(?:[a-z]{1,15}+|v[0-9])(?![A-Za-z0-9]))*+/?", parts.path)
    return url if is_plain else f"{parts.scheme}://{authority(*place)}/"


def index_settings(allowed: Callable[[str, int], bool]) -> tuple[dict[str, str], dict[str, bytes]]:
    """Return the variables, and the files for a home folder, that send each tool to the user's indexes.

    An index that is not `allowed` is named too, less any token. Otherwise the tool would ask the public index for a
    private package, and the denial would name the wrong host. What the user has in a file stays in a file, so that the
    project's own configuration outranks it here as it does for them.
    """
    env: dict[str, str] = {}
    files: dict[str, bytes] = {}
    for index, place in _configured().items():
        url = index.url if allowed(*place) else _without_token(index.url, place)
        if index.setting.startswith("."):
            files[index.setting] = files.get(index.setting, b"") + f"{index.prefix}{json.dumps(url)}\n".encode()
        else:
            env[index.setting] = f"{env.get(index.setting, '')} {index.prefix}{url}".strip()
    if trusted := _pip_settings().get("PIP_TRUSTED_HOST"):
        env["PIP_TRUSTED_HOST"] = " ".join(trusted.split())
    return env, files


def own_index_in_place_of(host: str) -> str | None:
    """Return the user's own index as host:port, if this host is a public index that it replaces."""
    languages = {_PUBLIC_LABELS[label] for label in host.split(".") if label in _PUBLIC_LABELS}
    configured = _configured() if languages else {}
    if any(host == place[0] for place in configured.values()):
        return None
    own = (place for index, place in configured.items() if index.is_default and index.language in languages)
    return next((authority(*place) for place in own), None)


def index_hosts() -> tuple[str, ...]:
    return tuple(dict.fromkeys(authority(*place) for place in _configured().values()))


def index_secrets() -> list[str]:
    """Some indexes put a token in the path."""
    return [word for index in _configured() for word in re.findall(r"(?<=/)(?=[\w-]*\d)[\w-]{16,}(?=/|$)", index.url)]
