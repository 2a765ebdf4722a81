"""Who is told of a run, and how one notice reaches each. No URL is recorded, so they come from the trusted settings."""

import asyncio
import base64
import contextlib
import hmac
import json
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.agents.catalog import built_in
from bernstein.config.fields import Remarks
from bernstein.config.job import read_settings_file
from bernstein.config.webhooks import Webhook
from bernstein.engine.notifications.events import Notice
from bernstein.engine.operator.config import standing_of
from bernstein.engine.operator.connections import Contacts
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.environment import Conditions
from bernstein.evidence.records.mcp import PLACEHOLDER
from bernstein.evidence.records.operator_actions import Contact
from bernstein.evidence.records.spec import RunSpec
from bernstein.net.client import Service
from bernstein.system.programs import find_program

TIMEOUT_S = 15
_SHORTEST_KEY = 24
_DESKTOP_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "HOME", "LANG")
_APPLE_SCRIPT = ("on run words", "display notification (item 2 of words) with title (item 1 of words)", "end run")


@dataclass(frozen=True)
class Address:
    """A URL that gets signed deliveries, as Standard Webhooks 1.0 has them."""

    wish: Webhook
    service: Service
    key: bytes = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    async def send(self, contacts: Contacts, notice: Notice) -> None:
        name, now, body = notice.id_for(self.wish.place), str(int(time.time())), json.dumps(notice.body).encode()
        signature = base64.b64encode(hmac.digest(self.key, f"{name}.{now}.".encode() + body, "sha256")).decode()
        headers = {"webhook-id": name, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
        async with contacts.open(self.service, notice.event, f"{notice.record.run_id} {name}", writes=True) as client:
            await client.request("POST", body=body, headers=headers, repeatable=True, timeout_s=TIMEOUT_S)


@dataclass(frozen=True)
class Desktop:
    wish: Webhook
    command: tuple[str, ...]
    secrets: tuple[str, ...] = ()

    async def send(self, contacts: Contacts, notice: Notice) -> None:
        run, env = notice.record.run_id or "", {one: os.environ[one] for one in _DESKTOP_VARIABLES if one in os.environ}
        action = Contact(service="desktop", purpose=notice.event, subject=run, writes=True, host="", port=0)
        async with contacts.effect(action) as permit:
            permit.redeem()
            argv, nowhere = [*self.command, "Bernstein", notice.text], subprocess.DEVNULL
            process = await asyncio.create_subprocess_exec(
                *argv, env=env, stdin=nowhere, stdout=nowhere, stderr=nowhere
            )
            try:
                if code := await asyncio.wait_for(process.wait(), TIMEOUT_S):
                    raise BernsteinError(f"{self.command[0]} exited with code {code}")
            finally:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()


Receiver = Address | Desktop


def _address(wish: Webhook) -> Address:
    def value(name: str, default: str | None, remedy: str) -> str:
        if found := os.environ.get(name, "").strip() or default:
            return found
        raise UsageError(f"{wish.place} needs ${name}, which is not set. {remedy}")

    making = f'Give the receiver the same, as made by: export {wish.secret_variable}="whsec_$(openssl rand -base64 32)"'
    url = PLACEHOLDER.sub(lambda found: value(found[1], found[2], "Set it, or take that entry out."), wish.url)
    service, encoded = (
        Service("webhook", url, wish.place),
        value(wish.secret_variable, None, making).removeprefix("whsec_"),
    )
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < _SHORTEST_KEY:
        raise UsageError(f"${wish.secret_variable} is not the base64 of {_SHORTEST_KEY} bytes or more. {making}")
    return Address(wish, service, key, (url, encoded))


def _desktop(wish: Webhook) -> Desktop | None:
    if program := find_program("notify-send"):
        return Desktop(wish, (program,))
    program = find_program("osascript")
    return Desktop(wish, (program, *(word for line in _APPLE_SCRIPT for word in ("-e", line)))) if program else None


def _wishes(root: Path, spec: RunSpec, trusted: str) -> tuple[Webhook, ...] | None:
    """From the file that the run began with, if it is trusted as it is now."""
    operator_config = standing_of(root)
    inside = [root / file.path for file in spec.files_read if file.kind == "settings"]
    # The log has only the name of a file from outside the repository.
    same = [Path(path) for path, pin in operator_config.trusted.items() if pin == trusted]
    for path in same or inside:
        with contextlib.suppress(UsageError):
            source = read_settings_file(root, path, built_in(), Remarks())
            if operator_config.trusts(source):
                return source.settings.wishes.webhooks
    return None


def receivers_of(root: Path, spec: RunSpec, conditions: Conditions, warn: Callable[[str], None]) -> list[Receiver]:
    """Raises if a URL or a secret is missing or bad."""
    if not (spec.notifies and conditions.trusted):
        return []
    if (wishes := _wishes(root, spec, conditions.trusted)) is None:
        warn("the settings are no longer trusted as they are, so `webhooks` and `notify` tell nobody")
    found: list[Receiver] = []
    for wish in wishes or ():
        if wish.url and "none" in conditions.allow_network:
            warn(f"{wish.place} is told nothing, under --allow-network none")
        elif receiver := _address(wish) if wish.url else _desktop(wish):
            found.append(receiver)
        else:
            warn(f"{wish.place} has no effect here, since notify-send is not installed")
    return found
