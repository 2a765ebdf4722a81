"""Exports a run's lineage in other tools' formats: in-toto statements, Sigstore bundles and Agent Trace."""

import json
import uuid
from itertools import groupby
from typing import Any

from bernstein import __version__
from bernstein.crypto import sigstore
from bernstein.crypto.canonical import jcs
from bernstein.crypto.dsse import envelope
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import SHELL_AGENT
from bernstein.evidence.versions import release_of
from bernstein.git import commits
from bernstein.git.repository import Repository
from bernstein.identity.keyring import Keyring
from bernstein.lineage.affected import inputs_of
from bernstein.lineage.history import AttemptCommit, RunHistory
from bernstein.reports.model_ids import model_id


def _statement(history: RunHistory, attempt_commit: AttemptCommit, log_origin: str) -> dict[str, Any]:
    """Return the in-toto statement, with SLSA provenance, for one landed commit."""
    state = history.state
    attempt = history.attempt(attempt_commit)
    task_state = state.tasks[attempt_commit.action.task]
    task = task_state.spec
    assert attempt.spawn
    # The landed commit also holds the work of a loop's earlier iterations, and of attempts that were interrupted.
    earlier = task_state.contributors_to(attempt)
    sources = dict.fromkeys(source for part in (*earlier, attempt) for source in inputs_of(state, task_state, part))
    inputs = [
        {"name": "base", "digest": {"gitCommit": attempt.route.base}},
        {"name": "prompt", "digest": {"sha256": attempt.spawn.prompt}},
        *(
            {"name": f"prompt of attempt {part.spawn.attempt}", "digest": {"sha256": part.spawn.prompt}}
            for part in earlier
            if part.spawn
        ),
        *({"name": source.path, "digest": {"sha256": source.sha256}} for source in sources if source.path),
    ]
    files = [{"name": file.path, "digest": {"sha256": file.sha256}} for file in attempt_commit.files if file.sha256]
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"digest": {"gitCommit": attempt_commit.commit}}, *files],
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
                    "deleted": [file.path for file in attempt_commit.files if not file.sha256],
                },
                "resolvedDependencies": inputs,
            },
            "runDetails": {
                "builder": {
                    "id": f"urn:{log_origin.replace('/', ':log:')}",
                    "version": {"bernstein": release_of(state.start.version)},
                },
                "metadata": {
                    "invocationId": f"{state.run_id}/{task.id}/{attempt.route.attempt}",
                    "finishedOn": attempt_commit.timestamp,
                },
                "byproducts": [{"name": "agent card", "digest": {"sha256": attempt.spawn.card}}],
            },
        },
    }


def _signed(statement: dict[str, Any], keys: Keyring) -> dict[str, Any]:
    return envelope("application/vnd.in-toto+json", jcs(statement), keys.card, keys.card_jwk["kid"])


def as_in_toto(history: RunHistory, keys: Keyring) -> bytes:
    """Return a signed DSSE envelope for each landed commit, one on each line."""
    statements = (_statement(history, attempt_commit, keys.origin) for attempt_commit in history.landed)
    return b"".join(jcs(_signed(statement, keys)) + b"\n" for statement in statements)


def as_sigstore_bundles(history: RunHistory, keys: Keyring) -> dict[str, bytes]:
    """Return a Sigstore bundle for each landed commit, as one line of JSON, by its file name.

    A commit with more files than one statement may name gets further bundles, and each of them names the commit too.
    """
    files_per_bundle = sigstore.MAX_SUBJECTS - 1
    bundles = {}
    for attempt_commit in history.landed:
        statement = _statement(history, attempt_commit, keys.origin)
        commit, *files = statement["subject"]
        for part, start in enumerate(range(0, max(len(files), 1), files_per_bundle), 1):
            signed = _signed(statement | {"subject": [commit, *files[start : start + files_per_bundle]]}, keys)
            name = attempt_commit.commit if part == 1 else f"{attempt_commit.commit}.{part}"
            bundles[f"{name}.sigstore.json"] = jcs(sigstore.bundle(signed, keys.card.public_key())) + b"\n"
    return bundles


def as_agent_trace(history: RunHistory, repo: Repository) -> bytes:
    """Return the run as one Agent Trace record, whose line numbers refer to the run's last commit."""
    state = history.state
    landed_by_commit = {attempt_commit.commit: attempt_commit for attempt_commit in history.landed}
    if not repo.tree_and_parents(state.tip):
        raise UsageError(f"Agent Trace needs line numbers, and commit {state.tip} is not here. Fetch the run's branch.")
    entries = repo.entries(state.tip)
    files = []
    for path in sorted(
        {file.path for attempt_commit in history.landed for file in attempt_commit.files} & set(entries)
    ):
        spans: dict[str, list[dict[str, int]]] = {}
        for commit, group in groupby(commits.blame(repo, state.tip, path), lambda line: line.commit):
            numbers = [line.number for line in group]
            if commit in landed_by_commit:
                spans.setdefault(commit, []).append({"start_line": numbers[0], "end_line": numbers[-1]})
        conversations = [
            {**_conversation(history, landed_by_commit[commit]), "ranges": ranges} for commit, ranges in spans.items()
        ]
        if conversations:
            files.append({"path": path, "conversations": conversations})
    record = {
        "version": "0.1.0",
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"urn:bernstein:run:{state.run_id}")),
        "timestamp": history.last_time,
        "vcs": {"type": "git", "revision": state.tip},
        "tool": {"name": "bernstein", "version": __version__},
        "files": files,
    }
    return json.dumps(record, indent=2).encode() + b"\n"


def _conversation(history: RunHistory, attempt_commit: AttemptCommit) -> dict[str, Any]:
    """Return Agent Trace's description of the attempt that made a commit."""
    state = history.state
    attempt = history.attempt(attempt_commit)
    provider = state.spec.agents[attempt.route.agent].provider
    model = model_id(attempt.model, provider) if attempt.model else None
    contributor = {"type": "unknown" if attempt.route.agent == SHELL_AGENT else "ai"}
    return {
        "url": f"urn:bernstein:run:{state.run_id}:{attempt_commit.action.task}:{attempt_commit.action.attempt}",
        "contributor": contributor | {"model_id": model} if model else contributor,
    }
