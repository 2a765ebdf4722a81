"""Takes an example from the manual, so that a test runs exactly what a reader would paste."""

import re
from pathlib import Path


def example(page, words):
    """The one shell block of a page under docs/ that holds these words."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    [block] = [block for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) if words in block]
    return block
