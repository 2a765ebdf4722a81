"""Sinks' credentials. They come from these variables alone: fetching any would be a connection with no permit."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bernstein.admin.sinks.address import variable
from bernstein.errors import UsageError

_SECRETS = (
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "R2_SECRET_ACCESS_KEY",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_KEY",
    "AZURE_STORAGE_SAS_TOKEN",
    "AZURE_STORAGE_TOKEN",
    "GOOGLE_BEARER_TOKEN",
)
_KEY_FILE = "GOOGLE_APPLICATION_CREDENTIALS"


def _from_connection_string(name: str) -> str:
    parts = (part.partition("=") for part in variable("AZURE_STORAGE_CONNECTION_STRING").split(";"))
    return next((value.strip() for key, _, value in parts if key.strip().lower() == name), "")


def sink_secrets() -> list[str]:
    found = [*map(variable, _SECRETS), *map(_from_connection_string, ("accountkey", "sharedaccesssignature"))]
    return list(filter(None, found))


def key_files() -> list[Path]:
    return [Path(name).absolute() for name in filter(None, [variable(_KEY_FILE)])]


def _lacking(service: str, names: str) -> UsageError:
    return UsageError(f"a sink on {service} needs {names} in the environment.")


def _plain(*values: str) -> None:
    if not all(value.isascii() and value.isprintable() for value in values):
        raise UsageError("a sink's credential holds a line break or a character that is not ASCII. Copy it again.")


@dataclass(frozen=True)
class AccessKey:
    id: str = field(repr=False)
    secret: str = field(repr=False)
    token: str = field(repr=False)


def access_key(service: str) -> AccessKey:
    family = "R2" if service == "r2" else "AWS"
    key = AccessKey(*(variable(f"{family}_{name}") for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")))
    if not (key.id and key.secret):
        raise _lacking(service, f"{family}_ACCESS_KEY_ID and {family}_SECRET_ACCESS_KEY")
    _plain(key.id, key.secret, key.token)
    return key


def for_azure() -> Any:
    offered = {
        "access_key": variable("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY")
        or _from_connection_string("accountkey"),
        "sas_token": variable("AZURE_STORAGE_SAS_TOKEN") or _from_connection_string("sharedaccesssignature"),
        "token": variable("AZURE_STORAGE_TOKEN"),
    }
    for kind, value in offered.items():
        if value:
            _plain(value)
            return {kind: value.removeprefix("?"), "expires_at": None}
    names = "AZURE_STORAGE_ACCOUNT_KEY, AZURE_STORAGE_SAS_TOKEN, AZURE_STORAGE_TOKEN or AZURE_STORAGE_CONNECTION_STRING"
    raise _lacking("azure", names)


def for_gcs() -> dict[str, Any]:
    """A service account signs its own tokens, so neither way asks a server for one."""
    if token := variable("GOOGLE_BEARER_TOKEN"):
        _plain(token)
        return {"credential_provider": lambda: {"token": token, "expires_at": None}}
    for path in key_files():
        return {"service_account": str(path)}
    raise _lacking("gcs", f"{_KEY_FILE} (a service account's key file) or GOOGLE_BEARER_TOKEN")
