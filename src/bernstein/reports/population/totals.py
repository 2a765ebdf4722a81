"""Adds up spend, and the lines that agents and others wrote, by person, team and model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from bernstein.evidence.records.money import to_usd
from bernstein.evidence.state import Attempt
from bernstein.reports.population.rows import UNKNOWN, People, Row, attempt_of
from bernstein.verify.population.accounts import Population


@dataclass
class _Total:
    runs: set[str] = field(default_factory=set)
    cost: int = 0
    cost_complete: bool = True
    lines: dict[str, int] = field(default_factory=lambda: {"agent_lines": 0, "edited_lines": 0, "other_lines": 0})

    def fields(self, all_lines: int) -> Row:
        share = round(self.lines["agent_lines"] / all_lines, 4) if all_lines else None
        spend = {"runs": len(self.runs), "cost_usd": to_usd(self.cost), "cost_complete": self.cost_complete}
        return spend | self.lines | {"agent_share": share}


def _costs_by_model(attempt: Attempt) -> Iterator[tuple[str, int, bool]]:
    """Yield each model of an attempt, its known cost, and whether that is all of its cost."""
    if attempt.by_model and attempt.reported_cost is None:
        for model, spend in attempt.by_model.items():
            yield model, spend.known, not (spend.unpriced or spend.estimated)
    elif not (attempt.used_no_model or attempt.provider_refusals) or attempt.cost:
        yield attempt.model or UNKNOWN, attempt.cost or 0, attempt.cost is not None


def totals(populations: Iterable[Population], people: People) -> Row:
    """Return the totals. Spend is that of the runs that ended in the period, whether or not their work was merged.

    A person's or a team's share is of their own added lines, and a model's is of everyone's.
    """
    groups: dict[str, dict[str, _Total]] = {name: defaultdict(_Total) for name in ("person", "team", "model")}
    overall = _Total()

    def affected(person: str, model: str | None) -> list[_Total]:
        found = [overall, groups["person"][person], groups["team"][people.team(person)]]
        return [*found, groups["model"][model]] if model else found

    for population in populations:
        for run in (population.runs[name] for name in population.runs_of_period):
            tasks = run.evidence.history.state.tasks.values() if run.evidence else ()
            for total in affected(people.of_run(run), None) if run.evidence else ():
                total.runs.add(run.run_id)
            for attempt in (attempt for task in tasks for attempt in task.attempts if attempt.spawn):
                for model, cost, is_complete in _costs_by_model(attempt):
                    for total in affected(people.of_run(run), model):
                        total.runs.add(run.run_id)
                        total.cost += cost
                        total.cost_complete &= is_complete
        for account in population.accounts:
            found = account.attribution
            for kind, files in (("agent_lines", found.agents), ("edited_lines", found.edited)):
                for path, (*_, landing) in files.items():
                    last = attempt_of(landing, population.runs)
                    for total in affected(
                        people.of_run(population.runs[landing.run_id]), (last and last.model) or UNKNOWN
                    ):
                        total.lines[kind] += account.added_lines[path]
            for total in affected(people.of_other_work(account), None) if found.others else ():
                total.lines["other_lines"] += account.other_lines

    all_lines = sum(overall.lines.values())
    result: Row = {"totals": overall.fields(all_lines)}
    for group, members in groups.items():
        rows = [
            {"name": name, **total.fields(all_lines if group == "model" else sum(total.lines.values()))}
            for name, total in members.items()
        ]
        result[f"by_{group}"] = sorted(rows, key=lambda row: (-row["cost_usd"], -row["agent_lines"], row["name"]))
    return result
