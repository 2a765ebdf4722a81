"""Go's module proxy, Cargo's sparse registry and a Maven repository, on loopback.

Each serves a folder that is laid out as Debian's packages lay out `/`. `write_greeting` fills one with a tiny package
for each language, and tests/projects/debian.py fills one with real libraries.

    with Registries(write_greeting(tmp_path / "packages"), login=("ann", "secret")) as registries:
        registries.configure(home)

Debian has one version of most libraries, so the Go proxy and the Maven repository answer with it whichever version is
asked for.
"""

import base64
import gzip
import hashlib
import io
import json
import re
import tarfile
import threading
import tomllib
import zipfile
from functools import cached_property
from http.server import ThreadingHTTPServer
from urllib.parse import unquote

from tests.support.outside import Handler

GO_SOURCES, CRATES, MAVEN_REPOSITORY = "usr/share/gocode/src", "usr/share/cargo/registry", "usr/share/maven-repo"


def _zip(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return packed.getvalue()


def _files(folder):
    return [path for path in sorted(folder.rglob("*")) if path.is_file()]


class GoProxy:
    """The GOPROXY protocol."""

    def __init__(self, folder):
        self._folder = folder

    @cached_property
    def _modules(self):
        """Each module's folder. One that has no go.mod begins at HOST/OWNER/NAME, or above it if Go files are there."""
        found = {}
        for folder in sorted(path for path in self._folder.rglob("*") if path.is_dir()):
            name = folder.relative_to(self._folder).as_posix()
            if (folder / "go.mod").is_file():
                if named := re.search(r'^module\s+"?([^\s"]+)', (folder / "go.mod").read_text(), re.MULTILINE):
                    found.setdefault(named[1], folder)
            elif (name.count("/") == 2 or any(folder.glob("*.go"))) and not set(folder.parents) & set(found.values()):
                found.setdefault(name, folder)
        return found

    def get(self, path):
        path = re.sub("!(.)", lambda letter: letter[1].upper(), path)
        asked = re.fullmatch(r"(.+)/(?:@latest|@v/(list)|@v/(v\d+\.\d+\.\d+.*)\.(info|mod|zip))", path)
        if not asked or asked[1] not in self._modules:
            return None
        module, wants_list, version, kind = asked.groups()
        major = re.search(r"[./]v(\d+)$", module)
        version = version or f"v{major[1] if major else 1}.0.0"
        if wants_list:
            return f"{version}\n".encode()
        if kind == "mod":
            return self._go_mod(module)
        if kind == "zip":
            return self._archive(module, version)
        return json.dumps({"Version": version}).encode()

    def _go_mod(self, module):
        """The module's go.mod, less the requirements that are not here. Go would ask for each, needed or not."""
        if not (file := self._modules[module] / "go.mod").is_file():
            return f"module {module}\n".encode()
        kept = []
        for line in file.read_text().splitlines(keepends=True):
            required = re.match(r'(?:require)?\s+"?(\S+?)"? v\d', line)
            if not required or required[1] in self._modules:
                kept.append(line)
        return "".join(kept).encode()

    def _archive(self, module, version):
        folder = self._modules[module]
        nested = {file.parent for file in folder.rglob("go.mod")} - {folder}
        own = [file for file in _files(folder) if not nested & set(file.parents)]
        return _zip({f"{module}@{version}/{file.relative_to(folder)}": file.read_bytes() for file in own})


class CargoRegistry:
    """The sparse index, and the crates' downloads."""

    def __init__(self, folder, url, needs_login):
        self._folder, self._settings = folder, {"dl": f"{url}/crates", "auth-required": needs_login}

    def get(self, path):
        if path == "config.json":
            return json.dumps(self._settings).encode()
        if download := re.fullmatch("crates/([^/]+)/([^/]+)/download", path):
            folder = self._folder / f"{download[1]}-{download[2]}"
            return self._crate(folder) if folder.is_dir() else None
        name = re.escape(path.rpartition("/")[2])
        folders = [each for each in sorted(self._folder.glob("*")) if re.match(rf"{name}-\d+\.\d", each.name.lower())]
        return "".join(json.dumps(self._entry(folder)) + "\n" for folder in folders).encode() or None

    def _crate(self, folder):
        """The same bytes each time, because the index and lock files hold their checksum."""
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as archive:
            for file in _files(folder):
                member = tarfile.TarInfo(file.relative_to(folder.parent).as_posix())
                member.size, member.mtime = file.stat().st_size, 1
                archive.addfile(member, io.BytesIO(file.read_bytes()))
        return gzip.compress(packed.getvalue(), compresslevel=1, mtime=0)

    def _entry(self, folder):
        manifest = tomllib.loads((folder / "Cargo.toml").read_text())
        dependencies = [
            self._dependency(name, wanted, kind, target)
            for target, tables in {None: manifest, **manifest.get("target", {})}.items()
            for table, kind in {"dependencies": "normal", "build-dependencies": "build"}.items()
            for name, wanted in tables.get(table, {}).items()
        ]
        # A feature may name a development dependency, which the index leaves out.
        names = {dependency["name"] for dependency in dependencies}
        features = {
            feature: [each for each in enabled if "/" not in each or each.split("/")[0].rstrip("?") in names]
            for feature, enabled in manifest.get("features", {}).items()
        }
        package, checksum = manifest["package"], hashlib.sha256(self._crate(folder)).hexdigest()
        entry = {"name": package["name"], "vers": package["version"], "links": package.get("links")}
        return entry | {"deps": dependencies, "features": features, "cksum": checksum, "yanked": False}

    @staticmethod
    def _dependency(name, wanted, kind, target):
        wanted = {"version": wanted} if isinstance(wanted, str) else wanted
        return {
            "name": name,
            "package": wanted.get("package"),
            "req": wanted.get("version", "*"),
            "features": wanted.get("features", []),
            "optional": wanted.get("optional", False),
            "default_features": wanted.get("default-features", True),
            "target": target,
            "kind": kind,
        }


class MavenRepository:
    """Maven's repository layout, which Gradle reads too."""

    def __init__(self, folder):
        self._folder = folder

    def get(self, path):
        if path.endswith(".sha1"):
            data = self.get(path.removesuffix(".sha1"))
            return data and hashlib.sha1(data).hexdigest().encode()
        if (self._folder / path).is_file():
            return (self._folder / path).read_bytes()
        if path.endswith("/maven-metadata.xml"):
            return self._metadata(path.rpartition("/")[0])
        asked = re.fullmatch(r"((.+)/([^/]+))/([^/]+)/\3-\4(.+)", path)
        if not asked or not (versions := self._versions(asked[1])):
            return None
        folder, group, artifact, version, ending = asked.groups()
        file = self._folder / folder / versions[-1] / f"{artifact}-{versions[-1]}{ending}"
        if not file.is_file():
            return None
        if ending != ".pom":
            return file.read_bytes()
        if b"<packaging>maven-plugin<" in file.read_bytes():
            # A plugin's jar states its version, and Maven refuses it under another.
            moved = f"<relocation><version>{versions[-1]}</version></relocation>"
            rest = f"<distributionManagement>{moved}</distributionManagement>"
            return _pom(group.replace("/", "."), artifact, version, rest).encode()
        # Debian's tools put the artifact's own version before that of its parent.
        return re.sub(b"<version>[^<]*<", f"<version>{version}<".encode(), file.read_bytes(), count=1)

    def _versions(self, folder):
        """The newest comes last. Debian's aliases, such as "debian" and "4.x", come first."""
        names = [pom.parent.name for pom in (self._folder / folder).glob("*/*.pom")]
        return sorted(names, key=lambda name: (not name.endswith(".x"), [*map(int, re.findall(r"\d+", name))], name))

    def _metadata(self, folder):
        if not (versions := self._versions(folder)):
            return None
        listed = "".join(f"<version>{version}</version>" for version in versions)
        versioning = f"<release>{versions[-1]}</release><versions>{listed}</versions>"
        return f"<metadata><versioning>{versioning}</versioning></metadata>".encode()


def _pom(group, artifact, version, rest=""):
    names = f"<groupId>{group}</groupId><artifactId>{artifact}</artifactId><version>{version}</version>"
    return f"<project><modelVersion>4.0.0</modelVersion>{names}{rest}</project>"


class _Requests(Handler):
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["authorization"]))
        if self.server.authorization not in (None, self.headers["authorization"]):
            self.send_response(401)
            self.send_header("www-authenticate", 'Basic realm="packages"')
            self.send_header("content-length", 0)
            return self.end_headers()
        kind, _, path = unquote(self.path).lstrip("/").partition("/")
        registry = self.server.registries.get(kind)
        data = registry.get(path) if registry and ".." not in path.split("/") else None
        return self.answer(404) if data is None else self.answer(200, data, "application/octet-stream")

    do_HEAD = do_GET


