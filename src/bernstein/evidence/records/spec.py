"""A run's specification: what the run is asked to do.

It is resolved once, is stored as a blob, and is never read from the repository again.
"""

from typing import Literal

from bernstein.crypto.canonical import jcs, sha256
from bernstein.evidence.records.base import Digest, FrozenModel
from bernstein.evidence.records.commit_rules import CommitRules
from bernstein.evidence.records.evolution import ActiveChange
from bernstein.evidence.records.hooks import Hook
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.mcp import McpServer
from bernstein.evidence.records.money import Price
from bernstein.evidence.records.pulls import Fix
from bernstein.evidence.records.sources import ContextOptions, FileRead, PlanSource

CheckKind = Literal["command", "tests", "path_exists", "glob_exists", "file_contains", "review", "until"]
Origin = Literal["ticket", "ci_log", "chat", "web"]
"""A source of text that the operator did not write, and that is therefore untrusted."""
PLANNER_TASK_ID = "@planning"
"""The id of the planner's task. It cannot collide, because ids that people give cannot contain an @."""
SESSION_TASK_ID = "session"
"""The id of a session's only task."""
SHELL_AGENT = "@shell"
"""The agent name that is recorded for a workflow's shell command."""
MAX_TELLERS = 8
"""The most workflow nodes whose final messages go into one prompt."""


class Check(FrozenModel):
    """A task's completion signal or a repository-wide check. `target` is its command, path, glob or question."""

    name: str
    kind: CheckKind
    target: str
    text: str = ""

    @property
    def runs_command(self) -> bool:
        """Whether the check runs a command."""
        return self.kind in ("command", "tests", "until")


class Choice(FrozenModel):
    """A preference for an agent and a model. A field that is None is left to the next, more general, preference."""

    cli: str | None = None
    model: str | None = None


class ContextFile(FrozenModel):
    """A file whose text is included in prompts."""

    path: str
    sha256: Digest


class ReviewSubject(FrozenModel):
    """The attempt and the check that a review task is about."""

    task: str
    attempt: int
    check: str


class Ticket(FrozenModel):
    """The backlog file from which a task came."""

    file: str
    sha256: Digest


class WorkflowNode(FrozenModel):
    """What a workflow can say about a task that a plan cannot."""

    command: bool = False
    """The task's description is a shell command, which runs in place of an agent."""
    timeout_s: int = 1800
    fresh_context: bool = False
    max_iterations: int | None = None
    """Set for a loop. The loop's `until` condition is the task's signal."""


class Task(FrozenModel):
    """One unit of work in a run. `files` are the paths that it owns, and `signals` are its own checks."""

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
    """The tasks that own some of the same files. This task waits for them, but runs even if they fail."""
    files: tuple[str, ...] = ()
    signals: tuple[Check, ...] = ()
    choice: Choice = Choice.model_construct()
    changes: Literal["required", "optional", "forbidden"] = "required"
    job: Literal["work", "plan", "review"] = "work"
    """A planner and a reviewer produce an answer, and change no files."""
    subject: ReviewSubject | None = None
    vouched: bool = True
    """A person wrote or confirmed the task, and so chose the files that it owns."""
    needs_approval: bool = False
    context_files: tuple[ContextFile, ...] = ()
    ticket: Ticket | None = None
    origins: tuple[Origin, ...] = ()
    node: WorkflowNode | None = None
    commit_type: str = ""
    """The Conventional Commits type of the task's commit, with any scope, such as `fix(api)`."""
    commit_ticket: str = ""

    @property
    def is_command(self) -> bool:
        """Whether the task is a workflow's shell command."""
        return self.node is not None and self.node.command

    @property
    def message_sources(self) -> tuple[str, ...]:
        """The workflow nodes whose final messages are included in this task's prompt."""
        inherits_context = self.node and not (self.node.command or self.node.fresh_context)
        return self.depends_on[-MAX_TELLERS:] if inherits_context else ()

    def blobs(self) -> list[str]:
        """Return the digests of the task's texts."""
        return [self.description, *(file.sha256 for file in self.context_files)]


class Quota(FrozenModel):
    """The resources that each sandbox may use. The defaults are far above what agents and test suites need."""

    processes: int = 4096
    memory_mb: int = 8192
    file_mb: int = 4096
    cpus: int = 4
    """This limit applies only to containers."""


class Fallback(FrozenModel):
    """Which agents and models take over a task after failures, and after how many failures each does."""

    chain: tuple[Choice, ...] = ()
    strike_limit: int = 1
    on_timeout: bool = True
    on_rate_limit: bool = True


class Session(FrozenModel):
    """What marks a run whose agent works with a person on a terminal."""

    args: Digest
    """A blob of the person's arguments for the agent, as a JSON list."""
    from_edits: bool = False
    """The run's base is a commit of the person's uncommitted edits, which joins their branch with the work."""


