"""Reads Maven's mirrors, repositories and servers from `~/.m2/settings.xml`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from bernstein.config.indexes.configuration import IndexConfiguration, without_password
from bernstein.config.indexes.credentials import AuthHeader
from bernstein.config.indexes.maven_passwords import clear_password

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

SETTINGS_FILE = ".m2/settings.xml"
_KEPT_SECTIONS = ("mirrors", "profiles", "activeProfiles", "pluginGroups", "offline")
# A profile's properties often hold passwords, under any name. Only switches and version numbers are passed on.
_HARMLESS_VALUE = re.compile(r"true|false|\d{1,2}(\.\d{1,3}){0,3}")


def _parse(configuration: IndexConfiguration) -> Element | None:
    """Return the user's settings without namespaces or comments, or None if there are none."""
    path = Path.home() / SETTINGS_FILE
    if not os.path.exists(path):
        return None
    from xml.etree import ElementTree

    try:
        root = ElementTree.parse(path).getroot()  # noqa: S314 - the user's own file
    except OSError:
        return None
    except (ElementTree.ParseError, ValueError, LookupError):
        configuration.note_malformed(path, "XML")
        return None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib.clear()
        element.text, element.tail = (element.text or "").strip(), None
    return root


def _value(element: Element, name: str, properties: dict[str, str]) -> str:
    """Return a child's text, with `${env.NAME}` and the profiles' properties filled in."""
    text = element.findtext(name, "")
    text = re.sub(r"\$\{([^}]+)\}", lambda match: properties.get(match[1], match[0]), text)
    return re.sub(r"\$\{env\.(\w+)\}", lambda match: os.environ.get(match[1], ""), text)


def _server_headers(configuration: IndexConfiguration, server: Element) -> list[AuthHeader]:
    headers = [
        AuthHeader.token(_value(header, "value", {}), _value(header, "name", {}))
        for header in server.iterfind("configuration/httpHeaders/*")
        if re.search("token|auth|key", header.findtext("name", ""), re.IGNORECASE)
    ]
    try:
        if password := clear_password(_value(server, "password", {})):
            headers.append(AuthHeader.basic(_value(server, "username", {}), password))
    except ValueError:
        configuration.notes.append(
            f'Maven\'s password for "{server.findtext("id")}" is encrypted, and ~/.m2/settings-security.xml does not '
            "open it. Write it as ${env.NAME} in settings.xml, or put it in ~/.netrc."
        )
    return headers


def read(configuration: IndexConfiguration) -> None:
    """Add Maven's repositories and passwords, and a `settings.xml` for a sandbox.

    That file keeps every id, because Maven uses a cached artifact only with the id that it was downloaded under.
    """
    if (root := _parse(configuration)) is None:
        return
    properties = {element.tag: element.text or "" for element in root.iterfind("profiles/*/properties/*")}
    urls: list[tuple[str, str]] = []
    for path in ("mirrors/*", "profiles/*/repositories/*", "profiles/*/pluginRepositories/*"):
        for repository in root.iterfind(path):
            if (element := repository.find("url")) is None or repository.findtext("blocked") == "true":
                continue
            url = _value(repository, "url", properties)
            urls.append((_value(repository, "id", properties), url))
            element.text = configuration.add_index("maven", "java", url) or without_password(element.text or "")
    for server in root.iterfind("servers/*"):
        name, headers = _value(server, "id", {}), _server_headers(configuration, server)
        places = dict.fromkeys(url for repository_id, url in urls if repository_id == name)
        if headers and not places:
            configuration.note_unbound("Maven", name, "add a repository with that id to a profile in settings.xml")
        for url in places if headers else ():
            configuration.add_credential(url, headers[0])
    for section in root.iterfind("profiles/*/properties"):
        section[:] = [element for element in section if _HARMLESS_VALUE.fullmatch(element.text or "")]
    configuration.files[SETTINGS_FILE] = _sandbox_settings(root)


def _sandbox_settings(root: Element) -> str:
    from xml.etree import ElementTree

    kept = ElementTree.Element("settings")
    kept.extend(section for section in root if section.tag in _KEPT_SECTIONS)
    ElementTree.indent(kept)
    return ElementTree.tostring(kept, "unicode", short_empty_elements=False) + "\n"
