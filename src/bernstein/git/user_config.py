"""The parts of the user's git configuration that decide how content is stored, shown and merged.

The configuration is trusted. Its programs are started in the user's checkout, whichever folder git works in, so that
a command such as `./tools/filter.sh` never finds a file of an agent's.
"""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from bernstein.git.command import Git
from bernstein.git.repository import Repository

Direction = Literal["clean", "smudge"]
"""Git's words for converting a file for storage, and for a work tree."""

_STORING = {
    "core.autocrlf": "false",
    "core.checkroundtripencoding": None,
    "core.eol": None,
    "core.filemode": "true",
    "core.precomposeunicode": "false",
    "core.symlinks": "true",
}
"""With the value that each has when it is not set."""
_MERGING = re.compile(r"diff\.rename(s|limit)|merge\.(default|renames|renamelimit|renormalize|.+\.(driver|recursive))")
_FILTER_COMMAND = re.compile(r"filter\.(.+)\.(clean|smudge|process)")
_SYSTEM_ATTRIBUTES = Path("/etc/gitattributes")
_KEPT_AS = "BERNSTEIN_OWN_"


def _read(path: Path) -> bytes:
    return path.read_bytes() + b"\n" if os.path.isfile(path) else b""


@dataclass(frozen=True)
class UserConfig:
    repo: Repository
    values: Mapping[str, str]

    @classmethod
    def read(cls, repo: Repository) -> Self:
        rows = (row.partition("\n") for row in repo.git.text("config", "-z", "--list").split("\0") if row)
        return cls(repo, {key: value if has_value else "true" for key, has_value, value in rows})

    def _personal_file(self, key: str, usual_name: str) -> bytes:
        config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        named = self.values.get(key, str(config_home / "git" / usual_name))
        return _read(self.repo.root / os.path.expanduser(named))

    def ignore_rules(self) -> bytes:
        """Return what the user ignores besides the `.gitignore` files."""
        return self._personal_file("core.excludesfile", "ignore") + _read(self.repo.common_dir / "info/exclude")

    def default_attributes(self) -> bytes:
        """Return the system's and the user's attributes, which `.gitattributes` files override."""
        system = b"" if os.environ.get("GIT_ATTR_NOSYSTEM") else _read(_SYSTEM_ATTRIBUTES)
        return system + self._personal_file("core.attributesfile", "attributes")

    def overriding_attributes(self) -> bytes:
        """Return the clone's own attributes, which override `.gitattributes` files."""
        return _read(self.repo.common_dir / "info/attributes")

    @property
    def filters(self) -> set[str]:
        """The filters that have a command. LFS is left out, since it is refused."""
        named = (_FILTER_COMMAND.fullmatch(key) for key, command in self.values.items() if command)
        return {match[1] for match in named if match} - {"lfs"}

    @property
    def commands(self) -> list[str]:
        """The command of each filter and merge driver."""
        return [
            command
            for key, command in self.values.items()
            if _FILTER_COMMAND.fullmatch(key) or re.fullmatch(r"merge\..+\.driver", key)
        ]

    def storing(self) -> dict[str, str]:
        """Return the settings that `git add` follows, less those that change nothing."""
        return {key: self.values[key] for key, usual in _STORING.items() if self.values.get(key, usual) != usual}

    def merging(self) -> dict[str, str]:
        return {key: value for key, value in self.values.items() if _MERGING.fullmatch(key)}

    def without_filters(self, git: Git) -> Git:
        """Switch off every filter, for a git that reads this configuration."""
        names = {match[1] for match in map(_FILTER_COMMAND.fullmatch, self.values) if match}
        blank = {"clean": "", "smudge": "", "process": "", "required": "false"}
        return git.with_config({f"filter.{name}.{key}": value for name in names for key, value in blank.items()})

    def has_edits(self) -> bool:
        """Whether the checkout has uncommitted edits. Filtered files are left out, since no filter is run."""
        filtered = [f":(exclude,attr:filter={name})" for name in self.filters if re.fullmatch(r"[\w-]+", name, re.A)]
        git = self.without_filters(self.repo.git)
        return bool(git.raw("status", "--porcelain", "-z", "--untracked-files=no", "--", *filtered))

    def with_filters(self, git: Git, direction: Direction, *, must_succeed: bool = True) -> Git:
        """Give the user's filters to a git that works in another folder.

        Git stores a file as it is if an optional filter fails. `must_succeed` makes that an error, since the file
        may be clear text.
        """
        if not self.filters:
            return git
        git, enter = self._with_user_variables(git)
        settings = {}
        for name in sorted(self.filters):
            commands = {kind: self.values.get(f"filter.{name}.{kind}") for kind in ("clean", "smudge", "process")}
            for kind, command in commands.items():
                if command:
                    # Git expands `%` in all but a process filter's command.
                    prefix = enter if kind == "process" else enter.replace("%", "%%")
                    settings[f"filter.{name}.{kind}"] = prefix + command
            is_required = must_succeed and (commands[direction] or commands["process"])
            key = f"filter.{name}.required"
            settings[key] = "true" if is_required else self.values.get(key, "false")
        return git.with_config(settings)

    def with_merge_drivers(self, git: Git) -> Git:
        """Give the user's merge settings to a git that works in a folder whose path needs no quoting.

        `%P` leads into that folder too, since some drivers write to it, and the checkout's file may hold an edit.
        """
        git, enter = self._with_user_variables(git)
        settings = self.merging()

        def absolute(placeholder: re.Match[str]) -> str:
            return placeholder[0] if placeholder[0] == "%%" else f"{git.cwd}/{placeholder[0]}"

        for key in (key for key in settings if key.endswith(".driver")):
            # What a driver prints would otherwise be mixed with git's answer.
            settings[key] = f"exec >&2\n{enter.replace('%', '%%')}{re.sub('%[%OABP]', absolute, settings[key])}"
        return git.with_config(settings)

    def _with_user_variables(self, git: Git) -> tuple[Git, str]:
        """Return the git with the user's environment, and shell lines that lead from it back to the checkout.

        The user's own `GIT_` variables travel under other names, since anyone can read a command line.
        """
        own = self.repo.git.env
        of_git = sorted(name for name in own if re.fullmatch(r"GIT_\w+", name, re.ASCII))
        others = {name: value for name, value in own.items() if not name.startswith("GIT_")}
        env = {**others, **git.env, **{_KEPT_AS + name: own[name] for name in of_git}}
        ours = {"GIT_CONFIG_COUNT", "GIT_PREFIX", *(name for name in git.env if name.startswith("GIT_"))}
        lines = [
            f"cd {shlex.quote(str(self.repo.root))} || exit 255",
            f"unset {' '.join(sorted(name for name in ours if re.fullmatch('GIT_[A-Z_]+', name)))}",
            *(f'export {name}="${_KEPT_AS}{name}"' for name in of_git),
        ]
        return replace(git, env=env), "".join(f"{line}\n" for line in lines)
