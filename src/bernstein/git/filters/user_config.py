"""Reads the parts of the user's git configuration that decide how content is stored, checked out and merged.

The configuration is trusted. Its programs start in the user's checkout, whichever folder git works in, so that a
command such as `./tools/filter.sh` never finds a file that an agent wrote.
"""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from bernstein.git.command import Git
from bernstein.git.lfs.store import LFS_FILTER, LfsStore
from bernstein.git.repository import Repository
from bernstein.system.user_folders import config_home

Direction = Literal["clean", "smudge"]
"""Git's words for converting a file for storage, and for a work tree."""

_ADD_DEFAULTS = {
    "core.autocrlf": "false",
    "core.checkroundtripencoding": None,
    "core.eol": None,
    "core.filemode": "true",
    "core.precomposeunicode": "false",
    "core.symlinks": "true",
}
"""The settings that affect `git add`, each with the value that it has when it is not set."""
_MERGE_SETTING = re.compile(
    r"diff\.rename(s|limit)|merge\.(default|renames|renamelimit|renormalize|.+\.(driver|recursive))"
)
_FILTER_COMMAND = re.compile(r"filter\.(.+)\.(clean|smudge|process)")
_OTHER_COMMAND = re.compile(r"merge\..+\.driver|gpg\.(\w+\.)?program|gpg\.ssh\.defaultkeycommand")
_SYSTEM_ATTRIBUTES = Path("/etc/gitattributes")
_SAVED_PREFIX = "BERNSTEIN_OWN_"


def _read(path: Path) -> bytes:
    return path.read_bytes() + b"\n" if os.path.isfile(path) else b""


