"""An entry under `prices` in the settings, which replaces a model's list price."""

from pydantic import Field

from bernstein.config.reading.model import YamlModel
from bernstein.config.reading.types import Dollars
from bernstein.evidence.records.money import Price


class PriceEntry(YamlModel):
    """One model's prices, each for a million tokens."""

    input: Dollars = Field(
        description="For a million input tokens.", examples=["`input: 3`, in US dollars for a million tokens"]
    )
    output: Dollars = Field(
        description="For a million output tokens.", examples=["`output: 3`, in US dollars for a million tokens"]
    )
    cache_read: Dollars | None = Field(None, description="For a million tokens that are read from the cache.")
    cache_write: Dollars | None = Field(None, description="For a million tokens that are written to the cache.")

    def build(self) -> Price:
        return Price(input=self.input, output=self.output, cache_read=self.cache_read, cache_write=self.cache_write)
