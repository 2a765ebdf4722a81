"""An agent's own key or login file: the part that a sandbox is shown, and the part that may come back."""

import contextlib
import io
import json
import os
import re
import secrets
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jwt

from bernstein.errors import UsageError
from bernstein.evidence.records.actions import KeepLogin
from bernstein.evidence.records.manifest import Login, Manifest, OwnKey
from bernstein.policy.gate import Permit
from bernstein.sandbox.image_contents import Contents
from bernstein.system import disk
from bernstein.system.programs import find_program

MAX_BYTES = 2**20
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=:-]{1,16384}")

Document = dict[str, Any]


def host_command(command: tuple[str, ...], root: Path, image: Contents | None) -> tuple[str, ...]:
    """With the operator's own program and interpreter. In a sandbox, the project's folders come first on PATH."""
    if "/" in command[0]:
        return command
    find = image.programs.get if image else find_program
    if (program := find(command[0])) is None:
        raise UsageError(
            f"{command[0]} lies inside {root}, so it gets no login of yours. Install it elsewhere, or set a key."
        )
    with io.BytesIO(image.shebangs.get(program, "").encode()) if image else open(program, "rb") as file:
        line = re.match(rb"#! ?/usr/bin/env (?:-S )?([\w.-]+)([^\n]*)", file.read(256))
    if line and (interpreter := find(line[1].decode())):
        return (interpreter, *os.fsdecode(line[2]).split(), program, *command[1:])
    return (program, *command[1:])


def with_login(manifest: Manifest, login: Login, command: tuple[str, ...]) -> Manifest:
    """The agent as it starts when its login pays: it calls its vendor itself, through the proxy."""
    changes = {
        "command": command + login.args,
        "provider": None,
        "env": manifest.env | {name: os.environ[name] for name in login.variables if name in os.environ},
        "home_files": manifest.home_files | login.home_files,
    }
    return manifest.model_copy(update=changes)


def set_variables(names: Iterable[str]) -> dict[str, str]:
    return {name: value for name in names if (value := os.environ.get(name, "").strip())}


def with_own_key(manifest: Manifest, key: OwnKey, command: tuple[str, ...]) -> Manifest:
    """The agent as it starts when its own key pays. Whatever would point it at the gateway is left out."""

    def direct(texts: dict[str, str]) -> dict[str, str]:
        kept = {name: text for name, text in texts.items() if "{gateway}" not in text and "{token}" not in text}
        return {name: text.replace("{key}", "".join(given_key(key).values())) for name, text in kept.items()}

    changes = {
        "command": command,
        "provider": None,
        "env": direct(manifest.env) | set_variables(key.settings) | given_key(key),
        "home_files": direct(manifest.home_files),
    }
    return manifest.model_copy(update=changes)


def given_key(key: OwnKey) -> dict[str, str]:
    """Only the first that is set goes inside."""
    return dict(list(set_variables(key.variables).items())[:1])


def login_path(login: Login) -> Path:
    folder = os.environ.get(login.folder_variable, "")
    return (Path(folder, Path(login.file).name) if os.path.isabs(folder) else Path.home() / login.file).resolve()


def value_at(document: Any, field: str) -> Any:
    for name in field.split("."):
        document = document.get(name) if isinstance(document, dict) else None
    return document


def users_login(login: Login) -> Document | None:
    """None unless the user is logged in with a subscription. The same file may hold an API key instead."""
    path = login_path(login)
    document = read_inside(path.parent, path.name)
    return document if value_at(document, login.refresh_token) else None


def secrets_of(login: Login, document: Document) -> list[str]:
    values = (value_at(document, field) for field in login.refreshed if "token" in field.rpartition(".")[2].lower())
    return [value for value in values if isinstance(value, str)]


def copy_of(login: Login, document: Document) -> Document:
    """The file may also hold other services' tokens, and an API key."""
    return {name: document[name] for name in login.shown if name in document}


def refreshed_fields(login: Login, given: Document, found: Document | None) -> dict[str, str | int]:
    """What a refresh changed. One field that is no token, is empty or is another account's spoils them all."""
    fields = {}
    for field in login.refreshed:
        old, new = value_at(given, field), value_at(found, field)
        if old is None or new == old:
            continue
        if type(new) is not type(old) or not (
            0 < new < 2**53 if type(new) is int else isinstance(new, str) and _TOKEN.fullmatch(new)
        ):
            return {}
        if _owner(old) not in (None, _owner(new)):
            return {}
        fields[field] = new
    return fields


def _owner(token: object) -> object:
    """Whose a token says it is, if it is a JWT."""
    try:
        return jwt.decode(str(token), options={"verify_signature": False}).get("sub")
    except (jwt.PyJWTError, RecursionError):
        return None


def keep_tokens(permit: Permit[KeepLogin], login: Login, given: Document, fields: dict[str, str | int]) -> bool:
    """Put the fields into the user's file, unless that has had another refresh or another login meanwhile."""
    permit.redeem()
    document, path = users_login(login), login_path(login)
    if document is None or value_at(document, login.refresh_token) != value_at(given, login.refresh_token):
        return False
    for field, value in fields.items():
        outer, _, name = field.rpartition(".")
        if not isinstance(holder := value_at(document, outer) if outer else document, dict):
            return False
        holder[name] = value
    write_inside(path.parent, path.name, document)
    return True


@contextlib.contextmanager
def _folder_of(top: Path, name: str) -> Iterator[int]:
    """A running agent can swap any step of the path for a link, so each is opened from the one before."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, folder := os.open(top, os.O_RDONLY | os.O_DIRECTORY))
        for part in Path(name).parts[:-1]:
            stack.callback(os.close, folder := os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder))
        yield folder


def read_inside(top: Path, name: str) -> Document | None:
    try:
        with (
            _folder_of(top, name) as folder,
            open(
                Path(name).name,
                "rb",
                opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder),
            ) as file,
        ):
            document = json.loads(file.read(MAX_BYTES)) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else None
    except (OSError, ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def write_inside(top: Path, name: str, document: Document) -> None:
    draft = f".bernstein-{secrets.token_hex(8)}"
    with _folder_of(top, name) as folder:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "w") as file:
            json.dump(document, file, indent=2)
            file.flush()
            disk.sync(file.fileno())
        os.replace(draft, Path(name).name, src_dir_fd=folder, dst_dir_fd=folder)