class Registries(ThreadingHTTPServer):
    """All three at one address, under /go, /cargo and /maven. `seen` has each request's path and Authorization.

    With `login`, a user and a password, every request needs HTTP Basic authentication. Cargo's token is that header's
    whole value, which is `authorization`. Go sends a password only over TLS: pass a context as `tls`, whose certificate
    names `host`.
    """

    request_queue_size = 128

    def __init__(self, root, login=None, tls=None, host="127.0.0.1", port=0):
        super().__init__(("127.0.0.1", port), _Requests)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.host, self.port, self.login, self.seen = host, self.server_address[1], login, []
        self.address = f"{host}:{self.port}"
        self.authorization = login and f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"
        url = f"{'https' if tls else 'http'}://{self.address}"
        self.go, self.cargo, self.maven = f"{url}/go", f"sparse+{url}/cargo/", f"{url}/maven"
        self.registries = {
            "go": GoProxy(root / GO_SOURCES),
            "cargo": CargoRegistry(root / CRATES, f"{url}/cargo", bool(login)),
            "maven": MavenRepository(root / MAVEN_REPOSITORY),
        }
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def configure(self, home):
        """Write the files with which a user makes Go, Cargo, Maven and Gradle use a company's mirror."""
        servers = credentials = ""
        files = {
            ".config/go/env": f"GOPROXY={self.go}\nGOSUMDB=off\n",
            ".cargo/config.toml": (
                f'[source.crates-io]\nreplace-with = "mirror"\n\n[registries.mirror]\nindex = "{self.cargo}"\n'
            ),
        }
        if self.login:
            user, password = self.login
            files[".netrc"] = f"machine {self.address} login {user} password {password}\n"
            files[".cargo/config.toml"] += 'credential-provider = "cargo:token"\n'
            files[".cargo/credentials.toml"] = f'[registries.mirror]\ntoken = "{self.authorization}"\n'
            files[".gradle/gradle.properties"] = f"mirrorUsername={user}\nmirrorPassword={password}\n"
            login = f"<username>{user}</username><password>{password}</password>"
            servers = f"<servers><server><id>mirror</id>{login}</server></servers>"
            credentials = "; credentials(PasswordCredentials)"
        mirror = f"<mirror><id>mirror</id><mirrorOf>*</mirrorOf><url>{self.maven}</url></mirror>"
        files[".m2/settings.xml"] = f"<settings><mirrors>{mirror}</mirrors>{servers}</settings>\n"
        repository = f"name = 'mirror'; url = '{self.maven}'; allowInsecureProtocol = true{credentials}"
        files[".gradle/init.d/mirror.gradle"] = _GRADLE_INIT.replace("REPOSITORY", repository)
        _write(home, {name: text.encode() for name, text in files.items()})


