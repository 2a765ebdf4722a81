"""Reads the credentials of sinks.

They come from environment variables alone. Fetching them from a metadata service or a token endpoint, as the cloud
SDKs do, would be a connection with no permit.
"""

from dataclasses import dataclass, field
from typing import Any

from bernstein.config.sink_variables import (
    GOOGLE_KEY_FILE_VARIABLE,
    azure_connection_field,
    first_variable,
    sink_key_files,
)
from bernstein.errors import UsageError


def _missing_credentials(service: str, variables: str) -> UsageError:
    return UsageError(f"a sink on {service} needs {variables} in the environment.")


def _require_printable_ascii(*values: str) -> None:
    if not all(value.isascii() and value.isprintable() for value in values):
        raise UsageError("a sink's credential holds a line break or a character that is not ASCII. Copy it again.")


@dataclass(frozen=True)
class AccessKey:
    """An access key for S3 or R2. `token` is empty unless the key is temporary."""

    id: str = field(repr=False)
    secret: str = field(repr=False)
    token: str = field(repr=False)


def access_key(service: str) -> AccessKey:
    """Return the access key for "s3" or "r2".

    Raises:
        UsageError: The variables are missing or malformed.
    """
    prefix = "R2" if service == "r2" else "AWS"
    key = AccessKey(
        id=first_variable(f"{prefix}_ACCESS_KEY_ID"),
        secret=first_variable(f"{prefix}_SECRET_ACCESS_KEY"),
        token=first_variable(f"{prefix}_SESSION_TOKEN"),
    )
    if not (key.id and key.secret):
        raise _missing_credentials(service, f"{prefix}_ACCESS_KEY_ID and {prefix}_SECRET_ACCESS_KEY")
    _require_printable_ascii(key.id, key.secret, key.token)
    return key


def azure_credential() -> Any:
    """Return the first Azure credential that is set, in the form that obstore's credential providers return."""
    account_key = first_variable("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY")
    candidates = {
        "access_key": account_key or azure_connection_field("accountkey"),
        "sas_token": first_variable("AZURE_STORAGE_SAS_TOKEN") or azure_connection_field("sharedaccesssignature"),
        "token": first_variable("AZURE_STORAGE_TOKEN"),
    }
    for kind, value in candidates.items():
        if value:
            _require_printable_ascii(value)
            return {kind: value.removeprefix("?"), "expires_at": None}
    names = "AZURE_STORAGE_ACCOUNT_KEY, AZURE_STORAGE_SAS_TOKEN, AZURE_STORAGE_TOKEN or AZURE_STORAGE_CONNECTION_STRING"
    raise _missing_credentials("azure", names)


def gcs_credential() -> dict[str, Any]:
    """Return the keyword arguments that authenticate obstore to Google Cloud Storage.

    A service account signs its own tokens, so neither kind of credential makes obstore ask a server for a token.
    """
    if token := first_variable("GOOGLE_BEARER_TOKEN"):
        _require_printable_ascii(token)
        return {"credential_provider": lambda: {"token": token, "expires_at": None}}
    if key_files := sink_key_files():
        return {"service_account": str(key_files[0])}
    names = f"{GOOGLE_KEY_FILE_VARIABLE} (a service account's key file) or GOOGLE_BEARER_TOKEN"
    raise _missing_credentials("gcs", names)
