"""Makes the commits that leave a run: landed tasks, the merge with the user's branch, and the evidence.

The user's own git makes them, in the checkout, so it signs exactly as it would for `git commit`. Bernstein never reads
a key. Snapshots and candidates reach no branch, and are not made here.
"""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from bernstein.errors import UsageError
from bernstein.evidence.records.commit_rules import CommitRules
from bernstein.git import messages
from bernstein.git.command import Git, GitError, author_env
from bernstein.git.filters.user_config import UserConfig

SIGNING_TIMEOUT_S = 30
_IDENTITY_VARIABLES = ("GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL")


class Committer:
    """Commits trees under a run's commit rules and the user's git configuration."""

    def __init__(self, config: UserConfig, rules: CommitRules) -> None:
        self.repo = config.repo
        self._config = config
        self._rules = rules

    @property
    def signs(self) -> bool:
        """Whether commits are signed."""
        return self._rules.sign is not False and self._config.is_on("commit.gpgsign")

    @property
    def acts_as_user(self) -> bool:
        """Whether the user is the committer. A forge checks a signature or a sign-off against that address."""
        return self.signs or self._rules.sign_off or self._rules.author == "user"

    @cached_property
    def user(self) -> tuple[str, str]:
        """The name and the address that the user's `git commit` would give the committer.

        Raises:
            UsageError: Git does not know who the user is.
        """
        variables = {name: os.environ[name] for name in _IDENTITY_VARIABLES if name in os.environ}
        _, output, _ = self.repo.git.with_env(variables).run_unchecked("var", "GIT_COMMITTER_IDENT")
        identity = re.match(r"(.+) <(.+)> ", output.decode(errors="replace"))
        if not identity:
            raise UsageError(
                "commits are to be signed, signed off or authored in your name, and git does not know who you are. "
                'Run: git config user.name "YOUR NAME" && git config user.email YOUR_ADDRESS'
            )
        return identity[1], identity[2]

    def message(self, subject: str, trailers: Mapping[str, str]) -> str:
        """Return a commit's message, which ends in the user's sign-off if the rules ask for one."""
        if self._rules.sign_off:
            trailers = {**trailers, "Signed-off-by": "{} <{}>".format(*self.user)}
        return messages.message(subject, trailers, self._rules.max_line_length)

    def commit(self, tree: str, parents: Sequence[str], message: str, author: str) -> str:
        """Commit a tree and return the commit's id. No ref moves.

        Raises:
            SigningError: The commit could not be signed. The message gives the cause and the remedy.
        """
        return self._commit(self._git(author), tree, parents, message)

    def private_paths(self) -> list[Path]:
        """Return the paths with which a process could sign as the user. No sandbox may see them."""
        if not self.signs:
            return []
        from bernstein.git import signing

        return signing.private_paths(self._config)

    def rehearse(self) -> list[str]:
        """Make a commit that is thrown away, and return warnings about its signature.

        Raises:
            UsageError: Git does not know who the user is.
            SigningError: The commit could not be signed.
        """
        from bernstein.git import signing

        with tempfile.TemporaryDirectory(prefix="bernstein-") as objects:
            git = self._git("Bernstein").with_env({"GIT_OBJECT_DIRECTORY": objects})
            commit = self._commit(git, git.text("mktree"), [], "Try signing\n")
            return list(signing.warnings(self._config, git, commit, self.user)) if self.signs else []

    def _git(self, author: str) -> Git:
        """Return the user's git, set to name the author and the committer, and to ask for no passphrase."""
        env = author_env(author)
        if self.acts_as_user:
            env["GIT_COMMITTER_NAME"], env["GIT_COMMITTER_EMAIL"] = self.user
        if self._rules.author == "user":
            env["GIT_AUTHOR_NAME"], env["GIT_AUTHOR_EMAIL"] = self.user
        # Without these, gpg's agent would ask on the user's terminal, and ssh-keygen in a window.
        env |= {"GPG_TTY": "", "SSH_ASKPASS_REQUIRE": os.environ.get("SSH_ASKPASS_REQUIRE", "never")}
        # The key stays that of the run's start, even if the user switches to a branch with another `includeIf`.
        key = {name: value for name, value in self._config.values.items() if name in ("user.signingkey", "gpg.format")}
        return self.repo.git.with_env(env).with_config({**key, "i18n.commitEncoding": "UTF-8"})

    def _commit(self, git: Git, tree: str, parents: Sequence[str], message: str) -> str:
        arguments = [*(word for parent in parents for word in ("-p", parent)), tree]
        if not self.signs:
            return git.text("commit-tree", "--no-gpg-sign", *arguments, stdin=message.encode())
        from bernstein.git import signing  # most runs sign nothing

        try:
            code, commit, stderr = git.run_unchecked(
                "commit-tree", "-S", *arguments, stdin=message.encode(), timeout_s=SIGNING_TIMEOUT_S
            )
        except GitError as error:
            raise signing.timeout_error(self._config, SIGNING_TIMEOUT_S) from error
        if code:
            raise signing.failure_error(self._config, stderr, self.user)
        return commit.decode().strip()
