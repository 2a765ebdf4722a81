"""Serves `/metrics` for Prometheus. Each counter is a sum over the whole log, so it is the same after a restart."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from fastapi import APIRouter, Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bernstein.api.formatting import one_line
from bernstein.api.money import MICRO
from bernstein.api.serving.projection import LogView, epoch
from bernstein.api.serving.task_figures import FAILURE_CAUSES, RUN_VERDICTS, TASK_OUTCOMES, Figures, FigureTotals
from bernstein.server.dependencies import Reader, Service

MAX_DENIALS = 100
"""How many pairs of action and rule get a series of their own. The log's first pairs do, so none loses it."""
OTHER = "other"
_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_STATUSES = ("open", "claimed", "in_progress", "pending_approval", "done", "failed", "blocked", "cancelled")
_QUEUE = ("queued", "checking", "awaiting")
_UNFINISHED = ("running", "paused", "interrupted")


def _family(name: str, description: str, samples: Mapping[tuple[str, ...], float], *labels: str) -> Metric:
    """Return a metric with these labels: a counter if its name ends in `_total`, and otherwise a gauge."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"bernstein_{name}", description, labels=labels)
    for values, number in samples.items():
        family.add_metric(values, number)
    return family


def _unlabelled(name: str, description: str, number: float | None) -> Metric:
    """Return a metric without labels. A number that is unknown gives no sample."""
    return _family(name, description, {} if number is None else {(): number})


def _samples_for(values: Iterable[str], figures: Figures, kind: str) -> dict[tuple[str, ...], float]:
    """Return a sample of that kind of figure for each label value, even where it is zero."""
    return {(value,): figures[kind, value] for value in values}


def _age(stamp: float | None) -> float | None:
    return None if stamp is None else round(max(time.time() - stamp, 0), 3)


class Metrics(Collector):
    """Collects the metrics from the run projection at each scrape."""

    def __init__(self, service: Service) -> None:
        self._projection = service.projection
        self._tasks = service.tasks
        self._totals = FigureTotals()
        self._lock = threading.Lock()

    def collect(self) -> Iterable[Metric]:
        with self._lock:
            view = self._projection.view
            for state in view.runs.values():
                self._totals.update(state)
            return [
                *self._current_gauges(),
                *self._task_counters(view),
                *self._model_counters(view),
                *self._log_metrics(view),
            ]

    def _current_gauges(self) -> Iterator[Metric]:
        """Yield the gauges of the runs that `/status` covers."""
        tally = self._tasks.task_counts()
        agents = self._tasks.agents()
        current = self._projection.current_run()
        unfinished = [state for state in self._projection.listed_runs() if not (state.sealed or state.abandoned)]
        runs = Figures(("run", self._projection.summary(state).status) for state in unfinished)
        phases = sum((self._totals.by_run.get(state.run_id, Figures()) for state in unfinished), Figures())
        oldest = min((agent["started_at"] for agent in agents), default=None)
        budget = current.environment.budget if current else None
        charged = current.spent if current else 0
        yield _family(
            "tasks",
            "Tasks, as /status counts them.",
            {(status,): tally.count(status) for status in _STATUSES},
            "status",
        )
        yield _family("runs", "Runs that have not ended.", _samples_for(_UNFINISHED, runs, "run"), "status")
        yield _family("merge_queue", "Changes that wait to land.", _samples_for(_QUEUE, phases, "phase"), "phase")
        yield _unlabelled("agents", "Agents at work.", len(agents))
        yield _unlabelled("oldest_agent_age_seconds", "How long the oldest agent has been at work.", _age(oldest))
        yield _unlabelled("run_budget_usd", "The current run's budget, if it has one.", budget and budget / MICRO)
        yield _unlabelled("run_charged_usd", "What counts against that budget, once any does.", charged / MICRO or None)

    def _task_counters(self, view: LogView) -> Iterator[Metric]:
        """Yield the counters of runs, tasks, attempts and denials."""
        total = self._totals.total
        verdicts = Figures(("run", state.status) for state in view.runs.values())
        yield _family("runs_sealed_total", "Runs that ended.", _samples_for(RUN_VERDICTS, verdicts, "run"), "verdict")
        yield _family(
            "tasks_settled_total", "Tasks that ended.", _samples_for(TASK_OUTCOMES, total, "phase"), "outcome"
        )
        yield _unlabelled("attempts_total", "Agents that were started.", total["attempts", ""])
        causes = _samples_for(FAILURE_CAUSES, total, "failures")
        yield _family("attempt_failures_total", "Attempts that did not land.", causes, "cause")
        # One series is there from the start, so that a sum shows the first denial as an increase.
        denied = Counter[tuple[str, ...]](
            {(OTHER, OTHER): sum(itertools.islice(view.denied.values(), MAX_DENIALS, None))}
        )
        for (action, rule), times in itertools.islice(view.denied.items(), MAX_DENIALS):
            denied[action, one_line(rule, 100)] += times
        yield _family("denials_total", "Actions that the policy gate denied.", denied, "action", "rule")

    def _model_counters(self, view: LogView) -> Iterator[Metric]:
        """Yield the counters of calls, tokens and cost. Only the log's first models get a label of their own."""
        total = self._totals.total
        by_model = Figures()
        labels = {model: one_line(model, 100) or OTHER for model in view.models}
        for (kind, model), number in total.items():
            by_model[kind, labels.get(model, OTHER)] += number
        models = sorted(model for kind, model in by_model if kind == "calls")
        tokens: dict[tuple[str, ...], float] = {
            (model, direction): by_model[direction, model]
            for model in models
            for direction in ("input", "output")
            if by_model["input", model]
        }
        costs: dict[tuple[str, ...], float] = {
            (model, "observed"): by_model["micro", model] / MICRO
            for model in models
            if by_model["calls", model] > by_model["unpriced", model]
        }
        if total["reported", ""]:
            costs[OTHER, "reported"] = total["reported", ""] / MICRO
        yield _family(
            "model_calls_total", "Calls through the gateway.", _samples_for(models, by_model, "calls"), "model"
        )
        yield _family(
            "unpriced_calls_total", "Calls of unknown cost.", _samples_for(models, by_model, "unpriced"), "model"
        )
        yield _family("tokens_total", "Tokens that the gateway saw.", tokens, "model", "direction")
        yield _family("cost_usd_total", "The cost that is known.", costs, "model", "source")
        yield _unlabelled(
            "unknown_cost_attempts_total", "Attempts that ended at an unknown cost.", total["unknown", ""]
        )

    def _log_metrics(self, view: LogView) -> Iterator[Metric]:
        yield _unlabelled("log_sound", "1 while the log is what its checkpoint signed.", 0 if view.problem else 1)
        yield _unlabelled("log_records_total", "Records that a checkpoint covers.", view.size)
        yield _unlabelled("checkpoint_age_seconds", "Time since the last checkpoint.", _age(epoch(view.last_time)))


def router_for(service: Service) -> APIRouter:
    """Return the router that serves `/metrics` for this service."""
    router = APIRouter(tags=["status"])
    collector = Metrics(service)

    @router.get("/metrics", response_class=Response, responses={200: {"content": {_FORMAT: {}}}})
    def metrics(caller: Reader) -> Response:
        """Return the metrics in Prometheus's text format."""
        service.projection.refresh()
        return Response(generate_latest(collector), media_type=_FORMAT)

    return router
