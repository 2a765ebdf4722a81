"""What the dashboard shows of a run at one moment. Making it reads blobs; drawing it reads nothing."""

import time
from collections import Counter
from collections.abc import Mapping

from rich.text import Text

from bernstein.engine.control.task_view import epoch
from bernstein.evidence.records.actions import RunCheck
from bernstein.evidence.records.money import MICRO, dollars
from bernstein.evidence.records.text import count
from bernstein.evidence.state import TaskState
from bernstein.reports.costs import Total
from bernstein.reports.summary import Summary
from bernstein.tui import styles
from bernstein.tui.styles import AMBER, BLUE, DIM, GREEN, RED, STATUSES, VIOLET, fitted, joined, plain

MAX_LISTED = 200
"""Of the merge queue, and of the denials."""
_RUNS = {"running": BLUE, "done": GREEN, "failed": RED, "abandoned": DIM}
_RANK = {status: place for place, status in enumerate(STATUSES)}


def _money(micro: int) -> str:
    return f"${micro / MICRO:.2f}" if micro >= MICRO // 100 or not micro else "<$0.01"


def _cost(total: Total) -> str:
    return "unknown" if total.micro is None else _money(total.micro) + "+" * bool(total.unknown_attempts)


def _who(task: TaskState) -> str:
    route = task.last.route
    return " · ".join(filter(None, (route.agent, task.last.model or route.model)))


