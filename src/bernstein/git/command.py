"""Starts git with hooks, network access and everything else that could run a program switched off."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from bernstein.errors import BernsteinError, UsageError
from bernstein.system.programs import find_program, host_path

_SAFE_CONFIG = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.fsync=objects,reference",
    "gc.auto=0",
    "maintenance.auto=false",
    # A clone can hold a folder that looks like a git directory, with any configuration and alternates.
    "safe.bareRepository=explicit",
    "submodule.recurse=false",
)
_SAFE_ENV = {
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}
_NO_PROTOCOLS = {"GIT_ALLOW_PROTOCOL": ""}
"""Unlike `protocol.allow`, this also overrides a user's setting for one protocol. Only `remotes/` replaces it."""
PARTIAL_CLONE_REMEDY = "Bernstein never fetches by itself. Run: git fetch && git fetch --refetch --no-filter"
"""The plain fetch comes first, because `--refetch` skips the unchanged refs if any other ref has changed."""


class GitError(BernsteinError):
    """A git command failed. `stderr` holds git's own explanation."""

    def __init__(self, command: str, stderr: str) -> None:
        if "from promisor remote" in stderr:
            stderr = f"it needs an object that this partial clone lacks. {PARTIAL_CLONE_REMEDY}"
        super().__init__(f"git {command} failed: {stderr}")
        self.stderr = stderr


def user_env() -> dict[str, str]:
    """Return the environment in which git reads the user's own configuration.

    Variables such as `GIT_DIR` are left out. A hook or an alias that started Bernstein sets them to point git
    elsewhere.
    """
    allowed = ("GIT_CONFIG", "GIT_EXEC_PATH", "GIT_CEILING", "GIT_DISCOVERY")
    return {
        name: value for name, value in os.environ.items() if not name.startswith("GIT_") or name.startswith(allowed)
    }


def bare_env() -> dict[str, str]:
    """Return an environment in which git reads no configuration or attributes of the user or the system.

    Such a git has no filters and no merge drivers.
    """
    return {
        "GIT_ATTR_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
    }


def author_env(author: str) -> dict[str, str]:
    """Return the variables that make a commit name this author and Bernstein, and never the operator."""
    return {
        "GIT_AUTHOR_NAME": author,
        "GIT_AUTHOR_EMAIL": f"{author.lower()}@bernstein.invalid",
        "GIT_COMMITTER_NAME": "Bernstein",
        "GIT_COMMITTER_EMAIL": "bernstein@bernstein.invalid",
    }


def _file_limit(max_bytes: int) -> Callable[[], None]:
    """Return a function that lowers the file size limit of the process that calls it."""
    import resource  # Windows lacks it, and runs no git that writes

    current, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    soft = max_bytes if current == resource.RLIM_INFINITY else min(current, max_bytes)
    return partial(resource.setrlimit, resource.RLIMIT_FSIZE, (soft, hard))


@dataclass(frozen=True)
class Git:
    """A way to run git: a working directory and an environment. The `with_` methods return changed copies."""

    cwd: Path
    env: Mapping[str, str]
    file_bytes: int | None = None
    """If set, the kernel kills a git that writes a larger file."""

    def with_env(self, extra: Mapping[str, str]) -> "Git":
        return replace(self, env={**self.env, **extra})

    def with_config(self, settings: Mapping[str, str]) -> "Git":
        """Add settings through the environment. Other users can read a command line, but not the environment."""
        first = int(self.env.get("GIT_CONFIG_COUNT") or 0)
        env = {"GIT_CONFIG_COUNT": str(first + len(settings))}
        for number, (key, value) in enumerate(settings.items(), first):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return self.with_env(env)

    def _start(self, args: tuple[str, ...], *, has_input: bool = True) -> "subprocess.Popen[bytes]":
        options = [word for setting in _SAFE_CONFIG for word in ("-c", setting)]
        pipe = subprocess.PIPE
        if (program := find_program("git")) is None:
            raise UsageError("git is not installed. Install git 2.38 or later.")
        return subprocess.Popen(
            [program, *options, *args],
            cwd=self.cwd,
            env={**_NO_PROTOCOLS, **self.env, **_SAFE_ENV, "PATH": host_path()},
            stdin=pipe if has_input else subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            # In a session of its own, git cannot be stopped by Ctrl-C halfway through the user's checkout.
            start_new_session=True,
            preexec_fn=_file_limit(self.file_bytes) if self.file_bytes else None,
        )

    def run_unchecked(self, *args: str, stdin: bytes = b"", timeout_s: float | None = None) -> tuple[int, bytes, str]:
        """Run git, and return its exit code, standard output and standard error.

        Raises:
            GitError: Git did not finish within `timeout_s`, and was killed.
        """
        with self._start(args, has_input=bool(stdin)) as process:
            try:
                stdout, stderr = process.communicate(stdin or None, timeout_s)
            except subprocess.TimeoutExpired:
                if hasattr(os, "killpg"):
                    os.killpg(process.pid, signal.SIGKILL)
                else:
                    process.kill()
                raise GitError(args[0], f"it did not end within {timeout_s} s") from None
        return process.returncode, stdout, stderr.decode(errors="replace").strip()

    def raw(self, *args: str, stdin: bytes = b"") -> bytes:
        """Run git and return its output as bytes.

        Raises:
            GitError: The exit code was not 0.
        """
        code, stdout, stderr = self.run_unchecked(*args, stdin=stdin)
        if code:
            raise GitError(args[0], stderr or f"it ended with code {code}.")
        return stdout

    def text(self, *args: str, stdin: bytes = b"") -> str:
        """Run git like `raw`, and return its output as text without the final newline."""
        return os.fsdecode(self.raw(*args, stdin=stdin)).removesuffix("\n")

    def text_or_none(self, *args: str) -> str | None:
        """Run a command whose exit code 1 means "no". Return None for that code, and otherwise the output."""
        code, stdout, stderr = self.run_unchecked(*args)
        if code not in (0, 1):
            raise GitError(args[0], stderr)
        return None if code else os.fsdecode(stdout).removesuffix("\n")

    @contextmanager
    def open_pipes(self, *args: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Start git, and yield the pipes to its standard input and from its standard output."""
        with self._start(args) as process:
            assert process.stdin
            assert process.stdout
            yield process.stdin, process.stdout
