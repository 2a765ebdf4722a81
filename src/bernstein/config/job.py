"""Joins the request, the plan and the settings into the one specification that a run follows.

The request outranks the plan, and the plan outranks the settings. What a run may reach is decided in `config.options`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from bernstein.config.common_keys import SharedKeys
from bernstein.config.hooks import read_hooks
from bernstein.config.project_folder import SETTINGS_FILES, enclosing_folders, find_project_folder, has_settings
from bernstein.config.prompt_files import MAX_CONTEXT_FILES, files_read, plan_source, read_context, read_role_prompts
from bernstein.config.reading import document
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.reading.document import Node
from bernstein.config.run_request import RunRequest
from bernstein.config.settings import Settings, read_settings
from bernstein.config.sources import goals, tickets
from bernstein.config.sources.front_matter import pasted_keys
from bernstein.config.sources.plan import Plan, read_plan, with_origins
from bernstein.crypto.canonical import jcs, sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.plans import PLAN_HEADING, PLANNED_GOAL
from bernstein.evidence.records.spec import PLANNER_TASK_ID, SESSION_TASK_ID, Check, Choice, ContextFile, RunSpec, Task
from bernstein.git.repository import find_root
from bernstein.system.text import read_text
from bernstein.text.display import suggestion

if TYPE_CHECKING:
    from bernstein.config.sources.workflow import WorkflowRun

ORIGINAL_CONFIG_FILE = ".sdd/config.yaml"
"""The original Bernstein's second settings file, which is not read."""
DEFAULT_MAX_AGENTS = 6


@dataclass(frozen=True)
class SessionWork:
    """The one task of a session, which the person describes to the agent themselves."""

    title: str


Work: TypeAlias = "Path | str | WorkflowRun | SessionWork | None"
"""A plan file, a goal, a workflow or a session. None stands for the backlog, or else the goal in the settings."""


@dataclass(frozen=True)
class SettingsFile:
    """The settings, with the file that they were read from. An absent file counts as an empty one."""

    path: Path
    sha256: str
    """The digest of the very text that was parsed."""
    settings: Settings
    named: Path
    """The path as it was given, before any link was followed."""
    project_folder: str = ""
    """The folder of the project that the settings are for, from the repository's root."""


@dataclass(frozen=True)
class Job:
    """The work for one run: its specification, and what is needed to start it."""

    spec: RunSpec
    texts: tuple[bytes, ...]
    """The free text that the specification names by digest."""
    warnings: list[str]
    other_repository: Node | None
    """Where the plan names a second repository. A dry run accepts that, and a real run refuses it."""
    source: SettingsFile
    plan_text: str | None = None
    """The plan that was made from a goal without a model: by rules, or from the cache."""
    choices: tuple[Choice, ...] = ()
    """The agents and models of tasks that will join later, such as waiting tickets."""
    base: str | None = None
    """The commit to start from, if that is not HEAD."""
    bare: bool = False
    """Whether `bernstein` was called with no plan or goal, so that the same call resumes this run if it pauses."""
    run_id: str = ""
    """The run's name, if the caller chose it in advance in order to find the run again after a crash."""

    def read_text(self, digest: str) -> bytes:
        """Return the free text that the specification names by this digest."""
        return next(text for text in self.texts if sha256(text) == digest)

    def with_spec(self, **changes: object) -> "Job":
        """Return the job with these fields of its specification replaced."""
        return replace(self, spec=self.spec.model_copy(update=changes))


def read_job(
    work: Work, start: Path, built_in: Mapping[str, Manifest], request: RunRequest, *, preview: bool = False
) -> Job:
    """Read the settings and the work for the project that holds the folder `start`, and return the job.

    A `preview` has the tasks that are known without a model.

    Raises:
        UsageError: A file is invalid, or there is nothing to do.
    """
    diagnostics = Diagnostics()
    root = find_root(start)
    reader = _JobReader(root, read_settings_file(start, request.seed, built_in, diagnostics), request, diagnostics)
    if request.api == "served":
        return reader.for_server()
    if isinstance(work, Path):
        return reader.from_plan_file(work)
    if work is None:
        return reader.from_backlog(preview=preview)
    if isinstance(work, SessionWork):
        task = Task(id=SESSION_TASK_ID, title=work.title, description=sha256(work.title.encode()), changes="optional")
        return reader.build(Plan("session", "", SharedKeys.defaults(), (task,), (work.title,), None))
    if isinstance(work, str):
        return reader.from_goal(work, preview=preview)
    job = reader.build(work.plan(diagnostics, preview=preview))
    return job.with_spec(plan=plan_source(root, work.workflow.path, work.workflow.text))


