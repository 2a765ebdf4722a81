"""Takes keys and tokens out of text before it reaches a sandbox, a record or a blob."""

import os
import re
from collections.abc import Iterable
from threading import Lock

from bernstein.config.context import MAX_CONTEXT_BYTES
from bernstein.config.indexes import index_secrets
from bernstein.config.sink_variables import sink_secrets
from bernstein.evidence.records.credentials import without_credentials
from bernstein.evidence.records.file_secrets import masked, secrets_in, spellings
from bernstein.gateway.providers.registry import KEY_VARIABLES
from bernstein.identity import bearer_tokens
from bernstein.net.clear_text import ClearText

MIN_SECRET_LENGTH = 12
"""A shorter key is a local server's placeholder, and may be any word."""

_SERVICE_VARIABLES = (
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "GITHUB_WEBHOOK_SECRET",
    "BERNSTEIN_WEBHOOK_SECRET",
    "GITHUB_APP_PRIVATE_KEY",
    "BERNSTEIN_SIGNING_KEY",
    "JIRA_API_TOKEN",
    "LINEAR_API_KEY",
    "BERNSTEIN_TELEGRAM_TOKEN",
    "BERNSTEIN_DISCORD_TOKEN",
    "BERNSTEIN_SLACK_TOKEN",
    "BERNSTEIN_SLACK_APP_TOKEN",
)
# Every session token begins with the same header. A host's name comes in lower case, and a field may be cut short.
_SESSION_TOKEN = re.compile(rb"eyJhbGciOiJFUzI1NiIsImtpZCI6[\w-]*(\.[\w-]+){0,2}", re.IGNORECASE)
_ASSIGNED_KEY = re.compile(rf"""((?:{"|".join(KEY_VARIABLES)})["']?[ \t]*[=:][ \t]*["']?)[\w.-]{{20,}}""".encode())


class Redactor:
    def __init__(self) -> None:
        self._secrets: set[bytes] = set()
        self.file_secrets: list[bytes] = []
        """Those of the user's untracked files, longest first."""
        self._adding = Lock()
        self.clear_text = ClearText()
        names = (*KEY_VARIABLES, *_SERVICE_VARIABLES, *bearer_tokens.VARIABLES.values())
        self.add(*(os.environ.get(name, "").strip() for name in names), *index_secrets(), *sink_secrets())

    def add(self, *secrets: str) -> None:
        self._secrets = self._secrets | {os.fsencode(secret) for secret in secrets if len(secret) >= MIN_SECRET_LENGTH}

    def add_file_secrets(self, secrets: Iterable[bytes]) -> None:
        with self._adding:
            self.file_secrets = sorted({*self.file_secrets, *spellings(secrets)}, key=len, reverse=True)

    def without_keys(self, data: bytes) -> bytes:
        return masked(self.without_own_keys(data), self.file_secrets)

    def without_own_keys(self, data: bytes) -> bytes:
        """Mask the keys that Bernstein holds, and leave the secrets of untracked files."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            data = data.replace(secret, b"[provider key]")
        return data

    def for_the_record(self, data: bytes) -> bytes:
        """Call it off the loop: the scanner takes seconds to load, when it is first needed."""
        return without_credentials(self.clear_text.masked(self._without_ours(data)))

    def _without_ours(self, data: bytes) -> bytes:
        return _SESSION_TOKEN.sub(b"[session token]", self.without_keys(data))

    def text(self, text: str) -> str:
        return self._without_ours(text.encode(errors="backslashreplace")).decode(errors="replace")

    def copied_file(self, data: bytes) -> bytes:
        """Return an untracked file as a work tree gets it, and mask its secrets in any output from now on."""
        self.add_file_secrets(secrets_in(data[:MAX_CONTEXT_BYTES]))
        return self.with_keys_withheld(data)

    def with_keys_withheld(self, data: bytes) -> bytes:
        """A `.env` may hold a provider's key that Bernstein's own environment does not."""
        return _ASSIGNED_KEY.sub(rb"\1withheld", self.without_own_keys(data).replace(b"[provider key]", b"withheld"))
