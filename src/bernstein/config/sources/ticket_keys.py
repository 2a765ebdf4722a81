"""The model of a ticket's front matter. `tickets.py` joins it with the ticket's Markdown to make a task."""

from typing import Annotated

from pydantic import AliasChoices, Field

from bernstein.config.reading.document import Node
from bernstein.config.reading.schema import FromNode
from bernstein.config.reading.types import ContextFiles, Paths, keep_node
from bernstein.config.sources.completion_signals import SignalEntry
from bernstein.config.sources.task_keys import TaskKeys


class TicketKeys(TaskKeys):
    """A ticket's keys. Trackers have their own words for priority and size, so those are free text here."""

    subject = "this ticket"

    id: str = Field("", description="The task's id. By default, the file's name.")
    title: str = Field("", description="The commit's subject. By default, the first heading.")
    description: str = Field("", description="Goes before the ticket's Markdown.")
    status: Annotated[Node | None, FromNode(keep_node, "text")] = Field(
        None, description="A status such as `draft` or `blocked` keeps the ticket from starting."
    )
    role: str = Field("", description="Chooses a part of the prompt, and an entry of `role_model_policy`.")
    priority: str = Field("", description="1, 2 or 3, or a word such as `high`.")
    scope: str = Field("", description="`small`, `medium` or `large`.")
    complexity: str = Field("", description="`low`, `medium` or `high`.")
    depends_on: tuple[str, ...] = Field((), description="Ids, titles or file names of other tickets.")
    files: Paths = Field(
        (),
        validation_alias=AliasChoices("affected_paths", "files", "owned_files"),
        description="The paths that the ticket owns.",
    )
    signals: tuple[SignalEntry, ...] = Field(
        (),
        validation_alias=AliasChoices("janitor_signals", "completion_signals"),
        description="Checks that this ticket's work must pass.",
    )
    context_files: ContextFiles = Field({}, description="Files whose text goes into this ticket's prompts.")
