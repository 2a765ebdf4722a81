"""The setting `hide`, whose patterns name the paths that no agent can read."""

import re
from typing import Annotated

from bernstein.config.reading import nodes
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext
from bernstein.config.reading.schema import FromNode
from bernstein.text.display import one_line

MAX_PATTERNS = 200


def _read_glob(item: Node, project_folder: str) -> str:
    """Return a pattern as a glob from the repository's root. As in .gitignore, a bare name matches at any depth."""
    written = nodes.as_text(item, "each of hide").strip()
    if written.startswith("!") or re.search(r"\{.*,.*\}|[|\\]", written):
        raise item.error(
            f'"{one_line(written)}" uses !, |, a backslash or {{a,b}}, which a pattern of hide cannot. '
            "Write one pattern for each thing to hide, with / between folders."
        )
    if re.fullmatch(r"[./*]*", written):
        raise item.error(f'"{written}" would hide the whole project, or nothing. Name a file, a folder or a glob.')
    is_anchored = "/" in written.rstrip("/") or written.startswith("~")
    return nodes.checked_path(item, written.removeprefix("/") if is_anchored else f"**/{written}", project_folder)


def _read_globs(node: Node, subject: str, context: ReadContext) -> tuple[str, ...]:
    items = nodes.as_list(node)
    if len(items) > MAX_PATTERNS:
        raise node.error(f"{subject} has more than the limit of {MAX_PATTERNS} patterns. Name folders or globs.")
    return tuple(dict.fromkeys(_read_glob(item, context.project_folder) for item in items))


HiddenGlobs = Annotated[tuple[str, ...], FromNode(_read_globs, "list of paths")]
