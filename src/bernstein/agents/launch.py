"""Turns a manifest into the arguments, environment and files of one attempt."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bernstein.agents.mcp import configuration
from bernstein.errors import BernsteinError
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.mcp import McpSettings
from bernstein.gateway.providers.registry import PROVIDERS

MAX_ARGUMENT_BYTES = 128 * 1024 - 1
"""Linux's limit for one argument."""

_PROMPT_FILE = "prompt.md"
_DRIVER_FILE = ".bernstein/driver.py"


@dataclass(frozen=True)
class Launch:
    argv: tuple[str, ...]
    env: dict[str, str]
    stdin: bytes
    home_files: dict[str, bytes]


def launch(
    manifest: Manifest,
    prompt: bytes,
    model: str | None,
    token: str,
    gateway: str,
    home: str,
    *,
    subscriber: bool,
    servers: Mapping[str, McpSettings],
) -> Launch:
    values = {"model": model or "", "gateway": gateway, "token": token, "prompt_file": f"{home}/{_PROMPT_FILE}"}
    values |= {"home": home, "driver": f"{home}/{_DRIVER_FILE}"}

    def fill(template: str) -> str:
        # In one pass, so that a placeholder inside a value stays text.
        return re.sub(r"\{(model|gateway|token|prompt_file|home|driver)\}", lambda match: values[match[1]], template)

    mcp = manifest.mcp if servers else None
    words = manifest.command + (mcp.args if mcp else ()) + (manifest.model_args if model else ()) + manifest.prompt_args
    if "{prompt}" in words and (len(prompt) > MAX_ARGUMENT_BYTES or b"\0" in prompt):
        raise BernsteinError(
            f"the prompt has {len(prompt)} bytes, and an argument can hold {MAX_ARGUMENT_BYTES}, none of them NUL. "
            "Use {prompt_file} or standard input in the agent's command."
        )
    env = {name: fill(value) for name, value in (manifest.env | (mcp.env if mcp else {})).items()}
    if manifest.provider:
        provider = PROVIDERS[manifest.provider]
        key_variable = provider.subscription_variable if subscriber else provider.key_variable
        assert key_variable
        env |= {provider.url_variable: gateway + provider.base_path, key_variable: token}
    home_files = {name: fill(text).encode() for name, text in manifest.home_files.items()}
    if mcp:
        home_files[mcp.file] = configuration(mcp, servers, home_files.get(mcp.file, b""))
    if manifest.driver:
        home_files[_DRIVER_FILE] = (Path(__file__).parent / "drivers" / f"{manifest.driver}.py").read_bytes()
    by_file = any("{prompt_file}" in word for word in words)
    return Launch(
        # The prompt is only ever a whole argument. Inside a longer one it could be read by a shell.
        argv=tuple(prompt.decode() if word == "{prompt}" else fill(word) for word in words),
        env=env,
        stdin=b"" if by_file or "{prompt}" in words else prompt,
        home_files=home_files | {_PROMPT_FILE: prompt},
    )
