"""The arguments of each MCP tool. A model writes them, so an unknown argument is refused and not ignored."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from bernstein.api.serving.command_router import requests

Goal = Annotated[requests.NonBlankText, Field(max_length=8192, description="All that the agent is told of the work.")]
Priority = Annotated[int, Field(ge=1, le=3, description="1 is the most urgent.")]
Minutes = Annotated[int, Field(ge=0, le=10**6)]
Run = Annotated[requests.Name, Field(description="A run's id, or `latest`.")]
Status = Literal[
    "open", "claimed", "in_progress", "pending_approval", "done", "failed", "blocked", "cancelled", "closed",
    "orphaned", "abandoned",
]  # fmt: skip

# The names of these classes appear in the tools' JSON schemas, and so would their docstrings.


class Nothing(requests.Body):
    model_config = ConfigDict(extra="forbid")


class Work(Nothing):
    goal: Goal
    role: requests.Role = "backend"
    priority: Priority = 2
    scope: requests.Scope = "medium"
    complexity: requests.Complexity = "medium"
    estimated_minutes: Minutes | None = 30

    def as_posted(self) -> dict[str, Any]:
        """Return the body that `POST /tasks` would take for this work."""
        return self.model_dump(exclude={"goal"}) | {"title": self.goal.strip()[:120], "description": self.goal}


class Subtask(Work):
    parent_task_id: requests.Name
    role: requests.Role = Field("auto", description="`auto` is the parent's.")
    estimated_minutes: Minutes | None = None


class Listing(Nothing):
    status: Status | None = None
    limit: int | None = Field(None, ge=1, le=10**9)
    offset: int = Field(0, ge=0, le=10**9)


class OneTask(Nothing):
    task_id: requests.Name
    run_id: Run | None = Field(None, description="By default, the latest run that has this task.")


class Approval(OneTask):
    note: requests.Line = "Approved via MCP"
    patch_sha256: str = Field(
        "", pattern=r"^[0-9a-fA-F]{0,64}$", description="From bernstein_task. No other patch is then approved."
    )


class Stop(Nothing):
    workdir: requests.Line = Field(".", description="It must be in the repository that this server works on.")
    force: bool = Field(False, description="End the agents at once.")


class OneRun(Nothing):
    run_id: Run = "latest"


class OneFile(Nothing):
    path: requests.Line = Field(min_length=1, description="From the repository's root.")


class Skill(Nothing):
    name: requests.Name
    reference: requests.Name | None = Field(None, description="A file of its references/, in place of SKILL.md.")
    script: requests.Name | None = Field(None, description="A file of its scripts/. It is read, and not run.")
