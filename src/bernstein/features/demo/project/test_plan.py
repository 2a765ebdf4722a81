"""The demo project's only test before the run, so that its check passes on the base."""

import unittest
from pathlib import Path


class Test(unittest.TestCase):
    """A test that always passes in the demo's repository."""

    def test_the_plan_is_kept(self) -> None:
        self.assertTrue(Path("plan.yaml").exists())  # noqa: PT009
