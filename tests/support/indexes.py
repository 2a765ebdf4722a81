"""A Python index and an npm registry on loopback. Each has the one package `greeting`, whose WORD is "hello"."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile

from tests.support.outside import Handler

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


def _tarball():
    files = {"package.json": b'{"name": "greeting", "version": "1.0.0"}', "index.js": b"exports.WORD = 'hello'\n"}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


TARBALL = _tarball()


class Index(Handler):
    def do_HEAD(self):
        self.answer(405)

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["authorization"]))
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(TARBALL).digest()).decode()
        dist = {"tarball": f"http://{self.server.address}/npm/greeting/-/greeting-1.0.0.tgz", "integrity": integrity}
        versions = {"1.0.0": {"name": "greeting", "version": "1.0.0", "dist": dist}}
        package = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
        pages = {
            "/simple/greeting/": (f'<!DOCTYPE html><a href="/files/{WHEEL}">{WHEEL}</a>'.encode(), "text/html"),
            f"/files/{WHEEL}": (_wheel(), "application/zip"),
            "/npm/greeting": (json.dumps(package).encode(), "application/json"),
            "/npm/greeting/-/greeting-1.0.0.tgz": (TARBALL, "application/gzip"),
        }
        self.answer(200, *pages[self.path]) if self.path in pages else self.answer(404)
