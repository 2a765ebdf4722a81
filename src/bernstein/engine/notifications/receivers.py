"""Finds who is to be notified of a run, and delivers one notice to each kind of receiver.

A webhook's URL can be a secret and is never recorded, so the receivers are read from the trusted settings.
"""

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
from bernstein.config.job import read_settings_file
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.sections.webhooks import Webhook
from bernstein.engine.notifications.events import Notice
from bernstein.engine.operator.config import read_operator_config
from bernstein.engine.operator.connections import Connections
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.environment import RecordedEnvironment
from bernstein.evidence.records.mcp import PLACEHOLDER
from bernstein.evidence.records.operator_actions import ContactService
from bernstein.evidence.records.spec import RunSpec
from bernstein.net.client import Service
from bernstein.system.programs import find_program

TIMEOUT_S = 15
_MIN_KEY_BYTES = 24
_DESKTOP_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "HOME", "LANG")
_APPLE_SCRIPT = ("on run words", "display notification (item 2 of words) with title (item 1 of words)", "end run")


@dataclass(frozen=True)
class WebhookReceiver:
    """A URL that gets signed deliveries, as Standard Webhooks 1.0 specifies them."""

    webhook: Webhook
    service: Service
    key: bytes = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    """The URL and the key, which must be redacted from the evidence."""

    async def send(self, connections: Connections, notice: Notice) -> None:
        """Sign the notice and post it, under a permit."""
        delivery_id = notice.id_for(self.webhook.place)
        now = str(int(time.time()))
        body = json.dumps(notice.body).encode()
        signature = base64.b64encode(hmac.digest(self.key, f"{delivery_id}.{now}.".encode() + body, "sha256")).decode()
        headers = {"webhook-id": delivery_id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
        async with connections.open(
            self.service, notice.event, f"{notice.record.run_id} {delivery_id}", writes=True
        ) as client:
            await client.request("POST", body=body, headers=headers, repeatable=True, timeout_s=TIMEOUT_S)


@dataclass(frozen=True)
class DesktopReceiver:
    """The desktop's notification program."""

    webhook: Webhook
    command: tuple[str, ...]
    secrets: tuple[str, ...] = ()

    async def send(self, connections: Connections, notice: Notice) -> None:
        """Show the notice's text, under a permit."""
        run = notice.record.run_id or ""
        env = {name: os.environ[name] for name in _DESKTOP_VARIABLES if name in os.environ}
        action = ContactService(service="desktop", purpose=notice.event, subject=run, writes=True, host="", port=0)
        async with connections.effect(action) as permit:
            permit.redeem()
            argv = [*self.command, "Bernstein", notice.text]
            process = await asyncio.create_subprocess_exec(
                *argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            try:
                if code := await asyncio.wait_for(process.wait(), TIMEOUT_S):
                    raise BernsteinError(f"{self.command[0]} exited with code {code}")
            finally:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()


Receiver = WebhookReceiver | DesktopReceiver


def _webhook_receiver(webhook: Webhook) -> WebhookReceiver:
    """Return the receiver for a webhook, with its URL's variables filled in and its key decoded."""

    def require_variable(name: str, default: str | None, remedy: str) -> str:
        if found := os.environ.get(name, "").strip() or default:
            return found
        raise UsageError(f"{webhook.place} needs ${name}, which is not set. {remedy}")

    secret_remedy = (
        "Make a secret like this, and give the receiver the same one: "
        f'export {webhook.secret_variable}="whsec_$(openssl rand -base64 32)"'
    )
    url = PLACEHOLDER.sub(
        lambda found: require_variable(found[1], found[2], "Set it, or take that entry out."), webhook.url
    )
    service = Service("webhook", url, webhook.place)
    encoded_key = require_variable(webhook.secret_variable, None, secret_remedy).removeprefix("whsec_")
    try:
        key = base64.b64decode(encoded_key + "=" * (-len(encoded_key) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < _MIN_KEY_BYTES:
        raise UsageError(
            f"${webhook.secret_variable} is not the base64 of {_MIN_KEY_BYTES} bytes or more. {secret_remedy}"
        )
    return WebhookReceiver(webhook, service, key, (url, encoded_key))


def _desktop_receiver(webhook: Webhook) -> DesktopReceiver | None:
    """Return the desktop's receiver, or None if this machine has no notification program."""
    if program := find_program("notify-send"):
        return DesktopReceiver(webhook, (program,))
    if program := find_program("osascript"):
        return DesktopReceiver(webhook, (program, *(word for line in _APPLE_SCRIPT for word in ("-e", line))))
    return None


def _trusted_webhooks(root: Path, spec: RunSpec, trusted_digest: str) -> tuple[Webhook, ...] | None:
    """Return the webhooks of the settings file that the run began with, or None if that file is no longer trusted."""
    operator_config = read_operator_config(root)
    recorded_paths = [root / file.path for file in spec.files_read if file.kind == "settings"]
    # The log has only the name of a file from outside the repository.
    paths_with_digest = [Path(path) for path, pin in operator_config.trusted.items() if pin == trusted_digest]
    for path in paths_with_digest or recorded_paths:
        with contextlib.suppress(UsageError):
            source = read_settings_file(root / spec.project_folder, path, built_in(), Diagnostics())
            if operator_config.trusts(source):
                return source.settings.privileged.webhooks
    return None


def receivers_of(
    root: Path, spec: RunSpec, environment: RecordedEnvironment, warn: Callable[[str], None]
) -> list[Receiver]:
    """Return the receivers that the run's trusted settings name.

    Raises:
        UsageError: A URL or a secret is missing or malformed.
    """
    if not (spec.notifies and environment.trusted):
        return []
    webhooks = _trusted_webhooks(root, spec, environment.trusted)
    if webhooks is None:
        warn("the settings are no longer trusted as they are, so `webhooks` and `notify` are ignored")
    receivers: list[Receiver] = []
    for webhook in webhooks or ():
        if webhook.url and "none" in environment.allow_network:
            warn(f"{webhook.place} is told nothing, under --allow-network none")
        elif webhook.url:
            receivers.append(_webhook_receiver(webhook))
        elif desktop := _desktop_receiver(webhook):
            receivers.append(desktop)
        else:
            warn(f"{webhook.place} has no effect here, since notify-send is not installed")
    return receivers
