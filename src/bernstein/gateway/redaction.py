"""Removes keys and tokens from text before it reaches a sandbox, a record or a blob."""

import os
import re
from collections.abc import Iterable
from threading import Lock

from bernstein.config.indexes import index_secrets
from bernstein.config.prompt_files import MAX_CONTEXT_BYTES
from bernstein.config.sink_variables import sink_secrets
from bernstein.gateway.decrypted_text import DecryptedText
from bernstein.gateway.providers.registry import KEY_VARIABLES
from bernstein.identity import bearer_tokens
from bernstein.text.credentials import without_credentials
from bernstein.text.file_secrets import encoded_forms, masked, secrets_in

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
# Every session token begins with the same JWT header. The pattern also matches a token that has been put in lower case
# as part of a host's name, or cut short to fit a field.
_SESSION_TOKEN = re.compile(rb"eyJhbGciOiJFUzI1NiIsImtpZCI6[\w-]*(\.[\w-]+){0,2}", re.IGNORECASE)
_ASSIGNED_KEY = re.compile(rf"""((?:{"|".join(KEY_VARIABLES)})["']?[ \t]*[=:][ \t]*["']?)[\w.-]{{20,}}""".encode())


class Redactor:
    """Knows the secrets that Bernstein holds, starting with those in its environment, and masks them in text."""

    def __init__(self) -> None:
        self._secrets: set[bytes] = set()
        self.file_secrets: list[bytes] = []
        """The secrets in the user's untracked files, longest first."""
        self._lock = Lock()
        self.decrypted_text = DecryptedText()
        names = (*KEY_VARIABLES, *_SERVICE_VARIABLES, *bearer_tokens.VARIABLES.values())
        self.add(*(os.environ.get(name, "").strip() for name in names), *index_secrets(), *sink_secrets())

    def add(self, *secrets: str) -> None:
        """Mask these keys from now on."""
        self._secrets = self._secrets | {os.fsencode(secret) for secret in secrets if len(secret) >= MIN_SECRET_LENGTH}

    def add_file_secrets(self, secrets: Iterable[bytes]) -> None:
        """Mask these secrets of untracked files from now on, in each of their usual encodings."""
        with self._lock:
            self.file_secrets = sorted({*self.file_secrets, *encoded_forms(secrets)}, key=len, reverse=True)

    def without_keys(self, data: bytes) -> bytes:
        """Mask the keys that Bernstein holds, and the secrets of untracked files."""
        return masked(self.without_own_keys(data), self.file_secrets)

    def without_own_keys(self, data: bytes) -> bytes:
        """Mask the keys that Bernstein holds, but not the secrets of untracked files."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            data = data.replace(secret, b"[provider key]")
        return data

    def for_storage(self, data: bytes) -> bytes:
        """Mask all that must not be stored: keys, session tokens, decrypted text and whatever the scanner finds.

        Call this outside the event loop, because the secret scanner takes seconds to load when it is first needed.
        """
        return without_credentials(self.decrypted_text.masked(self._without_keys_or_tokens(data)))

    def _without_keys_or_tokens(self, data: bytes) -> bytes:
        return _SESSION_TOKEN.sub(b"[session token]", self.without_keys(data))

    def text(self, text: str) -> str:
        """Mask keys and session tokens in a string. This skips the scanner, so it is quick enough for the loop."""
        return self._without_keys_or_tokens(text.encode(errors="backslashreplace")).decode(errors="replace")

    def prepare_untracked_file(self, data: bytes) -> bytes:
        """Return an untracked file as a work tree gets it, and mask its secrets in any output from now on."""
        self.add_file_secrets(secrets_in(data[:MAX_CONTEXT_BYTES]))
        return self.with_keys_withheld(data)

    def with_keys_withheld(self, data: bytes) -> bytes:
        """Replace keys with `withheld` in a file that a sandbox will see.

        Values that are assigned to a provider's variable go too, because a `.env` may hold a key that Bernstein's own
        environment does not.
        """
        return _ASSIGNED_KEY.sub(rb"\1withheld", self.without_own_keys(data).replace(b"[provider key]", b"withheld"))
