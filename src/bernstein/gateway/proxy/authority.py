"""The certificate authority under which the proxy ends TLS for indexes and vendors. It is only in a run's memory."""

import secrets
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from bernstein.evidence.records.network import parse_ip_literal

_LIFETIME = timedelta(days=365)
_CLOCK_SKEW = timedelta(days=1)
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


class RunAuthority:
    """Issues a certificate for each host that a sandbox connects to. Its own key is never written anywhere."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name("Bernstein's proxy, for one run")
        self._contexts: dict[str, ssl.SSLContext] = {}
        builder = self._builder(self._name, self._key).add_extension(_SIGNS_CERTIFICATES, critical=True)
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        self.certificate = self._sign(builder)
        """The certificate that sandboxes trust, as PEM."""

    def _builder(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        return (
            x509.CertificateBuilder(self._name, subject, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + _LIFETIME)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )

    def _sign(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)

    def server_context(self, host: str) -> ssl.SSLContext:
        """Return a TLS context that presents a certificate for this host and no other."""
        if host not in self._contexts:
            self._contexts[host] = self._issue(host)
        return self._contexts[host]

    def _issue(self, host: str) -> ssl.SSLContext:
        # An IPv4 address is given as a name too, for Go's spelling of loopback in `config/indexes/go.py`.
        names: list[x509.GeneralName] = [] if ":" in host else [x509.DNSName(host)]
        if address := parse_ip_literal(host):
            names.append(x509.IPAddress(address))
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self._sign(
            self._builder(_name("A host behind the proxy"), key)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # `ssl` loads a key only from a file, so the key is encrypted for the moment that it is there.
        passphrase = secrets.token_hex().encode()
        with tempfile.NamedTemporaryFile() as file:
            file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(passphrase)))
            file.write(certificate)
            file.flush()
            context.load_cert_chain(file.name, password=passphrase)
        return context


@lru_cache(None)
def authority_of(_run_id: str) -> RunAuthority:
    """Return the run's authority, which is made when it is first needed. A resumed run gets a new one."""
    return RunAuthority()
