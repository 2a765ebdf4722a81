"""What a run denied and what it let in or out, as sentences."""

from bernstein.config.indexes import own_index_in_place_of
from bernstein.evidence.facts import mcp_servers_of
from bernstein.evidence.records.network import authority
from bernstein.evidence.records.text import count, output_end
from bernstein.evidence.state import Refused, RunState
from bernstein.log.blobs import Blobs
from bernstein.policy.rules import Rules


def describe_denial(what: Refused, rules: Rules, times: int | None = None) -> str:
    repeats = f" ({count(times, 'time')})" if times else ""
    if what.action:
        return f"{what.action} for {what.task or 'the run'}: {rules.explain(what.rules)}{repeats}"
    if not what.host:
        return f"a model call: {rules.explain(what.rules)}{repeats}"
    if what.route:
        return f"{what.route} at the gateway{repeats}"
    subject = f"a connection to {authority(what.host, what.port)}{' by the set-up step' * what.by_set_up}{repeats}"
    if own := own_index_in_place_of(what.host):
        return (
            f"{subject}. Your own index is {own}. Keep this one closed: anyone can take a private package's name there."
        )
    if not what.flag or "lethal-trifecta" in what.rules:
        return f"{subject}: {rules.explain(what.rules)}" + f". To allow it: {what.flag}" * bool(what.flag)
    private = f" It leads to the private address {what.address}." * ("private-address" in what.rules)
    return f"{subject}.{private} To allow it: {what.flag}"


def login_notes(state: RunState) -> list[str]:
    agents = {attempt.route.agent for task in state.tasks.values() for attempt in task.attempts if attempt.by_login}
    spawns = [attempt.spawn for task in state.tasks.values() for attempt in task.attempts if attempt.spawn]
    return [
        f"A credential was inside the sandbox: {agent} had "
        f"{'its own key' if state.spec.agents[agent].own_key else 'a copy of your login'}. "
        "Its usage is only what it reported."
        for agent in sorted(agents)
    ] + [
        f"A credential was inside the sandbox: the MCP server {name} had {', '.join(variables)}."
        for name in sorted({name for spawn in spawns for name in mcp_servers_of(state, spawn)})
        if (variables := state.spec.mcp_servers[name].variables)
    ]


def set_up_notes(state: RunState, blobs: Blobs) -> list[str]:
    failed = {action.task: outcome for action, outcome in state.set_ups if outcome.status != "passed"}
    found = [
        f"The set-up step {'timed out' if outcome.status == 'timeout' else 'failed'} for {task or 'the base'}: "
        + output_end(blobs.text(outcome.output))
        for task, outcome in list(failed.items())[:5]
    ]
    landed = [task.last.candidate for task in state.tasks.values() if task.commit]
    on_base = {action.lock_sha256 for action, _ in state.set_ups if action.commit == state.commits[0]}
    if any(result.lock_sha256 not in (None, *on_base) for one in landed if one for result in one.results):
        found.append(
            "The work changes the dependencies. Its checks had the new ones; install them in your checkout too."
        )
    return found
