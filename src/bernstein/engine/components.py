"""Builds the contexts that a run's effects work with."""

from collections.abc import Callable
from functools import cached_property

from bernstein.agents.context.builder import PromptContextBuilder
from bernstein.engine.caches.layers import Caches
from bernstein.engine.context import Confirm, LandingContext, RecordingContext, SandboxContext
from bernstein.engine.effects.checking import CheckContext
from bernstein.engine.effects.planner_output import PlanningContext
from bernstein.engine.effects.preparation import PreparationContext, RequireChecksCanStart
from bernstein.engine.effects.service_failures import ServiceFailures, TryServices
from bernstein.engine.environments.cache import DependencyCache
from bernstein.engine.environments.installer import DependencyInstaller
from bernstein.engine.environments.recipe_finder import RecipeFinder
from bernstein.engine.environments.set_up import SetUpRunner
from bernstein.engine.interactive.person import Person
from bernstein.engine.journal import Journal
from bernstein.engine.project_environment.environment import ProjectEnvironment
from bernstein.engine.session.agent_session import AgentContext
from bernstein.engine.stop_signal import StopSignal
from bernstein.evidence.state import RunState
from bernstein.gateway.caller import Gateway
from bernstein.git.workspace.work_trees import WorkTrees
from bernstein.log.writer import LogWriter
from bernstein.policy.rules import Rules
from bernstein.sandbox.protocol import Sandbox


class RunComponents:
    """All the parts of one live run.

    Only the loop and the code that starts it hold this object. An effect is given the contexts that it needs, as
    `loop.EFFECTS` lists them.
    """

    def __init__(
        self,
        journal: Journal,
        rules: Rules,
        writer: LogWriter,
        work_trees: WorkTrees,
        sandbox: Sandbox,
        caches: Caches,
        gateway: Gateway,
        confirm: Confirm | None,
        warn: Callable[[str], None],
        require_checks_can_start: RequireChecksCanStart,
        environment: ProjectEnvironment,
        try_services: TryServices,
        person: Person | None,
    ) -> None:
        self.journal = journal
        self.rules = rules
        self.work_trees = work_trees
        self.sandbox = sandbox
        self.gateway = gateway
        self.warn = warn
        self.person = person
        self.stop_signal = StopSignal()
        self._require_checks_can_start = require_checks_can_start

        self.recording = RecordingContext(journal, writer, gateway.redactor)
        self.sandboxes = SandboxContext(sandbox, work_trees, self.stop_signal, environment, caches)
        cache = DependencyCache(journal, work_trees)
        recipes = RecipeFinder(self.recording, self.sandboxes, cache)
        set_up = SetUpRunner(self.recording, self.sandboxes, gateway)
        self._installer = DependencyInstaller(self.recording, work_trees.extras, cache, recipes, set_up)
        self.agents = AgentContext(self.recording, self.sandboxes, gateway, self._installer, person)
        self.checks = CheckContext(self.recording, self.sandboxes, self._installer, journal.state)
        self.service_failures = ServiceFailures(self.recording, self._installer, self.stop_signal, try_services)
        self.planning = PlanningContext(self.recording, work_trees, self.stop_signal, confirm)
        self.landing = LandingContext(self.recording, work_trees, rules, cache)

    @property
    def state(self) -> RunState:
        return self.journal.state

    @cached_property
    def prompt_context(self) -> PromptContextBuilder:
        """Finds the skills and code for prompts. It is made on first use, since a resumed run may write no prompt."""
        stop_signal = self.stop_signal
        return PromptContextBuilder(
            self.work_trees.repo, self.state.spec, lambda: stop_signal.stopped or stop_signal.draining
        )

    @cached_property
    def preparation(self) -> PreparationContext:
        return PreparationContext(
            recording=self.recording,
            repo=self.work_trees.repo,
            rules=self.rules,
            confinement=self.sandbox.confinement,
            prompt_context=self.prompt_context,
            installer=self._installer,
            require_checks_can_start=self._require_checks_can_start,
            stop_signal=self.stop_signal,
            warn=self.warn,
        )
