"""Finds the folders that the user's tools share."""

import os
from pathlib import Path


def config_home() -> Path:
    """Return the folder of the user's configuration. A relative `$XDG_CONFIG_HOME` is ignored, as the standard says."""
    named = os.environ.get("XDG_CONFIG_HOME", "")
    return Path(named) if os.path.isabs(named) else Path.home() / ".config"
