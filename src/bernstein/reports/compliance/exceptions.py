"""The exceptions that a report lists: each way in which a run can be weaker than Bernstein's defaults suggest."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from bernstein.evidence.blob_references import named_blobs
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import Connect, Spawn
from bernstein.evidence.records.operator_actions import Erase
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import Attempt
from bernstein.reports.actions import unseen_reason
from bernstein.reports.compliance import measures
from bernstein.reports.compliance.evidence import VerifiedRun
from bernstein.text.display import count
from bernstein.verify.flags import changed_expectations, more_skips
from bernstein.verify.shortfalls import is_unchecked, red_checks


@dataclass(frozen=True)
class ExceptionInstance:
    """One occurrence of an exception, with the sequence numbers of the records that show it."""

    run: str
    task: str | None
    title: str | None
    detail: str
    records: tuple[int, ...]


@dataclass(frozen=True)
class ExceptionKind:
    """A kind of exception. `unit` is what its instances count, and `find` returns the instances in one run."""

    id: str
    unit: str
    meaning: str
    find: Callable[[VerifiedRun], Iterable[ExceptionInstance]]


def _instance(run: VerifiedRun, task: str | None, detail: str, records: Iterable[Record]) -> ExceptionInstance:
    title = run.state.tasks[task].spec.title if task in run.state.tasks and task else None
    return ExceptionInstance(run.state.run_id, task, title, detail, tuple(sorted({record.seq for record in records})))


def _run_exception(
    name: str, meaning: str, detail: Callable[[VerifiedRun], str], *, at_end: bool = False
) -> ExceptionKind:
    """Define an exception that applies to a whole run. `detail` returns an empty string if it does not apply.

    The instance cites the run's start and resumes, or with `at_end` its last record.
    """

    def find(run: VerifiedRun) -> Iterator[ExceptionInstance]:
        if text := detail(run):
            opening = [run.records[0], *run.find("gate.decision:resume_run")]
            yield _instance(run, None, text, run.records[-1:] if at_end else opening)

    return ExceptionKind(name, "run", meaning, find)


def _change_exception(name: str, meaning: str, detail: Callable[[Attempt], str]) -> ExceptionKind:
    """Define an exception that applies to each landed change for which `detail` returns some text."""

    def find(run: VerifiedRun) -> Iterator[ExceptionInstance]:
        for task in run.landed:
            if text := detail(task.last_attempt):
                yield _instance(run, task.spec.id, text, run.find("task.landed", task.last_attempt))

    return ExceptionKind(name, "change", meaning, find)


def _attempt_exception(name: str, meaning: str, detail: Callable[[VerifiedRun, Attempt], str]) -> ExceptionKind:
    """Define an exception that applies to each attempt for which `detail` returns some text."""

    def find(run: VerifiedRun) -> Iterator[ExceptionInstance]:
        for attempt in run.attempts:
            if text := detail(run, attempt):
                text = f"attempt {attempt.route.attempt} by {attempt.route.agent}, {text}"
                yield _instance(run, attempt.route.task, text, run.find("gate.decision:spawn", attempt))

    return ExceptionKind(name, "attempt", meaning, find)


def _unobserved(run: VerifiedRun, attempt: Attempt) -> str:
    if measures.billable(attempt) and not measures.observed(run, attempt):
        return f"usage {attempt.usage_source}"
    return ""


def _credential_inside(run: VerifiedRun, attempt: Attempt, *, by_key: bool) -> str:
    """Describe an attempt whose sandbox held the agent's own key (with `by_key`) or a login (without it)."""
    agent = attempt.route.agent
    if not attempt.credential_inside or bool(run.state.spec.agents[agent].own_key) != by_key:
        return ""
    hosts = dict.fromkeys(host for environment in run.environments for host in environment.logins.get(agent, ()))
    return f"which could reach {', '.join(hosts) or 'no host of its own'}"


def _mcp_variables(run: VerifiedRun, attempt: Attempt) -> str:
    servers = measures.mcp_variables(run, attempt)
    return "; ".join(f"{', '.join(variables)} for {name}" for name, variables in servers.items())


