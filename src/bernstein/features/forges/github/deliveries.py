"""A webhook's delivery: its signature, and the parts of its body that the App reads."""

import hmac
import os
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from bernstein.errors import RequestError, UsageError
from bernstein.evidence.records.base import ObjectId

MAX_BYTES = 2 * 2**20


class Person(BaseModel):
    id: int
    login: Annotated[str, Field(pattern=r"^[!-~]{1,100}$")]


class Identified(BaseModel):
    id: int


class Repository(Identified):
    full_name: str
    default_branch: str = ""


class Issue(BaseModel):
    id: int
    number: int
    title: str
    body: str | None = None
    pull_request: object = None


class Comment(BaseModel):
    id: int
    body: str


class Label(BaseModel):
    name: str


class End(BaseModel):
    ref: str
    sha: ObjectId
    repo: Identified | None = None


class Pull(BaseModel):
    base: End
    head: End


class CheckRun(BaseModel):
    name: str
    head_sha: ObjectId
    external_id: str | None = None


class CheckSuite(BaseModel):
    pull_requests: list[Pull] | None = None


class Delivery(BaseModel):
    """The signature does not cover X-GitHub-Event, so which of these parts it has is what tells the event."""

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
    if len(secret := os.environ.get("GITHUB_WEBHOOK_SECRET", "").strip()) < 16:
        raise UsageError("GITHUB_WEBHOOK_SECRET must hold the webhook's secret, of 16 characters or more.")
    return os.fsencode(secret)


def opened(body: bytes, signature: str, secret: bytes) -> Delivery:
    expected = "sha256=" + hmac.new(secret, body, "sha256").hexdigest()
    if not hmac.compare_digest(expected.encode(), signature.encode(errors="replace")):
        raise RequestError(401, "X-Hub-Signature-256 is missing or wrong. Check GITHUB_WEBHOOK_SECRET.")
    try:
        return Delivery.model_validate_json(body)
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"])) or "the body"
        raise RequestError(400, f"{where} is not as in the JSON that GitHub sends.") from None