class Picture:
    def __init__(self, summary: Summary) -> None:
        self.summary, self.state, self.total = summary, summary.state, summary.total
        tasks = self.state.tasks
        self.statuses = {name: summary.task_status(task) for name, task in tasks.items()}
        self.order = sorted(tasks, key=lambda name: _RANK[self.statuses[name]])
        self.at_work = [name for name in tasks if summary.live and tasks[name].phase == "running"]
        self.queue = [task for task in tasks.values() if task.phase in ("checking", "awaiting", "queued")]
        by_arrival = self.state.spec.land == "ready"
        self.queue.sort(key=lambda task: (_RANK[self._queued_as(task)], task.arrived * by_arrival))
        self.denials = [joined(Text("✗", RED), plain(said), by=" ") for said in reversed(summary.denials())]
        self.notes = [line for note in summary.notes() for line in styles.lines(note)]
        self._counts = Counter(self.statuses[task.spec.id] for task in self.state.work)
        self._id_width = min(max(map(len, ["Task", *tasks])), 18)

    @staticmethod
    def _queued_as(task: TaskState) -> str:
        return "awaiting_approval" if task.phase == "awaiting" else task.phase

    def _since(self, began: str, ended: str = "") -> str:
        end = epoch(ended) or (time.time() if self.summary.live else epoch(self.state.now))
        return styles.duration((end or 0) - (epoch(began) or 0)) if began else ""

    def heading(self, width: int) -> list[Text]:
        state, status = self.state, self.summary.status
        word = "draining" if status == "running" and state.draining else status
        badge = Text(f" {word.upper()} ", f"bold {styles.BACK} on {_RUNS.get(word, AMBER)}")
        unconfined = Text("" if state.always_confined else "unconfined", f"bold {AMBER}")
        where = Text(f"{state.run_id}  " * (width >= 100) + self._since(state.began), DIM)
        spend = self._spend(width // 8)
        name = plain(self.summary.name, "bold")
        name.truncate(max(width - len(joined(badge, unconfined, where, spend)) - 2, 1), overflow="ellipsis")
        first = joined(fitted(joined(badge, name, unconfined, where), width - len(spend) - 2), spend)

        present = [(self._counts[one], *STATUSES[one]) for one in reversed(STATUSES) if self._counts[one]]
        counts = joined(*(Text(f"{mark} {number} {said}", colour) for number, mark, said, colour in present))
        if len(counts) > width - 12:
            counts = joined(*(Text(f"{mark} {number}", colour) for number, mark, _, colour in present))
        shares = [(number, colour) for number, _, said, colour in present if said != "pending"]
        return [first, joined(styles.bar(shares, self._counts.total(), max(width - len(counts) - 2, 8)), counts)]

    def _spend(self, width: int) -> Text:
        spent, budget = self.state.spent, self.state.conditions.budget
        if not budget:
            return Text(f"cost {_cost(self.total)}")
        colour = RED if spent >= budget else AMBER if spent * 5 >= budget * 4 else GREEN
        gauge = joined(styles.bar([(spent, colour)], budget, width), Text(f"{spent * 100 // budget}%", colour), by=" ")
        return joined(f"cost {_cost(self.total)} of {dollars(budget)}", gauge if spent else "", by=" ")

    def row(self, name: str | None, width: int) -> Text:
        """With no name, the columns' headings."""
        cells = [Text(word, DIM) for word in ("  Status", "Task", "Title", "Agent", "Try", "Time", "Cost")]
        if name:
            task, (mark, word, colour) = self.state.tasks[name], STATUSES[self.statuses[name]]
            cells = [Text(f"{mark} {word}", colour), plain(name, "bold"), plain(task.spec.title)]
            if started := [attempt for attempt in task.attempts if attempt.spawn]:
                took = self._since(started[0].began, task.finished or started[-1].ended)
                figures = (_who(task), str(len(started)), took, _cost(Total.of(started)))
                cells += [plain(figure, DIM) for figure in figures]
        widths = [13, self._id_width, 0, 24 * (width >= 110), 3, 5, 8]
        widths[2] = max(width - sum(one + 2 for one in widths if one), 1)
        for cell, room in zip(cells[4:], widths[4:], strict=False):
            cell.pad_left(max(room - len(cell), 0))
        return joined(*(fitted(cell, room) for cell, room in zip(cells, widths, strict=False) if room))

    def agents(self, printed: Mapping[str, str]) -> list[Text]:
        found = []
        for name in self.at_work:
            task, last = self.state.tasks[name], printed.get(name, "").rstrip().rpartition("\n")[2]
            about = plain(f"{self._since(task.last.began)}  {_who(task)}", DIM)
            found += [joined(Text.assemble(("● ", BLUE), plain(name, "bold")), about), plain(f"  {last[:300]}")]
        return found or [Text("No agent is at work.", DIM)]

    def merge_queue(self) -> list[Text]:
        checks = [one for one in self.state.open.values() if isinstance(one, RunCheck) and self.summary.live]
        found = [plain(f"◐ {one.name} runs on the {one.purpose}", VIOLET) for one in checks if not one.task]
        running = {one.task: f"checking: {one.name}" for one in checks}
        for task in self.queue[:MAX_LISTED]:
            (mark, word, colour), name = STATUSES[self._queued_as(task)], task.spec.id
            files = Text(count(task.last.collected.files, "file") if task.last.collected else "", DIM)
            head = Text.assemble((f"{mark} ", colour), fitted(plain(name, "bold"), self._id_width))
            found.append(joined(head, plain(running.get(name, word), colour), files))
        return found + _more(len(self.queue)) or [Text("Nothing waits to land.", DIM)]

    def denied(self) -> list[Text]:
        return self.denials[:MAX_LISTED] + _more(len(self.denials)) or [Text("Nothing was denied.", DIM)]

    def about(self, name: str) -> list[Text]:
        """It reads blobs."""
        task, (mark, _, colour) = self.state.tasks[name], STATUSES[self.statuses[name]]
        found = [Text.assemble((f"{mark} ", colour), plain(f"{name}: {task.spec.title}", "bold"))]
        if why := self.summary.why(task):
            found += styles.lines(why.headline, colour)
        elif waits := [need for need in task.spec.depends_on if not self.state.tasks[need].settled]:
            found.append(plain(f"waits for {', '.join(waits)}", DIM))
        if task.attempts:
            landed = f" · landed as {task.commit[:10]}" if task.commit else ""
            results = task.last.candidate.results if task.last.candidate else ()
            checks = (
                plain(f"✓ {one.name}", GREEN) if one.status == "passed" else plain(f"✗ {one.name}", RED)
                for one in results
            )
            found.append(joined(plain(f"{_who(task)} · attempt {len(task.attempts)}{landed}", DIM), *checks))
        return found + [plain(flag, AMBER) for flag in self.summary.flags(task)]


def _more(number: int) -> list[Text]:
    return [Text(f"and {number - MAX_LISTED} more", DIM)] * (number > MAX_LISTED)
