"""Finds the package indexes that the user's own pip, uv, npm, pnpm and yarn use. No file of a repository is read."""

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
from bernstein.text.toml import bounded_toml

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


class PackageIndex(NamedTuple):
    """One configured index, and how to write it into a sandbox's configuration."""

    language: Language
    url: str
    setting: str
    """A variable's name, or the path of a file in the home folder."""
    prefix: str = ""
    """The text before the URL in that variable or file. In a file, the URL is quoted."""
    is_default: bool = True
    """Whether this index takes the place of the public index."""


def _read_config(path: Path) -> str:
    """Return the text of a tool's configuration file, or an empty string if it cannot be read."""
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
    chosen_file = os.environ.get("PIP_CONFIG_FILE")
    settings: dict[str, str] = {}
    for path in [] if chosen_file == os.devnull else paths + ([Path(chosen_file)] if chosen_file else []):
        parser = configparser.RawConfigParser(strict=False)
        with contextlib.suppress(configparser.Error):
            parser.read_string(_read_config(path))
        for section in filter(parser.has_section, ("global", "install")):
            settings |= {f"PIP_{key.upper().replace('-', '_')}": value for key, value in parser.items(section)}
    return settings | {name: value for name, value in os.environ.items() if value and name.startswith("PIP_")}


def _uv_index(url: str, **keys: object) -> PackageIndex:
    """Return an entry for uv's configuration file."""
    known = {key: keys[key] for key in ("name", "default", "explicit", "format") if key in keys}
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in known.items())
    return PackageIndex("python", str(url), _UV_FILE, f"[[index]]\n{lines}url = ", bool(keys.get("default")))


def _uv_indexes() -> Iterator[PackageIndex]:
    """Yield the indexes in uv's variables and configuration files."""
    for name in _UV_VARIABLES:
        for prefix, url in re.findall(r"([\w.-]+=)?(\S+)", os.environ.get(name, "")):
            yield PackageIndex("python", url, name, prefix, name in _UV_DEFAULT_VARIABLES)
    chosen_file = os.environ.get("UV_CONFIG_FILE")
    for path in [Path(chosen_file)] if chosen_file else [_config_home() / "uv/uv.toml", Path("/etc/uv/uv.toml")]:
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            settings = bounded_toml(_read_config(path))
            yield from (_uv_index(**entry) for entry in settings.get("index", ()))
            for table in (settings, settings.get("pip", {})):
                yield from map(_uv_index, table.get("extra-index-url", ()))
                if "index-url" in table:
                    yield _uv_index(table["index-url"], default=True)


def _python_indexes() -> list[PackageIndex]:
    """Return the indexes for pip and uv. Where only one of the two has an index configured, the other gets it too."""
    settings = _pip_settings()
    by_pip = [
        PackageIndex("python", url, name, is_default=name == "PIP_INDEX_URL")
        for name in _PIP_VARIABLES
        for url in settings.get(name, "").split()
    ]
    by_uv = list(_uv_indexes())
    # uv reads no setting of pip's, and would ask the public index for a private name.
    if not any(index.is_default for index in by_uv):
        by_uv += [_uv_index(index.url, default=index.is_default) for index in by_pip]
    defaults = [index for index in by_uv if index.is_default and index.setting == _UV_FILE]
    by_uv = [index for index in by_uv if index not in defaults] + defaults[:1]
    if not by_pip:
        by_pip = [PackageIndex("python", index.url, "PIP_INDEX_URL") for index in by_uv if index.is_default][:1]
    return by_pip + by_uv


def _node_indexes() -> list[PackageIndex]:
    """Return the registries in the configuration files and variables of npm, pnpm and yarn."""
    home = Path.home()
    scopes: dict[str, str] = {}
    user_file = os.environ.get("NPM_CONFIG_USERCONFIG") or os.environ.get("npm_config_userconfig")  # noqa: SIM112
    for path in (Path("/etc/npmrc"), _config_home() / "pnpm/rc", Path(user_file) if user_file else home / ".npmrc"):
        scopes |= dict(re.findall(rf"(?m)^\s*((?:@[\w.-]+:)?registry)\s*=\s*{_URL}", _read_config(path)))
    indexes = [PackageIndex("node", url, ".npmrc", f"{key}=", key == "registry") for key, url in scopes.items()]
    for key, url in re.findall(rf'(?m)^"?((?:@[\w.-]+:)?registry)"?\s+{_URL}', _read_config(home / ".yarnrc")):
        indexes.append(PackageIndex("node", url, ".yarnrc", f'"{key}" ', key == "registry"))
    for url in re.findall(rf"(?m)^npmRegistryServer:\s*{_URL}", _read_config(home / ".yarnrc.yml"))[:1]:
        indexes.append(PackageIndex("node", url, ".yarnrc.yml", "npmRegistryServer: "))
    return indexes + [PackageIndex("node", os.environ[name], name) for name in _NODE_VARIABLES if os.environ.get(name)]


def _configured_indexes() -> dict[PackageIndex, tuple[str, int]]:
    """Return each index with its host and port. Any user name and password are left out of its URL."""
    addresses = {}
    for index in _python_indexes() + _node_indexes():
        url = re.sub(r"://\S*@", "://", index.url)
        with contextlib.suppress(ValueError):
            addresses[index._replace(url=url)] = host_and_port(url)
    return addresses


def _without_token(url: str, address: tuple[str, int]) -> str:
    """Return the URL with its path only if that is made of plain words, since some indexes put a token there."""
    parts = urlsplit(url)
    is_plain = not parts.query and re.fullmatch(r"([/_.+-]*+(?:[a-z]{1,15}+|v[0-9])(?![A-Za-z0-9]))*+/?", parts.path)
    return url if is_plain else f"{parts.scheme}://{authority(*address)}/"


def index_settings(allowed: Callable[[str, int], bool]) -> tuple[dict[str, str], dict[str, bytes]]:
    """Return the variables, and the files for a home folder, that send each tool to the user's indexes.

    An index that is not `allowed` is named too, without any token. Otherwise the tool would ask the public index for a
    private package, and the denial would name the wrong host. A setting that the user has in a file stays in a file, so
    that the project's own configuration outranks it in the sandbox as it does outside.
    """
    env: dict[str, str] = {}
    files: dict[str, bytes] = {}
    for index, address in _configured_indexes().items():
        url = index.url if allowed(*address) else _without_token(index.url, address)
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
    configured = _configured_indexes() if languages else {}
    if any(host == address[0] for address in configured.values()):
        return None
    replacements = (
        address for index, address in configured.items() if index.is_default and index.language in languages
    )
    return next((authority(*address) for address in replacements), None)


def index_hosts() -> tuple[str, ...]:
    """Return `host:port` for each of the user's indexes."""
    return tuple(dict.fromkeys(authority(*address) for address in _configured_indexes().values()))


def index_secrets() -> list[str]:
    """Return the parts of the indexes' paths that look like tokens, so that they can be redacted."""
    return [
        word
        for index in _configured_indexes()
        for word in re.findall(r"(?<=/)(?=[\w-]*\d)[\w-]{16,}(?=/|$)", index.url)
    ]
