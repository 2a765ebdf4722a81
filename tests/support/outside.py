"""The world outside, on loopback: a web site, a company's proxy, and a private certificate authority."""

import select
import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


class Certificates:
    def __init__(self, folder):
        self._folder, self._key, self.root = folder, ec.generate_private_key(ec.SECP256R1()), folder / "root.pem"
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.root.write_bytes(self._sign("Root", self._key, x509.BasicConstraints(True, None), usage))

    def _sign(self, subject, key, *extensions):
        names, now = [x509.Name.from_rfc4514_string(f"CN={name}") for name in ("Root", subject)], datetime.now(UTC)
        builder = x509.CertificateBuilder(*names, key.public_key(), x509.random_serial_number())
        builder = builder.not_valid_before(now - timedelta(1)).not_valid_after(now + timedelta(1))
        builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        builder = builder.add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False
        )
        for extension in extensions:
            builder = builder.add_extension(extension, True)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)

    def issue(self, *names):
        """The path of a file with a key and its certificate."""
        key, path = ec.generate_private_key(ec.SECP256R1()), self._folder / f"{names[0]}.pem"
        secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        path.write_bytes(secret + self._sign(names[0], key, x509.SubjectAlternativeName(map(x509.DNSName, names))))
        return path

    def server(self, *names, mutual=False):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.issue(*names))
        if mutual:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(self.root)
        return context


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def body(self):
        return self.rfile.read(int(self.headers.get("content-length", 0)))

    def answer(self, status, body=b"", kind="text/plain"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))


class Server(ThreadingHTTPServer):
    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.port, self.seen = self.server_address[1], []
        self.address = f"127.0.0.1:{self.port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up, and some fail the handshake on purpose."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Echo(Handler):
    def do_GET(self):
        self.server.seen.append((self.path, {name.lower(): value for name, value in self.headers.items()}))
        self.answer(200, b"echo:" + self.body())

    do_POST = do_GET


class CompanyProxy(Handler):
    """It wants the login `user:p@ss`, and takes every name to be the port on loopback that `server.ports` gives."""

    def do_CONNECT(self):
        url = urlsplit(self.path if "://" in self.path else f"//{self.path}")
        self.server.seen.append(f"{self.command} {self.path}")
        self.close_connection = True
        if self.headers["proxy-authorization"] != "Basic dXNlcjpwQHNz":
            return self.answer(407)
        with socket.create_connection(("127.0.0.1", self.server.ports[url.hostname])) as far:
            if self.command == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                far.sendall(f"GET {url.path} HTTP/1.1\r\nhost: {url.netloc}\r\n\r\n".encode())
            while data := (source := select.select([far, self.connection], [], [])[0][0]).recv(2**16):
                (self.connection if source is far else far).sendall(data)
        return None

    do_GET = do_CONNECT


class OwnProxyHandler(Handler):
    """Is its own HTTPS proxy: it serves each tunnel itself, with the server's `tls`."""

    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = True
        with self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            type(self)(inner, self.client_address, self.server)
