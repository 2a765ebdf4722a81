"""The keys that describe a task in the same way in a plan's step, a ticket and a posted task."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bernstein.config.common_keys import ChoiceKeys
from bernstein.config.reading.schema import Called
from bernstein.config.sections.commit import CommitTicket, CommitType

_Phase = Annotated[Literal["research", "plan", "implement", "verify"], Called("phase")]
_ADVISORY_ROLES = ("adversary", "analyst", "reviewer")


class TaskKeys(ChoiceKeys):
    """Who does a task, who must agree with the result, and whether the task must change something."""

    require_review: bool = Field(False, description="Whether a model must agree with the change.")
    require_human_approval: bool | None = Field(None, description="Whether a person must approve the change.")
    phases: tuple[_Phase, ...] = Field((), description="Without `implement`, the task need not change anything.")
    read_only: bool | None = Field(None, description="With `true`, the task must change nothing.")
    commit_type: CommitType = Field("", description="The commit's type, such as `fix` or `feat(api)!`.")
    commit_ticket: CommitTicket = Field("", description="What `{ticket}` stands for in the commit's subject.")

    @model_validator(mode="after")
    def _warn_of_unused_phases(self) -> Self:
        # One agent does a whole task, so phases say only whether it has to change something.
        if self.phases not in ((), ("implement",)) and ("implement" in self.phases or self.read_only is not None):
            self.source.context.diagnostics.ignore("phases", self.source.values["phases"])
        return self

    def changes_expected(self, role: str) -> Literal["required", "optional", "forbidden"]:
        """Return whether a task with this role must, may or must not change files."""
        if self.read_only is not None:
            return "forbidden" if self.read_only else "required"
        if role in _ADVISORY_ROLES or (self.phases and "implement" not in self.phases):
            return "optional"
        return "required"