def _untracked_files(run: VerifiedRun) -> str:
    if not any("untracked files" in environment.private for environment in run.environments):
        return ""
    spec = run.state.spec
    # The records say only that at least one of these was present and untracked, and not which.
    names = dict.fromkeys([*spec.copy_files, *spec.shared_dirs, *(file.path for file in spec.context_files)])
    return f"one or more of {', '.join(names)}"


def _erased(run: VerifiedRun) -> Iterator[ExceptionInstance]:
    """Yield an instance for each of the run's texts that was erased, with the task that it belonged to."""
    if not run.erased:
        return
    owners: dict[str, str | None] = dict.fromkeys(run.state.spec.blobs())
    for record, action in run.with_actions():
        owners |= dict.fromkeys(named_blobs(record.event), getattr(action or record.event, "task", None))
    owners |= {digest: name for name, task in run.state.tasks.items() for digest in task.spec.blobs()}
    for digest, task in owners.items():
        # A later run may have stored the same text again.
        if digest in run.erased and not run.has_text(digest):
            erasure = run.erased[digest]
            action = erasure.event.action if erasure and isinstance(erasure.event, ev.Decided) else None
            reason = action.reason if isinstance(action, Erase) else "a bundle does not hold the reason"
            yield _instance(run, task, f"text {digest[:12]}: {reason}", filter(None, [erasure]))


def _trifecta(run: VerifiedRun) -> Iterator[ExceptionInstance]:
    records_by_task_and_reason: dict[tuple[str | None, str], list[Record]] = {}
    for record, action in run.with_actions():
        if isinstance(action, Spawn | Connect) and (reason := measures.trifecta_exception(record)):
            records_by_task_and_reason.setdefault((action.task, reason), []).append(record)
    return (_instance(run, task, reason, records) for (task, reason), records in records_by_task_and_reason.items())


def _skipped_checks(run: VerifiedRun) -> str:
    start = run.state.start
    skipped = [f"{', '.join(start.skipped_gates)}: {start.skip_reason}"] if start.skipped_gates else []
    return "; ".join(skipped + [f"{name}: {reason}" for name, reason in run.state.spec.unstartable_checks.items()])


def _more_skips(run: VerifiedRun) -> Iterator[ExceptionInstance]:
    for task in run.landed:
        if skips := more_skips(run.state, task.last_attempt):
            yield _instance(run, task.spec.id, "; ".join(skips), run.find("task.landed", task.last_attempt))


def _unchecked(run: VerifiedRun) -> Iterator[ExceptionInstance]:
    for task in run.landed:
        if is_unchecked(run.state, task.last_attempt):
            yield _instance(run, task.spec.id, "no command passed", run.find("task.landed", task.last_attempt))


def _unsealed(run: VerifiedRun) -> str:
    if run.state.sealed:
        return ""
    return "abandoned" if run.state.abandoned else run.state.status


def _unpromoted(run: VerifiedRun) -> str:
    if not run.landed or run.state.promotion.phase == "promoted":
        return ""
    detail = f"{count(len(run.landed), 'change')} on {run.state.start.branch.removeprefix('refs/heads/')}"
    merged = sum(map(run.reached_branch, run.landed))
    return f"{detail}, of which someone has merged {merged} since" if merged else detail


def _unchecked_merge(run: VerifiedRun) -> str:
    promotion = run.state.promotion
    merge = promotion.candidate if promotion.phase == "promoted" else None
    return f"commit {merge.built.commit[:10]}" if merge and not merge.results else ""


def _unowned_files(attempt: Attempt) -> str:
    return ", ".join(attempt.candidate.built.findings.unowned_files if attempt.candidate else ())


def _unchecked_dependencies(attempt: Attempt) -> str:
    results = attempt.candidate.results if attempt.candidate else ()
    stale = [f"{name} was left as it was" for result in results for name in result.stale_locks]
    return ", ".join(dict.fromkeys(stale + ["the new ones were not installed" for result in results if result.needs]))


