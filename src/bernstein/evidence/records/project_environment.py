"""The settings `env` and `services` as a run stores them. They may hold a password, so they are an erasable blob."""

from collections.abc import Callable
from typing import Literal, Self

from bernstein.evidence.records.base import FrozenModel
from bernstein.evidence.records.spec import RunSpec


class ValuePart(FrozenModel):
    """A piece of a variable's value: plain text, or the name of a variable of the sandbox or of the operator."""

    kind: Literal["text", "sandbox", "operator"]
    text: str
    default: str | None = None
    """What stands in for an operator's variable that is empty. With None, that variable must be set."""


class Service(FrozenModel):
    """A server that is started in every agent's and check's sandbox."""

    name: str
    command: str
    ready: str
    timeout_s: int


class EnvironmentSettings(FrozenModel):
    """The project's variables, and its services in the order in which they start."""

    env: dict[str, tuple[ValuePart, ...]] = {}  # noqa: RUF012 - pydantic copies defaults
    services: tuple[Service, ...] = ()

    @classmethod
    def of_run(cls, spec: RunSpec, read_blob: Callable[[str], bytes]) -> Self:
        """Return the settings that a run's specification names. They are empty if it names none."""
        return cls.model_validate_json(read_blob(spec.environment_settings) if spec.environment_settings else b"{}")

    def operator_parts(self) -> list[tuple[str, ValuePart]]:
        """Return each reference to a variable of the operator's, with the name of the variable that holds it."""
        return [(name, part) for name, parts in self.env.items() for part in parts if part.kind == "operator"]

    def operator_variables(self) -> tuple[str, ...]:
        """Return the names of the operator's variables that enter sandboxes."""
        return tuple(sorted({part.text for _, part in self.operator_parts()}))
