"""The dashboard's colours and marks. Untrusted text becomes a rich `Text` here, which is never parsed as markup."""

from rich.text import Text

from bernstein.api.formatting import visible

TEXT = "#d5dbe5"
DIM = "#8b96a8"
FAINT = "#394356"
BACK = "#11151c"
RAISED = "#26324a"
GREEN = "#7ccf8a"
RED = "#f47f7f"
AMBER = "#f0c05a"
BLUE = "#6cb6ff"
VIOLET = "#c2a0fa"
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
"""The mark, word and colour for each status of a task. The statuses that most need a person come first."""


def plain(text: str, style: str = "") -> Text:
    """Return the text as one line, with control characters and characters of no width spelled out."""
    return Text(visible(text).replace("\n", " ").expandtabs(4), style)


def lines(text: str, style: str = "") -> list[Text]:
    """Split untrusted text into lines, each made safe by `plain`."""
    return [plain(line, style) for line in text.replace("\r\n", "\n").rstrip("\n").split("\n")] if text else []


def fitted(text: Text, width: int) -> Text:
    """Return a copy of the text that is cut or padded to exactly `width` cells."""
    copy = text.copy()
    copy.truncate(max(width, 1), overflow="ellipsis", pad=True)
    return copy


def joined(*parts: Text | str, by: str = "  ") -> Text:
    """Join the parts that are not empty."""
    return Text(by).join(Text(part) if isinstance(part, str) else part for part in parts if part)


def bar(shares: list[tuple[int, str]], total: int, width: int) -> Text:
    """Draw shares of `total` as a bar, each in its colour. Every share above zero gets at least one cell."""
    drawn = Text()
    so_far = 0
    shares = [share for share in shares if share[0]]
    for position, (number, colour) in enumerate(shares, 1):
        so_far += number
        end = min(max(so_far * width // max(total, 1), len(drawn) + 1), width - len(shares) + position)
        drawn.append("━" * (end - len(drawn)), colour)
    return drawn.append("─" * (width - len(drawn)), FAINT)


def duration(seconds: float) -> str:
    """Format a duration as `M:SS`, or from an hour on as `HhMM`."""
    minutes, rest = divmod(max(int(seconds), 0), 60)
    return f"{minutes // 60}h{minutes % 60:02d}" if minutes >= 60 else f"{minutes}:{rest:02d}"


def patch_lines(patch: str) -> list[Text]:
    """Colour a patch. Each line of a hunk begins with its sign, so a file cannot pass its own text off as a heading."""
    coloured = []
    in_hunk = False
    for line in patch.split("\n"):
        if line.startswith("diff "):
            in_hunk = False
            style = f"bold {TEXT}"
        elif in_hunk or line.startswith("@@"):
            in_hunk = True
            style = {"+": GREEN, "-": RED, "@": BLUE}.get(line[:1], "")
        else:
            style = DIM
        coloured.append(plain(line, style))
    return coloured
