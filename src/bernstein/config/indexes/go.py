"""Reads Go's module proxies from its variables, and from the file that `go env -w` writes."""

import os
import re

from bernstein.config.indexes.configuration import (
    IndexConfiguration,
    folder_in,
    read_text,
    without_password,
)
from bernstein.system.user_folders import config_home

_PASSED_ON = ("GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOSUMDB", "GOINSECURE", "GOFLAGS")
_LOOPBACK_HOST = re.compile(r"(?<=://)(localhost|127(\.\d+){3})(?=[:/]|$)")


def _add_proxy(configuration: IndexConfiguration, entry: str) -> str:
    """Add one entry of GOPROXY, and return it as a sandbox gets it."""
    if entry in ("direct", "off") or entry.startswith("file:"):
        return entry
    shown = configuration.add_index("go", "go", entry if "://" in entry else f"https://{entry}", is_default=True)
    # Go never uses an HTTP proxy for a loopback host. It does once the host has a final dot, which our proxy drops.
    return _LOOPBACK_HOST.sub(r"\1.", shown) or "off"


def read(configuration: IndexConfiguration) -> None:
    """Add Go's proxies, and the variables that decide where a module comes from."""
    text = read_text(folder_in("GOENV", config_home() / "go/env")) if os.environ.get("GOENV") != "off" else ""
    settings = dict(re.findall(r"(?m)^(GO\w+)=(.*)", text))
    settings |= {name: value for name, value in os.environ.items() if value and name.startswith("GO")}
    configuration.variables |= {name: without_password(settings[name]) for name in _PASSED_ON if settings.get(name)}
    if proxies := settings.get("GOPROXY"):
        configuration.variables["GOPROXY"] = re.sub(r"[^\s,|]+", lambda at: _add_proxy(configuration, at[0]), proxies)
