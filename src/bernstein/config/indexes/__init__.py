"""The package indexes that the user's own tools use, and their passwords. Each tool has one file here.

No file of a repository is read, so that a repository cannot decide which host a password is sent to.
"""

import os
import re
from collections.abc import Callable
from functools import lru_cache
from urllib.parse import urlsplit

from bernstein.config.indexes import cargo, go, gradle, maven, netrc, npm, pip, poetry, uv, yarn
from bernstein.config.indexes.configuration import IndexConfiguration, Language, PackageIndex
from bernstein.config.indexes.credentials import IndexCredential
from bernstein.evidence.records.network import authority

# uv inherits the indexes of pip, and the passwords of npm serve Yarn 1. Those in `.netrc` serve every tool.
_TOOLS = (pip, uv, poetry, yarn, npm, go, cargo, maven, gradle, netrc)
# A host with one of these labels serves that language's public packages, or mirrors them.
_PUBLIC_LABELS: dict[str, Language] = {"pypi": "python", "npmjs": "node", "yarnpkg": "node"}
_PLAIN_PATH = re.compile(r"([/_.+-]*+(?:[a-z]{1,15}+|v[0-9]|maven2)(?![A-Za-z0-9]))*+/?")


def user_configuration(shortened: frozenset[str] = frozenset()) -> IndexConfiguration:
    """Return what the user's tools are set to. Their files are read once, and again only if the environment changes.

    In the variables and files for a sandbox, the URLs in `shortened` have no path.
    """
    return _read(frozenset(os.environ.items()), shortened)


@lru_cache(8)
def _read(_environment: frozenset[tuple[str, str]], shortened: frozenset[str]) -> IndexConfiguration:
    configuration = IndexConfiguration(shortened)
    for tool in _TOOLS:
        tool.read(configuration)
    return configuration


def _may_hold_token(url: str) -> bool:
    """Return whether the URL's path is anything but plain words, since some indexes put a token there."""
    parts = urlsplit(url)
    return bool(parts.query) or not _PLAIN_PATH.fullmatch(parts.path)


def index_settings(allowed: Callable[[str, int], bool]) -> tuple[dict[str, str], dict[str, bytes]]:
    """Return the variables, and the files for a home folder, that send each tool to the user's indexes.

    They hold no password. An index that is not `allowed` is named too, without any token in its path. Otherwise the
    tool would ask the public index for a private package, and the denial would name the wrong host. A setting that the
    user has in a file stays in a file, so that the project's own configuration outranks it as it does outside.
    """
    indexes = user_configuration().indexes
    shortened = frozenset(index.url for index in indexes if _may_hold_token(index.url) and not allowed(*index.address))
    configuration = user_configuration(shortened)
    files = {name: text.encode(errors="replace") for name, text in configuration.files.items()}
    return dict(configuration.variables), files


def index_credentials(host: str, port: int) -> list[IndexCredential]:
    """Return the user's credentials for this host and port, those for the longest paths first."""
    matching = [each for each in user_configuration().credentials if each.host == host and each.port in (port, None)]
    return sorted(matching, key=lambda credential: -len(credential.path))


def own_index_in_place_of(host: str) -> str | None:
    """Return the user's own index as host:port, if this host is a public index that it replaces."""
    languages = {_PUBLIC_LABELS[label] for label in host.split(".") if label in _PUBLIC_LABELS}
    indexes = user_configuration().indexes if languages else []
    if any(host == index.address[0] for index in indexes):
        return None
    replacements = (index for index in indexes if index.is_default and index.language in languages)
    return next((authority(*index.address) for index in replacements), None)


def may_be_default_index(rule: str, language: Language) -> bool:
    """Return whether an allowed index could be the one that this language's tools ask for ordinary packages.

    A host that neither the user's configuration nor its own name ties to a language could be.
    """
    if own := _own_indexes_at(rule):
        return any(index.is_default and index.language == language for index in own)
    languages = {_PUBLIC_LABELS[label] for label in rule.split(".") if label in _PUBLIC_LABELS}
    return not languages or language in languages


def may_serve(rule: str, tool: str) -> bool:
    """Return whether an allowed index could be one of this tool's, which is neither Python's nor Node's."""
    if own := _own_indexes_at(rule):
        return any(index.tool == tool for index in own)
    return _PUBLIC_LABELS.keys().isdisjoint(rule.split("."))


def _own_indexes_at(rule: str) -> list[PackageIndex]:
    return [index for index in user_configuration().indexes if rule in (authority(*index.address), index.address[0])]


def index_hosts() -> tuple[str, ...]:
    """Return `host:port` for each of the user's indexes."""
    return tuple(dict.fromkeys(authority(*index.address) for index in user_configuration().indexes))


def index_secrets() -> list[str]:
    """Return the indexes' passwords, and the parts of their paths that look like tokens, so that they are redacted."""
    configuration = user_configuration()
    secrets = [secret for credential in configuration.credentials for secret in credential.secrets]
    for index in configuration.indexes:
        secrets += re.findall(r"(?<=/)(?=[\w-]*\d)[\w-]{16,}(?=/|$)", index.url)
    return secrets
