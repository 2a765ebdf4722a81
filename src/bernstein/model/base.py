"""The base class and the constrained strings that the whole model shares."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints

from bernstein.crypto.canonical import jcs

Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
"""The SHA-256 of some bytes. Most name a blob."""

ObjectId = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
"""A git object's name. The pattern keeps a record from passing an option to git."""


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def canonical(self) -> bytes:
        return jcs(self.plain())
