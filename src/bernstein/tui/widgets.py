"""Lists that draw only the lines in sight. Textual's own table and log measure every row on each change."""

from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, Literal

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from bernstein.tui import styles

Fold = Literal["words", "cells", "cut"]


def _chopped(line: str, room: int) -> Iterator[str]:
    """All but ASCII counts as two cells. Terminals draw some of what Rich counts as none, which would hide the rest."""
    start = used = 0
    for place, char in enumerate(line):
        cells = 1 if char.isascii() else 2
        if used + cells > room:
            yield line[start:place]
            start, used = place, 0
        used += cells
    yield line[start:]


class _Lines(ScrollView):
    @property
    def room(self) -> int:
        return max(self.scrollable_content_region.width, 4)

    def strip(self, line: Text, style: str = "") -> Strip:
        whole = Text.assemble(styles.fitted(line, self.room), style=style, end="")
        segments = self.app.console.render(whole, self.app.console.options.update(width=self.room, no_wrap=True))
        return Strip(segments).apply_style(self.rich_style)


class Pager(_Lines, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "scroll_down", show=False),
        Binding("k", "scroll_up", show=False),
        Binding("space", "page_down", show=False),
    ]

    def __init__(self, name: str, title: str = "", fold: Fold = "words", *, tail: bool = False) -> None:
        """With `tail` it keeps to the end, unless it was scrolled away from there."""
        super().__init__(id=name)
        self.border_title, self._fold, self._tail = title or None, fold, tail
        self._given: Sequence[Text] = ()
        self._rows: list[Text] = []
        self._folded_for, self._following = 0, tail

    def show(self, lines: Sequence[Text], *, afresh: bool = False) -> None:
        self._following |= afresh and self._tail
        if lines != self._given:
            self._given, self._folded_for = lines, 0
        self.on_resize()

    def on_resize(self) -> None:
        if self.size.width and self._folded_for != self.room:
            self._folded_for = room = self.room
            self._rows = [row for line in self._given for row in self._folded(line, room)]
            following, self.virtual_size = self._following, Size(0, len(self._rows))
            self._following = following
            self.refresh(layout=True)
        if self._following:
            self.scroll_end(animate=False)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._following = self._tail and new_value >= self.max_scroll_y

    def _folded(self, line: Text, room: int) -> Iterator[Text]:
        if self._fold == "cells":
            # The mark keeps the rest of a long line from passing for a line of its own.
            for place, part in enumerate(_chopped(line.plain, room - 2)):
                yield Text.assemble(("↳ " * bool(place), styles.DIM), Text(part, line.style))
        elif self._fold == "cut" or line.cell_len <= room:
            yield line
        else:
            first, *rest = line.wrap(self.app.console, room - 2)
            yield from (first, *(Text.assemble("  ", row) for row in rest))

    def render_line(self, y: int) -> Strip:
        place = y + self.scroll_offset.y
        return self.strip(self._rows[place] if place < len(self._rows) else Text())


class TaskList(_Lines, can_focus=True):
    """Until a task is chosen, the cursor is on the first. Then it goes with that task."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "move(-1000000)", show=False),
        Binding("end", "move(1000000)", show=False),
    ]

    class Moved(Message):
        pass

    def __init__(self) -> None:
        super().__init__(id="tasks")
        self._names: list[str] = []
        self._row: Callable[[str | None, int], Text] = lambda *_: Text()
        self._chosen: str | None = None
        self._place = 0

    @property
    def current(self) -> str | None:
        return self._names[self._place] if self._names else None

    def show(self, names: list[str], row: Callable[[str | None, int], Text]) -> None:
        before = self._place
        self._names, self._row, self.virtual_size = names, row, Size(0, len(names) + 1)
        self._place = names.index(self._chosen) if self._chosen in names else 0
        if self._place != before:
            self.call_after_refresh(self._reveal)
        self.refresh()

    def _reveal(self) -> None:
        self.scroll_to_region(Region(0, self._place, 1, 2), animate=False, immediate=True)

    def action_move(self, by: int) -> None:
        self._place = max(min(self._place + by, len(self._names) - 1), 0)
        self._chosen = self.current
        self._reveal()
        self.refresh()
        self.post_message(self.Moved())

    def action_page(self, by: int) -> None:
        self.action_move(by * max(self.size.height - 2, 1))

    def on_click(self, event: events.Click) -> None:
        if (at := event.get_content_offset(self)) and at.y:
            self.action_move(at.y - 1 + self.scroll_offset.y - self._place)

    def render_line(self, y: int) -> Strip:
        if (place := y - 1 + self.scroll_offset.y) >= len(self._names):
            return self.strip(Text())
        line, current = self._row(self._names[place] if y else None, self.room - 2), y and place == self._place
        return self.strip(
            Text.assemble(("▌" if current else " ", styles.BLUE), line), f"on {styles.RAISED}" * bool(current)
        )
