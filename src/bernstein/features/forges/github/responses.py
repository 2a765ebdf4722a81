"""The parts of GitHub's REST responses that `GitHubForge` reads. The field names are GitHub's."""

from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from bernstein.evidence.records.base import ObjectId
from bernstein.net.client import ServiceError

Model = TypeVar("Model", bound=BaseModel)


def parse(model: type[Model], value: Any) -> Model:
    """Validate a response. The error is marked as unsure, because a write with a malformed reply may have happened."""
    try:
        return model.model_validate(value)
    except ValidationError:
        raise ServiceError(
            "GitHub's reply is not what its API describes. Check GITHUB_API_URL.", may_have_applied=True
        ) from None


class Repository(BaseModel):
    """A repository, on its own or as part of a pull request."""

    full_name: str
    default_branch: str = "main"


class PullBranch(BaseModel):
    """The head or the base of a pull request. `repo` is None if the fork was deleted."""

    ref: str
    sha: ObjectId
    repo: Repository | None = None


class Pull(BaseModel):
    """A pull request."""

    number: int = Field(gt=0, lt=2**53)
    html_url: str
    state: str
    title: str
    body: str | None = None
    head: PullBranch
    base: PullBranch


class Comment(BaseModel):
    """A comment on a pull request."""

    body: str | None = None


class CheckOutput(BaseModel):
    """The text that a check run shows."""

    title: str | None = None
    summary: str | None = None
    text: str | None = None


class CheckApp(BaseModel):
    """The app that created a check run."""

    slug: str = ""


class CheckRun(BaseModel):
    """A CI result from the Checks API."""

    id: int
    name: str
    status: str
    conclusion: str | None = None
    app: CheckApp | None = None
    output: CheckOutput


class Job(CheckRun):
    """A job of GitHub Actions. It is also a check run with the same id, but the Actions API shows fewer fields."""

    app: CheckApp | None = CheckApp(slug="github-actions")
    output: CheckOutput = CheckOutput()


class WorkflowRun(BaseModel):
    """One run of a workflow of GitHub Actions."""

    id: int
    workflow_id: int
    event: str
    name: str | None = None
    status: str | None = None


class CommitStatus(BaseModel):
    """A CI result from the older Statuses API."""

    context: str
    state: str
    description: str | None = None
