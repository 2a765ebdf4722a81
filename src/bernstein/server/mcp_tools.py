"""What each MCP tool does. Each call blocks, and a docstring is what the client's model is told."""

import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from bernstein.api.command_router import Dispatch
from bernstein.api.context import Context
from bernstein.api.dashboard import latest_diff
from bernstein.api.log_verdict import explain_audit
from bernstein.api.review import Review
from bernstein.api.run_control import Steering
from bernstein.api.runner import Runner
from bernstein.api.tasks import Fields, Tasks
from bernstein.config import requests
from bernstein.engine.control.commands import Giver
from bernstein.engine.runs import Audience
from bernstein.errors import BernsteinError, EvidenceError, RequestError, UndecidedError, UsageError
from bernstein.evidence.records.text import one_line
from bernstein.git.repository import Repository, find_root
from bernstein.reports.lineage import lineage_rows
from bernstein.server import mcp_arguments as takes
from bernstein.server.dependencies import Service

MAX_DIFF_CHARACTERS = 100_000
DRAIN_S, KILL_S = 3, 30
"""How long `stop` waits before it answers that a run is still ending."""


class Bench:
    """Clients start a server in every folder, so only a command opens the service, which makes the keys and the log."""

    def __init__(self, runner: Runner, open_service: Callable[[], Service]) -> None:
        self.runner, self.board, self.tasks = runner, runner.board, Tasks(runner.board)
        self.root = self.board.store.root
        self.rehearsing, self._opening = threading.Lock(), threading.Lock()
        self._open_service = open_service
        self._service: Service | None = None

    def look(self) -> None:
        """Before a read, which must not pass off an old view or a wrong folder as an empty list."""
        if not self.board.sound().size:
            Repository.open(self.root)

    def dispatch(self) -> Dispatch:
        with self._opening:
            if self._service is None:
                self.look()
                self._service = self._open_service()
            return self._service.dispatch


def _checked(check: Callable[[], Fields]) -> Fields:
    try:
        return {"status": "ok", **check()}
    except (BernsteinError, OSError) as error:
        return {"status": "failed", "error": one_line(str(error), 2000)}


def health(bench: Bench, giver: Giver, given: takes.Nothing) -> Fields:
    """Whether the log verifies, a run could start (settings, policy, agent and sandbox), and where the run stands."""
    board, warnings = bench.board, list[str]()

    def log() -> Fields:
        board.sound()
        # The board reads only what is new, and would miss an edit to an old record.
        return {"records": Review(bench.root).proof.checkpoint.size if board.store.has_log() else 0}

    def readiness() -> Fields:
        with bench.rehearsing:
            Repository.open(bench.root)
            bench.runner.rehearse(Audience(lambda *_: None, warnings.append))
        return {"warnings": warnings}

    parts = {"readiness": _checked(readiness), "log": _checked(log)}
    state, alerts = board.current(), _alerts(bench, bench.tasks.alerts())
    run = {"run_id": state.run_id, "status": board.summary(state).status} if state else None
    fields = {"repository": str(bench.root), "components": parts, "run": run, "alerts": alerts}
    if errors := [part["error"] for part in parts.values() if "error" in part]:
        hint = "No task can run until the user mends that. `bernstein doctor` checks each part."
        return {"status": "failed", "error": " ".join(dict.fromkeys(errors)), "hint": hint, **fields}
    return {"status": "degraded" if alerts else "ok", **fields}


def _alerts(bench: Bench, others: list[Fields]) -> list[Fields]:
    problem = bench.runner.problem
    return others + [{"level": "error", "message": f"At the last start: {problem}"}] * bool(problem)


def run(bench: Bench, giver: Giver, given: takes.Work) -> Fields:
    """Have a coding agent do one task, starting from the last commit. It costs money, and returns at once.

    If its checks pass, the work reaches the checked-out branch when its run ends. Follow it with bernstein_task.
    """
    body = requests.NewTask(**given.as_posted())
    [found] = bench.dispatch().post([body], giver)
    return _named(bench.tasks.fields(*found), "title")


def create_subtask(bench: Bench, giver: Giver, given: takes.Subtask) -> Fields:
    """Add a task that starts when its parent has landed, with the parent's agent and limits. It costs money."""
    bench.look()
    bench.board.find(given.parent_task_id)
    found = bench.dispatch().subtask(requests.NewSubtask(**given.as_posted()), giver)
    return _named(bench.tasks.fields(*found), "parent_task_id", "title")


def _named(task: Fields, *more: str) -> Fields:
    return {"task_id": task["id"], **{name: task[name] for name in (*more, "status", "run_id")}}


def status(bench: Bench, giver: Giver, given: takes.Nothing) -> Fields:
    """Counts of tasks, the latest tasks, the agents at work, the cost, alerts and the run's state."""
    bench.look()
    fields = bench.tasks.status()
    return fields | {"alerts": _alerts(bench, fields["alerts"])}


def tasks(bench: Bench, giver: Giver, given: takes.Listing) -> list[Fields]:
    """List the tasks of the latest run and all that were posted, oldest first."""
    bench.look()
    return bench.tasks.listed(None, slice(given.offset, given.limit and given.offset + given.limit), given.status)[0]


def task(bench: Bench, giver: Giver, given: takes.OneTask) -> Fields:
    """One task, why it failed or waits, and its latest change as `diff`, whose digest is `patch_sha256`."""
    bench.look()
    state, found = bench.board.find(given.task_id, given.run_id)
    diff = latest_diff(bench.root, found)
    return bench.tasks.whole(state, found) | {
        "patch_sha256": diff["patch_sha256"],
        "diff": diff["text"][:MAX_DIFF_CHARACTERS] or None,
        "diff_complete": diff["whole"] and len(diff["text"]) <= MAX_DIFF_CHARACTERS,
    }