@dataclass(frozen=True)
class UserConfig:
    """Every setting that the user's git has in this repository."""

    repo: Repository
    values: Mapping[str, str]

    @classmethod
    def read(cls, repo: Repository) -> Self:
        """Read the system's, the user's and the repository's settings. The last value of each key wins."""
        rows = (row.partition("\n") for row in repo.git.text("config", "-z", "--list").split("\0") if row)
        return cls(repo, {key: value if has_value else "true" for key, has_value, value in rows})

    def is_on(self, key: str) -> bool:
        """Return whether a boolean setting is true. Any value that git does not read as false counts as true."""
        return self.values.get(key, "").lower() not in ("", "0", "false", "no", "off")

    def _read_user_file(self, key: str, default_name: str) -> bytes:
        """Read the file that the setting `key` names, or else `default_name` in git's XDG folder."""
        path = self.values.get(key, str(config_home() / "git" / default_name))
        return _read(self.repo.root / os.path.expanduser(path))

    def ignore_rules(self) -> bytes:
        """Return the user's ignore rules from outside the `.gitignore` files."""
        return self._read_user_file("core.excludesfile", "ignore") + _read(self.repo.common_dir / "info/exclude")

    def default_attributes(self) -> bytes:
        """Return the system's and the user's attributes, which `.gitattributes` files override."""
        system = b"" if os.environ.get("GIT_ATTR_NOSYSTEM") else _read(_SYSTEM_ATTRIBUTES)
        return system + self._read_user_file("core.attributesfile", "attributes")

    def overriding_attributes(self) -> bytes:
        """Return the clone's own attributes, which override `.gitattributes` files."""
        return _read(self.repo.common_dir / "info/attributes")

    @property
    def filters(self) -> set[str]:
        """The names of the filters that have a command. LFS is left out, because its command never runs."""
        matches = (_FILTER_COMMAND.fullmatch(key) for key, command in self.values.items() if command)
        return {match[1] for match in matches if match} - {LFS_FILTER}

    @property
    def lfs(self) -> LfsStore | None:
        """The user's LFS store, or None if their git is not set up for LFS."""
        return LfsStore.of(self.repo, self.values)

    def with_offline_lfs(self, git: Git) -> Git:
        """Return a git that compares and checks out LFS files as the user's does, but never downloads one."""
        return self.lfs.with_filter(git) if self.lfs else git

    @property
    def commands(self) -> list[str]:
        """The command of each filter, merge driver and signing program."""
        return [
            command
            for key, command in self.values.items()
            if _FILTER_COMMAND.fullmatch(key) or _OTHER_COMMAND.fullmatch(key)
        ]

    def add_settings(self) -> dict[str, str]:
        """Return the settings that affect `git add` and differ from git's defaults."""
        return {
            key: self.values[key] for key, default in _ADD_DEFAULTS.items() if self.values.get(key, default) != default
        }

    def merge_settings(self) -> dict[str, str]:
        """Return the settings that affect merges, including merge drivers."""
        return {key: value for key, value in self.values.items() if _MERGE_SETTING.fullmatch(key)}

    def without_filters(self, git: Git) -> Git:
        """Return a git that runs no filter program of this configuration. It still understands LFS files."""
        names = {match[1] for match in map(_FILTER_COMMAND.fullmatch, self.values) if match}
        blank = {"clean": "", "smudge": "", "process": "", "required": "false"}
        settings = {f"filter.{name}.{key}": value for name in names for key, value in blank.items()}
        return self.with_offline_lfs(git.with_config(settings))

    def has_edits(self) -> bool:
        """Return whether the checkout has uncommitted edits. Filtered files are left out, so that no filter runs."""
        filtered = [f":(exclude,attr:filter={name})" for name in self.filters if re.fullmatch(r"[\w-]+", name, re.A)]
        git = self.without_filters(self.repo.git)
        return bool(git.raw("status", "--porcelain", "-z", "--untracked-files=no", "--", *filtered))

    def with_filters(self, git: Git, direction: Direction, *, must_succeed: bool = True) -> Git:
        """Give the user's filters to a git that works in another folder.

        If an optional filter fails, git stores the file unfiltered. `must_succeed` makes that an error, because the
        file may be clear text.
        """
        if not self.filters:
            return git
        git, preamble = self._with_user_variables(git)
        settings = {}
        for name in sorted(self.filters):
            commands = {kind: self.values.get(f"filter.{name}.{kind}") for kind in ("clean", "smudge", "process")}
            for kind, command in commands.items():
                if command:
                    # Git expands `%` in clean and smudge commands, but not in a process filter's command.
                    prefix = preamble if kind == "process" else preamble.replace("%", "%%")
                    settings[f"filter.{name}.{kind}"] = prefix + command
            is_required = must_succeed and (commands[direction] or commands["process"])
            key = f"filter.{name}.required"
            settings[key] = "true" if is_required else self.values.get(key, "false")
        return git.with_config(settings)

    def with_merge_drivers(self, git: Git) -> Git:
        """Give the user's merge settings to a git that works in a folder whose path needs no shell quoting.

        Each path placeholder is made absolute, because the driver starts in the checkout. That includes `%P`: some
        drivers write to it, and the checkout's file may hold the user's edit.
        """
        git, preamble = self._with_user_variables(git)
        settings = self.merge_settings()

        def absolute(placeholder: re.Match[str]) -> str:
            return placeholder[0] if placeholder[0] == "%%" else f"{git.cwd}/{placeholder[0]}"

        for key in (key for key in settings if key.endswith(".driver")):
            # A driver's output goes to standard error, or it would be mixed with git's result.
            settings[key] = f"exec >&2\n{preamble.replace('%', '%%')}{re.sub('%[%OABP]', absolute, settings[key])}"
        return git.with_config(settings)

    def _with_user_variables(self, git: Git) -> tuple[Git, str]:
        """Return the git with the user's environment added, and a shell preamble for the user's programs.

        The preamble changes to the checkout, and replaces our `GIT_` variables with the user's. The user's values are
        passed in the environment under other names, because anyone on the machine can read a command line.
        """
        user_env = self.repo.git.env
        git_variables = sorted(name for name in user_env if re.fullmatch(r"GIT_\w+", name, re.ASCII))
        others = {name: value for name, value in user_env.items() if not name.startswith("GIT_")}
        env = {**others, **git.env, **{_SAVED_PREFIX + name: user_env[name] for name in git_variables}}
        our_variables = {"GIT_CONFIG_COUNT", "GIT_PREFIX", *(name for name in git.env if name.startswith("GIT_"))}
        lines = [
            f"cd {shlex.quote(str(self.repo.root))} || exit 255",
            f"unset {' '.join(sorted(name for name in our_variables if re.fullmatch('GIT_[A-Z_]+', name)))}",
            *(f'export {name}="${_SAVED_PREFIX}{name}"' for name in git_variables),
        ]
        return replace(git, env=env), "".join(f"{line}\n" for line in lines)
