"""Scrolling lists that draw only the visible lines. Textual's own table and log measure every row on each change."""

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
"""How a long line is shown: wrapped between words, wrapped at any cell, or cut off."""


def _split_by_cells(line: str, width: int) -> Iterator[str]:
    """Split a line into pieces of at most `width` cells, counting every character outside ASCII as two.

    Terminals draw some characters that Rich counts as having no width, which would push the rest of the line out of
    sight.
    """
    start = used = 0
    for index, char in enumerate(line):
        cells = 1 if char.isascii() else 2
        if used + cells > width:
            yield line[start:index]
            start = index
            used = 0
        used += cells
    yield line[start:]


class _Lines(ScrollView):
    """A scroll view that renders one line of text at a time."""

    @property
    def text_width(self) -> int:
        return max(self.scrollable_content_region.width, 4)

    def strip(self, line: Text, style: str = "") -> Strip:
        """Render a line at exactly the view's width."""
        fitted = Text.assemble(styles.fitted(line, self.text_width), style=style, end="")
        segments = self.app.console.render(fitted, self.app.console.options.update(width=self.text_width, no_wrap=True))
        return Strip(segments).apply_style(self.rich_style)


class Pager(_Lines, can_focus=True):
    """A pane of text that scrolls."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "scroll_down", show=False),
        Binding("k", "scroll_up", show=False),
        Binding("space", "page_down", show=False),
    ]

    def __init__(self, name: str, title: str = "", fold: Fold = "words", *, tail: bool = False) -> None:
        """With `tail` the pane follows the end of its text, unless the user has scrolled away from there."""
        super().__init__(id=name)
        self.border_title = title or None
        self._fold = fold
        self._tail = tail
        self._source_lines: Sequence[Text] = ()
        self._rows: list[Text] = []
        self._wrapped_width = 0
        self._following = tail

    def show(self, lines: Sequence[Text], *, afresh: bool = False) -> None:
        """Replace the text. With `afresh` it is about something new, so a `tail` pane follows the end again."""
        if afresh and self._tail:
            self._following = True
        if lines != self._source_lines:
            self._source_lines = lines
            self._wrapped_width = 0
        self.on_resize()

    def on_resize(self) -> None:
        """Wrap the lines again if the width or the text has changed."""
        if self.size.width and self._wrapped_width != self.text_width:
            self._wrapped_width = width = self.text_width
            self._rows = [row for line in self._source_lines for row in self._wrap_line(line, width)]
            following = self._following  # a new size can scroll the pane, which would change this
            self.virtual_size = Size(0, len(self._rows))
            self._following = following
            self.refresh(layout=True)
        if self._following:
            self.scroll_end(animate=False)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._following = self._tail and new_value >= self.max_scroll_y

    def _wrap_line(self, line: Text, width: int) -> Iterator[Text]:
        if self._fold == "cells":
            # The mark keeps the rest of a long line from passing for a line of its own.
            for index, part in enumerate(_split_by_cells(line.plain, width - 2)):
                yield Text.assemble(("↳ " if index else "", styles.DIM), Text(part, line.style))
        elif self._fold == "cut" or line.cell_len <= width:
            yield line
        else:
            first, *rest = line.wrap(self.app.console, width - 2)
            yield from (first, *(Text.assemble("  ", row) for row in rest))

    def render_line(self, y: int) -> Strip:
        index = y + self.scroll_offset.y
        return self.strip(self._rows[index] if index < len(self._rows) else Text())


class TaskList(_Lines, can_focus=True):
    """The list of tasks. The cursor is on the first row until a task is chosen, and then stays with that task."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "move(-1000000)", show=False),
        Binding("end", "move(1000000)", show=False),
    ]

    class Moved(Message):
        """Posted when the user moves the cursor."""

    def __init__(self) -> None:
        super().__init__(id="tasks")
        self._task_ids: list[str] = []
        self._row: Callable[[str | None, int], Text] = lambda *_: Text()
        self._chosen: str | None = None
        self._cursor = 0

    @property
    def current(self) -> str | None:
        """The id of the task under the cursor."""
        return self._task_ids[self._cursor] if self._task_ids else None

    def show(self, task_ids: list[str], row: Callable[[str | None, int], Text]) -> None:
        """Replace the tasks. `row` renders one task at a given width, or the headings for None."""
        before = self._cursor
        self._task_ids = task_ids
        self._row = row
        self.virtual_size = Size(0, len(task_ids) + 1)
        self._cursor = task_ids.index(self._chosen) if self._chosen in task_ids else 0
        if self._cursor != before:
            self.call_after_refresh(self._reveal)
        self.refresh()

    def _reveal(self) -> None:
        self.scroll_to_region(Region(0, self._cursor, 1, 2), animate=False, immediate=True)

    def action_move(self, steps: int) -> None:
        self._cursor = max(min(self._cursor + steps, len(self._task_ids) - 1), 0)
        self._chosen = self.current
        self._reveal()
        self.refresh()
        self.post_message(self.Moved())

    def action_page(self, steps: int) -> None:
        self.action_move(steps * max(self.size.height - 2, 1))

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and offset.y:
            self.action_move(offset.y - 1 + self.scroll_offset.y - self._cursor)

    def render_line(self, y: int) -> Strip:
        index = y - 1 + self.scroll_offset.y
        if index >= len(self._task_ids):
            return self.strip(Text())
        is_heading = y == 0
        line = self._row(None if is_heading else self._task_ids[index], self.text_width - 2)
        if not is_heading and index == self._cursor:
            return self.strip(Text.assemble(("▌", styles.BLUE), line), f"on {styles.RAISED}")
        return self.strip(Text.assemble((" ", styles.BLUE), line))
