"""What the dashboard shows of a run at one moment."""

import time
from collections import Counter
from collections.abc import Mapping

from rich.text import Text

from bernstein.api.formatting import count
from bernstein.api.money import MICRO, format_dollars
from bernstein.api.serving.dashboard import CostTotal, running_checks
from bernstein.api.serving.projection import Summary, TaskState, epoch
from bernstein.tui import styles
from bernstein.tui.styles import AMBER, BLUE, DIM, GREEN, RED, STATUSES, VIOLET, fitted, joined, plain

MAX_LISTED = 200
"""How many entries of the merge queue, and how many denials, are listed."""
_RUN_COLOURS = {"running": BLUE, "done": GREEN, "failed": RED, "abandoned": DIM}
_RANK = {status: rank for rank, status in enumerate(STATUSES)}


def _format_money(micro: int) -> str:
    return f"${micro / MICRO:.2f}" if micro >= MICRO // 100 or not micro else "<$0.01"


def _format_cost(total: CostTotal) -> str:
    """Format a cost, with a plus sign if some attempts' cost is unknown."""
    if total.micro is None:
        return "unknown"
    return _format_money(total.micro) + ("+" if total.unknown_attempts else "")


def _agent_and_model(task: TaskState) -> str:
    route = task.last_attempt.route
    return " · ".join(filter(None, (route.agent, task.last_attempt.model or route.model)))


