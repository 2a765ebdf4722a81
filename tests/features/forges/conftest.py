import pytest

from tests.support.github_pulls import on_github


@pytest.fixture
def hub(project):
    with on_github(project) as made:
        yield made
