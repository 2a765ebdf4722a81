"""Says what a tool call does, in terms that are the same for every agent, from the map in the agent's manifest."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bernstein.evidence.records.manifest import Tool
from bernstein.gateway.providers.json_fields import JsonObject
from bernstein.gateway.tools.protocol import ToolCall

_OTHER = Tool(kind="other")
_USUAL_PATHS = ("file_path", "filePath", "path")
_USUAL_TOOLS = {
    "(run_|execute_)?(bash|shell|terminal)(_command)?|(run|execute)_command": Tool(kind="shell", command="command"),
    "exec_command": Tool(kind="shell", command="cmd"),
    "(read|view)_?(file)?": Tool(kind="read", paths=_USUAL_PATHS),
    "(write|edit|create)_?(file)?": Tool(kind="write", paths=_USUAL_PATHS),
    "apply_patch": Tool(kind="write", patch="input"),
    "(web_?)?fetch": Tool(kind="fetch"),
}
"""What stands in for the map of an agent whose manifest has none, by patterns of names in lower case."""
_USUAL_MCP_NAMES = {"mcp__{server}__{tool}": Tool(kind="mcp")}
_PATCHED_FILE = r"\*\*\* (?:Add File|Update File|Delete File|Move to): "
_IN_PATCH = re.compile(rf"{_PATCHED_FILE}([^\n]+)")
_IN_SCRIPT = re.compile(rf"{_PATCHED_FILE}([^\n\\]+)")
"""In a script, a patch is inside a string, where a line may end with an escape."""
_CHANGE_OF_FOLDER = re.compile(r"""^\s*+cd ['"]?([^'"&\n]{1,4096}?)['"]? ?&& ?apply_patch""")


class Description(NamedTuple):
    """What a call would do, as far as its name and its arguments say."""

    tool: Tool
    command: str = ""
    paths: tuple[str, ...] = ()
    mcp_server: str = ""
    mcp_tool: str = ""
    is_malformed: bool = False


@dataclass(frozen=True)
class ToolMap:
    """One agent's tools, and where that agent works."""

    tools: Mapping[str, Tool]
    tree: str
    """The work tree's path inside the sandbox."""
    start_folder: str = ""
    """The folder in which the agent starts, from the repository's root."""
    mcp_servers: Sequence[str] = ()

    def describe(self, call: ToolCall) -> Description:
        """Return what the call would do. A tool that the map lacks has the kind `other`."""
        found = self._find(call.full_name)
        arguments = call.arguments()
        if arguments is None:
            return found._replace(is_malformed=True)
        try:
            words = _strings(arguments, found.tool.command)
            paths = tuple(dict.fromkeys(map(self._from_root, _named_paths(found.tool, arguments))))
        except TypeError:
            return found._replace(is_malformed=True)
        return found._replace(command=words[0] if len(words) == 1 else shlex.join(words), paths=paths)

    def _find(self, name: str) -> Description:
        if name in self.tools:
            return Description(self.tools[name])
        for template, tool in (self.tools or _USUAL_MCP_NAMES).items():
            prefix, has_server, rest = template.partition("{server}")
            if not has_server or not name.startswith(prefix):
                continue
            separator = rest.removesuffix("{tool}")
            own_part = name.removeprefix(prefix)
            # A server's name may hold the separator, and agents replace the characters that a tool's name cannot have.
            for server in sorted(self.mcp_servers, key=len, reverse=True):
                for spelling in (server, re.sub(r"[^\w-]", "_", server), re.sub(r"\W", "_", server)):
                    if own_part.startswith(spelling + separator):
                        return Description(tool, mcp_server=server, mcp_tool=own_part[len(spelling + separator) :])
            if prefix:
                server, _, mcp_tool = own_part.partition(separator)
                return Description(tool, mcp_server=server, mcp_tool=mcp_tool)
        usual = (tool for pattern, tool in _USUAL_TOOLS.items() if re.fullmatch(pattern, name.lower()))
        return Description(_OTHER if self.tools else next(usual, _OTHER))

    def _from_root(self, path: str) -> str:
        """Return a path from the repository's root, or an absolute one if it lies outside. Links are not followed."""
        if path.startswith("~/"):
            return path
        absolute = "/" + posixpath.normpath(posixpath.join(self.tree, self.start_folder, path)).lstrip("/")
        return "." if absolute == self.tree else absolute.removeprefix(self.tree + "/")


def _strings(arguments: JsonObject, name: str) -> list[str]:
    """Return the string or the strings in an argument.

    Raises:
        TypeError: It holds something else.
    """
    value = arguments.get(name) if name else None
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str | None) for each in values):
        raise TypeError(name)
    return [each for each in values if each]


def _named_paths(tool: Tool, arguments: JsonObject) -> Iterator[str]:
    """Yield the paths as the agent takes them, which is without the blanks around them."""
    folder = _strings(arguments, tool.folder)[:1]
    for name in tool.paths:
        yield from (posixpath.join(*folder, path.strip()) for path in _strings(arguments, name))
    for patch in _strings(arguments, tool.patch):
        if "*** Begin Patch" in patch:
            changed_to = _CHANGE_OF_FOLDER.findall(patch)
            for path in (_IN_SCRIPT if tool.script else _IN_PATCH).findall(patch):
                yield posixpath.join(*folder, *changed_to, path.strip())
