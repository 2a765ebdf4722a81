"""`lineage gate`: judges commits by the bundles that travel with them in git."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bernstein.errors import EvidenceError, UndecidedError
from bernstein.git.commits import Commit
from bernstein.git.merges import is_clean_merge
from bernstein.verify.commits import claimed_work, match_commit
from bernstein.verify.flags import task_flags
from bernstein.verify.git_evidence import Bundles
from bernstein.verify.shortfalls import Shortfall, shortfalls
from bernstein.verify.trailers import check_trailers


@dataclass(frozen=True)
class Requirements:
    """What the reviewer asks of each commit, besides that its claims are true."""

    require: bool = False
    """It must come from a run, with no exception but those that are allowed."""
    allowed: tuple[str, ...] = ()

    def as_flags(self) -> list[str]:
        return ["--require", *(f"--allow {name}" for name in self.allowed)] if self.require else []


@dataclass(frozen=True)
class Judgement:
    commit: str
    subject: str
    verdict: str
    """verified, none, failed or undecided."""
    runs: tuple[str, ...] = ()
    matched: str | None = None
    reason: str | None = None
    unchecked: bool = False
    unconfined: bool = False
    exceptions: Mapping[Shortfall, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()


def judge(commit: Commit, bundles: Bundles, requirements: Requirements) -> Judgement:
    try:
        return _judge(commit, bundles, requirements)
    except (EvidenceError, UndecidedError) as error:
        verdict = "failed" if isinstance(error, EvidenceError) else "undecided"
        return Judgement(commit.id, commit.subject, verdict, tuple(commit.claims()), reason=str(error))


def _judge(commit: Commit, bundles: Bundles, requirements: Requirements) -> Judgement:
    runs = tuple(commit.claims())
    check_trailers(commit, bundles.evidence)
    # Such a merge holds no work: the commits that it joins are judged themselves.
    if is_clean_merge(bundles.repo, commit):
        return Judgement(commit.id, commit.subject, "none", reason="a merge that adds nothing of its own")
    if not runs:
        verdict = "failed" if requirements.require else "none"
        return Judgement(commit.id, commit.subject, verdict, reason="it is not from a run")
    histories = [bundles.of(run_id).history for run_id in runs]
    matched = match_commit(bundles.repo, commit, histories)
    found: dict[Shortfall, str] = {}
    flagged: list[str] = []
    for history in histories:
        state, work = history.state, claimed_work(commit, history)
        found |= shortfalls(state, [history.attempt(one) for one in work])
        flagged += [flag for one in work for flag in task_flags(state, state.tasks[one.action.task])]
    refused = [name for name in found if name not in requirements.allowed] if requirements.require else []
    reason = None
    if refused:
        flags = " ".join(f"--allow {name}" for name in refused)
        reason = f"{'; '.join(found[name] for name in refused)}. To accept that, pass {flags}"
    return Judgement(
        commit.id,
        commit.subject,
        "failed" if refused else "verified",
        runs,
        matched,
        reason,
        unchecked="unchecked" in found,
        unconfined="unconfined" in found,
        exceptions=found,
        flags=tuple(dict.fromkeys(flagged)),
    )