def read_settings_file(
    start: Path, seed: Path | None, built_in: Mapping[str, Manifest], diagnostics: Diagnostics
) -> SettingsFile:
    """Read the settings from `seed` if it is given, and otherwise the bernstein.yaml nearest to the folder `start`."""
    root = find_root(start)
    folder = find_project_folder(root, start)
    present = [name for name in SETTINGS_FILES if (root / folder / name).exists()]
    if not seed and any(has_settings(root / above) for above in enclosing_folders(folder)[1:]):
        diagnostics.notes.append(f"{folder} has settings of its own, so those in the folders above it do not apply")
    if len(present) > 1 and not seed:
        raise UsageError(f"both {' and '.join(present)} exist. Remove one, or choose with --seed.")
    if (root / ORIGINAL_CONFIG_FILE).exists():
        diagnostics.notes.append(
            f"{ORIGINAL_CONFIG_FILE} is not read. Move what you need to bernstein.yaml, and delete it"
        )
    name = str(seed or (present or SETTINGS_FILES)[0])
    path = seed or root / folder / name
    text = read_text(path, name, document.MAX_BYTES, diagnostics.notes) if seed or present else ""
    settings = read_settings(document.parse(text, name), root, built_in, diagnostics, folder)
    return SettingsFile(path.resolve(), sha256(text.encode()), settings, path, folder)


