"""Points Maven and Gradle at the proxy. Java reads neither the proxy variables nor a PEM file of authorities."""

import contextlib
import shlex
import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache

from bernstein.config.indexes.gradle import PROPERTIES_FILE
from bernstein.config.indexes.maven import SETTINGS_FILE
from bernstein.net.outbound import certificates_in

_TRUST_STORE = ".bernstein/authorities.p12"


@lru_cache(4)
def _trust_store(authorities: bytes) -> bytes:
    """Return PEM certificates as a PKCS #12 trust store, which needs no password."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    entries = []
    # Some old roots have a serial number that the library warns about.
    with warnings.catch_warnings(action="ignore"):
        for number, text in enumerate(certificates_in(authorities)):
            with contextlib.suppress(ValueError):
                entries.append(pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(text), str(number).encode()))
    return pkcs12.serialize_java_truststore(entries, NoEncryption())


def java_files(
    index_files: Mapping[str, bytes], port: int, direct_hosts: Sequence[str], authorities: bytes, home: str
) -> dict[str, bytes]:
    """Return Maven's and Gradle's files for a home folder: those among `index_files`, with the proxy added.

    `authorities` are the certificates to trust, as PEM. If there are none, Java keeps its own.
    """
    files = {}
    bypassed = "|".join(direct_hosts)
    # Java adds every loopback host to a list that is not empty.
    properties = {"http.nonProxyHosts": bypassed if {"127.0.0.1", "localhost"} <= {*direct_hosts} else ""}
    proxies = ""
    for scheme in ("http", "https"):
        properties |= {f"{scheme}.proxyHost": "127.0.0.1", f"{scheme}.proxyPort": str(port)}
        proxies += (
            f"<proxy><id>bernstein-{scheme}</id><protocol>{scheme}</protocol><host>127.0.0.1</host>"
            f"<port>{port}</port><nonProxyHosts>{bypassed}</nonProxyHosts></proxy>"
        )
    if authorities:
        files[_TRUST_STORE] = _trust_store(authorities)
        properties |= {"javax.net.ssl.trustStore": f"{home}/{_TRUST_STORE}", "javax.net.ssl.trustStoreType": "PKCS12"}
    settings = index_files.get(SETTINGS_FILE, b"<settings></settings>\n")
    files[SETTINGS_FILE] = settings.replace(b"</settings>", f"<proxies>{proxies}</proxies></settings>".encode())
    options = " ".join(f"-D{name}={value}" for name, value in properties.items() if name.startswith("javax."))
    files[".mavenrc"] = f'MAVEN_OPTS="$MAVEN_OPTS "{shlex.quote(options)}\n'.encode()
    lines = "".join(f"systemProp.{name}={value}\n" for name, value in properties.items())
    files[PROPERTIES_FILE] = index_files.get(PROPERTIES_FILE, b"") + lines.encode()
    return files
