"""Names the environment variables that hold the credentials of sinks.

The sinks read their credentials from these variables. The redactor and the sandboxes need the same names, to keep
those credentials out of the log and away from agents.
"""

import os
from pathlib import Path

GOOGLE_KEY_FILE_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_SECRET_VARIABLES = (
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "R2_SECRET_ACCESS_KEY",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_KEY",
    "AZURE_STORAGE_SAS_TOKEN",
    "AZURE_STORAGE_TOKEN",
    "GOOGLE_BEARER_TOKEN",
)


def first_variable(*names: str) -> str:
    """Return the value of the first of these variables that is not blank, or an empty string."""
    values = (os.environ.get(name, "").strip() for name in names)
    return next(filter(None, values), "")


def azure_connection_field(name: str) -> str:
    """Return one field of `AZURE_STORAGE_CONNECTION_STRING` by its lower-case name, or an empty string."""
    fields = (field.partition("=") for field in first_variable("AZURE_STORAGE_CONNECTION_STRING").split(";"))
    return next((value.strip() for key, _, value in fields if key.strip().lower() == name), "")


def sink_secrets() -> list[str]:
    """Return every secret for a sink that the environment holds."""
    values = [first_variable(name) for name in _SECRET_VARIABLES]
    values += [azure_connection_field(name) for name in ("accountkey", "sharedaccesssignature")]
    return [value for value in values if value]


def sink_key_files() -> list[Path]:
    """Return the key files for sinks that the environment names."""
    name = first_variable(GOOGLE_KEY_FILE_VARIABLE)
    return [Path(name).absolute()] if name else []