@dataclass(frozen=True)
class _JobReader:
    """Turns each kind of work into a plan, and a plan into a job."""

    root: Path
    source: SettingsFile
    request: RunRequest
    diagnostics: Diagnostics

    @property
    def _settings(self) -> Settings:
        return self.source.settings

    @property
    def _landing_order(self) -> str | None:
        return self.request.land or self._settings.land

    def for_server(self) -> Job:
        """Return a job with no tasks. A task that is posted later may name any agent that the settings define."""
        choices = tuple(Choice(cli=name) for name in self._settings.own_agents)
        job = self.build(_plan("posted tasks", "", ()), choices)
        return job.with_spec(land=self._landing_order or "ready")

    def from_plan_file(self, path: Path) -> Job:
        text = read_text(path, str(path), document.MAX_BYTES, self.diagnostics.notes)
        plan = read_plan(
            document.parse(text, str(path)), self._settings.agents, self.diagnostics, self.source.project_folder
        )
        if self._landing_order != "ready" and len({task.priority for task in plan.tasks}) > 1:
            note = f"{path}: steps start in the plan's order. For `priority` to count, use --land ready"
            self.diagnostics.notes.append(note)
        return self.build(plan).with_spec(plan=plan_source(self.root, path, text))

    def from_backlog(self, *, preview: bool) -> Job:
        """Return the job for the open tickets or, if there are none, for the goal in the settings."""
        ticket, goal = self.request.ticket, self._settings.goal
        batch = tickets.select_tickets(
            self.root,
            tickets.open_files(self.root, ticket),
            (),
            self._settings.agents,
            project_folder=self.source.project_folder,
        )
        if not batch.tasks:
            if ticket and not batch.skipped:
                raise UsageError(f"the ticket {ticket} is not open. See: bernstein backlog list")
            if batch.skipped or not goal:
                nothing = "there is nothing to do. Give a goal (-g GOAL), a plan (run PLAN) or tickets (backlog add)."
                raise UsageError("\n".join([*list(batch.skipped.values())[:20], f"{nothing} See --help."]))
            return self.from_goal(goal, preview=preview)
        if preview:
            self.diagnostics.notes += batch.skipped.values()
            self.diagnostics.include(batch.diagnostics)
        # A real run starts with no tasks, because it claims its tickets itself, under the backlog's lock.
        plan = _plan("backlog", "", batch.tasks if preview else ())
        job = self.build(plan, tuple(dict.fromkeys(task.choice for task in batch.tasks)))
        return job.with_spec(backlog=True, only_ticket=ticket, land=self._landing_order or "ready")

    def from_goal(self, written: str, *, preview: bool) -> Job:
        """Return a job whose plan is made by rules, or else one whose only task is to plan the goal."""
        goal = goals.checked_goal(written)
        front_matter = pasted_keys(goal)
        if not self.request.origins:
            remedy = f"Save it as a ticket in {tickets.BACKLOG}/open/, or write a plan."
            front_matter.refuse_restrictions("the goal", remedy)
        # A cached plan has the words of an earlier goal, so approval is required of the run and not of its tasks.
        request = replace(self.request, approval=self.request.approval or front_matter.approval)
        reader = replace(self, request=request)
        if self._settings.plans_by_rules or preview:
            if not self._settings.plans_by_rules:
                self.diagnostics.notes.append("a dry run asks no model, so this plan was made by rules")
            text = with_origins(goals.plan_by_rules(goal, self._settings.team), request.origins)
            return replace(reader.build(goals.parse_generated_plan(text)), plan_text=text)
        planner = Task(
            id=PLANNER_TASK_ID,
            title="Plan the goal",
            description=sha256(goal.encode()),
            role="manager",
            complexity="high",
            changes="forbidden",
            job="plan",
        )
        job = reader.build(_plan(PLANNED_GOAL, goal, (planner,)))
        return job.with_spec(plan_only=True, gates=()) if request.plan_only else job

    def build(self, plan: Plan, later_choices: tuple[Choice, ...] = ()) -> Job:
        """Return the job for a plan. `later_choices` are the agents and models of tasks that will join later."""
        root, settings, diagnostics = self.root, self._settings, self.diagnostics
        folder = self.source.project_folder
        role_prompts = read_role_prompts(root, diagnostics, folder)
        context_files = self._read_context_files(plan)
        constraints = _constraints_text(plan, settings)
        hooks = read_hooks(root, settings.hooks, diagnostics, folder)
        hooks.warn_of_unsupported(diagnostics)
        setup_command = (settings.setup_command or "").encode()
        mcp_settings = (
            jcs({name: server.as_json_data() for name, server in settings.mcp.items()}) if settings.mcp else b""
        )
        environment = settings.environment.canonical() if settings.env or settings.services else b""
        spec = RunSpec.model_validate(
            {
                "name": plan.name,
                "tasks": plan.tasks,
                **_requestable_fields(self.request, plan, settings, later_choices),
                "role_choices": settings.role_choices,
                "prices": settings.prices,
                "constraints": sha256(constraints) if constraints else None,
                "context_files": [ContextFile(path=path, sha256=sha256(data)) for path, data in context_files.items()],
                "shared_dirs": settings.shared_dirs,
                "copy_files": settings.copy_files,
                "hide": settings.hide,
                "setup_command": sha256(setup_command) if setup_command else None,
                "mcp_servers": {name: server.summary() for name, server in settings.mcp.items()},
                "mcp_settings": sha256(mcp_settings) if mcp_settings else None,
                "environment_settings": sha256(environment) if environment else None,
                "services": [service.name for service in settings.services],
                "env_variables": settings.environment.operator_variables(),
                "notifies": bool(settings.privileged.webhooks),
                "hooks": hooks.supported,
                "hook_files": hooks.digest,
                "quota": settings.privileged.capped_quota(),
                "side_models": settings.side_models,
                "pause_on_rate_limit": settings.pause_on_rate_limit,
                "fallback": settings.fallback,
                "breaker": settings.breaker,
                "commit": settings.commit.model_copy(update={"ticket": plan.commit_ticket or settings.commit.ticket}),
                "adviser": settings.planner_choice,
                "team": settings.team,
                "role_prompts": sha256(role_prompts),
                "context": settings.context,
                "files_read": files_read(root, self.source.path, context_files, folder),
                "project_folder": folder,
                **settings.limits,
            }
        )
        if spec.fallback.chain and spec.fallback.strike_limit > spec.max_retries:
            note = "model_fallback.strike_limit is above max_retries, so no task reaches the fallback_chain"
            diagnostics.notes.append(note)
        texts = (
            *(text.encode() for text in plan.descriptions),
            *context_files.values(),
            *filter(None, (constraints, setup_command, role_prompts, mcp_settings, environment, hooks.text)),
        )
        return Job(spec, texts, diagnostics.warnings(), plan.other_repository, self.source, choices=later_choices)

    def _read_context_files(self, plan: Plan) -> dict[str, bytes]:
        named = self._settings.context_files | plan.shared.context_files
        if len(named) > MAX_CONTEXT_FILES:
            last = list(named.values())[-1]
            raise last.error(f"more context files than the limit of {MAX_CONTEXT_FILES}. Name fewer.")
        return {path: read_context(self.root, path, node, self.diagnostics) for path, node in named.items()}


