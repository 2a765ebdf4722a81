"""A GitHub webhook delivery: the check of its signature, and the parts of its body that the App reads."""

import hmac
import os
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from bernstein.errors import RequestError, UsageError
from bernstein.evidence.records.base import ObjectId

MAX_BYTES = 2 * 2**20


class Person(BaseModel):
    """The account that caused the event."""

    id: int
    login: Annotated[str, Field(pattern=r"^[!-~]{1,100}$")]


class RepositoryId(BaseModel):
    """A repository of which only the id is needed."""

    id: int


class Repository(RepositoryId):
    """The repository that the event is about."""

    full_name: str
    default_branch: str = ""


class Issue(BaseModel):
    """An issue. GitHub also sends a pull request in this form, with `pull_request` set."""

    id: int
    number: int
    title: str
    body: str | None = None
    pull_request: object = None


class Comment(BaseModel):
    """A comment on an issue."""

    id: int
    body: str


class Label(BaseModel):
    """The label that was added or removed."""

    name: str


class PullBranch(BaseModel):
    """The head or the base of a pull request."""

    ref: str
    sha: ObjectId
    repo: RepositoryId | None = None


class Pull(BaseModel):
    """A pull request."""

    base: PullBranch
    head: PullBranch


class CheckRun(BaseModel):
    """A check run that somebody asked to run again."""

    name: str
    head_sha: ObjectId
    external_id: str | None = None


class CheckSuite(BaseModel):
    """All of the App's check runs on one commit."""

    pull_requests: list[Pull] | None = None


class Delivery(BaseModel):
    """The body of a delivery.

    The signature does not cover the X-GitHub-Event header, so the kind of event is inferred from the fields that are
    present.
    """

    action: str = ""
    sender: Person | None = None
    repository: Repository | None = None
    issue: Issue | None = None
    label: Label | None = None
    comment: Comment | None = None
    pull_request: Pull | None = None
    changes: dict[str, object] | None = None
    check_run: CheckRun | None = None
    check_suite: CheckSuite | None = None


def webhook_secret() -> bytes:
    """Return the webhook's secret from the environment, or raise UsageError if it is missing or short."""
    if len(secret := os.environ.get("GITHUB_WEBHOOK_SECRET", "").strip()) < 16:
        raise UsageError("GITHUB_WEBHOOK_SECRET must hold the webhook's secret, of 16 characters or more.")
    return os.fsencode(secret)


def verify_delivery(body: bytes, signature: str, secret: bytes) -> Delivery:
    """Check the signature, and only then parse the body.

    Raises:
        RequestError: The signature is wrong (401), or the body is malformed (400).
    """
    expected = "sha256=" + hmac.new(secret, body, "sha256").hexdigest()
    if not hmac.compare_digest(expected.encode(), signature.encode(errors="replace")):
        raise RequestError(401, "X-Hub-Signature-256 is missing or wrong. Check GITHUB_WEBHOOK_SECRET.")
    try:
        return Delivery.model_validate_json(body)
    except ValidationError as error:
        location = ".".join(map(str, error.errors()[0]["loc"])) or "the body"
        raise RequestError(400, f"{location} does not match the JSON that GitHub sends.") from None
