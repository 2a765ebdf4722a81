"""Finds the imports of an instruction file, and the programs that a skill or a sub-agent declares."""

import re
from itertools import islice

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

MAX_IMPORT_DEPTH = 5
"""Claude Code and Gemini CLI both stop here."""
MAX_FRONT_MATTER_BYTES = 2**16

_IMPORT = re.compile(r"(?<![^\s*_~\[\]>|)])@(?=((?:\\ |[^\s#]){1,1000}))")
_MARKUP = re.compile(r"[*_~\[\]<|`]")
_MAX_MARKUP = 10
_INLINE_COMMAND = re.compile(r"(?<!\S)!`([^`]++)`|```!((?:[^`]|`(?!``))++)")
_PROGRAM_KEY = re.compile(r"hooks|executor|mcp_?servers|agent_?card\w*|<<", re.IGNORECASE)
_FRONT_MATTER_END = re.compile(r"^---", re.MULTILINE)


def imported_names(text: str) -> list[str]:
    """Return each word after an `@` that could name a file, with and without the markup or punctuation after it."""
    written = [word.replace("\\ ", " ") for word in _IMPORT.findall(text)]
    words = written + [word[: mark.start()] for word in written for mark in islice(_MARKUP.finditer(word), _MAX_MARKUP)]
    return list(dict.fromkeys(name for word in words for name in (word, word.rstrip(".,;:!?)*_")) if name))


def inline_commands(text: str) -> list[str]:
    """Return the commands that Claude Code runs as it loads a skill with this text."""
    return [line or block for line, block in _INLINE_COMMAND.findall(text)]


def has_inline_commands(text: str) -> bool:
    return bool(_INLINE_COMMAND.search(text))


def front_matter_of(text: str) -> str:
    """Return the YAML at the top of a Markdown file, or an empty string."""
    text = text.lstrip()
    return _FRONT_MATTER_END.split(text[3:], maxsplit=1)[0] if text.startswith("---") else ""


def declares_programs(text: str) -> bool:
    """Return whether a file's front matter has hooks, MCP servers or a remote agent, or could hide some."""
    front_matter = front_matter_of(text)
    # A backslash can spell a key in another way.
    if not (_PROGRAM_KEY.search(front_matter) or "\\" in front_matter):
        return False
    if len(front_matter) > MAX_FRONT_MATTER_BYTES:
        return True
    try:
        node = YAML(typ="safe", pure=True).compose(front_matter)
    except (YAMLError, RecursionError, ValueError, AssertionError):
        # The agents repair some malformed front matter, such as a description that holds a colon.
        line_keys = (line.partition(":")[0] for line in front_matter.splitlines() if ":" in line)
        return any(_PROGRAM_KEY.search(key) or "\\" in key for key in line_keys)
    if not isinstance(node, MappingNode):
        return isinstance(node, SequenceNode)
    return any(not isinstance(key.value, str) or _PROGRAM_KEY.fullmatch(key.value) for key, _ in node.value)
