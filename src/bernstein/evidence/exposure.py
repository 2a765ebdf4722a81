"""The lethal trifecta: what private data, untrusted input and ways out each sandbox has.

All three come from the run's mounts, origins and network rules. An agent has no say in any of them.
"""

from collections.abc import Collection, Iterable
from itertools import chain

from bernstein.evidence.records import actions as act
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.environment import Conditions, Endpoint, Hop
from bernstein.evidence.records.network import NetworkRule, authority, reach
from bernstein.evidence.records.spec import RunSpec, Task
from bernstein.evidence.state import RunState, TaskState

OPEN_NETWORK = "open network"


def _origins(spec: RunSpec, task: Task) -> set[str]:
    return {*spec.origins, *task.origins, *(["ticket"] if task.ticket else [])}


def _carried(state: RunState, commit: str) -> set[str]:
    """Work that came of untrusted input carries it on. A commit that has not landed stands on the tip."""
    if not state.tainted:
        return set()
    place = state.commits.index(commit) if commit in state.commits else len(state.commits)
    return {origin for origin, since in state.tainted.items() if since <= place}


def untrusted_input(state: RunState, task: TaskState, base: str | None = None) -> set[str]:
    """Its own, that of the work that it reviews, and that of the trees on which any of its attempts began.

    Its prompt also holds the title of each task that it depends on, whether or not that one landed anything.
    """
    found = _origins(state.spec, task.spec)
    found = found.union(*(_origins(state.spec, state.tasks[name].spec) for name in task.spec.depends_on))
    if task.spec.subject:
        found |= untrusted_input(state, state.tasks[task.spec.subject.task])
    bases = {*(attempt.route.base for attempt in task.attempts), *filter(None, [base])}
    return found.union(*(_carried(state, commit) for commit in bases))


def is_open(conditions: Conditions) -> bool:
    return not conditions.sandbox.network or any(rule.is_everything for rule in reach(conditions.allow_network).rules)


def beyond(rules: Iterable[str], servers: Iterable[Endpoint | Hop], hosts: Iterable[str]) -> list[str]:
    """A rule that names a model's server, or a login's host:port, is taken as written for it. These are the others."""
    places = [(server.host, server.port) for server in servers]
    places += [(name, int(port)) for name, _, port in (host.rpartition(":") for host in hosts)]
    parsed = {text: NetworkRule.parse(text) for text in rules if text != "none"}
    return [text for text, rule in parsed.items() if rule.is_everything or not any(rule.names(*to) for to in places)]


def _ways_out(conditions: Conditions) -> set[str]:
    """Each connection is judged again by itself."""
    if not conditions.sandbox.network:
        return {"unconfined"}
    servers = [hop for endpoint in conditions.endpoints for hop in (endpoint, endpoint.proxy) if hop]
    return set(beyond(conditions.allow_network, servers, chain(*conditions.logins.values())))


def _facts(conditions: Conditions, more: Collection[str], untrusted: set[str], outbound: set[str]) -> Facts:
    private = {*conditions.private, *more, *([] if conditions.sandbox.files else ["host"])}
    untrusted = untrusted | ({OPEN_NETWORK} if is_open(conditions) else set())
    exception = conditions.trifecta_exception
    # Asking for the whole network is asking for the web and a way out. It covers no other input, and no added data.
    if not exception and untrusted == {OPEN_NETWORK}:
        if not conditions.sandbox.network:
            exception = f"--sandbox {conditions.sandbox.backend}"
        elif private <= {"repository", "login"}:
            exception = "--allow-network any"
    return {
        "private_data": sorted(private),
        "untrusted_input": sorted(untrusted),
        "outbound": sorted(outbound),
        "trifecta_exception": exception if private and untrusted and outbound else "",
    }


def _mcp_data(spec: RunSpec, agents: Collection[str]) -> list[str]:
    given = any(manifest.mcp for name, manifest in spec.agents.items() if name in agents)
    return ["MCP variables"] * (given and any(server.variables for server in spec.mcp_servers.values()))


def _own_data(state: RunState, task: Task, agent: str) -> list[str]:
    found = ["login"] * (agent in state.conditions.logins) + ["context files"] * bool(task.context_files)
    return found + _mcp_data(state.spec, [agent] * (task.job == "work"))


def of_run(spec: RunSpec, conditions: Conditions) -> Facts:
    """All that its agents are known to come to, so that a run that would be refused does not begin."""
    untrusted = {*spec.origins, *(["ticket"] if spec.backlog else [])}
    untrusted = untrusted.union(*(_origins(spec, task) for task in spec.tasks))
    more = ["login"] * bool(conditions.logins) + _mcp_data(spec, spec.agents)
    return _facts(conditions, more, untrusted, _ways_out(conditions))


def of_attempt(state: RunState, action: act.Route | act.Spawn) -> Facts:
    terms, task = state.conditions, state.tasks[action.task]
    untrusted = untrusted_input(state, task, action.base)
    return _facts(terms, _own_data(state, task.spec, action.agent), untrusted, _ways_out(terms))


def of_connection(state: RunState, action: act.Outbound) -> Facts:
    terms, to = state.conditions, authority(action.host, action.port)
    task = state.tasks.get(action.task or "")
    untrusted = untrusted_input(state, task) if task else set()
    if isinstance(step := state.open.get(-1 if action.set_up is None else action.set_up), act.SetUp):
        own_work = step.asked or step.commit not in state.commits
        return _facts(terms, (), _carried(state, step.commit) | (untrusted if own_work else set()), {to})
    agent = task.last.route.agent if task and task.attempts else ""
    more = _own_data(state, task.spec, agent) if task else []
    return _facts(terms, more, untrusted, {to} - set(terms.logins.get(agent, ())))


def of_change(state: RunState, task: TaskState) -> list[str]:
    """By the network that its agents had, which a `resume` may have closed since."""
    roamed = any(attempt.open_network for attempt in task.attempts)
    return sorted(untrusted_input(state, task) | ({OPEN_NETWORK} if roamed else set()))
