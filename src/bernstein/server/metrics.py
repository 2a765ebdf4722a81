"""`/metrics`. A counter is a sum over the whole log, so it is the same after a restart."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

from fastapi import APIRouter, Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bernstein.api.projection import View
from bernstein.engine.control.task_view import epoch
from bernstein.evidence.records.actions import Cause, Verdict
from bernstein.evidence.records.money import MICRO
from bernstein.evidence.records.text import one_line
from bernstein.evidence.state import RunState, TaskState
from bernstein.evidence.transitions import SETTLED
from bernstein.server.dependencies import Reader, Service

MAX_DENIALS = 100
"""Pairs of action and rule that have a series of their own. The log's first keep theirs, so none ever loses it."""
OTHER = "other"
_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_STATUSES = ("open", "claimed", "in_progress", "pending_approval", "done", "failed", "blocked", "cancelled")
_QUEUE = ("queued", "checking", "awaiting")
_UNFINISHED = ("running", "paused", "interrupted")
Figures = Counter[tuple[str, str]]


def _figures(task: TaskState) -> Figures:
    found = Figures({("phase", task.phase): int(task.spec.job == "work")})
    for attempt in task.attempts:
        found["attempts", ""] += bool(attempt.spawn)
        if attempt.failure:
            found["failures", attempt.failure.cause] += 1
        if attempt.reported is not None:
            found["reported", ""] += attempt.reported - attempt.spend.known
        if attempt.exited and attempt.cost is None and (attempt.by_model or not attempt.turned_away):
            found["unknown", ""] += 1
        for model, spend in attempt.by_model.items():
            found["calls", model] += spend.calls
            found["unpriced", model] += spend.unpriced
            found["input", model] += spend.input_tokens
            found["output", model] += spend.output_tokens
            found["micro", model] += spend.known
    return found


class _Ledger:
    """The sum of every task's figures, kept up to date by looking only at the tasks that changed."""

    def __init__(self) -> None:
        self.total, self.runs = Figures(), dict[str, Figures]()
        self._seen: dict[str, Mapping[str, TaskState]] = {}

    def follow(self, state: RunState) -> None:
        if (seen := self._seen.get(state.run_id, {})) is state.tasks:
            return
        change = Figures()
        for name, task in state.tasks.items():
            if (old := seen.get(name)) is not task:
                change.update(_figures(task))
                change.subtract(_figures(old) if old else {})
        self._seen[state.run_id] = state.tasks
        self.total.update(change)
        self.runs.setdefault(state.run_id, Figures()).update(change)


def _family(name: str, meaning: str, samples: Mapping[tuple[str, ...], float], *labels: str) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"bernstein_{name}", meaning, labels=labels)
    for values, number in samples.items():
        family.add_metric(values, number)
    return family


def _single(name: str, meaning: str, number: float | None) -> Metric:
    """What is unknown has no sample."""
    return _family(name, meaning, {} if number is None else {(): number})


def _each(values: Iterable[str], figures: Figures, kind: str) -> dict[tuple[str, ...], float]:
    return {(value,): figures[kind, value] for value in values}


def _age(stamp: float | None) -> float | None:
    return None if stamp is None else round(max(time.time() - stamp, 0), 3)


class Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._board, self._tasks = service.board, service.tasks
        self._ledger, self._turn = _Ledger(), threading.Lock()

    def collect(self) -> Iterable[Metric]:
        with self._turn:
            view = self._board.view
            for state in view.runs.values():
                self._ledger.follow(state)
            return [*self._present(), *self._work(view), *self._models(view), *self._log(view)]

    def _present(self) -> Iterator[Metric]:
        """Of the runs that `/status` covers."""
        tally, agents, current = self._tasks.tally(), self._tasks.agents(), self._board.current()
        going = [state for state in self._board.scope() if not (state.sealed or state.abandoned)]
        runs = Figures(("run", self._board.summary(state).status) for state in going)
        phases = sum((self._ledger.runs.get(state.run_id, Figures()) for state in going), Figures())
        oldest = min((agent["started_at"] for agent in agents), default=None)
        budget, charged = (current.conditions.budget, current.spent) if current else (None, 0)
        yield _family("tasks", "Tasks, as /status counts them.", {(s,): tally.count(s) for s in _STATUSES}, "status")
        yield _family("runs", "Runs that have not ended.", _each(_UNFINISHED, runs, "run"), "status")
        yield _family("merge_queue", "Changes that wait to land.", _each(_QUEUE, phases, "phase"), "phase")
        yield _single("agents", "Agents at work.", len(agents))
        yield _single("oldest_agent_age_seconds", "How long the oldest agent has been at work.", _age(oldest))
        yield _single("run_budget_usd", "The current run's budget, if it has one.", budget and budget / MICRO)
        yield _single("run_charged_usd", "What counts against that budget, once any does.", charged / MICRO or None)

    def _work(self, view: View) -> Iterator[Metric]:
        total, verdicts = self._ledger.total, Figures(("run", state.status) for state in view.runs.values())
        yield _family("runs_sealed_total", "Runs that ended.", _each(get_args(Verdict), verdicts, "run"), "verdict")
        yield _family("tasks_settled_total", "Tasks that ended.", _each(sorted(SETTLED), total, "phase"), "outcome")
        yield _single("attempts_total", "Agents that were started.", total["attempts", ""])
        causes = _each(get_args(Cause), total, "failures")
        yield _family("attempt_failures_total", "Attempts that did not land.", causes, "cause")
        # One series is there from the start, so that a sum shows the first denial as an increase.
        denied = Counter[tuple[str, ...]](
            {(OTHER, OTHER): sum(itertools.islice(view.denied.values(), MAX_DENIALS, None))}
        )
        for (action, rule), times in itertools.islice(view.denied.items(), MAX_DENIALS):
            denied[action, one_line(rule, 100)] += times
        yield _family("denials_total", "Actions that the policy gate denied.", denied, "action", "rule")

    def _models(self, view: View) -> Iterator[Metric]:
        total, named = self._ledger.total, Figures()
        labels = {model: one_line(model, 100) or OTHER for model in view.models}
        for (kind, model), number in total.items():
            named[kind, labels.get(model, OTHER)] += number
        models = sorted(model for kind, model in named if kind == "calls")
        tokens: dict[tuple[str, ...], float] = {
            (model, way): named[way, model] for model in models for way in ("input", "output") if named["input", model]
        }
        costs: dict[tuple[str, ...], float] = {
            (model, "observed"): named["micro", model] / MICRO
            for model in models
            if named["calls", model] > named["unpriced", model]
        }
        if total["reported", ""]:
            costs[OTHER, "reported"] = total["reported", ""] / MICRO
        yield _family("model_calls_total", "Calls through the gateway.", _each(models, named, "calls"), "model")
        yield _family("unpriced_calls_total", "Calls of unknown cost.", _each(models, named, "unpriced"), "model")
        yield _family("tokens_total", "Tokens that the gateway saw.", tokens, "model", "direction")
        yield _family("cost_usd_total", "The cost that is known.", costs, "model", "source")
        yield _single("unknown_cost_attempts_total", "Attempts that ended at an unknown cost.", total["unknown", ""])

    def _log(self, view: View) -> Iterator[Metric]:
        yield _single("log_sound", "1 while the log is what its checkpoint signed.", int(not view.problem))
        yield _single("log_records_total", "Records that a checkpoint covers.", view.size)
        yield _single("checkpoint_age_seconds", "Time since the last checkpoint.", _age(epoch(view.last_time)))


def router_for(service: Service) -> APIRouter:
    router, collector = APIRouter(tags=["status"]), Metrics(service)

    @router.get("/metrics", response_class=Response, responses={200: {"content": {_FORMAT: {}}}})
    def metrics(caller: Reader) -> Response:
        """In Prometheus's text format."""
        service.board.refresh()
        return Response(generate_latest(collector), media_type=_FORMAT)

    return router