_GRADLE_INIT = """\
def useMirror = { repositories ->
    repositories.all { each -> if (each.name != 'mirror') repositories.remove(each) }
    repositories.maven { REPOSITORY }
}
allprojects { project ->
    useMirror(project.buildscript.repositories)
    useMirror(project.repositories)
}
"""


def _write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def write_greeting(root):
    """Put a package whose word is "hello" in the folder, for each language, and return the folder.

    In Go it is `greeting.Word` of example.com/greeting v1.0.0, and in Rust `greeting::WORD` of greeting 1.0.0. For
    Maven it is the resource /greeting.txt of com.example:greeting:1.0. Maven also needs plugins, which are not here.
    """
    module, crate = f"{GO_SOURCES}/example.com/greeting", f"{CRATES}/greeting-1.0.0"
    artifact = f"{MAVEN_REPOSITORY}/com/example/greeting/1.0/greeting-1.0"
    files = {
        f"{module}/go.mod": b"module example.com/greeting\n\ngo 1.18\n",
        f"{module}/greeting.go": b'package greeting\n\nconst Word = "hello"\n',
        f"{crate}/Cargo.toml": b'[package]\nname = "greeting"\nversion = "1.0.0"\nedition = "2021"\n',
        f"{crate}/src/lib.rs": b'pub const WORD: &str = "hello";\n',
        f"{artifact}.pom": _pom("com.example", "greeting", "1.0").encode(),
        f"{artifact}.jar": _zip({"greeting.txt": b"hello"}),
    }
    _write(root, files)
    return root
