"""Collects the warnings that arise while input files are read."""

from dataclasses import dataclass, field

from bernstein.config.reading.document import Node
from bernstein.text.display import one_line


@dataclass
class Diagnostics:
    """The warnings about one or more input files. Errors are raised, and never collected here."""

    notes: list[str] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)
    """The keys that have no effect, each with the first place where it was seen."""

    def warn(self, node: Node, message: str) -> None:
        """Add a warning about the node's line."""
        self.notes.append(f"{node.file}:{node.line}: {message}")

    def ignore(self, key: str, node: Node) -> None:
        """Name the key in the one warning about keys that have no effect."""
        self.ignored.setdefault(one_line(key, 60), f"{node.file}:{node.line}")

    def include(self, other: "Diagnostics") -> None:
        """Add the warnings of another file."""
        self.notes += other.notes
        for key, location in other.ignored.items():
            self.ignored.setdefault(key, location)

    def warnings(self) -> list[str]:
        """Return the warnings to show, with all ignored keys in the last one."""
        keys = ", ".join(f"{key} ({location})" for key, location in self.ignored.items())
        return [*self.notes, f"these keys have no effect: {keys}"] if keys else self.notes
