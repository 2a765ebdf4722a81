"""The user's variables, as one agent's program would see them, and the files that add to them."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bernstein.agents.settings_files import read_settings_text
from bernstein.errors import UsageError
from bernstein.gateway.accounts.credentials import Credential, bearer, checked_key

SYSTEM_SETTINGS = [Path("/etc"), Path("/Library/Application Support")]
"""Where an administrator puts the settings for all users, on Linux and on macOS."""

_FALSE_VALUES = ("", "0", "false", "no", "off", "none")
_NAMES_A_PROVIDER = re.compile(r"CLAUDE_CODE_USE_|_BASE_URL|_base_url|model_provider|vertex-ai")


class OtherProviderError(UsageError):
    """The user has chosen a provider, or a way of reaching one, that Bernstein cannot follow."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem}. Nothing was sent to any other provider. {remedy}")


def unsupported(setting: str) -> OtherProviderError:
    """Return the error for a setting that would change where an agent's calls go, or who pays for them."""
    remedy = "Name another agent with --cli, or remove that setting if the code may go where it then would."
    return OtherProviderError(f"Bernstein cannot follow {setting}", remedy)


@dataclass(frozen=True)
class Variables:
    """Some environment variables. One that holds only white space counts as not set."""

    values: Mapping[str, str]

    def __getitem__(self, name: str) -> str:
        return self.values.get(name, "").strip()

    def first_set(self, *names: str) -> str:
        """Return the name of the first of these variables that is set, or an empty string."""
        return next((name for name in names if self[name]), "")

    def first_value(self, *names: str) -> str:
        return self[self.first_set(*names)]

    def is_on(self, name: str) -> bool:
        return self[name].lower() not in _FALSE_VALUES

    def matching(self, pattern: re.Pattern[str]) -> dict[str, str]:
        """Return the variables that are set and whose whole name matches."""
        return {name: self[name] for name in self.values if pattern.fullmatch(name) and self[name]}

    def key(self, name: str) -> str:
        """Return the key in a variable.

        Raises:
            UsageError: It could not be sent in a header.
        """
        return checked_key(name, self[name])

    def credential(self, *candidates: tuple[str, str | None]) -> Credential | None:
        """Return the first key that is set. A candidate is a variable and its header, which is None for a bearer."""
        for name, header in candidates:
            if self[name]:
                return Credential(name, {header: self.key(name)} if header else bearer(self.key(name)))
        return None


def environment() -> Variables:
    """Return Bernstein's own variables."""
    return Variables(dict(os.environ))


def path_from_variable(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default)


def load_settings(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    """Return a settings file's contents, which are empty if the file is missing or malformed.

    Raises:
        OtherProviderError: The file is malformed, but seems to choose a provider.
    """
    text = read_settings_text(path)
    try:
        document = parse(text)
    except (ValueError, RecursionError):
        if _NAMES_A_PROVIDER.search(text):
            problem = f"{path} seems to choose a model provider, and cannot be parsed"
            raise OtherProviderError(problem, "Fix that file.") from None
        return {}
    return document if isinstance(document, dict) else {}


def table(document: Mapping[str, Any], *keys: object) -> dict[str, Any]:
    """Return the mapping at these keys of a settings file, or an empty one."""
    value: Any = document
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) and isinstance(key, str) else None
    return value if isinstance(value, dict) else {}


def texts(mapping: Mapping[str, Any]) -> dict[str, str]:
    """Return a settings file's mapping of names to scalars, with each value as the text that a variable would hold."""
    scalars = {name: value for name, value in mapping.items() if isinstance(value, str | int | float)}
    for name, value in scalars.items():
        if re.search(r"[\0\ud800-\udfff]", f"{name}{value}"):
            raise UsageError(f"{name[:60]!a} in its settings has a character that no variable can hold. Remove that.")
    return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in scalars.items()}


def parse_headers(variable: str, text: str, separator: str = "\n") -> dict[str, str]:
    """Return the headers in a variable, each written as `Name: value`. `separator` is a regular expression.

    Raises:
        UsageError: One has no colon.
    """
    headers = {}
    for line in filter(str.strip, re.split(separator, text)):
        name, colon, value = line.partition(":")
        if not colon:
            # The line is not shown, since it may hold a key.
            raise UsageError(f"{variable} has a header with no colon. Write each like `X-Team: payments`.")
        headers[name.strip()] = value.strip()
    return headers


def path_segment(source: str, value: str) -> str:
    """Return the name of a project or a resource, which becomes part of a URL.

    Raises:
        UsageError: The name is malformed. `source` says in the message where it comes from.
    """
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,99}", value):
        raise UsageError(f"{source} must hold only a name, such as my-team-prod, and no URL or path.")
    return value
