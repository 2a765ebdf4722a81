"""Small wheels, keys and the guide's commands, for the real command to work on."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from tests.support.project import Project

CHECKOUT = Path(__file__).parents[3]
FROZEN = Path(__file__).parent / "frozen/format-1"


def make_wheel(folder, name, version="1.0", *fields, tag="py3-none-any"):
    folder.mkdir(exist_ok=True)
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    files = {
        "METADATA": "\n".join(["Metadata-Version: 2.4", f"Name: {name}", f"Version: {version}", *fields, ""]),
        "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(zipfile.ZipInfo(f"{info}/{file}"), text)
    return path


def make_key(folder, name, key=None):
    """Writes NAME.key and NAME.pem."""
    key, pem = key or Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / f"{name}.key").touch(0o600)
    (folder / f"{name}.key").write_bytes(private)
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    (folder / f"{name}.pem").write_bytes(public)
    return key


def sbom_errors(text):
    return JsonStrictValidator(SchemaVersion.V1_6).validate_str(text)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def guide(heading):
    """The commands under that heading of the guide."""
    page = (CHECKOUT / "docs/wheelhouse.md").read_text()
    [commands] = re.findall(r"(?s)```sh\n(.*?)```", page.split(f"\n## {heading}\n")[1].split("\n## ")[0])
    return commands


class Desk(Project):
    """A folder that is no repository, where pip sees only the wheels in `index`."""

    def __init__(self, base):
        super().__init__(base, "desk", git_init=None)
        self.house, self.index = self.root / "wheelhouse", base / "index"
        self.index.mkdir(exist_ok=True)
        self.env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(self.index)}
        for tool in ("openssl", "sha256sum"):
            self.provide(tool, shutil.which(tool))
        self.program("bernstein", f'#!/bin/sh\nexec "{sys.executable}" -P -m bernstein "$@"\n')

    def shell(self, commands, cwd=None):
        return subprocess.run(
            ["bash", "-ec", commands],
            cwd=cwd or self.root,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
            check=False,
        )

    def check_by_hand(self):
        """The guide's check, with no other program on PATH."""
        (bare := self.base / "bare").mkdir(exist_ok=True)
        for tool in ("bash", "openssl", "sha256sum"):
            if not (bare / tool).exists():
                (bare / tool).symlink_to(self.bin / tool)
        return self.shell(f"PATH='{bare}'\n{guide('Check before installing')}")
