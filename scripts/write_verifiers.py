"""Updates the generated parts of `audit/verify.py` and `audit/verify.html`. A test fails when they are out of date.

Both files hold a table of the fields that this release knows, by which they tell a later release's bundle. The page
also names the digests of its own script and style in its content security policy.
"""

import re
import textwrap
from base64 import b64encode
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic.json_schema import models_json_schema

from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.records.events import EVENTS, KeyRevoked, KeysRotated, Outcome
from bernstein.evidence.records.spec import RunSpec

AUDIT = Path(__file__).parents[1] / "audit"
RUN_ACTIONS = {kind: row for kind, row in ACTIONS.items() if row.scope in ("run", "both")}
BUNDLED_OUTCOMES = {KeysRotated, KeyRevoked, *(outcome for row in RUN_ACTIONS.values() for outcome in row.outcomes)}


class FieldTable:
    """Builds the table from the models' JSON Schemas. `audit/FORMAT.md` explains its notation."""

    def __init__(self) -> None:
        roots = {
            name: kind for name, kind in EVENTS.items() if kind in BUNDLED_OUTCOMES or not issubclass(kind, Outcome)
        }
        roots["spec"] = RunSpec
        references, schema = models_json_schema([(model, "validation") for model in roots.values()])
        self.definitions = schema["$defs"]
        self.shapes: dict[str, list[str]] = {}
        for name, model in roots.items():
            self.add(name, references[model, "validation"]["$ref"])

    def add(self, name: str, reference: str) -> str:
        if name not in self.shapes:
            self.shapes[name] = []
            fields = self.definitions[reference.rpartition("/")[2]]["properties"]
            self.shapes[name] = [field + self.suffix(field, schema) for field, schema in sorted(fields.items())]
        return name

    def suffix(self, field: str, schema: dict[str, Any]) -> str:
        """Return what follows a field's name: its values, the shape of its objects, or nothing if it is free."""
        if "discriminator" in schema:
            for kind, reference in sorted(schema["discriminator"]["mapping"].items()):
                if field != "action" or kind in RUN_ACTIONS:  # a bundle holds no other action
                    self.add(f"{field}.{kind}", reference)
            return f":{field}@{schema['discriminator']['propertyName']}"
        if "$ref" in schema:
            return ":" + self.add(schema["$ref"].rpartition("/")[2], schema["$ref"])
        if values := schema.get("enum") or ("const" in schema and [schema["const"]]):
            assert all(re.fullmatch(r"[\w.-]*", value) for value in values), values
            return "=" + "|".join(values)
        if "anyOf" in schema:
            found = {self.suffix(field, option) for option in schema["anyOf"] if option.get("type") != "null"}
            if all(suffix.startswith("=") for suffix in found):
                return "=" + "|".join(sorted(suffix[1:] for suffix in found))
            return found.pop() if len(found) == 1 else ""
        if isinstance(entries := schema.get("additionalProperties"), dict):
            suffix = self.suffix(field, entries)
            return "*" + suffix if suffix else ""
        return self.suffix(field, schema["items"]) if "items" in schema else ""

    def text(self) -> str:
        rows = (" ".join([name, *fields]).replace("|", "|\t") for name, fields in sorted(self.shapes.items()))
        options: dict[str, Any] = {"expand_tabs": False, "replace_whitespace": False, "break_on_hyphens": False}
        wrapped = "".join(textwrap.fill(row, 120, subsequent_indent="    ", **options) + "\n" for row in rows)
        return wrapped.replace("\t", "")  # the tabs only let a line end after a bar


def between(text: str, start: str, end: str) -> slice:
    first = text.index(start) + len(start)
    return slice(first, text.index(end, first))


def replaced(text: str, start: str, end: str, new: str) -> str:
    place = between(text, start, end)
    return text[: place.start] + new + text[place.stop :]


def verifiers() -> dict[Path, str]:
    """Return what each of the two files should hold."""
    table = FieldTable().text()
    script, page = ((AUDIT / name).read_text(encoding="utf-8") for name in ("verify.py", "verify.html"))
    page = replaced(page, '<script type="text/plain" id="known-fields">\n', "</script>", table)
    for tag in ("script", "style"):
        digest = sha256(page[between(page, f"<{tag}>", f"</{tag}>")].encode()).digest()
        page = replaced(page, f"{tag}-src 'sha256-", "'", b64encode(digest).decode())
    return {AUDIT / "verify.py": replaced(script, 'KNOWN_FIELDS = """\n', '"""', table), AUDIT / "verify.html": page}


if __name__ == "__main__":
    for path, content in verifiers().items():
        path.write_text(content, encoding="utf-8")