EXCEPTION_KINDS = (
    _run_exception(
        "unconfined",
        "Agents ran with no sandbox, and could reach the keys that sign this evidence",
        lambda run: f"sandbox {run.state.environment.sandbox.backend}" if not run.confined else "",
    ),
    ExceptionKind("unchecked", "change", "The change landed without being checked by any command", _unchecked),
    _attempt_exception("unobserved", "The gateway did not see the model and the tokens", _unobserved),
    _attempt_exception(
        "unseen tools",
        "The records may not show which commands the agent ran, and which files it read",
        lambda run, attempt: unseen_reason(run.state, attempt, run.rules),
    ),
    _attempt_exception(
        "cut output",
        "The agent printed more than is kept, so the middle of its output is not in the evidence",
        lambda run, attempt: "whose output was cut" if attempt.exited and attempt.exited.output_cut else "",
    ),
    ExceptionKind("erased", "text", "A prompt or an output was erased, and only its digest remains", _erased),
    _run_exception(
        "unsealed",
        "The run has not ended, or was abandoned",
        _unsealed,
        at_end=True,
    ),
    _run_exception("unpromoted", "The work stayed on the run's branch", _unpromoted, at_end=True),
    _run_exception(
        "unchecked merge",
        "The work was merged with newer commits, and no check ran on the merge",
        _unchecked_merge,
        at_end=True,
    ),
    ExceptionKind(
        "lethal trifecta",
        "task",
        "Private data, untrusted input and a way to send data out were allowed together",
        _trifecta,
    ),
    _run_exception(
        "declared public",
        "The operator declared that the repository holds no private data",
        lambda run: (
            "--public-repository"
            if any("repository" not in environment.private for environment in run.environments)
            else ""
        ),
    ),
    _run_exception(
        "skipped checks", "The operator left a check out, or a check could not start in the sandbox", _skipped_checks
    ),
    ExceptionKind(
        "skipped tests", "change", "More tests were skipped with the change than before the run", _more_skips
    ),
    _change_exception(
        "weakened tests",
        "The change broke tests that had passed, and removed or skipped their assertions",
        lambda attempt: ", ".join(attempt.candidate.weakened_tests if attempt.candidate else ()),
    ),
    _change_exception(
        "changed expectations",
        "The change broke tests that had passed, and changed what they expect",
        lambda attempt: ", ".join(changed_expectations(attempt)),
    ),
    _change_exception(
        "still failing",
        "The change landed while a check failed, and that check had also failed before the run",
        lambda attempt: ", ".join(red_checks(attempt)),
    ),
    _change_exception(
        "changed checks",
        "The change edited existing tests, or the files that define the checks",
        lambda attempt: ", ".join(measures.weakened(attempt)),
    ),
    _change_exception(
        "unowned files", "The change edited files that the plan did not assign to its task", _unowned_files
    ),
    _change_exception(
        "dependencies", "The checks did not run with the dependencies that the change declares", _unchecked_dependencies
    ),
    _attempt_exception(
        "login inside", "A copy of a person's login was in the sandbox", partial(_credential_inside, by_key=False)
    ),
    _attempt_exception(
        "key inside",
        "The agent's own key was in the sandbox, and no budget limited it",
        partial(_credential_inside, by_key=True),
    ),
    _attempt_exception("MCP variables", "The operator's variables for MCP servers were in the sandbox", _mcp_variables),
    _run_exception(
        "env variables",
        "The setting `env` put the operator's variables into the sandboxes",
        lambda run: ", ".join(run.state.spec.env_variables),
    ),
    _run_exception(
        "host hooks",
        "Hooks were set to run outside the sandbox, where they could reach the keys that sign this evidence",
        lambda run: ", ".join(dict.fromkeys(hook.script for hook in run.state.spec.hooks if hook.host)),
    ),
    _run_exception(
        "untracked files", "Files that git does not track, such as .env, were shown to sandboxes", _untracked_files
    ),
    _run_exception(
        "open network", "Sandboxes could reach any host", lambda run: "any host" if measures.open_network(run) else ""
    ),
    _run_exception(
        "mounts",
        "Folders of the host were shown to sandboxes",
        lambda run: ", ".join(dict.fromkeys(mount for environment in run.environments for mount in environment.mounts)),
    ),
)
ALWAYS_SHOWN = ("unconfined", "unchecked", "unobserved", "erased")
"""The page's summary mentions these kinds even when there are no instances."""
