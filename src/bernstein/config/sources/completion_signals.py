"""A task's completion signals: the checks that only this task's work must pass."""

from collections.abc import Sequence
from typing import Annotated, Literal, get_args

from pydantic import Field

from bernstein.config.reading.model import YamlModel
from bernstein.config.reading.nodes import checked_path
from bernstein.config.reading.schema import Called
from bernstein.evidence.records.spec import Check

_SignalType = Literal[
    "path_exists", "glob_exists", "test_passes", "command", "file_contains", "llm_review", "llm_judge"
]
SIGNAL_TYPES: tuple[str, ...] = get_args(_SignalType)


class SignalEntry(YamlModel):
    """One signal. As in the original Bernstein, its value can be given under any of several keys."""

    subject = "a completion signal"

    type: Annotated[_SignalType, Called("signal type")] = Field(
        description="What is checked.", examples=["`type: test_passes` or `type: path_exists`"]
    )
    value: str = Field("", description="The path, glob, command or question.")
    path: str = Field("", description="The path.")
    command: str = Field("", description="The shell command.")
    run: str = Field("", description="The same as `command`.")
    contains: str = Field("", description="The text that the file must hold.")

    def build(self, number: int) -> Check:
        """Return the check for this signal, which is the task's `number`th."""
        name, node = f"signal-{number}", self.source.node
        folder = self.source.context.project_folder
        values = [value for value in (self.value, self.path, self.command, self.run) if value]
        if self.type in ("llm_review", "llm_judge"):
            return review_check(number, " ".join(filter(None, [*values, self.contains])))
        if not values:
            raise node.error(f"this {self.type} signal says nothing to check. Add `value:`.")
        if self.type == "file_contains":
            file, text = self._file_and_text()
            return Check(name=name, kind="file_contains", target=checked_path(node, file, folder), text=text)
        if len(set(values)) > 1 or self.contains:
            raise node.error(f"a {self.type} signal checks one value, and this has several. Make a signal for each.")
        if self.type in ("path_exists", "glob_exists"):
            return Check(name=name, kind=self.type, target=checked_path(node, values[0], folder))
        return Check(name=name, kind="tests" if self.type == "test_passes" else "command", target=values[0])

    def _file_and_text(self) -> tuple[str, str]:
        """Return what a `file_contains` signal looks in and for, from two keys or from `PATH :: TEXT`."""
        node = self.source.node
        if self.command or self.run or (self.path and self.value and self.contains):
            raise node.error("a file_contains signal checks one file for one text, and this has several. Split it.")
        if self.path and (self.contains or self.value):
            return self.path, self.contains or self.value
        if self.contains:
            return self.value, self.contains
        file, _, text = (self.value or self.path).partition(" :: ")
        if not file or not text.strip():
            raise node.error(
                'file_contains needs a file and a text. Write `value: "PATH :: TEXT"`, or path and contains.'
            )
        return file, text.strip()


def review_check(number: int, question: str = "") -> Check:
    """Return a signal that a reviewing model must agree with."""
    return Check(name=f"signal-{number}", kind="review", target=question or "The change does what the task asks.")


def build_signals(entries: Sequence[SignalEntry], *, require_review: bool) -> tuple[Check, ...]:
    """Return a task's signals. With `require_review`, a review is added unless one of them is a review already."""
    signals = [entry.build(number) for number, entry in enumerate(entries, 1)]
    if require_review and all(signal.kind != "review" for signal in signals):
        signals.append(review_check(len(signals) + 1))
    return tuple(signals)
