"""Finds the description of an agent's program."""

from bernstein.agents.customization.claude import NO_HOOKS, ClaudeCode
from bernstein.agents.customization.codex import Codex
from bernstein.agents.customization.gemini import GeminiCli
from bernstein.agents.customization.opencode import Kilo, OpenCode
from bernstein.agents.customization.program import Program
from bernstein.agents.customization.qwen import QwenCode
from bernstein.evidence.records.manifest import Manifest, SettingsFormat

_PROGRAMS: dict[SettingsFormat, Program] = {
    "claude": ClaudeCode(),
    "codex": Codex(),
    "gemini": GeminiCli(),
    "kilo": Kilo(),
    "opencode": OpenCode(),
    "qwen": QwenCode(),
}
PROGRAMS = tuple(_PROGRAMS.values())


def program_of(manifest: Manifest) -> Program:
    """Return what is known of the agent's settings.

    A command that turns Claude Code's hooks off needs its other settings held back too, whatever its manifest says.
    """
    if NO_HOOKS in manifest.command:
        return _PROGRAMS["claude"]
    return _PROGRAMS[manifest.settings_format] if manifest.settings_format else Program()
