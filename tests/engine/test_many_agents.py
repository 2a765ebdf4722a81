import asyncio
import resource

import pytest

from benchmarks.many_agents import measure
from tests.support.project import step


@pytest.mark.slow
def test_more_agents_work_at_once_than_the_usual_limit_on_open_files_would_bear(tmp_path):
    """The model answers none until all have called, and `measure` exits unless all land and the log verifies."""
    found = asyncio.run(asyncio.wait_for(measure(tmp_path, 16, thinking_s=0.2, descriptors=48), 600))
    assert found["descriptors"] > 48


def test_a_hard_limit_on_open_files_that_is_too_low_is_named_at_the_start(project):
    project.plan(step("a", "touch a"), max_agents=100)
    done = project(
        "run", "plan.yaml", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)), code=0
    )
    assert "may allow only 9 agents" in done.err
