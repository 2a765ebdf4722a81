"""A Python index and an npm registry on loopback. Each has the one package `greeting`, whose WORD is "hello"."""

import base64
import gzip
import hashlib
import io
import json
import tarfile
import zipfile
from urllib.parse import quote

from tests.support.outside import Certificates, Handler, Server

PASSWORD = "c0rrect/h@rse"
BASIC = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
WHEEL = "greeting-1.0-py3-none-any.whl"


def _wheel():
    files = {
        "greeting.py": "WORD = 'hello'\n",
        "greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
        "greeting-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "greeting-1.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def tarball(folder, files):
    """A compressed archive with the files in one folder. Its bytes are always the same, since indexes list digests."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(packed.getvalue(), mtime=0)


TARBALL = tarball(
    "package", {"package.json": b'{"name": "greeting", "version": "1.0.0"}', "index.js": b"exports.WORD = 'hello'\n"}
)


class Index(Handler):
    def do_HEAD(self):
        self.answer(405)

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["authorization"]))
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(TARBALL).digest()).decode()
        origin = getattr(self.server, "url", f"http://{self.server.address}")
        dist = {"tarball": f"{origin}/npm/greeting/-/greeting-1.0.0.tgz", "integrity": integrity}
        versions = {"1.0.0": {"name": "greeting", "version": "1.0.0", "dist": dist}}
        package = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
        pages = {
            "/simple/greeting/": (f'<!DOCTYPE html><a href="/files/{WHEEL}">{WHEEL}</a>'.encode(), "text/html"),
            f"/files/{WHEEL}": (_wheel(), "application/zip"),
            "/npm/greeting": (json.dumps(package).encode(), "application/json"),
            "/npm/greeting/-/greeting-1.0.0.tgz": (TARBALL, "application/gzip"),
        }
        self.answer(200, *pages[self.path]) if self.path in pages else self.answer(404)


def private_server(project, handler, scheme, accepted=(BASIC,), open_paths=()):
    """A server that answers 401 unless a request has one of the accepted Authorization headers.

    With https, the user trusts its authority through SSL_CERT_FILE. `refused` lists the paths that got a 401.
    """

    class Private(handler):
        def parse_request(self):
            if not super().parse_request():
                return False
            if self.headers["authorization"] in accepted or self.path in open_paths:
                return True
            self.server.refused.append(self.path)
            self.body()
            self.send_response(401)
            self.send_header("www-authenticate", 'Basic realm="index"')
            self.send_header("content-length", 0)
            self.end_headers()
            return False

    tls = None
    if scheme == "https":
        certificates = Certificates(project.base)
        project.env["SSL_CERT_FILE"], tls = str(certificates.root), certificates.server("localhost")
    server = Server(Private, tls)
    server.address = f"localhost:{server.port}" if tls else server.address
    server.url, server.refused, server.flags = f"{scheme}://{server.address}", [], ("--allow-index", server.address)
    return server


def give_the_user(project, files):
    for name, text in files.items():
        (path := project.base / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def files_with_the_password(project):
    """The files of the checkout and of Bernstein's state that hold the password, in any usual form."""
    forms = (PASSWORD.encode(), BASIC.split()[1].encode(), quote(PASSWORD, safe="").encode())
    files = (path for top in (project.root, project.base / "state") for path in top.rglob("*") if path.is_file())
    return [path for path in files if any(form in path.read_bytes() for form in forms)]