class RunSnapshot:
    """One run at one moment. Making it and calling `about` read blobs; the other methods read nothing."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        self.state = summary.state
        self.total = summary.total
        tasks = self.state.tasks
        self.statuses = {name: summary.task_status(task) for name, task in tasks.items()}
        self.order = sorted(tasks, key=lambda name: _RANK[self.statuses[name]])
        self.at_work = [name for name in tasks if summary.live and tasks[name].phase == "running"]
        self.queue = [task for task in tasks.values() if task.phase in ("checking", "awaiting", "queued")]
        by_arrival = self.state.spec.land == "ready"
        self.queue.sort(key=lambda task: (_RANK[self._queue_status(task)], task.arrived if by_arrival else 0))
        self.denials = [joined(Text("✗", RED), plain(denial), by=" ") for denial in reversed(summary.denials())]
        self.notes = [line for note in summary.notes() for line in styles.lines(note)]
        self._counts = Counter(self.statuses[task.spec.id] for task in self.state.work_tasks)
        self._id_width = min(max(map(len, ["Task", *tasks])), 18)

    @staticmethod
    def _queue_status(task: TaskState) -> str:
        return "awaiting_approval" if task.phase == "awaiting" else task.phase

    def _elapsed(self, began: str, ended: str = "") -> str:
        """Format the time from `began` to `ended`, or else to now, or to the last record if no engine is alive."""
        end = epoch(ended) or (time.time() if self.summary.live else epoch(self.state.now))
        return styles.duration((end or 0) - (epoch(began) or 0)) if began else ""

    def heading(self, width: int) -> list[Text]:
        """Return the two lines at the top: the run with its cost, and a bar of its tasks' statuses."""
        state = self.state
        status = self.summary.status
        word = "draining" if status == "running" and state.draining else status
        badge = Text(f" {word.upper()} ", f"bold {styles.BACK} on {_RUN_COLOURS.get(word, AMBER)}")
        unconfined = Text("" if state.always_confined else "unconfined", f"bold {AMBER}")
        elapsed = self._elapsed(state.began)
        id_and_time = Text(f"{state.run_id}  {elapsed}" if width >= 100 else elapsed, DIM)
        spend = self._spend(width // 8)
        name = plain(self.summary.name, "bold")
        name.truncate(max(width - len(joined(badge, unconfined, id_and_time, spend)) - 2, 1), overflow="ellipsis")
        first = joined(fitted(joined(badge, name, unconfined, id_and_time), width - len(spend) - 2), spend)

        present = [
            (self._counts[task_status], *STATUSES[task_status])
            for task_status in reversed(STATUSES)
            if self._counts[task_status]
        ]
        counts = joined(*(Text(f"{mark} {number} {label}", colour) for number, mark, label, colour in present))
        if len(counts) > width - 12:
            counts = joined(*(Text(f"{mark} {number}", colour) for number, mark, _, colour in present))
        shares = [(number, colour) for number, _, label, colour in present if label != "pending"]
        return [first, joined(styles.bar(shares, self._counts.total(), max(width - len(counts) - 2, 8)), counts)]

    def _spend(self, width: int) -> Text:
        """Return the cost so far, with a gauge if the run has a budget."""
        spent = self.state.spent
        budget = self.state.environment.budget
        if not budget:
            return Text(f"cost {_format_cost(self.total)}")
        if spent >= budget:
            colour = RED
        elif spent * 100 >= budget * 80:
            colour = AMBER
        else:
            colour = GREEN
        gauge = joined(styles.bar([(spent, colour)], budget, width), Text(f"{spent * 100 // budget}%", colour), by=" ")
        return joined(f"cost {_format_cost(self.total)} of {format_dollars(budget)}", gauge if spent else "", by=" ")

    def row(self, name: str | None, width: int) -> Text:
        """Return a task's row of the task list, or for None the columns' headings."""
        cells = [Text(word, DIM) for word in ("  Status", "Task", "Title", "Agent", "Try", "Time", "Cost")]
        if name:
            task = self.state.tasks[name]
            mark, word, colour = STATUSES[self.statuses[name]]
            cells = [Text(f"{mark} {word}", colour), plain(name, "bold"), plain(task.spec.title)]
            if started := [attempt for attempt in task.attempts if attempt.spawn]:
                took = self._elapsed(started[0].began, task.finished or started[-1].ended)
                figures = (_agent_and_model(task), str(len(started)), took, _format_cost(CostTotal.of(started)))
                cells += [plain(figure, DIM) for figure in figures]
        agent_width = 24 if width >= 110 else 0
        widths = [13, self._id_width, 0, agent_width, 3, 5, 8]
        # The title gets the width that is left.
        widths[2] = max(width - sum(column_width + 2 for column_width in widths if column_width), 1)
        for cell, cell_width in zip(cells[4:], widths[4:], strict=False):
            cell.pad_left(max(cell_width - len(cell), 0))
        return joined(
            *(fitted(cell, cell_width) for cell, cell_width in zip(cells, widths, strict=False) if cell_width)
        )

    def agents(self, printed: Mapping[str, str]) -> list[Text]:
        """Return two lines for each running agent, the second being the last line that it printed."""
        lines = []
        for name in self.at_work:
            task = self.state.tasks[name]
            last = printed.get(name, "").rstrip().rpartition("\n")[2]
            about = plain(f"{self._elapsed(task.last_attempt.began)}  {_agent_and_model(task)}", DIM)
            lines += [joined(Text.assemble(("● ", BLUE), plain(name, "bold")), about), plain(f"  {last[:300]}")]
        return lines or [Text("No agent is at work.", DIM)]

    def merge_queue(self) -> list[Text]:
        """Return a line for each check of the whole run that is running, and for each change that waits to land."""
        checks = running_checks(self.summary)
        lines = [plain(f"◐ {check.name} runs on the {check.purpose}", VIOLET) for check in checks if not check.task]
        running = {check.task: f"checking: {check.name}" for check in checks}
        for task in self.queue[:MAX_LISTED]:
            mark, word, colour = STATUSES[self._queue_status(task)]
            name = task.spec.id
            files = Text(count(task.last_attempt.collected.files, "file") if task.last_attempt.collected else "", DIM)
            head = Text.assemble((f"{mark} ", colour), fitted(plain(name, "bold"), self._id_width))
            lines.append(joined(head, plain(running.get(name, word), colour), files))
        return lines + _overflow_line(len(self.queue)) or [Text("Nothing waits to land.", DIM)]

    def denied(self) -> list[Text]:
        """Return a line for each of the latest denials."""
        return self.denials[:MAX_LISTED] + _overflow_line(len(self.denials)) or [Text("Nothing was denied.", DIM)]

    def about(self, name: str) -> list[Text]:
        """Return the lines that describe one task. This reads blobs, so it must not run on the screen's thread."""
        task = self.state.tasks[name]
        mark, _, colour = STATUSES[self.statuses[name]]
        lines = [Text.assemble((f"{mark} ", colour), plain(f"{name}: {task.spec.title}", "bold"))]
        if explanation := self.summary.why(task):
            lines += styles.lines(explanation.headline, colour)
        elif unfinished := [
            dependency for dependency in task.spec.depends_on if not self.state.tasks[dependency].is_finished
        ]:
            lines.append(plain(f"waits for {', '.join(unfinished)}", DIM))
        if task.attempts:
            landed = f" · landed as {task.commit[:10]}" if task.commit else ""
            results = task.last_attempt.candidate.results if task.last_attempt.candidate else ()
            checks = (
                plain(f"✓ {check.name}", GREEN) if check.status == "passed" else plain(f"✗ {check.name}", RED)
                for check in results
            )
            lines.append(
                joined(plain(f"{_agent_and_model(task)} · attempt {len(task.attempts)}{landed}", DIM), *checks)
            )
        return lines + [plain(flag, AMBER) for flag in self.summary.flags(task)]


def _overflow_line(number: int) -> list[Text]:
    """Return a line that counts the entries beyond `MAX_LISTED`, if there are any."""
    return [Text(f"and {number - MAX_LISTED} more", DIM)] if number > MAX_LISTED else []
