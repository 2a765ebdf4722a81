"""The facts about the lethal trifecta: which private data, untrusted input and outbound channels a sandbox has.

An agent with all three can be told to leak the data. Each comes from the run's mounts, origins and network rules, and
an agent has no say in any of them. The strings here are recorded as facts, so they are part of the stored format.
"""

from collections.abc import Collection, Iterable
from itertools import chain

from bernstein.evidence.records import actions as act
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.environment import Endpoint, HostPort, RecordedEnvironment
from bernstein.evidence.records.network import NetworkRule, allows_every_host, authority
from bernstein.evidence.records.spec import RunSpec, Task
from bernstein.evidence.state import RunState, TaskState

OPEN_NETWORK = "open network"
PRIVATE_INDEX = "private index"


def _origins(spec: RunSpec, task: Task) -> set[str]:
    """Return the untrusted sources of a task's own text."""
    origins: set[str] = {*spec.origins, *task.origins}
    if task.ticket:
        origins.add("ticket")
    return origins


def _taints_of_commit(state: RunState, commit: str) -> set[str]:
    """Return the untrusted inputs that influenced any work in this commit.

    A commit that has not landed counts as being on top of the tip.
    """
    if not state.tainted:
        return set()
    position = state.commits.index(commit) if commit in state.commits else len(state.commits)
    return {origin for origin, since in state.tainted.items() if since <= position}


def untrusted_input(state: RunState, task: TaskState, base: str | None = None) -> set[str]:
    """Return the kinds of untrusted input that a task's agents see.

    These are the task's own, those of the work that it reviews, and those of `base` and of every tree on which one of
    its attempts began. They also include those of each task that it depends on, even one that landed nothing, because
    the prompt holds that task's title.
    """
    origins = _origins(state.spec, task.spec)
    origins = origins.union(*(_origins(state.spec, state.tasks[name].spec) for name in task.spec.depends_on))
    if task.spec.subject:
        origins |= untrusted_input(state, state.tasks[task.spec.subject.task])
    bases = {*(attempt.route.base for attempt in task.attempts), *filter(None, [base])}
    return origins.union(*(_taints_of_commit(state, commit) for commit in bases))


def has_open_network(environment: RecordedEnvironment) -> bool:
    """Return whether agents can reach the whole network, because it is unconfined or a rule allows all of it."""
    return not environment.sandbox.network or allows_every_host(environment.allow_network)


def rules_beyond_providers(
    rules: Iterable[str], servers: Iterable[Endpoint | HostPort], hosts: Iterable[str]
) -> list[str]:
    """Return the network rules that are not there for a model's server or for one of a login's `host:port` entries.

    A rule that matches such a destination is assumed to have been written for it, unless it allows everything.
    """
    needed = [(server.host, server.port) for server in servers]
    needed += [(name, int(port)) for name, _, port in (host.rpartition(":") for host in hosts)]
    parsed = {text: NetworkRule.parse(text) for text in rules if text != "none"}
    return [
        text
        for text, rule in parsed.items()
        if rule.is_everything or not any(rule.names(host, port) for host, port in needed)
    ]


def _outbound_channels(environment: RecordedEnvironment) -> set[str]:
    """Return the outbound channels of a run as a whole. Each connection is also judged separately."""
    if not environment.sandbox.network:
        return {"unconfined"}
    servers = [hop for endpoint in environment.endpoints for hop in (endpoint, endpoint.proxy) if hop]
    return set(rules_beyond_providers(environment.allow_network, servers, chain(*environment.logins.values())))


def _trifecta_facts(
    environment: RecordedEnvironment, extra_private: Collection[str], untrusted: set[str], outbound: set[str]
) -> Facts:
    """Return the trifecta facts. An exception is named only where all three parts are present."""
    private = {*environment.private, *extra_private}
    if not environment.sandbox.files:
        private.add("host")
    if has_open_network(environment):
        untrusted = untrusted | {OPEN_NETWORK}
    exception = environment.trifecta_exception
    # An operator who opens the whole network accepts input from the web and an outbound channel. That choice does
    # not extend to any other untrusted input, nor (in a confined sandbox) to further private data.
    if not exception and untrusted == {OPEN_NETWORK}:
        if not environment.sandbox.network:
            exception = f"--sandbox {environment.sandbox.backend}"
        elif private <= {"repository", "login", PRIVATE_INDEX}:
            exception = "--allow-network any"
    return {
        "private_data": sorted(private),
        "untrusted_input": sorted(untrusted),
        "outbound": sorted(outbound),
        "trifecta_exception": exception if private and untrusted and outbound else "",
    }


