"""Every way in which a run fell short of what Bernstein does by default, or of what a reviewer would assume."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from bernstein.evidence.blob_references import named_blobs
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import Connect, Spawn
from bernstein.evidence.records.operator_actions import Erase
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import count
from bernstein.evidence.state import Attempt
from bernstein.reports.compliance import measures
from bernstein.reports.compliance.evidence import ProvedRun
from bernstein.verify.flags import changed_expectations, more_skips
from bernstein.verify.shortfalls import is_unchecked, red_checks


@dataclass(frozen=True)
class Instance:
    run: str
    task: str | None
    title: str | None
    detail: str
    records: tuple[int, ...]


@dataclass(frozen=True)
class Kind:
    id: str
    unit: str
    meaning: str
    find: Callable[[ProvedRun], Iterable[Instance]]


def _instance(run: ProvedRun, task: str | None, detail: str, records: Iterable[Record]) -> Instance:
    title = run.state.tasks[task].spec.title if task in run.state.tasks and task else None
    return Instance(run.state.run_id, task, title, detail, tuple(sorted({record.seq for record in records})))


def _runs(name: str, meaning: str, detail: Callable[[ProvedRun], str], *, at_end: bool = False) -> Kind:
    """`detail` is empty for a run that is no exception."""

    def find(run: ProvedRun) -> Iterator[Instance]:
        if text := detail(run):
            opening = [run.records[0], *run.find("gate.decision:resume_run")]
            yield _instance(run, None, text, run.records[-1:] if at_end else opening)

    return Kind(name, "run", meaning, find)


def _changes(name: str, meaning: str, detail: Callable[[Attempt], str]) -> Kind:
    def find(run: ProvedRun) -> Iterator[Instance]:
        for task in run.landed:
            if text := detail(task.last):
                yield _instance(run, task.spec.id, text, run.find("task.landed", task.last))

    return Kind(name, "change", meaning, find)


def _attempts(name: str, meaning: str, detail: Callable[[ProvedRun, Attempt], str]) -> Kind:
    def find(run: ProvedRun) -> Iterator[Instance]:
        for one in run.attempts:
            if text := detail(run, one):
                text = f"attempt {one.route.attempt} by {one.route.agent}, {text}"
                yield _instance(run, one.route.task, text, run.find("gate.decision:spawn", one))

    return Kind(name, "attempt", meaning, find)


def _unobserved(run: ProvedRun, attempt: Attempt) -> str:
    return f"usage {attempt.usage_source}" * (measures.billable(attempt) and not measures.observed(run, attempt))


def _paid_itself(run: ProvedRun, attempt: Attempt, *, by_key: bool) -> str:
    agent = attempt.route.agent
    if not attempt.by_login or bool(run.state.spec.agents[agent].own_key) != by_key:
        return ""
    hosts = dict.fromkeys(host for terms in run.terms for host in terms.logins.get(agent, ()))
    return f"which could reach {', '.join(hosts) or 'no host of its own'}"


def _mcp_variables(run: ProvedRun, attempt: Attempt) -> str:
    servers = measures.mcp_variables(run, attempt)
    return "; ".join(f"{', '.join(variables)} for {name}" for name, variables in servers.items())


def _untracked(run: ProvedRun) -> str:
    spec = run.state.spec
    # The records say that one of these was there and untracked, and not which.
    names = dict.fromkeys([*spec.copy_files, *spec.shared_dirs, *(file.path for file in spec.context_files)])
    return f"one or more of {', '.join(names)}" * any("untracked files" in terms.private for terms in run.terms)


def _erased(run: ProvedRun) -> Iterator[Instance]:
    if not run.erased:
        return
    owners: dict[str, str | None] = dict.fromkeys(run.state.spec.blobs())
    for record, action in run.with_actions():
        owners |= dict.fromkeys(named_blobs(record.event), getattr(action, "task", None))
    owners |= {digest: name for name, task in run.state.tasks.items() for digest in task.spec.blobs()}
    for digest, task in owners.items():
        # A later run may have stored the same text again.
        if digest in run.erased and not run.kept(digest):
            erasure = run.erased[digest]
            action = erasure.event.action if erasure and isinstance(erasure.event, ev.Decided) else None
            reason = action.reason if isinstance(action, Erase) else "a bundle does not hold the reason"
            yield _instance(run, task, f"text {digest[:12]}: {reason}", filter(None, [erasure]))


def _trifecta(run: ProvedRun) -> Iterator[Instance]:
    found: dict[tuple[str | None, str], list[Record]] = {}
    for record, action in run.with_actions():
        if isinstance(action, Spawn | Connect) and (reason := measures.trifecta_exception(record)):
            found.setdefault((action.task, reason), []).append(record)
    return (_instance(run, task, reason, records) for (task, reason), records in found.items())


def _skipped(run: ProvedRun) -> str:
    start = run.state.start
    skipped = [f"{', '.join(start.skipped_gates)}: {start.skip_reason}"] if start.skipped_gates else []
    return "; ".join(skipped + [f"{name}: {reason}" for name, reason in run.state.spec.unstartable_checks.items()])


def _more_skips(run: ProvedRun) -> Iterator[Instance]:
    for task in run.landed:
        if found := more_skips(run.state, task.last):
            yield _instance(run, task.spec.id, "; ".join(found), run.find("task.landed", task.last))


def _unchecked(run: ProvedRun) -> Iterator[Instance]:
    for task in run.landed:
        if is_unchecked(run.state, task.last):
            yield _instance(run, task.spec.id, "no command passed", run.find("task.landed", task.last))


def _unpromoted(run: ProvedRun) -> str:
    if not run.landed or run.state.promotion.phase == "promoted":
        return ""
    left = f"{count(len(run.landed), 'change')} on {run.state.start.branch.removeprefix('refs/heads/')}"
    merged = sum(map(run.reached_branch, run.landed))
    return f"{left}, of which someone has merged {merged} since" if merged else left


def _unchecked_merge(run: ProvedRun) -> str:
    promotion = run.state.promotion
    merge = promotion.candidate if promotion.phase == "promoted" else None
    return f"commit {merge.built.commit[:10]}" if merge and not merge.results else ""


def _unowned(attempt: Attempt) -> str:
    return ", ".join(attempt.candidate.built.findings.unowned_files if attempt.candidate else ())


def _dependencies(attempt: Attempt) -> str:
    results = attempt.candidate.results if attempt.candidate else ()
    stale = [f"{name} was left as it was" for result in results for name in result.stale_locks]
    return ", ".join(dict.fromkeys(stale + ["the new ones were not installed" for one in results if one.needs]))


KINDS = (
    _runs(
        "unconfined",
        "Agents ran with no sandbox, and could reach the keys that sign this evidence",
        lambda run: f"sandbox {run.state.conditions.sandbox.backend}" * (not run.confined),
    ),
    Kind("unchecked", "change", "It landed with no command that checked it", _unchecked),
    _attempts("unobserved", "The gateway did not see the model and the tokens", _unobserved),
    Kind("erased", "text", "A prompt or an output was erased, and only its digest remains", _erased),
    _runs(
        "unsealed",
        "The run has not ended, or was given up",
        lambda run: ("abandoned" if run.state.abandoned else run.state.status) * (not run.state.sealed),
        at_end=True,
    ),
    _runs("unpromoted", "The work stayed on the run's branch", _unpromoted, at_end=True),
    _runs(
        "unchecked merge",
        "The work was merged with newer commits, and nothing checked that",
        _unchecked_merge,
        at_end=True,
    ),
    Kind("lethal trifecta", "task", "Private data, untrusted input and a way out were allowed to meet", _trifecta),
    _runs(
        "declared public",
        "The operator said that the repository is no private data",
        lambda run: "--public-repository" * any("repository" not in terms.private for terms in run.terms),
    ),
    _runs("skipped checks", "The operator left a check out, or it could not start in the sandbox", _skipped),
    Kind("skipped tests", "change", "More tests were skipped on it than before the run", _more_skips),
    _changes(
        "weakened tests",
        "It broke tests that had passed, and removed or skipped their assertions",
        lambda one: ", ".join(one.candidate.weakened_tests if one.candidate else ()),
    ),
    _changes(
        "changed expectations",
        "It broke tests that had passed, and changed what they expect",
        lambda one: ", ".join(changed_expectations(one)),
    ),
    _changes(
        "still failing",
        "It landed while a check failed, as it had before the run",
        lambda one: ", ".join(red_checks(one)),
    ),
    _changes(
        "changed checks",
        "It changed existing tests, or what checks the work",
        lambda one: ", ".join(measures.weakened(one)),
    ),
    _changes("unowned files", "It changed files that the plan did not give it", _unowned),
    _changes("dependencies", "Its dependencies were not checked as declared", _dependencies),
    _attempts("login inside", "A copy of a person's login was in the sandbox", partial(_paid_itself, by_key=False)),
    _attempts(
        "key inside",
        "The agent's own key was in the sandbox, and no budget limited it",
        partial(_paid_itself, by_key=True),
    ),
    _attempts("MCP variables", "The operator's variables for MCP servers were in the sandbox", _mcp_variables),
    _runs(
        "host hooks",
        "Hooks were set to run outside the sandbox, in reach of the keys that sign this evidence",
        lambda run: ", ".join(dict.fromkeys(hook.script for hook in run.state.spec.hooks if hook.host)),
    ),
    _runs("untracked files", "Files that git does not track, such as .env, were shown to sandboxes", _untracked),
    _runs("open network", "Sandboxes could reach any host", lambda run: "any host" * measures.open_network(run)),
    _runs(
        "mounts",
        "Folders of the host were shown to sandboxes",
        lambda run: ", ".join(dict.fromkeys(mount for terms in run.terms for mount in terms.mounts)),
    ),
)
ALWAYS_SHOWN = ("unconfined", "unchecked", "unobserved", "erased")
