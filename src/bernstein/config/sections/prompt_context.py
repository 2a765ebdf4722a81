"""The `context` section of the settings, which says what Bernstein adds to prompts."""

from typing import Annotated

from pydantic import Field

from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, YamlModel, read_model
from bernstein.config.reading.nodes import is_off
from bernstein.config.reading.schema import FromNode
from bernstein.config.reading.types import Paths
from bernstein.evidence.records.sources import ContextOptions


class ContextSection(YamlModel):
    """The section as it is written."""

    retrieval_bytes: int = Field(12_000, ge=0, le=100_000, description="How much retrieved code a prompt may quote.")
    exclude: Paths = Field((), description="Paths that are never quoted.")
    skills: bool = Field(True, description="Whether agents are offered skills.")
    plan_cache: bool = Field(True, description="Whether the plan of an earlier goal may be used again.")

    def build(self) -> ContextOptions:
        return ContextOptions(
            retrieval_bytes=self.retrieval_bytes, exclude=self.exclude, skills=self.skills, plan_cache=self.plan_cache
        )


def _read_section(node: Node, subject: str, context: ReadContext) -> ContextOptions:
    """Read the section, or the word `false`, which switches all of it off."""
    if isinstance(node.value, str) and is_off(node):
        return ContextOptions()
    return read_model(ContextSection, node, context, subject).build()


PromptContext = Annotated[ContextOptions, FromNode(_read_section, "mapping", {"": ContextSection})]
