"""The base class and the constrained strings that all stored models share."""

import operator
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from bernstein.crypto.canonical import jcs
from bernstein.evidence.records.always_written import ALWAYS_WRITTEN

Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
"""The SHA-256 of some bytes, in hex. Most digests name a blob."""

ObjectId = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
"""A git object's name. The pattern keeps a record from passing an option to git."""


class FrozenModel(BaseModel):
    """An immutable model that refuses unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        """Leave a stored class's newer fields out of its JSON while they have their default.

        An earlier release can then read all evidence that makes no use of a newer field. The default of such a field is
        part of the format, and must never change. A class counts as stored if it is defined in this package.
        """
        if not cls.__module__.startswith("bernstein.evidence.records."):
            return
        always_written = ALWAYS_WRITTEN.get(cls.__name__, "").split()
        inherited = {name for base in cls.__bases__ for name in getattr(base, "model_fields", ())}
        for name, field in cls.model_fields.items():
            is_tag = get_origin(field.annotation) is Literal and len(get_args(field.annotation)) == 1
            if not (field.is_required() or is_tag or name in inherited or name in always_written):
                field.exclude_if = partial(operator.eq, field.get_default(call_default_factory=True))

    def as_json_data(self) -> dict[str, Any]:
        """Return the model as JSON-compatible data."""
        return self.model_dump(mode="json")

    def canonical(self) -> bytes:
        """Return the model as canonical JSON, which is the form that is hashed and signed."""
        return jcs(self.as_json_data())


def is_from_newer_release(error: ValidationError) -> bool:
    """Return whether the data is valid except for fields, kinds or values that a later release could have added."""
    return all(detail["type"] in ("extra_forbidden", "union_tag_invalid", "literal_error") for detail in error.errors())
