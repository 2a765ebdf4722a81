"""Makes the test images from this machine's own Debian packages, with no registry. Usage: images.py FOLDER"""

import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

PYTHON = f"python3.{sys.version_info.minor}"
POSTGRESQL = max(Path("/usr/lib/postgresql").iterdir()).name
PACKAGES = [
    *["bash", "coreutils", "dash", "diffutils", "findutils", "git", "grep", "sed", "tar", "python3-minimal"],
    *[f"{PYTHON}-minimal", f"lib{PYTHON}-minimal", f"lib{PYTHON}-stdlib"],
    # For the images that are built on this one.
    *[f"{PYTHON}-venv", "python3-distutils", "libc6", "libgcc-s1", "libstdc++6", "openssh-client"],
    # For services.
    *[
        "libc-bin",
        "redis-server",
        "redis-tools",
        "libnss-wrapper",
        f"postgresql-{POSTGRESQL}",
        f"postgresql-client-{POSTGRESQL}",
    ],
]
UNWANTED = re.compile(r"/usr/share/(?!git-core|postgresql)|.*/(bitcode/|llvmjit)|/usr/lib/[^/]+/gconv/|/etc/|/var/")
MERGED = ["bin", "sbin", "lib", "lib64"]


def said(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=False).stdout


def files():
    listed = [Path(line) for line in said("dpkg", "-L", *PACKAGES).splitlines() if line.startswith("/")]
    wanted = [path for path in listed if path.is_file() and not UNWANTED.match(str(path))]
    compiled = [
        each for path in wanted if path.suffix == ".py" for each in path.parent.glob(f"__pycache__/{path.stem}.*")
    ]
    programs = [path for path in wanted if not path.is_symlink() and path.read_bytes()[:4] == b"\x7fELF"]
    libraries = [Path(found) for found in re.findall(r"(/\S+) \(0x", said("ldd", *programs))]
    found = {*wanted, *compiled, *libraries, Path("/bin/sh")}
    for path in list(found):
        while path.is_symlink():
            path = Path(os.path.normpath(path.parent.resolve() / path.readlink()))
            found.add(path)
    return sorted({path.parent.resolve() / path.name for path in found})


def add(archive, name, data=b"", **fields):
    entry = tarfile.TarInfo(name)
    entry.size = len(data)
    for field, value in fields.items():
        setattr(entry, field, value)
    archive.addfile(entry, io.BytesIO(data))


def tools(layer):
    for name in MERGED:
        add(layer, name, type=tarfile.SYMTYPE, linkname=f"usr/{name}")
    add(layer, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
    add(layer, "etc/passwd", b"root:x:0:0::/root:/bin/sh\n")
    for path in files():
        layer.add(path, recursive=False)


def save(path, tag, fill, command):
    """As `docker save` would."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as layer:
        fill(layer)
    config = {
        "architecture": said("dpkg", "--print-architecture").strip(),
        "os": "linux",
        "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Cmd": command},
        "history": [{"created_by": "images.py"}],
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(content.getvalue()).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    with tarfile.open(path, "w") as image:
        add(image, "layer.tar", content.getvalue())
        add(image, "config.json", json.dumps(config).encode())
        add(image, "manifest.json", json.dumps(manifest).encode())


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    busybox = next(folder.glob("debian/**/bin/busybox"))
    save(folder / "tools.tar", "localhost/bernstein-test:1", tools, ["bash"])
    save(folder / "pause.tar", "localhost/pause:1", lambda layer: layer.add(busybox, "sleep"), ["/sleep", "inf"])