def _requestable_fields(
    request: RunRequest, plan: Plan, settings: Settings, later_choices: Sequence[Choice]
) -> dict[str, object]:
    """Return the fields of the specification that a request can set. Each line shows which source wins."""
    choice = _default_choice(request, plan, settings)
    every_choice = [
        choice,
        settings.planner_choice,
        *settings.role_choices.values(),
        *settings.fallback.chain,
        *later_choices,
    ]
    every_choice += [task.choice for task in plan.tasks]
    agent_names = sorted({named.cli for named in every_choice if named.cli})
    max_agents = request.max_agents or plan.shared.max_agents or settings.max_agents or DEFAULT_MAX_AGENTS
    budgets = [budget for budget in (settings.budget, plan.shared.budget) if budget]
    return {
        "gates": _named_checks(settings, request.skipped_checks),
        "agents": settings.own_agents | {name: settings.agents[name] for name in agent_names},
        "choice": choice,
        "max_agents": max_agents,
        "max_checks": max_agents,
        "budget": request.budget_or(min(budgets, default=None)),
        "token_budget": request.token_budget_or(settings.token_budget or None),
        "land": request.land or settings.land or "plan",
        "approval": request.approval or settings.approval,
        "promote": request.merge == "direct" if request.merge else not settings.by_pull_request,
        "pull_request": request.auto_pr or request.merge == "pr",
        "api": request.api,
        "origins": request.origins,
    }


def _plan(name: str, description: str, tasks: tuple[Task, ...]) -> Plan:
    """Return a plan that comes from no file."""
    return Plan(name, description, SharedKeys.defaults(), tasks, (description,) if description else (), None)


def _default_choice(request: RunRequest, plan: Plan, settings: Settings) -> Choice:
    """Return the agent and the model for steps that name none. Choosing another agent drops a weaker source's model."""
    if request.cli not in (None, "auto", *settings.agents):
        raise UsageError(f'--cli: agent "{request.cli}" is not known. {suggestion(request.cli or "", settings.agents)}')
    cli: str | None = None
    model: str | None = None
    for choice in (settings.choice, plan.shared.choice, Choice(cli=request.cli, model=request.model)):
        if cli is not None and choice.cli not in (None, cli):
            model = None
        cli = choice.cli or cli
        model = choice.model or model
    return Choice(cli=None if cli == "auto" else cli, model=None if model == "auto" else model)


def _named_checks(settings: Settings, skipped: tuple[str, ...]) -> tuple[Check, ...]:
    """Return the checks that the settings name, less the skipped ones. Detected checks are added later."""
    names = [check.name for check in settings.check_settings.named]
    for name in skipped:
        if name not in names and not settings.check_settings.detect:
            raise UsageError(f'--skip-gate: there is no check "{name}". {suggestion(name, names)}')
        if not settings.may_skip_checks:
            raise UsageError("--skip-gate: the settings say `allow_bypass: false`. Change that, or keep the check.")
    return tuple(check for check in settings.check_settings.named if check.name not in skipped)


def _constraints_text(plan: Plan, settings: Settings) -> bytes:
    """Return the part of every prompt that holds the plan's description and all constraints."""
    constraints = dict.fromkeys(settings.constraints + plan.shared.constraints)
    sections = [f"{PLAN_HEADING}{plan.description.strip()}"] if plan.description else []
    if constraints:
        sections.append("## Constraints\n\n" + "\n".join(f"- {constraint}" for constraint in constraints))
    return "\n\n".join(sections).encode()
