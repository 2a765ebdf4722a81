"""Reads and changes the file that holds a repository's operator config."""

import json
import os
from pathlib import Path
from typing import Any, assert_never

from pydantic import ValidationError

from bernstein.config.operator_config import OperatorConfig, path_key
from bernstein.crypto.canonical import sha256
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import UsageError
from bernstein.evidence.records.operator_actions import EditSinks, SaveOperatorConfig, SetRetention, TrustFile
from bernstein.identity.keyring import state_home
from bernstein.log import files
from bernstein.system import locks

ConfigChange = TrustFile | SaveOperatorConfig | SetRetention | EditSinks


def _config_file(root: Path) -> Path:
    return state_home() / "repositories" / f"{sha256(os.fsencode(root))}.json"


def read_operator_config(root: Path) -> OperatorConfig:
    """Return the operator config of the repository at `root`, or the defaults if it has none.

    Raises:
        UsageError: The file is damaged.
    """
    path = _config_file(root)
    # If the state folder is inside the repository, a clone could bring its own pins.
    could_come_with_clone = path.resolve().is_relative_to(root) and not Path.home().resolve().is_relative_to(root)
    data = None if could_come_with_clone else files.read_if_present(path, 2**20)
    try:
        return OperatorConfig(root=path_key(root)) if data is None else OperatorConfig.model_validate_json(data)
    except ValidationError as error:
        raise UsageError(
            f"{path} is damaged. Remove it, and run `bernstein init` and `bernstein trust` again."
        ) from error


async def change_operator_config(operator_gate: OperatorGate, root: Path, change: ConfigChange) -> None:
    """Change the operator config, with a permit and a record in the log."""
    path = _config_file(root)
    async with operator_gate.effect(change) as permit:
        action = permit.redeem()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locks.lock_directory(path.parent, write=True):
            current = read_operator_config(root)
            files.replace(
                path, json.dumps(current.as_json_data() | _changed_fields(current, action), indent=2).encode()
            )


def _changed_fields(current: OperatorConfig, change: ConfigChange) -> dict[str, Any]:
    match change:
        case TrustFile():
            pins = {**current.trusted, change.path: change.sha256}
            return {"trusted": {key: digest for key, digest in pins.items() if digest}}
        case SetRetention():
            return {"retention_days": change.days}
        case EditSinks():
            sinks = [sink for sink in current.sinks if sink.url != change.sink.url]
            if change.kind == "add_sink":
                sinks.append(change.sink)
            return {"sinks": [sink.as_json_data() for sink in sinks]}
        case SaveOperatorConfig():
            return {"allow_index": change.allow_index, "sandbox": change.sandbox, "image": change.image}
        case _:
            assert_never(change)
