"""What a run is asked to do. It is read once, stored by digest, and never read from the repository again."""

from typing import Literal

from bernstein.crypto.canonical import jcs, sha256
from bernstein.evidence.records.base import Digest, Frozen
from bernstein.evidence.records.changes import InForce
from bernstein.evidence.records.hooks import Hook
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.mcp import McpServer
from bernstein.evidence.records.money import Price
from bernstein.evidence.records.pulls import Fix
from bernstein.evidence.records.sources import ContextOptions, FileRead, PlanSource

CheckKind = Literal["command", "tests", "path_exists", "glob_exists", "file_contains", "review", "until"]
Origin = Literal["ticket", "ci_log", "chat", "web"]
"""Where text comes from that the operator did not write."""
PLANNING = "@planning"
"""The planner's task. No id that a person gives can hold an @."""
SHELL = "@shell"
"""Stands where an agent's name would, for a workflow's command."""
MAX_TELLERS = 8


class Check(Frozen):
    """A completion signal or a repository-wide gate. `target` is its command, path, glob or question."""

    name: str
    kind: CheckKind
    target: str
    text: str = ""

    @property
    def runs(self) -> bool:
        return self.kind in ("command", "tests", "until")


class Choice(Frozen):
    """A preference for who does the work. What is None is left to the next, more general, choice."""

    cli: str | None = None
    model: str | None = None


class ContextFile(Frozen):
    path: str
    sha256: Digest


class Subject(Frozen):
    """The check that a review answers."""

    task: str
    attempt: int
    check: str


class Ticket(Frozen):
    file: str
    sha256: Digest


class WorkflowNode(Frozen):
    """What a workflow says of a task, beyond what a plan can."""

    command: bool = False
    """The task's description is a shell command, which runs in place of an agent."""
    timeout_s: int = 1800
    fresh_context: bool = False
    max_iterations: int | None = None
    """Set for a loop, whose `until` is the task's signal."""


class Task(Frozen):
    id: str
    title: str
    description: Digest
    stage: str = ""
    role: str = "backend"
    priority: int = 2
    scope: str = "medium"
    complexity: str = "medium"
    depends_on: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    """Tasks that own some of the same files. This one waits for them, and runs even if they fail."""
    files: tuple[str, ...] = ()
    signals: tuple[Check, ...] = ()
    choice: Choice = Choice.model_construct()
    changes: Literal["required", "optional", "forbidden"] = "required"
    job: Literal["work", "plan", "review"] = "work"
    """A planner and a reviewer leave an answer, and no files."""
    subject: Subject | None = None
    vouched: bool = True
    """A person wrote or confirmed it, and so chose the files that it owns."""
    needs_approval: bool = False
    context_files: tuple[ContextFile, ...] = ()
    ticket: Ticket | None = None
    origins: tuple[Origin, ...] = ()
    node: WorkflowNode | None = None

    @property
    def is_command(self) -> bool:
        return self.node is not None and self.node.command

    @property
    def told_by(self) -> tuple[str, ...]:
        """The nodes of a workflow whose last words are in this one's prompt."""
        listens = self.node and not (self.node.command or self.node.fresh_context)
        return self.depends_on[-MAX_TELLERS:] if listens else ()

    def blobs(self) -> list[str]:
        return [self.description, *(file.sha256 for file in self.context_files)]


class Quota(Frozen):
    """What each sandbox may use. The defaults are far above what agents and test suites need."""

    processes: int = 4096
    memory_mb: int = 8192
    file_mb: int = 4096
    cpus: int = 4
    """It binds containers only."""


class Fallback(Frozen):
    """Who takes a task over after failures."""

    chain: tuple[Choice, ...] = ()
    strike_limit: int = 1
    on_timeout: bool = True
    on_rate_limit: bool = True


