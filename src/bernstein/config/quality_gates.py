"""Reads the `quality_gates` section of the settings: the checks that it names, and whether others are detected."""

from collections.abc import Callable
from dataclasses import dataclass

from bernstein.config.document import Node
from bernstein.config.fields import Fields
from bernstein.evidence.records.spec import Check

GATE_KEYS = {"lint": "lint_command", "type_check": "type_check_command", "tests": "test_command"}
"""The gates that have a switch of their own, and the key of each one's command."""
_USUAL_COMMANDS = {"lint": "ruff check .", "type_check": "pyright"}


@dataclass(frozen=True)
class Gates:
    named: tuple[Check, ...] = ()
    detect: bool = False
    turned_off: frozenset[str] = frozenset()

    def adds(self, found: Check) -> bool:
        """Whether a detected check joins the named ones. `tests: false` also turns off `tests-go`, and so on."""
        if not self.turned_off.isdisjoint((found.name, found.name.partition("-")[0])):
            return False
        return self.detect and not any(found.name == own.name or found.target == own.target for own in self.named)


def gate_check(name: str, command: str) -> Check:
    return Check(name=name, kind="tests" if name.partition("-")[0] == "tests" else "command", target=command)


def read_gates(fields: Fields, checked_name: Callable[[Node, str, str], str]) -> Gates:
    """Giving a gate's command names it. Unless `detect` says otherwise, checks are detected only if none is named."""
    commands: dict[str, str] = {}
    wanted: dict[str, Node] = {}
    optional: dict[str, Node] = {}
    turned_off: set[str] = set()
    for name, key in GATE_KEYS.items():
        switch, command = fields.flag(name), fields.text(key)
        commands[name] = command or _USUAL_COMMANDS.get(name, "")
        if switch or (switch is None and command):
            wanted[name] = fields.node
        elif switch is False:
            turned_off.add(name)
    for item in fields.items("pipeline"):
        step = Fields(item, "a pipeline entry", fields.remarks)
        name = checked_name(item, "a gate's name", (step.text("name") or "").strip().lower())
        commands[name] = step.text("command_override") or commands.get(name, "")
        (optional if step.flag("required") is False else wanted)[name] = item
        step.finish()
    enabled, detect = fields.flag("enabled") is not False, fields.flag("detect")
    detect = not wanted if detect is None else detect
    fields.finish(["pii_scan_paths"])
    for name, item in optional.items():
        if not (detect and name.partition("-")[0] in GATE_KEYS):
            fields.remarks.ignored.setdefault(f"the optional gate {name}", f"{item.file}:{item.line}")
    for name, node in wanted.items():
        if name.startswith("signal-"):
            raise node.error(f'"{name}" is how completion signals are named. Give this gate another name.')
        if enabled and not commands[name]:
            example = "`test_command: pytest -q`" if name == "tests" else "`command_override`"
            raise node.error(f'the gate "{name}" has no command. Add {example}.')
    if not enabled:
        return Gates()
    named = tuple(gate_check(name, commands[name]) for name in wanted)
    return Gates(named, detect, frozenset({*turned_off, *optional}))
