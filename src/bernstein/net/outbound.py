"""How this machine reaches the outside: the operator's proxy, certificate authorities and client certificate."""

import base64
import contextlib
import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from bernstein.errors import UsageError
from bernstein.evidence.records.environment import Hop
from bernstein.evidence.records.manifest import Server
from bernstein.evidence.records.network import NetworkRule, authority, host_and_port, is_this_machine

_ADDED_AUTHORITIES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_READ_BY_TOOLS = (*_ADDED_AUTHORITIES, "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "CODEX_CA_CERTIFICATE")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class Proxy:
    hop: Hop
    secure: bool
    headers: dict[str, str] = field(repr=False)

    @property
    def url(self) -> str:
        return f"http{'s' * self.secure}://{authority(self.hop.host, self.hop.port)}"


def _variable(name: str) -> str:
    return (os.environ.get(name.lower()) or os.environ.get(name) or "").strip()


def _proxy(name: str) -> Proxy:
    url = _variable(name) if "://" in _variable(name) else f"http://{_variable(name)}"
    try:
        host, port = host_and_port(url)
    except ValueError:
        # The value is not shown, since it may hold a password.
        raise UsageError(f"{name} is not an HTTP proxy's URL. Write one like http://proxy.example:3128") from None
    parts = urlsplit(url)
    login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
    headers = {"proxy-authorization": f"Basic {login}"} if parts.username else {}
    return Proxy(Hop(host=host, port=port), parts.scheme == "https", headers)


def _is_exempt(host: str, port: int) -> bool:
    for entry in _variable("NO_PROXY").replace(",", " ").split():
        for written in (name := entry.lstrip("*."), f"*.{name}"):
            with contextlib.suppress(ValueError):
                if entry == "*" or NetworkRule.parse(written).names(host, port):
                    return True
    return is_this_machine(host)


def proxy_for(host: str, port: int, *, secure: bool) -> Proxy | None:
    name = next(filter(_variable, ("HTTPS_PROXY" if secure else "HTTP_PROXY", "ALL_PROXY")), None)
    return None if name is None or _is_exempt(host, port) else _proxy(name)


def proxies() -> list[Hop]:
    found = []
    for name in filter(_variable, ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")):
        with contextlib.suppress(UsageError):
            found.append(_proxy(name).hop)
    return found


def tls_context(*, identified: bool, server: Server | None = None) -> ssl.SSLContext:
    """Only a model endpoint is shown the client certificate."""
    context = ssl.create_default_context()
    own, names = server or Server(), ("BERNSTEIN_CLIENT_CERT", "BERNSTEIN_CLIENT_KEY")
    if os.environ.get(own.certificate_variable):
        names = (own.certificate_variable, own.certificate_key_variable)
    for name in filter(os.environ.get, (*_ADDED_AUTHORITIES, own.authority_variable)):
        try:
            context.load_verify_locations(os.environ[name])
        except OSError as error:
            raise UsageError(f"{name} names no readable PEM file of certificates. Mend it, or unset it.") from error
    if identified and (certificate := os.environ.get(names[0])):
        key, passphrase = (os.environ.get(name, "") for name in (names[1], "BERNSTEIN_CLIENT_KEY_PASSPHRASE"))
        try:
            context.load_cert_chain(certificate, key or None, lambda: passphrase)
        except OSError as error:
            raise UsageError(
                f"the client certificate cannot be loaded ({error.strerror}). {names[0]} and "
                f"{names[1]} name its PEM files, and BERNSTEIN_CLIENT_KEY_PASSPHRASE opens the key."
            ) from error
    return context


def only_through(proxy: Proxy | None) -> dict[str, Any]:
    """An httpx client's options. A redirect or another proxy would reach a host that the gate did not judge."""
    import httpx2

    outer = tls_context(identified=False) if proxy and proxy.secure else None
    through = httpx2.Proxy(proxy.url, headers=proxy.headers, ssl_context=outer) if proxy else None
    return {"trust_env": False, "follow_redirects": False, "proxy": through}


def added_authorities() -> bytes:
    """Those that `tls_context` adds to the system's, as PEM, for a client with TLS of its own."""
    tls_context(identified=False)
    texts = (Path(os.environ[name]).read_bytes() for name in filter(os.environ.get, _ADDED_AUTHORITIES))
    return b"\n".join(found for text in texts for found in _CERTIFICATE.findall(text))


def authorities_for_sandbox(home: str) -> tuple[dict[str, str], dict[str, bytes]]:
    """The variables and the file that make tools inside trust what the operator does. No private key goes along."""
    named = [os.environ[name] for name in _READ_BY_TOOLS if os.environ.get(name)]
    found: list[bytes] = []
    for path in [*named, ssl.get_default_verify_paths().openssl_cafile, "/etc/ssl/certs/ca-certificates.crt"]:
        with contextlib.suppress(OSError):
            found += _CERTIFICATE.findall(Path(path).read_bytes()) if named else []
    if not found:
        return {}, {}
    name = ".bernstein/authorities.pem"
    return dict.fromkeys(_READ_BY_TOOLS, f"{home}/{name}"), {name: b"\n".join(dict.fromkeys(found)) + b"\n"}
