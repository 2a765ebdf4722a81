"""Signs with an Ed25519 key in the transit engine of HashiCorp Vault.

An address is `vault:https://HOST:PORT/MOUNT/KEY`, and `?version=N` picks a version of the key. The variables are those
of Vault's own command.

This module does not use `net.client`. That client needs a permit, a permit is a signed record, and no record can be
signed until Vault has answered.
"""

import json
import os
import re
import ssl
from base64 import b64decode, b64encode
from typing import Any, NamedTuple

import httpx2

from bernstein.evidence.records.network import host_and_port, is_this_machine
from bernstein.identity.signers.credentials import VAULT_TOKEN
from bernstein.identity.signers.protocol import DeviceError
from bernstein.text.display import one_line

_TIMEOUT_S = 30
_MAX_REPLY_BYTES = 2**20
_ADDRESS = re.compile(r"vault:(https?://[\w.:\[\]-]+)/((?:\w[\w.-]*/)+)(\w[\w.-]*)(?:\?version=([1-9]\d{0,8}))?", re.A)
_EXAMPLE = "vault:https://vault.example:8200/transit/KEY"
_SET_TOKEN = f"Run `vault login`, or set {VAULT_TOKEN.variable} or {VAULT_TOKEN.file_variable}."
_REMEDIES = {
    403: f"The token has expired, or its policy does not allow this. {_SET_TOKEN}",
    404: "Check the mount, the key's name and VAULT_NAMESPACE.",
    503: "Unseal Vault, or wait until it is back.",
}
_NOT_TRANSIT = "the reply is not that of Vault's transit engine. Check the host and the mount."


class _Key(NamedTuple):
    server: str
    mount: str
    """It ends in a slash."""
    name: str
    version: str | None


def _parse(address: str) -> _Key:
    match = _ADDRESS.fullmatch(address)
    try:
        host, _ = host_and_port(match[1] if match else "")
    except ValueError:
        raise DeviceError(f"this is not the address of a transit key. Write: {_EXAMPLE}") from None
    assert match
    if match[1].startswith("http:") and not is_this_machine(host):
        raise DeviceError("the token would travel in the clear. Write https://.")
    return _Key(*match.groups())


def _tls_context() -> ssl.SSLContext:
    authorities, folder = (os.environ.get(name) or None for name in ("VAULT_CACERT", "VAULT_CAPATH"))
    try:
        context = ssl.create_default_context(cafile=authorities, capath=folder)
        if certificate := os.environ.get("VAULT_CLIENT_CERT"):
            context.load_cert_chain(certificate, os.environ.get("VAULT_CLIENT_KEY") or None, password="")
    except OSError as error:
        names = "VAULT_CACERT, VAULT_CLIENT_CERT and VAULT_CLIENT_KEY"
        raise DeviceError(f"a certificate cannot be loaded ({error.strerror}). Check {names}.") from error
    return context


def _send(url: str, headers: dict[str, str], body: object) -> tuple[int, bytes]:
    """Send one request, and follow no redirect, since that would give the token to another host."""
    is_remote = not is_this_machine(host_and_port(url)[0])
    try:
        with (
            httpx2.Client(verify=_tls_context(), trust_env=is_remote, timeout=_TIMEOUT_S) as client,
            client.stream("POST" if body else "GET", url, headers=headers, json=body) as reply,
        ):
            return reply.status_code, next(reply.iter_bytes(_MAX_REPLY_BYTES), b"")
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, ImportError) as error:
        remedy = "Check the address, the network and HTTPS_PROXY. VAULT_CACERT names a private certificate authority."
        raise DeviceError(f"Vault cannot be reached ({one_line(str(error))}). {remedy}") from error


def _request(key: _Key, operation: str, body: object = None) -> Any:
    """Return the `data` of Vault's reply."""
    token = VAULT_TOKEN.read()
    if token is None:
        raise DeviceError(f"there is no token. {_SET_TOKEN}")
    headers = {"x-vault-token": token.strip(), "accept-encoding": "identity"}
    if namespace := os.environ.get("VAULT_NAMESPACE"):
        headers["x-vault-namespace"] = namespace
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise DeviceError("the token or VAULT_NAMESPACE holds an odd character. Set it again.")
    path = f"{key.mount}{operation}/{key.name}"
    status, content = _send(f"{key.server}/v1/{path}", headers, body)
    try:
        reply = json.loads(content)
        if status == 200:
            return reply["data"]
        said = " ".join(" ".join(reply["errors"]).split()).replace(token.strip(), "[token]")
    except (ValueError, KeyError, TypeError, RecursionError):
        said = ""
    cause = f" ({one_line(said, 200)})" if said else ""
    raise DeviceError(f"Vault answered {status} for {path}{cause}. {_REMEDIES.get(status, 'Check the address.')}")


def find_key(address: str) -> tuple[str, bytes]:
    key = _parse(address)
    data = _request(key, "keys")
    try:
        if data["type"] != "ed25519" or data["derived"]:
            kind = "derived" if data["derived"] else one_line(data["type"], 40)
            raise DeviceError(
                f"the key's type is {kind}, and only a plain Ed25519 key can sign evidence. "
                f"Make one with: vault write {key.mount}keys/NAME type=ed25519"
            )
        version = key.version or str(int(data["latest_version"]))
        if version not in data["keys"]:
            raise DeviceError(f"the key has no version {version}. Leave the version out to take the latest.")
        public = b64decode(data["keys"][version]["public_key"], validate=True)
    except (ValueError, KeyError, TypeError) as error:
        raise DeviceError(_NOT_TRANSIT) from error
    if len(public) != 32:
        raise DeviceError(_NOT_TRANSIT)
    # With its version, the address names the same key after Vault has rotated it.
    return f"{address.partition('?')[0]}?version={version}", public


def sign(address: str, data: bytes) -> bytes:
    key = _parse(address)
    reply = _request(key, "sign", {"input": b64encode(data).decode(), "key_version": int(key.version or 0)})
    try:
        return b64decode(reply["signature"].rpartition(":")[2], validate=True)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DeviceError(_NOT_TRANSIT) from error
