"""The `autofix` section of the settings, which limits the repair of failing pull requests."""

from typing import Self

from pydantic import Field, model_validator

from bernstein.config.reading.model import YamlModel
from bernstein.config.reading.types import Dollars, Stripped
from bernstein.config.reading.unknown_keys import UnknownKeys
from bernstein.evidence.records.money import MICRO


class AutofixSettings(YamlModel):
    """The limits on automatic fixes of a pull request whose CI fails."""

    unknown_keys = UnknownKeys.REFUSE_UNLESS_OFF

    max_spend: Dollars = Field(15 * MICRO, description="The most to spend on one pull request in all.")
    budget: Dollars = Field(5 * MICRO, description="The most to spend on one fix.")
    max_attempts: int = Field(3, ge=1, le=100, description="The most fixes to try for one pull request.")
    interval_s: int = Field(60, ge=1, le=86400, description="Seconds between looks at the forge.")
    ignore_checks: tuple[Stripped, ...] = Field((), description="CI checks whose failures are left alone.")

    @model_validator(mode="after")
    def _require_caps(self) -> Self:
        if 0 in (self.max_spend, self.budget):
            raise ValueError("autofix always has a cap on spend, so 0 cannot mean none. Write an amount.")
        return self
