"""Turns a manifest into the arguments, environment and files of one attempt."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bernstein.agents.mcp import render_mcp_config
from bernstein.errors import BernsteinError
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.mcp import McpSettings
from bernstein.gateway.accounts.account import ModelAccess

MAX_ARGUMENT_BYTES = 128 * 1024 - 1
"""Linux's limit on the size of one argument."""

_PROMPT_FILE = "prompt.md"
_DRIVER_FILE = ".bernstein/driver.py"


@dataclass(frozen=True)
class Launch:
    """Everything that a sandbox needs in order to start an agent."""

    argv: tuple[str, ...]
    env: dict[str, str]
    stdin: bytes
    home_files: dict[str, bytes]


def prepare_launch(
    manifest: Manifest,
    prompt: bytes,
    model: str | None,
    token: str,
    gateway: str,
    home: str,
    *,
    access: ModelAccess | None,
    servers: Mapping[str, McpSettings],
    governs_tools: bool = False,
) -> Launch:
    """Fill in a manifest's placeholders for one attempt.

    `token` is the attempt's session token, which the agent gets in place of a provider's key. `gateway` is the
    gateway's URL and `home` the home folder, both as the sandbox sees them. `access` is None for an agent that
    calls no model through the gateway. `governs_tools` says that a rule about tools is in force.

    Raises:
        BernsteinError: The prompt cannot be passed as an argument, or the MCP servers cannot be configured.
    """
    values = {"model": model or "", "gateway": gateway, "token": token, "prompt_file": f"{home}/{_PROMPT_FILE}"}
    values |= {"home": home, "driver": f"{home}/{_DRIVER_FILE}"}

    def fill(template: str) -> str:
        # One pass only, so that a placeholder inside a substituted value is not expanded.
        return re.sub(r"\{(model|gateway|token|prompt_file|home|driver)\}", lambda match: values[match[1]], template)

    mcp = manifest.mcp if servers else None
    arguments = manifest.without_scripts if governs_tools else ()
    arguments += manifest.command + (access.args if access else ()) + (mcp.args if mcp else ())
    arguments += (manifest.model_args if model else ()) + manifest.prompt_args
    if "{prompt}" in arguments and (len(prompt) > MAX_ARGUMENT_BYTES or b"\0" in prompt):
        raise BernsteinError(
            f"the prompt has {len(prompt)} bytes, and an argument can hold {MAX_ARGUMENT_BYTES}, none of them NUL. "
            "Use {prompt_file} or standard input in the agent's command."
        )
    env = {name: fill(value) for name, value in (manifest.env | (mcp.env if mcp else {})).items()}
    home_files = {name: fill(text).encode() for name, text in manifest.home_files.items()}
    if access:
        env = {**access.steering, **env, **{name: fill(value) for name, value in access.env.items()}}
        home_files = {**access.home_files, **home_files}
    if mcp:
        home_files[mcp.file] = render_mcp_config(mcp, servers, home_files.get(mcp.file, b""))
    if manifest.driver:
        home_files[_DRIVER_FILE] = (Path(__file__).parent / "drivers" / f"{manifest.driver}.py").read_bytes()
    uses_prompt_file = any("{prompt_file}" in argument for argument in arguments)
    return Launch(
        # The prompt replaces only a whole argument. Inside a longer one, a shell might interpret it.
        argv=tuple(prompt.decode() if argument == "{prompt}" else fill(argument) for argument in arguments),
        env=env,
        stdin=b"" if uses_prompt_file or "{prompt}" in arguments else prompt,
        home_files=home_files | {_PROMPT_FILE: prompt},
    )
