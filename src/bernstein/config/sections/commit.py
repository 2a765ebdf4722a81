"""The `commit` section of the settings, which gives the form of commit messages and says who signs them."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from bernstein.config.reading.model import YamlModel
from bernstein.config.reading.unknown_keys import UnknownKeys
from bernstein.evidence.records.commit_rules import CommitRules
from bernstein.git.messages import CONVENTIONAL, PLACEHOLDER, PLACEHOLDERS, SCOPE, TYPE
from bernstein.text.display import one_line, suggestion

_COMMITLINT_LINE_LENGTH = 100


def _matching(pattern: str, subject: str, example: str) -> AfterValidator:
    """Return a validator for text that goes into a commit's subject as it is."""

    def check(written: str) -> str:
        if not re.fullmatch(pattern, written.strip()):
            raise ValueError(f'"{one_line(written)}" cannot be {subject}. Write one such as {example}.')
        return written.strip()

    return AfterValidator(check)


CommitType = Annotated[str, _matching(TYPE, "a commit's type", "fix, feat(api) or feat!")]
CommitTicket = Annotated[str, _matching(r"[A-Za-z0-9#][A-Za-z0-9#/_.-]{0,39}", "a ticket", 'PAY-123 or "#45"')]
_Scope = Annotated[str, _matching(SCOPE, "a commit's scope", "api")]


class CommitSection(YamlModel):
    """The section as it is written."""

    # A misspelt key would show only when a remote refuses the commits, after the work has been paid for.
    unknown_keys = UnknownKeys.REFUSE_UNLESS_OFF

    subject_form: str = Field(
        "{title}", validation_alias="subject", description='`conventional`, or a template such as "{ticket}: {title}".'
    )
    type: CommitType = Field("chore", description="The type of a task whose title and files suggest none.")
    scope: _Scope = Field("", description="The scope of each type that has none.")
    ticket: CommitTicket = Field("", description="The ticket of tasks that name none. By default, the branch's.")
    max_line_length: int | None = Field(
        None, ge=72, le=1000, description="Shortens subjects and folds trailers. It is 100 if the subject has a type."
    )
    sign_off: bool = Field(False, description="Whether each commit gets a Signed-off-by trailer in your name.")
    sign: bool | None = Field(None, description="Whether commits must be signed. By default, git's `commit.gpgSign`.")
    author: Literal["agent", "user"] = Field("agent", description="Whom each commit names as its author.")

    @field_validator("subject_form")
    @classmethod
    def _check_template(cls, written: str) -> str:
        template = written.strip()
        if template.lower() == "conventional":
            return CONVENTIONAL
        if not template.isprintable() or len(template) > 60:
            raise ValueError("the subject's template must be one line of up to 60 characters. Shorten it.")
        names = PLACEHOLDER.findall(template)
        for name in names:
            if name not in PLACEHOLDERS:
                raise ValueError(f"{{{name}}} is not a placeholder of a subject. {suggestion(name, PLACEHOLDERS)}")
        if names.count("title") + names.count("description") != 1:
            raise ValueError(
                "the subject must be `conventional`, or a template with one {title} or {description}. "
                'Write one such as "{ticket}: {title}".'
            )
        return template

    def build(self) -> CommitRules:
        usual_length = _COMMITLINT_LINE_LENGTH if "{type}" in self.subject_form else None
        return CommitRules(
            subject=self.subject_form,
            type=self.type,
            scope=self.scope,
            ticket=self.ticket,
            max_line_length=self.max_line_length or usual_length,
            sign_off=self.sign_off,
            sign=self.sign,
            author=self.author,
        )
