"""Writes the CycloneDX 1.6 bill of materials. It holds no time or address, so the same wheels give the same bytes."""

import json
import uuid
from typing import Any
from urllib.parse import quote

from bernstein import __version__
from bernstein.features.wheelhouse.collect import ResolvedWheels
from bernstein.features.wheelhouse.target import Target
from bernstein.features.wheelhouse.wheel import PROJECT, Wheel


def _component(wheel: Wheel) -> dict[str, Any]:
    # A `pypi` package URL for our own wheel would point scanners and people at another project of the same name.
    is_project = wheel.name == PROJECT
    registry = "generic" if is_project else "pypi"
    component: dict[str, Any] = {
        "type": "application" if is_project else "library",
        "bom-ref": wheel.name,
        "name": wheel.name,
        "version": str(wheel.version),
        "purl": f"pkg:{registry}/{wheel.name}@{quote(str(wheel.version))}",
        "hashes": [{"alg": "SHA-256", "content": wheel.entry.sha256}],
        "properties": [{"name": "bernstein:file", "value": wheel.entry.name}],
    }
    if wheel.license_expression:
        component["licenses"] = [{"expression": wheel.license_expression}]
    elif wheel.license_name:
        component["licenses"] = [{"license": {"name": wheel.license_name}}]
    return component


def sbom(collected: ResolvedWheels, target: Target) -> bytes:
    """Return the bill of materials as JSON. Its serial number is derived from its contents."""
    body = {
        "metadata": {
            "tools": {"components": [{"type": "application", "name": PROJECT, "version": __version__}]},
            "component": _component(collected.wheels[PROJECT]),
            "properties": [
                {"name": "bernstein:python", "value": target.python},
                {"name": "bernstein:platform", "value": target.platform},
            ],
        },
        "components": [_component(wheel) for name, wheel in collected.wheels.items() if name != PROJECT],
        "dependencies": [
            {"ref": name, "dependsOn": sorted(collected.dependencies.get(name, ()))} for name in collected.wheels
        ],
    }
    serial = uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(body))
    header = {"bomFormat": "CycloneDX", "specVersion": "1.6", "serialNumber": serial.urn, "version": 1}
    return json.dumps(header | body, indent=2).encode() + b"\n"
