"""The demo's script for the scripted model: three fixed answers."""

import json

from bernstein.features.conformance.model import ModelCall
from bernstein.features.conformance.replies import Answer

_TEST = """import unittest

from {module} import {function}


class Test(unittest.TestCase):
    def test_{function}(self) -> None:
        self.assertEqual({function}({argument!r}), {expected!r})
"""


def _files_for(prompt: str) -> dict[str, str]:
    """Return the files that the agent should write for a task. The first attempt at the slug is wrong on purpose."""
    if prompt.startswith("# Task: Add a word counter"):
        test = _TEST.format(module="words", function="count", argument="a b  c", expected=3)
        return {"words.py": "def count(text):\n    return len(text.split())\n", "test_words.py": test}
    if prompt.startswith("# Task: Add a slug"):
        lower = ".lower()" if "Why the last attempt failed" in prompt else ""
        test = _TEST.format(module="slug", function="slug", argument="Hello World", expected="hello-world")
        return {"slug.py": f"def slug(text):\n    return '-'.join(text{lower}.split())\n", "test_slug.py": test}
    return {"USAGE.md": "# Usage\n\n`words.count(text)` counts words, and `slug.slug(text)` makes a slug.\n"}


def script(call: ModelCall) -> Answer:
    """Answer a model call with the files to write, as JSON."""
    return Answer(json.dumps(_files_for(call.body["messages"][0]["content"])))
