"""How this machine reaches the outside: the operator's proxy, certificate authorities and client certificate."""

import base64
import contextlib
import os
import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from bernstein.errors import UsageError
from bernstein.evidence.records.environment import HostPort
from bernstein.evidence.records.manifest import Server
from bernstein.evidence.records.network import NetworkRule, authority, host_and_port, is_this_machine

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_TOOL_CA_VARIABLES = (
    *_CA_VARIABLES, "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "CODEX_CA_CERTIFICATE",
)  # fmt: skip
AUTHORITIES_FILE = ".bernstein/authorities.pem"
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class Proxy:
    """The operator's HTTP proxy. `secure` means TLS to the proxy itself, and `headers` holds its password."""

    hop: HostPort
    secure: bool
    headers: dict[str, str] = field(repr=False)

    @property
    def url(self) -> str:
        scheme = "https" if self.secure else "http"
        return f"{scheme}://{authority(self.hop.host, self.hop.port)}"


def _proxy_variable(name: str) -> str:
    """Return a proxy variable's value. The name in lower case wins."""
    return (os.environ.get(name.lower()) or os.environ.get(name) or "").strip()


def _parse_proxy(name: str) -> Proxy:
    url = _proxy_variable(name) if "://" in _proxy_variable(name) else f"http://{_proxy_variable(name)}"
    try:
        host, port = host_and_port(url)
    except ValueError:
        # The value is not shown, since it may hold a password.
        raise UsageError(f"{name} is not an HTTP proxy's URL. Write one like http://proxy.example:3128") from None
    parts = urlsplit(url)
    login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
    headers = {"proxy-authorization": f"Basic {login}"} if parts.username else {}
    return Proxy(HostPort(host=host, port=port), parts.scheme == "https", headers)


def _is_exempt(host: str, port: int) -> bool:
    """Return whether a host is reached directly, because NO_PROXY names it or it is this machine."""
    for entry in _proxy_variable("NO_PROXY").replace(",", " ").split():
        name = entry.lstrip("*.")
        for rule in (name, f"*.{name}"):
            with contextlib.suppress(ValueError):
                if entry == "*" or NetworkRule.parse(rule).names(host, port):
                    return True
    return is_this_machine(host)


def proxy_for(host: str, port: int, *, secure: bool) -> Proxy | None:
    """Return the proxy for reaching this host, or None for a direct connection.

    Raises:
        UsageError: The proxy's variable does not hold a URL.
    """
    name = next(filter(_proxy_variable, ("HTTPS_PROXY" if secure else "HTTP_PROXY", "ALL_PROXY")), None)
    return None if name is None or _is_exempt(host, port) else _parse_proxy(name)


def configured_proxies() -> list[HostPort]:
    """Return the host and port of every proxy that the environment names."""
    hops = []
    for name in filter(_proxy_variable, ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")):
        with contextlib.suppress(UsageError):
            hops.append(_parse_proxy(name).hop)
    return hops


def tls_context(*, client_certificate: bool, server: Server | None = None) -> ssl.SSLContext:
    """Return a TLS context that trusts the system's certificate authorities and the operator's.

    `client_certificate` adds the operator's client certificate, which only a model server may be shown. A manifest's
    `server` can name its own certificate and authority.

    Raises:
        UsageError: A certificate or key cannot be loaded.
    """
    context = ssl.create_default_context()
    server = server or Server()
    certificate_variable, key_variable = "BERNSTEIN_CLIENT_CERT", "BERNSTEIN_CLIENT_KEY"
    if os.environ.get(server.certificate_variable):
        certificate_variable, key_variable = server.certificate_variable, server.certificate_key_variable
    for name in filter(os.environ.get, (*_CA_VARIABLES, server.authority_variable)):
        try:
            context.load_verify_locations(os.environ[name])
        except OSError as error:
            raise UsageError(f"{name} names no readable PEM file of certificates. Fix it, or unset it.") from error
    if client_certificate and (certificate := os.environ.get(certificate_variable)):
        key = os.environ.get(key_variable, "")
        passphrase = os.environ.get("BERNSTEIN_CLIENT_KEY_PASSPHRASE", "")
        try:
            context.load_cert_chain(certificate, key or None, lambda: passphrase)
        except OSError as error:
            raise UsageError(
                f"the client certificate cannot be loaded ({error.strerror}). {certificate_variable} and "
                f"{key_variable} name its PEM files, and BERNSTEIN_CLIENT_KEY_PASSPHRASE opens the key."
            ) from error
    return context


def httpx_options(proxy: Proxy | None) -> dict[str, Any]:
    """Return httpx options that use only this proxy and follow no redirect.

    A redirect or another proxy would reach a host that the policy gate did not judge.
    """
    import httpx2

    proxy_tls = tls_context(client_certificate=False) if proxy and proxy.secure else None
    httpx_proxy = httpx2.Proxy(proxy.url, headers=proxy.headers, ssl_context=proxy_tls) if proxy else None
    return {"trust_env": False, "follow_redirects": False, "proxy": httpx_proxy}


def added_authorities() -> bytes:
    """Return, as PEM, the authorities that `tls_context` adds to the system's, for a client that has its own TLS."""
    tls_context(client_certificate=False)
    texts = (Path(os.environ[name]).read_bytes() for name in filter(os.environ.get, _CA_VARIABLES))
    return b"\n".join(certificate for text in texts for certificate in certificates_in(text))


def certificates_in(pem: bytes) -> list[bytes]:
    """Return each certificate in PEM text, and none of its private keys."""
    return _CERTIFICATE.findall(pem)


def authorities_for_sandbox(
    home: str, tool_files: Sequence[str], run_authority: bytes
) -> tuple[dict[str, str], dict[str, bytes]]:
    """Return the variables and the home file that make tools in a sandbox trust the operator's and the run's authority.

    `tool_files` are those that the package managers' configuration names. Only certificates are copied, so a private
    key in the same file stays outside.
    """
    operator_files = [os.environ[name] for name in _TOOL_CA_VARIABLES if os.environ.get(name)] + [*tool_files]
    if not (operator_files or run_authority):
        return {}, {}
    certificates = certificates_in(run_authority)
    for path in [*operator_files, ssl.get_default_verify_paths().openssl_cafile, *_SYSTEM_BUNDLES]:
        with contextlib.suppress(OSError):
            certificates += certificates_in(Path(path).read_bytes())
    if not certificates:
        return {}, {}
    bundle = b"\n".join(dict.fromkeys(certificates)) + b"\n"
    return dict.fromkeys(_TOOL_CA_VARIABLES, f"{home}/{AUTHORITIES_FILE}"), {AUTHORITIES_FILE: bundle}
