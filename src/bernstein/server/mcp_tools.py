"""The MCP tools. Every call blocks, and each tool's docstring is the description that the client's model reads."""

import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from bernstein.api.evidence.lineage import file_history
from bernstein.api.evidence.log_verdict import explain_audit
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.evidence.result import VERIFIED
from bernstein.api.formatting import one_line
from bernstein.api.project import RunCallbacks
from bernstein.api.runs.control import RunControl
from bernstein.api.serving.command_router import CommandRouter, Principal, requests
from bernstein.api.serving.dashboard import latest_diff
from bernstein.api.serving.engine_starter import EngineStarter
from bernstein.api.serving.tasks import Fields, TaskQueries
from bernstein.api.setup.context import ProjectContext, skill_file_name
from bernstein.errors import BernsteinError, EvidenceError, RequestError, UndecidedError, UsageError
from bernstein.server import mcp_arguments
from bernstein.server.dependencies import Service

MAX_DIFF_CHARACTERS = 100_000
# How long `stop` waits, without and with `force`, before it answers that a run is still ending.
DRAIN_S = 3
KILL_S = 30


class ToolContext:
    """What the tools share.

    MCP clients start a server in every folder that they open, so reading must leave nothing behind. The service, which
    makes the keys and the log, is opened only for the first command.
    """

    def __init__(self, engine_starter: EngineStarter, open_service: Callable[[], Service]) -> None:
        self.engine_starter = engine_starter
        self.projection = engine_starter.projection
        self.tasks = TaskQueries(engine_starter.projection)
        self.root = self.projection.store.root
        self.dry_run_lock = threading.Lock()
        self._open_lock = threading.Lock()
        self._open_service = open_service
        self._service: Service | None = None

    def refresh(self) -> None:
        """Refresh the view before a read, and raise an error if the log or the folder is wrong."""
        self.projection.require_log_or_repository()

    def command_router(self) -> CommandRouter:
        """Return the command router, opening the service if this is the first command."""
        with self._open_lock:
            if self._service is None:
                self.refresh()
                self._service = self._open_service()
            return self._service.commands


def _run_health_check(check: Callable[[], Fields]) -> Fields:
    """Run one health check, and return its fields with its status."""
    try:
        return {"status": "ok", **check()}
    except (BernsteinError, OSError) as error:
        return {"status": "failed", "error": one_line(str(error), 2000)}


def health(context: ToolContext, principal: Principal, arguments: mcp_arguments.Nothing) -> Fields:
    """Check that the log verifies and that a run could start (settings, policy, agent, sandbox), and show the run."""
    projection = context.projection
    warnings: list[str] = []

    def log() -> Fields:
        projection.verified_view()
        # The projection reads only what is new, and would miss an edit to an old record.
        return {
            "records": EvidenceReader(context.root).verified_head.checkpoint.size if projection.store.has_log() else 0
        }

    def readiness() -> Fields:
        with context.dry_run_lock:
            projection.require_repository()
            context.engine_starter.check_start(RunCallbacks(lambda *_: None, warnings.append))
        return {"warnings": warnings}

    parts = {"readiness": _run_health_check(readiness), "log": _run_health_check(log)}
    state = projection.current_run()
    alerts = _with_start_alert(context, context.tasks.alerts())
    run = {"run_id": state.run_id, "status": projection.summary(state).status} if state else None
    fields = {"repository": str(context.root), "components": parts, "run": run, "alerts": alerts}
    if errors := [part["error"] for part in parts.values() if "error" in part]:
        hint = "No task can run until the user fixes that. `bernstein doctor` checks each part."
        return {"status": "failed", "error": " ".join(dict.fromkeys(errors)), "hint": hint, **fields}
    return {"status": "degraded" if alerts else "ok", **fields}


def _with_start_alert(context: ToolContext, alerts: list[Fields]) -> list[Fields]:
    """Return the alerts, with one more if the last engine failed to start."""
    if problem := context.engine_starter.problem:
        return [*alerts, {"level": "error", "message": f"At the last start: {problem}"}]
    return alerts


