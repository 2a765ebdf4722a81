"""Colours and marks. Others' text becomes `Text` here, which is never read as markup."""

from rich.text import Text

from bernstein.evidence.records.text import visible

TEXT, DIM, FAINT, BACK, RAISED = "#d5dbe5", "#8b96a8", "#394356", "#11151c", "#26324a"
GREEN, RED, AMBER, BLUE, VIOLET = "#7ccf8a", "#f47f7f", "#f0c05a", "#6cb6ff", "#c2a0fa"
STATUSES = {
    "awaiting_approval": ("◆", "approval", AMBER),
    "running": ("●", "running", BLUE),
    "checking": ("◐", "checking", VIOLET),
    "queued": ("◌", "queued", VIOLET),
    "interrupted": ("!", "interrupted", AMBER),
    "unverified": ("?", "unverified", AMBER),
    "failed": ("✗", "failed", RED),
    "blocked": ("■", "blocked", RED),
    "cancelled": ("-", "cancelled", DIM),
    "pending": ("·", "pending", DIM),
    "no_changes": ("✓", "no changes", GREEN),
    "done": ("✓", "done", GREEN),
}
"""A task's mark, word and colour. What most needs a person comes first."""


def plain(text: str, style: str = "") -> Text:
    """One line, with controls and what has no width spelled out."""
    return Text(visible(text).replace("\n", " ").expandtabs(4), style)


def lines(text: str, style: str = "") -> list[Text]:
    return [plain(line, style) for line in text.replace("\r\n", "\n").rstrip("\n").split("\n")] if text else []


def fitted(text: Text, width: int) -> Text:
    (text := text.copy()).truncate(max(width, 1), overflow="ellipsis", pad=True)
    return text


def joined(*parts: Text | str, by: str = "  ") -> Text:
    return Text(by).join(Text(part) if isinstance(part, str) else part for part in parts if part)


def bar(shares: list[tuple[int, str]], whole: int, width: int) -> Text:
    """Each share that is not nothing gets a cell."""
    drawn, so_far = Text(), 0
    shares = [share for share in shares if share[0]]
    for place, (number, colour) in enumerate(shares, 1):
        so_far += number
        end = min(max(so_far * width // max(whole, 1), len(drawn) + 1), width - len(shares) + place)
        drawn.append("━" * (end - len(drawn)), colour)
    return drawn.append("─" * (width - len(drawn)), FAINT)


def duration(seconds: float) -> str:
    minutes, rest = divmod(max(int(seconds), 0), 60)
    return f"{minutes // 60}h{minutes % 60:02d}" if minutes >= 60 else f"{minutes}:{rest:02d}"


def patch_lines(patch: str) -> list[Text]:
    """A line of a hunk begins with its sign, so a file cannot pass its own text off as a heading."""
    found, in_hunk = [], False
    for line in patch.split("\n"):
        in_hunk = line.startswith("@@") or (in_hunk and not line.startswith("diff "))
        if line.startswith("diff "):
            found.append(plain(line, f"bold {TEXT}"))
        else:
            found.append(plain(line, {"+": GREEN, "-": RED, "@": BLUE}.get(line[:1], "") if in_hunk else DIM))
    return found
