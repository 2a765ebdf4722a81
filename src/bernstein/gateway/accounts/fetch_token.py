"""Gets a cloud's credential from that cloud's own library. The gateway runs this file as a program of its own.

The libraries read their configuration from the environment, and contact whichever token service it names. In a
process of their own they can be given an agent's settings as variables, and each connection can wait for a permit.

Each line of output is a JSON object. `{"connect": [host, port]}` waits for a line of input, which is the permit. The
last line is `{"fields": {...}, "expires_at": seconds}` or `{"error": text, "is_outage": bool}`.
"""

import json
import os
import re
import sys
import threading
from datetime import UTC
from typing import Any

Fetched = tuple[dict[str, str], float | None]

_PROXIED_REQUEST = re.compile(rb"(?:CONNECT |[A-Z]+ http://)\[?([^\s/\]]+?)\]?(?::([0-9]+))?[ /]")
_OUTAGE = re.compile(
    r"Connection(Closed|Refused|Reset)?Error|TimeoutError|timed out|Max retries exceeded|ServiceUnavailable|"
    r"InternalFailure|Throttling|temporarily_unavailable|Failed to establish a new connection"
)
_output_lock = threading.Lock()


def _say(message: dict[str, object]) -> None:
    print(json.dumps(message), file=sys.__stdout__, flush=True)


def _ask_before_connecting(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook. Every connection begins with a look-up, and one through a proxy then names its host."""
    if event == "socket.getaddrinfo":
        host, port = str(arguments[0]), int(arguments[1] or 0)
    elif event == "http.client.send" and isinstance(arguments[1], bytes):
        request = _PROXIED_REQUEST.match(arguments[1])
        if request is None:
            return
        host, port = request[1].decode(), int(request[2] or 80)
    else:
        return
    with _output_lock:
        _say({"connect": [host.lower(), port]})
        if not sys.stdin.readline():
            os._exit(1)


def _aws(_scope: str) -> Fetched:
    import botocore.session

    credentials = botocore.session.Session().get_credentials()
    if credentials is None:
        raise LookupError("no AWS credentials were found")
    frozen = credentials.get_frozen_credentials()
    fields = {"access_key": frozen.access_key, "secret_key": frozen.secret_key, "token": frozen.token or ""}
    # botocore has no public name for the expiry. Without it, the credential is renewed when AWS refuses it.
    expiry = getattr(credentials, "_expiry_time", None)
    return fields, expiry.timestamp() if expiry else None


def _google(scope: str) -> Fetched:
    import google.auth
    from google.auth.transport.requests import Request

    credentials: Any = google.auth.default(scopes=[scope])[0]
    credentials.refresh(Request())
    fields = {"token": credentials.token, "quota_project": credentials.quota_project_id or ""}
    return fields, credentials.expiry.replace(tzinfo=UTC).timestamp() if credentials.expiry else None


def _entra(scope: str) -> Fetched:
    from azure.identity import DefaultAzureCredential

    token = DefaultAzureCredential().get_token(scope)
    return {"token": token.token}, token.expires_on


def _is_outage(error: Exception) -> bool:
    """Return whether the token service was out of reach or failing, as opposed to refusing."""
    text = f"{type(error).__name__} {error}"
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return False
    return bool(getattr(error, "retryable", False) or _OUTAGE.search(text))


def main(library: str, scope: str) -> None:
    sys.stdout = sys.stderr  # whatever a library prints is no message for the gateway
    sys.addaudithook(_ask_before_connecting)
    result: dict[str, object]
    try:
        fields, expires_at = {"aws": _aws, "google": _google, "entra": _entra}[library](scope)
        result = {"fields": fields, "expires_at": expires_at}
    except Exception as error:  # noqa: BLE001 - whatever the library raises, the call gets no credential
        result = {"error": str(error)[:2000] or type(error).__name__, "is_outage": _is_outage(error)}
    _say(result)


if __name__ == "__main__":
    main(*sys.argv[1:])
