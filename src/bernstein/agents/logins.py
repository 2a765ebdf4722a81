"""Handles an agent's own key or login file: what a sandbox is shown of it, and which changes may come back."""

import contextlib
import errno
import io
import json
import os
import re
import secrets
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bernstein.errors import UsageError
from bernstein.evidence.records.actions import KeepLogin
from bernstein.evidence.records.manifest import Login, Manifest, OwnKey
from bernstein.gateway.accounts.credentials import checked_key
from bernstein.policy.gate import Permit
from bernstein.sandbox.image_contents import ImageContents
from bernstein.system import disk
from bernstein.system.programs import find_program

MAX_BYTES = 2**20
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=:-]{1,16384}")

Document = dict[str, Any]


def host_command(command: tuple[str, ...], root: Path, image: ImageContents | None) -> tuple[str, ...]:
    """Return the command with absolute paths to the operator's own program and its interpreter.

    In a sandbox the project's folders come first on PATH, and a program of the project's must not be given a login.

    Raises:
        UsageError: The program is installed only inside the repository.
    """
    if "/" in command[0]:
        return command
    find = image.programs.get if image else find_program
    if (program := find(command[0])) is None:
        raise UsageError(
            f"{command[0]} lies inside {root}, so it gets no login of yours. Install it elsewhere, or set a key."
        )
    with io.BytesIO(image.shebangs.get(program, "").encode()) if image else open(program, "rb") as file:
        shebang = re.match(rb"#! ?/usr/bin/env (?:-S )?([\w.-]+)([^\n]*)", file.read(256))
    if shebang and (interpreter := find(shebang[1].decode())):
        return (interpreter, *os.fsdecode(shebang[2]).split(), program, *command[1:])
    return (program, *command[1:])


def with_login(manifest: Manifest, login: Login, command: tuple[str, ...]) -> Manifest:
    """Return the manifest for an agent that its login pays for. It calls its vendor directly, through the proxy."""
    changes = {
        "command": command + login.args,
        "provider": None,
        "env": manifest.env | {name: os.environ[name] for name in login.variables if name in os.environ},
        "home_files": manifest.home_files | login.home_files,
    }
    return manifest.model_copy(update=changes)


def variables_that_are_set(names: Iterable[str]) -> dict[str, str]:
    """Return the values of those of these environment variables that are set and not blank."""
    return {name: value for name in names if (value := os.environ.get(name, "").strip())}


def with_own_key(manifest: Manifest, key: OwnKey, command: tuple[str, ...], placeholder: str | None) -> Manifest:
    """Return the manifest for an agent that its own key pays for, without whatever would point it at the gateway.

    With a `placeholder`, the agent gets that in place of the key.
    """
    [(variable, value)] = own_key_env(key).items()
    if placeholder:
        value = json.dumps(json.loads(value) | {key.json_field: placeholder}) if key.json_field else placeholder

    def without_gateway(texts: dict[str, str]) -> dict[str, str]:
        remaining = {name: text for name, text in texts.items() if "{gateway}" not in text and "{token}" not in text}
        return {name: text.replace("{key}", value) for name, text in remaining.items()}

    changes = {
        "command": command,
        "provider": None,
        "env": without_gateway(manifest.env) | variables_that_are_set(key.settings) | {variable: value},
        "home_files": without_gateway(manifest.home_files),
    }
    return manifest.model_copy(update=changes)


def own_key_env(key: OwnKey) -> dict[str, str]:
    """Return the first of the key's variables that is set, with its value. Only that one is used."""
    return dict(list(variables_that_are_set(key.variables).items())[:1])


def own_key_secret(key: OwnKey) -> str:
    """Return the key itself, which may be one field of its variable's value.

    Raises:
        UsageError: The variable lacks that field, or the key could not be sent in a header.
    """
    [(variable, value)] = own_key_env(key).items()
    if not key.json_field:
        return checked_key(variable, value)
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        if isinstance(secret := json.loads(value)[key.json_field], str):
            return checked_key(variable, secret)
    raise UsageError(f'{variable} must hold a JSON object with "{key.json_field}". Copy it again.')


def login_path(login: Login) -> Path:
    """Return the path of the user's login file for an agent."""
    folder = os.environ.get(login.folder_variable, "")
    return (Path(folder, Path(login.file).name) if os.path.isabs(folder) else Path.home() / login.file).resolve()


