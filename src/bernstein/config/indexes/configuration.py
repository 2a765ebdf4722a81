"""Collects what each tool's reader finds: indexes, their credentials, and password-free settings for a sandbox."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from bernstein.config.indexes.credentials import AuthHeader, IndexCredential
from bernstein.evidence.records.network import authority, host_and_port
from bernstein.text.toml import bounded_toml

Language = Literal["python", "node", "go", "rust", "java"]

_USER_AND_PASSWORD = re.compile(r"(?<=://)([^\s:]*?)(?::(\S*))?@(?<!/@)")
# An index keeps its files beside these folders, and not below them. Azure Artifacts links to a feed's files by ids
# that replace every name below the organisation's.
_LISTING_FOLDER = re.compile(r"(?<=/)(\+?simple|index)/$|(?<=\w/)([^/]+/)?_packaging/.*")


class PackageIndex(NamedTuple):
    """One configured index."""

    tool: str
    language: Language
    url: str
    """The URL without any user name or password."""
    address: tuple[str, int]
    is_default: bool
    """Whether this index takes the place of the public index."""


@dataclass
class IndexConfiguration:
    """The user's configuration of all tools."""

    shortened: frozenset[str]
    """The URLs whose paths a sandbox must not see."""
    indexes: list[PackageIndex] = field(default_factory=list)
    credentials: list[IndexCredential] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """The files for a sandbox's home folder."""
    authority_files: list[str] = field(default_factory=list)
    """The files of certificate authorities that the tools are told to trust."""
    unverified_hosts: list[str] = field(default_factory=list)
    """The hosts, each with or without a port, whose certificates the user has told a tool not to verify."""
    notes: list[str] = field(default_factory=list)
    """Sentences about settings that cannot be used, each with its remedy."""

    def add_index(self, tool: str, language: Language, url: str, *, is_default: bool = False) -> str:
        """Add an index and any password in its URL, and return the URL as a sandbox may see it.

        The result is empty for anything but a plain http or https URL.
        """
        bare_url = without_password(url)
        try:
            address = host_and_port(bare_url)
        except ValueError:
            return ""
        self.indexes.append(PackageIndex(tool, language, bare_url, address, is_default))
        if login := _USER_AND_PASSWORD.search(url):
            self.add_credential(url, AuthHeader.basic(unquote(login[1]), unquote(login[2] or "")))
        return self.shown(bare_url)

    def shown(self, url: str) -> str:
        """Return an index's URL as a sandbox may see it."""
        return f"{urlsplit(url).scheme}://{authority(*host_and_port(url))}/" if url in self.shortened else url

    def add_credential(self, url: str, header: AuthHeader) -> None:
        """Add a credential for the index at this URL, unless the URL or the header is malformed or empty."""
        try:
            host, port = host_and_port(url := without_password(url))
        except ValueError:
            return
        is_sendable = re.fullmatch(r"[\w-]+:[!-~]([ -~]*[!-~])?", f"{header.name}:{header.value}", re.ASCII)
        if is_sendable and all(header.secrets):
            parts = urlsplit(url)
            path = _LISTING_FOLDER.sub("", parts.path.rstrip("/") + "/")
            self.credentials.append(IndexCredential(header, host, port, path, parts.scheme == "http"))

    def note_unbound(self, tool: str, name: str, remedy: str) -> None:
        """Note a password that the user keeps under an index's name, where only a project could give the URL."""
        self.notes.append(
            f'{tool} has a password for the index "{name}", but your own configuration gives no URL for that name. '
            f"Bernstein does not let a repository choose where a password goes. To use the password, {remedy}."
        )

    def append_to_file(self, name: str, text: str) -> None:
        self.files[name] = self.files.get(name, "") + text

    def append_to_variable(self, name: str, word: str) -> None:
        self.variables[name] = f"{self.variables.get(name, '')} {word}".strip()

    def read_toml(self, path: Path) -> dict[str, Any]:
        """Return a TOML file's tables. A missing file has none, and so has a malformed one, which is noted."""
        try:
            return bounded_toml(read_text(path))
        except ValueError:
            self.note_malformed(path, "TOML")
            return {}

    def note_malformed(self, path: Path, language: str) -> None:
        """Note a file that cannot be parsed. The parser's message is left out, because it may quote a password."""
        self.notes.append(f"{path} is not valid {language}, so its indexes are not used. Correct the file.")


def without_password(url: str) -> str:
    """Return the URL without its user name and password."""
    return _USER_AND_PASSWORD.sub("", url)


def read_text(path: Path) -> str:
    """Return the text of a tool's configuration file, or an empty string if it cannot be read."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def folder_in(variable: str, default: Path) -> Path:
    """Return the path that a variable names, or the default if the variable is not set."""
    return Path(os.environ.get(variable) or default)


def table(value: object, *keys: str) -> dict[str, Any]:
    """Return the mapping that these keys lead to in parsed configuration, or an empty one if there is none."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def listed(value: object) -> list[Any]:
    """Return a value of parsed configuration if it is a list, and otherwise an empty list."""
    return value if isinstance(value, list) else []


def variable_part(name: str) -> str:
    """Return an index's name as tools spell it inside a variable's name."""
    return re.sub(r"[^A-Z0-9]", "_", name.upper())


def names_in_variables(pattern: str) -> list[str]:
    """Return the pattern's first group for each variable whose whole name it matches."""
    return [match[1] for name, value in os.environ.items() if value and (match := re.fullmatch(pattern, name))]
