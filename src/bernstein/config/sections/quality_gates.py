"""The `quality_gates` section of the settings: the checks that it names, and whether others are detected."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from bernstein.config.common_keys import MAX_AGENTS, checked_name
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import YamlModel
from bernstein.evidence.records.spec import Check

MAX_TIMEOUT_S = 7 * 86400
CHECK_KEYS = {"lint": "lint_command", "type_check": "type_check_command", "tests": "test_command"}
"""The checks that have a switch of their own, each with the key of its command."""
_DEFAULT_COMMANDS = {"lint": "ruff check .", "type_check": "pyright"}


@dataclass(frozen=True)
class CheckSettings:
    """Which checks every task's work must pass."""

    named: tuple[Check, ...] = ()
    detect: bool = False
    """Whether the checks that are detected in the repository run too."""
    turned_off: frozenset[str] = frozenset()

    def adds(self, detected: Check) -> bool:
        """Return whether a detected check joins the named ones. `tests: false` also turns off `tests-go`, and so on."""
        if not self.turned_off.isdisjoint((detected.name, _category(detected.name))):
            return False
        is_named = any(detected.name == check.name or detected.target == check.target for check in self.named)
        return self.detect and not is_named


def command_check(name: str, command: str) -> Check:
    """Return the check that runs a command. One whose name starts with `tests` must also find tests to run."""
    return Check(name=name, kind="tests" if _category(name) == "tests" else "command", target=command)


def _category(check_name: str) -> str:
    return check_name.partition("-")[0]


class PipelineEntry(YamlModel):
    """A further check, or another command for one of the three usual checks."""

    subject = "a pipeline entry"

    name: str = Field("", description="The check's name.")
    command_override: str = Field("", description="The check's shell command.")
    required: bool = Field(True, description="With `false`, the check does not run.")

    @property
    def check_name(self) -> str:
        return self.name.strip().lower()

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        checked_name(self.source.node, "a check's name", self.check_name)
        return self


class QualityGatesSection(YamlModel):
    """The section as it is written. Giving a check's command switches that check on."""

    harmless_keys = ("pii_scan_paths",)

    lint: bool | None = Field(None, description="Whether to run the linter.")
    lint_command: str = Field("", description="The linter's command, in place of `ruff check .`.")
    type_check: bool | None = Field(None, description="Whether to run the type checker.")
    type_check_command: str = Field("", description="The type checker's command, in place of `pyright`.")
    tests: bool | None = Field(None, description="Whether to run the tests.")
    test_command: str = Field("", description="The command that runs the tests.")
    pipeline: tuple[PipelineEntry, ...] = Field((), description="Further checks.")
    enabled: bool = Field(True, description="With `false`, no check runs.")
    detect: bool | None = Field(None, description="Whether detected checks run too. By default, only if none is named.")
    allow_bypass: bool = Field(True, description="With `false`, `--skip-gate` is refused.")
    timeout_s: int | None = Field(None, ge=1, le=MAX_TIMEOUT_S, description="Seconds for each check and signal.")
    parallel: int | None = Field(None, ge=1, le=MAX_AGENTS, description="How many tasks are checked at once.")

    def build_checks(self) -> CheckSettings:
        if not self.enabled:
            return CheckSettings()
        named = tuple(command_check(name, self._commands[name]) for name in self._required)
        switched_off = (name for name in CHECK_KEYS if getattr(self, name) is False)
        return CheckSettings(named, self._detects, frozenset({*switched_off, *self._optional}))

    @cached_property
    def _commands(self) -> dict[str, str]:
        commands = {name: getattr(self, key) or _DEFAULT_COMMANDS.get(name, "") for name, key in CHECK_KEYS.items()}
        for entry in self.pipeline:
            commands[entry.check_name] = entry.command_override or commands.get(entry.check_name, "")
        return commands

    @cached_property
    def _required(self) -> dict[str, Node]:
        """The checks that are switched on, each with the node that names it."""
        required = {}
        for name, command_key in CHECK_KEYS.items():
            switch = getattr(self, name)
            if switch or (switch is None and getattr(self, command_key)):
                required[name] = self.source.node
        return required | {entry.check_name: entry.source.node for entry in self.pipeline if entry.required}

    @property
    def _optional(self) -> dict[str, Node]:
        return {entry.check_name: entry.source.node for entry in self.pipeline if not entry.required}

    @property
    def _detects(self) -> bool:
        return not self._required if self.detect is None else self.detect

    @model_validator(mode="after")
    def _check_commands(self) -> Self:
        self.check_unknown_keys()
        ignored = self.source.context.diagnostics.ignored
        for name, node in self._optional.items():
            turns_off_detection = self._detects and _category(name) in CHECK_KEYS
            if not turns_off_detection:
                ignored.setdefault(f"the optional check {name}", f"{node.file}:{node.line}")
        for name, node in self._required.items():
            if name.startswith("signal-"):
                raise node.error(f'"{name}" is how completion signals are named. Give this check another name.')
            if self.enabled and not self._commands[name]:
                example = "`test_command: pytest -q`" if name == "tests" else "`command_override`"
                raise node.error(f'the check "{name}" has no command. Add {example}.')
        return self