def _mcp_private_data(spec: RunSpec, agents: Collection[str]) -> list[str]:
    """Return the private data that these agents get through MCP servers."""
    uses_mcp = any(manifest.mcp for name, manifest in spec.agents.items() if name in agents)
    if uses_mcp and any(server.variables for server in spec.mcp_servers.values()):
        return ["MCP variables"]
    return []


def _env_private_data(spec: RunSpec) -> list[str]:
    """Return the private data that every sandbox gets through the setting `env`."""
    return ["env variables"] if spec.env_variables else []


def _task_private_data(state: RunState, task: Task, agent: str) -> list[str]:
    """Return the private data that one agent has for one task, beyond what every sandbox can read."""
    private = _env_private_data(state.spec)
    if agent in state.environment.logins:
        private.append("login")
    if task.context_files:
        private.append("context files")
    if task.job == "work":
        private += _mcp_private_data(state.spec, [agent])
    return private


def run_exposure(spec: RunSpec, environment: RecordedEnvironment) -> Facts:
    """Return the trifecta facts of all that a run is known to need, so that it is denied before it spends anything."""
    untrusted: set[str] = set(spec.origins)
    if spec.backlog:
        untrusted.add("ticket")
    for task in spec.tasks:
        untrusted |= _origins(spec, task)
    private = _mcp_private_data(spec, spec.agents) + _env_private_data(spec)
    if environment.logins:
        private.append("login")
    return _trifecta_facts(environment, private, untrusted, _outbound_channels(environment))


def attempt_exposure(state: RunState, action: act.Route | act.Spawn) -> Facts:
    """Return the trifecta facts of the attempt that the action prepares or starts."""
    task = state.tasks[action.task]
    untrusted = untrusted_input(state, task, action.base)
    return _trifecta_facts(
        state.environment,
        _task_private_data(state, task.spec, action.agent),
        untrusted,
        _outbound_channels(state.environment),
    )


def index_completes_trifecta(state: RunState, task: TaskState) -> bool:
    """Return whether reading from a package index would give the task's agent all three, with no exception.

    The index counts both as an outbound channel and, since it may have a password, as private data.
    """
    private = [*_task_private_data(state, task.spec, task.last_attempt.route.agent), PRIVATE_INDEX]
    facts = _trifecta_facts(state.environment, private, untrusted_input(state, task), {"index"})
    return bool(facts["untrusted_input"]) and not facts["trifecta_exception"]


def connection_exposure(state: RunState, action: act.Outbound) -> Facts:
    """Return the trifecta facts of one lookup or connection, by an agent or by a set-up step."""
    environment = state.environment
    destination = authority(action.host, action.port)
    task = state.tasks.get(action.task or "")
    untrusted = untrusted_input(state, task) if task else set()
    step = state.open_permits.get(-1 if action.set_up is None else action.set_up)
    private = [PRIVATE_INDEX] if isinstance(action, act.Connect) and action.password else []
    if isinstance(step, act.SetUp):
        # The task's own input matters only if its agent could have written the manifests that are installed.
        from_agent = step.asked or step.commit not in state.commits
        inherited = _taints_of_commit(state, step.commit)
        private += _env_private_data(state.spec)
        return _trifecta_facts(environment, private, inherited | untrusted if from_agent else inherited, {destination})
    agent = task.last_attempt.route.agent if task and task.attempts else ""
    private += _task_private_data(state, task.spec, agent) if task else []
    return _trifecta_facts(environment, private, untrusted, {destination} - set(environment.logins.get(agent, ())))


def change_exposure(state: RunState, task: TaskState) -> list[str]:
    """Return the untrusted input behind a task's change.

    The network counts as it was when the agents ran, because a `resume` may have closed it since.
    """
    untrusted = untrusted_input(state, task)
    if any(attempt.open_network for attempt in task.attempts):
        untrusted.add(OPEN_NETWORK)
    return sorted(untrusted)