class RunSpec(FrozenModel):
    """Everything that a run is asked to do, and the settings under which it does so."""

    name: str
    tasks: tuple[Task, ...]
    """The tasks in landing order: each comes after every task that it waits for."""
    gates: tuple[Check, ...] = ()
    """The repository-wide checks, which every change must pass."""
    unstartable_checks: dict[str, str] = {}  # noqa: RUF012
    """Checks that were detected and cannot start in the sandbox, each with the reason. They are not in `gates`."""
    agents: dict[str, Manifest] = {}  # noqa: RUF012
    agent_settings: Digest | None = None
    """A blob of the agents' `env` and `home_files`. These can hold a secret, and the specification cannot be erased."""
    mcp_servers: dict[str, McpServer] = {}  # noqa: RUF012
    mcp_settings: Digest | None = None
    environment_settings: Digest | None = None
    """A blob of the settings `env` and `services`, which can hold a password."""
    services: tuple[str, ...] = ()
    """The names of the services."""
    env_variables: tuple[str, ...] = ()
    """The names of the operator's own variables that `env` puts into every sandbox."""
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
    token_budget: int | None = None
    prices: dict[str, Price] = {}  # noqa: RUF012
    constraints: Digest | None = None
    context_files: tuple[ContextFile, ...] = ()
    shared_dirs: tuple[str, ...] = ()
    copy_files: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    """The globs of the paths that are kept from agents."""
    setup_command: Digest | None = None
    """The set-up command is an erasable blob, because it may hold the password of a package index."""
    base_installs: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    """The projects whose dependencies the set-up step installs for the base too, by the name of their ecosystem."""
    setup_timeout_s: int = 900
    quota: Quota = Quota.model_construct()
    side_models: tuple[str, ...] = ()
    pause_on_rate_limit: bool = True
    max_outage_s: int = 1800
    fallback: Fallback = Fallback.model_construct()
    breaker: int | None = None
    """How many tasks may fail in a row before the run stops. None turns the circuit breaker off."""
    land: Literal["plan", "ready"] = "plan"
    approval: bool = False
    """Every change waits for a person's approval."""
    promote: bool = True
    """Whether the user's branch is moved to the finished work. Otherwise the work stays on the run's branch."""
    pull_request: bool = False
    """The work is opened as a pull request once the run is sealed."""
    fixes: Fix | None = None
    backlog: bool = False
    """Tickets join the run as they come."""
    only_ticket: str = ""
    """If set, the run takes only the ticket whose file has this name, without its suffix."""
    api: Literal["", "port", "served"] = ""
    """Whether the run takes commands: it was given a port ("port"), or was started for posted tasks ("served")."""
    tuning: tuple[ActiveChange, ...] = ()
    """The changes from self-evolution that were active when the run began."""
    adviser: Choice = Choice.model_construct()
    """The agent and model that plan and review."""
    plan_only: bool = False
    team: tuple[str, ...] = ()
    role_prompts: Digest | None = None
    context: ContextOptions = ContextOptions.model_construct()
    plan: PlanSource | None = None
    files_read: tuple[FileRead, ...] = ()
    origins: tuple[Origin, ...] = ()
    """The untrusted sources of the goal or the plan as a whole, and so of every task that comes from it."""
    read_only: bool = False
    session: Session | None = None
    commit: CommitRules = CommitRules.model_construct()
    project_folder: str = ""
    """The project's folder, from the repository's root, such as `services/api`. It is empty for the root itself.

    Agents and checks start there. Every other path in the specification is from the repository's root.
    """

    @property
    def open_ended(self) -> bool:
        """Whether tasks that are unknown at its start may join the run."""
        return self.backlog or bool(self.api) or any(task.job == "plan" and not self.plan_only for task in self.tasks)

    @property
    def real_agents(self) -> dict[str, Manifest]:
        """The agents, without the entry that stands for shell commands."""
        return {name: manifest for name, manifest in self.agents.items() if name != SHELL_AGENT}

    def timeout_of(self, task: Task) -> int:
        return task.node.timeout_s if task.node else self.task_timeout_s

    def with_run_restrictions(self, task: Task) -> Task:
        """Return the task as this run holds it. In a read-only run, no task may change files."""
        return task.model_copy(update={"changes": "forbidden"}) if self.read_only else task

    def graph_sha256(self) -> str:
        """Return the digest of the tasks, which the run's first record holds."""
        return sha256(jcs([task.as_json_data() for task in self.tasks]))

    def agent_checks(self) -> dict[str, Check]:
        """Return the check that each agent's manifest adds, by agent."""
        commands = {name: manifest.check for name, manifest in self.agents.items() if manifest.check}
        return {name: Check(name=f"signal-of-{name}", kind="command", target=text) for name, text in commands.items()}

    def split_for_storage(self) -> tuple["RunSpec", bytes]:
        """Return the specification to store, and a separate blob of the agents' settings, which may be secret."""
        settings = jcs(
            {name: manifest.model_dump(include={"env", "home_files"}) for name, manifest in self.agents.items()}
        )
        redacted = {
            name: manifest.model_copy(update={"env": {}, "home_files": {}}) for name, manifest in self.agents.items()
        }
        return self.model_copy(update={"agents": redacted, "agent_settings": sha256(settings)}), settings

    def has_valid_graph(self) -> bool:
        """Return whether every task has a unique id and comes after every task that it waits for."""
        seen: set[str] = set()
        for task in self.tasks:
            if task.id in seen or not seen.issuperset(task.depends_on + task.after):
                return False
            seen.add(task.id)
        return True

    def blobs(self) -> list[str]:
        """Return the digests of all the free text that the specification names."""
        digests = [digest for task in self.tasks for digest in task.blobs()]
        digests += [file.sha256 for file in self.context_files]
        optional = (
            self.mcp_settings,
            self.environment_settings,
            self.hook_files,
            self.constraints,
            self.agent_settings,
            self.setup_command,
            self.role_prompts,
            self.session.args if self.session else None,
        )
        return digests + [digest for digest in optional if digest]
