"""Finds out, before anything is spent, whether a run's commits can be made as the team's rules demand."""

import re
from contextlib import suppress
from pathlib import Path

from bernstein.config.job import Job
from bernstein.errors import SigningError, UsageError
from bernstein.evidence.records.commit_rules import CommitRules
from bernstein.git.committer import Committer
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.messages import TICKET_KEY, ticket_of
from bernstein.git.repository import Repository


def with_commit_ticket(root: Path, job: Job) -> Job:
    """Return the job with the ticket that the branch's name holds, if subjects need one and the run has none.

    Raises:
        UsageError: A task would have no ticket.
    """
    spec, rules = job.spec, job.spec.commit
    if "{ticket}" not in rules.subject or rules.ticket:
        return job
    with suppress(UsageError):  # a dry run needs no repository
        if key := re.search(TICKET_KEY, Repository.open(root).current_ref()):
            return job.with_spec(commit=rules.model_copy(update={"ticket": key[0]}))
    lacking = [f"task {task.id}" for task in spec.tasks if task.changes != "forbidden" and not ticket_of(rules, task)]
    if spec.api or (spec.open_ended and not spec.backlog):
        lacking.append("a task that joins the run")
    if lacking:
        raise UsageError(
            f"{job.source.path.name}: commit.subject has {{ticket}}, and {lacking[0]} has no ticket. Give the plan or "
            "the step a `commit_ticket`, set commit.ticket, or work on a branch with a name such as PAY-123-refunds."
        )
    return job


def try_committing(config: UserConfig, rules: CommitRules) -> list[str]:
    """Check that git knows the user and signs without a prompt, as far as a run needs that. Return the warnings.

    Raises:
        UsageError: The run's commits could not be made.
    """
    committer = Committer(config, rules)
    if rules.sign and not committer.signs:
        raise UsageError(
            "the settings say `commit: {sign: true}`, and your git is not set to sign. Choose a key with "
            "user.signingKey and gpg.format, then: git config commit.gpgSign true"
        )
    if not committer.acts_as_user:
        return []
    try:
        return committer.rehearse()
    except SigningError as error:
        raise UsageError(str(error)) from error