def value_at(document: Any, field: str) -> Any:
    """Return the value at a dotted path in a JSON document, or None."""
    for name in field.split("."):
        document = document.get(name) if isinstance(document, dict) else None
    return document


def read_user_login(login: Login) -> Document | None:
    """Return the user's login file, parsed, or None unless it holds a subscription's login.

    The same file may hold an API key instead.
    """
    path = login_path(login)
    document = read_json_below(path.parent, path.name)
    return document if value_at(document, login.refresh_token) else None


def login_secrets(login: Login, document: Document) -> list[str]:
    """Return the tokens in a login file, so that they can be redacted."""
    values = (value_at(document, field) for field in login.refreshed if "token" in field.rpartition(".")[2].lower())
    return [value for value in values if isinstance(value, str)]


def sandbox_login_copy(login: Login, document: Document) -> Document:
    """Return the part of a login file that a sandbox sees. The rest may hold an API key or other services' tokens."""
    return {name: document[name] for name in login.shown if name in document}


def refreshed_fields(login: Login, original: Document, current: Document | None) -> dict[str, str | int]:
    """Return the fields that a token refresh changed in the sandbox's copy of a login file.

    The agent could have written anything there. If any changed field is empty, is not shaped like a token or belongs to
    another account, no field is returned.
    """
    fields = {}
    for field in login.refreshed:
        old, new = value_at(original, field), value_at(current, field)
        if old is None or new == old:
            continue
        if type(new) is not type(old) or not _is_token_or_time(new):
            return {}
        if jwt_claims(old).get("sub") not in (None, jwt_claims(new).get("sub")):
            return {}
        fields[field] = new
    return fields


def _is_token_or_time(value: object) -> bool:
    if type(value) is int:
        return 0 < value < 2**53
    return is_token(value)


def is_token(value: object) -> bool:
    """Return whether a value is text that could be a token, and so can be sent in a header."""
    return isinstance(value, str) and _TOKEN.fullmatch(value) is not None


def jwt_claims(token: object) -> dict[str, Any]:
    """Return what a token claims, unverified, or nothing if it is not a JWT."""
    import jwt  # The import takes 45 ms, and most commands never need it.

    try:
        return jwt.decode(str(token), options={"verify_signature": False})
    except (jwt.PyJWTError, RecursionError):
        return {}


def save_refreshed_tokens(
    permit: Permit[KeepLogin], login: Login, original: Document, fields: dict[str, str | int]
) -> bool:
    """Write refreshed fields to the user's login file, and return whether that was done.

    Nothing is written if the file has had another refresh or another login since `original` was read.
    """
    permit.redeem()
    document = read_user_login(login)
    path = login_path(login)
    if document is None or value_at(document, login.refresh_token) != value_at(original, login.refresh_token):
        return False
    for field, value in fields.items():
        parent_field, _, name = field.rpartition(".")
        if not isinstance(parent := value_at(document, parent_field) if parent_field else document, dict):
            return False
        parent[name] = value
    write_json_below(path.parent, path.name, document)
    return True


@contextlib.contextmanager
def _open_parent(root: Path, name: str) -> Iterator[int]:
    """Open the folder that holds `name`, below `root`, without following links.

    A running agent can swap any step of the path for a link, so each step is opened from the one before.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, folder := os.open(root, os.O_RDONLY | os.O_DIRECTORY))
        for part in Path(name).parts[:-1]:
            stack.callback(os.close, folder := os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder))
        yield folder


def read_json_below(root: Path, name: str) -> Document | None:
    """Return the JSON object in a regular file below `root`, or None. No link is followed."""
    try:
        with (
            _open_parent(root, name) as folder,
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


def write_json_below(root: Path, name: str, document: Document) -> None:
    """Replace a JSON file below `root` atomically, readable only by its owner. No link is followed."""
    temporary_name = f".bernstein-{secrets.token_hex(8)}"
    with _open_parent(root, name) as folder:
        _write_json(os.open(temporary_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), document)
        try:
            os.replace(temporary_name, Path(name).name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            # A dev container mounts the file by itself, so it cannot be replaced. The copy stays until it is written.
            _write_json(os.open(Path(name).name, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW, dir_fd=folder), document)
            os.unlink(temporary_name, dir_fd=folder)


def _write_json(descriptor: int, document: Document) -> None:
    with open(descriptor, "w") as file:
        json.dump(document, file, indent=2)
        file.flush()
        disk.sync(file.fileno())
