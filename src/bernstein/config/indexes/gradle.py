"""Reads Gradle's repositories and passwords from the user's `gradle.properties` and init scripts.

An init script is a program, and is never run here. Only its `maven { ... }` blocks with a literal URL are understood.
"""

import os
import re
from pathlib import Path

from bernstein.config.indexes.configuration import (
    IndexConfiguration,
    folder_in,
    names_in_variables,
    read_text,
    without_password,
)
from bernstein.config.indexes.credentials import PLACEHOLDER, AuthHeader

PROPERTIES_FILE = ".gradle/gradle.properties"
_SECRET_WORD = re.compile(r"passw|passphrase|secret|token|credential|key|auth", re.IGNORECASE)
_KEPT_PROPERTY = re.compile(r"org\.gradle\.(jvmargs|parallel|caching|workers\.max|configuration-cache|warning\.mode)")
_LOGIN_PROPERTY = re.compile(r"(.+?)[._]?(username|user|password|token)", re.IGNORECASE)
_STRING = r""""[^"\n]*"|'[^'\n]*'"""
_BLOCK = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
_CREDENTIALS = re.compile(rf"\bcredentials\s*(?:\([^()]*\)(?:\s*{_BLOCK})?|{_BLOCK})")
_URL = re.compile(r"""(?<=["'])https?://[^\s"'$]+(?=["'])""")


def _properties(home: Path) -> dict[str, str]:
    lines = re.findall(r"(?m)^[ \t]*([\w.-]+)[ \t]*[=: ][ \t]*(.*)", read_text(home / "gradle.properties"))
    properties = {key: re.sub(r"\\(.)", r"\1", value) for key, value in lines}
    names = names_in_variables(r"ORG_GRADLE_PROJECT_([\w.-]+)")
    return {name: os.environ[f"ORG_GRADLE_PROJECT_{name}"] for name in names} | properties


def _add_properties(configuration: IndexConfiguration, properties: dict[str, str]) -> None:
    """Add each repository that has properties such as `corpUrl`, `corpUsername` and `corpPassword`.

    A sandbox gets a placeholder for each login, because a build fails if it uses a property that is not set.
    """
    logins: dict[str, dict[str, str]] = {}
    kept = {}
    for key, value in properties.items():
        if login := _LOGIN_PROPERTY.fullmatch(key):
            logins.setdefault(login[1], {})["user" if login[2].lower().startswith("user") else "password"] = value
            if not key.startswith("systemProp."):
                kept[key] = PLACEHOLDER
        elif value in ("true", "false") or (_KEPT_PROPERTY.fullmatch(key) and not _SECRET_WORD.search(value)):
            kept[key] = value
    for key, url in properties.items():
        name = re.sub(r"(?i)[._]?(context)?url$", "", key)
        if name == key or not (name in logins or re.search("(?i)repo|maven|mirror|nexus|artifactory", name)):
            continue
        if configuration.add_index("gradle", "java", url):
            kept[key] = without_password(url)
        if "password" in logins.get(name, {}):
            configuration.add_credential(url, AuthHeader.basic(logins[name].get("user", ""), logins[name]["password"]))
    for key, value in kept.items():
        configuration.append_to_file(PROPERTIES_FILE, f"{key}={value}\n".replace("\\", "\\\\"))


def _assigned(block: str, name: str, properties: dict[str, str]) -> str | None:
    """Return what the block gives to `name`: a literal, a variable or a property. None means anything else."""
    assignment = re.search(rf"\b{name}\b\s*=?\s*((?:{_STRING}|[^\n;\"'}}])+)", block)
    expression = assignment[1].strip() if assignment else ""
    if literal := re.fullmatch(r"""'([^']*)'|"([^"$]*)\"""", expression):
        return literal[1] or literal[2] or ""
    if variable := re.match(r"""(?:System\.getenv|providers\.environmentVariable)\(["'](\w+)""", expression):
        return os.environ.get(variable[1], "")
    lookup = re.match(r"""[\w.]*[pP]roperty\(["']([\w.-]+)""", expression)
    return properties.get(lookup[1] if lookup else expression.strip('"${}'))


def _add_script(configuration: IndexConfiguration, path: Path, home: Path, properties: dict[str, str]) -> None:
    """Add an init script's repositories, and a copy without its credentials if nothing else in it could be a secret."""
    script = re.sub(rf"({_STRING})|//[^\n]*|/\*.*?\*/", lambda match: match[1] or "", read_text(path), flags=re.DOTALL)
    is_understood = True
    for block in re.findall(rf"\bmaven\s*(?:\([^()]*\)\s*)?{_BLOCK}", script):
        if not (credentials := _CREDENTIALS.search(block)):
            continue
        name = _assigned(block, "name", {})
        user = _assigned(credentials[0], "username", properties) or properties.get(f"{name}Username", "")
        password = _assigned(credentials[0], "password", properties) or properties.get(f"{name}Password")
        if password and (url := _URL.search(block)):
            configuration.add_credential(url[0], AuthHeader.basic(user, password))
        is_understood &= password is not None
        script = script.replace(credentials[0], "", 1)
    for url in _URL.findall(script):
        configuration.add_index("gradle", "java", url)
        script = script.replace(url, without_password(url))
    rest = _URL.sub("", script)
    has_only_words = all(re.fullmatch(r".[A-Za-z .,:_${}-]*.", text) for text in re.findall(_STRING, rest))
    if is_understood and has_only_words and not _SECRET_WORD.search(rest):
        configuration.files[f".gradle/{path.relative_to(home)}"] = script
    else:
        configuration.notes.append(
            f"{path} may hold a secret, so Gradle does not get it in a sandbox. Move its repositories to an init "
            "script of their own, with literal URLs."
        )


def read(configuration: IndexConfiguration) -> None:
    """Add Gradle's repositories and passwords, and the properties and init scripts for a sandbox.

    URLs keep their paths, because Gradle uses a cached module only for the URL that it came from.
    """
    home = folder_in("GRADLE_USER_HOME", Path.home() / ".gradle")
    properties = _properties(home)
    _add_properties(configuration, properties)
    for pattern in ("init.gradle", "init.gradle.kts", "init.d/*.gradle", "init.d/*.gradle.kts"):
        for path in sorted(home.glob(pattern)):
            _add_script(configuration, path, home, properties)
