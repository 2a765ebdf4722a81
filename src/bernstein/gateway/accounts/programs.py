"""Runs the programs that supply credentials: the user's own helper, or a cloud's library in `fetch_token.py`."""

import asyncio
import contextlib
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from bernstein.gateway.accounts.credentials import (
    CredentialError,
    RenewableCredential,
    TokenServices,
    bearer,
)
from bernstein.net.outbound import AUTHORITIES_FILE, authorities_for_sandbox

TIMEOUT_S = 60
_MAX_OUTPUT_BYTES = 2**16


@contextlib.asynccontextmanager
async def _running(argv: Sequence[str], env: Mapping[str, str]) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run a program for the length of the block, and for at most TIMEOUT_S.

    It starts in the home folder, where it finds no file that a repository or an agent wrote.
    """
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *argv,
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.DEVNULL,
            env=env,
            cwd=Path.home(),
            start_new_session=True,
            limit=_MAX_OUTPUT_BYTES,
        )
    except (OSError, ValueError) as error:
        raise CredentialError(f"{argv[0]} cannot be started ({error})") from error
    try:
        async with asyncio.timeout(TIMEOUT_S):
            yield process
    except TimeoutError:
        raise CredentialError(f"nothing came in {TIMEOUT_S} s", is_outage=True) from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        assert process.stdin
        process.stdin.close()
        await process.wait()


def _with_authorities(variables: Mapping[str, str], folder: str) -> dict[str, str]:
    """Return the variables, with those that make the libraries trust the same authorities as the gateway."""
    trust, files = authorities_for_sandbox(folder, (), b"")
    if not files:
        return dict(variables)
    (bundle := Path(folder, AUTHORITIES_FILE)).parent.mkdir()
    bundle.write_bytes(files[AUTHORITIES_FILE])
    return {"AWS_CA_BUNDLE": str(bundle), **variables, **trust}


async def fetch_from_library(
    services: TokenServices, library: str, scope: str, variables: Mapping[str, str]
) -> tuple[dict[str, str], float]:
    """Return the fields of a credential from a cloud's library, and when the credential expires.

    Raises:
        CredentialError: The library found none, or the policy denied one of its connections.
    """
    await services.permit("", 0)
    with tempfile.TemporaryDirectory() as folder:
        argv = (sys.executable, "-P", str(Path(__file__).with_name("fetch_token.py")), library, scope)
        async with _running(argv, _with_authorities(variables, folder)) as process:
            assert process.stdin
            assert process.stdout
            while "connect" in (message := json.loads(await process.stdout.readline() or "{}")):
                await services.permit(*message["connect"])
                process.stdin.write(b"\n")
            # Killing the program now could race with its own exit.
            await process.wait()
    if "fields" not in message:
        problem = " ".join(message.get("error", "the library ended with no answer").split()).rstrip(".")
        raise CredentialError(problem, is_outage=message.get("is_outage", False))
    return message["fields"], message["expires_at"] or float("inf")


class HelperCredential(RenewableCredential):
    """A key that a command in the user's own settings prints, such as Claude Code's `apiKeyHelper`."""

    def __init__(
        self, source: str, argv: Sequence[str], variables: Mapping[str, str], lifetime_s: float, key_header: str = ""
    ) -> None:
        """The key is sent as a bearer token, and also in `key_header` if that is given."""
        super().__init__(source)
        self._argv, self._variables, self._lifetime_s, self._key_header = argv, variables, lifetime_s, key_header

    async def _renew(self, services: TokenServices, *, was_rejected: bool) -> float:
        await services.permit("", 0)
        async with _running(self._argv, self._variables) as process:
            output, _ = await process.communicate(b"")
        key = output.decode(errors="replace").strip()
        if process.returncode:
            raise CredentialError(f"it exited with code {process.returncode}. Run it in your shell to see why")
        if not (key and key.isascii() and key.isprintable() and len(key) < _MAX_OUTPUT_BYTES):
            raise CredentialError("it must print the key on one line, and nothing else")
        self._headers = bearer(key) | ({self._key_header: key} if self._key_header else {})
        return time.time() + self._lifetime_s