def run(context: ToolContext, principal: Principal, arguments: mcp_arguments.Work) -> Fields:
    """Have a coding agent do one task, starting from the last commit. It costs money, and returns at once.

    If its checks pass, the work reaches the checked-out branch when its run ends. Follow it with bernstein_task.
    """
    body = requests.NewTask(**arguments.as_posted())
    [found] = context.command_router().post_tasks([body], principal)
    return _task_reference(context.tasks.fields(*found), "title")


def create_subtask(context: ToolContext, principal: Principal, arguments: mcp_arguments.Subtask) -> Fields:
    """Add a task that starts when its parent has landed, with the parent's agent and limits. It costs money."""
    context.refresh()
    context.projection.require_task(arguments.parent_task_id)
    found = context.command_router().add_subtask(requests.NewSubtask(**arguments.as_posted()), principal)
    return _task_reference(context.tasks.fields(*found), "parent_task_id", "title")


def _task_reference(task: Fields, *more: str) -> Fields:
    """Return a task's id, status and run, and its fields that `more` names."""
    return {"task_id": task["id"], **{name: task[name] for name in (*more, "status", "run_id")}}


def status(context: ToolContext, principal: Principal, arguments: mcp_arguments.Nothing) -> Fields:
    """Show the counts of tasks, the latest tasks, the running agents, the cost, alerts and the run's state."""
    context.refresh()
    fields = context.tasks.status()
    return fields | {"alerts": _with_start_alert(context, fields["alerts"])}


def tasks(context: ToolContext, principal: Principal, arguments: mcp_arguments.Listing) -> list[Fields]:
    """List the tasks of the latest run and all that were posted, oldest first."""
    context.refresh()
    return context.tasks.list_tasks(
        None, slice(arguments.offset, arguments.limit and arguments.offset + arguments.limit), arguments.status
    )[0]


def task(context: ToolContext, principal: Principal, arguments: mcp_arguments.OneTask) -> Fields:
    """Show one task, why it failed or waits, and its latest change as `diff`, whose digest is `patch_sha256`."""
    context.refresh()
    state, found = context.projection.require_task(arguments.task_id, arguments.run_id)
    diff = latest_diff(context.root, found)
    return context.tasks.detailed_fields(state, found) | {
        "patch_sha256": diff["patch_sha256"],
        "diff": diff["text"][:MAX_DIFF_CHARACTERS] or None,
        "diff_complete": diff["whole"] and len(diff["text"]) <= MAX_DIFF_CHARACTERS,
    }


def cost(context: ToolContext, principal: Principal, arguments: mcp_arguments.Nothing) -> Fields:
    """Show what the tasks have cost, in all and by role. Unless `cost_complete`, some attempts' cost is not known."""
    fields = status(context, principal, arguments)
    roles = [{"role": row["role"], "cost_usd": row["cost_usd"]} for row in fields["per_role"]]
    return {"total_cost_usd": fields["total_cost_usd"], "cost_complete": fields["cost_complete"], "per_role": roles}


def approve(context: ToolContext, principal: Principal, arguments: mcp_arguments.Approval) -> Fields:
    """Approve a change that is `pending_approval`, only on the user's word. Read it with bernstein_task first.

    It is merged and checked again, and lands only if that passes. A run that needs signed approvals refuses this.
    """
    context.refresh()
    state, _ = context.projection.require_task(arguments.task_id, arguments.run_id)
    verdict = requests.Verdict(patch_sha256=arguments.patch_sha256, reason=arguments.note)
    found = context.command_router().review_change(arguments.task_id, state.run_id, "approve", verdict, principal)
    return _task_reference(context.tasks.fields(*found)) | {"result_summary": arguments.note}


def stop(context: ToolContext, principal: Principal, arguments: mcp_arguments.Stop) -> Fields:
    """Stop every run in this repository: agents at work finish and land, and no other starts.

    The status is `stopped`, `stopping` (agents are still at work) or `idle` (no run was going). A later
    bernstein_run or bernstein_approve goes on with the posted tasks that were left.
    """
    if not context.projection.covers(Path.cwd() / arguments.workdir):
        raise RequestError(422, f"workdir: this server works only on {context.root}. Leave workdir out.")
    # Stopping needs no settings, keys or log, so it works when those are broken.
    control = RunControl(context.root)
    was_going = control.stop(None, force=arguments.force, by=principal.by)
    still_going = control.wait(was_going, KILL_S if arguments.force else DRAIN_S)
    outcome = "stopped" if was_going else "idle"
    return {"status": "stopping" if still_going else outcome, "path": str(context.root), "runs": was_going}


