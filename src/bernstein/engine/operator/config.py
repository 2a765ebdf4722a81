"""The operator's standing choices for one repository. They lie beside the keys, where no clone can bring them."""

import json
import os
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from bernstein.crypto.canonical import sha256
from bernstein.engine.operator.gate import Desk
from bernstein.errors import UsageError
from bernstein.evidence.records.base import Digest, Frozen
from bernstein.evidence.records.operator_actions import EditSinks, Remember, SetRetention, Sink, Trust
from bernstein.evidence.records.text import escape_path
from bernstein.identity.keyring import state_home
from bernstein.log import files
from bernstein.system import locks


class Standing(Frozen):
    format: Literal[1] = 1
    root: str
    trusted: dict[str, Digest] = {}  # noqa: RUF012 - pydantic copies defaults
    """The digest of each pinned settings file, by its path."""
    allow_index: tuple[str, ...] = ()
    sandbox: str | None = None
    image: str | None = None
    retention_days: int = 90
    sinks: tuple[Sink, ...] = ()


def spelled(path: Path) -> str:
    return escape_path(os.fsencode(path))


def _place(root: Path) -> Path:
    return state_home() / "repositories" / f"{sha256(os.fsencode(root))}.json"


def standing_of(root: Path) -> Standing:
    place = _place(root)
    # With the state folder inside the repository, a clone could bring its own pins.
    brought = place.resolve().is_relative_to(root) and not Path.home().resolve().is_relative_to(root)
    data = None if brought else files.read_if_present(place, 2**20)
    try:
        return Standing(root=spelled(root)) if data is None else Standing.model_validate_json(data)
    except ValidationError as error:
        raise UsageError(
            f"{place} is damaged. Remove it, and run `bernstein init` and `bernstein trust` again."
        ) from error


async def change_standing(desk: Desk, root: Path, wanted: Trust | Remember | SetRetention | EditSinks) -> None:
    place = _place(root)
    async with desk.effect(wanted) as permit:
        action = permit.redeem()
        place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locks.lock_directory(place.parent, write=True):
            kept = standing_of(root).plain()
            if isinstance(action, Trust):
                kept["trusted"] = {
                    path: pin for path, pin in {**kept["trusted"], action.path: action.sha256}.items() if pin
                }
            elif isinstance(action, SetRetention):
                kept["retention_days"] = action.days
            elif isinstance(action, EditSinks):
                others = [sink for sink in kept["sinks"] if sink["url"] != action.sink.url]
                kept["sinks"] = [*others, action.sink.plain()] if action.kind == "add_sink" else others
            else:
                kept |= {"allow_index": action.allow_index, "sandbox": action.sandbox, "image": action.image}
            files.replace(place, json.dumps(kept, indent=2).encode())