class RunSpec(Frozen):
    name: str
    tasks: tuple[Task, ...]
    """In landing order: every task comes after all that it waits for."""
    gates: tuple[Check, ...] = ()
    unstartable_checks: dict[str, str] = {}  # noqa: RUF012
    """Checks that were detected and cannot start in the sandbox, each with the reason. They are not in `gates`."""
    agents: dict[str, Manifest] = {}  # noqa: RUF012
    agent_settings: Digest | None = None
    """The agents' `env` and `home_files`, apart from the rest, since they can hold a secret and this is for good."""
    mcp_servers: dict[str, McpServer] = {}  # noqa: RUF012
    mcp_settings: Digest | None = None
    notifies: bool = False
    """The settings have webhooks. Their URLs are secrets, and are not recorded."""
    hooks: tuple[Hook, ...] = ()
    hook_files: Digest | None = None
    """A JSON object of the text of each of the hooks' files, by path."""
    choice: Choice = Choice.model_construct()
    role_choices: dict[str, Choice] = {}  # noqa: RUF012
    max_agents: int = 6
    max_checks: int = 1
    """How many tasks' checks may run at once."""
    max_retries: int = 2
    task_timeout_s: int = 1800
    check_timeout_s: int = 600
    budget: int | None = None
    task_budget: int | None = None
    prices: dict[str, Price] = {}  # noqa: RUF012
    constraints: Digest | None = None
    context_files: tuple[ContextFile, ...] = ()
    shared_dirs: tuple[str, ...] = ()
    copy_files: tuple[str, ...] = ()
    setup_command: Digest | None = None
    """It is text, since it may hold an index's password."""
    setup_timeout_s: int = 900
    quota: Quota = Quota.model_construct()
    side_models: tuple[str, ...] = ()
    pause_on_rate_limit: bool = True
    fallback: Fallback = Fallback.model_construct()
    breaker: int | None = None
    """How many tasks may fail in a row. None turns the circuit breaker off."""
    land: Literal["plan", "ready"] = "plan"
    approval: bool = False
    """Every change waits for a person."""
    promote: bool = True
    """Otherwise the work stays on the run's branch, and the user's is left alone."""
    pull_request: bool = False
    """It is offered as one once it is sealed."""
    fixes: Fix | None = None
    backlog: bool = False
    """Tickets join the run as they come."""
    only_ticket: str = ""
    """Only the one whose file has this name, less its suffix."""
    api: Literal["", "port", "served"] = ""
    """Whether it takes commands: it was given a port, or was begun for posted tasks."""
    tuning: tuple[InForce, ...] = ()
    """What `evolve` had in force when the run began."""
    adviser: Choice = Choice.model_construct()
    """Who plans and reviews."""
    plan_only: bool = False
    team: tuple[str, ...] = ()
    role_prompts: Digest | None = None
    context: ContextOptions = ContextOptions.model_construct()
    plan: PlanSource | None = None
    files_read: tuple[FileRead, ...] = ()
    origins: tuple[Origin, ...] = ()
    """Of the goal or the plan as a whole, and so of every task that comes of it."""
    read_only: bool = False

    @property
    def open_ended(self) -> bool:
        """Work may join it that is not known at its start."""
        return self.backlog or bool(self.api) or any(task.job == "plan" and not self.plan_only for task in self.tasks)

    @property
    def real_agents(self) -> dict[str, Manifest]:
        return {name: manifest for name, manifest in self.agents.items() if name != SHELL}

    def timeout_of(self, task: Task) -> int:
        return task.node.timeout_s if task.node else self.task_timeout_s

    def admitted(self, task: Task) -> Task:
        return task.model_copy(update={"changes": "forbidden"}) if self.read_only else task

    def graph_sha256(self) -> str:
        return sha256(jcs([task.plain() for task in self.tasks]))

    def agent_checks(self) -> dict[str, Check]:
        commands = {name: manifest.check for name, manifest in self.agents.items() if manifest.check}
        return {name: Check(name=f"signal-of-{name}", kind="command", target=text) for name, text in commands.items()}

    def for_the_record(self) -> tuple["RunSpec", bytes]:
        """With the agents' settings moved into a text of their own, and that text."""
        text = jcs({name: manifest.model_dump(include={"env", "home_files"}) for name, manifest in self.agents.items()})
        bare = {
            name: manifest.model_copy(update={"env": {}, "home_files": {}}) for name, manifest in self.agents.items()
        }
        return self.model_copy(update={"agents": bare, "agent_settings": sha256(text)}), text

    def is_sound(self) -> bool:
        """Whether every task has an id of its own and comes after all that it waits for."""
        seen: set[str] = set()
        for task in self.tasks:
            if task.id in seen or not seen.issuperset(task.depends_on + task.after):
                return False
            seen.add(task.id)
        return True

    def blobs(self) -> list[str]:
        texts = [digest for task in self.tasks for digest in task.blobs()] + [
            file.sha256 for file in self.context_files
        ]
        texts += filter(None, [self.mcp_settings, self.hook_files])
        return [*texts, *filter(None, (self.constraints, self.agent_settings, self.setup_command, self.role_prompts))]
