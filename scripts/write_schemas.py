"""Writes the JSON Schemas in `audit/` from the model. A test fails when they are out of date."""

import json
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from bernstein.evidence.records.events import EVENTS
from bernstein.evidence.records.spec import RunSpec
from bernstein.log.bundle import BlobLine, BundleHeader, SignatureLine

DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
HEX = {"type": "string", "pattern": "^[0-9a-f]{64}$"}
VERIFIER_KEY = {"type": "string", "pattern": r"^bernstein/([0-9a-f]{32}|\*)\+[0-9a-f]{8}\+[A-Za-z0-9+/]{44}$"}


class Plain(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def closed(properties: dict[str, Any], *optional: str) -> dict[str, Any]:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def schemas() -> dict[str, dict[str, Any]]:
    references, definitions = models_json_schema(
        [(kind, "validation") for kind in EVENTS.values()], schema_generator=Plain
    )
    record = {
        "actor": {"type": "string"},
        "details": {"type": "object"},
        "event_type": {"enum": sorted(EVENTS)},
        "prev_hmac": HEX,
        "prev_leaf": HEX,
        "run_id": {"type": ["string", "null"]},
        "run_prev": HEX,
        "seq": {"type": "integer", "minimum": 0},
        "timestamp": {"type": "string", "format": "date-time"},
        "v": {"const": 1},
    }
    by_type = [
        {
            "if": {"properties": {"event_type": {"const": name}}},
            "then": {"properties": {"details": references[kind, "validation"]}},
        }
        for name, kind in sorted(EVENTS.items())
    ]
    line = closed({"hmac": HEX, "record": {**closed(record, "run_prev"), "allOf": by_type}})
    trust = {
        "checkpoint_key": VERIFIER_KEY,
        "jwks": closed(
            {"keys": {"type": "array", "items": {"type": "object", "required": ["kty", "crv", "x", "kid"]}}}
        ),
        "retired_keys": {"type": "array", "items": VERIFIER_KEY},
        "revoked_keys": {"type": "array", "items": closed({"key": VERIFIER_KEY, "from_seq": {"type": "integer"}})},
    }
    parts = [kind.model_json_schema(schema_generator=Plain) for kind in (BundleHeader, BlobLine, SignatureLine)]
    return {
        "record": {**DIALECT, "title": "One line of the log", **line, **definitions},
        "bundle": {**DIALECT, "title": "A line of a bundle that is not a line of the log", "oneOf": parts},
        "run-spec": {**DIALECT, **RunSpec.model_json_schema(schema_generator=Plain)},
        "trust": {**DIALECT, "title": "The trust file", **closed(trust, "retired_keys", "revoked_keys")},
    }


if __name__ == "__main__":
    for name, schema in schemas().items():
        (Path(__file__).parents[1] / f"audit/schemas/{name}.schema.json").write_text(
            json.dumps(schema, indent=1) + "\n"
        )