def cost(bench: Bench, giver: Giver, given: takes.Nothing) -> Fields:
    """What the tasks have cost, in all and by role. Unless `cost_complete`, some attempts' cost is not known."""
    fields = status(bench, giver, given)
    roles = [{"role": row["role"], "cost_usd": row["cost_usd"]} for row in fields["per_role"]]
    return {"total_cost_usd": fields["total_cost_usd"], "cost_complete": fields["cost_complete"], "per_role": roles}


def approve(bench: Bench, giver: Giver, given: takes.Approval) -> Fields:
    """Approve a change that is `pending_approval`, only on the user's word. Read it with bernstein_task first.

    It is merged and checked again, and lands only if that passes. A run that needs signed approvals refuses this.
    """
    bench.look()
    state, _ = bench.board.find(given.task_id, given.run_id)
    verdict = requests.Verdict(patch_sha256=given.patch_sha256, reason=given.note)
    found = bench.dispatch().judge(given.task_id, state.run_id, "approve", verdict, giver)
    return _named(bench.tasks.fields(*found)) | {"result_summary": given.note}


def stop(bench: Bench, giver: Giver, given: takes.Stop) -> Fields:
    """Stop every run in this repository: agents at work finish and land, and no other starts.

    The status is `stopped`, `stopping` (agents are still at work) or `idle` (no run was going). A later
    bernstein_run or bernstein_approve goes on with the posted tasks that were left.
    """
    folder = Path.cwd() / given.workdir
    if not folder.is_dir() or find_root(folder) != bench.root:
        raise RequestError(422, f"workdir: this server works only on {bench.root}. Leave workdir out.")
    # It needs no settings, keys or log, so it works when those are broken.
    steering = Steering(bench.root)
    told = steering.stop(None, force=given.force, by=giver.by)
    going = steering.wait(told, KILL_S if given.force else DRAIN_S)
    return {"status": "stopping" if going else "stopped" if told else "idle", "path": str(bench.root), "runs": told}


def verify(bench: Bench, giver: Giver, given: takes.OneRun) -> Fields:
    """Verify the audit log, and a run's lineage against git, under this machine's keys.

    The status is `verified`, `undecided` or `failed`. True evidence of a failed run verifies: see `run`.
    `explanation` says what is in doubt and what is not proved.
    """
    review = Review(bench.root)
    try:
        audit, found = review.audit(), review.lineage(given.run_id)
    except (EvidenceError, UndecidedError) as error:
        verdict = "failed" if isinstance(error, EvidenceError) else "undecided"
        hint = "Do not rely on this evidence. `bernstein audit verify` and `bernstein lineage verify` say more."
        return {"status": verdict, "verified": False, "error": one_line(str(error), 2000), "hint": hint}
    code, figures, lines = explain_audit(audit, own_list=False)
    verified = code == 0 and found.run.sealed
    return {
        "status": "verified" if verified else "undecided",
        "verified": verified,
        "explanation": lines,
        "records": figures.get("records"),
        "run": asdict(found.run),
        "absent_commits": found.absent_commits,
        "absent_snapshots": found.absent_snapshots,
        "rewritten": found.rewritten,
        "changed_since": list(found.changed_since),
    }


def lineage(bench: Bench, giver: Giver, given: takes.OneFile) -> Fields:
    """Each attempt that changed a file, oldest first: task, agent, model, prompt, cost, and whether it landed."""
    bench.look()
    name = (review := Review(bench.root)).inner_path(Path(given.path))
    histories = review.touching(name) if review.store.has_log() else []
    rows = [row for history in histories for row in lineage_rows(history, everything=True) if row["path"] == name]
    if not (rows or (path := bench.root / given.path).is_symlink() or path.exists()):
        raise RequestError(422, f"path: there is no file {one_line(name)}, and no run has changed one of that name.")
    return {"path": name, "changes": rows, "runs_under_revoked_keys": sorted(review.doubted)}


def load_skill(bench: Bench, giver: Giver, given: takes.Skill) -> Fields:
    """The text of a skill that ships with Bernstein or is committed here, and the names of its other files."""
    if given.reference and given.script:
        raise RequestError(422, "reference and script each name a file. Keep one.")
    file = f"references/{given.reference}" if given.reference else f"scripts/{given.script}" if given.script else None
    skill, data = Context(bench.root).skill_file(given.name, file := file or "SKILL.md")
    try:
        return {"name": given.name, "file": file, "text": data.decode("utf-8-sig"), "files": list(skill.files)}
    except UnicodeDecodeError as error:
        raise UsageError(f"{skill.source.path}/{file} is not UTF-8 text. Open it with another program.") from error


@dataclass(frozen=True)
class Tool:
    call: Callable[[Bench, Giver, Any], object]
    arguments: type[takes.Nothing]
    effect: Literal["reads", "starts agents", "stops agents"] = "reads"


TOOLS = {
    "bernstein_health": Tool(health, takes.Nothing),
    "bernstein_run": Tool(run, takes.Work, "starts agents"),
    "bernstein_status": Tool(status, takes.Nothing),
    "bernstein_tasks": Tool(tasks, takes.Listing),
    "bernstein_task": Tool(task, takes.OneTask),
    "bernstein_cost": Tool(cost, takes.Nothing),
    "bernstein_stop": Tool(stop, takes.Stop, "stops agents"),
    "bernstein_approve": Tool(approve, takes.Approval, "starts agents"),
    "bernstein_create_subtask": Tool(create_subtask, takes.Subtask, "starts agents"),
    "bernstein_verify": Tool(verify, takes.OneRun),
    "bernstein_lineage": Tool(lineage, takes.OneFile),
    "load_skill": Tool(load_skill, takes.Skill),
}
