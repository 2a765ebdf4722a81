"""Reads pip's indexes from its variables and `pip.conf`."""

import configparser
import os
from pathlib import Path

from bernstein.config.indexes.configuration import IndexConfiguration, read_text
from bernstein.system.user_folders import config_home


def _settings(configuration: IndexConfiguration) -> dict[str, str]:
    """Return each of pip's settings under the name of its variable."""
    paths = [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        Path.home() / ".pip/pip.conf",
        config_home() / "pip/pip.conf",
    ]
    chosen_file = os.environ.get("PIP_CONFIG_FILE")
    settings: dict[str, str] = {}
    for path in [] if chosen_file == os.devnull else paths + ([Path(chosen_file)] if chosen_file else []):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_text(path))
        except configparser.Error:
            configuration.note_malformed(path, "INI")
        for section in filter(parser.has_section, ("global", "install")):
            settings |= {f"PIP_{key.upper().replace('-', '_')}": value for key, value in parser.items(section)}
    return settings | {name: value for name, value in os.environ.items() if value and name.startswith("PIP_")}


def read(configuration: IndexConfiguration) -> None:
    """Add pip's indexes, and the variables that name them in a sandbox."""
    settings = _settings(configuration)
    for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
        for url in settings.get(name, "").split():
            if shown := configuration.add_index("pip", "python", url, is_default=name == "PIP_INDEX_URL"):
                configuration.append_to_variable(name, shown)
    for host in settings.get("PIP_TRUSTED_HOST", "").split():
        configuration.append_to_variable("PIP_TRUSTED_HOST", host)
        configuration.unverified_hosts.append(host)
    configuration.authority_files += filter(None, [settings.get("PIP_CERT")])
