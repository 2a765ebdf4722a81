"""Lineage in other tools' formats: signed in-toto statements, and Agent Trace."""

import json
import uuid
from itertools import groupby
from typing import Any

from bernstein import __version__
from bernstein.crypto.canonical import jcs
from bernstein.crypto.dsse import envelope
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import SHELL
from bernstein.evidence.versions import release_of
from bernstein.git import commits
from bernstein.git.repository import Repository
from bernstein.identity.keyring import Keyring
from bernstein.lineage.affected import inputs_of
from bernstein.lineage.history import Delivery, History


def _statement(history: History, delivery: Delivery, log: str) -> dict[str, Any]:
    state, attempt = history.state, history.attempt(delivery)
    task = state.tasks[delivery.action.task].spec
    assert attempt.spawn
    kept = state.tasks[task.id].kept_for(attempt.route.attempt)
    drawn_on = dict.fromkeys(one for each in (*kept, attempt) for one in inputs_of(state, state.tasks[task.id], each))
    inputs = [
        {"name": "base", "digest": {"gitCommit": attempt.route.base}},
        {"name": "prompt", "digest": {"sha256": attempt.spawn.prompt}},
        *(
            {"name": f"prompt of attempt {one.spawn.attempt}", "digest": {"sha256": one.spawn.prompt}}
            for one in kept
            if one.spawn
        ),
        *({"name": one.path, "digest": {"sha256": one.sha256}} for one in drawn_on if one.path),
    ]
    files = [{"name": file.path, "digest": {"sha256": file.sha256}} for file in delivery.files if file.sha256]
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"digest": {"gitCommit": delivery.commit}}, *files],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:bernstein:task:1",
                "externalParameters": {"task": task.id, "title": task.title, "agent": attempt.route.agent},
                "internalParameters": {
                    "model": attempt.model,
                    "cost_micro_usd": attempt.cost,
                    "usage_source": attempt.usage_source,
                    "checks_passed": list(attempt.passed_checks),
                    "confined": state.always_confined,
                    "deleted": [file.path for file in delivery.files if not file.sha256],
                },
                "resolvedDependencies": inputs,
            },
            "runDetails": {
                "builder": {
                    "id": f"urn:{log.replace('/', ':log:')}",
                    "version": {"bernstein": release_of(state.start.version)},
                },
                "metadata": {
                    "invocationId": f"{state.run_id}/{task.id}/{attempt.route.attempt}",
                    "finishedOn": delivery.timestamp,
                },
                "byproducts": [{"name": "agent card", "digest": {"sha256": attempt.spawn.card}}],
            },
        },
    }


def as_in_toto(history: History, keys: Keyring) -> bytes:
    """One DSSE envelope a line, one for each landed commit."""
    statements = (jcs(_statement(history, delivery, keys.origin)) for delivery in history.landed)
    signed = (
        envelope("application/vnd.in-toto+json", statement, keys.card, keys.card_jwk["kid"]) for statement in statements
    )
    return b"".join(jcs(one) + b"\n" for one in signed)


def as_agent_trace(history: History, repo: Repository) -> bytes:
    """One record. Its line numbers are those of the run's last commit."""
    state, deliveries = history.state, {delivery.commit: delivery for delivery in history.landed}
    if not repo.commit(state.tip):
        raise UsageError(f"Agent Trace needs line numbers, and commit {state.tip} is not here. Fetch the run's branch.")
    entries, files = repo.entries(state.tip), []
    for path in sorted({file.path for delivery in history.landed for file in delivery.files} & set(entries)):
        spans: dict[str, list[dict[str, int]]] = {}
        for commit, group in groupby(commits.blame(repo, state.tip, path), lambda line: line.commit):
            numbers = [line.number for line in group]
            if commit in deliveries:
                spans.setdefault(commit, []).append({"start_line": numbers[0], "end_line": numbers[-1]})
        conversations = [
            {**_conversation(history, deliveries[commit]), "ranges": ranges} for commit, ranges in spans.items()
        ]
        files += [{"path": path, "conversations": conversations}] if conversations else []
    record = {
        "version": "0.1.0",
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"urn:bernstein:run:{state.run_id}")),
        "timestamp": history.last_time,
        "vcs": {"type": "git", "revision": state.tip},
        "tool": {"name": "bernstein", "version": __version__},
        "files": files,
    }
    return json.dumps(record, indent=2).encode() + b"\n"


def _conversation(history: History, delivery: Delivery) -> dict[str, Any]:
    state, attempt = history.state, history.attempt(delivery)
    provider = state.spec.agents[attempt.route.agent].provider
    model = {"model_id": f"{provider}/{attempt.model}"} if provider and attempt.model else {}
    return {
        "url": f"urn:bernstein:run:{state.run_id}:{delivery.action.task}:{delivery.action.attempt}",
        "contributor": {"type": "unknown" if attempt.route.agent == SHELL else "ai", **model},
    }
