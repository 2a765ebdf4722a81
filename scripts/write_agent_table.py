"""Rewrites the table in docs/catalog.md from the manifests and the suites' results. With --check, only compares."""

import re
import sys
from pathlib import Path

from bernstein.agents.catalog import built_in, tested_level
from bernstein.engine.preflight.credentials import key_variables

PAGE = Path(__file__).parents[1] / "docs/catalog.md"
HEAD = "| Name | What it is | Tested | Version tried | Key | Usage | MCP | Notes |\n|---|---|---|---|---|---|---|---|\n"


def row(name: str) -> str:
    manifest, (level, version) = built_in()[name], tested_level(name)
    base = built_in().get(manifest.base) or manifest
    keys = [f"`{key}`" for key in key_variables(manifest)] + ["a login"] * bool(manifest.login)
    usage = "observed" if base.provider else "reported" if base.own_key or base.login else ""
    notes = [
        f"**Cannot be run.** {manifest.unavailable}" if manifest.unavailable and name != "generic" else manifest.note
    ]
    notes += [f"Successor: {manifest.successor}."] * bool(manifest.successor)
    cells = [f"`{name}`", manifest.about, level, version or "", " or ".join(keys), usage, "yes" * bool(base.mcp)]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in (*cells, " ".join(notes).strip())) + " |\n"


before = PAGE.read_text()
table = HEAD + "".join(map(row, built_in().shipped))
after = re.sub(r"(?m)^\| Name \| What it is .*\n(\|.*\n)*", lambda _: table, before)
if "--check" in sys.argv:
    sys.exit(after != before or table not in after)
PAGE.write_text(after)