def verify(context: ToolContext, principal: Principal, arguments: mcp_arguments.OneRun) -> Fields:
    """Verify the audit log, and a run's lineage against git, under this machine's keys.

    The status is `verified`, `undecided` or `failed`. True evidence of a failed run verifies: see `run`.
    `explanation` says what is in doubt and what is not proved.
    """
    reader = EvidenceReader(context.root)
    try:
        audit = reader.verify_log()
        run_lineage = reader.verify_lineage(arguments.run_id)
    except (EvidenceError, UndecidedError) as error:
        verdict = "failed" if isinstance(error, EvidenceError) else "undecided"
        hint = "Do not rely on this evidence. `bernstein audit verify` and `bernstein lineage verify` say more."
        return {"status": verdict, "verified": False, "error": one_line(str(error), 2000), "hint": hint}
    exit_code, figures, lines = explain_audit(audit, own_signers=False)
    verified = exit_code == VERIFIED and run_lineage.run.sealed
    return {
        "status": "verified" if verified else "undecided",
        "verified": verified,
        "explanation": lines,
        "records": figures.get("records"),
        "run": asdict(run_lineage.run),
        "absent_commits": run_lineage.absent_commits,
        "absent_snapshots": run_lineage.absent_snapshots,
        "rewritten": run_lineage.rewritten,
        "changed_since": list(run_lineage.changed_since),
    }


def lineage(context: ToolContext, principal: Principal, arguments: mcp_arguments.OneFile) -> Fields:
    """List each attempt that changed a file, oldest first: task, agent, model, prompt, cost, and whether it landed."""
    context.refresh()
    reader = EvidenceReader(context.root)
    name = reader.repository_path(Path(arguments.path))
    rows = file_history(reader, name) if reader.store.has_log() else []
    path = context.root / arguments.path
    if not (rows or path.is_symlink() or path.exists()):
        raise RequestError(422, f"path: there is no file {one_line(name)}, and no run has changed one of that name.")
    return {"path": name, "changes": rows, "runs_under_revoked_keys": sorted(reader.runs_under_revoked_keys)}


def load_skill(context: ToolContext, principal: Principal, arguments: mcp_arguments.Skill) -> Fields:
    """Read a skill that ships with Bernstein or is committed here, and get the names of its other files."""
    if arguments.reference and arguments.script:
        raise RequestError(422, "reference and script each name a file. Keep one.")
    file = skill_file_name(arguments.reference, arguments.script)
    skill, data = ProjectContext(context.root).skill_file(arguments.name, file)
    try:
        return {"name": arguments.name, "file": file, "text": data.decode("utf-8-sig"), "files": list(skill.files)}
    except UnicodeDecodeError as error:
        raise UsageError(f"{skill.source.path}/{file} is not UTF-8 text. Open it with another program.") from error


@dataclass(frozen=True)
class Tool:
    """One tool: its function, the model of its arguments, and its effect, which decides who may call it."""

    call: Callable[[ToolContext, Principal, Any], object]
    arguments: type[mcp_arguments.Nothing]
    effect: Literal["reads", "starts agents", "stops agents"] = "reads"


TOOLS = {
    "bernstein_health": Tool(health, mcp_arguments.Nothing),
    "bernstein_run": Tool(run, mcp_arguments.Work, "starts agents"),
    "bernstein_status": Tool(status, mcp_arguments.Nothing),
    "bernstein_tasks": Tool(tasks, mcp_arguments.Listing),
    "bernstein_task": Tool(task, mcp_arguments.OneTask),
    "bernstein_cost": Tool(cost, mcp_arguments.Nothing),
    "bernstein_stop": Tool(stop, mcp_arguments.Stop, "stops agents"),
    "bernstein_approve": Tool(approve, mcp_arguments.Approval, "starts agents"),
    "bernstein_create_subtask": Tool(create_subtask, mcp_arguments.Subtask, "starts agents"),
    "bernstein_verify": Tool(verify, mcp_arguments.OneRun),
    "bernstein_lineage": Tool(lineage, mcp_arguments.OneFile),
    "load_skill": Tool(load_skill, mcp_arguments.Skill),
}
