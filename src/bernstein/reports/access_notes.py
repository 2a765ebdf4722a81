"""Sentences about a run's access: what the policy denied, which credentials entered a sandbox, and what set-up did."""

import re

from bernstein.config.indexes import index_hosts, own_index_in_place_of, user_configuration
from bernstein.evidence.facts import mcp_servers_of
from bernstein.evidence.records.network import authority
from bernstein.evidence.state import DenialKey, RunState
from bernstein.log.blobs import Blobs
from bernstein.policy.rules import Rules
from bernstein.text.display import count, output_end


def describe_denial(denial: DenialKey, rules: Rules, times: int | None = None) -> str:
    """Return what was denied and why. For a connection, add the flag that would allow it, if that is safe."""
    repeats = f" ({count(times, 'time')})" if times else ""
    if denial.action:
        what = "a tool call" if denial.action == "use_tool" else denial.action
        return f"{what} for {denial.task or 'the run'}: {rules.explain(denial.rules)}{repeats}"
    if not denial.host:
        return f"a model call: {rules.explain(denial.rules)}{repeats}"
    if denial.route:
        return f"{denial.route} at the gateway{repeats}"
    origin = " by the set-up step" if denial.by_set_up else ""
    subject = f"a connection to {authority(denial.host, denial.port)}{origin}{repeats}"
    if own_index := own_index_in_place_of(denial.host):
        return (
            f"{subject}. Your own index is {own_index}. Do not allow the public index, because anyone can publish a "
            "package there under the name of one of your private packages."
        )
    if not denial.flag:
        return f"{subject}: {rules.explain(denial.rules)}"
    if "lethal-trifecta" in denial.rules:
        return f"{subject}: {rules.explain(denial.rules)}. To allow it: {denial.flag}"
    if "private-address" in denial.rules:
        return f"{subject}. It leads to the private address {denial.address}. To allow it: {denial.flag}"
    if (address := authority(denial.host, denial.port)) in index_hosts():
        return f"{subject}. To allow it: --allow-index {address}"
    return f"{subject}. To allow it: {denial.flag}"


def login_notes(state: RunState) -> list[str]:
    """Return a warning for each agent, MCP server or `env` that put a credential in a sandbox, or went unmetered."""
    attempts = [attempt for task in state.tasks.values() for attempt in task.attempts]
    notes = []
    for agent in sorted({attempt.route.agent for attempt in attempts if attempt.credential_inside}):
        credential = "its own key" if state.spec.agents[agent].own_key else "a copy of your login"
        notes.append(
            f"A credential was inside the sandbox: {agent} had {credential}. "
            "The gateway did not see its model calls, so the usage shown is what the agent reported."
        )
    for agent in sorted({each.route.agent for each in attempts if each.by_login and not each.credential_inside}):
        notes.append(f"The gateway did not meter the model calls of {agent}, so the usage shown is what it reported.")
    servers = {name for attempt in attempts if attempt.spawn for name in mcp_servers_of(state, attempt.spawn)}
    for name in sorted(servers):
        if variables := state.spec.mcp_servers[name].variables:
            notes.append(f"A credential was inside the sandbox: the MCP server {name} had {', '.join(variables)}.")
    if attempts and (variables := state.spec.env_variables):
        notes.append(f"Your own variables were inside the sandboxes: `env` passed in {', '.join(variables)}.")
    return notes


def set_up_notes(state: RunState, blobs: Blobs) -> list[str]:
    """Return notes on the first few set-up steps that failed, and on dependencies that the landed work changed."""
    failed = {action.task: outcome for action, outcome in state.set_ups if outcome.status != "passed"}
    notes = []
    for task_id, outcome in list(failed.items())[:5]:
        verb = "timed out" if outcome.status == "timeout" else "failed"
        notes.append(f"The set-up step {verb} for {task_id or 'the base'}: {output_end(blobs.text(outcome.output))}")
    if any(re.search(r"\b(40[13]|E40[13])\b", blobs.text(outcome.output)) for outcome in failed.values()):
        notes += user_configuration().notes
    landed = [
        task.last_attempt.candidate for task in state.tasks.values() if task.commit and task.last_attempt.candidate
    ]
    base_locks = {action.lock_sha256 for action, _ in state.set_ups if action.commit == state.commits[0]}
    if any(result.lock_sha256 not in (None, *base_locks) for candidate in landed for result in candidate.results):
        notes.append(
            "The work changes the dependencies. The checks ran with the new dependencies, so install them in your "
            "checkout too."
        )
    return notes
