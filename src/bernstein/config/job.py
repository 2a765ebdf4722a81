"""Joins the command line, the plan and the settings into the one specification that a run follows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bernstein.config import document, goals, tickets
from bernstein.config.common_keys import Shared
from bernstein.config.context import MAX_CONTEXT_FILES, files_read, plan_source, read_context, read_role_prompts
from bernstein.config.document import Node
from bernstein.config.fields import Remarks
from bernstein.config.front_matter import pasted_keys
from bernstein.config.hooks import read_hooks
from bernstein.config.plan import Plan, read_plan, with_origins
from bernstein.config.settings import Settings, read_settings
from bernstein.config.workflow import WorkflowRun
from bernstein.crypto.canonical import jcs, sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.plans import PLAN_HEADING, PLANNED_GOAL
from bernstein.evidence.records.spec import PLANNING, Check, Choice, ContextFile, Origin, RunSpec, Task
from bernstein.evidence.records.text import suggestion
from bernstein.system.text import read_text

SETTINGS_FILES = ("bernstein.yaml", "bernstein.yml")
ORIGINALS_CONFIG = ".sdd/config.yaml"


@dataclass(frozen=True)
class Overrides:
    """What the command line says about the work. It outranks both files."""

    seed: Path | None = None
    cli: str | None = None
    model: str | None = None
    max_agents: int | None = None
    budget: int | None = None
    skip_gates: tuple[str, ...] = ()
    approval: bool = False
    merge: str | None = None
    """direct or pr."""
    auto_pr: bool = False
    land: str | None = None
    plan_only: bool = False
    origins: tuple[Origin, ...] = ()
    api: str = ""
    ticket: str = ""


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    sha256: str
    """Of the very text that was parsed."""
    settings: Settings
    named: Path
    """Before any link was followed."""


@dataclass(frozen=True)
class Job:
    spec: RunSpec
    texts: tuple[bytes, ...]
    """The free text that the specification names by digest."""
    warnings: list[str]
    other_repository: Node | None
    source: SettingsFile
    plan_text: str | None = None
    """The plan that rules made of a goal."""
    choices: tuple[Choice, ...] = ()
    """Those of the tickets that wait."""
    base: str | None = None
    """The commit to start from, if it is not HEAD."""
    bare: bool = False
    """It was named by no argument, so the same command goes on with it if it is left unfinished."""
    run_id: str = ""
    """Chosen beforehand, by whoever must find the run again after a crash."""


def read_job(
    work: Path | str | WorkflowRun | None,
    root: Path,
    built_in: Mapping[str, Manifest],
    overrides: Overrides,
    *,
    preview: bool = False,
) -> Job:
    """`work` is a plan file, a goal, a workflow, or None for the backlog, and failing that the settings' goal.

    A `preview` has the tasks that can be known with no model and no run.
    """
    remarks = Remarks()
    source = read_settings_file(root, overrides.seed, built_in, remarks)
    agents, strategy = source.settings.agents, source.settings.strategy
    if overrides.api == "served":
        # A posted task may name any agent that the settings define.
        own = tuple(Choice(cli=name) for name in source.settings.own_agents)
        job = _job(_plan("posted tasks", "", ()), root, source, overrides, remarks, own)
        land = overrides.land or strategy.land or "ready"
        return replace(job, spec=job.spec.model_copy(update={"land": land}), choices=own)
    if isinstance(work, WorkflowRun):
        job = _job(work.plan(remarks, preview=preview), root, source, overrides, remarks)
        manifest = plan_source(root, work.workflow.path, work.workflow.text)
        return replace(job, spec=job.spec.model_copy(update={"plan": manifest}))
    if isinstance(work, Path):
        text = read_text(work, str(work), document.MAX_BYTES, remarks.notes)
        plan = read_plan(document.parse(text, str(work)), agents, remarks)
        if (overrides.land or strategy.land) != "ready" and len({task.priority for task in plan.tasks}) > 1:
            remarks.notes.append(f"{work}: steps start in the plan's order. For `priority` to count, use --land ready")
        job = _job(plan, root, source, overrides, remarks)
        return replace(job, spec=job.spec.model_copy(update={"plan": plan_source(root, work, text)}))
    if work is None:
        batch = tickets.choose(root, tickets.open_files(root, overrides.ticket), (), agents)
        if batch.tasks:
            if preview:
                remarks.notes += batch.skipped.values()
                remarks.include(batch.remarks)
            # A run takes its tickets in itself, under the backlog's lock.
            choices = tuple(dict.fromkeys(task.choice for task in batch.tasks))
            job = _job(_plan("backlog", "", batch.tasks * preview), root, source, overrides, remarks, choices)
            changes = {
                "backlog": True,
                "only_ticket": overrides.ticket,
                "land": overrides.land or strategy.land or "ready",
            }
            return replace(job, spec=job.spec.model_copy(update=changes), choices=choices)
        if overrides.ticket and not batch.skipped:
            raise UsageError(f"the ticket {overrides.ticket} is not open. See: bernstein backlog list")
        if batch.skipped or not strategy.goal:
            nothing = "there is nothing to do. Give a goal (-g GOAL), a plan (run PLAN) or tickets (backlog add)."
            raise UsageError("\n".join([*list(batch.skipped.values())[:20], f"{nothing} See --help."]))
    goal = goals.checked_goal(strategy.goal or "" if work is None else work)
    pasted = pasted_keys(goal)
    if not overrides.origins:
        pasted.refuse_restrictions("the goal", f"Save it as a ticket in {tickets.BACKLOG}/open/, or write a plan.")
    # A cached plan holds the words of an earlier goal, so the run itself must ask.
    overrides = replace(overrides, approval=overrides.approval or pasted.approval)
    if strategy.by_rules or preview:
        remarks.notes += ["a dry run asks no model, so this plan was made by rules"] * (not strategy.by_rules)
        text = with_origins(goals.plan_by_rules(goal, strategy.team), overrides.origins)
        return replace(_job(goals.parsed(text), root, source, overrides, remarks), plan_text=text)
    planner = Task(
        id=PLANNING,
        title="Plan the goal",
        description=sha256(goal.encode()),
        role="manager",
        complexity="high",
        changes="forbidden",
        job="plan",
    )
    job = _job(_plan(PLANNED_GOAL, goal, (planner,)), root, source, overrides, remarks)
    return (
        replace(job, spec=job.spec.model_copy(update={"plan_only": True, "gates": ()})) if overrides.plan_only else job
    )


def _plan(name: str, description: str, tasks: tuple[Task, ...]) -> Plan:
    return Plan(name, description, Shared(), tasks, (description,) * bool(description), None)


def _job(
    plan: Plan, root: Path, source: SettingsFile, overrides: Overrides, remarks: Remarks, waiting: Sequence[Choice] = ()
) -> Job:
    settings, strategy, prompts = source.settings, source.settings.strategy, read_role_prompts(root, remarks)
    wanted = settings.shared.context_files | plan.shared.context_files
    if len(wanted) > MAX_CONTEXT_FILES:
        raise list(wanted.values())[-1].error(f"more context files than the limit of {MAX_CONTEXT_FILES}. Name fewer.")
    context = {path: read_context(root, path, node, remarks) for path, node in wanted.items()}
    brief = _brief(plan, settings)
    hooks = read_hooks(root, settings.hooks, remarks)
    hooks.admit(remarks)
    command = (settings.setup_command or "").encode()
    mcp = jcs({name: server.plain() for name, server in settings.mcp.items()}) if settings.mcp else b""
    budgets = [budget for budget in (settings.shared.budget, plan.shared.budget) if budget]
    choice = _choice(settings, plan, overrides)
    choices = [choice, strategy.adviser, *settings.role_choices.values(), *strategy.fallback.chain, *waiting]
    named = {one.cli for one in (*choices, *(task.choice for task in plan.tasks)) if one.cli}
    agents = overrides.max_agents or plan.shared.max_agents or settings.shared.max_agents or 6
    spec = RunSpec.model_validate(
        {
            "name": plan.name,
            "tasks": plan.tasks,
            "gates": _gates(settings, overrides.skip_gates),
            "agents": settings.own_agents | {name: settings.agents[name] for name in sorted(named)},
            "choice": choice,
            "role_choices": settings.role_choices,
            "max_agents": agents,
            "max_checks": agents,
            "budget": min(budgets, default=None) if overrides.budget is None else overrides.budget or None,
            "prices": settings.prices,
            "constraints": sha256(brief) if brief else None,
            "context_files": [ContextFile(path=path, sha256=sha256(data)) for path, data in context.items()],
            "shared_dirs": settings.shared_dirs,
            "copy_files": settings.copy_files,
            "setup_command": sha256(command) if command else None,
            "mcp_servers": {name: server.for_the_record() for name, server in settings.mcp.items()},
            "mcp_settings": sha256(mcp) if mcp else None,
            "notifies": bool(settings.wishes.webhooks),
            "hooks": hooks.firing,
            "hook_files": hooks.digest,
            "quota": settings.wishes.capped_quota(),
            "side_models": settings.side_models,
            "pause_on_rate_limit": settings.pause_on_rate_limit,
            "fallback": strategy.fallback,
            "breaker": strategy.breaker,
            "land": overrides.land or strategy.land or "plan",
            "approval": overrides.approval or strategy.approval,
            "promote": overrides.merge == "direct" or not (overrides.merge or strategy.by_pull_request),
            "pull_request": overrides.auto_pr or overrides.merge == "pr",
            "adviser": strategy.adviser,
            "team": strategy.team,
            "api": overrides.api,
            "origins": overrides.origins,
            "role_prompts": sha256(prompts),
            "context": settings.context,
            "files_read": files_read(root, source.path, context),
            **settings.limits,
        }
    )
    if spec.fallback.chain and spec.fallback.strike_limit > spec.max_retries:
        remarks.notes.append("model_fallback.strike_limit is above max_retries, so no task reaches the fallback_chain")
    texts = (
        *(text.encode() for text in plan.descriptions),
        *context.values(),
        *filter(None, (brief, command, prompts, mcp, hooks.text)),
    )
    return Job(spec, texts, remarks.warnings(), plan.other_repository, source)


def read_settings_file(
    root: Path, seed: Path | None, built_in: Mapping[str, Manifest], remarks: Remarks
) -> SettingsFile:
    present = [name for name in SETTINGS_FILES if (root / name).exists()]
    if len(present) > 1 and not seed:
        raise UsageError(f"both {' and '.join(present)} exist. Remove one, or choose with --seed.")
    if (root / ORIGINALS_CONFIG).exists():
        remarks.notes.append(f"{ORIGINALS_CONFIG} is not read. Move what you need to bernstein.yaml, and delete it")
    name = str(seed or (present or SETTINGS_FILES)[0])
    path = seed or root / name
    text = read_text(path, name, document.MAX_BYTES, remarks.notes) if seed or present else ""
    settings = read_settings(document.parse(text, name), root, built_in, remarks)
    return SettingsFile(path.resolve(), sha256(text.encode()), settings, path)


def _choice(settings: Settings, plan: Plan, overrides: Overrides) -> Choice:
    if overrides.cli not in (None, "auto", *settings.agents):
        raise UsageError(
            f'--cli: agent "{overrides.cli}" is not known. {suggestion(overrides.cli or "", settings.agents)}'
        )
    cli, model = None, None
    for choice in (settings.shared.choice, plan.shared.choice, Choice(cli=overrides.cli, model=overrides.model)):
        another_agent: bool = cli is not None and choice.cli not in (None, cli)
        cli, model = choice.cli or cli, choice.model or (None if another_agent else model)
    return Choice(cli=None if cli == "auto" else cli, model=None if model == "auto" else model)


def _gates(settings: Settings, skipped: tuple[str, ...]) -> tuple[Check, ...]:
    """The named ones. Those that are detected join them once the repository is read."""
    names = [gate.name for gate in settings.gates.named]
    for name in skipped:
        if name not in names and not settings.gates.detect:
            raise UsageError(f'--skip-gate: there is no gate "{name}". {suggestion(name, names)}')
        if not settings.may_skip_gates:
            raise UsageError("--skip-gate: the settings say `allow_bypass: false`. Change that, or keep the gate.")
    return tuple(gate for gate in settings.gates.named if gate.name not in skipped)


def _brief(plan: Plan, settings: Settings) -> bytes:
    constraints = dict.fromkeys(settings.shared.constraints + plan.shared.constraints)
    sections = [f"{PLAN_HEADING}{plan.description.strip()}"] if plan.description else []
    if constraints:
        sections.append("## Constraints\n\n" + "\n".join(f"- {constraint}" for constraint in constraints))
    return "\n\n".join(sections).encode()
